//! Fourier transforms of real numbers, which round as KISS FFT does.

use std::f64::consts::PI;

use super::{Call, MOST};
use crate::Result;
use crate::error::ensure;
use crate::import::formula::{Term, formula};
use crate::ir::{DType, Graph, Tensor, Value};

/// The real and the imaginary parts of a tensor with three axes, and their type.
#[derive(Clone, Copy)]
struct Complex<'a>([Term<'a>; 2], DType);

pub fn transform(call: &mut Call<'_>, is_inverse: bool) -> Result<Value> {
    let (x, given) = call.samples(0, &[DType::I16, DType::I32, DType::F32])?;
    let (length, graph) = (call.named("fft_length", 4..=MOST)?, &mut *call.graph);
    ensure!(length.is_power_of_two(), "its length of {length} is no power of two");
    let (dtype, mut shape) = (graph.dtype(x), graph.shape(x).to_vec());
    let [from, to] = if is_inverse { [length + 2, length] } else { [length, length + 2] };
    ensure!(given <= from, "{given} numbers are too many for a length of {length}");
    let zero = graph.scalar(dtype, 0);
    let x = graph.pad_constant(x, -1, 0, from - given, zero)?;
    let pairs = graph.reshape_inferring(x, &[-1, from as i64 / 2, 2])?;
    let [real, imaginary] = [0, 1].map(|part| graph.narrow(pairs, 2, part..part + 1));
    let y = formula(graph, [real?, imaginary?], |parts| {
        let (x, half) = (Complex(parts, dtype), length / 2);
        let Complex([real, imaginary], _) = match is_inverse {
            true => x.tangled(half).transformed(half, 1.0),
            false => x.transformed(half, -1.0).untangled(half),
        };
        let y = real.with(imaginary, |graph, a, b| graph.concat(&[a, b], 2));
        if is_inverse && dtype.is_float() { y / length as f64 } else { y }
    })?;
    shape.last_mut().into_iter().for_each(|last| *last = to);
    graph.reshape(y, &shape)
}

impl<'a> Complex<'a> {
    /// The complex transform along the second axis, whose phases have this sign. The third counts
    /// the interleaved sequences that are still apart.
    fn transformed(self, length: usize, sign: f64) -> Self {
        let (mut x, mut done) = (self.each(|graph, it| graph.swap_axes(it, 1, 2)), 1);
        while done < length {
            let radix = if (length / done).ilog2() % 2 == 1 { 2 } else { 4 };
            let apart = length / done / radix;
            let part = |at: usize| {
                let part = x.range(2, at * apart, apart, 1).divided(radix);
                let phase = |k| sign * 2.0 * PI * (at * k * apart) as f64 / length as f64;
                if at == 0 { part } else { part.turned((0..done).map(phase)) }
            };
            x = if radix == 2 {
                Self::joined(&part(0).both(part(1)))
            } else {
                let ([even, even_less], [odd, odd_less]) =
                    (part(0).both(part(2)), part(1).both(part(3)));
                let [real, imaginary] = odd_less.0;
                let quarter = if sign > 0.0 { [-imaginary, real] } else { [imaginary, -real] };
                let ([a, c], [b, d]) = (even.both(odd), even_less.both(Self(quarter, self.1)));
                Self::joined(&[a, b, c, d])
            };
            done *= radix;
        }
        x
    }

    /// The spectrum of real samples, from that of their pairs.
    fn untangled(self, half: usize) -> Self {
        let ([real, imaginary], [sum, turned]) =
            (self.range(1, 0, 1, 1).divided(2).0, self.mirrored(half, -1.0));
        let [first, last] =
            [real + imaginary, real - imaginary].map(|it| Self([it, it * 0.0], self.1));
        let [[a, b], [c, d]] = [sum, turned].map(|it| it.0.map(|part| self.wide(part)));
        let halved =
            |it: Term<'a>| if self.1.is_float() { it * 0.5 } else { it.shr(1).cast(self.1) };
        let [low, high] = [[a + c, b + d], [a - c, d - b]].map(|it| Self(it.map(halved), self.1));
        Self::joined(&[first, Self::folded(low, high, half), last])
    }

