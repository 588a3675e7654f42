//! Interval analysis, which removes each check that cannot fail.

use std::borrow::Cow;
use std::sync::Arc;

use super::rebuild;
use crate::Result;
use crate::ir::{BinaryOp, Combine, DType, Graph, Loop, Op, ReduceOp, Scalar, UnaryOp, Value};

/// Holds every element of a value. A float may be NaN besides.
#[derive(Clone, Copy, PartialEq)]
struct Interval(f64, f64);

/// Past this an `f64` does not hold every integer.
const EXACT: Interval = Interval(-9e15, 9e15);

impl Interval {
    fn of_type(dtype: DType) -> Self {
        Self(Scalar::lowest(dtype).to_f64(), Scalar::highest(dtype).to_f64())
    }

    /// The least that holds these numbers.
    fn around(numbers: impl IntoIterator<Item = f64>) -> Self {
        let nothing = Self(f64::INFINITY, f64::NEG_INFINITY);
        numbers.into_iter().map(|x| Self(x, x)).fold(nothing, Self::join)
    }

    fn join(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }

    fn meet(self, other: Self) -> Self {
        Self(self.0.max(other.0), self.1.min(other.1))
    }

    fn holds(self, other: Self) -> bool {
        self.0 <= other.0 && other.1 <= self.1
    }

    /// The results of a function that is monotonic in each argument.
    fn corners(self, other: Self, function: impl Fn(f64, f64) -> f64) -> Option<Self> {
        let pairs = [(self.0, other.0), (self.0, other.1), (self.1, other.0), (self.1, other.1)];
        let corners = pairs.map(|(a, b)| function(a, b));
        corners.iter().all(|x| !x.is_nan()).then(|| Self::around(corners))
    }

    fn map(self, monotonic: impl Fn(f64) -> f64) -> Self {
        Self::around([self.0, self.1].map(monotonic))
    }
}

pub(crate) fn drop_needless_checks(graph: &Graph) -> Result<Cow<'_, Graph>> {
    match has_checks(graph) {
        true => without_checks(graph, &[]).map(Cow::Owned),
        false => Ok(Cow::Borrowed(graph)),
    }
}

fn has_checks(graph: &Graph) -> bool {
    graph.has_node(&|node| matches!(node.op, Op::Check(_)))
}

fn runs_checks(op: &Op) -> bool {
    matches!(op, Op::Check(_)) || op.bodies().iter().any(has_checks)
}

/// `inputs` bound the first of the graph's.
fn without_checks(graph: &Graph, inputs: &[Interval]) -> Result<Graph> {
    let bounds = Bounds::of(graph, inputs);
    rebuild(graph, |pass, value| {
        let node = graph.node(value);
        let mut operands: Vec<Interval> = node.inputs.iter().map(|&x| bounds.get(x)).collect();
        let op = match &node.op {
            op if !runs_checks(op) => return Ok(None),
            Op::Check(check) => {
                let allowed = Interval(*check.range.start() as f64, *check.range.end() as f64);
                return Ok(allowed.holds(operands[0]).then(|| pass.get(node.inputs[0])));
            }
            Op::If(pair) => {
                let branch = |at: usize| without_checks(&pair[at], &operands[1..]);
                Op::If(Arc::new([branch(0)?, branch(1)?]))
            }
            Op::Loop(repeat) => {
                operands[0] = Interval(0.0, operands[0].1.min(repeat.capacity as f64) - 1.0);
                for (bound, &x) in
                    operands.iter_mut().zip(&node.inputs).skip(1).take(1 + repeat.carried)
                {
                    *bound = Interval::of_type(graph.dtype(x));
                }
                let body = without_checks(&repeat.body, &operands)?;
                Op::Loop(Arc::new(Loop { body, ..**repeat }))
            }
            _ => return Ok(None),
        };
        let inputs = pass.inputs(value);
        pass.new.push(op, &inputs).map(Some)
    })
}

/// The intervals of the values that checks depend on.
struct Bounds<'a> {
    graph: &'a Graph,
    known: Vec<Option<Interval>>,
}

