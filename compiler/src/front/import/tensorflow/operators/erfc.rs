//! `erfc`, with a small relative error in its tail, where `1 - erf` has no digits left.

use std::f64::consts::PI;

use crate::Result;
use crate::import::formula::formula;
use crate::ir::{DType, Graph, Value};

/// `erfc(|x|)` is `exp(-x^2) t f(t)` with `t = 2 / (2 + |x|)`, where `f` is smooth enough for a short
/// Chebyshev series.
pub fn erfc(graph: &mut Graph, x: Value) -> Result<Value> {
    // From `end` on, the result is no longer a normal number.
    let (terms, end) = if graph.dtype(x) == DType::F64 { (24, 26.5) } else { (9, 10.0) };
    let least = 2.0 / (2.0 + end);
    let (middle, radius) = ((1.0 + least) / 2.0, (1.0 - least) / 2.0);
    let series = chebyshev(terms, |u| {
        let t = middle + radius * u;
        let x = 2.0 / t - 2.0;
        libm::erfc(x) * libm::exp(x * x) / t
    });
    formula(graph, [x], |[x]| {
        let t = 2.0 / (x.abs() + 2.0);
        let u = t * (1.0 / radius) - middle / radius;
        let highest = u.number(series[terms - 1]);
        let f =
            series.iter().rev().skip(1).fold(highest, |sum, &coefficient| sum * u + coefficient);
        let tail = (-(x * x)).exp() * (t * f);
        (2.0 - tail).when(x.lt(0.0), tail)
    })
}

/// The polynomial that meets `function` at the Chebyshev points of `-1..1`, lowest power first.
fn chebyshev(terms: usize, function: impl Fn(f64) -> f64) -> Vec<f64> {
    let angles = (0..terms).map(|at| PI * (at as f64 + 0.5) / terms as f64);
    let samples: Vec<_> = angles.map(|angle| (angle, function(libm::cos(angle)))).collect();
    let power = |degree| Vec::from_iter((0..terms).map(|at| f64::from(u8::from(at == degree))));
    // The polynomial of degree -1 is that of degree 1.
    let (mut sum, mut previous, mut current) = (vec![0.0; terms], power(1), power(0));
    for degree in 0..terms {
        let products = samples.iter().map(|(angle, y)| y * libm::cos(degree as f64 * angle));
        let weight = products.sum::<f64>() * if degree == 0 { 1.0 } else { 2.0 } / terms as f64;
        sum.iter_mut().zip(&current).for_each(|(sum, coefficient)| *sum += weight * coefficient);
        let raised = [0.0].iter().chain(&current);
        let next =
            raised.zip(&previous).map(|(raised, previous)| 2.0 * raised - previous).collect();
        previous = std::mem::replace(&mut current, next);
    }
    sum
}
