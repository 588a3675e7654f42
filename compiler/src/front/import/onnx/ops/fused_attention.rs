//! ONNX Runtime's forms of attention, in the domain `com.microsoft`.

use super::Operator::{self, Many, One};
use super::heads::{after_past, angles_at, rotary, split_heads};
use super::quantised::{product, rescaled};
use super::slicing::split_into;
use super::weighing::Weighing;
use super::{add_bias, chunks, dims, size_of};
use crate::Result;
use crate::error::ensure;
use crate::import::formula::formula;
use crate::import::onnx::node::{Node, unsupported};
use crate::ir::{BinaryOp, DType, Graph, Value};

/// What is added to the score of a masked key by default, which leaves it no share.
const MASKED: f64 = -10_000.0;

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(match name.strip_prefix("com.microsoft::")? {
        "Attention" => Many(|g, node| {
            let all = g.matmul(node.input(0)?, node.input(1)?)?;
            let all = add_bias(g, all, node.optional(2)?)?;
            projected(g, node, all, node.optional(4)?, [node.optional(3)?, node.optional(5)?])
        }),
        "QAttention" => Many(|g, node| {
            let [x, weight, bias, x_scale, weight_scale] = node.inputs()?;
            let sums = product(g, [x, weight], [node.optional(6)?, node.optional(7)?])?;
            let all = rescaled(g, sums, [x_scale, weight_scale], Some(bias))?;
            projected(g, node, all, node.optional(8)?, [node.optional(5)?, None])
        }),
        "MultiHeadAttention" => Many(multi_head),
        "RotaryEmbedding" => One(rotary_embedding),
        _ => return None,
    })
}

fn refuse_flags(node: &Node, flags: &[&str]) -> Result<()> {
    for flag in flags {
        if node.get(flag, false)? {
            return Err(unsupported(&format!("the attribute `{flag}`")));
        }
    }
    Ok(())
}

/// Attention on queries, keys and values that are `all` joined, with both caches in one tensor.
fn projected(
    g: &mut Graph,
    node: &Node,
    all: Value,
    past: Option<Value>,
    masks: [Option<Value>; 2],
) -> Result<Vec<Value>> {
    refuse_flags(node, &["do_rotary", "past_present_share_buffer"])?;
    // Only `do_rotary` heeds it.
    node.ignore("rotary_embedding_dim");
    let heads = node.require("num_heads")?;
    dims::<3>(g, all)?;
    let widths = node.get("qkv_hidden_sizes", vec![size_of(g, all, -1)? as i64 / 3; 3])?;
    ensure!(widths.len() == 3, "the attribute `qkv_hidden_sizes` must have 3 entries");
    let mut parts = split_into(g, all, -1, &widths)?;
    for (at, part) in parts.iter_mut().enumerate() {
        *part = split_heads(g, *part, heads)?;
        let past = past.filter(|_| at > 0).map(|both| g.index(both, 0, at - 1));
        *part = after_past(g, past.transpose()?, *part)?;
    }
    let mut results = vec![attend(g, node, [parts[0], parts[1], parts[2]], masks)?];
    if node.wants(1) {
        let present = g.stack(&parts[1..], 0)?;
        results.push(g.swap_axes(present, 2, 3)?);
    }
    Ok(results)
}

fn multi_head(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let (mut parts, heads): ([Value; 3], _) = (node.inputs()?, node.require("num_heads")?);
    let ([_, queries, width], bias) = (dims(g, parts[0])?, node.optional(3)?);
    for (at, part) in parts.iter_mut().enumerate() {
        // Keys and values that come as heads are from a cache, and have their bias already.
        if let (Some(bias), &[_, _, own]) = (bias, g.shape(*part)) {
            let bias = g.narrow(bias, 0, at * width..at * width + own)?;
            *part = g.add(*part, bias)?;
        }
        *part = split_heads(g, *part, heads)?;
        // ONNX Runtime's kernels disagree on which keys such queries see.
        if at == 1 && queries > 1 && size_of(g, *part, 1)? != queries && is_causal(node)? {
            return Err(unsupported(
                "`unidirectional` with unequal numbers of queries and new keys",
            ));
        }
        *part = after_past(g, node.optional(5 + at)?.filter(|_| at > 0), *part)?;
    }
    Ok(vec![
        attend(g, node, parts, [node.optional(4)?, node.optional(5)?])?,
        g.swap_axes(parts[1], 1, 2)?,
        g.swap_axes(parts[2], 1, 2)?,
    ])
}

