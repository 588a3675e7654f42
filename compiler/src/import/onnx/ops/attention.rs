//! Attention and its relatives. Heads are laid out as `[batch, position, head, feature]`.

use super::Operator::{self, Control, Many, One};
use super::products::scaled;
use super::signal::rotate;
use super::{chunks, dims, reshape_like, size_of};
use crate::error::{bail, ensure};
use crate::import::onnx::control::recurrence::Recurrence;
use crate::import::onnx::formula::{formula, wide, widened};
use crate::import::onnx::lowering::{Nested, Site};
use crate::import::onnx::node::{Item, Node};
use crate::ir::{DType, Graph, Value};
use crate::{AttentionOptions, Result};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(match name {
        "Attention" => Many(attention),
        "ai.onnx.preview::FlexAttention" => Control(flexible),
        "LinearAttention" => Many(linear),
        "RotaryEmbedding" => One(|g, node| {
            let [x, mut cos, mut sin] = node.inputs()?;
            if let Some(positions) = node.optional(3)? {
                (cos, sin) = (g.gather(cos, positions, 0)?, g.gather(sin, positions, 0)?);
            }
            rotary(g, node, x, [cos, sin], node.get("num_heads", 0)?)
        }),
        _ => return None,
    })
}

/// The heads of `[batch, position, heads * feature]` or of `[batch, head, position, feature]`.
pub(super) fn split_heads(g: &mut Graph, x: Value, heads: usize) -> Result<Value> {
    match *g.shape(x) {
        [batch, length, width] if heads > 0 && width.is_multiple_of(heads) => {
            g.reshape(x, &[batch, length, heads, width / heads])
        }
        [_, _, _, _] => g.swap_axes(x, 1, 2),
        _ => bail!("{:?} does not divide into {heads} heads", g.shape(x)),
    }
}

/// The reverse of [`split_heads`], to the layout of `like`.
pub(super) fn join_heads(g: &mut Graph, x: Value, like: Value) -> Result<Value> {
    if g.rank(like) == 3 { g.flatten(x, 2) } else { g.swap_axes(x, 1, 2) }
}

/// `new` after the positions of a cache of `[batch, head, position, feature]`.
pub(super) fn after_past(g: &mut Graph, past: Option<Value>, new: Value) -> Result<Value> {
    let Some(past) = past.filter(|&past| g.ty(past).elements() > 0) else { return Ok(new) };
    let past = g.swap_axes(past, 1, 2)?;
    g.concat(&[past, new], 1)
}

/// The sum of what is added to the scores, in which `false` stands for `shut`.
pub(super) fn total_bias(
    g: &mut Graph,
    masks: &[Value],
    dtype: DType,
    shut: f64,
) -> Result<Option<Value>> {
    let mut total = None;
    for &mask in masks {
        let (open, shut) = (g.scalar(dtype, 0), g.scalar(dtype, shut));
        let bias = if g.dtype(mask) == DType::Bool {
            g.select(mask, open, shut)?
        } else {
            g.cast(mask, dtype)?
        };
        total = Some(super::add_bias(g, bias, total)?);
    }
    Ok(total)
}

/// Which keys each query sees, if it sees all of the past and the new keys up to its own.
pub(super) fn causal_mask(
    g: &mut Graph,
    queries: usize,
    keys: usize,
    past: usize,
) -> Result<Value> {
    let operands = [g.iota(&[queries, 1], 0)?, g.iota(&[1, keys], 1)?];
    formula(g, operands, |[query, key]| key.le(query + past as f64))
}

/// Which of `keys` are among the first `lengths[b]` of each entry of the batch.
pub(super) fn length_mask(g: &mut Graph, lengths: Value, keys: usize) -> Result<Value> {
    let lengths = g.cast(lengths, DType::I64)?;
    let (key, lengths) =
        (g.iota(&[keys], 0)?, g.reshape(lengths, &[g.ty(lengths).elements(), 1, 1, 1])?);
    g.less(key, lengths)
}

fn masks(
    g: &mut Graph,
    node: &Node,
    queries: usize,
    keys: usize,
    past: usize,
) -> Result<Vec<Value>> {
    let mut masks = Vec::new();
    if let Some(mask) = node.optional(3)? {
        // From opset 24, keys past the end of a mask are hidden.
        let missing = if node.opset < 24 { 0 } else { keys.saturating_sub(size_of(g, mask, -1)?) };
        let shut =
            g.scalar_like(mask, if g.dtype(mask).is_float() { f64::NEG_INFINITY } else { 0.0 });
        masks.push(g.pad_constant(mask, -1, 0, missing, shut)?);
    }
    if node.get("is_causal", false)? {
        masks.push(causal_mask(g, queries, keys, past)?);
    }
    if let Some(lengths) = node.optional(6)? {
        masks.push(length_mask(g, lengths, keys)?);
    }
    Ok(masks)
}

