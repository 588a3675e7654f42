//! `GroupQueryAttention`, which ONNX Runtime's exporters of language models write.

use super::Operator::{self, Many};
use super::caches::{Cache, Coding, Step};
use super::heads::{angles_at, rotate_heads, split_heads};
use super::slicing::{pad_or_crop, split_into};
use super::weighing::Weighing;
use super::{dims, size_of};
use crate::error::{bail, ensure};
use crate::import::formula::formula;
use crate::import::onnx::node::{Node, unsupported};
use crate::ir::{DType, Graph, NormKind, Value};
use crate::{AttentionOptions, Result};

pub(super) fn find(name: &str) -> Option<Operator> {
    (name == "com.microsoft::GroupQueryAttention").then_some(Many(grouped_attention))
}

fn grouped_attention(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let [q, k, v] = projections(g, node)?;
    let (window, queries) = (window(node)?, size_of(g, q, 1)?);
    let step = Step::of(g, node, [q, k], window)?;
    let [q, k] = normalised(g, node, [q, k])?;
    let [q, k] = rotated(g, node, [q, k], &step)?;
    let codings = [Coding::of(node, "k_quant_type", 12)?, Coding::of(node, "v_quant_type", 13)?];
    let cache = Cache::after(g, &step)?;
    let [present_k, k] = cache.update(g, node.optional(3)?, k, codings[0])?;
    let [present_v, v] = cache.update(g, node.optional(4)?, v, codings[1])?;

    let operands = [cache.positions, step.start, step.end];
    let used = formula(g, operands, |[key, start, end]| match window {
        Some(window) => key.lt(end) & (start - window as f64).lt(key),
        None => key.lt(end),
    })?;
    let is_causal = node.get("causal", true)?;
    ensure!(is_causal || window.is_none(), "a window needs the attribute `causal` to be 1");
    let own = g.iota(&[1, queries], 1).and_then(|count| g.add(step.start, count))?;
    let operands = [
        g.unsqueeze(used, &[1, 2])?,
        g.unsqueeze(cache.positions, &[1, 2])?,
        g.unsqueeze(own, &[1, 3])?,
    ];
    let visible = formula(g, operands, |[used, key, own]| match window {
        Some(window) => used & key.le(own) & (own - window as f64).lt(key),
        None if is_causal => used & key.le(own),
        None => used,
    })?;
    let bias = node.optional(10)?.map(|bias| cache.columns(g, bias, used)).transpose()?;
    let is_smooth = node.numbered("smooth_softmax", &[(-1, false), (0, false), (1, true)])?;
    let bounds = AttentionOptions {
        causal: is_causal,
        length: Some(step.end),
        offset: Some(step.start),
        behind: window.map(|window| window.saturating_sub(1)),
        ..AttentionOptions::default()
    };
    let weighing = Weighing {
        used: Some(used),
        bounds: (step.slides.is_none() && window != Some(0)).then_some(bounds),
        scale: node.attribute("scale")?.filter(|&scale| scale != 0.0),
        cap: node.attribute("softcap")?.filter(|&cap| cap > 0.0),
        bias,
        visible: Some(visible),
        zero_masked_rows: bias.is_some() || window.is_some(),
        sink: node.optional(11)?.or_else(|| is_smooth.then(|| g.scalar_like(q, 0))),
        precision: None,
    };
    let shown = node.numbered("qk_output", &[(0, None), (1, Some(false)), (2, Some(true))])?;
    let (true, Some(shows_shares)) = (node.wants(3), shown) else {
        let y = weighing.attend(g, [q, k, v])?;
        return Ok(vec![g.flatten(y, 2)?, present_k, present_v]);
    };
    if step.slides.is_some() {
        return Err(unsupported("`qk_output` with `sliding_window_cache`"));
    }
    let (k, v) = (weighing.cleared(g, k)?, weighing.cleared(g, v)?);
    let (stages, total) = (weighing.stages(g, [q, k, v])?, node.size(g, 6)?);
    let zero = g.scalar_like(stages.masked, 0);
    let shown = if shows_shares { stages.shares } else { g.select(visible, stages.masked, zero)? };
    let shown = pad_or_crop(g, shown, 3, [0, total as i64 - size_of(g, k, 1)? as i64], None, zero)?;
    Ok(vec![g.flatten(stages.result, 2)?, present_k, present_v, g.cast(shown, g.dtype(q))?])
}

