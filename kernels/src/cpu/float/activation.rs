//! The usual activations, each in one pass over a block that is in cache.

use core::f32::consts::LOG2_E;

use super::{Bundle, Vector, load_up_to, math, store_up_to};
use crate::params::{Activation, Curve};

/// Replaces `rows` rows of `length` elements, which lie `stride` apart.
///
/// # Safety
/// Those elements lie in the output, and this part has written them. The slopes are null, or one row.
#[inline(always)]
pub(super) unsafe fn activate<V: Vector>(
    activation: &Activation,
    slopes: *const f32,
    first: *mut f32,
    [rows, length, stride]: [usize; 3],
) {
    let bundled = Bundle::<V>::covers(length);
    // SAFETY: the two stretches make up each row, and the first is whole bundles.
    unsafe {
        if V::FAVOURS_SPEED && bundled > 0 {
            replace::<Bundle<V>, true>(activation, slopes, first, [rows, bundled, stride]);
        }
        if bundled < length {
            let slopes = if slopes.is_null() { slopes } else { slopes.add(bundled) };
            replace::<V, false>(
                activation,
                slopes,
                first.add(bundled),
                [rows, length - bundled, stride],
            );
        }
    }
}

/// # Safety
/// As for [`activate`]. With `WHOLE`, a row is whole vectors.
#[cfg_attr(not(unoptimised), inline(always))]
unsafe fn replace<V: Vector, const WHOLE: bool>(
    activation: &Activation,
    slopes: *const f32,
    first: *mut f32,
    [rows, length, stride]: [usize; 3],
) {
    V::outline(
        #[cfg_attr(not(unoptimised), inline(always))]
        move || {
            let Activation { slope, offset, low, high, scale, shift, .. } = *activation;
            let [slope, offset, low, high] = [
                V::splat(slope.get()),
                V::splat(offset.get()),
                V::splat(low.get()),
                V::splat(high.get()),
            ];
            let (scale, shift, zero) =
                (V::splat(scale.get()), V::splat(shift.get()), V::splat(0.0));
            let power = slope.mul(V::splat(-LOG2_E));
            macro_rules! each {
                ($x:ident $(, $slope:ident)? => $value:expr) => {
                    for row in 0..rows {
                        let (row, mut at) = (first.wrapping_add(row * stride), 0);
                        while at < length {
                            let lanes = if WHOLE { V::LANES } else { length - at };
                            // SAFETY: by the contract the row has `length` elements, and `at` is
                            // less.
                            let $x: V = unsafe { load_up_to(row.add(at), lanes) };
                            // SAFETY: so do the slopes, where there are any.
                            $(let $slope: V = unsafe { load_up_to(slopes.add(at), lanes) };)?
                            let y = $value.mul_add(scale, shift);

                            // SAFETY: those are the same elements.
                            unsafe { store_up_to(y, row.add(at), lanes) };
                            at = V::opaque((at + V::LANES) as isize) as usize;
                        }
                    }
                };
            }
            macro_rules! approximate {
                ($x:ident => $function:ident($($argument:expr),*)) => {
                    match activation.fast_math.get() {
                        true => each!($x => math::$function::<V, true>($($argument),*)),
                        false => each!($x => math::$function::<V, false>($($argument),*)),
                    }
                };
            }
            match activation.curve.get() {
                Curve::Ramp => each!(x => x.mul_add(slope, offset).at_least(low).at_most(high)),
                Curve::Gate => {
                    each!(x => x.mul_add(slope, offset).at_least(low).at_most(high).mul(x));
                }
                Curve::Leaky if !slopes.is_null() => {
                    each!(x, own => x.if_less(zero, x.mul(own), x))
                }
                Curve::Leaky => each!(x => x.if_less(zero, x.mul(slope), x)),
                Curve::Elu => each!(x => x.if_less(zero, math::expm1(x).mul(slope), x)),
                Curve::Sigmoid => approximate!(x => sigmoid(x.mul(slope))),
                Curve::Swish => approximate!(x => damped(x, x.mul(power))),
                Curve::Tanh => approximate!(x => tanh(x)),
                Curve::Gelu => approximate!(x => gelu(x)),
                Curve::Mish => each!(x => math::mish(x)),
                Curve::GeluTanh => approximate!(x => gelu_tanh(x)),
            }
        },
    );
}
