//! The elementwise program that a product runs on its left factor.

use super::ROW_BYTES;
use crate::back::gpu::finish::{Finish, Origin};
use crate::back::gpu::instance::Instance;
use crate::back::gpu::output::Output;
use crate::schedule::{Operand, Task};

/// What such a program costs.
#[derive(Clone, Copy)]
pub(in crate::back::gpu) struct Prologue {
    /// For each word of the factor.
    pub instructions: usize,
    /// The shared memory that holds the operands of one turn.
    pub turn_bytes: usize,
    /// Whether all rows have the same operands.
    pub has_one_row: bool,
}

impl Prologue {
    /// The program is `task`'s epilogue, and the factor is its output.
    pub fn of(task: &Task) -> Self {
        let in_word = 4 / task.dtype.size();
        let has_one_row = task.operands().all(Operand::has_one_row);
        // An empty struct takes a byte, and each member may be padded to a word.
        let bytes = |origin| {
            let own = task.operands().filter(|x| Origin::of(x, task) == origin);
            own.map(|x| (in_word * x.dtype().size()).max(4)).sum::<usize>().max(1)
        };
        let varying = if has_one_row { bytes(Origin::Element) } else { 0 };
        Self {
            instructions: in_word * (Finish::of(task).instructions + 1),
            turn_bytes: ROW_BYTES / 4 * (bytes(Origin::Column) + varying),
            has_one_row,
        }
    }

    pub fn add_to(self, instance: &mut Instance<'_>, task: &Task) {
        Output::of(task, instance).add_program(instance, task, "Input");
        instance.member("input;");
        instance.sizes(&[("K", task.output.layout.shape[task.output.layout.shape.len() - 1])]);
        instance.flags(&[("ONE_ROW", self.has_one_row)]);
    }
}
