//! Elementwise operators.

use super::erfc::erfc;
use super::{Call, Single};
use crate::error::bail;
use crate::import::formula::formula;
use crate::import::tensorflow::tensor;
use crate::ir::{BinaryOp, Graph, UnaryOp, Value};
use crate::{Error, Result};

macro_rules! unary {
    ($op:ident) => {
        |graph, call| graph.unary(UnaryOp::$op, operand(call)?)
    };
}

macro_rules! binary {
    ($op:ident) => {
        |graph, call| call.operands().and_then(|[a, b]| graph.binary(BinaryOp::$op, a, b))
    };
    (swapped $op:ident) => {
        |graph, call| call.operands().and_then(|[a, b]| graph.binary(BinaryOp::$op, b, a))
    };
}

pub const OPERATORS: &[(&str, Single)] = &[
    ("Abs", unary!(Abs)),
    ("Acos", unary!(Acos)),
    ("Add", binary!(Add)),
    ("AddN", add_all),
    ("AddV2", binary!(Add)),
    ("Asin", unary!(Asin)),
    ("Atan", unary!(Atan)),
    ("Cast", cast),
    ("Ceil", unary!(Ceil)),
    ("ClipByValue", clip),
    ("Cos", unary!(Cos)),
    ("Div", binary!(Div)),
    ("DivNoNan", divide_or_zero),
    ("Elu", |graph, call| graph.elu(operand(call)?, 1.0)),
    ("Equal", binary!(Eq)),
    ("Erf", unary!(Erf)),
    ("Erfc", |graph, call| erfc(graph, operand(call)?)),
    ("Exp", unary!(Exp)),
    ("Expm1", unary!(Expm1)),
    ("Floor", unary!(Floor)),
    ("FloorDiv", floor_divide),
    ("FloorMod", floor_remainder),
    ("Greater", binary!(swapped Lt)),
    ("GreaterEqual", binary!(swapped Le)),
    ("Inv", |graph, call| reciprocal(graph, operand(call)?)),
    ("IsFinite", |graph, call| is_finite(graph, operand(call)?)),
    ("IsInf", |graph, call| formula(graph, call.operands()?, |[x]| x.abs().eq(f64::INFINITY))),
    ("IsNan", |graph, call| not_equal(graph, [operand(call)?; 2])),
    ("LeakyRelu", leaky_relu),
    ("Less", binary!(Lt)),
    ("LessEqual", binary!(Le)),
    ("Log", unary!(Log)),
    ("Log1p", unary!(Log1p)),
    ("LogicalAnd", binary!(And)),
    ("LogicalNot", unary!(Not)),
    ("LogicalOr", binary!(Or)),
    ("Maximum", binary!(Max)),
    ("Minimum", binary!(Min)),
    ("Mul", binary!(Mul)),
    ("Neg", unary!(Neg)),
    ("NotEqual", |graph, call| not_equal(graph, call.operands()?)),
    ("Pow", binary!(Pow)),
    ("RealDiv", binary!(Div)),
    ("Reciprocal", |graph, call| reciprocal(graph, operand(call)?)),
    ("Relu", |graph, call| graph.relu(operand(call)?)),
    ("Relu6", |graph, call| graph.clamp(operand(call)?, 0, 6)),
    ("Rint", unary!(Round)),
    ("Round", unary!(Round)),
    ("Rsqrt", reciprocal_root),
    ("Select", select_rows),
    ("SelectV2", |graph, call| call.operands().and_then(|[c, a, b]| graph.select(c, a, b))),
    ("Selu", selu),
    ("Sigmoid", unary!(Sigmoid)),
    ("Sign", unary!(Sign)),
    ("Sin", unary!(Sin)),
    ("Softplus", |graph, call| graph.softplus(operand(call)?)),
    ("Softsign", softsign),
    ("Sqrt", unary!(Sqrt)),
    ("Square", |graph, call| graph.mul(operand(call)?, operand(call)?)),
    ("SquaredDifference", squared_difference),
    ("Sub", binary!(Sub)),
    ("Tan", unary!(Tan)),
    ("Tanh", unary!(Tanh)),
];

/// The only operand.
pub fn operand(call: &Call) -> Result<Value> {
    call.operands().map(|[x]| x)
}

