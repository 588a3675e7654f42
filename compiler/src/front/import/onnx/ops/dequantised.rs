//! A constant of codes as a weight that keeps its codes.

use crate::Result;
use crate::import::onnx::node::Node;
use crate::ir::planes::{Plane, Planes, Zeros};
use crate::ir::{DType, Graph, Grid, Tensor, TensorType};

/// The result of a `DequantizeLinear`, still packed, if that is a known matrix in blocks.
pub(super) fn in_blocks(g: &Graph, node: &Node) -> Result<Option<Tensor>> {
    let ([x, scale], block) = (node.inputs()?, node.get::<usize>("block_size", 0)?);
    if block == 0 || g.rank(x) != 2 {
        return Ok(None);
    }
    let (axis, zero) = (g.axis(x, node.get("axis", 1)?)?, node.optional(2)?);
    let dtype = node.dtype("output_dtype")?.unwrap_or(g.dtype(scale));
    let order = [1 - axis, axis];
    let lines = |x| g.constant_of(x).filter(|_| g.rank(x) == 2).map(|it| it.transposed(&order));
    let plane = |x| Some(Plane { bytes: lines(x)?, per_byte: 1 });
    let packed = || {
        let zeros = match zero {
            None => Zeros::All(0),
            Some(zero) if g.dtype(zero) != g.dtype(x) || g.shape(zero) != g.shape(scale) => {
                return None;
            }
            Some(zero) => Zeros::Codes(plane(zero)?),
        };
        let (codes, scales, depth) = (plane(x)?, lines(scale)?, g.shape(x)[axis]);
        Planes { codes, dtype: g.dtype(x), scales, zeros, depth, block }.into_blocks()
    };
    Ok(packed().map(|blocks| Tensor::packed(blocks).transposed(&order).cast(dtype)))
}

/// `(codes - zeros) * scales` as a quantised weight, if the codes have 8 bits. The rest broadcast.
pub(super) fn dequantised(
    codes: &Tensor,
    zeros: Option<&Tensor>,
    scales: &Tensor,
) -> Option<Tensor> {
    let dtype = codes.dtype();
    let offset = |zeros: &&Tensor| zeros.unbroadcast().scalars().any(|zero| zero.to_f64() != 0.0);
    let zeros = zeros.filter(offset);
    match dtype {
        _ if !(Grid { dtype, scale: 1.0, zero: 0 }).is_valid() => return None,
        DType::U8 => {}
        _ if zeros.is_none() => return Some(codes.scaled(scales)),
        DType::I8 => {}
        _ => return None,
    }
    let zeros = zeros.cloned().unwrap_or_else(|| Tensor::splat(codes.dtype(), &[], 0));
    let widen =
        |byte: u8| if codes.dtype().is_signed() { (byte as i8).into() } else { byte.into() };
    let (bytes, zeros) = (codes.to_bytes(), zeros.broadcast(codes.shape()).to_bytes());
    let mut centred = Vec::with_capacity(2 * bytes.len());
    for (&code, &zero) in bytes.iter().zip(&zeros) {
        let (code, zero): (i16, i16) = (widen(code), widen(zero));
        centred.extend_from_slice(&(code - zero).to_le_bytes());
    }
    let centred = Tensor::from_bytes(TensorType::new(DType::I16, codes.shape()), centred);
    centred.ok().map(|centred| centred.scaled(scales))
}
