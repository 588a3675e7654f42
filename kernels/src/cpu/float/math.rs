//! Elementary functions. Polynomials have their highest power first.
//!
//! | function | error | with `FAST` |
//! |---|---|---|
//! | exp, sigmoid | 4e-7, relative | 2e-4 |
//! | tanh | 5e-7, relative | 2e-4 |
//! | erf, expm1, log, log1p | 5e-7, relative | the same |
//! | sin, cos | 5e-7, relative | the same |
//! | mish | 1e-6 of the larger of 1 and the result | the same |
//! | swish, both GELUs | 1e-6 of the larger of 1 and the result | 3e-4 |

use core::f32::consts::{FRAC_1_PI, FRAC_PI_2, LN_2, LOG2_E, SQRT_2};

use super::Vector;
use crate::cpu::isa::ROUNDER;

#[cfg_attr(not(unoptimised), inline(always))]
fn polynomial<V: Vector, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = V::splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, V::splat(coefficient));
    }
    sum
}

/// `exp(x - n ln 2)`, where that argument is at most `ln(2) / 2` in size.
#[cfg_attr(not(unoptimised), inline(always))]
fn exp_remainder<V: Vector, const FAST: bool>(x: V, n: V) -> V {
    let r = n.mul_add(V::splat(-355.0 / 512.0), x);
    let r = n.mul_add(V::splat(2.121_944_4e-4), r);
    match FAST {
        true => polynomial(r, [0.165_179_54, 0.504_131_1, 1.000_195_9, 1.0]),
        false => polynomial(
            r,
            [0.008_290_308, 0.041_897_967, 0.166_676_37, 0.499_991_5, 0.999_999_7, 1.0],
        ),
    }
}

#[cfg_attr(not(unoptimised), inline(always))]
pub fn exp<V: Vector, const FAST: bool>(x: V) -> V {
    let (x, rounder) = (x.at_least(V::splat(-105.0)).at_most(V::splat(89.0)), V::splat(ROUNDER));
    let n = x.mul_add(V::splat(LOG2_E), rounder).sub(rounder);
    // Two factors reach the denormal numbers and infinity, which one cannot.
    let half = n.mul_add(V::splat(0.5), rounder);
    let rest = n.sub(half.sub(rounder)).add(rounder);
    exp_remainder::<V, FAST>(x, n).mul(half.low_bits_as_exponent()).mul(rest.low_bits_as_exponent())
}

/// `exp(x)` for `x <= 0`. It gives 0 below about 1e-38.
#[cfg_attr(not(unoptimised), inline(always))]
pub fn exp_negative<V: Vector, const FAST: bool>(x: V) -> V {
    let x = x.at_least(V::splat(-88.0));
    let rounded = x.mul_add(V::splat(LOG2_E), V::splat(ROUNDER));
    exp_remainder::<V, FAST>(x, rounded.sub(V::splat(ROUNDER))).mul(rounded.low_bits_as_exponent())
}

/// `2^x` for `x <= 128`. See [`Vector::times_power`] for its range.
#[cfg_attr(not(unoptimised), inline(always))]
pub fn exp2<V: Vector, const FAST: bool>(x: V) -> V {
    const EXACT: [f32; 6] =
        [0.001_326_472_7, 0.009_671_513, 0.055_507_336, 0.240_222_42, LN_2 - 1.8e-7, 1.0];
    let [rest, whole] = x.split_power();
    let near_one = match FAST {
        true => polynomial(rest, [0.055_008_93, 0.242_211, 0.693_282_9, 1.0]),
        false => polynomial(rest, EXACT),
    };
    near_one.times_power(whole)
}

#[cfg_attr(not(unoptimised), inline(always))]
pub fn expm1<V: Vector>(x: V) -> V {
    const SERIES: [f32; 8] =
        [1.0 / 40320.0, 1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0];
    let far = exp::<V, false>(x).sub(V::splat(1.0));
    x.abs().if_less(V::splat(0.7), polynomial(x, SERIES).mul(x), far)
}

