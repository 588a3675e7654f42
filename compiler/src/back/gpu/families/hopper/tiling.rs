//! The ways to divide Hopper's product, and the registers and shared memory that each takes.

use super::{BAND, Problem, ROW_BYTES};
use crate::Config;
use crate::back::gpu::families::crossed;
use crate::back::gpu::finish::Finish;
use crate::back::gpu::machine::Machine;

/// Rows and warpgroups, and the columns that go with them.
const TILES: &[(usize, usize, &[usize])] = &[
    (16, 1, &[32, 64]),
    (32, 1, &[32, 64, 96]),
    (64, 1, &[32, 64, 96, 128, 160, 192]),
    (128, 1, &[64, 96, 128]),
    (128, 2, &[32, 64, 96, 128, 160, 192, 256]),
    (256, 2, &[32, 64, 96, 128]),
];
const SPLITS: &[usize] = &[1, 2, 3, 4, 6, 8];
const MOST_STAGES: usize = 12;
/// What a thread needs besides its sums and the loads that run ahead.
const WORKING_REGISTERS: usize = 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::back::gpu) struct Tiling {
    pub m: usize,
    pub n: usize,
    pub groups: usize,
    /// The horizontal taps that share each fetch of the image.
    pub shifts: usize,
    pub split: usize,
    pub stages: usize,
    /// The workgroups that fit on a multiprocessor.
    pub resident: usize,
    /// The registers that a thread needs for the left factor, and for the sums of one turn.
    fragments: usize,
}

impl Tiling {
    pub fn all(problem: &Problem, finish: &Finish, machine: &Machine) -> Vec<Self> {
        let shapes = TILES.iter().flat_map(|&(m, groups, widths)| {
            let shifts = [1].into_iter().chain(problem.shifts());
            shifts.flat_map(move |shifts| widths.iter().map(move |&n| (m, n, groups, shifts)))
        });
        let mut all: Vec<Self> = Vec::new();
        for (m, n, groups, shifts) in shapes {
            for (&split, resident) in SPLITS.iter().flat_map(|s| [4, 3, 2, 1].map(|r| (s, r))) {
                let bare = Self { m, n, groups, shifts, split, stages: 0, resident, fragments: 0 };
                let bare = Self { fragments: bare.fragment_registers(problem), ..bare };
                if bare.suits(problem, machine)
                    && let Some(tiling) = bare.deepest(problem, finish, machine)
                    && all.last().is_none_or(|last| Self { resident, ..*last } != tiling)
                {
                    all.push(tiling);
                }
            }
        }
        all
    }

    /// Whether it can run, and is not plainly worse than another.
    fn suits(self, problem: &Problem, machine: &Machine) -> bool {
        let workgroups = self.tiles(problem) * self.split;
        let filled = self.m < 2 * self.rows(problem).max(16) && self.n < problem.n + BAND;
        // Short tiles and split sums both trade throughput for latency.
        let at_once = workgroups <= machine.processors * self.resident.min(2);
        let shares = self.split <= self.turns(problem) && self.units().div_ceil(self.split) <= 4;
        filled
            && (self.m >= 64 || at_once || self.m >= self.rows(problem))
            && (self.split == 1 || (at_once && shares))
            && self.registers() >= self.sums() + self.fragments + WORKING_REGISTERS
    }

    fn fragment_registers(self, problem: &Problem) -> usize {
        let words = 4 * problem.steps() * self.m.div_ceil(64 * self.groups);
        let operands = if problem.prologue.is_some() { 8 } else { 0 };
        match problem.terms {
            0 => 0,
            1 => 2 * words + operands,
            _ => 3 * words + operands + self.sums(),
        }
    }

    /// The same with as many stages as fit and are of use, if those are enough.
    fn deepest(self, problem: &Problem, finish: &Finish, machine: &Machine) -> Option<Self> {
        const RESERVED: usize = 1 << 10;
        let room = ((machine.shared_bytes + RESERVED) / self.resident - RESERVED)
            .checked_sub(self.shared_bytes(problem, finish))?;
        let rounds = self.tiles(problem).div_ceil(machine.processors * self.resident);
        let wanted = rounds * self.turns(problem).div_ceil(self.split);
        let stages = wanted.min(MOST_STAGES).min(room / self.stage_bytes(problem));
        // If each stage always has the same turn, its weights can stay there.
        let whole = stages - stages % self.turns(problem);
        let stages = if rounds > 1 && whole >= 2 { whole } else { stages };
        (stages >= wanted.min(2)).then_some(Self { stages, ..self })
    }

    pub fn config(self) -> Config {
        let config = Config::default().with("algorithm", "hopper").with("taps", self.shifts);
        let config = config.with("tile", crossed([self.m, self.n])).with("warps", 4 * self.groups);
        config.with("split", self.split).with("stages", self.stages)
    }

