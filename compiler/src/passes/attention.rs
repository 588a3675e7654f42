//! Recognises attention that is spelled out as two products around a softmax.

use super::Rebuild;
use crate::Result;
use crate::ir::{BinaryOp, DType, Graph, Layout, Op, Scoring, Tensor, UnaryOp, Value, ZeroRows};

/// What lies between the first product and the softmax.
#[derive(Clone)]
struct Scores {
    product: Value,
    scale: f64,
    /// Each with the shape of the scores that it meets.
    masks: Vec<Shaped>,
    /// The shape that the softmax takes.
    shape: Vec<usize>,
    /// How many of the keys are real, if the scores of the rest are left out of the softmax.
    length: Option<Value>,
}

/// One term that is added to the scores.
#[derive(Clone, Copy)]
enum Mask {
    Added { term: Value, scale: f64 },
    Filled { condition: Value, fill: f64, keeps_where_true: bool },
}

pub(super) fn recognise(pass: &mut Rebuild<'_>, value: Value) -> Result<Option<Value>> {
    let node = pass.old.node(value);
    let (Op::MatMul, &[shares, v]) = (&node.op, &node.inputs[..]) else { return Ok(None) };
    let old = pass.old;
    // Values that are zero past a length need not be read, if no score there counts either.
    let cut = before_length(old, v, 2, 0.0);
    let found = softmax_of_scores(pass, shares, cut.map(|(_, length)| length));
    let Some((scores, zero_rows)) = found else { return Ok(None) };
    let v = scores.length.and(cut).map_or(v, |(v, _)| v);
    let rank = node.ty.rank();
    let &[q, k] = &old.node(scores.product).inputs[..] else { return Ok(None) };
    // Values that broadcast the shares to a larger batch would repeat the whole attention.
    if old.shape(shares)[..rank - 2] != node.ty.shape[..rank - 2]
        || old.shape(q).contains(&0)
        || old.shape(v).contains(&0)
    {
        return Ok(None);
    }

    let Some((shape, masks)) = under_one_shape(old, &scores) else { return Ok(None) };
    let (batch, &[queries, keys]) = shape.split_last_chunk().expect("scores are matrices");
    let (heads, images) =
        batch.split_last().map_or((1, 1), |(&heads, images)| (heads, images.iter().product()));
    // PyTorch's exporter scales the queries and the keys by the root of the scale each.
    let unscaled = |x| old.as_scaled(x).filter(|&(y, _)| old.shape(y) == old.shape(x));
    let [(q, q_scale), (k, k_scale)] = [q, k].map(|x| unscaled(x).unwrap_or((x, 1.0)));
    let scale = (scores.scale * q_scale * k_scale) as f32;
    let (q, k, v) = (pass.get(q), pass.get(k), pass.get(v));
    let mut operands = Vec::new();
    for (x, product, order) in [
        (q, scores.product, [0, 2, 1, 3]),
        (k, scores.product, [0, 3, 1, 2]),
        (v, value, [0, 2, 1, 3]),
    ] {
        let (graph, batch) = (&mut pass.new, &old.shape(product)[..old.rank(product) - 2]);
        let matrix = graph.shape(x)[batch.len()..].to_vec();
        let x = graph.broadcast(x, &[batch, &matrix].concat())?;
        let x = graph.reshape(x, &[images, heads, matrix[0], matrix[1]])?;
        operands.push(graph.transpose(x, &order)?);
    }
    if let [Some(k), Some(v)] = [1, 2].map(|at| grouped_heads(&pass.new, operands[at]))
        && pass.new.shape(k)[1] == pass.new.shape(v)[1]
    {
        for (operand, x) in operands[1..].iter_mut().zip([k, v]) {
            let x = pass.new.squeeze(x, &[2])?;
            *operand = pass.new.transpose(x, &[0, 2, 1, 3])?;
        }
    }
    if let Some(mask) = total_mask(pass, &masks, value)? {
        let mask = match batch.len() {
            ..=2 => pass.new.with_rank(mask, 4)?,
            _ => {
                let mask = pass.new.broadcast(mask, &shape)?;
                pass.new.reshape(mask, &[images, heads, queries, keys])?
            }
        };
        operands.push(mask);
    }
    if let Some(length) = scores.length.map(|length| pass.get(length)) {
        let graph = &mut pass.new;
        let ends = graph.constant(Tensor::new(&[1, 1, 2], &[0, keys as i64]));
        let length = graph.reshape(length, &[])?;
        let spans = graph.minimum(ends, length)?;
        operands.push(graph.cast(spans, DType::I32)?);
    }
    let mask_fills = matches!(masks.last(), Some((Mask::Filled { .. }, _)));
    let y = pass.new.push(Op::Attention(Scoring { scale, mask_fills, zero_rows }), &operands)?;
    let y = pass.new.transpose(y, &[0, 2, 1, 3])?;
    pass.new.reshape(y, &node.ty.shape).map(Some)
}