fn add_all(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let (first, rest) = call.inputs.split_first().ok_or_else(|| Error::new("it has no inputs"))?;
    rest.iter().try_fold(*first, |sum, &x| graph.add(sum, x))
}

fn cast(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let (x, to) = (operand(call)?, tensor::dtype(call.required("DstT", |it| it.dtype)?)?);
    if call.flag("Truncate", false) && to.is_float() && to.size() < graph.dtype(x).size() {
        bail!("a cast that truncates in place of rounding is not supported");
    }
    graph.cast(x, to)
}

fn clip(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [x, low, high] = call.operands()?;
    let capped = graph.minimum(x, high)?;
    graph.maximum(capped, low)
}

fn divide_or_zero(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [a, b] = call.operands()?;
    let zero = graph.scalar_like(b, 0);
    let (by_zero, quotient) = (graph.equal(b, zero)?, graph.div(a, b)?);
    graph.select(by_zero, zero, quotient)
}

fn floor_divide(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [a, b] = call.operands()?;
    let quotient = graph.div(a, b)?;
    if graph.dtype(a).is_float() {
        return graph.unary(UnaryOp::Floor, quotient);
    }
    let (_, rounded_up) = truncated_remainder(graph, a, b)?;
    let lower = graph.binary_scalar(BinaryOp::Sub, quotient, 1)?;
    graph.select(rounded_up, lower, quotient)
}

fn floor_remainder(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [a, b] = call.operands()?;
    let (remainder, rounded_up) = truncated_remainder(graph, a, b)?;
    let shifted = graph.add(remainder, b)?;
    graph.select(rounded_up, shifted, remainder)
}

/// The remainder of a division toward zero, and where that division rounds up.
fn truncated_remainder(graph: &mut Graph, a: Value, b: Value) -> Result<(Value, Value)> {
    let remainder = graph.binary(BinaryOp::Rem, a, b)?;
    let zero = graph.scalar_like(b, 0);
    let negative = [graph.less(remainder, zero)?, graph.less(b, zero)?];
    let signs_differ = graph.binary(BinaryOp::Xor, negative[0], negative[1])?;
    let inexact = not_equal(graph, [remainder, zero])?;
    Ok((remainder, graph.binary(BinaryOp::And, signs_differ, inexact)?))
}

pub fn is_finite(graph: &mut Graph, x: Value) -> Result<Value> {
    formula(graph, [x], |[x]| x.abs().lt(f64::INFINITY))
}

fn leaky_relu(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let x = operand(call)?;
    let slope = graph.scalar_like(x, call.float("alpha", 0.2));
    graph.leaky_relu(x, slope)
}

fn not_equal(graph: &mut Graph, [a, b]: [Value; 2]) -> Result<Value> {
    let equal = graph.equal(a, b)?;
    graph.unary(UnaryOp::Not, equal)
}

fn reciprocal(graph: &mut Graph, x: Value) -> Result<Value> {
    let one = graph.scalar_like(x, 1);
    graph.div(one, x)
}

fn reciprocal_root(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let root = graph.unary(UnaryOp::Sqrt, operand(call)?)?;
    reciprocal(graph, root)
}

/// The first `Select`, in which a vector of conditions chooses along the first axis.
fn select_rows(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [condition, if_true, if_false] = call.operands()?;
    let mut shape = graph.shape(condition).to_vec();
    shape.resize(shape.len().max(graph.rank(if_true)), 1);
    let condition = graph.reshape(condition, &shape)?;
    graph.select(condition, if_true, if_false)
}

fn selu(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let curve = graph.elu(operand(call)?, 1.673_263_242_354_377_2)?;
    graph.binary_scalar(BinaryOp::Mul, curve, 1.050_700_987_355_480_5)
}

fn softsign(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let x = operand(call)?;
    let magnitude = graph.unary(UnaryOp::Abs, x)?;
    let divisor = graph.binary_scalar(BinaryOp::Add, magnitude, 1)?;
    graph.div(x, divisor)
}

fn squared_difference(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [a, b] = call.operands()?;
    let difference = graph.sub(a, b)?;
    graph.mul(difference, difference)
}
