//! Attention for a few queries, which reads keys and values where they lie.
//!
//! The queries of all the heads in a group are the rows of one product, so they share each read.

use core::ops::Range;

use super::few_rows::Product;
use super::halves::Weight;
use super::scores::Scores;
use super::{Context, FlushDenormals, Vector, each_vector, load_up_to, math, store_up_to};
use crate::cpu::context::unravel;
use crate::params::{Attention, Decode, Merge};

/// A block of queries in one group of heads, on one stretch of their keys.
struct Item {
    batch: usize,
    shared: usize,
    group: usize,
    queries: Range<usize>,
    split: usize,
    keys: Range<usize>,
}

impl Item {
    /// The query and the head of each row.
    #[inline(always)]
    fn rows(&self) -> impl Iterator<Item = (usize, [usize; 2])> {
        let heads = self.shared * self.group..(self.shared + 1) * self.group;
        self.queries
            .clone()
            .flat_map(move |query| heads.clone().map(move |head| [query, head]))
            .enumerate()
    }
}

/// # Safety
/// See [`Context`]. Keys and values are of the type `W`.
#[inline(always)]
pub unsafe fn decode<V: Vector, W: Weight>(context: &Context<'_>, decode: &Decode) {
    let _flush = FlushDenormals::new();
    let Decode { attention, splits } = decode;
    let ([batches, positions, heads, _], block) = (attention.queries.shape, attention.query_block);
    let counts = [batches, attention.keys.shape[2], positions.div_ceil(block), *splits];
    for index in context.share(counts.iter().product()) {
        let [batch, shared, turn, split] = unravel(index, counts);
        let queries = turn * block..positions.min((turn + 1) * block);
        // SAFETY: the queries exist, and each item is one part's.
        unsafe {
            let seen = context.spans(attention, batch, queries.clone());
            let share = seen.len().div_ceil(*splits).next_multiple_of(Decode::GRAIN);
            let edge = |split: usize| seen.end.min(seen.start + split * share);
            let (group, keys) = (heads / counts[1], edge(split)..edge(split + 1));
            attend::<V, W>(context, decode, &Item { batch, shared, group, queries, split, keys });
        }
    }
}

/// # Safety
/// The item exists, has no more than its share of the keys, and is this part's.
#[inline(always)]
unsafe fn attend<V: Vector, W: Weight>(context: &Context<'_>, decode: &Decode, item: &Item) {
    let (Decode { attention, splits }, batch) = (decode, item.batch);
    let Attention { queries, keys, values, output, .. } = attention;
    let (rows, count) = (item.queries.len() * item.group, item.keys.len());
    let (depth, features) = (keys.shape[3], values.shape[3]);
    let sizes = Decode::row_sizes([count, depth, features], 1);
    let place = [batch, item.keys.start, item.shared];
    // SAFETY: `Decode::check` gives this part the `row_sizes` and two more for each row of a block,
    // gives keys and values one adjacent axis, and matches all the shapes.
    unsafe {
        let scaled = context.floats(&attention.scratch, [context.part]);
        let mixed = scaled.add(rows * sizes[0]);
        let scores = mixed.add(rows * sizes[1]);
        let notes = scores.add(rows * sizes[2]).cast::<[f32; 2]>();
        for (row, [query, head]) in item.rows() {
            let (from, to) =
                (context.floats(queries, [batch, query, head]), scaled.add(row * sizes[0]));
            let scale = V::splat(attention.scale.get());
            each_vector!(depth, |at, lanes| {
                load_up_to::<V>(from.add(at), lanes).mul(scale).store(to.add(at))
            });
        }
        let (a, b, c) =
            ((scaled.cast_const(), sizes[0]), context.element(keys, place), (scores, sizes[2]));
        let strides = [keys.strides[3], keys.strides[1]];
        Product::<W> { a, b: b.cast(), strides, c, rows, depth, columns: count }.multiply::<V>();

        for (row, [query, head]) in item.rows() {
            let (all, start) = (context.span(attention, batch, query), scores.add(row * sizes[2]));
            let own = all.start.max(item.keys.start)..all.end.min(item.keys.end);
            let weights = Scores::of(start, item.keys.start, &own);
            let greatest = weights.mask::<V>(context, attention, [batch, head, query, own.start]);
            let base = if greatest == f32::NEG_INFINITY { 0.0 } else { greatest };
            let sum = match attention.fast_math.get() {
                true => weights.weigh::<V, true>(base),
                false => weights.weigh::<V, false>(base),
            };
            weights.clear_around(start, count);
            // A query with no keys at all gives zeros, whatever a masked one would.
            *notes.add(row) = if all.is_empty() { [0.0, 1.0] } else { [greatest, sum] };
            if attention.zero_undefined_rows.get() && sum.is_nan() {
                start.write_bytes(0, count);
                *notes.add(row) = [f32::NEG_INFINITY, sum];
            }
        }

        let (a, b, c) =
            ((scores.cast_const(), sizes[2]), context.element(values, place), (mixed, sizes[1]));
        let strides = [values.strides[1], values.strides[3]];
        Product::<W> { a, b: b.cast(), strides, c, rows, depth: count, columns: features }
            .multiply::<V>();
        for (row, [query, head]) in item.rows() {
            let to = context.floats(output, [batch, query, head, item.split * (features + 2)]);
            let (from, note) = (mixed.add(row * sizes[1]), *notes.add(row));
            let rules = [attention.zero_masked_rows.get(), attention.zero_undefined_rows.get()];
            if *splits > 1 {
                to.add(features).cast::<[f32; 2]>().write(note);
            }
            scale_row::<V>(
                from,
                to,
                features,
                if *splits > 1 { 1.0 } else { factor(note[1], rules) },
            );
        }
    }
}

