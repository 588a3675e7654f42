//! The graph as a list of fused tasks on views of buffers: what every back end starts from.
//!
//! Views have gone into strides, and elementwise operations into programs. A back end reshapes
//! the list to suit its kernels with [`Schedule::rewrite`], places the buffers with
//! [`crate::schedule::memory::place`], and packs the constants.

mod edges;
mod elementwise;
mod homes;
pub(crate) mod lower;
pub(crate) mod memory;
mod operand;
mod quantised;
pub(crate) mod records;
mod rewrite;
mod task;

pub(crate) use elementwise::{Elementwise, Expr, Instruction};
pub(crate) use lower::Kind;
pub(crate) use operand::{BufferId, Operand, View};
pub(crate) use rewrite::Rewriter;
pub(crate) use task::{Control, Task};

use crate::ir::{Layout, TensorType};

/// Tasks in the order that they run, and the buffers between them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Schedule {
    /// The size of each buffer in bytes. The first three are the blocks of ports.
    pub buffers: Vec<usize>,
    pub tasks: Vec<Task>,
    /// Runs of tasks that may run at the same time, in order. No task may be added or removed once
    /// there are any.
    pub together: Vec<std::ops::Range<usize>>,
    /// The messages of [`Control::FailIf`] and [`Kind::Check`].
    pub failures: Vec<String>,
    /// What the user should know about how it was lowered.
    pub warnings: Vec<String>,
}

impl Schedule {
    /// Whether any task is a [`Kind::Check`].
    pub fn has_checks(&self) -> bool {
        self.tasks.iter().any(|task| matches!(task.kind, Kind::Check { .. }))
    }

    /// Whether each task runs once, in the order of the list.
    pub fn is_straight(&self) -> bool {
        !self.tasks.iter().any(|task| matches!(task.kind, Kind::Control(_)))
    }

    /// A dense view of a new buffer.
    pub fn buffer(&mut self, ty: &TensorType) -> View {
        self.buffers.push(ty.bytes());
        let buffer = BufferId(self.buffers.len() - 1);
        View { buffer, dtype: ty.dtype, layout: Layout::dense(&ty.shape) }
    }
}
