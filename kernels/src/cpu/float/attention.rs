//! Attention, one head at a time. Only a block of scores ever exists, and it stays in cache.

use core::f32::consts::LOG2_E;
use core::ops::Range;

use super::tile::{self, Left, Panel};
use super::transpose::transpose;
use super::{Context, FlushDenormals, Vector, each_vector, load_up_to, math, rows, store_up_to};
use crate::cpu::context::{blocks, segments};
use crate::params::Attention;

/// The most that one pass of the second product takes of the values: they should stay in cache.
const PANEL_ELEMENTS: usize = 16 << 10;

/// One head, and this part's scratch space.
struct Head {
    batch: usize,
    head: usize,
    /// `[panel of keys, feature, key in the panel]`.
    keys: *mut f32,
    /// `[panel of features, key, feature in the panel]`.
    values: *mut f32,
    /// `[query, key]`.
    scores: *mut f32,
    scores_stride: usize,
    /// Each query's greatest score, and later the reciprocal of its total.
    factors: *mut f32,
}

/// # Safety
/// See [`Context`]. Features are adjacent elements, and so are the keys of the mask.
#[inline(always)]
pub unsafe fn attention<V: Vector>(context: &Context<'_>, attention: &Attention) {
    let _flush = FlushDenormals::new();
    let [batches, queries, heads, _] = attention.queries.shape;
    let sizes = [attention.keys.shape[1], attention.keys.shape[3], attention.values.shape[3]];
    let ([keys, values, scores], scores_stride) =
        Attention::scratch_sizes(sizes, attention.query_block, attention.width);
    let start = context.floats(&attention.scratch, [context.part]);
    for (index, queries) in segments(context.share(batches * heads * queries), queries) {
        let head = Head {
            batch: index / heads,
            head: index % heads,
            keys: start,
            values: start.wrapping_add(keys),
            scores: start.wrapping_add(keys + values),
            scores_stride,
            factors: start.wrapping_add(keys + values + scores),
        };
        // SAFETY: `Attention::check` gives each part the scratch space of `scratch_sizes` and a
        // factor for each query of a block. The head exists, and the queries are this part's share.
        unsafe {
            if context.parts > 1 {
                fetch::<V>(context, attention, &head, &queries);
            }
            pack::<V>(context, attention, &head);
            for queries in blocks(queries, attention.query_block) {
                score::<V>(context, attention, &head, &queries);
                for (row, query) in queries.clone().enumerate() {
                    *head.factors.add(row) = mask::<V>(context, attention, &head, row, query);
                }
                match attention.fast_math.get() {
                    true => weigh::<V, true>(attention, &head, queries.len()),
                    false => weigh::<V, false>(attention, &head, queries.len()),
                }
                mix::<V>(context, attention, &head, &queries);
            }
        }
    }
}

/// Asks for all of the head at once. Other cores wrote it, in rows too short for the processor to
/// fetch ahead by itself.
#[inline(always)]
fn fetch<V: Vector>(
    context: &Context<'_>,
    attention: &Attention,
    head: &Head,
    share: &Range<usize>,
) {
    const LINE: usize = 16;
    let Attention { queries, keys, values, .. } = attention;
    for (tensor, rows) in
        [(keys, 0..keys.shape[1]), (values, 0..keys.shape[1]), (queries, share.clone())]
    {
        for row in rows {
            for feature in (0..tensor.shape[3]).step_by(LINE) {
                V::prefetch(context.floats(tensor, [head.batch, row, head.head, feature]));
            }
        }
    }
}

/// Packs the keys, times the scale, and the values. Spare columns keep whatever they held.
///
/// # Safety
/// The operands have the head's batch and index, and its areas have the `scratch_sizes`.
#[inline(always)]
unsafe fn pack<V: Vector>(context: &Context<'_>, attention: &Attention, head: &Head) {
    let Attention { keys, values, scale, width, .. } = attention;
    let [_, count, _, features] = keys.shape;
    // SAFETY: `Attention::check` gives the head `count` rows of adjacent floats in the keys and the
    // values, and `scratch_sizes` rounds both areas up to whole panels.
    unsafe {
        for panel in blocks(0..count, *width) {
            let (to, used) =
                (head.keys.add(panel.start * features), panel.len().next_multiple_of(V::LANES));
            let from = context.floats(keys, [head.batch, panel.start, head.head]);
            transpose::<V>(
                (from, keys.strides[1]),
                (to, used as isize),
                [panel.len(), features],
                scale.get(),
            );
        }
        for panel in blocks(0..values.shape[3], *width) {
            let mut to = head.values.add(panel.start * count);
            for key in 0..count {
                let from = context.floats(values, [head.batch, key, head.head, panel.start]);
                each_vector!(panel.len(), |at, lanes| {
                    load_up_to::<V>(from.add(at), lanes).store(to.add(at))
                });
                to = to.add(panel.len().next_multiple_of(V::LANES));
            }
        }
    }
}

