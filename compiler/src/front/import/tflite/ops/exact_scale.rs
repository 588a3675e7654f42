//! `round(sum * scale)` with a 64-bit float's rounding, in integers.
//!
//! That is how LiteRT ends a fully connected layer. A multiplier of 31 bits nearly always gives the
//! same byte for every sum, and one of 53 bits does the rest.

use crate::Result;
use crate::error::ensure;
use crate::import::formula::formula;
use crate::import::tflite::scales::Multiplier;
use crate::ir::{BinaryOp, DType, Graph, Rescale, Tensor, Value};

/// The codes of `sums`, none of which is larger than `reach`, by one scale or one for each column.
pub fn rescale(
    graph: &mut Graph,
    sums: Value,
    reach: i64,
    scales: &[f64],
    to: Rescale,
) -> Result<Value> {
    let faulty = scales.iter().find(|scale| !(0.0..65_536.0).contains(*scale));
    ensure!(faulty.is_none(), "its scales give the factor {:e}", faulty.unwrap_or(&0.0));
    let equal = |&scale: &f64| equal_multiplier(scale, reach, to);
    let short: Option<Vec<_>> =
        if to.dtype.size() == 1 { scales.iter().map(equal).collect() } else { None };
    match short {
        Some(all) => Multiplier::apply_each(graph, sums, (&all, &[all.len()]), to),
        None => in_two_parts(graph, sums, reach, scales, to),
    }
}

/// A multiplier that passes from each code to the next at the very sum that the scale does.
fn equal_multiplier(scale: f64, reach: i64, to: Rescale) -> Option<Multiplier> {
    let nearest = Multiplier::of(scale).ok()?;
    if nearest.value == 0 || nearest.shift > 0 && reach >> (31 - nearest.shift) != 0 {
        return (reach as f64 * scale < 0.499).then_some(Multiplier { value: 0, shift: 0 });
    }
    let wanted = |sum: i64| (sum as f64 * scale).round() as i64;
    let first_sum = |code: i64| {
        let near = ((code as f64 - 0.5) / scale).ceil() as i64;
        near + i64::from(wanted(near) < code) - i64::from(wanted(near - 1) >= code)
    };
    let steps = Vec::from_iter((to.low..to.high).map(|below| {
        let code = i64::from(below - to.zero) + 1;
        (code, first_sum(code).clamp(-reach, reach + 1))
    }));
    let agrees = |candidate: &Multiplier| {
        let gives =
            |sum: i64| (((sum * i64::from(candidate.value)) >> (30 - candidate.shift)) + 1) >> 1;
        steps.iter().all(|&(code, sum)| {
            (sum > reach || gives(sum) >= code) && (sum == -reach || gives(sum - 1) < code)
        })
    };
    let values = [0, 1, -1].into_iter().filter_map(|by| nearest.value.checked_add(by));
    values.map(|value| Multiplier { value, ..nearest }).find(agrees)
}

fn in_two_parts(
    graph: &mut Graph,
    sums: Value,
    reach: i64,
    scales: &[f64],
    to: Rescale,
) -> Result<Value> {
    // Each scale is `(high * 2^26 + low) / 2^(26 + shift)`, and no sum beyond its bound gives another code.
    let mut columns: [Vec<i64>; 4] = Default::default();
    for &scale in scales {
        let (fraction, exponent) = libm::frexp(scale);
        let bound = reach.min((131_072.0 / scale) as i64);
        // A sum of over 35 bits leaves room for fewer of the scale's.
        let lost = (64 - bound.leading_zeros() as i32 - 35).max(0);
        let bits = (fraction * 2f64.powi(53 - lost)) as i64;
        let parts = [
            bits >> 26,
            if lost > 0 { 0 } else { bits & ((1 << 26) - 1) },
            (27 - lost - exponent).min(63).into(),
            bound,
        ];
        ensure!(lost < 26 && parts[2] > 0, "its sums are too large");
        columns.iter_mut().zip(parts).for_each(|(column, part)| column.push(part));
    }
    let [high, low, shift, bound] =
        columns.map(|it| graph.constant(Tensor::new(&[scales.len()], &it)));
    let sums = graph.cast(sums, DType::I64)?;
    let units =
        formula(graph, [sums, high, low, shift, bound], |[sum, high, low, shift, bound]| {
            let size = sum.abs().min(bound);
            let (upper, lower) = (size * high, size * low);
            // A float would round up from half of its last bit, which is the top bit of this.
            let rough = (upper + lower.shr(26)).shr(27);
            let smeared =
                [1, 2, 4, 8, 16, 32].into_iter().fold(rough, |bits, by| bits | bits.shr(by));
            let product = upper + (lower + smeared - smeared.shr(1)).shr(26);
            (product.binary(BinaryOp::Shr, shift - 1.0) + 1.0).shr(1) * sum.clamp(-1.0, 1.0)
        })?;
    let units = graph.cast(units, DType::I32)?;
    Multiplier::ONE.apply(graph, units, to)
}
