//! Attention, one head at a time. Only a block of scores ever exists, and it stays in cache.

use core::ops::Range;

use super::tile::{self, Panel, Rows};
use super::{Context, FlushDenormals, Vector, each_vector, load_up_to, rows, store_up_to};
use crate::cpu::context::{blocks, segments};
use crate::params::Attention;

/// The keys that one pass of the second product takes, so that its panel fits the first-level cache.
const KEY_BLOCK: usize = 256;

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
    /// The reciprocal of each query's total.
    factors: *mut f32,
}

/// # Safety
/// See [`Context`]. Features are adjacent elements, and so are the keys of the mask.
#[inline(always)]
pub unsafe fn attention<V: Vector, const ROWS: usize, const VECTORS: usize>(context: &Context<'_>) {
    let _flush = FlushDenormals::new();
    let attention: &Attention = context.table.parameters();
    let [batches, queries, heads, _] = attention.queries.shape;
    let width = VECTORS * V::LANES;
    let sizes = [attention.keys.shape[1], attention.keys.shape[3], attention.values.shape[3]];
    let ([keys, values, scores], scores_stride) =
        Attention::scratch_sizes(sizes, attention.query_block, width);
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
        // SAFETY: the scratch space has those sizes, and the queries are this part's share.
        unsafe {
            pack::<V>(context, attention, &head, width);
            for queries in blocks(queries, attention.query_block) {
                score::<V, ROWS, VECTORS>(context, attention, &head, &queries);
                for (row, query) in queries.clone().enumerate() {
                    *head.factors.add(row) = weigh::<V>(context, attention, &head, row, query);
                }
                mix::<V, ROWS, VECTORS>(context, attention, &head, &queries);
            }
        }
    }
}

/// Packs the keys, times the scale, and the values. Spare columns keep whatever they held.
///
/// # Safety
/// The head exists, and has its scratch space.
#[inline(always)]
unsafe fn pack<V: Vector>(context: &Context<'_>, attention: &Attention, head: &Head, width: usize) {
    let Attention { keys, values, scale, .. } = attention;
    let [_, count, _, features] = keys.shape;
    // SAFETY: the caller's promise.
    unsafe {
        for key in 0..count {
            let from = context.floats(keys, [head.batch, key, head.head]);
            let to = head.keys.add(key / width * width * features + key % width);
            for feature in 0..features {
                *to.add(feature * width) = *from.add(feature) * scale.get();
            }
            let from = context.floats(values, [head.batch, key, head.head]);
            each_vector!(values.shape[3], |at, lanes| {
                let to = head.values.add((at / width * count + key) * width + at % width);
                load_up_to::<V>(from.add(at), lanes).store(to);
            });
        }
    }
}

/// # Safety
/// The head is packed, and the queries fit its scores.
#[inline(always)]
unsafe fn score<V: Vector, const ROWS: usize, const VECTORS: usize>(
    context: &Context<'_>,
    attention: &Attention,
    head: &Head,
    block: &Range<usize>,
) {
    let Attention { queries, keys, .. } = attention;
    let (width, features) = (VECTORS * V::LANES, queries.shape[3]);
    let a = context.floats(queries, [head.batch, block.start, head.head]).cast_const();
    let tiles = Rows::new::<V, ROWS, VECTORS>(block.len());
    for key in (0..keys.shape[1]).step_by(width) {
        // SAFETY: the caller's promise. Rows of scores have room for whole panels.
        unsafe {
            let (b, c) =
                (head.keys.add(key * features), (head.scores.add(key), head.scores_stride));
            let panel = Panel::plain((a, queries.strides[1]), b, features, c);
            tile::multiply::<V, ROWS, VECTORS>(
                Panel { next: b.add(width * features), ..panel },
                tiles,
            );
        }
    }
}

/// Turns a row of scores into weights. Returns the factor that makes their sum 1.
///
/// # Safety
/// That row holds the scores of this query.
#[inline(always)]
unsafe fn weigh<V: Vector>(
    context: &Context<'_>,
    attention: &Attention,
    head: &Head,
    row: usize,
    query: usize,
) -> f32 {
    let count = attention.keys.shape[1];
    // SAFETY: the caller's promise. Rows of scores have room for whole vectors.
    unsafe {
        let scores = head.scores.add(row * head.scores_stride);
        let mask = context.floats(&attention.mask, [head.batch, head.head, query]);
        let greatest = rows::greatest(
            count,
            #[inline(always)]
            |at, lanes| {
                let mut score = V::load(scores.add(at));
                if !mask.is_null() {
                    score = score.add(load_up_to(mask.add(at), lanes));
                    score.store(scores.add(at));
                }
                score
            },
        );
        let masked = attention.zero_masked_rows.get() && greatest == f32::NEG_INFINITY;
        let greatest = if masked { 0.0 } else { greatest };
        let total =
            rows::exponentials::<V>([scores; 2], count, greatest, attention.fast_math.get());
        if masked { total } else { 1.0 / total }
    }
}

/// # Safety
/// The head holds the weights and factors of these queries, which this part writes.
#[inline(always)]
unsafe fn mix<V: Vector, const ROWS: usize, const VECTORS: usize>(
    context: &Context<'_>,
    attention: &Attention,
    head: &Head,
    block: &Range<usize>,
) {
    let ([_, count, _, features], width) = (attention.values.shape, VECTORS * V::LANES);
    let output = context.floats(&attention.output, [head.batch, block.start, head.head]);
    let stride = attention.output.strides[1] as usize;
    let tiles = Rows::new::<V, ROWS, VECTORS>(block.len());
    // SAFETY: the caller's promise.
    unsafe {
        for keys in blocks(0..count, KEY_BLOCK) {
            let a = (head.scores.add(keys.start).cast_const(), head.scores_stride as isize);
            for feature in (0..features).step_by(width) {
                let b = head.values.add(feature * count + keys.start * width);
                let mut panel = Panel::plain(a, b, keys.len(), (output.add(feature), stride));
                panel.columns = features - feature;
                panel.next = match feature + width < features {
                    true => b.add(width * count),
                    false => head.values.add(keys.end * width),
                };
                if keys.start > 0 {
                    panel.addend = panel.c;
                }
                tile::multiply::<V, ROWS, VECTORS>(panel, tiles);
            }
        }
        for row in 0..block.len() {
            let (to, factor) = (output.add(row * stride), V::splat(*head.factors.add(row)));
            each_vector!(features, |at, lanes| {
                store_up_to(load_up_to::<V>(to.add(at), lanes).mul(factor), to.add(at), lanes);
            });
        }
    }
}
