//! A product of one-hot rows and a stored matrix only looks up the rows of that matrix.

use super::Rebuild;
use crate::Result;
use crate::ir::{BinaryOp, DType, Graph, Op, Value};

/// The casts and reshapes that may lie between the comparison and the product.
const FARTHEST: usize = 8;

pub(super) fn look_up(pass: &mut Rebuild<'_>, value: Value) -> Result<Option<Value>> {
    let (old, node) = (pass.old, pass.old.node(value));
    let (Op::MatMul, &[rows, matrix]) = (&node.op, &node.inputs[..]) else { return Ok(None) };
    let &[.., classes, width] = old.shape(matrix) else { return Ok(None) };
    let Some((indices, firsts)) =
        flags(old, rows, FARTHEST).and_then(|it| ranges(old, it, classes))
    else {
        return Ok(None);
    };
    // Zero times infinity would reach every row. Narrow weights are not worth widening.
    let Some(table) = old.constant_of(matrix).filter(|it| {
        let is_plain = !it.is_packed() && it.as_quantised().is_none();
        let is_one = it.elements() == classes * width && it.elements() > 0;
        is_plain && is_one && it.scalars().all(|x| x.to_f64().is_finite())
    }) else {
        return Ok(None);
    };
    let (indices, g) = (pass.get(indices), &mut pass.new);
    // An index that is in no class takes a row of zeros.
    let (table, zero) = (g.constant(table.reshaped(&[classes, width])), g.scalar(node.ty.dtype, 0));
    let table = g.pad_constant(table, 0, 0, 1, zero)?;
    let (indices, mut places) = (g.cast(indices, DType::I64)?, g.scalar(DType::I64, classes));
    for first in firsts {
        let place = g.binary_scalar(BinaryOp::Sub, indices, first)?;
        let is_before = g.binary_scalar(BinaryOp::Lt, place, 0)?;
        let nearer = g.minimum(place, places)?;
        places = g.select(is_before, places, nearer)?;
    }
    let found = g.push(Op::Gather { axis: 0 }, &[table, places])?;
    g.reshape(found, &node.ty.shape).map(Some)
}

/// The `bool`s of which `x` makes ones and zeros, in rows of the same length.
fn flags(graph: &Graph, x: Value, reach: usize) -> Option<Value> {
    let node = graph.node(x);
    let source = match (&node.op, &node.inputs[..]) {
        _ if node.ty.dtype == DType::Bool && !node.op.is_view() => return Some(x),
        (Op::Reshape(_), &[source]) => source,
        // That type has no zero.
        (Op::Cast(to), &[source]) if *to != DType::F8E8M0 => source,
        (Op::Select, &[source, on, off]) => {
            ([on, off].map(|it| graph.as_number(it)) == [Some(1.0), Some(0.0)]).then_some(source)?
        }
        _ => return None,
    };
    let is_alike = graph.shape(source).last() == node.ty.shape.last()
        && graph.ty(source).elements() == node.ty.elements();
    flags(graph, source, reach.checked_sub(1)?).filter(|_| is_alike)
}

/// If `flags` compares one integer in each row with classes that count up along it, those integers
/// and the first class. ONNX's `OneHot` has a second range, for negative indices.
fn ranges(graph: &Graph, flags: Value, classes: usize) -> Option<(Value, Vec<i64>)> {
    let range = |flags| {
        let (indices, counts) = graph.as_binary(BinaryOp::Eq, flags)?;
        let (counts, ty) = (graph.constant_of(counts)?.unbroadcast(), graph.ty(indices));
        let fits = ty.dtype.is_integer()
            && ty.dtype != DType::U64
            && ty.shape.last() == Some(&1)
            && ty.elements() * classes == graph.ty(flags).elements()
            && counts.elements() == classes
            && counts.shape().last() == Some(&classes);
        let counts = fits.then(|| counts.to_i64s())?;
        let counts_up = counts.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1]));
        Some((indices, *counts.first()?)).filter(|_| counts_up)
    };
    let Some((a, b)) = graph.as_binary(BinaryOp::Or, flags) else {
        return range(flags).map(|(indices, first)| (indices, vec![first]));
    };
    let ((indices, first), (others, second)) = (range(a)?, range(b)?);
    let are_apart = indices == others && first.abs_diff(second) >= classes as u64;
    are_apart.then(|| (indices, vec![first, second]))
}
