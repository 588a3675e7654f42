//! The time that a kernel of this family takes, fitted to an H200 that runs it.

use crate::back::gpu::finish::Finish;
use crate::back::gpu::machine::{Machine, step_cycles};

/// The bytes that a multiprocessor gets from the second cache in a cycle: alone, and when all ask.
const OWN_BYTES: f64 = 60.0;
const SHARED_BYTES: f64 = 52.0;
/// The cycles of a copy, of a turn's barrier, and of an instruction that no other warp's can hide.
const COPY: f64 = 850.0;
const TURN: f64 = 91.0;
const LONE_WARP: f64 = 2.2;
const SCHEDULERS: f64 = 4.0;

/// A launch, and what each of its workgroups does. Instructions count once for a warp.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::back::gpu) struct Work {
    pub(super) blocks: usize,
    pub(super) resident: usize,
    pub(super) warps: usize,
    /// The bytes that it takes from the second cache, and the instructions that bring them.
    pub(super) fetched: usize,
    pub(super) copies: usize,
    /// The bytes of weights that go straight to registers.
    pub(super) held: usize,
    /// Its instructions on the cores, and its loads for them from shared memory.
    pub(super) products: usize,
    pub(super) fragments: usize,
    /// The barriers of its ring, and the times that it waits for a whole copy.
    pub(super) turns: usize,
    pub(super) waits: usize,
    pub(super) is_patch: bool,
    pub(super) is_split: bool,
    /// The instructions of its epilogue, and the bytes that they move.
    pub(super) finishing: usize,
    pub(super) moved: usize,
}

impl Work {
    /// Adds the end of a tile of this many rows and columns, whose sums are in this many parts.
    pub(super) fn finishing(
        self,
        [rows, columns, slices]: [usize; 3],
        terms: usize,
        finish: &Finish,
    ) -> Self {
        Self {
            finishing: rows * columns / 32 * (finish.instructions + 2 * slices + 4),
            moved: rows * (columns * (finish.read_bytes + finish.written_bytes) + 32),
            is_split: terms > 1,
            ..self
        }
    }

    /// The cycles of the launch, less those that every launch takes.
    /// The cycles of the launch, less those that every launch takes.
    pub fn cycles(self, machine: &Machine) -> f64 {
        let rounds = self.blocks.div_ceil(machine.processors);
        let busy = (self.blocks as f64 / machine.processors as f64).min(1.0);
        let fetching = self.fetched as f64 / (SHARED_BYTES / busy).min(OWN_BYTES);
        let alone = rounds.div_ceil(self.resident) as f64 * self.alone(fetching, machine);
        let moving = fetching + self.moved as f64 / 12.0;
        let working = self.working(machine) + self.finishing as f64 / SCHEDULERS;
        overlapped(alone, rounds as f64 * overlapped(moving, working, 0.54), 0.4)
    }

    /// The cycles of a workgroup that has a multiprocessor to itself.
    fn alone(self, fetching: f64, machine: &Machine) -> f64 {
        let (start, serial) = if self.is_patch { (810.0, 0.94) } else { (600.0, 0.32) };
        let issuing = LONE_WARP * self.instructions() / self.warps as f64;
        let working = self.working(machine).max(issuing) + TURN * self.turns as f64;
        let ending = self.moved as f64 / 51.0 + 1.9 * self.finishing as f64 / self.warps as f64;
        start + overlapped(fetching.max(COPY * self.waits as f64), working, serial) + ending
    }

    /// The cycles of the busiest of the cores, the shared memory and the schedulers.
    fn working(self, machine: &Machine) -> f64 {
        let multiplying = self.products as f64 * step_cycles(machine);
        let reading = 5.1 * self.fragments as f64 + self.held as f64 / 128.0;
        multiplying.max(reading).max(self.instructions() / SCHEDULERS)
    }

    fn instructions(self) -> f64 {
        let (products, fragments) = (self.products as f64, self.fragments as f64);
        let splitting = if self.is_split { 8.0 * fragments + 1.3 * products } else { 0.0 };
        products + fragments + splitting + 4.1 * self.copies as f64 + 71.0 * self.warps as f64
    }
}

/// The time of two jobs that overlap, but for a part of the shorter.
fn overlapped(a: f64, b: f64, part: f64) -> f64 {
    a.max(b) + part * a.min(b)
}