/// A mask, and a shape that goes with it.
type Shaped = (Mask, Vec<usize>);

/// A shape of the scores under which every mask broadcasts, and the shape of each mask there.
fn under_one_shape(graph: &Graph, scores: &Scores) -> Option<(Vec<usize>, Vec<Shaped>)> {
    let mut shapes = scores.masks.iter().map(|(_, shape)| shape).chain([&scores.shape]);
    shapes.find_map(|shape| {
        let regrouped = |(mask, own): &Shaped| {
            let (Mask::Added { term: x, .. } | Mask::Filled { condition: x, .. }) = *mask;
            let layout = Layout::dense(graph.shape(x)).broadcast(own).reshaped(shape)?;
            Some((*mask, layout.unbroadcast().shape))
        };
        Some((shape.clone(), scores.masks.iter().map(regrouped).collect::<Option<_>>()?))
    })
}

/// One mask for all of these, of which only the last may be a fill.
fn total_mask(pass: &mut Rebuild<'_>, masks: &[Shaped], like: Value) -> Result<Option<Value>> {
    let (dtype, mut total) = (pass.old.dtype(like), None);
    for (mask, shape) in masks {
        total = Some(match *mask {
            Mask::Added { term, scale } => {
                let term = pass.new.reshape(pass.get(term), shape)?;
                let term = pass.new.binary_scalar(BinaryOp::Mul, term, scale)?;
                total.map_or(Ok(term), |total| pass.new.add(total, term))?
            }
            Mask::Filled { condition, fill, keeps_where_true } => {
                let (condition, graph) = (pass.get(condition), &mut pass.new);
                let condition = graph.reshape(condition, shape)?;
                let added = total.unwrap_or_else(|| graph.scalar(dtype, 0));
                let filled = graph.binary_scalar(BinaryOp::Add, added, fill)?;
                let filled = graph.unary(UnaryOp::Neg, filled)?;
                // Infinity would pass for a fill, and NaN has the same effect on its row.
                let is_infinite = graph.binary_scalar(BinaryOp::Eq, added, f64::INFINITY)?;
                let (nan, capped) = (
                    graph.scalar(dtype, f64::NAN),
                    graph.binary_scalar(BinaryOp::Min, added, Scoring::FILLING)?,
                );
                let kept = graph.select(is_infinite, nan, capped)?;
                let (a, b) = if keeps_where_true { (kept, filled) } else { (filled, kept) };
                graph.select(condition, a, b)?
            }
        });
    }
    Ok(total)
}

/// `x` and `length`, if `value` is `x` before a length of 1 or more along the axis that is `back`
/// from its end, and `fill` from there on.
fn before_length(graph: &Graph, value: Value, back: usize, fill: f64) -> Option<(Value, Value)> {
    let (node, shape) = (graph.node(value), graph.shape(value));
    let (Op::Select, &[real, x, rest]) = (&node.op, &node.inputs[..]) else { return None };
    let (positions, length) = graph.as_binary(BinaryOp::Lt, real)?;
    let (length, axis) = (graph.layout(length).0, shape.len().checked_sub(back)?);
    let (_, least) = graph.as_binary_with_number(BinaryOp::Max, length)?;
    let positions = graph.constant_of(positions).filter(|it| it.dtype() == DType::I64)?;
    let fits = graph.as_number(rest) == Some(fill)
        && graph.shape(x) == shape
        && graph.ty(length).elements() == 1
        && least >= 1.0
        && [positions.elements(), positions.shape()[axis]] == [shape[axis]; 2]
        && positions.to_i64s().into_iter().eq(0..shape[axis] as i64);
    fits.then_some((x, length))
}

