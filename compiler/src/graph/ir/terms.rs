//! When constant terms may change places in a sum of floats.
//!
//! Reordering moves a result by a rounding error of its largest term. That is nothing, unless the
//! term is taken away again, as in `(x + 12582912) - 12582912`, which rounds `x` on purpose.

/// Whether a term of this magnitude may be added earlier than the model adds it.
pub(crate) fn is_modest(magnitude: f64) -> bool {
    magnitude <= 64.0
}

/// Whether two terms may be replaced by their sum, given the magnitudes of all three. Neither may
/// cancel the other, nor swallow it unless both are modest.
pub(crate) fn can_merge(first: f64, second: f64, sum: f64) -> bool {
    const SPREAD: f64 = 1024.0;
    let (least, most) = (first.min(second), first.max(second));
    least == 0.0 || most <= SPREAD * sum && (most <= SPREAD * least || is_modest(most))
}

/// The greatest magnitude, with NaN counted as infinite.
pub(crate) fn largest(numbers: &[f64]) -> f64 {
    numbers.iter().fold(0.0, |most, x| if x.is_nan() { f64::INFINITY } else { most.max(x.abs()) })
}
