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

const CODES: &[(i64, DType)] = &[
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
    (17, DType::F8E4M3FN),
    (18, DType::F8E4M3FNUZ),
    (19, DType::F8E5M2),
    (20, DType::F8E5M2FNUZ),
    (21, DType::U4),
    (22, DType::I4),
    (23, DType::F4E2M1),
    (24, DType::F8E8M0),
    (25, DType::U2),
    (26, DType::I2),
];

/// The element type that ONNX gives this number.
pub(super) fn dtype(code: i64) -> Result<DType> {
    if let Some(&(_, dtype)) = CODES.iter().find(|(known, _)| *known == code) {
        return Ok(dtype);
    }
    match code {
        8 => Err(strings()),
        14 | 15 => Err(Error::new("complex numbers are not supported")
            .with_help("export the model with a last dimension of size 2 instead")),
        27 | 28 => Err(Error::new("6-bit floats are not supported")
            .with_help("export the model with 4-bit or 8-bit floats")),
        _ => bail!("there is no element type {code}"),
    }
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
        raw_data: packed(tensor),
        ..TensorProto::default()
    };
    proto.encode_to_vec()
}

pub(super) fn decode(proto: &TensorProto, external: &ExternalData) -> Result<Tensor> {
    let ty = TensorType::new(dtype(proto.data_type.into())?, sizes(&proto.dims)?);
    ty.check()?;
    let (width, bits) = (ty.dtype.size(), ty.dtype.bits());
    let stored = (ty.elements() * bits).div_ceil(8);
    let bytes = match ty.dtype {
        _ if proto.is_external => external.read(&proto.external_data, stored)?,
        _ if !proto.raw_data.is_empty() => proto.raw_data.clone(),
        DType::F32 => joined(&proto.float_data),
        DType::F64 => joined(&proto.double_data),
        DType::I64 => low_bytes(proto.int64_data.iter().map(|&x| x as u64), width),
        DType::U32 | DType::U64 => low_bytes(proto.uint64_data.iter().copied(), width),
        _ => low_bytes(proto.int32_data.iter().map(|&x| x as u64), width),
    };
    if bits >= 8 {
        return Tensor::from_bytes(ty, bytes);
    }
    let found = bytes.len();
    ensure!(found == stored, "a tensor of type {ty} takes {stored} bytes, but has {found}");
    let element = |at: usize| bytes[at * bits / 8] >> (at * bits % 8) & ((1 << bits) - 1);
    let elements: Vec<u8> = (0..ty.elements()).map(element).collect();
    Tensor::from_bytes(ty, elements)
}

/// ONNX fills each byte with elements of fewer bits, from the low end.
fn packed(tensor: &Tensor) -> Bytes {
    let (bytes, bits) = (tensor.to_bytes(), tensor.dtype().bits());
    if bits >= 8 {
        return bytes;
    }
    let add = |byte: u8, element: &u8| byte << bits | element & ((1 << bits) - 1);
    bytes.chunks(8 / bits).map(|elements| elements.iter().rev().fold(0, add)).collect()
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
