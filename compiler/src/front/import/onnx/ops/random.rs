//! Operators that draw random numbers.

use super::Operator::{self, One};
use super::dims;
use crate::Result;
use crate::error::ensure;
use crate::import::onnx::node::Node;
use crate::import::onnx::tensor::sizes;
use crate::ir::{DType, Graph, TensorType, Value};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(match name {
        "RandomUniform" => One(|g, node| uniform(g, node, stated(node)?)),
        "RandomUniformLike" => One(|g, node| uniform(g, node, like(g, node)?)),
        "RandomNormal" => One(|g, node| normal(g, node, stated(node)?)),
        "RandomNormalLike" => One(|g, node| normal(g, node, like(g, node)?)),
        "Bernoulli" => One(bernoulli),
        "Multinomial" => One(multinomial),
        _ => return None,
    })
}

/// A node's own seed chooses a sequence, beside the model's.
fn stream(node: &Node) -> Result<u32> {
    Ok(node.attribute::<f32>("seed")?.map_or(0, f32::to_bits))
}

fn stated(node: &Node) -> Result<TensorType> {
    let shape = sizes(&node.require::<Vec<i64>>("shape")?)?;
    Ok(TensorType::new(node.dtype("dtype")?.unwrap_or(DType::F32), shape))
}

fn like(g: &Graph, node: &Node) -> Result<TensorType> {
    let x = node.input(0)?;
    Ok(TensorType::new(node.dtype("dtype")?.unwrap_or(g.dtype(x)), g.shape(x)))
}

fn uniform(g: &mut Graph, node: &Node, ty: TensorType) -> Result<Value> {
    let (low, high) = (node.get("low", 0.0)?, node.get("high", 1.0)?);
    let unit = g.random_uniform(&ty.shape, stream(node)?)?;
    stretched(g, unit, [high - low, low], ty.dtype)
}

fn normal(g: &mut Graph, node: &Node, ty: TensorType) -> Result<Value> {
    let unit = g.random_normal(&ty.shape, stream(node)?)?;
    stretched(g, unit, [node.get("scale", 1.0)?, node.get("mean", 0.0)?], ty.dtype)
}

fn stretched(g: &mut Graph, unit: Value, [scale, shift]: [f64; 2], dtype: DType) -> Result<Value> {
    ensure!(dtype.is_float(), "the result must be of a float type, not {dtype}");
    let values = g.affine(unit, scale, shift)?;
    g.cast(values, dtype)
}

fn bernoulli(g: &mut Graph, node: &Node) -> Result<Value> {
    let (ty, chances) = (like(g, node)?, g.cast(node.input(0)?, DType::F32)?);
    let points = g.random_uniform(&ty.shape, stream(node)?)?;
    let hits = g.less(points, chances)?;
    g.cast(hits, ty.dtype)
}

fn multinomial(g: &mut Graph, node: &Node) -> Result<Value> {
    let (logits, dtype) = (node.input(0)?, node.dtype("dtype")?.unwrap_or(DType::I32));
    let [_, _] = dims(g, logits)?;
    ensure!(matches!(dtype, DType::I32 | DType::I64), "the result must be i32 or i64, not {dtype}");
    let choices = g.random_choices(logits, node.get("sample_size", 1)?, stream(node)?)?;
    g.cast(choices, dtype)
}