impl<'a> Bounds<'a> {
    fn of(graph: &'a Graph, inputs: &[Interval]) -> Self {
        // Reading a weight is slow, so only what leads to a check is looked at.
        let mut wanted = vec![false; graph.values().len()];
        for value in graph.values().rev() {
            let node = graph.node(value);
            if runs_checks(&node.op) || (wanted[value.index()] && follows_operands(&node.op)) {
                let bounded =
                    |x: &&Value| node.op.bodies().is_empty() || !graph.dtype(**x).is_float();
                node.inputs.iter().filter(bounded).for_each(|x| wanted[x.index()] = true);
            }
        }
        let mut bounds = Self { graph, known: vec![None; wanted.len()] };
        for (input, &bound) in graph.inputs().iter().zip(inputs) {
            bounds.known[input.value.index()] = Some(bound);
        }
        for value in graph.values().filter(|value| wanted[value.index()]) {
            let found = match graph.node(value).op {
                Op::Parameter => continue,
                Op::Select => bounds.by_sign(value),
                _ => bounds.derive(value, &|x| bounds.get(x)),
            };
            bounds.known[value.index()] = Some(found);
        }
        bounds
    }

    fn get(&self, value: Value) -> Interval {
        self.known[value.index()].unwrap_or_else(|| Interval::of_type(self.graph.dtype(value)))
    }

    /// A choice that depends on the sign of what it chooses, as a remainder's correction does.
    fn by_sign(&self, select: Value) -> Interval {
        const FARTHEST: usize = 4;
        let signs = [Interval(f64::MIN, -1.0), Interval(0.0, 0.0), Interval(1.0, f64::MAX)];
        let plain = self.derive(select, &|x| self.get(x));
        let choices = self.graph.node(select).inputs[1..].iter();
        choices.filter(|&&x| self.graph.dtype(x).is_integer()).fold(plain, |best, &pivot| {
            let parts = signs.iter().map(|&sign| self.get(pivot).meet(sign));
            let results = (parts.filter(|part| part.0 <= part.1))
                .map(|part| self.supposing(select, (pivot, part), FARTHEST));
            best.meet(results.reduce(Interval::join).unwrap_or(best))
        })
    }

    /// The interval of `value` at the positions where another has a narrower one.
    fn supposing(&self, value: Value, given: (Value, Interval), reach: usize) -> Interval {
        match reach {
            _ if value == given.0 => given.1,
            1.. if self.graph.node(value).op.is_elementwise() => {
                self.derive(value, &|x| self.supposing(x, given, reach - 1))
            }
            _ => self.get(value),
        }
    }

    fn derive(&self, value: Value, bound: &dyn Fn(Value) -> Interval) -> Interval {
        let dtype = self.graph.dtype(value);
        let all = Interval::of_type(dtype);
        match self.exactly(value, bound) {
            Some(found) if dtype.is_narrow() && !all.holds(found) => all,
            Some(found) if dtype.is_float() => found.map(|x| Scalar::Float(x).cast(dtype).to_f64()),
            // An integer that leaves its type wraps round.
            Some(found) if all.holds(found) && EXACT.holds(found) => found,
            Some(found) if picks(&self.graph.node(value).op) => found,
            _ => all,
        }
    }

