//! The softmax of codes.

use super::finish::code;
use crate::cpu::Context;
use crate::fixed::{high_product, rounded_shift};
use crate::params::CodeSoftmax;

/// The whole bits of the sum of a row's exponentials.
const SUM_BITS: u32 = 12;

/// # Safety
/// See [`Context`].
pub unsafe fn softmax(context: &Context<'_>, parameters: &CodeSoftmax) {
    let CodeSoftmax { x, exponentials, output } = parameters;
    let (length, dtype) = (x.shape[1], output.dtype.get());
    let bits = 8 * dtype.size() as u32;
    let least = if dtype.is_signed() { -1 << (bits - 1) } else { 0 };
    for row in context.share(x.shape[0]) {
        // SAFETY: `CodeSoftmax::check` makes `x` bytes, and the indices come from its shape.
        let read = |at| unsafe { code(x.dtype.get(), context.element(x, [row, at])) };
        let greatest = (0..length).map(read).fold(i32::MIN, i32::max);
        let exponential = |at| {
            let below = ((greatest - read(at)) as usize).min(exponentials.shape[0] - 1);
            // SAFETY: `CodeSoftmax::check` makes the table `i32`, and the index is kept inside it.
            unsafe { *context.element(exponentials, [below]).cast::<i32>() }
        };
        let terms = (0..length).map(|at| rounded_shift(exponential(at), SUM_BITS));
        let sum = terms.fold(0, i32::saturating_add).max(1);
        let headroom = sum.leading_zeros();
        let (factor, shift) =
            (reciprocal(sum << (headroom - 1)), SUM_BITS + 31 - bits - headroom.min(SUM_BITS));
        for at in 0..length {
            let share = high_product(factor, exponential(at));
            let share = if shift < 32 { rounded_shift(share, shift) } else { 0 };
            let (result, to) = (
                share.min((1 << bits) - 1).wrapping_add(least),
                context.element(output, [row, at]),
            );
            // SAFETY: `CodeSoftmax::check` gives the output the shape of `x`, and 1 or 2 bytes.
            unsafe {
                match bits {
                    8 => *to = result as u8,
                    _ => *to.cast() = result as u16,
                }
            }
        }
    }
}

/// `1 / 2x` for `x` from a half to 1, by three of Newton's steps. Both are in units of 2^-31.
fn reciprocal(x: i32) -> i32 {
    // The estimate has two whole bits, and starts as `48 / 17 - 32 / 17 * x`.
    let mut estimate = high_product(x, -1_010_580_540).wrapping_add(1_515_870_810);
    for _ in 0..3 {
        let error = (1i32 << 29).wrapping_sub(high_product(x, estimate));
        estimate = estimate.wrapping_add(high_product(estimate, error) << 2);
    }
    estimate.saturating_add(estimate)
}
