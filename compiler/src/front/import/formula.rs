//! Elementwise arithmetic written as Rust expressions.

use std::cell::{OnceCell, RefCell};
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use crate::ir::{BinaryOp, DType, Graph, UnaryOp, Value};
use crate::{Error, Result};

/// Adds an expression of `operands` to the graph, as in `formula(g, [x], |[x]| x / (x.abs() + 1.0))`.
///
/// 16-bit floats are worked on as `f32`, and rounded once, to the type of the first operand.
pub(super) fn formula<const N: usize>(
    graph: &mut Graph,
    operands: [Value; N],
    expression: impl for<'a> FnOnce([Term<'a>; N]) -> Term<'a>,
) -> Result<Value> {
    let first = graph.dtype(operands[0]);
    let context = Context { graph: RefCell::new(std::mem::take(graph)), error: OnceCell::new() };
    let term = |value| Term { context: &context, value }.then(|g| widened(g, value));
    let value = expression(operands.map(term)).value;
    *graph = context.graph.into_inner();
    match context.error.into_inner() {
        Some(error) => Err(error),
        None if graph.dtype(value) == wide(first) => graph.cast(value, first),
        None => Ok(value),
    }
}

/// The type that sums and other intermediate results of this type are kept in.
pub(super) fn wide(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype.widened() }
}

/// `x`, as `f32` if it is a 16-bit float.
pub(super) fn widened(graph: &mut Graph, x: Value) -> Result<Value> {
    graph.cast(x, wide(graph.dtype(x)))
}

struct Context {
    graph: RefCell<Graph>,
    /// The first failure. The steps after it carry on with the wrong values, which are dropped.
    error: OnceCell<Error>,
}

/// A value inside a [`formula`].
#[derive(Clone, Copy)]
pub(super) struct Term<'a> {
    context: &'a Context,
    value: Value,
}

/// A term, or a number that takes the type of the term beside it.
pub(super) trait Operand: Copy {
    fn beside(self, graph: &mut Graph, other: Value) -> Value;
}

impl Operand for Term<'_> {
    fn beside(self, _: &mut Graph, _: Value) -> Value {
        self.value
    }
}

impl Operand for f64 {
    fn beside(self, graph: &mut Graph, other: Value) -> Value {
        graph.scalar_like(other, self)
    }
}

macro_rules! methods {
    ($($unary:ident: $unary_op:ident),*; $($binary:ident: $binary_op:ident),*) => {
        $(pub fn $unary(self) -> Self {
            self.unary(UnaryOp::$unary_op)
        })*
        $(pub fn $binary(self, other: impl Operand) -> Self {
            self.binary(BinaryOp::$binary_op, other)
        })*
    };
}

impl Term<'_> {
    fn then(self, step: impl FnOnce(&mut Graph) -> Result<Value>) -> Self {
        let value = step(&mut self.context.graph.borrow_mut()).unwrap_or_else(|error| {
            self.context.error.get_or_init(|| error);
            self.value
        });
        Self { value, ..self }
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        self.then(|g| g.unary(op, self.value))
    }

    pub fn binary(self, op: BinaryOp, other: impl Operand) -> Self {
        self.then(|g| {
            let other = other.beside(g, self.value);
            g.binary(op, self.value, other)
        })
    }

    /// What `step` adds to the graph for this term and another.
    pub fn with(
        self,
        other: Self,
        step: impl FnOnce(&mut Graph, Value, Value) -> Result<Value>,
    ) -> Self {
        self.then(|g| step(g, self.value, other.value))
    }

    pub fn value(self) -> Value {
        self.value
    }

    /// A number of this term's type.
    pub fn number(self, number: f64) -> Self {
        self.then(|g| Ok(g.scalar_like(self.value, number)))
    }

    methods! {
        abs: Abs, floor: Floor, round: Round, sqrt: Sqrt, exp: Exp, expm1: Expm1, log: Log,
        log1p: Log1p, tanh: Tanh, sigmoid: Sigmoid;
        rem: Rem, pow: Pow, min: Min, max: Max, eq: Eq, lt: Lt, le: Le
    }

    pub fn gt(self, number: f64) -> Self {
        self.number(number).lt(self)
    }

    pub fn ge(self, number: f64) -> Self {
        self.number(number).le(self)
    }

    pub fn clamp(self, low: f64, high: f64) -> Self {
        self.max(low).min(high)
    }

    pub fn cast(self, dtype: DType) -> Self {
        self.then(|g| g.cast(self.value, dtype))
    }

    /// This term where `condition` holds, and `otherwise` elsewhere.
    pub fn when(self, condition: Self, otherwise: impl Operand) -> Self {
        self.then(|g| {
            let otherwise = otherwise.beside(g, self.value);
            g.select(condition.value, self.value, otherwise)
        })
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<T: Operand> $trait<T> for Term<'_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }

        impl<'a> $trait<Term<'a>> for f64 {
            type Output = Term<'a>;

            fn $method(self, other: Term<'a>) -> Term<'a> {
                other.number(self).binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or);

impl Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

impl Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}
