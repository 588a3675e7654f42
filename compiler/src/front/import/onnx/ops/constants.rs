//! Operators that make a tensor out of attributes and sizes.

use super::Operator::{self, One, Sized};
use super::{dims, sized_by_data};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::{MAX_TABLE, Node, unsupported};
use crate::import::onnx::tensor::{self, sizes};
use crate::import::ports::quoted;
use crate::ir::{BinaryOp, DType, Graph, Layout, Scalar, Tensor, Value};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(match name {
        "Constant" => One(|g, node| Ok(g.constant(literal(node)?))),
        "ConstantOfShape" => One(filled),
        "Range" => One(range),
        "EyeLike" => One(eye),
        "NonZero" => Sized(non_zero),
        _ => return None,
    })
}

fn literal(node: &Node) -> Result<Tensor> {
    // Any other attribute stays unread, and is refused.
    let mut names = node.attributes.iter().map(|&(name, _)| name);
    let Some(name) = names.clone().find(|name| name.contains("value")).or(names.next()) else {
        bail!("the attribute `value` is missing")
    };
    Ok(match name {
        "value_float" => Tensor::new::<f32>(&[], &[node.require(name)?]),
        "value_int" => Tensor::new::<i64>(&[], &[node.require(name)?]),
        "value_floats" => {
            node.require(name).map(|all: Vec<f32>| Tensor::new(&[all.len()], &all))?
        }
        "value_ints" => node.require(name).map(|all: Vec<i64>| Tensor::new(&[all.len()], &all))?,
        "value_string" | "value_strings" => return Err(tensor::strings()),
        "value" | "sparse_value" => node.tensor(name)?.expect("the attribute is there"),
        _ => return Err(unsupported(&format!("the attribute {}", quoted(name)))),
    })
}

fn filled(g: &mut Graph, node: &Node) -> Result<Value> {
    let value = node.tensor("value")?.unwrap_or_else(|| Tensor::new(&[], &[0f32]));
    let (1, Some(scalar)) = (value.elements(), value.as_splat()) else {
        bail!("the value must have one element, but is {}", value.ty());
    };
    g.full(value.dtype(), &sizes(&node.ints(g, 0)?)?, scalar)
}

fn range(g: &mut Graph, node: &Node) -> Result<Value> {
    let dtype = g.dtype(node.input(0)?);
    // Each element is worked out in `f64` and rounded once, which no other type improves on.
    node.precision("stash_type")?;
    let (start, limit, delta) = (node.scalar(g, 0)?, node.scalar(g, 1)?, node.scalar(g, 2)?);
    ensure!(delta.to_f64() != 0.0, "the step cannot be 0");
    if let (Scalar::Int(start), Scalar::Int(limit), Scalar::Int(delta)) = (start, limit, delta) {
        let count = ((limit - start + delta - delta.signum()) / delta).clamp(0, i64::MAX.into());
        return node
            .table(g, dtype, &[count as usize], |at| Scalar::Int(start + at as i128 * delta));
    }
    let (start, limit, delta) = (start.to_f64(), limit.to_f64(), delta.to_f64());
    let count = ((limit - start) / delta).ceil() as usize;
    node.table(g, dtype, &[count], |at| start + at as f64 * delta)
}

fn eye(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let [rows, columns] = dims(g, x)?;
    let (row, column) = (g.iota(&[rows, 1], 0)?, g.iota(&[1, columns], 1)?);
    let marked = g.binary_scalar(BinaryOp::Add, row, node.get::<i64>("k", 0)?)?;
    let ones = g.equal(marked, column)?;
    g.cast(ones, node.dtype("dtype")?.unwrap_or(g.dtype(x)))
}

fn non_zero(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = g.constant_of(node.input(0)?).ok_or_else(sized_by_data)?;
    ensure!(x.elements() <= MAX_TABLE, "{} is too large to search at compile time", x.ty());
    let set = x.scalars().enumerate().filter(|(_, value)| value.to_f64() != 0.0);
    let (positions, layout) = (set.map(|(at, _)| at).collect::<Vec<_>>(), Layout::dense(x.shape()));
    node.table(g, DType::I64, &[layout.shape.len(), positions.len()], |at| {
        let (axis, position) = (at / positions.len(), positions[at % positions.len()]);
        position / layout.strides[axis] as usize % layout.shape[axis]
    })
}