    /// The rows that the tiles cover, which with shifts include the padding.
    pub fn rows(self, problem: &Problem) -> usize {
        let source = &problem.sources[0];
        problem.m / source.pitch(1) * source.pitch(self.shifts)
    }

    pub fn fetched_rows(self, problem: &Problem) -> usize {
        self.m + (self.shifts - 1) * problem.sources[0].window.map_or(0, |[.., w]| w.dilation)
    }

    /// The stages that the whole of K takes.
    pub fn turns(self, problem: &Problem) -> usize {
        problem.sources.iter().map(|source| source.blocks() / self.shifts).sum()
    }

    pub fn tiles(self, problem: &Problem) -> usize {
        self.rows(problem).div_ceil(self.m) * problem.n.div_ceil(self.n)
    }

    /// No more workgroups than fit at once: each then walks over several tiles. Where it costs no
    /// further round, those all have the same columns.
    pub fn blocks(self, problem: &Problem, machine: &Machine) -> usize {
        let work = self.tiles(problem) * self.split;
        let most = work.min(machine.processors * self.resident);
        let even = most - most % problem.n.div_ceil(self.n);
        if even > 0 && work.div_ceil(even) == work.div_ceil(most) { even } else { most }
    }

    /// Whether the feeding warp comes with a whole warpgroup, whose registers the others take.
    pub fn borrows_registers(self) -> bool {
        self.groups == 2 && self.resident == 1 && self.sums() + self.fragments >= 96
    }

    pub fn threads(self) -> usize {
        128 * self.groups + if self.borrows_registers() { 128 } else { 32 }
    }

    pub fn stage_bytes(self, problem: &Problem) -> usize {
        let weights = problem.planes() * self.shifts * self.n;
        ROW_BYTES * (self.fetched_rows(problem).next_multiple_of(8) + weights)
    }

    /// Where a prologue's operands lie: after the ring, and the partial sums that a cluster sends or
    /// else the warps' shelves of constants. The matrix cores read 64 rows even of a shorter tile.
    pub fn pantry(self, problem: &Problem, finish: &Finish) -> usize {
        let warps = 4 * self.groups;
        let extra = match self.split {
            1 => warps * self.n * finish.constant_bytes,
            _ => (warps.min(self.m / 16) * self.units()).next_multiple_of(self.split) << 10,
        };
        let overrun = ROW_BYTES * 64_usize.saturating_sub(self.m + self.n);
        self.stages * self.stage_bytes(problem) + extra.max(overrun)
    }

    pub fn gates(self, problem: &Problem, finish: &Finish) -> usize {
        let turns = self.turns(problem).div_ceil(self.split);
        self.pantry(problem, finish) + turns * problem.prologue.map_or(0, |it| it.turn_bytes)
    }

    pub fn shared_bytes(self, problem: &Problem, finish: &Finish) -> usize {
        self.gates(problem, finish) + 8 * (2 * MOST_STAGES + 1)
    }

    /// The sums of one thread.
    pub fn sums(self) -> usize {
        self.m.max(64) * self.n / (128 * self.groups)
    }

    pub fn units(self) -> usize {
        self.sums() / 8
    }

    /// What a thread may use. Each quarter of a multiprocessor has its own 512 for every lane.
    fn registers(self) -> usize {
        const BORROWED: usize = 232;
        let own = (512 / (self.resident * self.threads() / 32).div_ceil(4)).min(255) / 8 * 8;
        if self.borrows_registers() { BORROWED } else { own }
    }

    pub fn unit(self, problem: &Problem, finish: &Finish) -> usize {
        let is_free = self.split == 1 && !problem.shares;
        if is_free { super::unit([problem.n, self.n], finish.written_bytes) } else { 8 }
    }

    /// The words of a folded norm's sums that a thread may hold for each row while it multiplies.
    pub fn held_words(self) -> usize {
        if self.sums() <= 48 && self.m <= 64 * self.groups { 12 } else { 4 }
    }

    /// The registers that are left for operands, which is negative if even the constants spill.
    pub fn spare_registers(self, problem: &Problem, finish: &Finish) -> isize {
        let lines = 2 * self.m.div_ceil(64 * self.groups);
        let moments = if finish.normed { lines * self.held_words() } else { 0 };
        let constants = self.unit(problem, finish) * finish.constant_bytes / 4;
        self.registers() as isize
            - (self.sums() + WORKING_REGISTERS + constants.max(moments + self.fragments)) as isize
    }

    /// For how many of its sums the registers let a thread load the operands before it needs them.
    pub fn sums_ahead(self, problem: &Problem, finish: &Finish) -> usize {
        let spare = 4 * self.spare_registers(problem, finish).max(0) as usize;
        spare.checked_div(finish.read_bytes).unwrap_or(usize::MAX).min(self.sums())
    }
}
