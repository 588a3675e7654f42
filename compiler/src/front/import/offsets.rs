//! Slices whose length is fixed, though their place is only known at run time, as in `x[i:i + k]`.

use std::collections::BTreeMap;

use super::formula::formula;
use crate::Result;
use crate::ir::{BinaryOp, DType, Graph, Layout, Op, UnaryOp, Value};

/// The operations that are looked through for one bound, and the elements of each.
const MOST_STEPS: usize = 1024;

/// One integer: a tensor, and a row-major position in it.
pub(super) type Element = (Value, usize);

/// An element's value, if it is known even though those beside it may not be.
pub(super) fn known(g: &Graph, element: Element) -> Option<i64> {
    fixed_sum(g, &[(element, 1)])
}

/// `end - start`, if that is the same in every run.
pub(super) fn distance(g: &Graph, start: Element, end: Element) -> Option<i64> {
    fixed_sum(g, &[(start, -1), (end, 1)])
}

/// A sum of multiples of elements, if everything unknown in it cancels.
fn fixed_sum(g: &Graph, terms: &[(Element, i64)]) -> Option<i64> {
    let (mut open, mut total) = (BTreeMap::<Element, i64>::new(), 0i64);
    terms.iter().for_each(|&(element, times)| *open.entry(element).or_default() += times);
    for _ in 0..MOST_STEPS {
        // Nothing that is left depends on the latest element, so only its operands can cancel.
        let Some((element, times)) = open.pop_last() else { return Some(total) };
        if let Some(number) = stored(g, element) {
            total = total.checked_add(number.checked_mul(times)?)?;
        } else if times != 0 {
            for (part, factor) in parts(g, element)? {
                let sum = open.entry(part).or_default();
                *sum = sum.checked_add(factor.checked_mul(times)?)?;
            }
        }
    }
    None
}

fn stored(g: &Graph, (value, at): Element) -> Option<i64> {
    let tensor = g.constant_of(value).filter(|_| is_followed(g, value))?;
    Some(tensor.scalars().nth(at)?.to_i64())
}

/// Narrower integers wrap round in ordinary use.
fn is_followed(g: &Graph, value: Value) -> bool {
    matches!(g.dtype(value), DType::I32 | DType::I64) && g.ty(value).elements() <= MOST_STEPS
}

/// The multiples of earlier elements whose sum an element is.
fn parts(g: &Graph, (value, at): Element) -> Option<Vec<(Element, i64)>> {
    let (node, shape) = (Some(g.node(value)).filter(|_| is_followed(g, value))?, g.shape(value));
    let operand = |index: usize| {
        let input = node.inputs[index];
        Some((input, Layout::dense(g.shape(input)).broadcast(shape).positions().nth(at)?))
    };
    Some(match node.op {
        Op::Cast(_) => vec![(operand(0)?, 1)],
        Op::Unary(UnaryOp::Neg) => vec![(operand(0)?, -1)],
        Op::Binary(BinaryOp::Add) => vec![(operand(0)?, 1), (operand(1)?, 1)],
        Op::Binary(BinaryOp::Sub) => vec![(operand(0)?, 1), (operand(1)?, -1)],
        Op::Binary(BinaryOp::Mul) => match (operand(0)?, operand(1)?) {
            (a, b) if stored(g, a).is_some() => vec![(b, stored(g, a)?)],
            (a, b) => vec![(a, stored(g, b)?)],
        },
        Op::Concat(axis) if shape[..axis].iter().all(|&size| size == 1) => {
            let elements = |&part: &Value| (0..g.ty(part).elements()).map(move |at| (part, at));
            vec![(node.inputs.iter().flat_map(elements).nth(at)?, 1)]
        }
        _ => {
            let (storage, layout) = Some(g.layout(value)).filter(|view| view.0 != value)?;
            vec![((storage, layout.positions().nth(at)?), 1)]
        }
    })
}

/// An element as an `i64` with no dimensions.
pub(super) fn scalar(g: &mut Graph, (list, at): Element) -> Result<Value> {
    let flat = g.reshape(list, &[g.ty(list).elements()])?;
    g.index(flat, 0, at).and_then(|element| g.cast(element, DType::I64))
}

/// The slice `start:start + distance:step` of an axis.
#[derive(Clone, Copy)]
pub(super) struct Moving {
    axis: usize,
    distance: i64,
    step: i64,
    count: usize,
}

impl Moving {
    /// Nothing, if no start gives the slice its whole length.
    pub fn new(g: &Graph, x: Value, axis: usize, distance: i64, step: i64) -> Option<Self> {
        let count = distance.unsigned_abs().div_ceil(step.unsigned_abs().max(1));
        let reach = count.saturating_sub(1) * step.unsigned_abs();
        let fits =
            distance == 0 || distance.signum() == step.signum() && reach < g.shape(x)[axis] as u64;
        fits.then_some(Self { axis, distance, step, count: count as usize })
    }

    /// The slice from `start`. A run fails if the end of the axis would cut it short.
    pub fn take(self, g: &mut Graph, x: Value, start: Value) -> Result<Value> {
        if self.count == 0 {
            return g.narrow(x, self.axis as isize, 0..0);
        }
        let (last, reach) = (g.shape(x)[self.axis] as i64 - 1, (self.count as i64 - 1) * self.step);
        let start =
            g.within(start, (-reach).max(0)..=last - reach.max(0), "the start of a slice")?;
        let counts = g.iota(&[self.count], 0)?;
        let offsets = g.binary_scalar(BinaryOp::Mul, counts, self.step)?;
        let positions = g.add(start, offsets)?;
        g.gather(x, positions, self.axis as isize)
    }

    /// [`Self::take`] as Python has it, where a bound below zero counts from the end.
    pub fn take_wrapping(self, g: &mut Graph, x: Value, start: Value) -> Result<Value> {
        let (size, distance) = (g.shape(x)[self.axis] as f64, self.distance as f64);
        let start = formula(g, [start], |[start]| {
            // With one bound on each side of zero, the length is another. That start is refused.
            let end = start + distance;
            let crossing = if distance < 0.0 { end } else { start };
            let from_end = (start + size).when(start.max(end).lt(0.0) & start.ge(-size), crossing);
            from_end.when(start.min(end).lt(0.0), start)
        })?;
        self.take(g, x, start)
    }
}