fn is_causal(node: &Node) -> Result<bool> {
    node.get("unidirectional", false)
}

fn attend(
    g: &mut Graph,
    node: &Node,
    [q, mut k, mut v]: [Value; 3],
    [mask, mut bias]: [Option<Value>; 2],
) -> Result<Value> {
    let ([batch, queries, _, _], keys) = (dims(g, q)?, size_of(g, k, 1)?);
    let (key, masked) = (g.iota(&[1, keys], 1)?, node.get("mask_filter_value", MASKED)?);
    if let Some(mask) = mask {
        let open = match g.rank(mask) {
            1 => {
                let span = span(g, mask, batch)?;
                (k, v) = (cleared(g, node, k, span, masked)?, cleared(g, node, v, span, masked)?);
                let operands = [key, span[0], span[1]];
                formula(g, operands, |[key, start, end]| start.le(key) & key.lt(end))?
            }
            2 | 3 => formula(g, [mask], |[flag]| flag.gt(0.0))?,
            _ => return Err(unsupported(&format!("a mask of {:?}", g.shape(mask)))),
        };
        let open = g.unsqueeze(open, if g.rank(open) == 2 { &[1, 2] } else { &[1] })?;
        let (zero, masked) = (g.scalar_like(q, 0), g.scalar_like(q, masked));
        bias = Some(g.select(open, zero, masked).and_then(|mask| add_bias(g, mask, bias))?);
    }
    let scale = node.attribute("scale")?.filter(|&scale| scale != 0.0);
    let mut weighing = Weighing { scale, bias, ..Weighing::default() };
    if is_causal(node)? {
        let (query, past) = (g.iota(&[queries, 1], 0)?, keys.saturating_sub(queries));
        let own = g.binary_scalar(BinaryOp::Add, query, past)?;
        weighing.visible = Some(g.less_or_equal(key, own)?);
    }
    let y = weighing.attend(g, [q, k, v])?;
    g.flatten(y, 2)
}

/// Where each entry's keys start and end, from their ends, or their ends and then their starts.
fn span(g: &mut Graph, mask: Value, batch: usize) -> Result<[Value; 2]> {
    let count = g.ty(mask).elements();
    let column = g.cast(mask, DType::I64).and_then(|mask| g.reshape(mask, &[count, 1]))?;
    if count == batch {
        Ok([g.scalar(DType::I64, 0), column])
    } else if count == 2 * batch {
        chunks(g, column, 0).map(|[ends, starts]| [starts, ends])
    } else {
        Err(unsupported(&format!("a mask of [{count}]")))
    }
}

/// Keys or values without what lies outside each entry's span.
///
/// The mask is finite, so a query that sees no other key does weigh those outside. They are kept
/// for it, unless they are not numbers.
fn cleared(g: &mut Graph, node: &Node, x: Value, span: [Value; 2], masked: f64) -> Result<Value> {
    let (is_causal, key) = (is_causal(node)?, g.iota(&[1, size_of(g, x, 1)?], 1)?);
    let operands = [key, span[0], span[1]];
    let inside = formula(g, operands, |[key, start, end]| start.le(key) & key.lt(end))?;
    let weighed = formula(g, operands, |[key, start, end]| match is_causal {
        _ if masked > MASKED => key.ge(0.0),
        true => end.le(start) | key.lt(start),
        false => end.le(start) & key.ge(0.0),
    })?;
    let operands = [x, g.unsqueeze(inside, &[2, 3])?, g.unsqueeze(weighed, &[2, 3])?];
    formula(g, operands, |[x, inside, weighed]| {
        x.when(inside | weighed & x.abs().lt(f64::INFINITY), 0.0)
    })
}

fn rotary_embedding(g: &mut Graph, node: &Node) -> Result<Value> {
    refuse_flags(node, &["is_packed_batching"])?;
    if node.get("scale", 1.0)? != 1.0 {
        return Err(unsupported("the attribute `scale`"));
    }
    let [x, mut positions, cos, sin] = node.inputs()?;
    // One position is that of the first token.
    if g.ty(positions).elements() == 1 {
        let (first, counts) = (g.reshape(positions, &[])?, g.iota(&[1, size_of(g, x, -2)?], 1)?);
        positions = g.add(first, counts)?;
    }
    let heads = match node.get("num_heads", 0)? {
        0 => size_of(g, x, -1)? / (2 * size_of(g, cos, -1)?).max(1),
        heads => heads,
    };
    let angles = angles_at(g, [cos, sin], positions)?;
    rotary(g, node, x, angles, heads)
}
