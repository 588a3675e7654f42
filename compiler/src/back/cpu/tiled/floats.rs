//! Gives products of `bf16` and of `f32` to a matrix unit, where that pays.

use std::ops::Range;

use hardwire_kernels::cpu::family;
use hardwire_kernels::params::{self, Finish, List, Real, TiledProduct, Tiling};

use super::{Factors, Shape, Tiled, depthwise, halves, is_asked_for, packing};
use crate::Result;
use crate::back::cpu::encode::{Encoder, Placed};
use crate::back::cpu::epilogue::{self, Stages};
use crate::back::cpu::fit::{Fitted, Selector};
use crate::back::cpu::quantised::has_narrow_weights;
use crate::back::cpu::{conv, product};
use crate::ir::{DType, Tensor, TensorType};
use crate::schedule::{Kind, Operand, Rewriter, Task, View};

fn shape(task: &Task) -> Option<Shape> {
    let factors = match (task.dtype, task.inputs.first()?.dtype()) {
        (DType::BF16, DType::F32 | DType::BF16) | (DType::F16, DType::F32 | DType::F16) => {
            Factors::Halves
        }
        (DType::F32, DType::F32) => Factors::Thirds,
        _ => return None,
    };
    let is_plain = !task.inputs.get(1)?.as_constant()?.is_packed() && !has_narrow_weights(task);
    let finishing = 2 + 2 * task.program.as_ref().map_or(0, |program| program.instructions.len());
    Shape::of(task, factors, finishing.min(24)).filter(|_| is_plain && epilogue::has_finish(task))
}

/// The task's cycles on one thread, if a matrix unit is to take it.
pub(in crate::back::cpu) fn cycles(selector: &Selector<'_>, task: &Task) -> Option<f64> {
    let set = selector.machine.isa.tiles.filter(|set| set.half == epilogue::half_of(task))?;
    let has_unit = set.is_matrix;
    let shape = shape(task).filter(|shape| has_unit || shape.factors == Factors::Halves)?;
    let (id, rival) = match task.kind {
        Kind::MatMul => product::problem(task, selector.machine),
        _ => conv::named_problem(task, selector.machine),
    };
    let is_asked_for = is_asked_for(selector, task, &id);
    if is_asked_for == Some(false) {
        return None;
    }
    let key = format!("{} {} {id}", shape.id(), shape.finishing);
    let [alone, ratio] = *selector.tiled.borrow_mut().estimates.entry(key).or_insert_with(|| {
        let cuts = cuts(&shape);
        let first = Shape { x: channels(&shape.x, &cuts[0]), ..shape.clone() };
        let (count, own) =
            (cuts.len() as f64, first.rank(selector, |items| selector.part_counts(items))[0].0);
        [first.cycles_alone(selector) * count, own * count / rival.least_cycles(selector)]
    });
    // Thirds take half as much room again, and many threads wait for memory. Halves let the
    // tensors beside them be as narrow.
    let margin = match shape.factors {
        Factors::Thirds if selector.options.threads > 8 => 0.6,
        Factors::Thirds if selector.options.threads > 2 => 0.8,
        Factors::Thirds => 0.7,
        _ if has_unit
            && shape.groups == 1
            && shape.x.layout.shape[0] * shape.rows() >= Tiling::HEIGHT =>
        {
            2.0
        }
        _ => 1.0,
    };
    // These only tie with `f32` in arithmetic, and the target is chosen for its narrow activations.
    let favour = if set.half == DType::F16 { 0.7 } else { 1.0 };
    (is_asked_for.is_some() || favour * ratio < margin).then_some(favour * alone)
}

fn channels(x: &View, range: &Range<usize>) -> View {
    x.with(x.layout.narrowed(3, range.clone()))
}

/// The channels of each step. Thirds are so large that a long sum would not stay in cache.
fn cuts(shape: &Shape) -> Vec<Range<usize>> {
    const UNIT: usize = Tiling::SLICE / 2;
    let most = if shape.steps() == shape.slices() { 36 } else { 50 };
    let count = if shape.factors == Factors::Thirds { shape.steps().div_ceil(most) } else { 1 };
    let (all, each) = (shape.x.layout.shape[3], shape.slices().div_ceil(count) * UNIT);
    let each = if shape.folds || shape.groups > 1 { all } else { each };
    (0..all).step_by(each).map(|first| first..all.min(first + each)).collect()
}

