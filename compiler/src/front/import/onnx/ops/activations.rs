//! Activation functions, and dropout, which does nothing in inference.

use super::Operator::{self, Many, One, Pointwise};
use crate::import::formula::formula;
use crate::import::onnx::node::Node;
use crate::ir::{BinaryOp, DType, Graph, Scalar, UnaryOp, Value};
use crate::{Error, Result};

/// An activation, with its parameters if it has any. Recurrent and fused operators name them too.
#[derive(Clone, Copy)]
pub(super) struct Activation {
    apply: fn(&mut Graph, Value, f64, f64) -> Result<Value>,
    /// The defaults of `alpha` and `beta`, for as many of them as it takes.
    pub defaults: &'static [f64],
}

impl Activation {
    /// The activation of this name, in any case.
    pub fn named(name: &str) -> Option<Self> {
        let new = |defaults, apply| Some(Self { apply, defaults });
        match name.to_ascii_lowercase().as_str() {
            "relu" => new(&[], |g, x, _, _| g.relu(x)),
            "tanh" => new(&[], |g, x, _, _| g.unary(UnaryOp::Tanh, x)),
            "sigmoid" => new(&[], |g, x, _, _| g.unary(UnaryOp::Sigmoid, x)),
            "softplus" => new(&[], |g, x, _, _| g.softplus(x)),
            "softsign" => new(&[], |g, x, _, _| formula(g, [x], |[x]| x / (x.abs() + 1.0))),
            "hardswish" => new(&[], |g, x, _, _| g.hard_swish(x)),
            "mish" => new(&[], |g, x, _, _| g.mish(x)),
            "elu" => new(&[1.0], |g, x, alpha, _| g.elu(x, alpha)),
            "leakyrelu" => new(&[0.01], |g, x, alpha, _| {
                let slope = g.scalar_like(x, alpha);
                g.leaky_relu(x, slope)
            }),
            "thresholdedrelu" => {
                new(&[1.0], |g, x, alpha, _| formula(g, [x], |[x]| x.when(x.gt(alpha), 0.0)))
            }
            "hardsigmoid" => new(&[0.2, 0.5], Graph::hard_sigmoid),
            "affine" => new(&[1.0, 0.0], Graph::affine),
            "scaledtanh" => new(&[1.0, 1.0], |g, x, alpha, beta| {
                formula(g, [x], |[x]| (x * beta).tanh() * alpha)
            }),
            _ => None,
        }
    }

    /// Applies it, with the defaults of the parameters that are not `given`.
    pub fn apply(self, g: &mut Graph, x: Value, given: [Option<f64>; 2]) -> Result<Value> {
        let parameter = |at: usize| given[at].or(self.defaults.get(at).copied()).unwrap_or(0.0);
        (self.apply)(g, x, parameter(0), parameter(1))
    }
}

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(Pointwise(match name {
        "Relu" | "Tanh" | "Sigmoid" | "Softplus" | "Softsign" | "HardSwish" | "Mish" | "Elu"
        | "LeakyRelu" | "ThresholdedRelu" | "HardSigmoid" | "Affine" | "ScaledTanh" => |g, node| {
            let activation = Activation::named(&node.proto.op_type).expect("it is listed above");
            let mut given = [None; 2];
            for (at, name) in ["alpha", "beta"][..activation.defaults.len()].iter().enumerate() {
                given[at] = node.attribute(name)?;
            }
            activation.apply(g, node.input(0)?, given)
        },
        "Gelu" => |g, node| {
            let curves = [("none", UnaryOp::Gelu), ("tanh", UnaryOp::GeluTanh)];
            g.unary(node.choice("approximate", &curves)?, node.input(0)?)
        },
        "Selu" => {
            |g, node| selu(g, node.input(0)?, node.attribute("alpha")?, node.attribute("gamma")?)
        }
        "Celu" => |g, node| {
            let alpha = node.get("alpha", 1.0)?;
            formula(g, node.inputs()?, |[x]| x.max(0.0) + ((x / alpha).expm1() * alpha).min(0.0))
        },
        "Swish" => |g, node| swish(g, node.input(0)?, node.get("alpha", 1.0)?),
        "SwiGLU" => |g, node| {
            let [gate, x] = node.inputs()?;
            swish(g, gate, node.get("alpha", 1.0)?).and_then(|gate| g.mul(gate, x))
        },
        "Shrink" => shrink,
        "Clip" => clip,
        "PRelu" => return Some(One(parametric_relu)),
        "Dropout" => return Some(Many(dropout)),
        _ => return None,
    }))
}

