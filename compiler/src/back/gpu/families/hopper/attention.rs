//! The kernel of `hopper_attention.hip`.

use hardwire_kernels::hip::kernel;

use super::instruction::Manner;
use super::{ROW_BYTES, instruction, problem};
use crate::Config;
use crate::back::gpu::families::attention::Problem;
use crate::back::gpu::instance::{Instance, Kernel};
use crate::back::gpu::machine::Machine;
use crate::ir::DType;
use crate::schedule::records::Choice;

/// The queries of one warpgroup, and the columns of one swizzled row.
const SIDE: usize = 64;
/// With fewer, merging two halves takes longer than it saves.
const LEAST_SPLIT_KEYS: usize = 512;

/// A workgroup's queries, the keys that it takes at a time, and the workgroups that divide those.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::back::gpu) struct Tiling {
    queries: usize,
    keys: usize,
    split: usize,
    stages: usize,
}

impl Tiling {
    pub fn all(problem: &Problem, machine: &Machine) -> Vec<Self> {
        let mut all = Vec::new();
        for queries in
            [SIDE, 2 * SIDE, 3 * SIDE].into_iter().filter(|&q| q < problem.queries + SIDE)
        {
            for (most, split) in [64, 128, 256].into_iter().flat_map(|n| [1, 2].map(|s| (n, s))) {
                // The same number of tiles, with the keys spread evenly over them.
                let tiles = problem.keys.div_ceil(most * split);
                let keys = problem.keys.div_ceil(tiles * split).next_multiple_of(16);
                let stages = [2, 4].map(|stages| tiles.min(stages));
                all.extend(stages.map(|stages| Self { queries, keys, split, stages }));
            }
        }
        all.sort_unstable();
        all.dedup();
        all.retain(|it| {
            let fills =
                it.blocks(problem) <= 2 * machine.processors && problem.keys >= LEAST_SPLIT_KEYS;
            it.resident(problem, machine) > 0 && (it.split == 1 || fills)
        });
        all
    }

    pub fn config(self) -> Config {
        let config = Config::default().with("algorithm", "hopper").with("stages", self.stages);
        let config = if self.split > 1 { config.with("split", self.split) } else { config };
        config.with("tile", format_args!("{}x{}", self.queries, self.keys))
    }

    fn blocks(self, problem: &Problem) -> usize {
        problem.heads * problem.queries.div_ceil(self.queries) * self.split
    }

    /// Those of one workgroup.
    fn tiles(self, problem: &Problem) -> usize {
        problem.keys.div_ceil(self.keys * self.split)
    }

    fn shared_bytes(self, problem: &Problem) -> usize {
        let [depth, features] = [problem.depth, problem.features].map(|x| x.div_ceil(SIDE));
        let rows = self.queries * depth + self.stages * self.keys * (depth + features);
        let sent = self.queries * (8 + features * mixed_columns(problem) / 2) * DType::F32.size();
        ROW_BYTES * rows + (self.split - 1) * sent + 8 * (3 * self.stages + 1)
    }

    /// The workgroups that fit in the registers and the shared memory of a multiprocessor.
    fn resident(self, problem: &Problem, machine: &Machine) -> usize {
        let scores = self.keys / 2 + if problem.masked { self.keys / 2 } else { self.keys / 8 };
        let registers =
            (scores + problem.features.next_multiple_of(32) / 2 + 36).next_multiple_of(8);
        let by_memory = (machine.shared_bytes + 1024) / (self.shared_bytes(problem) + 1024);
        if registers > 255 { 0 } else { by_memory.min(512 / registers / (self.queries / SIDE)) }
    }

    /// The constants are fitted together, as those of the product are.
    pub fn nanoseconds(self, problem: &Problem, machine: &Machine) -> f64 {
        /// Once for each workgroup: in all, for each element of its first tiles, and for each query
        /// that it trades.
        const START: f64 = 790.0;
        const FETCH: f64 = 0.008;
        const TRADE: f64 = 4.0;
        /// For a warpgroup to take a tile, a key of it, and an element of that.
        const TILE: f64 = 72.0;
        const KEY: f64 = 2.3;
        const ELEMENT: f64 = 0.011;
        /// What a tile takes more when no other warpgroup fills its pauses.
        const ALONE: f64 = 1.3;
        let (blocks, resident) = (self.blocks(problem), self.resident(problem, machine));
        // Workgroups that start early crowd wherever there is room.
        let together = (4 * blocks).div_ceil(3 * machine.processors).min(resident);
        let waves = blocks.div_ceil(machine.processors * together) as f64;
        let elements = (problem.depth + problem.features) as f64;
        let work = TILE + self.keys as f64 * (KEY + ELEMENT * elements);
        let tile = work * ((together * self.queries / SIDE) as f64).max(ALONE);
        let trading = TRADE * ((self.split - 1) * self.queries) as f64;
        let ends = START + FETCH * (self.queries + self.keys) as f64 * elements + trading;
        let unhidden = if waves > 1.0 { ends / together as f64 } else { ends };
        waves * (unhidden + self.tiles(problem) as f64 * tile)
    }

    pub fn instantiate(
        self,
        instance: &mut Instance<'_>,
        choice: Choice,
        problem: &Problem,
    ) -> Kernel {
        let (task, mixed) = (instance.task, mixed_columns(problem));
        for (x, rows) in task.inputs.iter().zip([self.queries, self.keys, self.keys]) {
            let view = x.as_view().expect("aligned rows are in a buffer");
            let offset = instance.address(view);
            let by_head = view.with(view.layout.transposed(&[0, 2, 1, 3]));
            instance.tiles(problem::tiles(&by_head, offset, rows));
        }
        instance.alias("Element", task.dtype);
        for (name, manner) in [("first_score", Manner::Replacing), ("score", Manner::Adding)] {
            instance.member(instruction::from_shared(name, [task.dtype; 2], self.keys, manner));
        }
        instance.member(instruction::from_registers("mix", task.dtype, mixed, Manner::Transposed));
        instance.settings(&[("TILE_QUERIES", self.queries), ("TILE_KEYS", self.keys)]);
        instance.settings(&[
            ("SPLIT", self.split),
            ("STAGES", self.stages),
            ("MIXED_COLUMNS", mixed),
        ]);
        let threads = 2 * self.queries;
        let (blocks, machine) = (self.blocks(problem), instance.machine);
        Kernel {
            cluster: self.split,
            shared_bytes: self.shared_bytes(problem),
            resident: self.resident(problem, machine).min(blocks.div_ceil(machine.processors)),
            ..Kernel::new(kernel::hopper_attention, choice, blocks * threads, threads)
        }
    }
}

/// The features that one instruction mixes.
fn mixed_columns(problem: &Problem) -> usize {
    problem.features.next_multiple_of(32).min(SIDE)
}
