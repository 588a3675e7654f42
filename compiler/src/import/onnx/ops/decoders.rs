//! What ONNX Runtime's exporters of language models write, in the domain `com.microsoft`.

use super::Operator::{self, Many, One};
use super::attention::{rotate_heads, split_heads, total_bias};
use super::slicing::split_into;
use super::{add_bias, dims, size_of};
use crate::error::ensure;
use crate::import::onnx::formula::formula;
use crate::import::onnx::node::{Node, unsupported};
use crate::ir::{BinaryOp, DType, Graph, Tensor, Value};
use crate::{AttentionOptions, Result};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(match name.strip_prefix("com.microsoft::")? {
        "GroupQueryAttention" => Many(grouped_attention),
        "MatMulNBits" => One(packed_product),
        _ => return None,
    })
}

/// Causal attention on a cache that either grows, or has a fixed length and is filled in place.
fn grouped_attention(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    if node.get("softcap", 0.0)? != 0.0 || node.get("smooth_softmax", 0i64)? == 1 {
        return Err(unsupported("a capped or smoothed softmax"));
    }
    let [mut q, mut k, v] = projections(g, node)?;
    let [batch, queries, _, _] = dims(g, q)?;
    let total = node.size(g, 6)?;
    // Where each entry's new tokens start. A first prompt starts at 0, however it is padded.
    let last = g.cast(node.input(5)?, DType::I64).and_then(|last| g.reshape(last, &[batch, 1]))?;
    let start = match total == queries {
        true => g.full(DType::I64, &[batch, 1], 0)?,
        false => formula(g, [last], |[last]| last - (queries - 1) as f64)?,
    };
    let positions = g.iota(&[1, queries], 1).and_then(|count| g.add(start, count))?;
    let (given, interleaved) = (node.optional(9)?, node.get("rotary_interleaved", false)?);
    let tables = [node.optional(7)?, node.optional(8)?];
    if node.get("do_rotary", false)? {
        let [Some(cos), Some(sin)] = tables else {
            return Err(unsupported("a missing angle table"));
        };
        let at = given.unwrap_or(positions);
        let angles = [g.gather(cos, at, 0)?, g.gather(sin, at, 0)?];
        q = rotate_heads(g, q, angles, interleaved)?;
        k = rotate_heads(g, k, angles, interleaved)?;
    }
    let k = cached(g, node.optional(3)?, k, start, total)?;
    let v = cached(g, node.optional(4)?, v, start, total)?;

    let (keys, window) = (size_of(g, k, 1)?, node.get("local_window_size", -1i64)?);
    let operands = [g.reshape(positions, &[batch, 1, queries, 1])?, g.iota(&[keys], 0)?];
    let visible = formula(g, operands, |[own, key]| match window {
        ..0 => key.le(own),
        _ => key.le(own) & (own - window as f64).lt(key),
    })?;
    let mut masks = vec![visible];
    if let Some(bias) = node.optional(10)? {
        let (missing, zero) = (keys.saturating_sub(size_of(g, bias, -1)?), g.scalar_like(bias, 0));
        masks.push(g.pad_constant(bias, -1, 0, missing, zero)?);
    }
    let mask = total_bias(g, &masks, g.dtype(q), f64::NEG_INFINITY)?;
    let scale = node.attribute("scale")?.filter(|&scale| scale != 0.0);
    let y = g.attention(q, k, v, AttentionOptions { mask, scale, ..Default::default() })?;
    Ok(vec![g.flatten(y, 2)?, g.swap_axes(k, 1, 2)?, g.swap_axes(v, 1, 2)?])
}

/// The queries, keys and values as heads. They may come joined in the first operand.
fn projections(g: &mut Graph, node: &Node) -> Result<[Value; 3]> {
    let (own, shared): (usize, usize) = (node.require("num_heads")?, node.require("kv_num_heads")?);
    let (first, heads) = (node.input(0)?, [own, shared, shared]);
    let parts = match (node.optional(1)?, node.optional(2)?) {
        (Some(k), Some(v)) => vec![first, k, v],
        _ => {
            let all = own.saturating_add(shared.saturating_mul(2));
            let width = size_of(g, first, -1)? / all.max(1);
            split_into(g, first, -1, &heads.map(|heads| (heads * width) as i64))?
        }
    };
    let [q, k, v] = [0, 1, 2].map(|at| split_heads(g, parts[at], heads[at]));
    Ok([q?, k?, v?])
}

