//! The kernels of `attention.hip`.

use hardwire_kernels::hip::kernel;

use super::{float, hopper};
use crate::back::gpu::flags;
use crate::back::gpu::instance::{Instance, Kernel, WIDEST, dividing};
use crate::back::gpu::machine::Machine;
use crate::back::gpu::machine::issue_cycles;
use crate::back::gpu::output::Output;
use crate::ir::{DType, Scoring, ZeroRows};
use crate::schedule::{Operand, Task};
use crate::{Config, Result};

/// The side of a matrix core's tile.
const ATOM: usize = 16;

/// Whether a kernel on matrix cores can run this, once its rows are aligned.
pub(in crate::back::gpu) fn suits_matrix_cores(task: &Task, machine: &Machine) -> bool {
    const WIDEST_HEAD: usize = 128;
    let suits = |width: usize| width.is_multiple_of(WIDEST) && width <= WIDEST_HEAD;
    let typed = task.dtype == DType::F16 || (task.dtype == DType::BF16 && machine.has_warpgroups);
    typed && task.inputs[..3].iter().all(|x| suits(x.shape()[3]))
}

pub(in crate::back::gpu) struct Problem {
    /// Of all the images.
    pub heads: usize,
    pub queries: usize,
    pub keys: usize,
    pub depth: usize,
    pub features: usize,
    pub masked: bool,
}

enum Algorithm {
    Scalar,
    Flash(Flash),
    Hopper(hopper::attention::Tiling),
}

/// A workgroup's queries, the keys that it takes at a time, and the waves that divide those.
#[derive(Clone, Copy)]
struct Flash {
    queries: usize,
    keys: usize,
    split: usize,
    stages: usize,
}

pub(super) fn attention(instance: &mut Instance<'_>, scoring: Scoring) -> Result<Kernel> {
    const THREADS: usize = 128;
    if let Some(thin) = &instance.fitting.attention {
        return thin.instantiate(instance, scoring);
    }
    let (task, machine) = (instance.task, instance.machine);
    let [images, queries, heads, depth, keys, _, features] = sizes(task);
    let (masked, cores) = (task.mask_and_spans()[0].is_some(), suits_matrix_cores(task, machine));
    let problem = Problem { heads: images * heads, queries, keys, depth, features, masked };
    let scalar = Config::default().with("algorithm", "scalar");
    let mut candidates = vec![(f64::MAX, scalar, Algorithm::Scalar)];
    if cores && task.dtype == DType::F16 {
        for flash in Flash::all(&problem, machine) {
            let cycles = flash.cycles(&problem, machine);
            candidates.push((cycles, flash.config(), Algorithm::Flash(flash)));
        }
    }
    // Hopper's kernel finds the highest score before it scales them.
    if cores && machine.has_warpgroups && scoring.scale > 0.0 {
        for tiling in hopper::attention::Tiling::all(&problem, machine) {
            let time = tiling.nanoseconds(&problem, machine);
            candidates.push((time, tiling.config(), Algorithm::Hopper(tiling)));
        }
    }
    for (_, config, algorithm) in &mut candidates {
        flags::note_cores(config, !matches!(algorithm, Algorithm::Scalar), machine);
    }
    let (choice, algorithm) = instance.choose(id(task, scoring), candidates)?;

    add_problem(instance, scoring);
    if let Algorithm::Hopper(tiling) = algorithm {
        return Ok(tiling.instantiate(instance, choice, &problem));
    }
    for (name, x) in ["q", "k", "v"].iter().zip(&task.inputs) {
        instance.matrix(name, &by_head(x));
    }
    let Algorithm::Flash(flash) = algorithm else {
        instance.value_type();
        instance.settings(&[("VECTOR", dividing(depth, 4))]);
        let items = problem.heads * queries * machine.wave;
        return Ok(Kernel::new(kernel::attention, choice, items, THREADS));
    };
    instance.settings(&[("TILE_QUERIES", flash.queries), ("TILE_KEYS", flash.keys)]);
    instance.settings(&[("SPLIT", flash.split), ("STAGES", flash.stages)]);
    let threads = flash.waves() * machine.wave;
    let kernel =
        Kernel::new(kernel::flash_attention, choice, flash.blocks(&problem) * threads, threads);
    Ok(Kernel { shared_bytes: flash.shared_bytes(&problem, machine), ..kernel })
}

/// The images, the queries, their heads and their depth; the keys, their heads, and the features.
pub(super) fn sizes(task: &Task) -> [usize; 7] {
    let sizes = [task.inputs[0].shape(), &task.inputs[2].shape()[1..]].concat();
    sizes.try_into().expect("attention's operands have four dimensions")
}

pub(super) fn id(task: &Task, scoring: Scoring) -> String {
    let ([images, queries, heads, depth, keys, _, features], [mask, spans]) =
        (sizes(task), task.mask_and_spans());
    let mut id = format!("attention {} {images}x{heads}", task.dtype);
    id += &format!(" q{queries}x{depth} v{keys}x{features}");
    id += if mask.is_some() { " masked" } else { "" };
    id += if spans.is_some() { " spanned" } else { "" };
    id + if scoring.scale > 0.0 { "" } else { " negated" }
}

