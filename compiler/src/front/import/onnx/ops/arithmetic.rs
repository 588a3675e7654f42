//! Elementwise arithmetic and logic.

use std::f64::consts::LN_2;

use super::Operator::{self, Pointwise};
use crate::Result;
use crate::error::ensure;
use crate::import::formula::{Term, formula, wide, widened};
use crate::import::onnx::node::{Item, Node};
use crate::ir::{BinaryOp, DType, Graph, UnaryOp, Value};

pub(super) fn find(name: &str) -> Option<Operator> {
    macro_rules! unary {
        ($op:ident) => {
            |g, node| g.unary(UnaryOp::$op, node.input(0)?)
        };
        (|$x:ident| $expression:expr) => {
            |g, node| formula(g, node.inputs()?, |[$x]| $expression)
        };
    }
    macro_rules! binary {
        ($op:ident) => {
            |g, node| pair(g, node).and_then(|[a, b]| g.binary(BinaryOp::$op, a, b))
        };
    }
    Some(Pointwise(match name {
        "Add" => binary!(Add),
        "Sub" => binary!(Sub),
        "Mul" => binary!(Mul),
        "Div" => binary!(Div),
        "And" | "BitwiseAnd" => binary!(And),
        "Or" | "BitwiseOr" => binary!(Or),
        "Xor" | "BitwiseXor" => binary!(Xor),
        "Equal" => binary!(Eq),
        "Less" => binary!(Lt),
        "LessOrEqual" => binary!(Le),
        "Greater" => |g, node| pair(g, node).and_then(|[a, b]| g.less(b, a)),
        "GreaterOrEqual" => |g, node| pair(g, node).and_then(|[a, b]| g.less_or_equal(b, a)),
        "Pow" => power,
        "Mod" => modulo,
        "BitShift" => shift,
        "Sum" => |g, node| fold(g, node, BinaryOp::Add),
        "Min" => |g, node| fold(g, node, BinaryOp::Min),
        "Max" => |g, node| fold(g, node, BinaryOp::Max),
        "Mean" => mean,
        "Where" => |g, node| g.select(node.input(0)?, node.input(1)?, node.input(2)?),
        "Neg" => unary!(Neg),
        "Abs" => unary!(Abs),
        "Sign" => unary!(Sign),
        "Not" | "BitwiseNot" => unary!(Not),
        "Floor" => unary!(Floor),
        "Ceil" => unary!(Ceil),
        "Round" => unary!(Round),
        "Sqrt" => unary!(Sqrt),
        "Exp" => unary!(Exp),
        "Log" => unary!(Log),
        "Sin" => unary!(Sin),
        "Cos" => unary!(Cos),
        "Tan" => unary!(Tan),
        "Asin" => unary!(Asin),
        "Acos" => unary!(Acos),
        "Atan" => unary!(Atan),
        "Erf" => unary!(Erf),
        "Reciprocal" => unary!(|x| 1.0 / x),
        "Sinh" => unary!(|x| {
            let near = (x.expm1() - (-x).expm1()) * 0.5;
            (half_exp(x.abs()) * x.unary(UnaryOp::Sign)).when(x.abs().gt(40.0), near)
        }),
        "Cosh" => unary!(|x| half_exp(x) + half_exp(-x)),
        "Asinh" => unary!(|x| {
            let size = x.abs();
            let near = (size + size * size / ((size * size + 1.0).sqrt() + 1.0)).log1p();
            // The square of a large number would overflow.
            (size.log() + LN_2).when(size.gt(1e9), near) * x.unary(UnaryOp::Sign)
        }),
        "Acosh" => unary!(|x| {
            let near = (x - 1.0 + (x - 1.0).sqrt() * (x + 1.0).sqrt()).log1p();
            (x.log() + LN_2).when(x.gt(1e9), near)
        }),
        "Atanh" => unary!(|x| (x.log1p() - (-x).log1p()) * 0.5),
        "IsNaN" => unary!(|x| !x.eq(x)),
        "IsInf" => is_infinite,
        "Identity" => return Some(Operator::Items(identity)),
        _ => return None,
    }))
}

/// `exp(x) / 2`, which is finite for a little longer than `exp(x)`.
fn half_exp(x: Term) -> Term {
    let root = (x * 0.5).exp();
    root * 0.5 * root
}