#[cfg_attr(not(unoptimised), inline(always))]
pub fn log<V: Vector>(x: V) -> V {
    const SHIFT: f32 = (1u64 << 32) as f32;
    let (zero, one) = (V::splat(0.0), V::splat(1.0));
    // Moving toward 1 first keeps denormal numbers and the greatest ones in range.
    let moved = x.mul(x.if_less(one, V::splat(SHIFT), V::splat(1.0 / SHIFT)));
    let biased = moved.mul(V::splat(SQRT_2)).high_bits_as_number();
    let mantissa = moved.mul(V::splat(ROUNDER + 127.0).sub(biased).low_bits_as_exponent());
    let power = biased.sub(x.if_less(one, V::splat(127.0 + 32.0), V::splat(127.0 - 32.0)));
    let ratio = mantissa.sub(one).div(mantissa.add(one));
    let series = polynomial(ratio.mul(ratio), [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]);
    let finite = power.mul_add(V::splat(LN_2), series.mul(ratio));
    let not_positive = x.if_equal(zero, V::splat(f32::NEG_INFINITY), V::splat(f32::NAN));
    zero.if_less(x, x.if_less(V::splat(f32::INFINITY), finite, x), not_positive)
}

#[cfg_attr(not(unoptimised), inline(always))]
pub fn log1p<V: Vector>(x: V) -> V {
    let (one, sum) = (V::splat(1.0), x.add(V::splat(1.0)));
    // The factor undoes the rounding of the sum.
    let factor = x.if_less(V::splat(f32::INFINITY), x.div(sum.sub(one)), one);
    sum.if_equal(one, x, log(sum).mul(factor))
}

/// `x / (1 + 2^power)`: a swish, when the power is a multiple of `x`.
#[cfg_attr(not(unoptimised), inline(always))]
pub fn damped<V: Vector, const FAST: bool>(x: V, power: V) -> V {
    x.div(V::splat(1.0).add(exp2::<V, FAST>(power.capped_power())))
}

#[cfg_attr(not(unoptimised), inline(always))]
pub fn sigmoid<V: Vector, const FAST: bool>(x: V) -> V {
    let (zero, one) = (V::splat(0.0), V::splat(1.0));
    let small = exp_negative::<V, FAST>(zero.sub(x.abs()));
    x.if_less(zero, small, one).div(one.add(small))
}

#[cfg_attr(not(unoptimised), inline(always))]
pub fn tanh<V: Vector, const FAST: bool>(x: V) -> V {
    let (zero, one) = (V::splat(0.0), V::splat(1.0));
    let small = exp_negative::<V, FAST>(x.abs().mul(V::splat(-2.0)));
    let far = one.sub(small).div(one.add(small));
    let near = polynomial(x.mul(x), [-0.047_811_836, 0.132_780_22, -0.333_319, 1.0]).mul(x);
    x.abs().if_less(V::splat(0.4), near, x.if_less(zero, zero.sub(far), far))
}

#[cfg_attr(not(unoptimised), inline(always))]
pub fn erf<V: Vector>(x: V) -> V {
    const LOG2_OF_COMPLEMENT: [f32; 8] = [
        6.467_316e-6,
        -3.618_364e-5,
        -4.794_669_5e-4,
        0.007_477_549,
        -0.052_752_938,
        -0.459_136_25,
        -1.151_111_7,
        0.0,
    ];
    let (zero, deviations) = (V::splat(0.0), x.abs().mul(V::splat(SQRT_2)).at_most(V::splat(6.0)));
    let far = V::splat(1.0).sub(exp2::<V, false>(polynomial(deviations, LOG2_OF_COMPLEMENT)));
    let slope = core::f32::consts::FRAC_2_SQRT_PI - 1.4e-7;
    let near = polynomial(x.mul(x), [-0.024_401_197, 0.112_460_76, -0.376_107_75, slope]).mul(x);
    x.abs().if_less(V::splat(0.5), near, x.if_less(zero, zero.sub(far), far))
}

#[cfg_attr(not(unoptimised), inline(always))]
pub fn gelu<V: Vector, const FAST: bool>(x: V) -> V {
    // The logarithm of the normal distribution's tail. The rough fit falls without end, and the
    // close one until long after the tail is 0.
    const CLOSE: [f32; 7] = [
        1.974_710_2e-5,
        -6.626_115e-4,
        0.007_764_071,
        -0.052_974_477,
        -0.459_058_3,
        -1.151_120_9,
        -1.0,
    ];
    let log2_of_tail = match FAST {
        true => polynomial(x.abs(), [-0.029_984_236, -0.481_291_62, -1.145_416_7, -1.0]),
        false => polynomial(x.abs().at_most(V::splat(16.0)), CLOSE),
    };
    let tail = exp2::<V, FAST>(log2_of_tail);
    x.mul(x.if_less(V::splat(0.0), tail, V::splat(1.0).sub(tail)))
}

