//! Fourier transforms, as matrix products, and the tables that go with them.

use std::f64::consts::TAU;

use super::Operator::{self, One};
use super::{chunks, dims, size_of};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::formula::{formula, widened};
use crate::import::onnx::node::{MAX_TABLE, Node};
use crate::ir::{BinaryOp, DType, Graph, Value};

/// A longer transform is split into two shorter ones, if its length has factors.
const LONGEST_DIRECT: usize = 256;

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(One(match name {
        "DFT" => dft,
        "STFT" => stft,
        "HannWindow" => |g, node| window(g, node, [0.5, 0.5, 0.0]),
        "HammingWindow" => |g, node| window(g, node, [25.0 / 46.0, 21.0 / 46.0, 0.0]),
        "BlackmanWindow" => |g, node| window(g, node, [0.42, 0.5, 0.08]),
        "MelWeightMatrix" => mel_weights,
        _ => return None,
    }))
}

/// The first `bins` of the transform of `x: [.., n, 1 or 2]`. `turn` is the sign of the exponent.
fn transform(g: &mut Graph, node: &Node, x: Value, bins: usize, turn: f64) -> Result<Value> {
    let (length, parts) = (size_of(g, x, -2)?, size_of(g, x, -1)?);
    ensure!(
        length > 0 && matches!(parts, 1 | 2),
        "{:?} is not a real or complex signal",
        g.shape(x)
    );
    let outer = g.shape(x)[..g.rank(x) - 2].to_vec();
    let phase = |product: usize| turn * TAU * (product % length) as f64 / length as f64;
    let factor = (2..=length.isqrt()).rev().find(|&factor| length.is_multiple_of(factor));
    let Some(rows) = factor.filter(|_| length > LONGEST_DIRECT) else {
        let matrix = node.table(g, g.dtype(x), &[length * parts, bins * 2], |at| {
            let (row, column) = (at / (bins * 2), at % (bins * 2));
            let angle = phase(row / parts * (column / 2));
            match (row % parts, column % 2) {
                (0, 1) => libm::sin(angle),
                (1, 0) => -libm::sin(angle),
                _ => libm::cos(angle),
            }
        })?;
        let flat = g.flatten(x, -2)?;
        let spectrum = g.matmul(flat, matrix)?;
        return g.reshape(spectrum, &[&outer[..], &[bins, 2]].concat());
    };
    // Cooley and Tukey: transform the columns of a matrix, turn each element, transform the rows.
    let columns = length / rows;
    let matrix = g.reshape(x, &[outer.iter().product(), rows, columns, parts])?;
    let by_column = g.swap_axes(matrix, 1, 2)?;
    let first = transform(g, node, by_column, rows, turn)?;
    let [cos, sin] = [libm::cos, libm::sin].map(|function| {
        node.table(g, g.dtype(x), &[columns, rows, 1], |at| {
            function(phase(at / rows * (at % rows)))
        })
    });
    let [real, imaginary] = chunks(g, first, -1)?;
    let turned = rotate(g, [real, imaginary, cos?, sin?])?;
    let turned = g.concat(&turned, -1)?;
    let by_row = g.swap_axes(turned, 1, 2)?;
    let second = transform(g, node, by_row, columns, turn)?;
    let spectrum = g.swap_axes(second, 1, 2)?;
    let spectrum = g.reshape(spectrum, &[&outer[..], &[length, 2]].concat())?;
    g.narrow(spectrum, -2, 0..bins)
}

/// The point `(x, y)` turned by the angle of `cos` and `sin`, from `[x, y, cos, sin]`.
fn rotate(g: &mut Graph, operands: [Value; 4]) -> Result<[Value; 2]> {
    Ok([
        formula(g, operands, |[x, y, cos, sin]| x * cos - y * sin)?,
        formula(g, operands, |[x, y, cos, sin]| x * sin + y * cos)?,
    ])
}

