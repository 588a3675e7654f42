//! Has a product write over its residual, where nothing reads that later. Its output is then in cache.
//!
//! These kernels read each element of the residual once, just before they write that of the output.

use std::collections::HashMap;

use crate::schedule::{BufferId, Kind, Operand, Schedule, Task};

#[derive(Default)]
pub(in crate::back::cpu) struct Reuse {
    /// The output of each task that may do so, and the residual's buffer.
    offers: HashMap<BufferId, BufferId>,
    /// The outputs that have moved.
    moved: HashMap<BufferId, BufferId>,
}

impl Reuse {
    /// `pinned` are buffers that something other than a task names.
    pub fn of(schedule: &Schedule, pinned: impl Iterator<Item = BufferId>) -> Self {
        // In a loop, an earlier task may read it again.
        if schedule.tasks.iter().any(|task| matches!(task.kind, Kind::Control(_))) {
            return Self::default();
        }
        let mut uses = vec![Vec::new(); schedule.buffers.len()];
        for (at, task) in schedule.tasks.iter().enumerate() {
            task.buffers().for_each(|buffer| uses[buffer.0].push(at));
        }
        pinned.for_each(|buffer| uses[buffer.0].clear());
        let offer = |(at, task): (usize, &Task)| {
            let (output, mut operands) = (&task.output, task.program.as_ref()?.operands.iter());
            let residual = operands.find_map(Operand::as_view)?;
            let (from, to) = (residual.buffer, output.buffer);
            let suits = (residual.dtype.size(), &residual.layout)
                == (output.dtype.size(), &output.layout)
                && output.ty().bytes() == schedule.buffers[to.0]
                && !(from.holds_ports() || to.holds_ports())
                && matches!(uses[from.0][..], [.., earlier, last] if earlier < at && last == at)
                && uses[to.0].first() == Some(&at)
                && uses[to.0]
                    .iter()
                    .all(|&by| !matches!(schedule.tasks[by].kind, Kind::Custom { .. }));
            suits.then_some((to, from))
        };
        Self {
            offers: schedule.tasks.iter().enumerate().filter_map(offer).collect(),
            ..Self::default()
        }
    }

    /// Moves the task's output, if it is one that may move.
    pub(super) fn take(&mut self, task: &mut Task) {
        if let Some(residual) = self.offers.remove(&task.output.buffer) {
            let home = self.home(residual);
            self.moved.insert(std::mem::replace(&mut task.output.buffer, home), home);
        }
    }

    /// Has a later task find what has moved.
    pub fn follow(&self, task: &mut Task) {
        task.output.buffer = self.home(task.output.buffer);
        for operand in task.operands_mut() {
            if let Operand::View(view) = operand {
                view.buffer = self.home(view.buffer);
            }
        }
    }

    fn home(&self, buffer: BufferId) -> BufferId {
        self.moved.get(&buffer).copied().unwrap_or(buffer)
    }
}
