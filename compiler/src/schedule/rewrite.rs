//! Tools for a back end to fit a schedule to its kernels.

use super::{BufferId, Elementwise, Expr, Kind, Operand, Schedule, Task, View};
use crate::Result;
use crate::ir::{DType, TensorType};

/// Collects the tasks that replace the old ones.
pub(crate) struct Rewriter<'a> {
    schedule: &'a mut Schedule,
}

impl Schedule {
    /// Replaces each task by whatever `replace` pushes.
    pub fn rewrite(
        &mut self,
        mut replace: impl FnMut(Task, &mut Rewriter<'_>) -> Result<()>,
    ) -> Result<()> {
        for task in std::mem::take(&mut self.tasks) {
            let name = task.name.clone();
            replace(task, &mut Rewriter { schedule: self }).map_err(|error| error.at(name))?;
        }
        Ok(())
    }

    /// Gives some buffers of `f32` a 16-bit type.
    pub fn store_as_halves(&mut self, half: DType, narrows: impl Fn(BufferId) -> bool) {
        for task in &mut self.tasks {
            if narrows(task.output.buffer) {
                task.output.dtype = half;
            }
            for operand in task.operands_mut() {
                match operand {
                    Operand::View(view) if narrows(view.buffer) => view.dtype = half,
                    _ => {}
                }
            }
        }
        let buffers = self.buffers.iter_mut().enumerate();
        buffers.filter(|&(at, _)| narrows(BufferId(at))).for_each(|(_, bytes)| *bytes /= 2);
    }
}

impl Rewriter<'_> {
    pub fn push(&mut self, task: Task) {
        self.schedule.tasks.push(task);
    }

    /// The index that the next task will have.
    pub fn position(&self) -> usize {
        self.schedule.tasks.len()
    }

    /// A dense view of a new buffer.
    pub fn buffer(&mut self, ty: &TensorType) -> View {
        self.schedule.buffer(ty)
    }

    /// Gives `task` a buffer of its own, which holds nothing when it starts.
    pub fn scratch(&mut self, task: &mut Task, bytes: usize) -> BufferId {
        let buffer = self.buffer(&TensorType::new(DType::U8, [bytes])).buffer;
        task.scratch.push(buffer);
        buffer
    }

    /// Pushes a map that copies an input of `task` densely as `dtype`, and has `task` read that.
    pub fn copy_input(&mut self, task: &mut Task, input: usize, dtype: DType) {
        let source = task.inputs[input].clone();
        let copy = self.buffer(&TensorType::new(dtype, source.shape()));
        self.push(Task::map(task.name.clone(), Elementwise::copy(source, dtype), copy.clone()));
        task.inputs[input] = copy.into();
    }

    /// Has `task` write its bare result to a new buffer of `dtype`. Returns the map that must
    /// follow it, which applies the epilogue, if any, and writes the old output.
    #[must_use]
    pub fn split_output(&mut self, task: &mut Task, dtype: DType) -> Task {
        debug_assert!(!matches!(task.kind, Kind::Map | Kind::Scatter(_) | Kind::Write));
        let bare = self.buffer(&TensorType::new(dtype, &task.output.layout.shape[..]));
        let output = std::mem::replace(&mut task.output, bare.clone());
        let program = match task.program.take() {
            Some(epilogue) => {
                debug_assert!(epilogue.instructions.iter().any(|i| i.expr == Expr::Computed));
                epilogue.reading(bare.into())
            }
            None => Elementwise::copy(bare.into(), output.dtype),
        };
        Task::map(task.name.clone(), program, output)
    }
}