/// What makes weights with this sum into shares, or into zeros if a rule says so. A value
/// that is NaN then still shows, as it does in a product with those zeros.
#[inline(always)]
fn factor(sum: f32, [zero_masked, zero_undefined]: [bool; 2]) -> f32 {
    let is_zero = (zero_masked && sum == 0.0) || (zero_undefined && sum.is_nan());
    if is_zero { 0.0 } else { 1.0 / sum }
}

/// # Safety
/// Both rows have `count` elements, and are the same or apart.
#[inline(always)]
unsafe fn scale_row<V: Vector>(from: *const f32, to: *mut f32, count: usize, factor: f32) {
    // SAFETY: by the contract, both have each of these vectors.
    unsafe {
        each_vector!(count, |at, lanes| {
            store_up_to(
                load_up_to::<V>(from.add(at), lanes).mul(V::splat(factor)),
                to.add(at),
                lanes,
            );
        });
    }
}

/// Adds up the stretches in order, so that every run gives the same bits.
///
/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn merge<V: Vector>(context: &Context<'_>, merge: &Merge) {
    let _flush = FlushDenormals::new();
    let Merge { parts, output, zero_masked_rows, zero_undefined_rows } = merge;
    let ([rows, features], splits) = (output.shape, parts.shape[1]);
    for row in context.share(rows) {
        // SAFETY: `Merge::check` gives each stretch of the row two numbers after its features.
        unsafe {
            let note =
                |split: usize, at: usize| *context.floats(parts, [row, split, features + at]);
            let greatest = (0..splits).map(|split| note(split, 0)).fold(f32::MIN, f32::max);
            let (to, mut sum) = (context.floats(output, [row]), 0.0);
            to.write_bytes(0, features);
            for split in 0..splits {
                let weight = math::exp::<V, false>(V::splat(note(split, 0) - greatest));
                let from = context.floats(parts, [row, split]);
                sum += weight.fold(|first, _| first) * note(split, 1);
                each_vector!(features, |at, lanes| {
                    let [part, total] = [from, to].map(|row| row.add(at));
                    let total =
                        load_up_to::<V>(part, lanes).mul_add(weight, load_up_to(total, lanes));
                    store_up_to(total, to.add(at), lanes);
                });
            }
            let rules = [zero_masked_rows.get(), zero_undefined_rows.get()];
            scale_row::<V>(to, to, features, factor(sum, rules));
        }
    }
}
