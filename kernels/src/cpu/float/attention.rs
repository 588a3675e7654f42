//! Attention, one head at a time. Only a block of scores ever exists, and it stays in cache.

use core::ops::Range;

use super::scores::Scores;
use super::tile::{self, Left, Panel};
use super::transpose::transpose;
use super::{Context, FlushDenormals, Vector, each_vector, load_up_to, store_up_to};
use crate::cpu::context::blocks;
use crate::params::Attention;

/// The most that one pass of the second product takes of the values: they should stay in cache.
const PANEL_ELEMENTS: usize = 16 << 10;

/// One head, and this part's scratch space.
struct Head {
    batch: usize,
    head: usize,
    /// The head of the keys and values that serves it.
    shared: usize,
    /// The keys that are packed. Below, keys count from the first of these.
    packed: Range<usize>,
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
    let [_, _, shared_heads, features] = attention.keys.shape;
    let start = context.floats(&attention.scratch, [context.part]);
    let mut held = None;
    for (index, queries) in claimed(context, [batches * heads, queries]) {
        let (batch, head) = (index / heads, index % heads);
        // SAFETY: the queries exist, and this part has claimed them.
        let packed = unsafe { context.spans(attention, batch, queries.clone()) };
        let room = Attention::room(packed.len(), !attention.spans.is_none());
        let sizes = [room, features, attention.values.shape[3]];
        let ([keys, values, scores], scores_stride) =
            Attention::scratch_sizes(sizes, attention.query_block, attention.width);
        let head = Head {
            batch,
            head,
            shared: head / (heads / shared_heads),
            packed,
            keys: start,
            values: start.wrapping_add(keys),
            scores: start.wrapping_add(keys + values),
            scores_stride,
            factors: start.wrapping_add(keys + values + scores),
        };
        // SAFETY: `Attention::check` gives each part the scratch space of `scratch_sizes` for all
        // the keys, and a factor for each query of a block. The head and the queries exist.
        unsafe {
            let wanted = Some((batch, head.shared, head.packed.clone()));
            if held != wanted {
                if context.parts > 1 {
                    fetch::<V>(context, attention, &head, &queries);
                }
                pack::<V>(context, attention, &head);
                held = wanted;
            }
            for block in blocks(queries, attention.query_block) {
                let (seen, first) =
                    (context.spans(attention, batch, block.clone()), head.packed.start);
                let seen =
                    if seen.is_empty() { seen } else { seen.start - first..seen.end - first };
                score::<V>(context, attention, &head, &block, &seen);
                match attention.fast_math.get() {
                    true => weigh::<V, true>(context, attention, &head, &block, &seen),
                    false => weigh::<V, false>(context, attention, &head, &block, &seen),
                }
                mix::<V>(context, attention, &head, &block, &seen);
            }
        }
    }
}

