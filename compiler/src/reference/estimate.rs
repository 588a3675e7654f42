//! What is known of one value of a run.

use std::rc::Rc;

use super::elements::{distance, largest, numbers, unit_roundoff};
use crate::ir::{DType, Tensor};

/// How many times the worst trial's error a right kernel may have. The noise is larger than real
/// rounding, which with eight trials leaves about one chance in a million that a single number is further off.
pub(super) const MARGIN: f64 = 4.0;

#[derive(Clone)]
pub(super) struct Estimate {
    /// The value without noise.
    pub value: Tensor,
    /// The value in each trial, or nothing if no rounding reaches it.
    pub trials: Vec<Tensor>,
    /// For integers and `bool`s, the other outcomes of near ties. Each element may take any of them.
    pub rivals: Vec<Tensor>,
    /// Whether there were too many rivals to list, so that an element with one may be anything.
    pub is_sample: bool,
}

impl Estimate {
    pub fn exact(value: Tensor) -> Rc<Self> {
        Rc::new(Self::of_trials(value, Vec::new()))
    }

    pub fn of_trials(value: Tensor, trials: Vec<Tensor>) -> Self {
        Self { value, trials, rivals: Vec::new(), is_sample: false }
    }

    pub fn is_noisy(&self) -> bool {
        !self.trials.is_empty()
    }

    pub fn trial(&self, index: usize) -> &Tensor {
        self.trials.get(index).unwrap_or(&self.value)
    }

    /// The value, and then its rivals.
    pub fn outcomes(&self) -> impl Iterator<Item = &Tensor> {
        std::iter::once(&self.value).chain(&self.rivals)
    }

    /// How far the worst trial moves each element. In 16 bits, none may have moved it by chance.
    pub fn spreads(&self) -> Vec<f64> {
        let (values, dtype) = (numbers(&self.value), self.value.dtype());
        let mut spreads = farthest(&values, &self.trials);
        if self.is_noisy() && matches!(dtype, DType::F16 | DType::BF16) {
            let finite = spreads.iter_mut().zip(values).filter(|(_, value)| value.is_finite());
            finite.for_each(|(it, value)| *it = it.max(value.abs() * unit_roundoff(dtype)));
        }
        spreads
    }

    /// How far rounding may move each element. Among many, some have a small spread by chance, so
    /// each gets `caution` times the margin, as long as that is within the margin of the worst.
    pub fn radii(&self, caution: f64) -> Vec<f64> {
        let mut radii = self.spreads();
        let worst = largest(&radii);
        for radius in radii.iter_mut().filter(|radius| radius.is_finite()) {
            *radius = MARGIN * worst.min(caution * *radius);
        }
        radii
    }
}

/// How far each of `values` is from the farthest of the `others`.
pub(super) fn farthest(values: &[f64], others: &[Tensor]) -> Vec<f64> {
    let mut gaps = vec![0.0; values.len()];
    for other in others {
        for ((gap, &value), other) in gaps.iter_mut().zip(values).zip(numbers(other)) {
            *gap = distance(value, other).max(*gap);
        }
    }
    gaps
}
