//! Dimensions that have only a bound, and whose true size each run tells the graph.

use super::Open;
use crate::error::{Result, refusal};
use crate::ir::Graph;
use crate::limits::MAX_SCHEDULES;

const LENGTH_OF: &str = "the length of ";

/// The name of the input or the state that gives a bounded dimension its true size. The input is
/// no port: the runtime writes to it how far the size falls short of the schedule's.
pub(crate) fn length_name(dimension: &str) -> String {
    format!("{LENGTH_OF}{dimension}")
}

/// Whether an input of a graph is one of those.
pub fn is_length(input: &str) -> bool {
    input.starts_with(LENGTH_OF)
}

/// Ascending sizes from `bound / reach` to the bound. None is over half as large again as the last,
/// once they are large enough for that to matter.
pub(crate) fn rungs(bound: usize, reach: usize) -> Vec<usize> {
    const FIRST_HALF_STEP: usize = 24;
    let powers = (0..usize::BITS - 1).map(|power| 1 << power);
    let steps =
        powers.flat_map(|it| [it, if it / 2 * 3 < FIRST_HALF_STEP { 0 } else { it / 2 * 3 }]);
    steps.filter(|size| ((bound / reach).max(1)..bound).contains(size)).chain([bound]).collect()
}

impl Open {
    /// One that takes any size up to a bound. [`fit_rungs`] then settles its schedules.
    pub fn bounded(name: String, bound: usize) -> Self {
        const REACH: usize = 64;
        let mut sizes = rungs(bound, REACH);
        if sizes[0] > 1 {
            sizes.insert(0, 1);
        }
        Self { name, least: 1, sizes, is_range: true, may_pad: false, is_bounded: true }
    }
}

/// Drops the schedules of bounded dimensions that are too short for the model, which `compiles`
/// tells, and then as many as leave the others within the limit.
pub fn fit_rungs(open: &mut [Open], mut compiles: impl FnMut(&[usize]) -> bool) {
    let greatest = Vec::from_iter(open.iter().map(|it| it.sizes[it.sizes.len() - 1]));
    for (index, dimension) in open.iter_mut().enumerate().filter(|(_, it)| it.is_bounded) {
        let mut sizes = greatest.clone();
        let fits = |&size: &usize| {
            sizes[index] = size;
            size == greatest[index] || compiles(&sizes)
        };
        let first = dimension.sizes.iter().position(fits);
        dimension.sizes.drain(..first.unwrap_or(0));
    }
    while open.iter().fold(1, |all, it| it.sizes.len().saturating_mul(all)) > MAX_SCHEDULES {
        let thinnable = open.iter_mut().filter(|it| it.is_bounded && it.sizes.len() > 1);
        let Some(longest) = thinnable.max_by_key(|it| it.sizes.len()) else { return };
        longest.sizes = longest.sizes.iter().rev().step_by(2).rev().copied().collect();
    }
}

pub(super) fn check_taken(name: &str, graphs: &[Graph]) -> Result<()> {
    let takes = |graph: &Graph| graph.inputs().iter().any(|it| it.name == length_name(name));
    graphs.iter().all(takes).then_some(()).ok_or_else(|| {
        refusal(
            format!("`{name}` has only a bound, which is for an input of an ONNX file"),
            format!("list its sizes, with `pad = [{name}]` if the model masks the padding"),
        )
    })
}
