//! Activations, and other functions of each element.

use super::{Call, Operation};
use crate::declared::interpreter::{Flow, Operator};
use crate::declared::problems::{refusal, unknown};
use crate::declared::value::Val;
use crate::error::ensure;
use crate::ir::UnaryOp::{self, *};
use crate::ir::{BinaryOp, Graph};

pub(super) const OPERATIONS: &[Operation] = &[
    Operation("relu", "x", |call| call.map(Graph::relu)),
    Operation("relu6", "x", |call| call.map(|graph, x| graph.clamp(x, 0, 6))),
    Operation("leaky_relu", "x slope|negative_slope", leaky_relu),
    Operation("elu", "x alpha", |call| {
        let alpha = call.or("alpha", 1.0)?;
        call.map_floats(|graph, x| graph.elu(x, alpha))
    }),
    Operation("selu", "x", selu),
    Operation("gelu", "x approximate", gelu),
    Operation("silu|swish", "x", |call| call.map_floats(Graph::silu)),
    Operation("mish", "x", |call| call.map_floats(Graph::mish)),
    Operation("softplus", "x", |call| call.map_floats(Graph::softplus)),
    Operation("hardsigmoid|hard_sigmoid", "x", |call| {
        call.map_floats(|graph, x| graph.hard_sigmoid(x, 1.0 / 6.0, 0.5))
    }),
    Operation("hardswish|hard_swish", "x", |call| call.map_floats(Graph::hard_swish)),
    Operation("hardtanh", "x min|min_val max|max_val", |call| {
        let (low, high) = (call.or("min", -1.0)?, call.or("max", 1.0)?);
        call.map_floats(|graph, x| graph.clamp(x, low, high))
    }),
    Operation("glu", "x axis|dim", glu),
    Operation("sigmoid", "x", |call| unary(call, Sigmoid)),
    Operation("tanh", "x", |call| unary(call, Tanh)),
    Operation("erf", "x", |call| unary(call, Erf)),
    Operation("exp", "x", |call| unary(call, Exp)),
    Operation("expm1", "x", |call| unary(call, Expm1)),
    Operation("log|ln", "x", |call| unary(call, Log)),
    Operation("log1p", "x", |call| unary(call, Log1p)),
    Operation("sqrt", "x", |call| unary(call, Sqrt)),
    Operation("sin", "x", |call| unary(call, Sin)),
    Operation("cos", "x", |call| unary(call, Cos)),
    Operation("tan", "x", |call| unary(call, Tan)),
    Operation("asin", "x", |call| unary(call, Asin)),
    Operation("acos", "x", |call| unary(call, Acos)),
    Operation("atan", "x", |call| unary(call, Atan)),
    Operation("abs", "x", |call| unary(call, Abs)),
    Operation("sign", "x", |call| unary(call, Sign)),
    Operation("floor", "x", |call| unary(call, Floor)),
    Operation("ceil", "x", |call| unary(call, Ceil)),
    Operation("round", "x", |call| unary(call, Round)),
    Operation("square", "x", |call| call.map(|graph, x| graph.mul(x, x))),
    Operation("reciprocal|recip", "x", |call| reciprocal(call, None)),
    Operation("rsqrt", "x", |call| reciprocal(call, Some(Sqrt))),
    Operation("pow|powf|powi", "x other|exponent", |call| binary(call, BinaryOp::Pow)),
    Operation("minimum", "x other", |call| binary(call, BinaryOp::Min)),
    Operation("maximum", "x other", |call| binary(call, BinaryOp::Max)),
    Operation("clamp|clip", "x min max", clamp),
    Operation("select", "condition a b", select),
    Operation("masked_fill", "x mask value", |call| {
        let (x, mask) = (call.x()?, call.get("mask")?);
        let value = call.like("value", x)?;
        call.give(|graph| graph.select(mask, value, x))
    }),
    Operation("to|cast", "x dtype", |call| {
        let dtype = call.get("dtype")?;
        call.map(|graph, x| graph.cast(x, dtype))
    }),
    Operation("dropout", "x p", |call| call.x().map(Val::Tensor)),
];

fn unary(call: &mut Call, op: UnaryOp) -> Flow<Val> {
    call.map(|graph, x| graph.unary(op, x))
}

fn binary(call: &mut Call, op: BinaryOp) -> Flow<Val> {
    let (a, b) = (call.located("x")?, call.located("other")?);
    call.interpreter.apply(call.callee, Operator::Plain(op), a, b)
}

fn leaky_relu(call: &mut Call) -> Flow<Val> {
    let slope = call.or("slope", 0.01)?;
    call.map_floats(|graph, x| {
        let slope = graph.scalar_like(x, slope);
        graph.leaky_relu(x, slope)
    })
}

fn selu(call: &mut Call) -> Flow<Val> {
    const ALPHA: f64 = 1.673_263_242_354_377_2;
    const SCALE: f64 = 1.050_700_987_355_480_5;
    call.map_floats(|graph, x| {
        let y = graph.elu(x, ALPHA)?;
        graph.binary_scalar(BinaryOp::Mul, y, SCALE)
    })
}

fn gelu(call: &mut Call) -> Flow<Val> {
    match call.or("approximate", "none".to_owned())?.as_str() {
        "none" => unary(call, Gelu),
        "tanh" => unary(call, GeluTanh),
        other => {
            let message = format!("there is no approximation `{other}`");
            Err(call.reject("approximate", unknown(message, other, &["none", "tanh"])))
        }
    }
}

fn glu(call: &mut Call) -> Flow<Val> {
    let (x, axis) = (call.x()?, call.or("axis", -1)?);
    let size = call.size(x, axis)?;
    call.give(|graph| {
        ensure!(size % 2 == 0, "`glu` cannot halve an axis of {size}");
        let value = graph.narrow(x, axis, 0..size / 2)?;
        let gate = graph.narrow(x, axis, size / 2..size)?;
        let gate = graph.unary(Sigmoid, gate)?;
        graph.mul(value, gate)
    })
}

fn reciprocal(call: &mut Call, of: Option<UnaryOp>) -> Flow<Val> {
    call.map_floats(|graph, x| {
        let (one, x) = (graph.scalar_like(x, 1), of.map_or(Ok(x), |op| graph.unary(op, x))?);
        graph.div(one, x)
    })
}

fn clamp(call: &mut Call) -> Flow<Val> {
    let mut x = call.get("x")?;
    if call.argument("min").or(call.argument("max")).is_none() {
        return Err(
            call.reject("min", refusal("`clamp` has no bound", "give `min`, `max` or both"))
        );
    }
    for (name, op) in [("min", BinaryOp::Max), ("max", BinaryOp::Min)] {
        if let Some(bound) = call.optional(name)? {
            let (value, bound) = ((call.at("x"), x), (call.at(name), bound));
            x = call.interpreter.apply(call.callee, Operator::Plain(op), value, bound)?;
        }
    }
    Ok(x)
}

fn select(call: &mut Call) -> Flow<Val> {
    let (condition, a, b) = (call.get("condition")?, call.located("a")?, call.located("b")?);
    let (a, b) = call.interpreter.pair(a, b)?;
    call.give(|graph| graph.select(condition, a, b))
}
