//! The true size of an output axis that follows from a padded dimension, as half a length does.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use super::batch::is_same_operation;
use crate::ir::{Graph, Op, Value};

/// An axis that is `rise` shorter for each whole `run` by which a dimension is below `top`.
/// Strides, pools and upsampling, in any order, all give such a size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Staircase {
    pub dimension: usize,
    pub top: usize,
    pub run: usize,
    pub rise: usize,
}

impl Staircase {
    /// That of an axis which is the dimension itself.
    pub fn exact(dimension: usize, padded: usize) -> Self {
        Self { dimension, top: padded, run: 1, rise: 1 }
    }

    /// The axis's size, given its size in the schedule and the dimension's true one.
    pub fn size(&self, padded: usize, given: usize) -> usize {
        padded.saturating_sub((self.top - given) / self.run * self.rise)
    }

    /// The staircase that gives `size_at` over a span, whose end is the schedule's size. It is
    /// compared at every size of a short span, and on both sides of several steps of a long one.
    pub(super) fn fit(
        dimension: usize,
        span: RangeInclusive<usize>,
        size_at: &mut dyn FnMut(usize) -> usize,
    ) -> Option<Self> {
        const SHORT: usize = 64;
        let (least, most) = span.clone().into_inner();
        let padded = size_at(most);
        let mut found = Self { rise: 0, ..Self::exact(dimension, most) };
        if let Some(first) = step_below(most, least, size_at) {
            found.rise = padded.checked_sub(size_at(first))?;
            found.run = step_below(first, least, size_at)
                .map_or(most, |second| first - second)
                .max(most - first);
            found.top = first + found.run;
        }
        let edges = [1, 2, 3, 5, 7].map(|eighths| least + (most - least) * eighths / 8).into_iter();
        let edges = edges.map(|near| found.top - (found.top - near) / found.run * found.run);
        let mut probes: Vec<usize> = match most - least {
            ..SHORT => span.clone().collect(),
            _ => edges.flat_map(|edge| [edge, edge + 1]).chain([least]).collect(),
        };
        probes.retain(|given| span.contains(given));
        probes.into_iter().all(|given| found.size(padded, given) == size_at(given)).then_some(found)
    }
}

/// The greatest size from `least` up to `from` at which the axis is not as it is at `from`.
fn step_below(from: usize, least: usize, size_at: &mut dyn FnMut(usize) -> usize) -> Option<usize> {
    let (level, mut same, mut leap) = (size_at(from), from, 1);
    if size_at(least) == level {
        return None;
    }
    let mut other = loop {
        let next = same.saturating_sub(leap).max(least);
        if size_at(next) != level {
            break next;
        }
        (same, leap) = (next, 2 * leap);
    };
    while same - other > 1 {
        let middle = other.midpoint(same);
        *(if size_at(middle) == level { &mut same } else { &mut other }) = middle;
    }
    Some(other)
}

/// Whether the real positions of an output's axis come before all of its padding, so that cutting
/// it short removes just that. They do not if several padded rows were joined end to end.
pub(super) fn padding_comes_last(graphs: [&Graph; 2], output: usize, axis: usize) -> bool {
    let [exact, padded] = graphs;
    let [a, b] = graphs.map(|graph| graph.outputs()[output].value);
    let (mut open, mut seen) = (vec![(a, b, axis)], HashSet::new());
    while let Some((a, b, axis)) = open.pop() {
        let (own, other) = (exact.node(a), padded.node(b));
        let varies = |&(a, b, axis): &(Value, Value, usize)| {
            exact.rank(a) == padded.rank(b) && exact.shape(a).get(axis) != padded.shape(b).get(axis)
        };
        if !varies(&(a, b, axis)) || !is_same_operation(own, other) || !seen.insert((a, b, axis)) {
            continue;
        }
        let operands = own.inputs.iter().zip(&other.inputs).map(|(&a, &b)| (a, b));
        let along = |axis: usize| operands.clone().map(move |(a, b)| (a, b, axis));
        match &other.op {
            Op::Transpose(order) => open.extend(along(order[axis])),
            Op::Concat(joined)
                if *joined == axis && along(axis).rev().skip(1).any(|it| varies(&it)) =>
            {
                return false;
            }
            Op::Reshape(shape) => {
                // The axis starts where one of the operand's does, and only that one may vary.
                let (from, outer) =
                    (padded.shape(other.inputs[0]), shape[..axis].iter().product::<usize>());
                let starts =
                    |&at: &usize| from[at] > 1 && from[..at].iter().product::<usize>() == outer;
                let Some(first) = (0..from.len()).find(starts) else { continue };
                let is_joined =
                    |&at: &usize| from[first..at].iter().product::<usize>() < shape[axis];
                if (first + 1..from.len())
                    .take_while(is_joined)
                    .flat_map(along)
                    .any(|it| varies(&it))
                {
                    return false;
                }
                open.extend(along(first));
            }
            Op::MatMul | Op::Conv { .. } | Op::Gather { .. } => open.extend(along(axis).take(1)),
            _ => open.extend(along(axis)),
        }
    }
    true
}
