//! The three helpers of the compiler's sequence for a correctly rounded division.
//!
//! The manuals' pseudocode contradicts itself here: it scales by 2^64 and undoes that with 2^32.
//! These follow its cases, with the factors that make the sequence give IEEE 754's quotient.

use super::float::{Real, scale};
use super::lane::{Operation, quaternary, ternary};

pub fn operation<T: Real>(stem: &str) -> Option<Operation> {
    Some(match stem {
        "div_scale" => ternary(prescale::<T>),
        "div_fmas" => quaternary(last_step::<T>),
        "div_fixup" => ternary(fix_up::<T>),
        _ => return None,
    })
}

/// The power of two that moves an operand away from the ends of the range.
fn step<T: Real>() -> i32 {
    if T::BITS == 32 { 64 } else { 128 }
}

/// Scales `value`, which is one of the other two, and says whether that changes the quotient.
fn prescale<T: Real>(value: T, denominator: T, numerator: T) -> (T, bool) {
    let (step, far) = (step::<T>(), if T::BITS == 32 { 96 } else { 768 });
    let only =
        |which: T, by| (if value.bits() == which.bits() { scale(value, by) } else { value }, true);
    let difference = numerator.exponent() - denominator.exponent();
    let tiny_reciprocal = denominator.exponent() >= 2 * T::BIAS - 1;
    let tiny_quotient = difference <= -far;
    if numerator.wide() == 0.0 || denominator.wide() == 0.0 {
        (T::round(f64::NAN), false)
    } else if difference >= far {
        only(denominator, step)
    } else if denominator.exponent() == 0 {
        (scale(value, step), false)
    } else if tiny_reciprocal && tiny_quotient {
        only(denominator, -step)
    } else if tiny_reciprocal {
        (scale(value, -step), false)
    } else if tiny_quotient {
        only(numerator, step)
    } else if numerator.exponent() <= T::FRACTION_BITS as i32 + 1 {
        (scale(value, step), false)
    } else {
        (value, false)
    }
}

/// The quotient's size shows which way it was scaled.
fn last_step<T: Real>(residual: T, reciprocal: T, quotient: T, scaled: bool) -> T {
    if !scaled {
        return residual.fused(reciprocal, quotient);
    }
    let by = if quotient.exponent() > T::BIAS { step::<T>() } else { -step::<T>() };
    T::round(libm::ldexp(residual.wide().mul_add(reciprocal.wide(), quotient.wide()), by))
}

fn fix_up<T: Real>(quotient: T, denominator: T, numerator: T) -> T {
    let exact = numerator.wide() / denominator.wide();
    let ordinary = |x: T| x.wide().is_finite() && x.wide() != 0.0;
    let size = if !ordinary(numerator) || !ordinary(denominator) {
        exact
    } else if numerator.exponent() - denominator.exponent() < -T::BIAS - T::FRACTION_BITS as i32 {
        0.0
    } else if quotient.wide().is_finite() {
        quotient.wide()
    } else {
        f64::INFINITY
    };
    T::round(size.copysign(exact))
}