/// # Safety
/// The head is packed, and the block is at most `query_block` of its queries.
#[inline(always)]
unsafe fn score<V: Vector>(
    context: &Context<'_>,
    attention: &Attention,
    head: &Head,
    block: &Range<usize>,
) {
    let Attention { queries, keys, width, .. } = attention;
    let features = queries.shape[3];
    let a = context.floats(queries, [head.batch, block.start, head.head]);
    let a = Left::matrix(a, queries.strides[1], features);
    // Rows of scores have room for whole vectors.
    for keys in blocks(0..keys.shape[1].next_multiple_of(V::LANES), *width) {
        // SAFETY: `Attention::check` gives queries and keys the same features, and a `width` that
        // is a panel. `scratch_sizes` rounds each row of scores up to whole panels.
        unsafe {
            let b = head.keys.add(keys.start * features);
            let c = (head.scores.add(keys.start), head.scores_stride as isize);
            let panel = Panel::plain(a, b, c, [block.len(), keys.len()]);
            tile::multiply::<V>(&mut Panel { next: b.add(keys.len() * features), ..panel });
        }
    }
}

/// Adds the mask to a row of scores, and hides the spare lanes. Returns the greatest score.
///
/// # Safety
/// That row holds the scores of this query.
#[inline(always)]
unsafe fn mask<V: Vector>(
    context: &Context<'_>,
    attention: &Attention,
    head: &Head,
    row: usize,
    query: usize,
) -> f32 {
    // SAFETY: `scratch_sizes` rounds a row of scores up to whole vectors. `Attention::check` gives
    // the mask an adjacent float for each key, or else no strides, so that it stays null.
    unsafe {
        let scores = head.scores.add(row * head.scores_stride);
        let mask = context.floats(&attention.mask, [head.batch, head.head, query]);
        rows::greatest(
            attention.keys.shape[1],
            #[inline(always)]
            |at, lanes| {
                let mut score = V::load(scores.add(at));
                if !mask.is_null() {
                    let term: V = load_up_to(mask.add(at), lanes);
                    score = score.add(term);
                    if attention.mask_fills.get() {
                        let fill = V::splat(0.0).sub(term);
                        score = V::splat(Attention::FILLING).if_less(term, fill, score);
                    }
                }
                if !mask.is_null() || lanes < V::LANES {
                    rows::filled(score, lanes, V::splat(f32::NEG_INFINITY)).store(scores.add(at));
                }
                score
            },
        )
    }
}

/// Turns rows of scores into weights, and each one's greatest into the factor that makes its sum 1.
///
/// # Safety
/// That many rows have been through [`mask`].
#[inline(always)]
unsafe fn weigh<V: Vector, const FAST: bool>(attention: &Attention, head: &Head, rows: usize) {
    for row in 0..rows {
        // SAFETY: by the contract this row has its factor, and its scores in whole vectors.
        unsafe {
            let (scores, factor) =
                (head.scores.add(row * head.scores_stride), head.factors.add(row));
            let masked = attention.zero_masked_rows.get() && *factor == f32::NEG_INFINITY;
            let (greatest, mut sum) = (V::splat(if masked { 0.0 } else { *factor }), V::splat(0.0));
            for at in (0..attention.keys.shape[1]).step_by(V::LANES) {
                let power = V::load(scores.add(at)).sub(greatest).mul(V::splat(LOG2_E));
                let weight = math::exp2::<V, FAST>(power);
                weight.store(scores.add(at));
                sum = sum.add(weight);
            }
            *factor = if masked { math::sum(sum) } else { 1.0 / math::sum(sum) };
            if attention.zero_undefined_rows.get() && factor.read().is_nan() {
                scores.write_bytes(0, attention.keys.shape[1]);
                *factor = 0.0;
            }
        }
    }
}

/// # Safety
/// The head holds the weights and factors of these queries, which this part writes.
#[inline(always)]
unsafe fn mix<V: Vector>(
    context: &Context<'_>,
    attention: &Attention,
    head: &Head,
    block: &Range<usize>,
) {
    let ([_, count, _, features], width) = (attention.values.shape, attention.width);
    let output = context.floats(&attention.output, [head.batch, block.start, head.head]);
    let stride = attention.output.strides[1];
    // SAFETY: `pack` wrote `count` rows of each panel of values, and `Attention::check` gives the
    // output `features` adjacent floats for each query.
    unsafe {
        for keys in blocks(0..count, (PANEL_ELEMENTS / width.min(features)).max(16)) {
            let a =
                Left::matrix(head.scores.add(keys.start), head.scores_stride as isize, keys.len());
            for columns in blocks(0..features, width) {
                let used = columns.len().next_multiple_of(V::LANES);
                let (start, c) =
                    (head.values.add(columns.start * count), (output.add(columns.start), stride));
                let mut panel =
                    Panel::plain(a, start.add(keys.start * used), c, [block.len(), columns.len()]);
                panel.next = match columns.end < features {
                    true => panel.b.wrapping_add(width * count),
                    false => head.values.wrapping_add(keys.end * width.min(used)),
                };
                if keys.start > 0 {
                    panel.addend = (c.0, c.1);
                }
                tile::multiply::<V>(&mut panel);
            }
        }
        for row in 0..block.len() {
            let (to, factor) =
                (output.offset(row as isize * stride), V::splat(*head.factors.add(row)));
            each_vector!(features, |at, lanes| {
                store_up_to(load_up_to::<V>(to.add(at), lanes).mul(factor), to.add(at), lanes);
            });
        }
    }
}
