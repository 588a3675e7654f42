//! Weights as codes, with a scale for each output channel.

use half::f16;

use crate::Error;
use crate::ir::{DType, Grid, Layout, Scalar, Tensor, TensorType};

/// Floats of this size are whole numbers.
const ROUNDER: f32 = 12_582_912.0;

/// A constant as 8-bit codes, which are `i8` unless they are floats.
pub(crate) struct Codes {
    pub codes: Tensor,
    /// The code of 0: one for all, or one for each position along the axis that was asked for.
    pub zeros: Vec<i32>,
}

impl Codes {
    /// The codes of a quantised weight, with one scale or one for each position along `axis`.
    pub fn of_reals(weight: &Tensor, axis: usize) -> Option<(Self, Vec<f32>)> {
        let (codes, scales) = weight.as_quantised()?;
        let scales = scales.unbroadcast();
        if scales.elements() != scales.shape()[axis] {
            return None;
        }
        let codes = match codes.dtype() {
            DType::I16 => Self::of_integers(&codes, axis)?,
            DType::I4 => Self { codes: codes.cast(DType::I8), zeros: vec![0] },
            _ => Self { codes, zeros: vec![0] },
        };
        Some((codes, scales.scalars().map(|scale| scale.to_f64() as f32).collect()))
    }

    /// Integers as codes less their zeros, if 8 bits span those at each position along `axis`.
    pub fn of_integers(integers: &Tensor, axis: usize) -> Option<Self> {
        let (order, back) = axis_first(integers, axis);
        let lines = integers.transposed(&order);
        let values: Vec<i32> = lines.scalars().map(|value| value.to_i64() as i32).collect();
        let length = values.len().checked_div(lines.shape()[0]).filter(|&length| length > 0)?;
        let zeros = match zero_for(&values) {
            Some(zero) => vec![zero],
            None => values.chunks(length).map(zero_for).collect::<Option<_>>()?,
        };
        let mut bytes = Vec::with_capacity(values.len());
        for (line, zero) in values.chunks(length).zip(zeros.iter().cycle()) {
            bytes.extend(line.iter().map(|value| (value + zero) as u8));
        }
        Some(Self { codes: tensor(DType::I8, lines.shape(), bytes).transposed(&back), zeros })
    }
}

/// The zero of least size under which `i8` holds these integers.
fn zero_for(integers: &[i32]) -> Option<i32> {
    let (low, high) = integers.iter().fold((0, 0), |(low, high), &x| (x.min(low), x.max(high)));
    (high.abs_diff(low) <= 255).then(|| 0.clamp(-128 - low, 127 - high))
}

/// The nearest quantised weight, symmetric about 0, with a scale for each position along `axis`, or
/// for each `block` of the elements there. A weight that is not finite has none.
pub(crate) fn quantise(
    weight: &Tensor,
    axis: usize,
    dtype: DType,
    block: Option<usize>,
) -> Option<Tensor> {
    let (order, back) = axis_first(weight, axis);
    let lines = weight.transposed(&order);
    let (shape, values) = (lines.shape(), floats(&lines));
    let length = values.len() / shape[0];
    let (mut bytes, mut scales) = (vec![0; values.len()], Vec::new());
    for (line, bytes) in values.chunks(length).zip(bytes.chunks_mut(length)) {
        let run = block.unwrap_or(length);
        for (values, bytes) in line.chunks(run).zip(bytes.chunks_mut(run)) {
            let scale = round_block(values, dtype, bytes)?;
            scales.extend(scale.to_le_bytes().repeat(block.map_or(1, |_| values.len())));
        }
    }
    let each_line = [&shape[..1], &vec![1; shape.len() - 1]].concat();
    let scales = tensor(DType::F32, if block.is_some() { shape } else { &each_line }, scales);
    Some(tensor(dtype, shape, bytes).scaled(&scales).transposed(&back))
}

/// Writes the nearest codes on one scale, which it returns, if all the values are finite.
pub(super) fn round_block(values: &[f32], dtype: DType, codes: &mut [u8]) -> Option<f32> {
    let largest_code = if dtype == DType::I4 { 7.0 } else { *Grid::codes(dtype).end() };
    let scale = (largest(values)? / largest_code).max(f32::MIN_POSITIVE);
    round(values, scale.recip(), dtype, codes);
    Some(scale)
}

/// The same with all 16 codes of `i4`, of which the greatest magnitude takes -8. The scale is
/// one that `f16` has, unless that would cost digits.
pub(super) fn round_to_nibbles(values: &[f32], codes: &mut [u8]) -> Option<f32> {
    let size = largest(values)?;
    let exact = (size / 8.0).max(f32::MIN_POSITIVE);
    let half = f16::from_f32(exact).to_f32();
    let scale = if size == 0.0 || (half / exact - 1.0).abs() < 0.03 { half } else { exact };
    let (mut at, count) = (0, values.len());
    while at < count && values[at] != -size {
        at += 1;
    }
    let scale = if at < count { scale } else { -scale };
    let (factor, mut at) = (scale.recip(), 0);
    while at < count {
        let code = (values[at] * factor + ROUNDER - ROUNDER) as i8;
        codes[at] = if code > 7 { 7 } else { code as u8 & 15 };
        at += 1;
    }
    Some(scale)
}

pub(super) fn not_finite() -> Error {
    Error::new("its weights are not all finite, so they cannot be quantised")
        .with_help("keep this layer")
}

/// The elements of an `f32` tensor, in row-major order.
pub(crate) fn floats(tensor: &Tensor) -> Vec<f32> {
    let mut values = vec![0f32; tensor.elements()];
    // SAFETY: the bytes are the vector's own, and any bits are an `f32`.
    let bytes = unsafe {
        std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(&values[..]))
    };
    tensor.copy_into(DType::F32, bytes, &Layout::dense(tensor.shape()));
    values
}

// The next two loops touch every weight, and so avoid calls: see `ir/copy.rs`.

/// The greatest magnitude, if all are finite.
fn largest(values: &[f32]) -> Option<f32> {
    let (mut largest, mut at, count) = (0.0, 0, values.len());
    while at < count {
        let size = if values[at] < 0.0 { -values[at] } else { values[at] };
        match size <= f32::MAX {
            true if size > largest => largest = size,
            true => {}
            false => return None,
        }
        at += 1;
    }
    Some(largest)
}

fn round(values: &[f32], factor: f32, dtype: DType, codes: &mut [u8]) {
    let (is_float, mask) = (dtype.is_float(), u8::MAX >> (8 - dtype.bits()));
    let (mut at, count) = (0, values.len());
    while at < count {
        codes[at] = match is_float {
            true => Scalar::from(values[at] * factor).to_bits(dtype) as u8,
            false => (values[at] * factor + ROUNDER - ROUNDER) as i8 as u8 & mask,
        };
        at += 1;
    }
}

/// The order of dimensions that puts `axis` first, and the one that undoes it.
fn axis_first(tensor: &Tensor, axis: usize) -> (Vec<usize>, Vec<usize>) {
    let rank = tensor.shape().len();
    let order = [axis].into_iter().chain(0..axis).chain(axis + 1..rank);
    (order.collect(), (1..=axis).chain([0]).chain(axis + 1..rank).collect())
}

fn tensor(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Tensor {
    Tensor::from_bytes(TensorType::new(dtype, shape), bytes).expect("the bytes fill the shape")
}
