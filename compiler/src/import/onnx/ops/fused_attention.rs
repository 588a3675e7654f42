//! ONNX Runtime's forms of attention, in the domain `com.microsoft`.

use super::Operator::{self, Many, One};
use super::attention::{after_past, causal_mask, length_mask, rotary, split_heads, total_bias};
use super::slicing::split_into;
use super::{add_bias, dims, size_of};
use crate::error::ensure;
use crate::import::onnx::node::{Node, unsupported};
use crate::ir::{BinaryOp, DType, Graph, UnaryOp, Value};
use crate::{AttentionOptions, Result};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(match name.strip_prefix("com.microsoft::")? {
        "Attention" => Many(projected),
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

/// Attention that makes its own queries, keys and values, and keeps both caches in one tensor.
fn projected(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    refuse_flags(node, &["do_rotary", "past_present_share_buffer"])?;
    let ([x, weight], heads) = (node.inputs()?, node.require("num_heads")?);
    dims::<3>(g, x)?;
    let all = g.matmul(x, weight)?;
    let all = add_bias(g, all, node.optional(2)?)?;
    let widths = node.get("qkv_hidden_sizes", vec![size_of(g, all, -1)? as i64 / 3; 3])?;
    ensure!(widths.len() == 3, "the attribute `qkv_hidden_sizes` must have 3 entries");
    let mut parts = split_into(g, all, -1, &widths)?;
    for (at, part) in parts.iter_mut().enumerate() {
        *part = split_heads(g, *part, heads)?;
        let past = node.optional(4)?.filter(|_| at > 0).map(|both| g.index(both, 0, at - 1));
        *part = after_past(g, past.transpose()?, *part)?;
    }
    let mut results = vec![attend(g, node, [parts[0], parts[1], parts[2]], 3, 5)?];
    if node.wants(1) {
        let present = g.stack(&parts[1..], 0)?;
        results.push(g.swap_axes(present, 2, 3)?);
    }
    Ok(results)
}

fn multi_head(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let (mut parts, heads): ([Value; 3], _) = (node.inputs()?, node.require("num_heads")?);
    let (width, bias) = (dims::<3>(g, parts[0])?[2], node.optional(3)?);
    for (at, part) in parts.iter_mut().enumerate() {
        // Keys and values that come as heads are from a cache, and have their bias already.
        if let (Some(bias), &[_, _, own]) = (bias, g.shape(*part)) {
            let bias = g.narrow(bias, 0, at * width..at * width + own)?;
            *part = g.add(*part, bias)?;
        }
        *part = split_heads(g, *part, heads)?;
        *part = after_past(g, node.optional(5 + at)?.filter(|_| at > 0), *part)?;
    }
    Ok(vec![
        attend(g, node, parts, 4, 5)?,
        g.swap_axes(parts[1], 1, 2)?,
        g.swap_axes(parts[2], 1, 2)?,
    ])
}

/// `mask` and `bias` are the positions of those operands.
fn attend(
    g: &mut Graph,
    node: &Node,
    [q, k, v]: [Value; 3],
    mask: usize,
    bias: usize,
) -> Result<Value> {
    let ([batch, queries, _, _], keys, dtype) = (dims(g, q)?, size_of(g, k, 1)?, g.dtype(q));
    let mut masks = Vec::from_iter(node.optional(bias)?);
    if let Some(mask) = node.optional(mask)? {
        masks.push(visible_keys(g, mask, batch, keys)?);
    }
    let mut masks =
        Vec::from_iter(total_bias(g, &masks, dtype, node.get("mask_filter_value", -10_000.0)?)?);
    if node.get("unidirectional", false)? {
        masks.push(causal_mask(g, queries, keys, keys.saturating_sub(queries))?);
    }
    let mask = total_bias(g, &masks, dtype, f64::NEG_INFINITY)?;
    let scale = node.attribute("scale")?.filter(|&scale| scale != 0.0);
    let y = g.attention(q, k, v, AttentionOptions { mask, scale, ..Default::default() })?;
    g.flatten(y, 2)
}

/// A mask is the end of each entry's keys, their ends and then their starts, or a flag for each.
fn visible_keys(g: &mut Graph, mask: Value, batch: usize, keys: usize) -> Result<Value> {
    let flags = g.cast(mask, DType::Bool)?;
    match *g.shape(mask) {
        [count] if count == batch => length_mask(g, mask, keys),
        [count] if count == 2 * batch => {
            let [ends, starts] = super::chunks(g, mask, 0)?;
            let (before_end, before_start) =
                (length_mask(g, ends, keys)?, length_mask(g, starts, keys)?);
            let from_start = g.unary(UnaryOp::Not, before_start)?;
            g.binary(BinaryOp::And, before_end, from_start)
        }
        [_, _] => g.unsqueeze(flags, &[1, 2]),
        [_, _, _] => g.unsqueeze(flags, &[1]),
        _ => Err(unsupported(&format!("a mask of {:?}", g.shape(mask)))),
    }
}

fn rotary_embedding(g: &mut Graph, node: &Node) -> Result<Value> {
    refuse_flags(node, &["is_packed_batching"])?;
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
    let angles = [g.gather(cos, positions, 0)?, g.gather(sin, positions, 0)?];
    rotary(g, node, x, angles, heads)
}
