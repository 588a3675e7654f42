//! Following the other outcomes of near ties through a graph.

use super::elements::{Random, distance, edited, numbers, tensor};
use super::estimate::{Estimate, MARGIN, farthest};
use super::walk::Trials;
use crate::ir::{DType, Op, Tensor};

/// The most outcomes of one value that are followed.
pub(super) const MOST_OUTCOMES: usize = 32;

/// Sets of operands that combine their outcomes, and whether they are only a sample.
pub(super) fn combinations(
    op: &Op,
    operands: &[&Estimate],
    random: &mut Random,
) -> (Vec<Vec<Tensor>>, bool) {
    let counts: Vec<usize> = operands.iter().map(|operand| 1 + operand.rivals.len()).collect();
    let is_sample = operands.iter().any(|operand| operand.is_sample);
    // Where each element of the result takes one element of each operand, whole tensors will do.
    let is_joined = matches!(op, Op::Concat(_));
    let total = match op {
        _ if is_joined || op.is_view() => counts.iter().copied().max(),
        _ if op.is_elementwise() || matches!(op, Op::Gather { .. } | Op::Bitcast(_)) => {
            let product = counts.iter().fold(1, |all: usize, &count| all.saturating_mul(count));
            let varied = counts.iter().filter(|&&count| count > 1).count();
            (product <= MOST_OUTCOMES || varied == 1).then_some(product)
        }
        _ => None,
    };
    let Some(total) = total else {
        let draw = |set| operands.iter().map(|operand| drawn(operand, set, random)).collect();
        return ((0..MOST_OUTCOMES).map(draw).collect(), true);
    };
    let set = |mut number: usize| {
        let pick = |(operand, &count): (&&Estimate, &usize)| {
            let outcome = operand.outcomes().nth(number % count).expect("it has so many");
            number /= if is_joined { 1 } else { count };
            outcome.clone()
        };
        operands.iter().zip(&counts).map(pick).collect()
    };
    ((1..total).map(set).collect(), is_sample)
}

/// An outcome for each element: the least in set 0, the greatest in set 1, and otherwise any.
fn drawn(operand: &Estimate, set: usize, random: &mut Random) -> Tensor {
    if operand.rivals.is_empty() {
        return operand.value.clone();
    }
    let outcomes: Vec<Vec<f64>> = operand.outcomes().map(numbers).collect();
    let pick = |at: usize| {
        let all = outcomes.iter().map(|outcome| outcome[at]);
        let picked = match set {
            0 => all.fold(f64::INFINITY, f64::min),
            1 => all.fold(f64::NEG_INFINITY, f64::max),
            _ => outcomes[random.below(outcomes.len())][at],
        };
        (picked != outcomes[0][at]).then_some((at, picked))
    };
    edited(&operand.value, (0..operand.value.elements()).filter_map(pick))
}

impl Estimate {
    /// Lets each element be that of any of the `others` too.
    pub(super) fn admit(&mut self, mut others: Vec<Tensor>, is_sample: bool, trials: &mut Trials) {
        let dtype = self.value.dtype();
        if dtype == DType::Bool {
            others.append(&mut self.trials);
        }
        others.retain(|other| *other != self.value);
        if others.is_empty() {
            return;
        } else if dtype.is_float() {
            return self.widen_trials(&others, trials);
        }
        self.rivals.append(&mut others);
        self.is_sample |= is_sample;
        if dtype == DType::Bool {
            let flags = numbers(&self.value);
            let flipped =
                flags.iter().zip(farthest(&flags, &self.rivals)).map(|(a, b)| (a - b).abs());
            (self.rivals, self.is_sample) = (vec![tensor(&self.value.ty(), flipped)], false);
        } else if self.rivals.len() > MOST_OUTCOMES {
            self.rivals =
                (0..MOST_OUTCOMES).map(|set| drawn(self, set, &mut trials.random)).collect();
            self.is_sample = true;
        }
    }

    /// Floats have no rivals: their trials take them in, so that they pass through sums as noise.
    fn widen_trials(&mut self, others: &[Tensor], trials: &mut Trials) {
        let (count, random) = (trials.count, &mut trials.random);
        self.trials.resize(count, self.value.clone());
        let (values, spreads) = (numbers(&self.value), self.spreads());
        let mut far = values.clone();
        for other in others {
            for ((far, &value), other) in far.iter_mut().zip(&values).zip(numbers(other)) {
                *far = if distance(value, other) > distance(value, *far) { other } else { *far };
            }
        }
        let mut changes = vec![Vec::new(); count];
        for (at, (&value, far)) in values.iter().zip(far).enumerate() {
            let (jump, first) = (distance(value, far), random.below(count));
            if jump > MARGIN * MARGIN * spreads[at] {
                let taking = (0..count).filter(|&trial| trial == first || random.below(2) == 0);
                taking.for_each(|trial| changes[trial].push((at, far)));
            } else if jump > 0.0 {
                // Like the sorted values of near ties, it is close enough for the margin to cover.
                changes[first]
                    .push((at, value + (spreads[at] + jump / MARGIN).copysign(far - value)));
            }
        }
        for (trial, changes) in self.trials.iter_mut().zip(changes) {
            *trial = edited(trial, changes);
        }
    }
}