fn dft(g: &mut Graph, node: &Node) -> Result<Value> {
    let input = node.input(0)?;
    let axis = match node.optional_scalar(g, 2)? {
        Some(axis) => axis.to_i64() as isize,
        None => node.get("axis", if node.opset < 20 { 1 } else { -2 })?,
    };
    let (axis, rank) = (g.axis(input, axis)?, g.rank(input));
    ensure!(axis + 1 < rank, "the last axis holds the real and imaginary parts");
    let (inverse, one_sided) = (node.get("inverse", false)?, node.get("onesided", false)?);
    let (given, to_real) = (g.shape(input)[axis], inverse && one_sided);
    let length = match node.optional(1)? {
        Some(_) => node.size(g, 1)?,
        None if to_real => 2 * given.saturating_sub(1),
        None => given,
    };
    let x = widened(g, input)?;
    let (x, zero) = (g.move_axis(x, axis as isize, -2)?, g.scalar_like(x, 0));
    let used = given.min(if to_real { length / 2 + 1 } else { length });
    let x = g.narrow(x, -2, 0..used)?;
    let mut x = g.pad_constant(x, -2, 0, length.saturating_sub(used), zero)?;
    if to_real {
        // Each bin of the lower half also stands for its mirror image in the upper.
        let counts = node.table(g, g.dtype(x), &[length, 1], |bin| match 2 * bin {
            twice if twice == 0 || twice == length => 1,
            _ => 2,
        })?;
        x = g.mul(x, counts)?;
    }
    let bins = if one_sided && !inverse { length / 2 + 1 } else { length };
    let mut y = transform(g, node, x, bins, if inverse { 1.0 } else { -1.0 })?;
    if inverse {
        y = g.narrow(y, -1, 0..if to_real { 1 } else { 2 })?;
        y = g.binary_scalar(BinaryOp::Div, y, length)?;
    }
    let y = g.move_axis(y, -2, axis as isize)?;
    g.cast(y, g.dtype(input))
}

fn stft(g: &mut Graph, node: &Node) -> Result<Value> {
    let (input, step, window) = (node.input(0)?, node.size(g, 1)?, node.optional(2)?);
    let signal = if g.rank(input) == 2 { g.unsqueeze(input, &[2])? } else { input };
    let [_, samples, _] = dims(g, signal)?;
    let length = match (node.optional(3)?, window) {
        (Some(_), _) => node.size(g, 3)?,
        (None, Some(window)) => g.ty(window).elements(),
        (None, None) => samples,
    };
    ensure!(
        step > 0 && length <= samples,
        "frames of {length}, {step} apart, do not fit {samples} samples"
    );
    let starts =
        node.table(g, DType::I64, &[(samples - length) / step + 1, 1], |frame| frame * step)?;
    let within = g.iota(&[1, length], 1)?;
    let (positions, signal) = (g.add(starts, within)?, widened(g, signal)?);
    let mut frames = g.gather(signal, positions, 1)?;
    if let Some(window) = window {
        let window = g.reshape(window, &[length, 1])?;
        frames = formula(g, [frames, window], |[frames, window]| frames * window)?;
    }
    let bins = if node.get("onesided", true)? { length / 2 + 1 } else { length };
    let spectra = transform(g, node, frames, bins, -1.0)?;
    g.cast(spectra, g.dtype(input))
}

fn output_type(node: &Node) -> Result<DType> {
    Ok(node.dtype("output_datatype")?.unwrap_or(DType::F32))
}

fn window(g: &mut Graph, node: &Node, [a, b, c]: [f64; 3]) -> Result<Value> {
    let size = node.size(g, 0)?;
    let period = size as f64 - if node.get("periodic", true)? { 0.0 } else { 1.0 };
    node.table(g, output_type(node)?, &[size], |at| {
        let angle = TAU * at as f64 / period;
        a - b * libm::cos(angle) + c * libm::cos(2.0 * angle)
    })
}

fn mel_weights(g: &mut Graph, node: &Node) -> Result<Value> {
    let (bands, length, rate) = (node.size(g, 0)?, node.size(g, 1)?, node.size(g, 2)?);
    let mel = |index| Ok(2595.0 * libm::log10(1.0 + node.scalar(g, index)?.to_f64() / 700.0));
    let (low, high): (f64, f64) = (mel(3)?, mel(4)?);
    if bands > MAX_TABLE / 16 || rate == 0 {
        bail!("there cannot be {bands} bands at a rate of {rate}");
    }
    let edge = |at: usize| {
        let mel = low + at as f64 * (high - low) / (bands + 2) as f64;
        ((length + 1) as f64 * 700.0 * (libm::pow(10.0, mel / 2595.0) - 1.0) / rate as f64).floor()
    };
    let edges: Vec<f64> = (0..bands + 2).map(edge).collect();
    node.table(g, output_type(node)?, &[length / 2 + 1, bands], |at| {
        let (bin, [left, centre, right]) =
            ((at / bands) as f64, [0, 1, 2].map(|by| edges[at % bands + by]));
        match bin {
            _ if bin == centre => 1.0,
            _ if left < bin && bin < centre => (bin - left) / (centre - left),
            _ if centre < bin && bin < right => (right - bin) / (right - centre),
            _ => 0.0,
        }
    })
}