    /// The reverse.
    fn tangled(self, half: usize) -> Self {
        let [first, last] = [0, half].map(|at| self.range(1, at, 1, 1).0[0]);
        let [sum, turned] = self.mirrored(half, 1.0);
        let [low, high] = sum.both(turned);
        let ends = Self([first + last, first - last], self.1).divided(2);
        Self::joined(&[ends, Self::folded(low, high.conjugate(), half)])
    }

    /// The sum of each bin up to the middle and its mirror image, and their difference turned.
    fn mirrored(self, half: usize, sign: f64) -> [Self; 2] {
        let [low, high] =
            [self.range(1, 1, half / 2, 1), self.range(1, half - 1, half / 2, -1).conjugate()];
        let [sum, difference] = low.divided(2).both(high.divided(2));
        [
            sum,
            difference
                .turned((1..half / 2 + 1).map(|k| sign * PI * (k as f64 / half as f64 + 0.5))),
        ]
    }

    /// The bins from 1 on, from those of [`Self::mirrored`].
    fn folded(low: Self, high: Self, half: usize) -> Self {
        Self::joined(&[low.range(1, 0, half / 2 - 1, 1), high.range(1, half / 2 - 1, half / 2, -1)])
    }

    fn each(self, step: impl Fn(&mut Graph, Value) -> Result<Value>) -> Self {
        Self(self.0.map(|it| it.with(it, |graph, x, _| step(graph, x))), self.1)
    }

    fn range(self, axis: isize, start: usize, count: usize, step: isize) -> Self {
        self.each(|graph, x| graph.slice(x, axis, start, count, step))
    }

    fn joined(pieces: &[Self]) -> Self {
        let join = |part: usize| {
            let (first, all) = (pieces[0].0[part], pieces.iter().map(|it| it.0[part].value()));
            first.with(first, |graph, _, _| graph.concat(&Vec::from_iter(all), 1))
        };
        Self([0, 1].map(join), pieces[0].1)
    }

    /// The sum and the difference.
    fn both(self, other: Self) -> [Self; 2] {
        let ([a, b], [c, d]) = (self.0, other.0);
        [[a + c, b + d], [a - c, b - d]].map(|it| Self(it, self.1))
    }

    fn conjugate(self) -> Self {
        Self([self.0[0], -self.0[1]], self.1)
    }

    /// Integers are scaled down at each stage, so that they stay in range.
    fn divided(self, by: usize) -> Self {
        let scaled = |it| self.rounded(self.wide(it) * (self.one() / by as f64).floor());
        if self.1.is_float() { self } else { Self(self.0.map(scaled), self.1) }
    }

    /// Turns each position of the second axis by its phase.
    fn turned(self, phases: impl ExactSizeIterator<Item = f64> + Clone) -> Self {
        let [a, b] = self.0.map(|it| self.wide(it));
        let [c, d] = [f64::cos, f64::sin].map(|wave| {
            let stored =
                |x: f64| if self.1.is_float() { x } else { (0.5 + self.one() * x).floor() };
            let table = Tensor::from_scalars(
                self.1,
                &[phases.len(), 1],
                phases.clone().map(wave).map(stored),
            );
            self.wide(a.with(a, |graph, _, _| Ok(graph.constant(table))))
        });
        Self([a * c - b * d, a * d + b * c].map(|it| self.rounded(it)), self.1)
    }

    /// The integer that stands for 1.
    fn one(self) -> f64 {
        2f64.powi(self.1.bits() as i32 - 1) - 1.0
    }

    /// In the type of a product.
    fn wide(self, x: Term<'a>) -> Term<'a> {
        match self.1 {
            DType::I16 => x.cast(DType::I32),
            DType::I32 => x.cast(DType::I64),
            _ => x,
        }
    }

    fn rounded(self, product: Term<'a>) -> Term<'a> {
        let bits = self.1.bits() as i32 - 1;
        if self.1.is_float() {
            product
        } else {
            (product + 2f64.powi(bits - 1)).shr(bits).cast(self.1)
        }
    }
}