fn identity(_: &mut Graph, node: &Node) -> Result<Vec<Item>> {
    ensure!(node.operands.len() == 1, "it takes one operand");
    Ok(vec![node.item(0).clone()])
}

/// Two operands. Before opset 7, the second may line up with any axis of the first.
fn pair(g: &mut Graph, node: &Node) -> Result<[Value; 2]> {
    let [a, b] = node.inputs()?;
    if node.opset >= 7 {
        return Ok([a, b]);
    }
    let (Some(axis), true) = (node.attribute("axis")?, node.get("broadcast", false)?) else {
        return Ok([a, b]);
    };
    let mut shape = g.shape(b).to_vec();
    shape.resize(shape.len().max(g.rank(a) - g.axis(a, axis)?), 1);
    Ok([a, g.reshape(b, &shape)?])
}

fn fold(g: &mut Graph, node: &Node, op: BinaryOp) -> Result<Value> {
    node.inputs_from(1)?.into_iter().try_fold(node.input(0)?, |total, x| g.binary(op, total, x))
}

/// A sum of 16-bit floats may overflow where their mean does not.
fn mean(g: &mut Graph, node: &Node) -> Result<Value> {
    let mut sum = widened(g, node.input(0)?)?;
    for x in node.inputs_from(1)? {
        sum = widened(g, x).and_then(|x| g.add(sum, x))?;
    }
    let mean = g.binary_scalar(BinaryOp::Div, sum, node.operands.len())?;
    g.cast(mean, g.dtype(node.input(0)?))
}

/// The exponent may be of any type, and the result has the base's.
fn power(g: &mut Graph, node: &Node) -> Result<Value> {
    let [base, exponent] = pair(g, node)?;
    let (result, other) = (g.dtype(base), g.dtype(exponent));
    let common = match (result.is_float(), other.is_float()) {
        _ if result == other => result,
        // An `f32` would round a large exponent, and lose whether it is odd.
        (true, _) if other.size() >= 4 && other != DType::F32 && !fits_f32(g, exponent) => {
            DType::F64
        }
        (true, _) => wide(result),
        (false, true) => DType::F64,
        (false, false) => DType::I64,
    };
    let (base, exponent) = (g.cast(base, common)?, g.cast(exponent, common)?);
    let power = g.binary(BinaryOp::Pow, base, exponent)?;
    g.cast(power, result)
}

fn fits_f32(g: &Graph, x: Value) -> bool {
    let is_exact = |number: f64| f64::from(number as f32) == number;
    g.constant_of(x)
        .is_some_and(|known| known.unbroadcast().scalars().all(|it| is_exact(it.to_f64())))
}

fn modulo(g: &mut Graph, node: &Node) -> Result<Value> {
    let [a, b] = node.inputs()?;
    if node.get("fmod", false)? {
        return g.binary(BinaryOp::Rem, a, b);
    }
    // The result has the sign of the divisor.
    let has_signed_zero = g.dtype(a).is_float();
    formula(g, [a, b], |[a, b]| {
        let rest = a.rem(b);
        let rest = (rest + b).when(rest.lt(0.0) & b.gt(0.0) | rest.gt(0.0) & b.lt(0.0), rest);
        if has_signed_zero { (-rest.abs()).when(b.lt(0.0), rest.abs()) } else { rest }
    })
}

fn shift(g: &mut Graph, node: &Node) -> Result<Value> {
    node.require::<&str>("direction")?;
    let op = node.choice("direction", &[("LEFT", BinaryOp::Shl), ("RIGHT", BinaryOp::Shr)])?;
    g.binary(op, node.input(0)?, node.input(1)?)
}

fn is_infinite(g: &mut Graph, node: &Node) -> Result<Value> {
    let (negative, positive) =
        (node.get("detect_negative", true)?, node.get("detect_positive", true)?);
    // Nothing equals NaN.
    let sought = |wanted: bool, infinity: f64| if wanted { infinity } else { f64::NAN };
    formula(g, node.inputs()?, |[x]| {
        x.eq(sought(negative, f64::NEG_INFINITY)) | x.eq(sought(positive, f64::INFINITY))
    })
}
