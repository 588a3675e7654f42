//! `flash_attention`, which runs on the matrix cores of any GPU, or on the lanes if those lack its type.

use hardwire_kernels::hip::kernel;

use super::attention::Problem;
use super::mma;
use crate::Config;
use crate::back::gpu::instance::{Instance, Kernel, dividing};
use crate::back::gpu::machine::{Machine, Vendor, resident, step_cycles};
use crate::ir::DType;
use crate::schedule::Task;
use crate::schedule::records::Choice;

/// The side of a matrix core's tile.
const ATOM: usize = 16;

/// Whether the kernel can run this, once its rows are aligned.
pub(in crate::back::gpu) fn suits(task: &Task, machine: &Machine) -> bool {
    let size = task.dtype.size();
    let widest = if size == 2 && machine.vendor == Vendor::Nvidia { 256 } else { 128 };
    let suits = |width: usize| (width * size).is_multiple_of(4) && width <= widest;
    let typed = matches!(task.dtype, DType::F16 | DType::BF16 | DType::F32);
    typed && task.inputs[..3].iter().all(|x| suits(x.shape()[3]))
}

/// The bytes that one instruction can copy from an input, if that is a word or more.
pub(in crate::back::gpu) fn piece(task: &Task, input: usize) -> Option<usize> {
    let view = task.inputs[input].as_view()?;
    Some(dividing(view.layout.shape[3] * task.dtype.size(), mma::piece(view, task.dtype)?))
}

/// A workgroup's queries, the keys that it takes at a time, and the waves that divide those.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Flash {
    queries: usize,
    keys: usize,
    split: usize,
    stages: usize,
    element_bytes: usize,
    /// The products on the cores that make up each one, or 0 if the lanes multiply.
    terms: usize,
}

impl Flash {
    pub fn all(task: &Task, problem: &Problem, machine: &Machine) -> Vec<Self> {
        /// The blocks of queries, and the waves that share each.
        const WAVES: [(usize, usize); 12] = [
            (1, 1),
            (1, 2),
            (1, 4),
            (2, 1),
            (2, 2),
            (2, 4),
            (3, 4),
            (4, 1),
            (4, 2),
            (6, 1),
            (6, 2),
            (8, 1),
        ];
        let (queries, keys) = (problem.queries.div_ceil(ATOM), problem.keys.div_ceil(ATOM));
        let element_bytes = task.dtype.size();
        let terms = match task.dtype {
            DType::F32 if machine.is_ampere_or_later() => mma::terms(task),
            dtype => machine.matrix_types.contains(&dtype).into(),
        };
        let mut all = Vec::new();
        for (groups, split) in WAVES.into_iter().filter(|&(_, split)| split <= keys) {
            // The same number of workgroups, with the queries spread evenly over them.
            let queries = ATOM * queries.div_ceil(queries.div_ceil(groups));
            for most in [1, 2, 4].into_iter().filter(|&most| terms > 0 || most <= 2) {
                let tiles = keys.div_ceil(most * split);
                let keys = ATOM * split * keys.div_ceil(tiles * split);
                for stages in [2, 4].map(|stages| tiles.min(stages)) {
                    all.push(Self { queries, keys, split, stages, element_bytes, terms });
                }
            }
        }
        all.sort_unstable();
        all.dedup();
        all.retain(|flash| flash.shared_bytes(problem, machine) <= machine.shared_bytes);
        all
    }

    pub fn config(self) -> Config {
        let config = Config::default().with("algorithm", "flash");
        let config = config.with("tile", format_args!("{}x{}", self.queries, self.keys));
        config.with("split", self.split).with("stages", self.stages)
    }

    pub fn uses_cores(self) -> bool {
        self.terms > 0
    }

    fn waves(self) -> usize {
        self.queries / ATOM * self.split
    }

    fn blocks(self, problem: &Problem) -> usize {
        problem.heads * problem.queries.div_ceil(self.queries)
    }

    /// The tiles, whose place the partial results of every wave but the first take at the end.
    fn shared_bytes(self, problem: &Problem, machine: &Machine) -> usize {
        let [depth, features] = [problem.depth, problem.features].map(|x| x.next_multiple_of(ATOM));
        let row = |width: usize| width * self.element_bytes + 16;
        let tiles =
            self.queries * row(depth) + self.stages * self.keys * (row(depth) + row(features));
        let lane = 4 * (64 / machine.wave) * (2 + features / 4);
        tiles.max((self.split - 1) * self.queries / ATOM * machine.wave * lane)
    }