/// The heads that fall to this part, each with some of its queries: its own share, less what others
/// take and with what it takes from them.
#[inline(always)]
fn claimed<'a>(
    context: &Context<'a>,
    [heads, queries]: [usize; 2],
) -> impl Iterator<Item = (usize, Range<usize>)> + use<'a> {
    context.owners().flat_map(move |owner| {
        let share = owner.share(heads * queries);
        let first = share.start / queries;
        let count = if share.is_empty() { 0 } else { share.end.div_ceil(queries) - first };
        owner.pieces(count, 0).map(move |piece| {
            let start = (first + piece) * queries;
            (first + piece, share.start.saturating_sub(start)..queries.min(share.end - start))
        })
    })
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
    let (packed, shared) = (&head.packed, head.shared);
    for (tensor, rows, index) in
        [(keys, packed, shared), (values, packed, shared), (queries, share, head.head)]
    {
        for row in rows.clone() {
            for feature in (0..tensor.shape[3]).step_by(LINE) {
                V::prefetch(context.floats(tensor, [head.batch, row, index, feature]));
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
    let (first, count, features) = (head.packed.start, head.packed.len(), keys.shape[3]);
    // SAFETY: `Attention::check` gives the head `count` rows of adjacent floats in the keys and the
    // values, and `scratch_sizes` rounds both areas up to whole panels.
    unsafe {
        for panel in blocks(0..count, *width) {
            let (to, used) =
                (head.keys.add(panel.start * features), panel.len().next_multiple_of(V::LANES));
            let from = context.floats(keys, [head.batch, first + panel.start, head.shared]);
            transpose::<V>(
                (from, keys.strides[1]),
                (to, used as isize),
                [panel.len(), features],
                scale.get(),
            );
        }
        for panel in blocks(0..values.shape[3], *width) {
            let mut to = head.values.add(panel.start * count);
            let mut from = context.floats(values, [head.batch, first, head.shared, panel.start]);
            let stride = values.strides[1];
            for _ in 0..count {
                each_vector!(panel.len(), |at, lanes| {
                    load_up_to::<V>(from.add(at), lanes).store(to.add(at))
                });
                to = to.add(panel.len().next_multiple_of(V::LANES));
                from = from.wrapping_offset(stride);
            }
        }
    }
}

/// # Safety
/// The head is packed, with the keys `seen`, and the block is at most `query_block` of its queries.
#[inline(always)]
unsafe fn score<V: Vector>(
    context: &Context<'_>,
    attention: &Attention,
    head: &Head,
    block: &Range<usize>,
    seen: &Range<usize>,
) {
    let Attention { queries, width, .. } = attention;
    let features = queries.shape[3];
    let a = context.floats(queries, [head.batch, block.start, head.head]);
    let a = Left::matrix(a, queries.strides[1], features);
    // Rows of scores have room for whole vectors.
    let end = seen.end.next_multiple_of(*width).min(head.packed.len().next_multiple_of(V::LANES));
    for keys in blocks(seen.start / width * width..end, *width) {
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

/// Turns the block's scores into weights, and leaves the factor that makes each row's sum 1.
///
/// # Safety
/// The head holds the scores of these queries for the keys `seen`, which are all that they see.
#[inline(always)]
unsafe fn weigh<V: Vector, const FAST: bool>(
    context: &Context<'_>,
    attention: &Attention,
    head: &Head,
    block: &Range<usize>,
    seen: &Range<usize>,
) {
    let row = |query: usize| head.scores.wrapping_add((query - block.start) * head.scores_stride);
    // SAFETY: each row has a factor, and `scratch_sizes` gives it whole vectors from any key at
    // which a span can start.
    unsafe {
        for (at, query) in block.clone().enumerate() {
            let own = context.span(attention, head.batch, query);
            let scores = Scores::of(row(query), head.packed.start, &own);
            let place = [head.batch, head.head, query, own.start];
            *head.factors.add(at) = scores.mask::<V>(context, attention, place);
        }
        for (at, query) in block.clone().enumerate() {
            let own = context.span(attention, head.batch, query);
            let (scores, factor) =
                (Scores::of(row(query), head.packed.start, &own), head.factors.add(at));
            *factor = scores.normalise::<V, FAST>(attention, *factor);
            scores.clear_around(row(query).add(seen.start), seen.len());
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
    seen: &Range<usize>,
) {
    let (count, features, width) = (head.packed.len(), attention.values.shape[3], attention.width);
    let output = context.floats(&attention.output, [head.batch, block.start, head.head]);
    let stride = attention.output.strides[1];
    // SAFETY: `pack` wrote `count` rows of each panel of values, and `Attention::check` gives the
    // output `features` adjacent floats for each query.
    unsafe {
        for keys in blocks(seen.clone(), (PANEL_ELEMENTS / width.min(features)).max(16)) {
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
                if keys.start > seen.start {
                    panel.addend = (c.0, c.1);
                }
                tile::multiply::<V>(&mut panel);
            }
        }
        for row in 0..block.len() {
            let (to, factor) =
                (output.offset(row as isize * stride), V::splat(*head.factors.add(row)));
            if seen.is_empty() {
                to.write_bytes(0, features);
            }
            each_vector!(features, |at, lanes| {
                store_up_to(load_up_to::<V>(to.add(at), lanes).mul(factor), to.add(at), lanes);
            });
        }
    }
}
