//! Functions of one code as tables.

use super::Call;
use crate::Result;
use crate::error::ensure;
use crate::import::formula::Term;
use crate::import::tflite::fixed::in_integers;
use crate::import::tflite::scales::Scaling;
use crate::ir::{DType, Graph, Op, Tensor, Value};

/// What `function` adds to a graph for some codes, or for bytes the same by a table.
pub fn by_table(
    graph: &mut Graph,
    codes: Value,
    function: impl FnOnce(&mut Graph, Value) -> Result<Value>,
) -> Result<Value> {
    if graph.dtype(codes).size() > 1 {
        return function(graph, codes);
    }
    let all = graph.constant(Tensor::from_scalars(graph.dtype(codes), &[256], 0..256));
    let table = function(graph, all)?;
    // A negative code counts from the end, where its byte is.
    graph.push(Op::Gather { axis: 0 }, &[table, codes])
}

/// A function of the number that each byte stands for, which gives the code of the result.
pub fn of_bytes(
    graph: &mut Graph,
    codes: Value,
    to: DType,
    entry: impl Fn(i32) -> f32,
) -> Result<Value> {
    ensure!(graph.dtype(codes).size() == 1, "it cannot take {}", graph.dtype(codes));
    by_table(graph, codes, |graph, all| {
        let all = graph.constant_of(all).expect("they are every byte").to_i64s();
        let entries = all.into_iter().map(|code| entry(code as i32));
        Ok(graph.constant(Tensor::from_scalars(to, &[256], entries)))
    })
}

/// A real function of the codes that are a call's input.
pub fn of_reals(call: &mut Call<'_>, function: impl Fn(f32) -> f32) -> Result<Value> {
    let (codes, from, to) = call.codes()?;
    if from.dtype.size() == 1 {
        let entry = |code: i32| {
            let real = function(from.scale * (code - from.zero) as f32);
            (real * to.scale.recip()).round() + to.zero as f32
        };
        return of_bytes(call.graph, codes, to.dtype, entry);
    }
    let [from, to] = [from, to].map(|Scaling { scale, zero, .. }| (f64::from(scale), zero));
    let table = Segments::new(from, to, |x| function(x as f32).into(), |x| f64::from(x as f32));
    table.look_up(call.graph, codes)
}

/// A function of 16-bit codes, as 512 straight pieces.
pub struct Segments(Vec<i32>);

impl Segments {
    /// `from` and `to` are each a scale and a zero. `kept` rounds to the precision that it works in.
    pub fn new(
        from: (f64, i32),
        to: (f64, i32),
        function: impl Fn(f64) -> f64,
        kept: fn(f64) -> f64,
    ) -> Self {
        let ends = |(scale, zero): (f64, i32)| {
            [-32_768, 32_767].map(|end| kept(scale * f64::from(end - zero)))
        };
        let ([first, last], [least, most]) = (ends(from), ends(to));
        let (step, units) = (kept(last - first) / 512.0, kept(65_536.0 / kept(most - least)));
        let at = |x: f64| kept(function(x) * units);
        let start = |piece: i32| kept(first + kept(f64::from(piece) * step));
        // Each start moves by half of what the middle of its piece is off by.
        let entry = |piece: i32| {
            let own = at(start(piece)).round();
            let straight = (kept(at(start(piece + 1)) + own) / 2.0).round();
            let error = kept(straight - at(kept(start(piece) + step / 2.0)).round());
            kept(own - (error / 2.0).round())
        };
        Self((0..512).map(entry).chain([at(last).round()]).map(|it| i32::from(it as i16)).collect())
    }

    pub fn look_up(&self, graph: &mut Graph, codes: Value) -> Result<Value> {
        let pieces = in_integers(graph, [codes], DType::I32, |[x]| x.shr(7) + 256.0)?;
        let [start, end] =
            ends(graph, &Tensor::from_scalars(DType::I16, &[513], self.0.iter().copied()), pieces)?;
        in_integers(graph, [codes, start, end], DType::I16, |[x, start, end]| {
            let slope = (end - start).shl(16).shr(16);
            start + (slope * (x & 127.0) + 64.0).shr(7)
        })
    }
}

/// The entry of a table at each position, and the next.
fn ends(graph: &mut Graph, table: &Tensor, positions: Value) -> Result<[Value; 2]> {
    let table = graph.constant(table.clone());
    let next = in_integers(graph, [positions], DType::I32, |[at]| at + 1.0)?;
    let mut take = |at| graph.push(Op::Gather { axis: 0 }, &[table, at]);
    Ok([take(positions)?, take(next)?])
}

/// The logistic function of 16-bit codes, or their hyperbolic tangent, in units of 2^-15.
pub fn sigmoid(call: &mut Call<'_>, is_tanh: bool) -> Result<Value> {
    /// The entries of LiteRT's table that are one more than the nearest to the function.
    const RAISED: [usize; 44] = [
        4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35, 37, 39, 40,
        41, 43, 44, 45, 46, 49, 50, 54, 62, 63, 64, 66, 82, 86, 93, 100, 103, 112, 116, 135, 255,
    ];
    let (codes, from, _) = call.codes()?;
    ensure!(from.dtype == DType::I16 && from.scale < 2.0, "it cannot take codes so far apart");
    // The table has an entry for each 24th.
    let (multiplier, shift) = match exponent(from.scale) {
        Some(-12) => (3.0, 0),
        Some(-11) if is_tanh => (6.0, 0),
        _ => {
            let scaled = |shift| f64::from(from.scale) * 3.0 * 2f64.powi(12 + shift);
            let shift = (0..31).find(|&shift| scaled(shift) > 32_767.0 / 2.0).unwrap_or(31);
            (scaled(shift).floor(), shift)
        }
    };
    let (graph, bits) = (&mut *call.graph, if is_tanh { 8 } else { 9 });
    let half = (2f64.powi(shift) / 2.0).floor();
    let x = in_integers(graph, [codes], DType::I32, |[x]| (x * multiplier + half).shr(shift))?;
    let pieces = in_integers(graph, [x], DType::I32, |[x]| x.abs().shr(bits).min(254.0))?;
    let entry = |at: usize| {
        let exact = 65_536.0 / (1.0 + libm::exp(at as f64 / -24.0));
        exact.round() + f64::from(u8::from(RAISED.contains(&at)))
    };
    let [start, end] =
        ends(graph, &Tensor::from_scalars(DType::U16, &[256], (0..256).map(entry)), pieces)?;
    in_integers(graph, [x, start, end], DType::I16, |[x, start, end]| {
        let (size, unit) = (x.abs(), 2f64.powi(bits));
        let y: Term<'_> = start.shl(bits) + (size & (unit - 1.0)) * (end - start);
        let y =
            y.when(size.lt(255.0 * unit), if is_tanh { 65_535.0 * unit } else { 65_534.0 * unit });
        match is_tanh {
            true => {
                (y - 32_768.0 * unit + 128.0).when(x.ge(0.0), 32_768.0 * unit + 127.0 - y).shr(8)
            }
            false => (y + 512.0).when(x.ge(0.0), 65_536.0 * unit + 511.0 - y).shr(10),
        }
    })
}

/// The power of two that a scale is, nearly enough.
pub fn exponent(scale: f32) -> Option<i32> {
    let exponent = libm::log2f(scale);
    ((exponent - exponent.round()).abs() < 1e-3).then_some(exponent.round() as i32)
}