/// Adds what every kernel of attention needs: all but the queries, the keys and the values.
pub(super) fn add_problem(instance: &mut Instance<'_>, scoring: Scoring) {
    let (task, Scoring { scale, mask_fills, zero_rows }) = (instance.task, scoring);
    let ([images, queries, heads, depth, keys, shared, features], [mask, spans]) =
        (sizes(task), task.mask_and_spans());
    instance.sizes(&[("IMAGES", images), ("HEADS", heads), ("QUERIES", queries), ("KEYS", keys)]);
    instance.sizes(&[("DEPTH", depth), ("FEATURES", features), ("GROUP", heads / shared)]);
    instance.constants("f32", &[("SCALE", float(scale))]);
    instance.constants("f32", &[("FILLING", float(Scoring::FILLING))]);
    instance.flags(&[("MASKED", mask.is_some()), ("MASK_FILLS", mask_fills)]);
    instance.flags(&[("ZERO_MASKED_ROWS", zero_rows != ZeroRows::None)]);
    instance.flags(&[("ZERO_UNDEFINED_ROWS", zero_rows == ZeroRows::Undefined)]);
    instance.flags(&[("SPANNED", spans.is_some())]);
    mask.inspect(|mask| instance.matrix("mask", mask));
    spans.inspect(|spans| instance.matrix("spans", spans));
    Output::new(instance).add_to(instance);
}

/// An operand whose rows are (image, head, token).
pub(super) fn by_head(x: &Operand) -> Operand {
    x.viewed(|layout| layout.transposed(&[0, 2, 1, 3]))
}

impl Flash {
    fn all(problem: &Problem, machine: &Machine) -> Vec<Self> {
        let (queries, keys) = (problem.queries.div_ceil(ATOM), problem.keys.div_ceil(ATOM));
        let mut all = Vec::new();
        for (groups, split) in [(1, 1), (1, 4), (2, 1), (2, 2), (2, 4), (4, 1), (4, 2), (8, 1)] {
            // The same number of workgroups, with the queries spread evenly over them.
            let groups = queries.div_ceil(queries.div_ceil(groups));
            for most in [2, 4] {
                let tiles = keys.div_ceil(most * split);
                let blocks = keys.div_ceil(tiles * split);
                for stages in [2, 4].map(|stages| tiles.min(stages)) {
                    all.push((groups * ATOM, blocks * split * ATOM, split, stages));
                }
            }
        }
        all.sort_unstable();
        all.dedup();
        let all = all.into_iter().map(|(queries, keys, split, stages)| Self {
            queries,
            keys,
            split,
            stages,
        });
        let fits = |flash: &Self| flash.shared_bytes(problem, machine) <= machine.shared_bytes;
        all.filter(|flash| flash.split <= keys).filter(fits).collect()
    }

    fn config(self) -> Config {
        let config = Config::default().with("algorithm", "flash");
        let config = config.with("tile", format_args!("{}x{}", self.queries, self.keys));
        config.with("split", self.split).with("stages", self.stages)
    }

    fn waves(self) -> usize {
        self.queries / ATOM * self.split
    }

    fn blocks(self, problem: &Problem) -> usize {
        problem.heads * problem.queries.div_ceil(self.queries)
    }

    /// The tiles, and then the partial results of every wave but the first for each query.
    fn shared_bytes(self, problem: &Problem, machine: &Machine) -> usize {
        let [depth, features] = [problem.depth, problem.features].map(|x| x.next_multiple_of(ATOM));
        let tiles = self.queries * (depth + 8) + self.stages * self.keys * (depth + features + 16);
        let lane = 4 * (64 / machine.wave) * (2 + features / 4);
        2 * tiles + (self.split - 1) * self.queries / ATOM * machine.wave * lane
    }

    fn cycles(self, problem: &Problem, machine: &Machine) -> f64 {
        const BYTES_A_CYCLE: f64 = 40.0;
        const LATENCY: f64 = 600.0;
        let (tiles, width) = (problem.keys.div_ceil(self.keys), problem.depth + problem.features);
        let key_blocks = problem.keys.div_ceil(ATOM).div_ceil(self.split);
        let copies = problem.keys * width / 8 / (self.waves() * machine.wave);
        let merging = (self.split - 1) * (30 + problem.features);
        let instructions =
            150 + key_blocks * (50 + width / 2) + tiles * (50 + problem.features / 2) + 8 * copies;
        let threads = self.blocks(problem) * self.waves() * machine.wave;
        let rounds = self.blocks(problem).div_ceil(machine.processors);
        let resident = (machine.shared_bytes / self.shared_bytes(problem, machine)).min(rounds);
        let fetching = (rounds * problem.keys * width * 2) as f64 / BYTES_A_CYCLE;
        let waiting = (rounds.div_ceil(resident) * tiles.div_ceil(self.stages)) as f64 * LATENCY;
        issue_cycles(machine, threads, instructions + merging) + fetching + waiting / 2.0
    }
}
