//! Matrix products, windows and attention.

use super::{primitives, scalar};
use crate::ir::{
    Combine, DType, Layout, PoolKind, Scalar, Scoring, Tensor, TensorType, Window, ZeroRows,
    mask_and_spans,
};

/// A tensor's elements, in a form that multiplies and adds quickly.
enum Factors {
    Floats(Vec<f64>),
    Integers(Vec<i64>),
}

impl Factors {
    fn of(tensor: &Tensor) -> Self {
        match tensor.dtype().is_float() {
            true => Self::Floats(tensor.to_f64s()),
            false => {
                Self::Integers(tensor.scalars().map(|x| x.to_bits(DType::I64) as i64).collect())
            }
        }
    }

    /// The sum of products over `length` elements from each pair of positions.
    fn dot(&self, other: &Self, starts: &[(usize, usize)], length: usize) -> Scalar {
        match (self, other) {
            (Self::Floats(a), Self::Floats(b)) => {
                let add = |sum, &(i, j): &(usize, usize)| {
                    add_products(sum, &a[i..][..length], &b[j..][..length])
                };
                starts.iter().fold(0.0, add).into()
            }
            (Self::Integers(a), Self::Integers(b)) => {
                let pairs = starts.iter().flat_map(|&(i, j)| (i..i + length).zip(j..));
                pairs.fold(0i64, |sum, (i, j)| sum.wrapping_add(a[i].wrapping_mul(b[j]))).into()
            }
            _ => unreachable!("the factors of a product have one type"),
        }
    }
}

/// Adds the products in order. It has no iterator in its main loop, since a macro is not optimised.
fn add_products(mut sum: f64, a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest), mut at) = (a.as_chunks::<8>(), b.as_chunks::<8>(), 0);
    let count = a.len();
    while at < count {
        let (x, y) = (&a[at], &b[at]);
        sum = sum + x[0] * y[0] + x[1] * y[1] + x[2] * y[2] + x[3] * y[3];
        sum = sum + x[4] * y[4] + x[5] * y[5] + x[6] * y[6] + x[7] * y[7];
        at += 1;
    }
    a_rest.iter().zip(b_rest).fold(sum, |sum, (x, y)| sum + x * y)
}

pub(super) fn matmul(a: &Tensor, b: &Tensor, ty: &TensorType) -> Vec<Scalar> {
    let batch = ty.rank() - 2;
    let (m, n, k) = (ty.shape[batch], ty.shape[batch + 1], a.shape()[batch + 1]);
    let order: Vec<usize> = (0..batch).chain([batch + 1, batch]).collect();
    let rows =
        |x: &Tensor, count| Factors::of(&x.broadcast(&[&ty.shape[..batch], &[count, k]].concat()));
    let (a, b) = (rows(a, m), rows(&b.transposed(&order), n));
    let element = |at: usize| a.dot(&b, &[(at / n * k, (at / (m * n) * n + at % n) * k)], k);
    (0..ty.elements()).map(element).collect()
}

/// For each output pixel in turn, the input pixel and the tap number of each tap inside the input.
fn windows(window: &Window, input: &[usize], output: &[usize]) -> Vec<Vec<(usize, usize)>> {
    let mut pixels: Vec<Vec<(usize, usize)>> =
        (0..input[0]).map(|image| vec![(image, 0)]).collect();
    for (at, axis) in (1..).zip(window) {
        let extend = |taps: &[(usize, usize)], position: usize| {
            let deeper = |&(pixel, tap): &(usize, usize)| {
                (0..axis.size).filter_map(move |t| {
                    Some((
                        pixel * input[at] + axis.source(position, t, input[at])?,
                        tap * axis.size + t,
                    ))
                })
            };
            taps.iter().flat_map(deeper).collect()
        };
        pixels = pixels.iter().flat_map(|taps| (0..output[at]).map(|o| extend(taps, o))).collect();
    }
    pixels
}