    /// Roughly, those of a thread.
    fn registers(self, problem: &Problem, machine: &Machine) -> usize {
        let (keys, planes) = (self.keys / self.split, self.terms.clamp(1, 2));
        let scores = keys * (planes + usize::from(problem.masked));
        let words = problem.depth * self.element_bytes / 4 * planes + problem.features + scores;
        ATOM * words / machine.wave + 40 + 16 * (planes - 1)
    }

    /// The workgroups that share a multiprocessor, or 0 if one lacks registers.
    fn resident(self, problem: &Problem, machine: &Machine) -> usize {
        let (registers, shared) =
            (self.registers(problem, machine), self.shared_bytes(problem, machine));
        let rounds = self.blocks(problem).div_ceil(machine.processors);
        resident(machine, self.waves() * machine.wave, registers, shared).min(rounds)
    }

    pub fn cycles(self, problem: &Problem, machine: &Machine) -> f64 {
        const BYTES_A_CYCLE: f64 = 40.0;
        const LATENCY: f64 = 900.0;
        /// The cycles for each instruction of a wave that has a scheduler to itself.
        const LONE_WAVE: f64 = 2.5;
        const SPILLING: f64 = 1.5;
        let (tiles, width) = (problem.keys.div_ceil(self.keys), problem.depth + problem.features);
        let key_blocks = problem.keys.div_ceil(ATOM).div_ceil(self.split);
        let bytes = problem.keys * width * self.element_bytes;
        let copies = bytes / 16 / (self.waves() * machine.wave);
        let products = width * self.element_bytes / 16 * self.terms;
        let on_lanes = match self.terms {
            0 => 400 * width / machine.wave,
            _ if self.element_bytes == 4 => 3 * width / 2,
            _ => 0,
        };
        let rescaling = problem.features / 2 * self.terms.max(1);
        let merging = (self.split - 1) * (30 + problem.features);
        let weighing = if problem.masked { 90 } else { 60 };
        let instructions = 200
            + key_blocks * (weighing + 3 * products / 2 + on_lanes)
            + tiles * (70 + rescaling)
            + 8 * copies
            + merging;
        let multiplying = (key_blocks * products) as f64 * 4.0 * step_cycles(machine);
        let (rounds, resident) =
            (self.blocks(problem).div_ceil(machine.processors), self.resident(problem, machine));
        let (turns, abreast) =
            (rounds.div_ceil(resident.max(1)), (resident.max(1) * self.waves()).div_ceil(4));
        let issuing =
            multiplying.max(instructions as f64) + 0.3 * multiplying.min(instructions as f64);
        let alone = (LONE_WAVE * instructions as f64).max(multiplying) + LATENCY;
        let together = (rounds * self.waves()).div_ceil(4).max(abreast) as f64 * issuing;
        let working = together.max(turns as f64 * alone) + 0.3 * together.min(turns as f64 * alone);
        let fetching = (rounds * bytes) as f64 / BYTES_A_CYCLE;
        (working.max(fetching) + 0.3 * working.min(fetching))
            * if resident == 0 { SPILLING } else { 1.0 }
    }

    pub fn instantiate(
        self,
        instance: &mut Instance<'_>,
        choice: Choice,
        problem: &Problem,
    ) -> Kernel {
        let (task, machine) = (instance.task, instance.machine);
        let pieces = (0..3).map(|input| piece(task, input).expect("its rows were aligned"));
        instance.alias("Element", task.dtype);
        let core = match (task.dtype, machine.vendor) {
            _ if !self.uses_cores() => "LaneAtom<Element>",
            (DType::F32, Vendor::Nvidia) => "Tf32Atom",
            _ => "Atom<Element>",
        };
        instance.alias("Core", core);
        instance.settings(&[("TILE_QUERIES", self.queries), ("TILE_KEYS", self.keys)]);
        instance.settings(&[("SPLIT", self.split), ("STAGES", self.stages), ("TERMS", self.terms)]);
        instance.settings(&[("PIECE", pieces.fold(16, usize::min))]);
        let threads = self.waves() * machine.wave;
        Kernel {
            shared_bytes: self.shared_bytes(problem, machine),
            resident: self.resident(problem, machine).max(1),
            ..Kernel::new(kernel::flash_attention, choice, self.blocks(problem) * threads, threads)
        }
    }
}
