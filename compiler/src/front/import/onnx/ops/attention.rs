//! ONNX's own attention operators.

use super::Operator::{self, Control, Many, One};
use super::heads::{after_past, angles_at, join_heads, rotary, split_heads};
use super::weighing::{Weighing, mix, scores};
use super::{dims, size_of};
use crate::error::{bail, ensure};
use crate::import::formula::{formula, wide};
use crate::import::onnx::lowering::{Nested, Site};
use crate::import::onnx::node::{Item, Node};
use crate::ir::{BinaryOp, DType, Graph, Value};
use crate::{AttentionOptions, Result};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(match name {
        "Attention" => Many(attention),
        "ai.onnx.preview::FlexAttention" => Control(flexible),
        "RotaryEmbedding" => One(|g, node| {
            let [x, cos, sin] = node.inputs()?;
            let angles =
                node.optional(3)?.map_or(Ok([cos, sin]), |at| angles_at(g, [cos, sin], at));
            rotary(g, node, x, angles?, node.get("num_heads", 0)?)
        }),
        _ => return None,
    })
}

fn attention(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let ([query, k, v], shared) = (node.inputs()?, node.get("kv_num_heads", 0)?);
    let q = split_heads(g, query, node.get("q_num_heads", 0)?)?;
    let (k, v) = (split_heads(g, k, shared)?, split_heads(g, v, shared)?);
    let fresh = size_of(g, k, 1)?;
    let (k, v) = (after_past(g, node.optional(4)?, k)?, after_past(g, node.optional(5)?, v)?);
    let mut results = vec![query, g.swap_axes(k, 1, 2)?, g.swap_axes(v, 1, 2)?];
    let mut weighing = masking(g, node, [q, k], size_of(g, k, 1)? - fresh)?;
    weighing.scale = node.attribute("scale")?;
    weighing.cap = node.attribute("softcap")?.filter(|&cap| cap > 0.0);
    weighing.precision = node.precision("softmax_precision")?;
    let shown = node.numbered("qk_matmul_output_mode", &[(0, 0), (1, 1), (2, 2), (3, 3)])?;
    let y = if node.wants(3) {
        // The products are shown for every key.
        let stages = weighing.cleared(g, v).and_then(|v| weighing.stages(g, [q, k, v]))?;
        let shown = [stages.products, stages.capped, stages.masked, stages.shares][shown];
        results.push(g.cast(shown, g.dtype(q))?);
        stages.result
    } else {
        weighing.attend(g, [q, k, v])?
    };
    results[0] = join_heads(g, y, query)?;
    Ok(results)
}

/// The node's masks, lengths and windows.
fn masking(g: &mut Graph, node: &Node, [q, k]: [Value; 2], past: usize) -> Result<Weighing> {
    let ([batch, queries, _, _], keys) = (dims(g, q)?, size_of(g, k, 1)?);
    let (key, mask, lengths) = (g.iota(&[1, keys], 1)?, node.optional(3)?, node.optional(6)?);
    // The position of the first query, and the conditions on a key alone.
    let (mut first, mut used) = (g.scalar(DType::I64, past), Vec::new());
    let mut weighing = Weighing { zero_masked_rows: mask.is_some(), ..Weighing::default() };
    let mut bounds = AttentionOptions::default();
    if let Some(lengths) = lengths {
        ensure!(past == 0, "it cannot have both a past and the lengths of a cache");
        let lengths = g.cast(lengths, DType::I64).and_then(|all| g.reshape(all, &[batch, 1]))?;
        let lengths = g.within(lengths, 0..=keys as i64, "a length in `nonpad_kv_seqlen`")?;
        first = g.binary_scalar(BinaryOp::Sub, lengths, queries)?;
        used.push(g.less(key, lengths)?);
        bounds.length = Some(lengths);
    }
    let mut visible = Vec::new();
    if let Some(mut mask) = mask {
        // From opset 24, keys past the end of a mask are hidden.
        let covered = if node.opset < 24 { keys } else { size_of(g, mask, -1)? };
        if covered < keys {
            let filler = g.scalar_like(mask, 0);
            mask = g.pad_constant(mask, -1, 0, keys - covered, filler)?;
            used.push(g.binary_scalar(BinaryOp::Lt, key, covered)?);
            let length = bounds.length.unwrap_or_else(|| g.scalar(DType::I64, keys));
            bounds.length = Some(g.binary_scalar(BinaryOp::Min, length, covered)?);
        }
        match g.dtype(mask) {
            DType::Bool => visible.push(mask),
            _ => weighing.bias = Some(mask),
        }
    }
    let (left, right) = (reach(node, "left_window_size")?, reach(node, "right_window_size")?);
    let right = if node.get("is_causal", false)? { Some(0.0) } else { right };
    if let Some(left) = left {
        used.push(formula(g, [key, first], |[key, first]| (first - left).le(key))?);
    }
    if let Some(right) = right.filter(|_| past + queries < keys && lengths.is_none()) {
        used.push(formula(g, [key], |[key]| key.lt((past + queries) as f64 + right))?);
    }
    [bounds.behind, bounds.ahead] = [left, right].map(|side| side.map(|keys| keys as usize));
    (bounds.offset, bounds.mask) = (Some(first), visible.first().copied());
    let first = g.reshape(first, &[g.ty(first).elements(), 1, 1, 1])?;
    let operands = [key, first, g.iota(&[queries, 1], 0)?];
    if let Some(left) = left {
        visible.push(formula(g, operands, |[key, first, query]| (first + query - left).le(key))?);
    }
    if let Some(right) = right {
        visible.push(formula(g, operands, |[key, first, query]| key.le(first + query + right))?);
    }
    let used = all(g, &used)?;
    visible.extend(used.map(|used| g.unsqueeze(used, &[1, 2])).transpose()?);
    weighing.visible = all(g, &visible)?;
    weighing.zero_masked_rows |= used.is_some();
    Ok(Weighing { used, bounds: used.and(Some(bounds)), ..weighing })
}

/// How far a query sees to one side, if there is a bound.
fn reach(node: &Node, name: &str) -> Result<Option<f64>> {
    match node.get::<i64>(name, -1)? {
        -1 => Ok(None),
        size @ 0.. => Ok(Some(size.min(u32::MAX.into()) as f64)),
        size => bail!("the attribute `{name}` cannot be {size}"),
    }
}

fn all(g: &mut Graph, conditions: &[Value]) -> Result<Option<Value>> {
    let Some((&first, rest)) = conditions.split_first() else { return Ok(None) };
    rest.iter().try_fold(first, |both, &next| g.binary(BinaryOp::And, both, next)).map(Some)
}

/// Attention with a sub-graph applied to the scores, and another to their softmax.
fn flexible<'a>(
    nested: &mut Nested<'_, 'a>,
    site: &mut Site,
    node: &Node<'a>,
) -> Result<Vec<Item>> {
    let ([query, k, v], g) = (node.inputs()?, &mut *site.graph);
    let (q, k, v) = (split_heads(g, query, 0)?, split_heads(g, k, 0)?, split_heads(g, v, 0)?);
    let products = scores(g, q, k, node.attribute("scale")?)?;
    let mut x =
        g.cast(products, node.precision("softmax_precision")?.unwrap_or(wide(g.dtype(q))))?;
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
