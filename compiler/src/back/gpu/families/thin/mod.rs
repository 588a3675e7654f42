//! The product of `thin.hip`, for so few rows that reading the weights takes all the time.

mod division;
mod norm;

pub(super) use division::Division;
use hardwire_kernels::hip::kernel;
pub(in crate::back::gpu) use norm::RowNorm;

use super::panels::{LINES, PIECE, Panels};
use super::product::right_factor;
use crate::back::gpu::instance::{Instance, Kernel};
use crate::back::gpu::machine::Machine;
use crate::back::gpu::output::Output;
use crate::schedule::records::Choice;
use crate::schedule::{Kind, Task};

/// A product that the kernel can run.
#[derive(Clone)]
pub(in crate::back::gpu) struct Thin {
    rows: usize,
    /// Each matrix, with its first column in use. The sums of a second go to the epilogue too.
    pub matrices: Vec<(Panels, usize)>,
    pub norm: Option<RowNorm>,
    /// Whether a workgroup takes over half of a multiprocessor's shared memory.
    pub is_wide: bool,
}

impl Thin {
    /// Only if the rows are few enough for this to be the best kernel.
    pub fn of(task: &Task, machine: &Machine) -> Option<Self> {
        /// Packed weights are read several times before it pays to unpack them.
        const PACKED_PASSES: usize = 4;
        let is_plain = task.kind == Kind::MatMul && task.zeros.is_none();
        let &[rows, _] = task.inputs.first().filter(|_| is_plain)?.shape() else { return None };
        let panels = Panels::of(right_factor(task).as_constant()?, task.dtype, machine)?;
        let passes = if panels.is_packed() { PACKED_PASSES } else { 1 };
        let thin = Self { rows, matrices: vec![(panels, 0)], norm: None, is_wide: false };
        // The partial sums need room too, and so do two stages of any ring.
        let room = machine.shared_bytes - if thin.is_fed(machine) { 96 << 10 } else { 5 << 10 };
        (rows <= passes * most_rows(task, machine) && thin.row_bytes(task) <= room).then_some(thin)
    }

    pub fn panels(&self) -> &Panels {
        &self.matrices[0].0
    }

    /// Whether no other kernel could do all that it does.
    pub fn is_special(&self) -> bool {
        self.norm.is_some() || self.matrices.len() > 1 || self.panels().is_packed()
    }

    /// Whether the threads have the registers for its norm.
    pub fn holds_norm(&self, task: &Task, machine: &Machine) -> bool {
        !Division::all(self, task, machine).is_empty()
    }

    /// Whether it has rings, and more weights than can come while earlier kernels run.
    pub fn is_large(&self, task: &Task, machine: &Machine) -> bool {
        const EARLY_BYTES: usize = 56 << 10;
        let panels = self.count(task).div_ceil(machine.processors) * self.matrices.len();
        self.is_fed(machine)
            && panels * self.panels().pieces() * self.panels().piece_bytes() > EARLY_BYTES
    }

    /// The end of the problem's id.
    pub fn id(&self, task: &Task) -> String {
        let paired = if self.matrices.len() > 1 { " paired" } else { "" };
        let rows = task.inputs[0].dtype();
        let normed = self.norm.as_ref().map(|it| format!(" of {rows} normed by {}", it.bytes()));
        format!("{}{paired}{}", self.panels().id(), normed.unwrap_or_default())
    }

    /// In shared memory.
    fn row_bytes(&self, task: &Task) -> usize {
        self.panels().pieces() * PIECE * task.dtype.size() + 16
    }

    /// Whether the copy engine brings the weights.
    fn is_fed(&self, machine: &Machine) -> bool {
        machine.has_warpgroups && self.panels().is_contiguous()
    }

    /// The panels that hold the task's columns.
    fn count(&self, task: &Task) -> usize {
        self.panels().holding(task.output.layout.shape[1])
    }

    pub(super) fn instantiate(
        &self,
        instance: &mut Instance<'_>,
        choice: Choice,
        division: Division,
    ) -> Kernel {
        /// Each then has 64 registers, and two workgroups leave as many again for an attention.
        const RESIDENT_THREADS: usize = 1024;
        let (task, machine, matrices) = (instance.task, instance.machine, self.matrices.len());
        let Division { rows, walkers, pieces, split, abreast, .. } = division;
        let (blocks, threads) = (walkers * self.rows.div_ceil(rows), division.threads());
        instance.alias("Factor", task.dtype);
        instance.alias("Panels", self.panels().ty(pieces));
        instance.member(format_args!("Panels weights[{matrices}];"));
        self.matrices.iter().for_each(|(panels, _)| panels.add_to(instance));
        instance.matrix("x", &task.inputs[0]);
        instance.flags(&[("NORMED", self.norm.is_some())]);
        self.norm.iter().for_each(|norm| norm.add_to(instance));
        Output::new(instance).add_to(instance);

        let mut kernel = Kernel::new(kernel::thin_product, choice, blocks * threads, threads);
        kernel.shared_bytes = division.shared_bytes(self, task, machine);
        if self.is_fed(machine) {
            let stages;
            (stages, kernel.shared_bytes) = division.ring(self, task, machine);
            kernel.function = kernel::hopper_thin_product;
            let is_light = task.dtype.size() == 2 && (rows == 1 || self.norm.is_none());
            kernel.resident = if is_light { RESIDENT_THREADS / threads.max(256) } else { 1 };
            instance.settings(&[("TEAM_TURNS", division.turns(self)), ("STAGES", stages)]);
            instance.flags(&[("ONCE", blocks == walkers)]);
        }
        let first = |matrix: usize| self.matrices[matrix].1 / LINES;
        let sizes = [
            ("M", self.rows),
            ("N", task.output.layout.shape[1]),
            ("K", self.panels().depth()),
            ("MATRICES", matrices),
            ("PANELS", self.count(task)),
            ("FIRST_PANEL", first(0)),
            ("SECOND_PANEL", first(matrices - 1)),
            ("ROWS", rows),
            ("SPLIT", split),
            ("ABREAST", abreast),
            ("ROUND", division.round(self)),
            ("BLOCKS", blocks),
            ("SHARED_BYTES", kernel.shared_bytes),
        ];
        instance.constants("u32", &sizes);
        kernel
    }
}

/// The rows that a workgroup multiplies in little more time than one.
fn most_rows(task: &Task, machine: &Machine) -> usize {
    if machine.has_warpgroups && task.dtype.size() == 2 { 8 } else { 4 }
}
