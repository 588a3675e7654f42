//! Reading an exporter's shape arithmetic back as [`Size`]s.

use super::{Padder, Size, Span};
use crate::Result;
use crate::import::offsets::Element;
use crate::ir::{BinaryOp, DType, Layout, Op, ReduceOp, Scalar, Tensor, UnaryOp, Value};

/// The elements of a tensor that can be a list of sizes.
pub(crate) const LONGEST_LIST: usize = 64;
/// The nodes that are looked through at once.
const DEEPEST: usize = 64;
/// The terms of one size, and the unknowns of one term.
const MOST_TERMS: usize = 128;

/// The integers that a type holds every one of.
fn whole_numbers(dtype: DType) -> Span {
    match dtype {
        DType::F32 => Span::new(-(1 << 24), 1 << 24),
        DType::F64 => Span::new(-(1 << 53), 1 << 53),
        _ if dtype.is_float() => Span::new(0, 1),
        DType::U64 => Span::new(0, u64::MAX.into()),
        _ => {
            Span::new(Scalar::lowest(dtype).to_i64().into(), Scalar::highest(dtype).to_i64().into())
        }
    }
}

impl Padder<'_> {
    /// Each element of a short tensor. Nothing, if one is a float that may not be whole.
    pub fn elements(&mut self, list: Value) -> Option<Vec<Size>> {
        self.elements_within(list, DEEPEST)
    }

    /// The constant that a short tensor is, although it is computed from some sizes that vary.
    pub fn settled(&mut self, list: Value) -> Result<Value> {
        if self.sizes.is_empty() || self.g.constant_of(list).is_some() {
            return Ok(list);
        }
        let known = |size: &Size| size.known().map(Scalar::Int);
        let known = self.elements(list).and_then(|all| all.iter().map(known).collect());
        let (dtype, shape) = (self.g.dtype(list), self.g.shape(list).to_vec());
        let constant = |all: Vec<Scalar>| self.g.constant(Tensor::from_scalars(dtype, &shape, all));
        Ok(known.map_or(list, constant))
    }

    fn elements_within(&mut self, list: Value, depth: usize) -> Option<Vec<Size>> {
        let count = Some(self.g.ty(list).elements()).filter(|&count| count <= LONGEST_LIST)?;
        (0..count).map(|at| self.element((list, at), depth)).collect()
    }

    fn element(&mut self, element: Element, depth: usize) -> Option<Size> {
        if let Some(known) = self.sizes.elements.get(&element) {
            return known.clone();
        }
        let (dtype, is_short) =
            (self.g.dtype(element.0), self.g.ty(element.0).elements() <= LONGEST_LIST);
        let found = depth.checked_sub(1).filter(|_| is_short);
        let found = found.and_then(|depth| self.worked_out(element, depth));
        // An integer that leaves its type wraps round, and a float rounds.
        let is_exact = |size: &Size| {
            size.terms().len() <= MOST_TERMS
                && size.terms().all(|(unknowns, _)| unknowns.len() <= MOST_TERMS)
                && (dtype == DType::I64 || whole_numbers(dtype).holds(self.sizes.span(size)))
        };
        let size = found.filter(is_exact).or_else(|| {
            (!dtype.is_float()).then(|| self.sizes.of_element(element, whole_numbers(dtype), None))
        });
        self.sizes.elements.insert(element, size.clone());
        size
    }

    fn worked_out(&mut self, element @ (value, at): Element, depth: usize) -> Option<Size> {
        let node = self.g.node(value).clone();
        let mut operand = |index: usize| {
            let input = node.inputs[index];
            let position =
                Layout::dense(self.g.shape(input)).broadcast(&node.ty.shape).positions().nth(at)?;
            self.element((input, position), depth)
        };
        let is_whole = !node.ty.dtype.is_float();
        Some(match &node.op {
            Op::Constant(tensor) => match tensor.scalars().nth(at)? {
                Scalar::Int(number) => number.into(),
                Scalar::Float(it) => (it.fract() == 0.0).then_some(it as i128)?.into(),
            },
            Op::Cast(DType::Bool) => {
                let x = operand(0)?;
                self.compared(element, BinaryOp::Eq, &x, true)
            }
            Op::Cast(_) => operand(0)?,
            // One that might fail has to run.
            Op::Check(check) => {
                let allowed = Span::new((*check.range.start()).into(), (*check.range.end()).into());
                let x = operand(0)?;
                let passes = allowed.holds(self.sizes.span(&x));
                if passes { x } else { self.sizes.of_element(element, allowed, None) }
            }
            Op::Unary(UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round) => operand(0)?,
            Op::Unary(UnaryOp::Neg) if is_whole => &Size::from(0) - &operand(0)?,
            Op::Unary(UnaryOp::Not) if node.ty.dtype == DType::Bool => {
                &Size::from(1) - &operand(0)?
            }
            Op::Binary(op) if is_whole || matches!(op, BinaryOp::Min | BinaryOp::Max) => {
                let (a, b) = (operand(0)?, operand(1)?);
                self.combined(element, *op, &a, &b)?
            }
            Op::Select => match operand(0)? {
                condition if !condition.varies() => {
                    operand(1 + usize::from(condition == 0.into()))?
                }
                condition if is_whole => {
                    let (a, b) = (operand(1)?, operand(2)?);
                    let span = self.sizes.span(&a).join(self.sizes.span(&b));
                    let chosen = |is: i128| self.sizes.top(if is == 0 { &b } else { &a });
                    let top = self.sizes.top(&condition).and_then(chosen);
                    if a == b { a } else { self.sizes.of_element(element, span, top) }
                }
                _ => return None,
            },
            Op::Reduce { op, .. } if is_whole && node.ty.elements() == 1 => {
                let op = match op {
                    ReduceOp::Sum => BinaryOp::Add,
                    ReduceOp::Product => BinaryOp::Mul,
                    ReduceOp::Min => BinaryOp::Min,
                    ReduceOp::Max => BinaryOp::Max,
                    _ => return None,
                };
                let mut all = self.elements_within(node.inputs[0], depth)?.into_iter();
                let first = all.next()?;
                all.try_fold(first, |a, b| self.combined(element, op, &a, &b))?
            }
            &Op::Concat(axis) => {
                let inner: usize = node.ty.shape[axis + 1..].iter().product();
                let row = node.ty.shape[axis] * inner;
                let mut column = at % row;
                let mut parts = node.inputs.iter().map(|&it| (it, self.g.shape(it)[axis] * inner));
                let (part, width) = parts.find(|&(_, width)| {
                    column.checked_sub(width).map(|rest| column = rest).is_none()
                })?;
                self.element((part, at / row * width + column), depth)?
            }
            Op::Gather { axis: 0 } if self.g.rank(node.inputs[0]) == 1 => {
                let index = self.element((node.inputs[1], at), depth)?.known()?;
                let length = self.g.shape(node.inputs[0])[0] as i128;
                self.element((node.inputs[0], index.checked_rem_euclid(length)? as usize), depth)?
            }
            op if op.is_view() => {
                let (input, dense) = (node.inputs[0], Layout::dense(self.g.shape(node.inputs[0])));
                let position = match op {
                    Op::Transpose(order) => dense.transposed(order).positions().nth(at)?,
                    Op::Broadcast(shape) => dense.broadcast(shape).positions().nth(at)?,
                    Op::Slice { starts, steps, shape } => {
                        dense.sliced(starts, steps, shape).positions().nth(at)?
                    }
                    _ => at,
                };
                self.element((input, position), depth)?
            }
            _ => return None,
        })
    }

    fn combined(&mut self, element: Element, op: BinaryOp, a: &Size, b: &Size) -> Option<Size> {
        let is_flag = self.g.dtype(element.0) == DType::Bool;
        Some(match op {
            BinaryOp::Eq | BinaryOp::Lt | BinaryOp::Le => {
                self.compared(element, op, &(b - a), false)
            }
            BinaryOp::And if is_flag => self.sizes.min(a, b),
            BinaryOp::Or if is_flag => self.sizes.max(a, b),
            _ if is_flag || a.terms().len() * b.terms().len() > MOST_TERMS => return None,
            BinaryOp::Add => a + b,
            BinaryOp::Sub => a - b,
            BinaryOp::Mul => a * b,
            BinaryOp::Min => self.sizes.min(a, b),
            BinaryOp::Max => self.sizes.max(a, b),
            _ if self.sizes.span(b).least <= 0 => return None,
            BinaryOp::Div => self.sizes.quotient(a, b),
            BinaryOp::Rem if self.sizes.span(a).least >= 0 => {
                let span = Span::new(0, self.sizes.span(b).most - 1);
                let top = self.sizes.top(a).zip(self.sizes.top(b)).map(|(a, b)| a % b);
                a.exactly_over(b)
                    .map_or_else(|| self.sizes.of_element(element, span, top), |_| 0.into())
            }
            _ => return None,
        })
    }

    /// Whether `0 op gap`, or the opposite, as 0 or 1.
    fn compared(&mut self, element: Element, op: BinaryOp, gap: &Size, is_negated: bool) -> Size {
        let holds = |gap: i128| match op {
            BinaryOp::Eq => gap == 0,
            BinaryOp::Lt => gap > 0,
            _ => gap >= 0,
        } != is_negated;
        let Span { least, most } = self.sizes.span(gap);
        let least = if self.sizes.is_at_most(&0.into(), gap) { least.max(0) } else { least };
        let outcomes =
            [least, 0.clamp(least, most.max(least)), most].map(|it| i128::from(holds(it)));
        let span = outcomes.into_iter().map(|it| Span::new(it, it)).reduce(Span::join);
        let top = self.sizes.top(gap).map(|gap| holds(gap).into());
        self.sizes.of_element(element, span.unwrap_or(Span::ANY), top)
    }
}
