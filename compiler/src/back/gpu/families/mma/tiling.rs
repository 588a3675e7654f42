//! The ways to divide a product among workgroups and warps.

use super::cost::Work;
use super::{CHUNK, Problem, STEP, Source};
use crate::Config;
use crate::back::gpu::families::crossed;
use crate::back::gpu::families::hopper::BAND;
use crate::back::gpu::finish::Finish;
use crate::back::gpu::machine::{Machine, resident};

/// A tile's rows and columns, the warps down and across it, and the counts of warps that may divide
/// each of their sums.
const SHAPES: &[([usize; 2], [usize; 2], &[usize])] = &[
    ([16, 16], [1, 1], &[4, 8]),
    ([16, 32], [1, 1], &[4, 8]),
    ([32, 16], [1, 1], &[4, 8]),
    ([32, 32], [1, 1], &[4, 8]),
    ([32, 32], [2, 2], &[1, 2]),
    ([32, 48], [1, 1], &[4, 8]),
    ([48, 32], [1, 1], &[4, 8]),
    ([32, 64], [1, 2], &[2, 4]),
    ([32, 64], [2, 4], &[1]),
    ([32, 96], [1, 2], &[4]),
    ([64, 16], [4, 1], &[1, 2]),
    ([64, 32], [2, 1], &[2, 4]),
    ([64, 32], [4, 2], &[1]),
    ([48, 64], [1, 2], &[4]),
    ([64, 48], [2, 1], &[2, 4]),
    ([64, 80], [4, 1], &[2]),
    ([64, 64], [2, 2], &[1, 2]),
    ([64, 64], [4, 2], &[1]),
    ([64, 96], [2, 2], &[1, 2]),
    ([80, 64], [1, 4], &[2]),
    ([96, 64], [2, 2], &[2]),
    ([112, 48], [1, 3], &[2]),
    ([64, 128], [2, 2], &[1]),
    ([64, 128], [2, 4], &[1]),
    ([128, 16], [4, 1], &[1]),
    ([128, 32], [4, 1], &[1, 2]),
    ([128, 64], [2, 2], &[1]),
    ([128, 64], [4, 2], &[1]),
    ([128, 96], [4, 2], &[1]),
    ([128, 128], [2, 2], &[1]),
    ([128, 128], [2, 4], &[1]),
];

#[derive(Clone, Copy, PartialEq)]
pub(in crate::back::gpu) struct Tiling {
    pub(super) m: usize,
    pub(super) n: usize,
    /// Down and across.
    pub(super) warps: [usize; 2],
    pub(super) slices: usize,
    /// The bytes of each row in a stage.
    pub(super) depth: usize,
    pub(super) stages: usize,
}

impl Tiling {
    pub fn all(problem: &Problem, machine: &Machine) -> Vec<Self> {
        const MOST_REGISTERS: usize = 232;
        /// Those of one warp in a turn, which is unrolled.
        const MOST_STEPS: usize = 4;
        // Turing has one stage in its registers, so more in shared memory would not help.
        let depths: &[usize] = if machine.is_ampere_or_later() { &[2, 3, 4, 6] } else { &[2] };
        let (mut all, sizes) = (Vec::new(), problem.sizes);
        for &([m, n], warps, slices) in SHAPES {
            let is_oversized = (m > 32 && m >= 2 * sizes.m) || (n > 32 && n >= 2 * sizes.n);
            if is_oversized || problem.is_measured && !n.is_multiple_of(BAND) {
                continue;
            }
            for &slices in slices {
                for depth in [64, 128, 256, 512] {
                    let (turns, steps) = (problem.turns(depth), depth / STEP / slices);
                    let is_mostly_zeros = depth > 64 && turns == problem.turns(depth / 2);
                    if !(1..=MOST_STEPS).contains(&steps) || is_mostly_zeros {
                        continue;
                    }
                    for &stages in depths {
                        let stages = turns.min(stages);
                        all.push(Self { m, n, warps, slices, depth, stages });
                    }
                }
            }
        }
        all.dedup();
        all.retain(|it| {
            it.shared_bytes(problem) <= machine.shared_bytes
                && it.threads().is_multiple_of(it.depth / CHUNK)
                && it.registers(problem, machine) <= MOST_REGISTERS
        });
        all
    }