/// How many keys a query sees, its own included, if there is a bound.
fn window(node: &Node) -> Result<Option<usize>> {
    match node.get::<i64>("local_window_size", -1)? {
        -1 => Ok(None),
        size @ 0.. => Ok(Some(size.min(u32::MAX.into()) as usize)),
        size => bail!("the attribute `local_window_size` cannot be {size}"),
    }
}

/// The queries, keys and values as heads. They may come joined in the first operand.
fn projections(g: &mut Graph, node: &Node) -> Result<[Value; 3]> {
    let (own, shared): (usize, usize) = (node.require("num_heads")?, node.require("kv_num_heads")?);
    let (first, heads) = (node.input(0)?, [own, shared, shared]);
    dims::<3>(g, first)?;
    let parts = match (node.optional(1)?, node.optional(2)?) {
        (Some(k), Some(v)) => vec![first, k, v],
        (Some(_), None) | (None, Some(_)) => bail!("it needs both keys and values, or neither"),
        (None, None) => {
            let all = own.saturating_add(shared.saturating_mul(2));
            let width = size_of(g, first, -1)? / all.max(1);
            split_into(g, first, -1, &heads.map(|heads| (heads * width) as i64))?
        }
    };
    let [q, k, v] = [0, 1, 2].map(|at| split_heads(g, parts[at], heads[at]));
    Ok([q?, k?, v?])
}

/// The queries and keys, each head divided by its root mean square if there are weights for that.
fn normalised(g: &mut Graph, node: &Node, mut both: [Value; 2]) -> Result<[Value; 2]> {
    let common = node.get("qk_norm_epsilon", 1e-6)?;
    for (x, (name, index)) in both.iter_mut().zip([("q_norm_epsilon", 14), ("k_norm_epsilon", 15)])
    {
        let epsilon = node.get(name, common)?;
        if let Some(weight) = node.optional(index)? {
            *x = g.norm(NormKind::Rms, *x, -1, Some(weight), None, epsilon)?;
        }
    }
    Ok(both)
}

fn rotated(g: &mut Graph, node: &Node, [q, k]: [Value; 2], step: &Step) -> Result<[Value; 2]> {
    let (given, interleaved) = (node.optional(9)?, node.get("rotary_interleaved", false)?);
    let tables = [node.optional(7)?, node.optional(8)?];
    if !node.get("do_rotary", false)? {
        return Ok([q, k]);
    }
    let [Some(cos), Some(sin)] = tables else { bail!("`do_rotary` needs both tables of angles") };
    let count = g.iota(&[1, size_of(g, q, 1)?], 1)?;
    let mut at = match given {
        None => g.add(step.start, count)?,
        // A first prompt counts on from the first position of all.
        Some(given) => {
            let given = g.cast(given, DType::I64)?;
            let flat = g.reshape(given, &[g.ty(given).elements()])?;
            let counted = g.index(flat, 0, 0).and_then(|first| g.add(first, count))?;
            g.select(step.is_first, counted, given)?
        }
    };
    if node.optional(16)?.is_some() {
        // The padding of a chunk may lie past the tables.
        at = formula(g, [at, count, step.written], |[at, row, real]| at.when(row.lt(real), 0.0))?;
    }
    let angles = angles_at(g, [cos, sin], at)?;
    let q = rotate_heads(g, q, angles, interleaved)?;
    Ok([q, if size_of(g, k, 1)? == 0 { k } else { rotate_heads(g, k, angles, interleaved)? }])
}
