//! Products, windows and attention on integers and `f64`.

use super::{Context, Number};
use crate::cpu::context::unravel;
use crate::params::{Attention, MatMul, Sliding};
use crate::{Combine, DType};

/// `total + a * b`. An integer is cut to its width when it is stored.
#[inline(always)]
fn mul_add<const FLOATS: bool>(
    dtype: DType,
    total: Number<FLOATS>,
    a: Number<FLOATS>,
    b: Number<FLOATS>,
) -> Number<FLOATS> {
    match FLOATS && dtype.is_float() {
        true => (total.float() + a.float() * b.float()).into(),
        false => Number(total.0.wrapping_add(a.0.wrapping_mul(b.0))),
    }
}

/// Runs a [`MatMul`].
///
/// # Safety
/// See [`Context`].
pub unsafe fn matmul<const FLOATS: bool>(context: &Context<'_>, parameters: &MatMul) {
    let MatMul { a, b, output } = parameters;
    for position in context.share(output.shape.iter().product()) {
        let [batch, row, column] = unravel(position, output.shape);
        let mut total = Number(0);
        // SAFETY: `MatMul::check` matches the batches, rows, depth and columns of the three shapes.
        unsafe {
            for at in 0..a.shape[2] {
                let (a, b) = (
                    context.get_as::<FLOATS, _>(a, [batch, row, at]),
                    context.get_as::<FLOATS, _>(b, [batch, at, column]),
                );
                total = mul_add(output.dtype.get(), total, a, b);
            }
            context.set_as::<FLOATS, _>(output, [batch, row, column], total);
        }
    }
}

/// Runs a [`Sliding`] that has nothing to finish.
///
/// # Safety
/// See [`Context`].
pub unsafe fn sliding<const FLOATS: bool>(context: &Context<'_>, parameters: &Sliding) {
    let Sliding { x, window, weights, op, output, .. } = parameters;
    let (dtype, op): (_, Combine) = (output.dtype.get(), op.get());
    let depth = if weights.is_none() { 1 } else { weights.shape[4] };
    let outputs_in_group = output.shape[4] / (x.shape[4] / depth);
    for position in context.share(output.shape.iter().product()) {
        let index @ [image, .., channel] = unravel(position, output.shape);
        let taps = [0, 1, 2].map(|axis| window[axis].taps(index[axis + 1], x.shape[axis + 1]));
        let counts = [taps[0].len(), taps[1].len(), taps[2].len()];
        let first = channel / outputs_in_group * depth;
        let mut total = Number::<FLOATS>::identity(op, dtype);
        for tap in 0..counts.iter().product() {
            let tap = unravel(tap, counts);
            let tap = [0, 1, 2].map(|axis| taps[axis].start + tap[axis]);
            let [d, h, w] = [0, 1, 2].map(|axis| {
                let corner = window[axis].corner(index[axis + 1]);
                (tap[axis] * window[axis].dilation).wrapping_add_signed(corner)
            });
            for at in 0..depth {
                // SAFETY: `Window::taps` keeps the tap inside the input. `Sliding::check` makes the
                // channels whole groups, and gives the weights the window's shape.
                total = unsafe {
                    let value = context.get_as::<FLOATS, _>(x, [image, d, h, w, first + at]);
                    if weights.is_none() {
                        total.merge(op, dtype, value)
                    } else {
                        let weight = context
                            .get_as::<FLOATS, _>(weights, [channel, tap[0], tap[1], tap[2], at]);
                        mul_add(dtype, total, value, weight)
                    }
                };
            }
        }
        // SAFETY: `index` was unravelled by the output's shape, from this part's share.
        unsafe { context.set_as::<FLOATS, _>(output, index, total) }
    }
}

/// Runs an [`Attention`] whose scratch space is a row of `f64` scores for each part.
///
/// # Safety
/// See [`Context`].
pub unsafe fn attention(context: &Context<'_>, attention: &Attention) {
    let Attention { queries, keys, values, mask, output, scratch, .. } = attention;
    let [batches, positions, heads, features] = queries.shape;
    let start = context.element(scratch, [context.part]).cast::<f64>();
    // SAFETY: `Attention::check` gives this part a row of 8 bytes for each key, which is apart from
    // the other parts' rows and from the operands.
    let scores = unsafe { core::slice::from_raw_parts_mut(start, keys.shape[1]) };
    // SAFETY: `Attention::check` matches the shapes of the operands to those that are looped over.
    let get = |view, index| unsafe { context.get(view, index) }.float();
    for row in context.share(batches * positions * heads) {
        let [batch, query, head] = unravel(row, [batches, positions, heads]);
        // SAFETY: this is one of the queries.
        let seen = unsafe { context.span(attention, batch, query) };
        let (scores, shared) = (&mut scores[seen.clone()], head / (heads / keys.shape[2]));
        for (key, score) in seen.clone().zip(&mut *scores) {
            let term =
                |at| get(queries, [batch, query, head, at]) * get(keys, [batch, key, shared, at]);
            let bias = if mask.is_none() { 0.0 } else { get(mask, [batch, head, query, key]) };
            *score = (0..features).map(term).sum::<f64>() * f64::from(attention.scale.get()) + bias;
            if attention.mask_fills.get() && bias > Attention::FILLING.into() {
                *score = -bias;
            }
        }
        let masked = attention.zero_masked_rows.get()
            && scores.iter().all(|&score| score == f64::NEG_INFINITY);
        let greatest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        scores.iter_mut().for_each(|score| *score = libm::exp(*score - greatest));
        let mut total: f64 = scores.iter().sum();
        if masked || seen.is_empty() || (attention.zero_undefined_rows.get() && total.is_nan()) {
            scores.fill(0.0);
            total = 1.0;
        }
        for at in 0..values.shape[3] {
            let term = |(key, score): (usize, &f64)| score * get(values, [batch, key, shared, at]);
            let mix = seen.clone().zip(&*scores).map(term).sum::<f64>() / total;
            // SAFETY: `Attention::check` gives the output the queries' rows and the values'
            // features.
            unsafe { context.set(output, [batch, query, head, at], mix.into()) }
        }
    }
}
