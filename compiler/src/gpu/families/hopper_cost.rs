//! The tilings of Hopper's product, and how long each should take.

use super::crossed;
use super::hopper::{BAND, DEPTH, Problem};
use crate::Config;
use crate::gpu::machine::Machine;
use crate::gpu::output::{Finish, Output};

/// Rows, columns and warpgroups.
const TILES: &[(usize, usize, usize)] = &[
    (64, 32, 1),
    (64, 64, 1),
    (64, 96, 1),
    (64, 128, 1),
    (64, 160, 1),
    (64, 192, 1),
    (128, 32, 2),
    (128, 64, 1),
    (128, 64, 2),
    (128, 96, 1),
    (128, 96, 2),
    (128, 128, 1),
    (128, 128, 2),
    (128, 160, 2),
    (128, 192, 2),
    (128, 256, 2),
    (256, 32, 2),
    (256, 64, 2),
    (256, 128, 2),
];
const SPLITS: &[usize] = &[1, 2, 3, 4, 6, 8];
const MOST_STAGES: usize = 12;
/// What a thread needs besides its sums and the loads that run ahead.
const WORKING_REGISTERS: usize = 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Tiling {
    pub m: usize,
    pub n: usize,
    pub groups: usize,
    pub split: usize,
    pub stages: usize,
    /// The workgroups that fit on a multiprocessor.
    pub resident: usize,
}

impl Tiling {
    pub fn all(problem: &Problem, machine: &Machine) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        let useful = |&&(m, n, _): &&(usize, usize, usize)| {
            m < 2 * problem.m.max(64) && n < problem.n + BAND
        };
        for &(m, n, groups) in TILES.iter().filter(useful) {
            for (&split, resident) in SPLITS.iter().flat_map(|s| [4, 3, 2, 1].map(|r| (s, r))) {
                let bare = Self { m, n, groups, split, stages: 0, resident };
                let Some(tiling) = bare.deepest(problem, machine) else { continue };
                if all.last().is_none_or(|last| Self { resident, ..*last } != tiling) {
                    all.push(tiling);
                }
            }
        }
        all
    }

    /// The same with as many stages as fit and are of use, if it can run at all.
    fn deepest(self, problem: &Problem, machine: &Machine) -> Option<Self> {
        const RESERVED: usize = 1 << 10;
        let (tiles, slots) = (self.tiles(problem), machine.processors * self.resident);
        let room = ((machine.shared_bytes + RESERVED) / self.resident - RESERVED)
            .checked_sub(self.shared_bytes())?;
        let wanted = tiles.div_ceil(slots) * problem.blocks().div_ceil(self.split);
        let stages = wanted.min(MOST_STAGES).min(room / self.stage_bytes());
        let shares = self.split <= problem.blocks()
            && tiles * self.split <= slots.min(2 * machine.processors)
            && self.units().div_ceil(self.split) <= 4;
        let runs = stages >= wanted.min(2) && self.registers() >= self.sums() + WORKING_REGISTERS;
        (runs && (self.split == 1 || shares)).then_some(Self { stages, ..self })
    }

    pub fn config(self) -> Config {
        let config = Config::default().with("algorithm", "hopper");
        let config = config.with("tile", crossed([self.m, self.n])).with("warps", 4 * self.groups);
        config.with("split", self.split).with("stages", self.stages)
    }

    fn tiles(self, problem: &Problem) -> usize {
        problem.m.div_ceil(self.m) * problem.n.div_ceil(self.n)
    }

    /// No more workgroups than fit at once: each then walks over several tiles.
    pub fn blocks(self, problem: &Problem, machine: &Machine) -> usize {
        (self.tiles(problem) * self.split).min(machine.processors * self.resident)
    }

    /// The warpgroups, and the warp that feeds them.
    pub fn threads(self) -> usize {
        128 * self.groups + 32
    }

    fn stage_bytes(self) -> usize {
        2 * DEPTH * (self.m + self.n)
    }

    /// The ring, the partial sums that a cluster sends, and the gates.
    pub fn shared_bytes(self) -> usize {
        let inbox = (4 * self.groups * self.units()).next_multiple_of(self.split) << 10;
        self.stages * self.stage_bytes() + if self.split > 1 { inbox } else { 0 } + 256
    }

    /// The sums of one thread.
    fn sums(self) -> usize {
        self.m * self.n / (128 * self.groups)
    }

    fn units(self) -> usize {
        self.sums() / 8
    }

    /// What a thread may use. Each quarter of a multiprocessor has its own 512 for every lane.
    fn registers(self) -> usize {
        (512 / (self.resident * self.threads() / 32).div_ceil(4)).min(255) / 8 * 8
    }

    /// How many bands' constants and units' operands the registers let a thread load ahead.
    pub fn lookahead(self, output: &Output) -> [usize; 2] {
        let [band, unit] = output.element_bytes().map(|bytes| 2 * bytes);
        let (bands, units) = (self.n / BAND, self.units());
        let spare = self.registers() - self.sums() - WORKING_REGISTERS;
        let units = spare.saturating_sub(band).checked_div(unit).map_or(units, |n| n.min(units));
        let spare = spare - units * unit;
        [spare.checked_div(band).map_or(bands, |n| n.min(bands)), units]
    }

    pub fn cycles(self, problem: &Problem, finish: &Finish, machine: &Machine) -> f64 {
        let float = |count: usize| count as f64;
        let (blocks, turns) =
            (self.blocks(problem, machine), problem.blocks().div_ceil(self.split));
        let work = self.tiles(problem) * self.split;
        let (load, together) =
            (work.div_ceil(machine.processors), blocks.div_ceil(machine.processors));
        let steps = problem.channels.div_ceil(16).min(4) * self.m / 64;
        let multiplying = float(steps * (self.n / 2).max((64 + self.n) / 4));
        // The first weights arrive while the previous kernel runs, if both kernels fit.
        let early = if self.resident > together { self.stages.min(turns) } else { 0 };
        let bytes = load * turns * self.stage_bytes() - together * early * self.n * 2 * DEPTH;
        let rate = (4500.0 / float(blocks.min(machine.processors))).min(64.0);
        let stalls = float(load.div_ceil(together) * turns) * 900.0 / float(self.stages);
        let main = (float(load * turns) * multiplying).max(float(bytes) / rate).max(stalls);
        let elements = float(load * self.m * self.n / self.split);
        let traffic = float(finish.read_bytes + finish.written_bytes) / 24.0;
        let finishing = elements * (float(finish.instructions + 2) / 64.0).max(traffic);
        let hidden = if load > 1 && together > 1 { 0.7 * finishing.min(main) } else { 0.0 };
        let sharing = if self.split > 1 { 400.0 + float(self.m * self.n) / 8.0 } else { 0.0 };
        let late = if early == 0 { 1200.0 } else { 0.0 };
        main + finishing - hidden + float(together) * sharing + late
    }
}
