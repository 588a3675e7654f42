//! What one output may be.

use super::elements::{distance, largest, numbers, unit_roundoff};
use super::estimate::{Estimate, MARGIN};
use crate::ir::{DType, Scalar, Tensor};

/// An output may have millions of elements, and none may be refused by chance.
const CAUTION: f64 = 4.0;

/// The answers that count as right for one output.
#[derive(Clone)]
pub struct Allowance {
    /// The exact answer, and then the other outcomes of near ties.
    outcomes: Vec<Tensor>,
    /// How far each element may be from one of those.
    radii: Vec<f64>,
    /// The same for all of them together, as a Euclidean length.
    reach: f64,
    /// If the data decides the size of an axis, what that may be, and the axis.
    rows: Option<(Box<Self>, usize)>,
}

impl Allowance {
    pub(super) fn of(estimate: &Estimate, rows: Option<(&Estimate, usize)>) -> Self {
        let (values, mut radii) = (numbers(&estimate.value), estimate.radii(CAUTION));
        for rival in estimate.rivals.iter().filter(|_| estimate.is_sample) {
            let others = radii.iter_mut().zip(numbers(rival)).zip(&values);
            others.filter(|((_, a), b)| a != *b).for_each(|((it, _), _)| *it = f64::INFINITY);
        }
        let error = |trial: &Tensor| {
            let bounded =
                numbers(trial).into_iter().zip(&values).zip(&radii).filter(|it| it.1.is_finite());
            length(bounded.map(|((noisy, &value), _)| distance(noisy, value)))
        };
        let last_digits = unit_roundoff(estimate.value.dtype()) * length(values.iter().copied());
        let reach = MARGIN * estimate.trials.iter().map(error).fold(last_digits, f64::max);
        let rows = rows.map(|(rows, axis)| (Box::new(Self::of(rows, None)), axis));
        Self { outcomes: estimate.outcomes().cloned().collect(), radii, reach, rows }
    }

    /// The error of `found` as a share of what is allowed, so that a right answer has at most 1.
    /// Each float may be off by `tolerance` of the largest magnitude besides.
    pub fn share(&self, found: &Tensor, tolerance: f64) -> f64 {
        let exact = &self.outcomes[0];
        let mut shape = exact.shape().to_vec();
        let counts_right = self.rows.as_ref().is_none_or(|(rows, axis)| {
            shape[*axis] = found.shape().get(*axis).copied().unwrap_or(0);
            rows.share(&Tensor::splat(DType::I64, &[], shape[*axis]), 0.0) <= 1.0
        });
        let suits = counts_right && found.shape() == shape;
        if !suits || found.dtype() != exact.dtype() {
            return f64::INFINITY;
        }
        let mut errors = vec![f64::INFINITY; found.elements()];
        for outcome in &self.outcomes {
            errors
                .iter_mut()
                .zip(distances(found, outcome))
                .for_each(|(it, new)| *it = it.min(new));
        }
        let (slack, mut worst) = (self.slack(tolerance), 0.0f64);
        for (error, &radius) in errors.iter_mut().zip(&self.radii) {
            *error = if radius.is_finite() { (*error - slack).max(0.0) } else { 0.0 };
            worst = worst.max(*error / radius);
        }
        // `max` passes over the NaN of no error over no allowance.
        worst.max(length(errors.into_iter()) / self.reach)
    }

    /// How far from the exact answer one may be, over that answer's length. Among labels, it is the
    /// share that hang on a near tie.
    pub fn looseness(&self) -> f64 {
        let (exact, mut is_open) = (&self.outcomes[0], vec![false; self.radii.len()]);
        for rival in &self.outcomes[1..] {
            is_open.iter_mut().zip(distances(exact, rival)).for_each(|(it, gap)| *it |= gap > 0.0);
        }
        let open =
            is_open.iter().zip(&self.radii).filter(|(it, radius)| **it || radius.is_infinite());
        let share = open.count() as f64 / self.radii.len() as f64;
        share.max(self.reach / length(numbers(exact).into_iter())).max(0.0)
    }

    /// The least and the greatest right value of each element, where it has any. Of stacked rows,
    /// only those that are sure to be there are listed.
    pub(crate) fn bounds(&self, tolerance: f64) -> Vec<Option<[Scalar; 2]>> {
        let exact = &self.outcomes[0];
        let mut bounds: Vec<[Scalar; 2]> = exact.scalars().map(|value| [value; 2]).collect();
        for rival in &self.outcomes[1..] {
            for ([low, high], value) in bounds.iter_mut().zip(rival.scalars()) {
                (*low, *high) = (
                    if value < *low { value } else { *low },
                    if value > *high { value } else { *high },
                );
            }
        }
        if let Some((rows, axis)) = &self.rows {
            let least = rows.bounds(0.0)[0].map_or(0, |[low, _]| low.to_i64().max(0) as usize);
            bounds.truncate(least * (exact.elements() / exact.shape()[*axis].max(1)));
        }
        let slack = self.slack(tolerance);
        let widen = |([low, high], &radius): ([Scalar; 2], &f64)| match radius + slack {
            margin if !(margin + low.to_f64()).is_finite() => None,
            0.0 => Some([low, high]),
            margin => Some([low.to_f64() - margin, high.to_f64() + margin].map(Scalar::Float)),
        };
        bounds.into_iter().zip(&self.radii).map(widen).collect()
    }

    /// For stacked rows, what their number may be.
    pub(crate) fn rows(&self) -> Option<&Self> {
        self.rows.as_ref().map(|(rows, _)| &**rows)
    }

    fn slack(&self, tolerance: f64) -> f64 {
        match largest(&numbers(&self.outcomes[0])) {
            _ if !self.outcomes[0].dtype().is_float() => 0.0,
            // Against all zeros there is no scale.
            0.0 => tolerance,
            magnitude => tolerance * magnitude,
        }
    }
}

/// How far apart the elements are, as far as both tensors go. Integers keep every digit.
fn distances(a: &Tensor, b: &Tensor) -> Vec<f64> {
    let exact = |pair| match pair {
        (Scalar::Int(a), Scalar::Int(b)) => a.abs_diff(b) as f64,
        (a, b) => distance(a.to_f64(), b.to_f64()),
    };
    match a.dtype().size() {
        8 => a.scalars().zip(b.scalars()).map(exact).collect(),
        _ => numbers(a).into_iter().zip(numbers(b)).map(|(a, b)| distance(a, b)).collect(),
    }
}

/// The Euclidean length of the finite numbers.
fn length(numbers: impl Iterator<Item = f64>) -> f64 {
    numbers.filter(|x| x.is_finite()).map(|x| x * x).sum::<f64>().sqrt()
}