#[cfg_attr(not(unoptimised), inline(always))]
pub fn gelu_tanh<V: Vector, const FAST: bool>(x: V) -> V {
    const SLOPE: f32 = -core::f32::consts::FRAC_2_SQRT_PI * SQRT_2 * LOG2_E;
    damped::<V, FAST>(x, polynomial(x.mul(x), [0.044715 * SLOPE, SLOPE]).mul(x))
}

/// `x * tanh(log(1 + exp(x)))`, in which the tanh undoes the logarithm.
#[cfg_attr(not(unoptimised), inline(always))]
pub fn mish<V: Vector>(x: V) -> V {
    let (two, power) = (V::splat(2.0), x.mul(V::splat(LOG2_E)).at_most(V::splat(30.0)));
    let growth = exp2::<V, false>(power);
    let excess = growth.mul(growth.add(two));
    x.mul(excess.div(excess.add(two)))
}

/// The largest size of an argument of [`wave`].
pub const WIDEST_ANGLE: f32 = 8192.0;

/// The sine, or the cosine.
#[cfg_attr(not(unoptimised), inline(always))]
pub fn wave<V: Vector>(x: V, is_cosine: bool) -> V {
    // All but the last are short enough that their multiples are exact.
    const PARTS_OF_PI: [f32; 4] = [
        1608.0 / (1u64 << 9) as f32,
        2029.0 / (1u64 << 21) as f32,
        1297.0 / (1u64 << 33) as f32,
        5.126_688e-12,
    ];
    const SERIES: [f32; 7] = [
        1.0 / 6.227_021e9,
        -1.0 / 39_916_800.0,
        1.0 / 362_880.0,
        -1.0 / 5040.0,
        1.0 / 120.0,
        -1.0 / 6.0,
        1.0,
    ];
    let (one, rounder) = (V::splat(1.0), V::splat(ROUNDER + 1.0));
    let lead = V::splat(if is_cosine { 0.5 } else { 0.0 });
    let turns = x.mul_add(V::splat(FRAC_1_PI), lead).add(rounder).sub(rounder);
    let mut rest = x;
    for part in PARTS_OF_PI {
        rest = turns.sub(lead).mul_add(V::splat(-part), rest);
    }
    let half = turns.mul(V::splat(0.5));
    let sign = half.add(rounder).sub(rounder).if_equal(half, one, V::splat(-1.0));
    // The series would round the peaks a little off.
    let peak = rest.if_less(V::splat(0.0), V::splat(-1.0), one);
    let distance = rest.abs().sub(V::splat(FRAC_PI_2)).abs();
    let value = polynomial(rest.mul(rest), SERIES).mul(rest).at_most(one).at_least(V::splat(-1.0));
    distance.if_less(V::splat(2.4e-4), peak, value).mul(sign)
}

/// To the nearest integer, with ties to even.
#[cfg_attr(not(unoptimised), inline(always))]
pub fn round<V: Vector>(x: V) -> V {
    let (zero, whole) = (V::splat(0.0), V::splat(8_388_608.0));
    let size = x.abs().add(whole).sub(whole);
    let signed = x.if_less(zero, size.mul(V::splat(-1.0)), x.if_equal(zero, x, size));
    x.abs().if_less(whole, signed, x)
}

#[cfg_attr(not(unoptimised), inline(always))]
pub fn floor<V: Vector>(x: V) -> V {
    let nearest = round(x);
    x.if_less(nearest, nearest.sub(V::splat(1.0)), nearest)
}

/// The greater, or NaN if either is.
#[cfg_attr(not(unoptimised), inline(always))]
pub fn max<V: Vector>(a: V, b: V) -> V {
    b.if_equal(b, a.at_least(b), b)
}

/// The lesser, or NaN if either is.
#[cfg_attr(not(unoptimised), inline(always))]
pub fn min<V: Vector>(a: V, b: V) -> V {
    b.if_equal(b, a.at_most(b), b)
}

/// The sum of the lanes.
#[cfg_attr(not(unoptimised), inline(always))]
pub fn sum<V: Vector>(x: V) -> f32 {
    x.fold(
        #[cfg_attr(not(unoptimised), inline(always))]
        |a, b| a.add(b),
    )
}
