//! Tensors as plain numbers, quickly for `f32`, and seeded draws.

use crate::ir::{DType, Scalar, Tensor, TensorType};

pub(super) fn numbers(tensor: &Tensor) -> Vec<f64> {
    let bytes = tensor.to_bytes();
    let words = bytes.as_chunks().0.iter();
    match tensor.dtype() {
        DType::F32 => words.map(|word| f32::from_le_bytes(*word).into()).collect(),
        DType::I32 => words.map(|word| i32::from_le_bytes(*word).into()).collect(),
        DType::U8 => bytes.iter().map(|&byte| byte.into()).collect(),
        DType::I8 => bytes.iter().map(|&byte| (byte as i8).into()).collect(),
        _ => tensor.to_f64s(),
    }
}

/// The nearest tensor of a type.
pub(super) fn tensor(ty: &TensorType, numbers: impl Iterator<Item = f64>) -> Tensor {
    let words: Vec<[u8; 4]> = match ty.dtype {
        DType::F32 => numbers.map(|x| (x as f32).to_le_bytes()).collect(),
        DType::I32 => numbers.map(|x| ((x + 0.5f64.copysign(x)) as i32).to_le_bytes()).collect(),
        dtype if dtype.is_float() => return Tensor::from_scalars(dtype, &ty.shape, numbers),
        dtype => return Tensor::from_scalars(dtype, &ty.shape, numbers.map(f64::round)),
    };
    Tensor::from_bytes(ty.clone(), words.into_flattened()).expect("each element has a number")
}

/// A function of each element, in the same type.
pub(super) fn mapped(x: &Tensor, mut function: impl FnMut(f64) -> f64) -> Tensor {
    if x.dtype() != DType::F32 {
        return tensor(&x.ty(), numbers(x).into_iter().map(function));
    }
    let bytes = x.to_bytes();
    let words = bytes.as_chunks().0.iter();
    tensor(&x.ty(), words.map(|word| function(f32::from_le_bytes(*word).into())))
}

/// The tensor with some elements replaced, by position.
pub(super) fn edited(tensor: &Tensor, changes: impl IntoIterator<Item = (usize, f64)>) -> Tensor {
    let (dtype, mut bytes) = (tensor.dtype(), tensor.to_bytes().to_vec());
    for (at, value) in changes {
        let bits = Scalar::Float(value).to_bits(dtype).to_le_bytes();
        bytes[at * dtype.size()..][..dtype.size()].copy_from_slice(&bits[..dtype.size()]);
    }
    Tensor::from_bytes(tensor.ty(), bytes).expect("the size has not changed")
}

/// How far apart two numbers are. A NaN is infinitely far from all but another.
pub(super) fn distance(a: f64, b: f64) -> f64 {
    match (a - b).abs() {
        gap if !gap.is_nan() => gap,
        _ if a == b || a.is_nan() && b.is_nan() => 0.0,
        _ => f64::INFINITY,
    }
}

/// The greatest finite magnitude.
pub(super) fn largest(numbers: &[f64]) -> f64 {
    numbers.iter().fold(0.0, |most, x| if x.is_finite() && x.abs() > most { x.abs() } else { most })
}

/// The most that rounding to a float type changes a number, as a share of it.
pub(super) fn unit_roundoff(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 1.0 / 2048.0,
        DType::BF16 => 1.0 / 256.0,
        DType::F32 => f64::from(f32::EPSILON) / 2.0,
        DType::F64 => f64::EPSILON / 2.0,
        _ => 0.0,
    }
}

/// A linear congruential generator, of which only the high bits are used.
pub(super) struct Random(pub u64);

impl Random {
    fn next(&mut self) -> u32 {
        self.0 = self.0.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        (self.0 >> 32) as u32
    }

    pub fn below(&mut self, end: usize) -> usize {
        ((u64::from(self.next()) * end as u64) >> 32) as usize
    }

    /// From -1 to 1.
    pub fn signed(&mut self) -> f64 {
        f64::from(self.next() as i32) / 2_147_483_648.0
    }
}
