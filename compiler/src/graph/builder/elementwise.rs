//! Arithmetic and activations.

use crate::Result;
use crate::error::ensure;
use crate::ir::{BinaryOp, DType, Graph, Op, Scalar, Tensor, UnaryOp, Value};

macro_rules! binary_methods {
    ($($(#[$doc:meta])* $name:ident => $op:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(&mut self, a: Value, b: Value) -> Result<Value> {
            self.binary(BinaryOp::$op, a, b)
        }
    )*};
}

impl Graph {
    /// A constant with no dimensions.
    pub fn scalar(&mut self, dtype: DType, value: impl Into<Scalar>) -> Value {
        self.constant(Tensor::splat(dtype, &[], value))
    }

    /// A constant with no dimensions and the element type of `like`.
    pub fn scalar_like(&mut self, like: Value, value: impl Into<Scalar>) -> Value {
        self.scalar(self.dtype(like), value)
    }

    /// A constant with one value everywhere.
    pub fn full(
        &mut self,
        dtype: DType,
        shape: &[usize],
        value: impl Into<Scalar>,
    ) -> Result<Value> {
        let value = self.scalar(dtype, value);
        self.broadcast(value, shape)
    }

    /// A function of each element.
    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Result<Value> {
        self.push(Op::Unary(op), &[x])
    }

    /// A function of each pair of elements, after broadcasting.
    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Result<Value> {
        let (left, right) = (self.shape(a), self.shape(b));
        let mut pairs = left.iter().rev().zip(right.iter().rev());
        ensure!(
            pairs.all(|(&a, &b)| a == b || a == 1 || b == 1),
            "cannot {} {left:?} and {right:?}",
            verb(op)
        );
        self.elementwise(Op::Binary(op), &[a, b])
    }

    /// [`Self::binary`] with a number on the right.
    pub fn binary_scalar(&mut self, op: BinaryOp, a: Value, b: impl Into<Scalar>) -> Result<Value> {
        let b = self.scalar_like(a, b);
        self.binary(op, a, b)
    }

    binary_methods! {
        /// `a + b`.
        add => Add,
        /// `a - b`.
        sub => Sub,
        /// `a * b`.
        mul => Mul,
        /// `a / b`.
        div => Div,
        /// The lesser of each pair.
        minimum => Min,
        /// The greater of each pair.
        maximum => Max,
        /// `a == b`.
        equal => Eq,
        /// `a < b`.
        less => Lt,
        /// `a <= b`.
        less_or_equal => Le,
    }

    /// `if_true` where `condition` holds, and `if_false` elsewhere.
    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Result<Value> {
        self.elementwise(Op::Select, &[condition, if_true, if_false])
    }

    /// Converts each element.
    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        if self.dtype(x) == dtype { Ok(x) } else { self.push(Op::Cast(dtype), &[x]) }
    }

    /// Pushes an elementwise operation once its operands have one rank.
    fn elementwise(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        let rank = operands.iter().map(|&x| self.rank(x)).max().unwrap_or(0);
        let operands = operands.iter().map(|&x| self.with_rank(x, rank));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        self.push(op, &operands)
    }

    /// `max(x, 0)`.
    pub fn relu(&mut self, x: Value) -> Result<Value> {
        self.binary_scalar(BinaryOp::Max, x, 0)
    }

    /// `min(max(x, low), high)`.
    pub fn clamp(
        &mut self,
        x: Value,
        low: impl Into<Scalar>,
        high: impl Into<Scalar>,
    ) -> Result<Value> {
        let x = self.binary_scalar(BinaryOp::Max, x, low)?;
        self.binary_scalar(BinaryOp::Min, x, high)
    }

    /// `scale * x + shift`.
    pub fn affine(&mut self, x: Value, scale: f64, shift: f64) -> Result<Value> {
        let x = self.binary_scalar(BinaryOp::Mul, x, scale)?;
        self.binary_scalar(BinaryOp::Add, x, shift)
    }

    /// `negative` where `x < 0`, and `x` elsewhere.
    fn below_zero(&mut self, x: Value, negative: Value) -> Result<Value> {
        let is_negative = self.binary_scalar(BinaryOp::Lt, x, 0)?;
        self.select(is_negative, negative, x)
    }

    /// `slope * x` below zero, and `x` elsewhere.
    pub fn leaky_relu(&mut self, x: Value, slope: Value) -> Result<Value> {
        let scaled = self.mul(x, slope)?;
        self.below_zero(x, scaled)
    }

    /// `alpha * (exp(x) - 1)` below zero, and `x` elsewhere.
    pub fn elu(&mut self, x: Value, alpha: f64) -> Result<Value> {
        let curve = self.unary(UnaryOp::Expm1, x)?;
        let curve = self.binary_scalar(BinaryOp::Mul, curve, alpha)?;
        self.below_zero(x, curve)
    }

    /// `x * sigmoid(x)`.
    pub fn silu(&mut self, x: Value) -> Result<Value> {
        let gate = self.unary(UnaryOp::Sigmoid, x)?;
        self.mul(x, gate)
    }

    /// `clamp(alpha * x + beta, 0, 1)`.
    pub fn hard_sigmoid(&mut self, x: Value, alpha: f64, beta: f64) -> Result<Value> {
        let line = self.affine(x, alpha, beta)?;
        self.clamp(line, 0, 1)
    }

    /// `x * clamp(x / 6 + 1 / 2, 0, 1)`.
    pub fn hard_swish(&mut self, x: Value) -> Result<Value> {
        let gate = self.hard_sigmoid(x, 1.0 / 6.0, 0.5)?;
        self.mul(x, gate)
    }

    /// `log(1 + exp(x))`, without overflow.
    pub fn softplus(&mut self, x: Value) -> Result<Value> {
        use UnaryOp::{Abs, Exp, Log1p, Neg};
        let bend = [Abs, Neg, Exp, Log1p].into_iter().try_fold(x, |y, op| self.unary(op, y))?;
        let ramp = self.relu(x)?;
        self.add(ramp, bend)
    }

    /// `x * tanh(softplus(x))`.
    pub fn mish(&mut self, x: Value) -> Result<Value> {
        let soft = self.softplus(x)?;
        let gate = self.unary(UnaryOp::Tanh, soft)?;
        self.mul(x, gate)
    }
}

fn verb(op: BinaryOp) -> &'static str {
    match op {
        BinaryOp::Add => "add",
        BinaryOp::Sub => "subtract",
        BinaryOp::Mul => "multiply",
        BinaryOp::Div | BinaryOp::Rem => "divide",
        BinaryOp::Min | BinaryOp::Max | BinaryOp::Eq | BinaryOp::Lt | BinaryOp::Le => "compare",
        _ => "combine",
    }
}