/// A cache of at least `total` positions: the past up to `start`, then `new`, then zeros.
fn cached(
    g: &mut Graph,
    past: Option<Value>,
    new: Value,
    start: Value,
    total: usize,
) -> Result<Value> {
    let [batch, fresh, heads, width] = dims(g, new)?;
    let past = past.map(|past| g.swap_axes(past, 1, 2)).transpose()?;
    let held = past.map_or(Ok(0), |past| size_of(g, past, 1))?;
    let (blank, length) = (g.full(g.dtype(new), &[batch, 1, heads, width], 0)?, total.max(held));
    let rows = g.concat(&Vec::from_iter(past.into_iter().chain([new, blank])), 1)?;
    let rows = g.reshape(rows, &[batch * (held + fresh + 1), heads, width])?;
    let operands = [g.iota(&[1, length], 1)?, start, g.iota(&[batch, 1], 0)?];
    let sources = formula(g, operands, |[at, start, entry]| {
        let later = (at - start).min(fresh as f64) + held as f64;
        at.when(at.lt(start), later) + entry * (held + fresh + 1) as f64
    })?;
    g.gather(rows, sources, 0)
}

/// A product with a weight of a few bits, which has a scale and a zero for each block of a column.
fn packed_product(g: &mut Graph, node: &Node) -> Result<Value> {
    let ([x, codes, scales], bits) = (node.inputs()?, node.get("bits", 4usize)?);
    let (depth, columns): (usize, usize) = (node.require("K")?, node.require("N")?);
    let block: usize = node.require("block_size")?;
    // Any level allows the exact product.
    node.get("accuracy_level", 0i64)?;
    ensure!(
        [2, 4, 8].contains(&bits) && block > 0,
        "it cannot have blocks of {block} x {bits} bits"
    );
    if node.optional(4)?.is_some() {
        return Err(unsupported("a reordering of the blocks"));
    }
    let (blocks, dtype) = (depth.div_ceil(block), g.dtype(scales));
    let per_block = [columns, blocks, 1];
    let zeros = match node.optional(3)? {
        None => g.scalar(dtype, 1usize << (bits - 1)),
        Some(zeros) if g.dtype(zeros) == DType::U8 => {
            let zeros = unpacked(g, zeros, columns, blocks, bits)?;
            g.cast(zeros, dtype).and_then(|zeros| g.reshape(zeros, &per_block))?
        }
        Some(zeros) => g.reshape(zeros, &per_block)?,
    };
    let codes = unpacked(g, codes, columns, blocks.saturating_mul(block), bits)?;
    let codes =
        g.cast(codes, dtype).and_then(|codes| g.reshape(codes, &[columns, blocks, block]))?;
    let operands = [codes, zeros, g.reshape(scales, &per_block)?];
    let weight = formula(g, operands, |[code, zero, scale]| (code - zero) * scale)?;
    let weight = g.flatten(weight, 1).and_then(|weight| g.narrow(weight, 1, 0..depth))?;
    let y = g.linear(x, weight, None)?;
    add_bias(g, y, node.optional(5)?)
}

/// `[rows, length]` numbers that fill bytes from the low end. Each row starts a byte.
fn unpacked(g: &mut Graph, bytes: Value, rows: usize, length: usize, bits: usize) -> Result<Value> {
    let shifts = Tensor::from_scalars(DType::U8, &[8 / bits], (0..8).step_by(bits));
    let (bytes, shifts) =
        (g.reshape(bytes, &[rows, length.div_ceil(8 / bits), 1])?, g.constant(shifts));
    let shifted = g.binary(BinaryOp::Shr, bytes, shifts)?;
    let numbers = g.binary_scalar(BinaryOp::And, shifted, (1usize << bits) - 1)?;
    g.flatten(numbers, 1).and_then(|numbers| g.narrow(numbers, 1, 0..length))
}