fn attention(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let ([query, k, v], shared) = (node.inputs()?, node.get("kv_num_heads", 0)?);
    let q = split_heads(g, query, node.get("q_num_heads", 0)?)?;
    let (new_keys, new_values) = (split_heads(g, k, shared)?, split_heads(g, v, shared)?);
    let (k, v) = (
        after_past(g, node.optional(4)?, new_keys)?,
        after_past(g, node.optional(5)?, new_values)?,
    );
    let (queries, keys, dtype) = (g.shape(q)[1], g.shape(k)[1], g.dtype(q));
    let masks = masks(g, node, queries, keys, keys - g.shape(new_keys)[1])?;
    let mask = total_bias(g, &masks, dtype, f64::NEG_INFINITY)?;
    let present = [g.swap_axes(k, 1, 2)?, g.swap_axes(v, 1, 2)?];
    let cap = node.get("softcap", 0.0)?;
    if cap <= 0.0 && !node.wants(3) {
        let options =
            AttentionOptions { mask, scale: node.attribute("scale")?, ..Default::default() };
        let v = g.cast(v, dtype)?;
        let y = g.attention(q, k, v, options)?;
        return Ok(vec![join_heads(g, y, query)?, present[0], present[1]]);
    }
    let products = scores(g, node, q, k)?;
    let capped =
        if cap > 0.0 { formula(g, [products], |[x]| (x / cap).tanh() * cap)? } else { products };
    let mask = mask.map(|mask| widened(g, mask)).transpose()?;
    let biased = super::add_bias(g, capped, mask)?;
    let shares = g.softmax(biased, -1)?;
    let y = mix(g, shares, v, dtype)?;
    let Some(&shown) =
        [products, capped, biased, shares].get(node.get::<usize>("qk_matmul_output_mode", 0)?)
    else {
        bail!("the attribute `qk_matmul_output_mode` must be 0 to 3");
    };
    Ok(vec![join_heads(g, y, query)?, present[0], present[1], g.cast(shown, dtype)?])
}

/// Keys or values as `[batch, head, position, feature]`, with a copy for each of `heads`.
fn by_head(g: &mut Graph, x: Value, heads: usize) -> Result<Value> {
    let shared = g.shape(x)[2];
    ensure!(
        shared > 0 && heads.is_multiple_of(shared),
        "{heads} query heads cannot share {shared} key heads"
    );
    let x = widened(g, x)?;
    let x = g.swap_axes(x, 1, 2)?;
    g.repeat_each(x, 1, heads / shared)
}

/// The scaled products of queries and keys, as `[batch, head, query, key]`.
fn scores(g: &mut Graph, node: &Node, q: Value, k: Value) -> Result<Value> {
    let [_, _, heads, width] = dims(g, q)?;
    let (q, k) = (by_head(g, q, heads)?, by_head(g, k, heads)?);
    let k = g.swap_axes(k, 2, 3)?;
    let products = g.matmul(q, k)?;
    scaled(g, products, node.get("scale", 1.0 / (width as f64).sqrt())?)
}

fn mix(g: &mut Graph, shares: Value, v: Value, dtype: DType) -> Result<Value> {
    let v = by_head(g, v, dims::<4>(g, shares)?[1])?;
    let shares = g.cast(shares, g.dtype(v))?;
    let y = g.matmul(shares, v)?;
    let y = g.swap_axes(y, 1, 2)?;
    g.cast(y, dtype)
}

/// Attention with a sub-graph applied to the scores, and another to their softmax.
fn flexible<'a>(
    nested: &mut Nested<'_, 'a>,
    site: &mut Site,
    node: &Node<'a>,
) -> Result<Vec<Item>> {
    let ([query, k, v], g) = (node.inputs()?, &mut *site.graph);
    let (q, k, v) = (split_heads(g, query, 0)?, split_heads(g, k, 0)?, split_heads(g, v, 0)?);
    let products = scores(g, node, q, k)?;
    let mut x = g.cast(products, node.dtype("softmax_precision")?.unwrap_or(wide(g.dtype(q))))?;
    for name in ["score_mod", "prob_mod"] {
        if name == "prob_mod" {
            x = site.graph.softmax(x, -1)?;
        }
        if let Some(body) = node.attribute(name)? {
            let Some(items) = nested.inline(site, body, vec![Item::Tensor(x)])? else {
                return Ok(Vec::new());
            };
            x = node.plain(items.first().unwrap_or(&Item::Absent), || {
                format!("the output of `{name}`")
            })?;
        }
    }
    let y = mix(site.graph, x, v, site.graph.dtype(q))?;
    Ok(vec![Item::Tensor(join_heads(site.graph, y, query)?)])
}

