//! Conversions between element types.

use super::Operator::{self, Pointwise};
use crate::Result;
use crate::error::bail;
use crate::import::formula::{formula, wide};
use crate::import::onnx::node::Node;
use crate::ir::{BinaryOp, DType, Graph, Op, Scalar, Value};

/// Those of an `f32`.
const FRACTION_BITS: u32 = 23;

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(Pointwise(match name {
        "Cast" => |g, node| convert(g, node, node.input(0)?, target(node)?),
        "CastLike" => |g, node| convert(g, node, node.input(0)?, g.dtype(node.input(1)?)),
        "BitCast" => bit_cast,
        _ => return None,
    }))
}

fn target(node: &Node) -> Result<DType> {
    match node.dtype("to")? {
        Some(dtype) => Ok(dtype),
        None => bail!("the attribute `to` is missing"),
    }
}

/// A cast under the node's `saturate` and `round_mode`, which only narrow floats heed.
pub(super) fn convert(g: &mut Graph, node: &Node, x: Value, to: DType) -> Result<Value> {
    let carries =
        [("up", (1 << FRACTION_BITS) - 1), ("nearest", 1 << (FRACTION_BITS - 1)), ("down", 0)];
    let (saturate, carry) = (node.get("saturate", true)?, node.choice("round_mode", &carries)?);
    if !to.is_narrow() || g.dtype(x) == to {
        return g.cast(x, to);
    }
    if to.is_integer() {
        // ONNX keeps the low bits, even of a float.
        let whole = g.cast(x, DType::I32)?;
        return g.cast(whole, to);
    }
    let x = g.cast(x, if g.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 })?;
    if to == DType::F8E8M0 {
        return power_of_two(g, x, carry, saturate);
    }
    let largest = Scalar::highest(to).to_f64();
    let has_unsigned_zero = matches!(to, DType::F8E4M3FNUZ | DType::F8E5M2FNUZ);
    let x = match saturate {
        false => x,
        // Until opset 24, these two types took infinity to NaN even when saturating.
        true if has_unsigned_zero && node.opset < 24 => {
            formula(g, [x], |[x]| x.when(x.abs().eq(f64::INFINITY), x.clamp(-largest, largest)))?
        }
        true => g.clamp(x, -largest, largest)?,
    };
    g.cast(x, to)
}

/// Rounds by adding `carry` to the fraction, and keeps the exponent. The sign is ignored.
fn power_of_two(g: &mut Graph, x: Value, carry: u32, saturate: bool) -> Result<Value> {
    let largest = if saturate { Scalar::highest(DType::F8E8M0).to_f64() } else { f64::INFINITY };
    let x = g.cast(x, wide(DType::F8E8M0))?;
    let x = formula(g, [x], |[x]| x.abs().min(largest))?;
    let bits = g.push(Op::Bitcast(DType::U32), &[x])?;
    let bits = g.binary_scalar(BinaryOp::Add, bits, carry)?;
    let exponent = g.binary_scalar(BinaryOp::Shr, bits, FRACTION_BITS)?;
    let exponent = g.binary_scalar(BinaryOp::Min, exponent, u8::MAX)?;
    let exponent = g.cast(exponent, DType::U8)?;
    g.push(Op::Bitcast(DType::F8E8M0), &[exponent])
}

fn bit_cast(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, to) = (node.input(0)?, target(node)?);
    let stored = |dtype| if dtype == DType::Bool { DType::U8 } else { dtype };
    let bits = g.cast(x, stored(g.dtype(x)))?;
    let bits = g.push(Op::Bitcast(stored(to)), &[bits])?;
    g.cast(bits, to)
}