pub(super) fn selu(
    g: &mut Graph,
    x: Value,
    alpha: Option<f64>,
    gamma: Option<f64>,
) -> Result<Value> {
    let curve = g.elu(x, alpha.unwrap_or(1.673_263_242_354_377))?;
    g.binary_scalar(BinaryOp::Mul, curve, gamma.unwrap_or(1.050_700_987_355_48))
}

pub(super) fn swish(g: &mut Graph, x: Value, alpha: f64) -> Result<Value> {
    if alpha == 1.0 { g.silu(x) } else { formula(g, [x], |[x]| x * (x * alpha).sigmoid()) }
}

fn shrink(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, bias, limit) = (node.input(0)?, node.get("bias", 0.0)?, node.get("lambd", 0.5)?);
    let real = if g.dtype(x).is_float() { x } else { g.cast(x, DType::F64)? };
    let y =
        formula(g, [real], |[x]| (x + bias).when(x.lt(-limit), (x - bias).when(x.gt(limit), 0.0)))?;
    g.cast(y, g.dtype(x))
}

fn clip(g: &mut Graph, node: &Node) -> Result<Value> {
    let mut x = node.input(0)?;
    for (op, name, index) in [(BinaryOp::Max, "min", 1), (BinaryOp::Min, "max", 2)] {
        if let Some(bound) = node.optional(index)? {
            let bound = g.reshape(bound, &[])?;
            x = g.binary(op, x, bound)?;
        } else if let Some(bound) = node.attribute::<f64>(name)? {
            x = g.binary_scalar(op, x, bound)?;
        } else if g.dtype(x).is_float() {
            // The defaults are finite, so an infinity is clipped too.
            let largest = match g.dtype(x) {
                DType::F16 => half::f16::MAX.to_f64(),
                DType::BF16 => half::bf16::MAX.to_f64(),
                DType::F32 => f32::MAX.into(),
                _ => f64::MAX,
            };
            x = g.binary_scalar(op, x, if index == 1 { -largest } else { largest })?;
        }
    }
    Ok(x)
}

fn parametric_relu(g: &mut Graph, node: &Node) -> Result<Value> {
    let [x, mut slope] = node.inputs()?;
    // Before broadcasting came to this operator, a list of slopes had one for each channel.
    if let (..7, &[channels], 2..) = (node.opset, g.shape(slope), g.rank(x)) {
        slope = g.reshape(slope, &super::line(g.rank(x), 1, channels))?;
    }
    g.leaky_relu(x, slope)
}

fn dropout(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    // These only say which elements training drops, and how many.
    node.ignore("seed");
    node.optional(1)?;
    let stated = node.get("ratio", 0.5)?;
    let is_training = match node.opset {
        ..7 => node.get("is_test", 1i64)? == 0,
        _ => node.optional_scalar(g, 2)?.is_some_and(|flag| flag.to_i64() != 0),
    };
    if is_training && node.optional_scalar(g, 1)?.map_or(stated, Scalar::to_f64) != 0.0 {
        return Err(Error::new("the output is random in training mode")
            .with_help("export the model in evaluation mode"));
    }
    let dtype = if node.opset < 10 { g.dtype(x) } else { DType::Bool };
    let shape = g.shape(x).to_vec();
    Ok(vec![x, g.full(dtype, &shape, 1)?])
}