/// Pushes the task, if a matrix unit is to take it.
pub(in crate::back::cpu) fn fit(
    selector: &Selector<'_>,
    task: &Task,
    rewriter: &mut Rewriter<'_>,
) -> Result<Option<Vec<Fitted>>> {
    let Some(set) = selector.machine.isa.tiles else { return Ok(None) };
    if let Some(fitted) = halves::fit_pool(selector, task)?.or(depthwise::fit(selector, task)?) {
        rewriter.push(task.clone());
        return Ok(Some(vec![fitted]));
    }
    let mut views = task.operands().filter_map(Operand::as_view).chain([&task.output]);
    let is_narrowed = views.any(|view| selector.tiled.borrow().narrowed.contains(&view.buffer));
    if !is_narrowed && (!selector.inlet.is_empty() || cycles(selector, task).is_none()) {
        return Ok(None);
    }
    let (mut task, shape) = (task.clone(), shape(task).expect("it was found to suit"));
    let after = (!halves::is_finished(&task)).then(|| epilogue::split(&mut task, rewriter));
    let family =
        if shape.factors == Factors::Thirds { family::tiled_thirds } else { family::tiled };
    selector.tiled.borrow_mut().reuse.take(&mut task);
    let (cuts, mut earlier, mut fitted) = (cuts(&shape), None, Vec::new());
    for (at, range) in cuts.iter().enumerate() {
        let (mut step, is_last) = (task.clone(), at + 1 == cuts.len());
        let (left, right) =
            (task.inputs[0].shape().len() - 1, if task.kind == Kind::MatMul { 2 } else { 1 });
        if cuts.len() > 1 {
            step.inputs[0] = task.inputs[0].viewed(|x| x.narrowed(left, range.clone()));
        }
        step.inputs[1] =
            task.inputs[1].viewed(|x| x.narrowed(x.shape.len() - right, range.clone()));
        if !is_last && task.output.dtype != DType::F32 {
            step.output =
                rewriter.buffer(&TensorType::new(DType::F32, &task.output.layout.shape[..]));
        }
        let (described, addend) = (step.clone(), earlier.replace(step.output.clone()));
        step.inputs.extend(addend.map(Operand::View));
        let shape = Shape { x: channels(&shape.x, range), ..shape.clone() };
        let (tiled, split) = Tiled::new(selector, shape, &mut step, rewriter)?;
        let encode =
            move |task: &Task, encoder: &mut Encoder<'_>| encode(task, &tiled, is_last, encoder);
        fitted.push(Fitted::new(&described, family.on(set), split, encode));
        rewriter.push(step);
    }
    after.into_iter().for_each(|map| rewriter.push(map));
    Ok(Some(fitted))
}

/// A third input is the sums of the earlier channels, which have the residual.
fn encode(task: &Task, tiled: &Tiled, is_last: bool, encoder: &mut Encoder<'_>) -> TiledProduct {
    let mut weights = task.inputs[1].as_constant().expect("they are stored").clone();
    if task.kind == Kind::MatMul {
        let batch = weights.shape().len() - 2;
        let order = Vec::from_iter((0..batch).chain([batch + 1, batch]));
        weights = (0..batch).fold(weights, |all, axis| all.narrowed(axis, 0..1));
        weights = weights.viewed(|all| all.transposed(&order));
    }
    let bytes = |dtype| Tensor::cast(&weights, dtype).to_bytes();
    let (terms, finite) = match tiled.shape.factors {
        Factors::Thirds => {
            let (terms, finite) = packing::thirds(&bytes(DType::F32));
            (terms.map(Into::into).to_vec(), finite)
        }
        _ => (vec![bytes(task.dtype)], true),
    };
    let terms = Vec::from_iter(terms.iter().map(|term| &term[..]));
    let tiling = tiled.encode(&terms, &[], encoder);
    let mut finish = epilogue::encode_stages(Stages::with_halves(task), task, encoder);
    if let Some(earlier) = task.inputs.get(2) {
        let earlier = encoder.place(earlier);
        let layout = epilogue::as_rows(&earlier.layout).expect("it is rows");
        finish.residual = Placed { layout, ..earlier }.view();
    }
    if !is_last {
        let [low, high] = [f32::NEG_INFINITY, f32::INFINITY].map(Real::new);
        finish =
            Finish { bias: params::View::none(), low, high, activation: List::EMPTY, ..finish };
    }
    TiledProduct { tiling, finish, finite: finite.into() }
}
