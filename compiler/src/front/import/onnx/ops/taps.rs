//! The taps of a resizing filter: their weights, and their sum.

use super::{add_bias, dims};
use crate::Result;
use crate::ir::{Graph, ReduceOp, Value};

/// Up to this many taps are gathered one by one, so that their sum is one elementwise step.
const MOST_SEPARATE_TAPS: usize = 4;

/// Makes the weights of one output's sources sum to 1.
///
/// A NaN or an infinity times a weight of 0 would spoil the sum, so the taps that have no weight
/// read the heaviest one's source, and share its weight.
pub(super) fn normalise(taps: &mut [(usize, f64)]) {
    let total = taps.iter().map(|tap| tap.1).sum::<f64>().max(f64::MIN_POSITIVE);
    let (source, heaviest) = *taps.iter().max_by(|a, b| a.1.total_cmp(&b.1)).expect("it has taps");
    let idle = taps.iter().filter(|tap| tap.1 == 0.0).count();
    // A power of two, so that a lone source comes out exact.
    let share = heaviest / (idle + 1).next_power_of_two() as f64;
    let mut rest = Some(heaviest - share * idle as f64);
    for tap in taps {
        if tap.1 == 0.0 {
            *tap = (source, share);
        } else if *tap == (source, heaviest) {
            tap.1 = rest.take().unwrap_or(heaviest);
        }
        tap.1 /= total;
    }
}

/// Keys' cubic kernel.
pub(super) fn cubic(distance: f64, a: f64) -> f64 {
    match distance {
        ..=1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
        ..2.0 => (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a,
        _ => 0.0,
    }
}

/// Replaces an axis by sums of its elements, from `sources` and `weights` of `[taps, outputs]`.
pub(super) fn weighted_sum(
    g: &mut Graph,
    x: Value,
    axis: usize,
    sources: Value,
    weights: Value,
) -> Result<Value> {
    let ([taps, outputs], trailing) = (dims(g, sources)?, vec![1; g.rank(x) - 1 - axis]);
    let weights = g.reshape(weights, &[&[taps, outputs], &trailing[..]].concat())?;
    if taps > MOST_SEPARATE_TAPS {
        let gathered = g.gather(x, sources, axis as isize)?;
        let terms = g.mul(gathered, weights)?;
        return g.reduce(ReduceOp::Sum, terms, &[axis as isize], false);
    }
    let mut sum = None;
    for tap in 0..taps {
        let (sources, weights) = (g.index(sources, 0, tap)?, g.index(weights, 0, tap)?);
        let gathered = g.gather(x, sources, axis as isize)?;
        let term = g.mul(gathered, weights)?;
        sum = Some(add_bias(g, term, sum)?);
    }
    Ok(sum.expect("a filter has at least two taps"))
}