pub(super) fn conv(
    window: &Window,
    groups: usize,
    x: &Tensor,
    weight: &Tensor,
    ty: &TensorType,
) -> Vec<Scalar> {
    let last = ty.rank() - 1;
    let (channels, outputs, depth) = (x.shape()[last], ty.shape[last], weight.shape()[last]);
    let filter = weight.elements() / outputs;
    let pixels = windows(window, x.shape(), &ty.shape);
    let (x, weight) = (Factors::of(x), Factors::of(weight));
    let element = |at: usize| {
        let output = at % outputs;
        let first = output / (outputs / groups) * depth;
        let starts = |&(pixel, tap)| (pixel * channels + first, output * filter + tap * depth);
        x.dot(&weight, &pixels[at / outputs].iter().map(starts).collect::<Vec<_>>(), depth)
    };
    (0..ty.elements()).map(element).collect()
}

pub(super) fn pool(kind: PoolKind, window: &Window, x: &Tensor, ty: &TensorType) -> Vec<Scalar> {
    let channels = ty.shape[ty.rank() - 1];
    let op = if kind == PoolKind::Max { Combine::Max } else { Combine::Add };
    let pixels = windows(window, x.shape(), &ty.shape);
    let x: Vec<Scalar> = x.scalars().collect();
    let element = |at: usize| {
        let taps =
            pixels[at / channels].iter().map(|(pixel, _)| x[pixel * channels + at % channels]);
        scalar::merge(op, ty.dtype, taps)
    };
    (0..ty.elements()).map(element).collect()
}

pub(super) fn attention(scoring: Scoring, operands: &[&Tensor]) -> Vec<Scalar> {
    let Scoring { scale, mask_fills, zero_rows } = scoring;
    // A huge mask absorbs the score, as it does in every kernel.
    let sum_type = if operands[0].dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    let (&[b, s, h, d], &[_, t, g, e]) = (operands[0].shape(), operands[2].shape()) else {
        unreachable!("attention's operands have four dimensions");
    };
    let (q, k, v) = (Factors::of(operands[0]), Factors::of(operands[1]), operands[2].to_f64s());
    let [mask, spans] = mask_and_spans(operands, |x| x.dtype());
    let spans = spans.map(|spans| spans.broadcast(&[b, s, 2]).to_i64s());
    let mask =
        mask.map(|mask| (mask.to_f64s(), Layout::dense(mask.shape()).broadcast(&[b, h, s, t])));
    let mut result = Vec::new();
    for row in 0..b * s * h {
        let (image, query, head) = (row / (s * h), row / h % s, row % h);
        let key_row = |key: usize| (image * t + key) * g + head / (h / g);
        let bound =
            |spans: &[i64], side: usize| spans[row / h * 2 + side].clamp(0, t as i64) as usize;
        let seen = spans.as_ref().map_or(0..t, |spans| bound(spans, 0)..bound(spans, 1));
        let score = |key: usize| {
            let bias = mask
                .as_ref()
                .map_or(0.0, |(mask, at)| mask[at.position(&[image, head, query, key])]);
            if mask_fills && bias > Scoring::FILLING.into() {
                return -bias;
            }
            let product = q.dot(&k, &[(row * d, key_row(key) * d)], d).to_f64();
            Scalar::Float(product * f64::from(scale) + bias).cast(sum_type).to_f64()
        };
        let scores: Vec<f64> = seen.clone().map(score).collect();
        let mut shares = primitives::softmax(&scores, false);
        let is_zero = match zero_rows {
            ZeroRows::None => false,
            ZeroRows::Masked => scores.iter().all(|&score| score == f64::NEG_INFINITY),
            ZeroRows::Undefined => shares.iter().any(|share| share.is_nan()),
        };
        if is_zero {
            shares.fill(0.0);
        }
        let weighed = || seen.clone().zip(&shares);
        let mix =
            |at| weighed().fold(0.0, |sum, (key, share)| sum + share * v[key_row(key) * e + at]);
        result.extend((0..e).map(mix).map(Scalar::Float));
    }
    result
}
