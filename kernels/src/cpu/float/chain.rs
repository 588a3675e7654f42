//! Layers that take turns on strips of an image.
//!
//! Each layer but the last keeps only the lines that the next one still needs. No line is computed
//! twice, except where the shares of two parts meet.

use core::ops::Range;

use super::matrix::Unit;
use super::{Context, FlushDenormals, Held, Vector, depthwise, product, sliding};
use crate::cpu::context::blocks;
use crate::params::{Chain, Sliding, Stage};

/// # Safety
/// See [`Context`]. The image is one plane, and each stage has room for what a strip needs of it.
#[inline(always)]
pub unsafe fn chain<V: Vector>(context: &Context<'_>, chain: &Chain) {
    // SAFETY: `Chain::check` passes a paired product only for a set with a matrix unit.
    unsafe { run::<V>(context, chain, None) }
}

/// # Safety
/// As for [`chain`].
#[cfg(x86)]
#[inline(always)]
pub unsafe fn matrix_chain<V: Vector, T: super::matrix::Tiles<V>>(
    context: &Context<'_>,
    chain: &Chain,
) {
    // SAFETY: the chain passed `Chain::check`, and the unit is there for its paired products.
    unsafe { run::<V>(context, chain, Some(Unit::of::<V, T>())) }
}

/// # Safety
/// As for [`chain`], and there is a unit if a product is paired.
#[inline(always)]
unsafe fn run<V: Vector>(context: &Context<'_>, parameters: &Chain, unit: Option<Unit>) {
    let _flush = FlushDenormals::new();
    let Chain { stages, strip } = parameters;
    let stages = context.table.list(*stages);
    // The lines that each stage holds, and those that it is to hold.
    let mut kept = [const { 0..0 }; Chain::MAX_STAGES];
    let mut needed = kept.clone();
    let last = stages.len() - 1;
    for strip in blocks(context.share(stages[last].outputs[0]), *strip) {
        needed[last] = strip;
        for at in (1..=last).rev() {
            let missing = missing(&needed[at], &kept[at]);
            needed[at - 1] = match missing.is_empty() {
                true => kept[at - 1].clone(),
                false => stages[at].window.inputs(missing, stages[at - 1].outputs[0]),
            };
        }
        let mut held = Held::NEITHER;
        for ((stage, kept), needed) in stages.iter().zip(&mut kept).zip(&needed) {
            let missing = missing(needed, kept);
            held.input = held.output;
            // SAFETY: `Chain::check` gives `recent` the most lines that a strip needs of the stage.
            // The stage before has just been brought up to the lines that `missing` reads.
            unsafe {
                if !stage.recent.is_none() {
                    held.output = slide(context, stage, kept, needed);
                }
                if !missing.is_empty() {
                    compute::<V>(context, stage, (held, unit), missing);
                }
            }
            *kept = needed.clone();
        }
    }
}

#[inline(always)]
fn missing(needed: &Range<usize>, kept: &Range<usize>) -> Range<usize> {
    needed.start.max(kept.end)..needed.end
}

/// Moves the kept lines that are still needed to the front. Returns where line 0 would then be.
///
/// # Safety
/// The stage holds the kept lines, and the needed ones start no earlier.
#[inline(always)]
unsafe fn slide(
    context: &Context<'_>,
    stage: &Stage,
    kept: &Range<usize>,
    needed: &Range<usize>,
) -> *mut f32 {
    let (front, line) = (context.floats(&stage.recent, [context.part]), stage.recent.shape[2]);
    if kept.start < needed.start && needed.start < kept.end {
        // SAFETY: both ranges lie in the kept lines, which `Chain::check` makes dense in `recent`.
        unsafe {
            front.copy_from(
                front.add((needed.start - kept.start) * line),
                (kept.end - needed.start) * line,
            )
        }
    }
    front.wrapping_sub(needed.start * line)
}

/// # Safety
/// The stage passed `Chain::check`. `held` has what those lines read, and room for them.
#[inline(always)]
unsafe fn compute<V: Vector>(
    context: &Context<'_>,
    stage: &Stage,
    (held, unit): (Held, Option<Unit>),
    lines: Range<usize>,
) {
    let pixels = lines.start * stage.outputs[1]..lines.end * stage.outputs[1];
    // SAFETY: `Chain::check` applied each layer's own rule, and matched its image and its window to
    // the lines that `held` has. `window_kernel` picks a kernel by the layer's `row_shape`.
    unsafe {
        for layer in context.table.list(stage.product) {
            let panels = (0..layer.b.shape[1] * layer.b.shape[2], 0);
            product::compute::<V>(context, layer, (held, unit), pixels.clone(), panels);
        }
        for layer in context.table.list(stage.sliding) {
            window_kernel::<V>(layer)(
                context,
                layer,
                held,
                [pixels.clone(), 0..layer.output.shape[4]],
            );
        }
    }
}

type WindowKernel = unsafe fn(&Context<'_>, &Sliding, Held, sliding::Block);

#[inline(always)]
fn window_kernel<V: Vector>(layer: &Sliding) -> WindowKernel {
    match layer.row_shape(V::LANES) {
        _ if layer.weights.is_none() => sliding::compute_pool::<V>,
        Some([3, 1]) => depthwise::compute::<V, 3, 1>,
        Some([3, 2]) => depthwise::compute::<V, 3, 2>,
        Some([5, 1]) => depthwise::compute::<V, 5, 1>,
        Some([5, 2]) => depthwise::compute::<V, 5, 2>,
        Some([7, 1]) => depthwise::compute::<V, 7, 1>,
        _ => sliding::compute_depthwise::<V>,
    }
}