    /// The interval before it is rounded or wrapped.
    fn exactly(&self, value: Value, bound: &dyn Fn(Value) -> Interval) -> Option<Interval> {
        let (graph, node) = (self.graph, self.graph.node(value));
        let operand = |at: usize| bound(node.inputs[at]);
        let length = |axis: usize| graph.shape(node.inputs[0])[axis] as f64;
        let is_float = || graph.dtype(node.inputs[0]).is_float();
        let total = |count: f64| Interval(1.0, count).corners(operand(0), |a, b| a * b);
        Some(match &node.op {
            Op::Constant(tensor) => {
                Interval::around(tensor.unbroadcast().scalars().map(Scalar::to_f64))
            }
            Op::Check(check) => {
                operand(0).meet(Interval(*check.range.start() as f64, *check.range.end() as f64))
            }
            Op::Cast(DType::Bool) => return None,
            // NaN becomes 0, and the rest saturates.
            Op::Cast(to) if is_float() && !to.is_float() => {
                operand(0).map(f64::trunc).join(Interval(0.0, 0.0)).meet(Interval::of_type(*to))
            }
            Op::Unary(UnaryOp::Neg) => operand(0).map(|x| -x),
            Op::Unary(UnaryOp::Not) if node.ty.dtype == DType::Bool => operand(0).map(|x| 1.0 - x),
            Op::Unary(UnaryOp::Abs) => Interval(0.0, operand(0).map(f64::abs).1),
            Op::Unary(UnaryOp::Floor) => operand(0).map(f64::floor),
            Op::Unary(UnaryOp::Ceil) => operand(0).map(f64::ceil),
            Op::Unary(UnaryOp::Round) => operand(0).map(f64::round_ties_even),
            Op::Binary(op) => binary(*op, graph.dtype(node.inputs[0]), operand(0), operand(1))?,
            Op::Select => match operand(0) {
                Interval(1.0, _) => operand(1),
                Interval(_, 0.0) => operand(2),
                _ => operand(1).join(operand(2)),
            },
            Op::Concat(_) => (0..node.inputs.len()).map(operand).reduce(Interval::join)?,
            Op::Scatter(None) => operand(0).join(operand(2)),
            Op::Reduce { op, axes } if op.gives_index() => Interval(0.0, length(axes[0]) - 1.0),
            Op::Sort { .. } => Interval(0.0, length(node.ty.rank() - 1) - 1.0),
            Op::Suppress { .. } => Interval(-1.0, length(1) - 1.0),
            _ if node.inputs.iter().any(|&x| graph.ty(x).elements() == 0) => return None,
            Op::Reduce { op: ReduceOp::Sum, axes } if !is_float() => {
                total(axes.iter().map(|&axis| length(axis)).product())?
            }
            Op::Scan(Combine::Add) if !is_float() => total(length(node.ty.rank() - 1))?,
            Op::Reduce { op: ReduceOp::Min | ReduceOp::Max, .. } => operand(0),
            Op::Cast(_) | Op::Gather { .. } => operand(0),
            op if op.is_view() => operand(0),
            _ => return None,
        })
    }
}

/// Whether [`Bounds::exactly`] asks about the operands.
fn follows_operands(op: &Op) -> bool {
    match op {
        Op::Reduce { op, .. } => !op.gives_index(),
        _ => op.is_elementwise() || picks(op) || matches!(op, Op::Scan(_)),
    }
}

/// Whether each element of the result is one of an operand's.
fn picks(op: &Op) -> bool {
    use Op::*;
    op.is_view()
        || matches!(op, Select | Check(_) | Concat(_) | Gather { .. } | Scatter(None))
        || matches!(op, Binary(BinaryOp::Min | BinaryOp::Max))
}

fn binary(op: BinaryOp, dtype: DType, a: Interval, b: Interval) -> Option<Interval> {
    let whole = !dtype.is_float();
    // Rounding a huge bound cannot change how it compares with a small one.
    let comparable = whole && (EXACT.holds(a) || EXACT.holds(b));
    let compared = |holds: fn(&f64, &f64) -> bool| a.corners(b, |a, b| holds(&a, &b).into());
    match op {
        BinaryOp::Add => a.corners(b, |a, b| a + b),
        BinaryOp::Sub => a.corners(b, |a, b| a - b),
        BinaryOp::Mul => a.corners(b, |a, b| a * b),
        BinaryOp::Min => a.corners(b, f64::min),
        BinaryOp::Max => a.corners(b, f64::max),
        BinaryOp::Div if b.0 > 0.0 => {
            a.corners(b, |a, b| if whole { (a / b).trunc() } else { a / b })
        }
        BinaryOp::Rem if whole && b.0 > 0.0 => {
            Some(a.join(Interval(0.0, 0.0)).meet(Interval(1.0 - b.1, b.1 - 1.0)))
        }
        BinaryOp::Lt if comparable => compared(f64::lt),
        BinaryOp::Le if comparable => compared(f64::le),
        BinaryOp::And if dtype == DType::Bool => a.corners(b, f64::min),
        BinaryOp::Or if dtype == DType::Bool => a.corners(b, f64::max),
        BinaryOp::And => {
            let masks = [a, b].into_iter().filter(|mask| mask.0 >= 0.0);
            Some(Interval(0.0, masks.map(|mask| mask.1).reduce(f64::min)?))
        }
        _ => None,
    }
}