    pub fn work(self, problem: &Problem, finish: &Finish, machine: &Machine) -> Work {
        let (turns, rows) = (problem.turns(self.depth), self.m.min(problem.sizes.m));
        let (steps, bytes) =
            (turns * self.depth / STEP, problem.sources.iter().map(Source::row_bytes));
        let chunks = |rows: usize| (rows * turns * self.depth / CHUNK).div_ceil(32);
        let preparing = problem.prologue.map_or(0, |it| it.instructions + 1);
        let for_left =
            preparing + if problem.sources.iter().any(|it| it.taps() > 1) { 2 } else { 1 };
        Work {
            blocks: self.blocks(problem),
            resident: self.resident(problem, machine),
            warps: self.threads() / 32,
            fetched: (rows + self.n.min(problem.sizes.n)) * bytes.sum::<usize>(),
            copies: chunks(self.m) * for_left + chunks(self.n),
            products: self.m * self.n / 128 * steps * problem.terms,
            fragments: (self.m * self.warps[1] + self.n * self.warps[0]) / 16 * steps,
            turns,
            waits: if turns > self.stages { turns.div_ceil(self.stages - 1) } else { 1 },
            ..Work::default().finishing([self.m, self.n, self.slices], problem.terms, finish)
        }
    }

    pub(super) fn tile(self) -> [usize; 3] {
        [self.m, self.n, 0]
    }

    pub fn config(self) -> Config {
        let config = Config::default().with("algorithm", "mma");
        let config = config.with("tile", crossed([self.m, self.n])).with("split", self.slices);
        let config = config.with("warps", self.threads() / 32).with("stages", self.stages);
        config.with("depth", self.depth)
    }

    pub(super) fn threads(self) -> usize {
        32 * self.warps[0] * self.warps[1] * self.slices
    }

    pub(super) fn blocks(self, problem: &Problem) -> usize {
        let sizes = problem.sizes;
        sizes.batch * sizes.m.div_ceil(self.m) * sizes.n.div_ceil(self.n)
    }

    /// The stages, whose place the sums take at the end.
    pub(super) fn ring_bytes(self, problem: &Problem) -> usize {
        let padding = if problem.is_transposed() { 8 } else { 0 };
        let stages = self.stages * (self.m + self.n + padding) * self.depth;
        stages.max(4 * self.slices * self.m * (self.n + 8))
    }

    /// The ring, and the moments of each row.
    pub(super) fn shared_bytes(self, problem: &Problem) -> usize {
        self.ring_bytes(problem) + 12 * self.m
    }

    /// Roughly, those of a thread.
    fn registers(self, problem: &Problem, machine: &Machine) -> usize {
        let (rows, columns) = (self.m / self.warps[0], self.n / self.warps[1]);
        let planes = problem.terms.min(2);
        let copies = ((self.m + self.n) * self.depth / CHUNK).div_ceil(self.threads());
        let carried = if machine.is_ampere_or_later() { 0 } else { 4 * copies };
        planes * (rows * columns / 32 + rows / 4 + 8)
            + 2 * copies * problem.sources.len()
            + carried
            + if problem.prologue.is_some() { 56 } else { 32 }
    }

    /// The workgroups that are to share a multiprocessor.
    pub(super) fn resident(self, problem: &Problem, machine: &Machine) -> usize {
        let (registers, shared) = (self.registers(problem, machine), self.shared_bytes(problem));
        let rounds = self.blocks(problem).div_ceil(machine.processors);
        resident(machine, self.threads(), registers.max(80), shared).min(rounds)
    }
}
