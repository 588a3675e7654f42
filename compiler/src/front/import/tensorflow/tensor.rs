//! TensorFlow's element types and stored tensors.

use super::proto::TensorProto;
use crate::Result;
use crate::error::{bail, ensure};
use crate::ir::{DType, Scalar, Tensor, TensorType};
use crate::limits::MAX_FOLDED_BYTES;

/// The element type with this number in TensorFlow's `DataType`.
pub fn dtype(code: i32) -> Result<DType> {
    Ok(match code {
        1 => DType::F32,
        2 => DType::F64,
        3 => DType::I32,
        4 => DType::U8,
        5 => DType::I16,
        6 => DType::I8,
        9 => DType::I64,
        10 => DType::Bool,
        14 => DType::BF16,
        17 => DType::U16,
        19 => DType::F16,
        22 => DType::U32,
        23 => DType::U64,
        7 => bail!("strings are not supported"),
        8 | 18 => bail!("complex numbers are not supported"),
        20 => bail!("it is a variable, so the graph is not frozen"),
        _ => bail!("element type {code} is not supported"),
    })
}

/// A stored tensor. Raw contents are not copied. Filling out a list spends from `budget` bytes.
pub fn read(proto: &TensorProto, budget: &mut usize) -> Result<Tensor> {
    let dimensions = proto.tensor_shape.iter().flat_map(|shape| &shape.dim);
    let shape: Option<Vec<usize>> = dimensions.map(|it| it.size.try_into().ok()).collect();
    let Some(shape) = shape else { bail!("a constant has a negative size") };
    let ty = TensorType::new(dtype(proto.dtype)?, shape);
    ty.check()?;
    if !proto.tensor_content.is_empty() {
        return Tensor::from_bytes(ty, proto.tensor_content.clone());
    }

    // A list leaves out the repeats of its last value, and an empty one means zeros.
    let values = listed(proto, ty.dtype);
    let last = values.last().copied().unwrap_or(Scalar::Int(0));
    if values.len() <= 1 {
        return Ok(Tensor::splat(ty.dtype, &ty.shape, last));
    }
    ensure!(values.len() <= ty.elements(), "a constant of type {ty} has {} values", values.len());
    let filled = (ty.elements() - values.len()) * ty.dtype.size();
    ensure!(
        filled <= *budget,
        "a constant of type {ty} is too large for its {} values",
        values.len()
    );
    *budget -= filled;
    let values = values.into_iter().chain(std::iter::repeat(last)).take(ty.elements());
    Ok(Tensor::from_scalars(ty.dtype, &ty.shape, values))
}

/// The bytes that one graph's constants may gain by repeating their last values.
pub const FILL_BUDGET: usize = MAX_FOLDED_BYTES / 64;

fn listed(proto: &TensorProto, dtype: DType) -> Vec<Scalar> {
    fn scalars<T: Copy + Into<Scalar>>(values: &[T]) -> Vec<Scalar> {
        values.iter().map(|&value| value.into()).collect()
    }
    match dtype {
        DType::Bool => scalars(&proto.bool_val),
        DType::F32 => scalars(&proto.float_val),
        DType::F64 => scalars(&proto.double_val),
        DType::I64 => scalars(&proto.int64_val),
        DType::U32 => scalars(&proto.uint32_val),
        DType::U64 => scalars(&proto.uint64_val),
        DType::F16 | DType::BF16 => {
            proto.half_val.iter().map(|&bits| Scalar::from_bits(dtype, bits as u64)).collect()
        }
        _ => scalars(&proto.int_val),
    }
}
