//! The kernels of `attention.hip`.

use hardwire_kernels::hip::kernel;

use super::flash::{self, Flash};
use super::{float, hopper};
use crate::back::gpu::flags;
use crate::back::gpu::instance::{Instance, Kernel, WIDEST, dividing};
use crate::back::gpu::machine::Machine;
use crate::back::gpu::output::Output;
use crate::ir::{DType, Scoring, ZeroRows};
use crate::schedule::{Operand, Task};
use crate::{Config, Result};

/// Whether Hopper's own kernel can run this, once its rows are aligned. It finds the highest score
/// before it scales them.
fn suits_hopper(task: &Task, scoring: Scoring, machine: &Machine) -> bool {
    const WIDEST_HEAD: usize = 128;
    let suits = |width: usize| width.is_multiple_of(WIDEST) && width <= WIDEST_HEAD;
    let typed = matches!(task.dtype, DType::F16 | DType::BF16) && machine.has_warpgroups;
    typed && scoring.scale > 0.0 && task.inputs[..3].iter().all(|x| suits(x.shape()[3]))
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

pub(super) fn attention(instance: &mut Instance<'_>, scoring: Scoring) -> Result<Kernel> {
    const THREADS: usize = 128;
    if let Some(thin) = &instance.fitting.attention {
        return thin.instantiate(instance, scoring);
    }
    let (task, machine) = (instance.task, instance.machine);
    let [images, queries, heads, depth, keys, _, features] = sizes(task);
    let masked = task.mask_and_spans()[0].is_some();
    let problem = Problem { heads: images * heads, queries, keys, depth, features, masked };
    let scalar = Config::default().with("algorithm", "scalar");
    let mut candidates = vec![(f64::MAX, scalar, Algorithm::Scalar)];
    if flash::suits(task, machine) {
        for flash in Flash::all(task, &problem, machine) {
            let cycles = flash.cycles(&problem, machine);
            candidates.push((cycles, flash.config(), Algorithm::Flash(flash)));
        }
    }
    if suits_hopper(task, scoring, machine) {
        for tiling in hopper::attention::Tiling::all(&problem, machine) {
            let time = tiling.nanoseconds(&problem, machine);
            candidates.push((time, tiling.config(), Algorithm::Hopper(tiling)));
        }
    }
    for (_, config, algorithm) in &mut candidates {
        let uses_cores = matches!(algorithm, Algorithm::Flash(flash) if flash.uses_cores());
        flags::note_cores(config, uses_cores, machine);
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
    Ok(flash.instantiate(instance, choice, &problem))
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
    id += if task.config.takes_tf32 { " tf32" } else { "" };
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