/// Turns pairs of each head's features by angles of `[batch, position, pair]`.
pub(super) fn rotary(
    g: &mut Graph,
    node: &Node,
    input: Value,
    [cos, sin]: [Value; 2],
    heads: usize,
) -> Result<Value> {
    let x = split_heads(g, input, heads)?;
    let (width, pairs) = (size_of(g, x, -1)?, size_of(g, cos, -1)?);
    let turned =
        Some(node.get("rotary_embedding_dim", 0)?).filter(|&turned| turned > 0).unwrap_or(width);
    ensure!(turned == 2 * pairs, "{turned} features cannot be turned by {pairs} angles");
    let y = rotate_heads(g, x, [cos, sin], node.get("interleaved", false)?)?;
    join_heads(g, y, input)
}

/// Turns as many leading features of each head as there are angles for.
pub(super) fn rotate_heads(
    g: &mut Graph,
    x: Value,
    [cos, sin]: [Value; 2],
    interleaved: bool,
) -> Result<Value> {
    let (width, pairs) = (size_of(g, x, -1)?, size_of(g, cos, -1)?);
    let (front, rest) = (g.narrow(x, -1, 0..2 * pairs)?, g.narrow(x, -1, 2 * pairs..width)?);
    let [first, second] = match interleaved {
        true => [g.slice(front, -1, 0, pairs, 2)?, g.slice(front, -1, 1, pairs, 2)?],
        false => chunks(g, front, -1)?,
    };
    let operands = [first, second, g.unsqueeze(cos, &[-2])?, g.unsqueeze(sin, &[-2])?];
    let halves = rotate(g, operands)?;
    let joined = g.stack(&halves, if interleaved { -1 } else { -2 })?;
    let joined = reshape_like(g, joined, front)?;
    g.concat(&[joined, rest], -1)
}

/// A recurrence on one `[key feature, value feature]` matrix for each head.
fn linear(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let rules = [
        ("gated_delta", (true, true)),
        ("gated", (true, false)),
        ("delta", (false, true)),
        ("linear", (false, false)),
    ];
    let (decays, corrects) = node.choice("update_rule", &rules)?;
    let (query, heads, shared) = (
        node.input(0)?,
        node.require::<usize>("q_num_heads")?,
        node.require::<usize>("kv_num_heads")?,
    );
    ensure!(
        shared > 0 && heads.is_multiple_of(shared),
        "{heads} query heads cannot share {shared} key heads"
    );
    // Each becomes `[time, batch, head, rows, feature]`.
    let by_time = |g: &mut Graph, index: usize, heads: usize, rows: usize| {
        let x = widened(g, node.input(index)?)?;
        let [batch, steps, width] = dims(g, x)?;
        let x = g.reshape(x, &[batch, steps, heads, rows, width / (heads * rows).max(1)])?;
        g.swap_axes(x, 0, 1)
    };
    let mut sequences = vec![
        by_time(g, 0, shared, heads / shared)?,
        by_time(g, 1, shared, 1)?,
        by_time(g, 2, shared, 1)?,
    ];
    if corrects {
        sequences.push(by_time(g, 5, size_of(g, node.input(5)?, -1)?, 1)?);
    }
    if decays {
        let logs = by_time(g, 4, shared, 1).and_then(|logs| g.swap_axes(logs, -1, -2))?;
        sequences.push(formula(g, [logs], |[log]| log.exp())?);
    }
    let ([_, batch, _, _, key_width], value_width) =
        (dims(g, sequences[1])?, size_of(g, sequences[2], -1)?);
    let past = match node.optional(3)? {
        Some(past) => past,
        None => g.full(g.dtype(query), &[batch, shared, key_width, value_width], 0)?,
    };
    let recurrence = Recurrence { carried: vec![widened(g, past)?], sequences, shared: Vec::new() };
    let results = recurrence.run(g, |g, Recurrence { carried, sequences: rows, .. }| {
        let (mut state, q, k, mut v) = (carried[0], rows[0], rows[1], rows[2]);
        if decays {
            state = g.mul(state, rows[rows.len() - 1])?;
        }
        if corrects {
            let operands = [v, g.matmul(k, state)?, rows[3]];
            v = formula(g, operands, |[v, recalled, rate]| (v - recalled) * rate)?;
        }
        let operands = [state, g.swap_axes(k, -1, -2)?, v];
        let state = formula(g, operands, |[state, k, v]| state + k * v)?;
        Ok(vec![state, g.matmul(q, state)?])
    })?;
    let scale = Some(node.get("scale", 0.0)?).filter(|&scale| scale != 0.0);
    let y = scaled(g, results[1], scale.unwrap_or(1.0 / (key_width as f64).sqrt()))?;
    let y = g.swap_axes(y, 0, 1).and_then(|y| g.flatten(y, 2))?;
    Ok(vec![g.cast(y, g.dtype(query))?, g.cast(results[0], g.dtype(past))?])
}
