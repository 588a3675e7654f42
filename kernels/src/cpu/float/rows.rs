//! Reductions and norms.

use core::ops::Range;

use super::{Context, FlushDenormals, Vector};
use super::{each_vector, finish, load_up_to, math, store_up_to};
use crate::cpu::context::{blocks, segments};
use crate::params::{Norm, Reduce};
use crate::{Combine, ReduceOp};

/// Independent chains of additions, which hide their latency.
const CHAINS: usize = 4;
/// A long sum is taken in blocks of this many terms to a lane, which keeps its rounding error small.
pub(super) const TERMS: usize = 256;
/// The most rows that go through one pass before the next starts.
pub(super) const TOGETHER: usize = 16;

/// This part's rows, in groups that stay in the nearest cache. A pass over a short row mostly waits
/// for the one before, so each is made over a whole group.
#[inline(always)]
pub(super) fn groups(
    context: &Context<'_>,
    [rows, length]: [usize; 2],
) -> impl Iterator<Item = Range<usize>> {
    const ELEMENTS: usize = 2048;
    blocks(context.share(rows), (ELEMENTS / length).clamp(1, TOGETHER))
}

/// `value` in the first `lanes` lanes, and `filler` in the rest.
#[inline(always)]
pub(super) fn filled<V: Vector>(value: V, lanes: usize, filler: V) -> V {
    static INDICES: [f32; 16] =
        [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    if lanes >= V::LANES {
        return value;
    }
    // SAFETY: no vector has more lanes than the table's 16.
    unsafe { V::load(INDICES.as_ptr()) }.if_less(V::splat(lanes as f32), value, filler)
}

/// Merges `term(at, lanes)` for each vector of a row. Both closures must be `#[inline(always)]`.
#[inline(always)]
fn fold_row<V: Vector>(
    length: usize,
    identity: f32,
    term: impl Fn(usize, usize) -> V,
    merge: impl Fn(V, V) -> V,
) -> f32 {
    let (identity, stride) = (V::splat(identity), CHAINS * V::LANES);
    let (mut total, whole) = (identity, length / stride * stride);
    for block in blocks(0..whole, TERMS * stride) {
        let mut chains = [identity; CHAINS];
        for at in block.step_by(stride) {
            for (index, chain) in chains.iter_mut().enumerate() {
                *chain = merge(*chain, term(at + index * V::LANES, V::LANES));
            }
        }
        total = merge(total, merge(merge(chains[0], chains[1]), merge(chains[2], chains[3])));
    }
    each_vector!(length - whole, |at, lanes| {
        total = merge(total, filled(term(whole + at, lanes), lanes, identity));
    });
    total.fold(merge)
}

#[inline(always)]
fn sum_row<V: Vector>(length: usize, term: impl Fn(usize, usize) -> V) -> f32 {
    fold_row(
        length,
        0.0,
        term,
        #[inline(always)]
        |a: V, b| a.add(b),
    )
}

/// The greatest of the terms. A NaN among them may or may not be the result.
#[inline(always)]
pub(super) fn greatest<V: Vector>(length: usize, term: impl Fn(usize, usize) -> V) -> f32 {
    fold_row(
        length,
        f32::NEG_INFINITY,
        term,
        #[inline(always)]
        |a: V, b| a.at_least(b),
    )
}

/// # Safety
/// See [`Context`]. Each row, the scale and the bias are adjacent elements.
#[inline(always)]
pub unsafe fn norm<V: Vector>(context: &Context<'_>, parameters: &Norm) {
    let _flush = FlushDenormals::new();
    let Norm { x, scale, bias, output, centred, epsilon } = parameters;
    let ([rows, length], count) = (x.shape, x.shape[1] as f32);
    let (scale, bias) = (context.floats(scale, []), context.floats(bias, []));
    let ends = |row: usize| [context.floats(x, [row]), context.floats(output, [row])];
    let (mut means, mut variances) = ([0.0; TOGETHER], [0.0; TOGETHER]);
    finish::claim::<V>(context, output, &[context.share(rows), 0..length]);
    for rows in groups(context, x.shape) {
        // SAFETY: `Norm::check` gives both operands these rows, of `length` adjacent floats, and
        // the scale and the bias one such row.
        unsafe {
            if centred.get() {
                for ([from, _], mean) in rows.clone().map(ends).zip(&mut means) {
                    *mean = sum_row::<V>(
                        length,
                        #[inline(always)]
                        |at, lanes| load_up_to(from.add(at), lanes),
                    ) / count;
                }
            }
            let sources = rows.clone().map(ends).zip(&means);
            for (([from, _], &mean), variance) in sources.zip(&mut variances) {
                *variance = sum_row(
                    length,
                    #[inline(always)]
                    |at, lanes| {
                        let x = load_up_to::<V>(from.add(at), lanes).sub(V::splat(mean));
                        x.mul(x)
                    },
                ) / count;
            }
            for (([from, to], &mean), &variance) in rows.map(ends).zip(&means).zip(&variances) {
                let factor = V::splat(1.0).div(V::splat(variance + epsilon.get()).sqrt());
                each_vector!(length, |at, lanes| {
                    let x = load_up_to::<V>(from.add(at), lanes).sub(V::splat(mean)).mul(factor);
                    let [scale, bias] =
                        [load_up_to(scale.add(at), lanes), load_up_to(bias.add(at), lanes)];
                    store_up_to(x.mul_add(scale, bias), to.add(at), lanes);
                });
            }
        }
    }
}

/// # Safety
/// See [`Context`]. The last dimension that is longer than 1 is adjacent elements, and the
/// operation is a sum, a mean, a minimum or a maximum.
#[inline(always)]
pub unsafe fn reduce<V: Vector>(context: &Context<'_>, parameters: &Reduce) {
    // SAFETY: the parameters passed `Reduce::check`, which is all that `reduce_by` asks.
    unsafe {
        match parameters.op.get().combine() {
            Combine::Max => reduce_by::<V>(
                context,
                parameters,
                f32::NEG_INFINITY,
                #[inline(always)]
                |a, b| math::max(a, b),
            ),
            Combine::Min => reduce_by::<V>(
                context,
                parameters,
                f32::INFINITY,
                #[inline(always)]
                |a, b| math::min(a, b),
            ),
            _ => reduce_by::<V>(
                context,
                parameters,
                0.0,
                #[inline(always)]
                |a, b| a.add(b),
            ),
        }
    }
}

/// # Safety
/// As for [`reduce`].
#[inline(always)]
unsafe fn reduce_by<V: Vector>(
    context: &Context<'_>,
    parameters: &Reduce,
    identity: f32,
    merge: impl Fn(V, V) -> V + Copy,
) {
    let Reduce { x, output, op } = parameters;
    let [outer, length, inner] = x.shape;
    let divisor = if op.get() == ReduceOp::Mean { length as f32 } else { 1.0 };
    // SAFETY: `Reduce::check` gives the output `outer` rows of `inner` adjacent floats. It makes
    // `x` adjacent along `length` if `inner` is 1, and else along `inner`.
    unsafe {
        if inner == 1 {
            for row in context.share(outer) {
                let from = context.floats(x, [row]);
                let total = fold_row(
                    length,
                    identity,
                    #[inline(always)]
                    |at, lanes| load_up_to(from.add(at), lanes),
                    merge,
                );
                *context.floats(output, [row]) = total / divisor;
            }
            return;
        }
        // Few enough rows at a time that they stay in cache from one vector of columns to the next.
        const ROWS: usize = 32;
        for (table, columns) in segments(context.share(outer * inner), inner) {
            let to = context.floats(output, [table, columns.start]);
            for rows in blocks(0..length, ROWS) {
                let from = context.floats(x, [table, rows.start, columns.start]);
                each_vector!(columns.len(), |at, lanes| {
                    let mut total = V::splat(identity);
                    for row in 0..rows.len() as isize {
                        total = merge(
                            total,
                            load_up_to(from.offset(row * x.strides[1]).add(at), lanes),
                        );
                    }
                    if rows.start > 0 {
                        total = merge(load_up_to(to.add(at), lanes), total);
                    }
                    if rows.end == length {
                        total = total.div(V::splat(divisor));
                    }
                    store_up_to(total, to.add(at), lanes);
                });
            }
        }
    }
}