/// The `[b, g, 1, t, d]` whose heads `x: [b, t, h, d]` repeats, each for a group of neighbours.
fn grouped_heads(graph: &Graph, x: Value) -> Option<Value> {
    let (&[b, t, h, d], (joined, layout)) = (graph.shape(x), graph.layout(x)) else { return None };
    let repeated =
        *graph.node(joined).inputs.first().filter(|_| graph.node(joined).op.is_view())?;
    let (Op::Broadcast(wide), &[heads]) =
        (&graph.node(repeated).op, &graph.node(repeated).inputs[..])
    else {
        return None;
    };
    let &[_, g, 1, ..] = graph.shape(heads) else { return None };
    let expected = Layout::dense(&[b, h, t, d]).transposed(&[0, 2, 1, 3]);
    let [own, expected] = [layout, expected].map(|it| Layout::coalesce([&it]));
    let fits = graph.shape(heads) == [b, g, 1, t, d] && *wide == [b, g, h / g, t, d];
    (fits && own == expected).then_some(heads)
}

/// The operand of a reshape that only regroups the batch.
fn regrouped(graph: &Graph, value: Value) -> Option<Value> {
    let node = graph.node(value);
    let x = *node.inputs.first().filter(|_| matches!(node.op, Op::Reshape(_)))?;
    (graph.shape(x).last_chunk::<2>()? == node.ty.shape.last_chunk()?).then_some(x)
}

/// The scores under `shares`, and which of its rows are replaced by zeros.
fn softmax_of_scores(
    pass: &Rebuild<'_>,
    mut shares: Value,
    length: Option<Value>,
) -> Option<(Scores, ZeroRows)> {
    let graph = pass.old;
    let mut expected_uses = 1;
    while pass.uses(shares) == expected_uses {
        let node = graph.node(shares);
        match (&node.op, &node.inputs[..]) {
            (Op::Softmax { log: false }, &[x]) => {
                let cut = before_length(graph, x, 1, f64::NEG_INFINITY);
                let cut = cut.filter(|&(_, own)| Some(own) == length && pass.uses(x) == 1);
                let start = Scores {
                    product: cut.map_or(x, |(x, _)| x),
                    length: cut.and(length),
                    scale: 1.0,
                    masks: Vec::new(),
                    shape: node.ty.shape.clone(),
                };
                let zero_rows =
                    if expected_uses > 1 { ZeroRows::Undefined } else { ZeroRows::None };
                return Some((find_product(pass, start, 8)?, zero_rows));
            }
            // `where(p == p, p, 0)` reads `p` three times.
            (Op::Select, &[is_number, x, zero])
                if graph.as_binary(BinaryOp::Eq, is_number) == Some((x, x))
                    && graph.as_number(zero) == Some(0.0)
                    && graph.shape(x) == node.ty.shape
                    && pass.uses(is_number) == 1 =>
            {
                (shares, expected_uses) = (x, 3);
            }
            _ if expected_uses == 1 => shares = regrouped(graph, shares)?,
            _ => break,
        }
    }
    None
}

/// Follows `scores.product` back through scales and masks until it is a product.
fn find_product(pass: &Rebuild<'_>, mut scores: Scores, depth: usize) -> Option<Scores> {
    let (graph, value) = (pass.old, scores.product);
    let (node, depth) = (graph.node(value), depth.checked_sub(1)?);
    if pass.uses(value) != 1 {
        return None;
    }
    let masked = |x: Value, mask: Mask| {
        // A fill discards the masks under it, which a sum would not.
        let fits = !matches!(scores.masks.last(), Some((Mask::Filled { .. }, _)))
            && graph.shape(x) == node.ty.shape;
        let masks = [&scores.masks[..], &[(mask, node.ty.shape.clone())]].concat();
        let scores = Scores { product: x, masks, ..scores.clone() };
        find_product(pass, fits.then_some(scores)?, depth)
    };
    match (&node.op, &node.inputs[..]) {
        (Op::MatMul, _) => Some(scores),
        (Op::Binary(BinaryOp::Add), &[a, b]) => {
            let added = |x, term| masked(x, Mask::Added { term, scale: scores.scale });
            added(a, b).or_else(|| added(b, a))
        }
        (Op::Select, &[condition, a, b]) => {
            let filled = |x, fill, keeps_where_true| {
                let fill = graph
                    .as_number(fill)
                    .map(|fill| fill * scores.scale)
                    .filter(|&fill| fill < -2.0 * f64::from(Scoring::FILLING))?;
                masked(x, Mask::Filled { condition, fill, keeps_where_true })
            };
            filled(a, b, true).or_else(|| filled(b, a, false))
        }
        _ => {
            let (x, factor) =
                graph.as_scaled(value).or_else(|| Some((regrouped(graph, value)?, 1.0)))?;
            (scores.product, scores.scale) = (x, scores.scale * factor);
            find_product(pass, scores, depth)
        }
    }
}
