//! Element types and tensors, to and from their protobuf form.

use bytes::Bytes;
use prost::Message;

use super::external::ExternalData;
use super::proto::{SparseTensorProto, TensorProto};
use crate::error::{bail, ensure};
use crate::import::census;
use crate::ir::{DType, Tensor, TensorType};
use crate::limits::{MAX_FOLDED_BYTES, MAX_RANK};
use crate::{Error, Result};

const CODES: [(i64, DType); 13] = [
    (1, DType::F32),
    (2, DType::U8),
    (3, DType::I8),
    (4, DType::U16),
    (5, DType::I16),
    (6, DType::I32),
    (7, DType::I64),
    (9, DType::Bool),
    (10, DType::F16),
    (11, DType::F64),
    (12, DType::U32),
    (13, DType::U64),
    (16, DType::BF16),
];

/// The element type that ONNX gives this number.
pub(super) fn dtype(code: i64) -> Result<DType> {
    if let Some(&(_, dtype)) = CODES.iter().find(|(known, _)| *known == code) {
        return Ok(dtype);
    }
    let (kind, help) = match code {
        8 => return Err(strings()),
        14 | 15 => ("complex numbers", "export the model with a last dimension of size 2 instead"),
        17..=20 | 24 => ("8-bit floats", "export the model with 16-bit floats or 8-bit integers"),
        21..=23 | 25 | 26 => ("2- and 4-bit numbers", "export the model with 8 bits or more"),
        _ => bail!("there is no element type {code}"),
    };
    Err(Error::new(format!("{kind} are not supported")).with_help(help))
}

/// The error for any use of text.
pub(super) fn strings() -> Error {
    Error::new("strings are not supported")
        .with_help("handle text outside the model, and pass numbers in and out")
}

/// A shape from a file, which may hold anything.
pub(super) fn sizes(dims: &[i64]) -> Result<Vec<usize>> {
    let rank = dims.len();
    ensure!(rank <= MAX_RANK, "a tensor has {rank} dimensions, and the limit is {MAX_RANK}");
    let sizes: Result<_, _> = dims.iter().map(|&size| usize::try_from(size)).collect();
    sizes.map_err(|_| Error::new(format!("the shape {dims:?} has a negative size")))
}

/// Reads a serialised `TensorProto`, such as a `.pb` file of test data, and gives its name too.
pub fn read_tensor(bytes: impl Into<Bytes>) -> Result<(String, Tensor)> {
    let proto: TensorProto = census::decode(census::Message::Tensor, bytes.into())?;
    let tensor = decode(&proto, &ExternalData::new(None))?;
    Ok((proto.name, tensor))
}

/// Serialises a tensor as a `TensorProto`.
pub fn write_tensor(name: &str, tensor: &Tensor) -> Vec<u8> {
    let code = CODES.iter().find(|(_, dtype)| *dtype == tensor.dtype());
    let proto = TensorProto {
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
        data_type: code.expect("every element type has a number").0 as i32,
        name: name.to_owned(),
        raw_data: tensor.to_bytes(),
        ..TensorProto::default()
    };
    proto.encode_to_vec()
}

pub(super) fn decode(proto: &TensorProto, external: &ExternalData) -> Result<Tensor> {
    let ty = TensorType::new(dtype(proto.data_type.into())?, sizes(&proto.dims)?);
    ty.check()?;
    let width = ty.dtype.size();
    let bytes = match ty.dtype {
        _ if proto.is_external => external.read(&proto.external_data, ty.bytes())?,
        _ if !proto.raw_data.is_empty() => proto.raw_data.clone(),
        DType::F32 => joined(&proto.float_data),
        DType::F64 => joined(&proto.double_data),
        DType::I64 => low_bytes(proto.int64_data.iter().map(|&x| x as u64), width),
        DType::U32 | DType::U64 => low_bytes(proto.uint64_data.iter().copied(), width),
        _ => low_bytes(proto.int32_data.iter().map(|&x| x as u64), width),
    };
    Tensor::from_bytes(ty, bytes)
}

fn joined(parts: &[Bytes]) -> Bytes {
    match parts {
        [whole] => whole.clone(),
        _ => parts.concat().into(),
    }
}

fn low_bytes(words: impl Iterator<Item = u64>, width: usize) -> Bytes {
    let mut bytes = Vec::new();
    words.for_each(|word| bytes.extend_from_slice(&word.to_le_bytes()[..width]));
    bytes.into()
}

pub(super) fn decode_sparse(proto: &SparseTensorProto, external: &ExternalData) -> Result<Tensor> {
    let (values, indices) = (decode(&proto.values, external)?, decode(&proto.indices, external)?);
    let ty = TensorType::new(values.dtype(), sizes(&proto.dims)?);
    ty.check()?;
    ensure!(ty.bytes() <= MAX_FOLDED_BYTES / 16, "a sparse {ty} is too large to store densely");
    // An index is a row-major position, or a row of coordinates.
    let bounds = match *indices.shape() {
        [count] if count == values.elements() => vec![ty.elements()],
        [count, rank] if count == values.elements() && rank == ty.rank().max(1) => ty.shape.clone(),
        _ => bail!("indices of {:?} do not fit a sparse {ty}", indices.shape()),
    };
    let (width, mut bytes) = (ty.dtype.size(), vec![0; ty.bytes()]);
    let (indices, values) = (indices.to_i64s(), values.to_bytes());
    for (index, value) in indices.chunks(bounds.len().max(1)).zip(values.chunks(width)) {
        let mut position = 0;
        for (&at, &bound) in index.iter().zip(&bounds) {
            ensure!((0..bound as i64).contains(&at), "{index:?} is outside a sparse {ty}");
            position = position * bound + at as usize;
        }
        bytes[position * width..][..width].copy_from_slice(value);
    }
    Tensor::from_bytes(ty, bytes)
}
