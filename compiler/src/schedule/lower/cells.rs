//! The loops of recurrent layers that a processor runs as one task.

use std::sync::Arc;

use super::{Kind, Lowering};
use crate::ir::{Cell, DType, Loop, TensorType};
use crate::schedule::{Operand, Task};
use crate::{Options, Precision, Target};

/// What decides whether a recurrent layer becomes one task.
#[derive(Clone, Copy)]
pub(super) struct Fusing {
    threads: usize,
    has_matrix_unit: bool,
    is_bf16: bool,
}

impl Fusing {
    /// There is no such kernel for a GPU, and a microcontroller has no flash for one.
    pub fn of(options: &Options) -> Option<Self> {
        let Target::Cpu(isa) = options.target else { return None };
        (options.optimise && !isa.is_small).then_some(Self {
            threads: options.threads,
            has_matrix_unit: isa.float_matrix.is_some(),
            is_bf16: options.precision == Precision::BF16,
        })
    }

    /// Whether one kernel for all the steps beats a loop of steps that are each tuned and divided.
    fn pays(self, cell: &Cell, rows: usize) -> bool {
        /// Multiply-adds in a step, beside which a loop's own cost no longer counts.
        const LARGE: usize = 1 << 23;
        /// Those that repay the meeting of the threads after each step.
        const DIVISIBLE: usize = 1 << 19;
        /// Rows that fill a matrix unit's tiles.
        const TALL: usize = 16;
        let work = rows * cell.weights.elements();
        let parts = if cell.shares_range { 1 } else { rows.min(self.threads) };
        let is_narrow = self.is_bf16 || cell.weights.as_quantised().is_some();
        work > 0
            && !(self.has_matrix_unit && is_narrow && rows >= TALL * parts)
            && (2 * parts > self.threads || work < DIVISIBLE)
            && (rows <= 2 * parts || work / parts <= LARGE)
    }
}

impl Lowering {
    /// The results of a loop, if it is a recurrent layer that is better off as one task.
    pub(super) fn recurrence(
        &mut self,
        repeat: &Loop,
        operands: &[Operand],
    ) -> Option<Vec<Operand>> {
        let (cell, steps) = (repeat.body.cell.as_ref()?, repeat.capacity);
        let (states, sequences) = operands[2..].split_at(cell.kind.states());
        let &[rows, width] = states[0].shape() else { return None };
        if !self.fusing?.pays(cell, rows) {
            return None;
        }
        let live = sequences.get(1).map(|live| self.reshape(live.clone(), &[steps, rows]));
        let inputs = [Operand::Constant(cell.weights.clone()), sequences[0].clone()].into_iter();
        let inputs = inputs.chain(states.iter().cloned()).chain(live).collect();
        let all =
            self.schedule.buffer(&TensorType::new(DType::F32, [steps + states.len(), rows, width]));
        let kind = Kind::Recurrence(Arc::clone(cell));
        self.push(Task::new(self.name.clone(), kind, DType::F32, inputs, all.clone()));
        let part = |range| all.with(all.layout.narrowed(0, range));
        let last =
            (steps..steps + states.len()).map(|at| part(at..at + 1).reshaped_dense(&[rows, width]));
        let results = last.chain([part(0..steps)]).map(Operand::from);
        Some(results.chain([operands[0].clone()]).collect())
    }
}
