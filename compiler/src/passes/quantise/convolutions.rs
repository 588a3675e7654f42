//! Convolutions on codes whose zeros the kernels cannot take as they are: one that only a run knows, as
//! in a file from a dynamic quantiser, or one in the weights of a depthwise layer.

use super::products::Centred;
use crate::ir::{BinaryOp, DType, Graph, Op, Value};
use crate::{Result, Target};

/// `f32` holds every sum of this many products of codes less their zeros.
const MOST_TAPS: usize = (1 << f32::MANTISSA_DIGITS) / (255 * 255);

/// Whether it is depthwise, on a processor with vectors. Floats are then quicker than corrected sums.
pub(super) fn suits_floats(op: &Op, weights: &[usize], target: &Target) -> bool {
    matches!(target, Target::Cpu(isa) if !isa.is_small) && is_short(op, weights)
}

fn is_short(op: &Op, weights: &[usize]) -> bool {
    matches!(op, Op::Conv { groups, .. } if *groups > 1 && *groups == weights[0])
        && weights[weights.len() - 1] == 1
        && weights[1..].iter().product::<usize>() <= MOST_TAPS
}

/// The `i32` sums, exactly, by way of floats.
pub(super) fn on_floats(
    graph: &mut Graph,
    op: &Op,
    left: &Centred,
    weights: Value,
) -> Result<Value> {
    let (codes, weights) = (graph.cast(left.codes, DType::F32)?, graph.cast(weights, DType::F32)?);
    let zero = zero(graph, left, DType::F32)?;
    let centred = graph.sub(codes, zero)?;
    let sums = graph.push(op.clone(), &[centred, weights])?;
    graph.cast(sums, DType::I32)
}

/// The floats behind `x`, if [`on_floats`] made it.
pub(super) fn float_sums(graph: &Graph, x: Value) -> Option<Value> {
    let (Op::Cast(DType::I32), &[sums]) = (&graph.node(x).op, &graph.node(x).inputs[..]) else {
        return None;
    };
    let node = graph.node(sums);
    let &[centred, weights] = &node.inputs[..] else { return None };
    let (codes, zero) = graph.as_binary(BinaryOp::Sub, centred)?;
    let is_small = |x| {
        let is_code = |x: f64| x.fract() == 0.0 && x.abs() <= 255.0;
        graph.constant_of(x).is_some_and(|known| known.to_f64s().into_iter().all(is_code))
    };
    let is_byte = |x| matches!(cast_from(graph, x), DType::U8 | DType::I8);
    let is_whole = || is_byte(codes) && (is_byte(zero) || is_small(zero)) && is_small(weights);
    (node.ty.dtype == DType::F32 && is_short(&node.op, graph.shape(weights)) && is_whole())
        .then_some(sums)
}

/// The type that `x` had before it was widened to `i32` or `f32`, and rearranged.
pub(super) fn cast_from(graph: &Graph, mut x: Value) -> DType {
    while matches!(graph.node(x).op, Op::Cast(DType::I32 | DType::F32))
        || graph.node(x).op.is_view()
    {
        x = graph.node(x).inputs[0];
    }
    graph.dtype(x)
}

/// The code that stands for 0, as a scalar of this type.
fn zero(graph: &mut Graph, left: &Centred, dtype: DType) -> Result<Value> {
    let Some(late) = left.late_zero else { return Ok(graph.scalar(dtype, left.zero)) };
    let mut zero = graph.reshape(late, &[])?;
    if left.zero != 0 {
        zero = graph.binary_scalar(BinaryOp::Add, zero, left.zero)?;
        zero = graph.cast(zero, graph.dtype(left.codes))?;
    }
    graph.cast(zero, dtype)
}

/// The same product with no padding of its own, on codes that are padded with their late zero. Its
/// correction is then the same at every pixel.
pub(super) fn padded(graph: &mut Graph, op: &Op, left: &Centred) -> Result<(Op, Value)> {
    let (mut op, mut codes) = (op.clone(), left.codes);
    if let (Op::Conv { window, .. }, true) =
        (&mut op, left.late_zero.is_some() && left.has_zero_code)
    {
        let zero = zero(graph, left, graph.dtype(codes))?;
        for (axis, window) in (1..).zip(window) {
            let [before, after] = [&mut window.before, &mut window.after].map(std::mem::take);
            codes = graph.pad_constant(codes, axis, before, after, zero)?;
        }
    }
    Ok((op, codes))
}
