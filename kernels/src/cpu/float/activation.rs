//! The usual activations, each in one pass over a block that is in cache.

use core::f32::consts::LOG2_E;

use super::{Vector, load_up_to, math, store_up_to};
use crate::params::{Activation, Curve};

/// Replaces `rows` rows of `length` elements, which lie `stride` apart.
///
/// # Safety
/// Those elements lie in the output, and this part has written them.
#[cfg_attr(not(unoptimised), inline(always))]
pub(super) unsafe fn activate<V: Vector>(
    activation: &Activation,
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
                ($x:ident => $value:expr) => {
                    for row in 0..rows {
                        let (row, mut at) = (first.wrapping_add(row * stride), 0);
                        while at < length {
                            // SAFETY: by the contract the row has `length` elements, and `at` is
                            // less.
                            unsafe {
                                let $x: V = load_up_to(row.add(at), length - at);
                                store_up_to($value.mul_add(scale, shift), row.add(at), length - at);
                            }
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
                Curve::Leaky => each!(x => x.if_less(zero, x.mul(slope), x)),
                Curve::Elu => each!(x => x.if_less(zero, math::expm1(x).mul(slope), x)),
                Curve::Sigmoid => approximate!(x => sigmoid(x.mul(slope))),
                Curve::Swish => approximate!(x => damped(x, x.mul(power))),
                Curve::Tanh => approximate!(x => tanh(x)),
                Curve::Gelu => approximate!(x => gelu(x)),
                Curve::GeluTanh => approximate!(x => gelu_tanh(x)),
            }
        },
    );
}
