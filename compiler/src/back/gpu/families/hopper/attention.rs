//! The kernel of `hopper_attention.hip`.

use hardwire_kernels::hip::kernel;

use super::instruction::Manner;
use super::{ROW_BYTES, instruction, problem};
use crate::Config;
use crate::back::gpu::families::attention::Problem;
use crate::back::gpu::instance::{Instance, Kernel};
use crate::back::gpu::machine::Machine;
use crate::schedule::records::Choice;

/// The queries of one warpgroup, and the columns of one swizzled row.
const SIDE: usize = 64;

/// A workgroup's queries, and the keys that it takes at a time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::back::gpu) struct Tiling {
    queries: usize,
    keys: usize,
    stages: usize,
}

impl Tiling {
    pub fn all(problem: &Problem, machine: &Machine) -> Vec<Self> {
        let mut all = Vec::new();
        for queries in [SIDE, 2 * SIDE].into_iter().filter(|&q| q < problem.queries + SIDE) {
            for most in [64, 128, 256] {
                // The same number of tiles, with the keys spread evenly over them.
                let tiles = problem.keys.div_ceil(most);
                let keys = problem.keys.div_ceil(tiles).next_multiple_of(16);
                all.extend([2, 3, 4].map(|stages| Self {
                    queries,
                    keys,
                    stages: tiles.min(stages),
                }));
            }
        }
        all.sort_unstable();
        all.dedup();
        all.retain(|tiling| tiling.resident(problem, machine) > 0);
        all
    }

    pub fn config(self) -> Config {
        let config = Config::default().with("algorithm", "hopper").with("stages", self.stages);
        config.with("tile", format_args!("{}x{}", self.queries, self.keys))
    }

    fn blocks(self, problem: &Problem) -> usize {
        problem.heads * problem.queries.div_ceil(self.queries)
    }

    fn shared_bytes(self, problem: &Problem) -> usize {
        let [depth, features] = [problem.depth, problem.features].map(|x| x.div_ceil(SIDE));
        let rows = self.queries * depth + self.stages * self.keys * (depth + features);
        ROW_BYTES * rows + 24 * self.stages
    }

    fn registers(self, problem: &Problem, overlaps: bool) -> usize {
        let mask = if problem.masked { self.keys / 2 } else { 0 };
        let shares = if overlaps { mask + self.keys / 4 } else { mask.max(self.keys / 8) };
        (self.keys / 2 + shares + problem.features.next_multiple_of(32) / 2 + 36)
            .next_multiple_of(8)
    }

    /// Two tiles are then in use at once, so a third must be on its way.
    fn overlaps(self, problem: &Problem) -> bool {
        let tiles = problem.keys.div_ceil(self.keys);
        tiles > 1 && self.stages >= tiles.min(3) && self.registers(problem, true) <= 255
    }

    /// The workgroups that fit in the registers and the shared memory of a multiprocessor.
    fn resident(self, problem: &Problem, machine: &Machine) -> usize {
        let registers = self.registers(problem, self.overlaps(problem));
        let by_memory = (machine.shared_bytes + 1024) / (self.shared_bytes(problem) + 1024);
        if registers > 255 { 0 } else { by_memory.min(512 / registers / (self.queries / SIDE)) }
    }

    pub fn nanoseconds(self, problem: &Problem, machine: &Machine) -> f64 {
        const START: usize = 500;
        const TILE: usize = 200;
        /// To fetch one of the first keys, or for a warpgroup to weigh one.
        const KEY: usize = 3;
        const BYTES_A_NANOSECOND: usize = 80;
        let (tiles, groups) = (problem.keys.div_ceil(self.keys), self.queries / SIDE);
        let rounds = self.blocks(problem).div_ceil(machine.processors);
        let waves = rounds.div_ceil(self.resident(problem, machine));
        let weighing = tiles * self.keys * KEY * groups;
        let elements = problem.keys * (problem.depth + problem.features);
        let fetching = 2 * (elements + self.queries * problem.depth) / BYTES_A_NANOSECOND;
        let time =
            rounds * weighing.max(fetching) + waves * (START + self.keys * KEY + tiles * TILE);
        // Two warpgroups keep in step, so neither hides the other's waits.
        time as f64 * if groups > 1 { 1.2 } else { 1.0 }
    }

    pub fn instantiate(
        self,
        instance: &mut Instance<'_>,
        choice: Choice,
        problem: &Problem,
    ) -> Kernel {
        let (task, mixed) = (instance.task, problem.features.next_multiple_of(32).min(SIDE));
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
        instance.flags(&[("OVERLAPS", self.overlaps(problem))]);
        instance.member(instruction::from_registers("mix", task.dtype, mixed, Manner::Transposed));
        instance.settings(&[("TILE_QUERIES", self.queries), ("TILE_KEYS", self.keys)]);
        instance.settings(&[("STAGES", self.stages), ("MIXED_COLUMNS", mixed)]);
        let threads = 2 * self.queries;
        let (blocks, machine) = (self.blocks(problem), instance.machine);
        Kernel {
            shared_bytes: self.shared_bytes(problem),
            resident: self.resident(problem, machine).min(blocks.div_ceil(machine.processors)),
            ..Kernel::new(kernel::hopper_attention, choice, blocks * threads, threads)
        }
    }
}
