//! How far a result is from the one expected.

use std::fmt;

use hardwire_compiler::ir::Scalar;
use hardwire_compiler::{Tensor, TensorType};

/// The outcome of comparing two tensors.
#[derive(Debug, PartialEq)]
pub enum Difference {
    /// The element type or the shape is wrong.
    Type { expected: TensorType },
    /// Elements that must match exactly do not: integers, `bool`s, NaNs or infinities.
    Elements { count: usize, first: Vec<usize>, found: Scalar, expected: Scalar },
    /// Every element is an integer or a `bool`, and equal.
    None,
    /// The finite floats differ by this much.
    Rounding {
        /// The largest difference, over the largest expected magnitude.
        largest: f64,
        /// The norm of the differences, over that of the expected values.
        l2: f64,
    },
}

impl Difference {
    /// Compares a result with the one expected.
    pub fn between(found: &Tensor, expected: &Tensor) -> Self {
        if found.ty() != expected.ty() {
            return Self::Type { expected: expected.ty() };
        }
        let pairs = found.scalars().zip(expected.scalars()).enumerate();
        let mut wrong = pairs.filter(|&(_, (found, expected))| !comparable(found, expected));
        if let Some((position, (value, wanted))) = wrong.next() {
            let first = coordinates(position, found.shape());
            return Self::Elements {
                count: 1 + wrong.count(),
                first,
                found: value,
                expected: wanted,
            };
        }
        if found.dtype().is_float() { Self::rounding(found, expected) } else { Self::None }
    }

    fn rounding(found: &Tensor, expected: &Tensor) -> Self {
        let pairs = found.to_f64s().into_iter().zip(expected.to_f64s());
        let pairs: Vec<(f64, f64)> = pairs.filter(|pair| pair.1.is_finite()).collect();
        let magnitude = pairs.iter().fold(0.0, |most, pair| pair.1.abs().max(most));
        // Against all zeros there is no scale, so the errors are absolute.
        let scale = if magnitude > 0.0 { magnitude } else { 1.0 };
        let errors = || pairs.iter().map(|(found, expected)| (found - expected).abs() / scale);
        let squares: f64 = pairs.iter().map(|pair| (pair.1 / scale).powi(2)).sum();
        let error_squares = errors().fold(0.0, |sum, error| sum + error * error);
        let l2 = (error_squares / squares.max(1.0)).sqrt();
        Self::Rounding { largest: errors().fold(0.0, f64::max), l2 }
    }

    /// Whether it passes at this tolerance.
    pub fn is_within(&self, tolerance: f64) -> bool {
        match self {
            Self::None => true,
            Self::Rounding { largest, .. } => *largest <= tolerance,
            Self::Type { .. } | Self::Elements { .. } => false,
        }
    }
}

/// Whether two elements are the same, or are finite floats, which have a distance.
fn comparable(found: Scalar, expected: Scalar) -> bool {
    match (found, expected) {
        (Scalar::Float(a), Scalar::Float(b)) => {
            a == b || a.is_finite() && b.is_finite() || a.is_nan() && b.is_nan()
        }
        _ => found == expected,
    }
}

fn coordinates(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut coordinates = shape.to_vec();
    for size in coordinates.iter_mut().rev() {
        (position, *size) = (position / *size, position % *size);
    }
    coordinates
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Type { expected } => write!(f, "expected {expected}"),
            Self::Elements { count, first, found, expected } => {
                write!(f, "{count} wrong, the first at {first:?}: {found}, expected {expected}")
            }
            Self::None => write!(f, "exact"),
            Self::Rounding { largest, l2 } => {
                write!(f, "error {largest:.2e}, relative L2 {l2:.2e}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floats(found: &[f64], expected: &[f64]) -> Difference {
        let tensor = |values: &[f64]| Tensor::new(&[values.len()], values);
        Difference::between(&tensor(found), &tensor(expected))
    }

    #[test]
    fn errors_are_relative_to_the_whole_output() {
        let difference = floats(&[3.5, -4.0], &[3.0, -4.0]);
        assert_eq!(difference, Difference::Rounding { largest: 0.125, l2: 0.1 });
        assert!(difference.is_within(0.125) && !difference.is_within(0.124));
        assert_eq!(floats(&[0.5], &[0.0]), Difference::Rounding { largest: 0.5, l2: 0.5 });
        assert!(floats(&[], &[]).is_within(0.0));
    }

    #[test]
    fn nans_and_infinities_match_only_themselves() {
        let values = [1.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
        for (i, found) in values.into_iter().enumerate() {
            for (j, expected) in values.into_iter().enumerate() {
                assert_eq!(floats(&[found], &[expected]).is_within(f64::MAX), i == j);
            }
        }
    }

    #[test]
    fn an_infinity_does_not_hide_other_errors() {
        assert!(!floats(&[f64::INFINITY, 2.0], &[f64::INFINITY, 1.0]).is_within(0.5));
    }

    #[test]
    fn integers_are_exact_beyond_the_reach_of_floats() {
        let found = Tensor::new(&[2, 2], &[0, 0, i64::MAX, 0]);
        let difference =
            Difference::between(&found, &Tensor::new(&[2, 2], &[0, 0, i64::MAX - 1, 0]));
        assert!(!difference.is_within(1.0));
        assert!(difference.to_string().starts_with("1 wrong, the first at [1, 0]"));
    }

    #[test]
    fn the_same_values_under_another_shape_or_type_fail() {
        let found = Tensor::new(&[2], &[1f32, 2.0]);
        assert!(!Difference::between(&found, &Tensor::new(&[1, 2], &[1f32, 2.0])).is_within(1.0));
        assert!(!Difference::between(&found, &Tensor::new(&[2], &[1f64, 2.0])).is_within(1.0));
    }
}
