//! Functions with steps or flats, which hide an error from most trials and show it in a rare run.

use super::elements::{Random, distance, edited, numbers, tensor};
use super::estimate::{Estimate, MARGIN, farthest};
use crate::ir::{BinaryOp, DType, Op, Scalar, Tensor, UnaryOp};

/// How many times their spread the operands are moved, to find a step nearby.
const REACH: f64 = 2.0 * MARGIN;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    /// It rounds to whole numbers.
    Wholes,
    /// It rounds to a float type.
    Floats,
    /// It has a flat, and no jump.
    Corner,
    /// It has a jump or a pole.
    Jump,
}

impl Shape {
    pub fn of(op: &Op, operands: &[&Estimate], to: DType) -> Option<Self> {
        use BinaryOp::{Div, Max, Min, Rem, Shr};
        use UnaryOp::{Ceil, Floor, Log, Round, Sign, Tan};
        let from = operands.first()?.value.dtype();
        Some(match op {
            Op::Unary(Round | Floor | Ceil) => Self::Wholes,
            Op::Cast(_) | Op::Quantise(_) if to.is_float() && to.size() < 4 => Self::Floats,
            Op::Cast(_) | Op::Quantise(_) if from.is_float() && !to.is_float() => Self::Wholes,
            Op::Cast(DType::Bool) => Self::Wholes,
            Op::Binary(Div | Max | Min | Shr) if !to.is_float() => Self::Wholes,
            Op::Binary(Max | Min) => Self::Corner,
            Op::Binary(Div) if operands[1].is_noisy() => Self::Jump,
            Op::Binary(Rem) | Op::Unary(Sign | Log | Tan) => Self::Jump,
            _ => return None,
        })
    }
}

/// An operand at the two ends of what rounding could make of it.
pub(super) fn ends(operand: &Estimate) -> [Tensor; 2] {
    if !operand.is_noisy() {
        return [operand.value.clone(), operand.value.clone()];
    }
    let (values, spreads) = (numbers(&operand.value), operand.spreads());
    [-REACH, REACH].map(|reach| {
        let moved = values.iter().zip(&spreads).map(|(value, spread)| value + reach * spread);
        tensor(&operand.value.ty(), moved)
    })
}

/// Where the function at the `ends` lies beyond what the trials suggest, moves one trial that way.
/// It goes no further than it must, or else the noise would grow from layer to layer.
pub(super) fn reveal(shape: Shape, result: &mut Estimate, ends: &[Tensor], first: &Tensor) {
    let (dtype, values) = (result.value.dtype(), numbers(&result.value));
    let spreads = farthest(&values, &result.trials);
    let causes = numbers(&first.broadcast(result.value.shape()));
    let count = result.trials.len();
    let mut changes = vec![Vec::new(); count];
    for (side, end) in ends.iter().enumerate() {
        for (at, (end, &value)) in numbers(end).into_iter().zip(&values).enumerate() {
            if distance(end, value) <= 2.0 * REACH * spreads[at] || end.is_nan() {
                continue;
            }
            let moved = match shape {
                Shape::Wholes => value + (end - value).signum(),
                Shape::Floats => next_float(dtype, value, end),
                Shape::Corner => value + (end - value) / (2.0 * REACH),
                Shape::Jump => end,
            };
            // Equal numbers round alike, as in a picture's background.
            let trial = Random(causes[at].to_bits().rotate_right(29)).below(count);
            changes[(trial + side) % count].push((at, moved));
        }
    }
    for (trial, changes) in result.trials.iter_mut().zip(changes) {
        if !changes.is_empty() {
            *trial = edited(trial, changes);
        }
    }
}

/// The number of this type that comes next after `value`, on the way to `goal`.
fn next_float(dtype: DType, value: f64, goal: f64) -> f64 {
    let size = Scalar::Float(value.abs()).to_bits(dtype);
    let grows = value == 0.0 || (goal > value) == (value > 0.0);
    let size = Scalar::from_bits(dtype, if grows { size + 1 } else { size.saturating_sub(1) });
    size.to_f64().copysign(if value == 0.0 { goal } else { value })
}
