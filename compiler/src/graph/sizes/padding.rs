//! Which sizes without a schedule of their own may run on a larger one, and what they then give.

use std::collections::HashMap;
use std::rc::Rc;

use super::batch::Pair;
use super::derived::{Staircase, padding_comes_last};
use super::{Dimension, Extent};
use crate::error::{Error, Result, refusal};
use crate::ir::Graph;
use crate::limits::MAX_PROOF_NODES;

/// Gives a model's graph at sizes of its open dimensions that have no schedule, unless it refuses them.
pub(super) struct Probe<'a>(pub &'a mut dyn FnMut(&[usize]) -> Option<Graph>);

impl Probe<'_> {
    /// Whether every size of a dimension from `least` up gives its own answer when it is padded.
    /// `dimensions` say how each of the others is padded, where that has been settled.
    pub fn is_batch(
        &mut self,
        index: usize,
        least: usize,
        dimensions: &[Dimension],
        graphs: &[Graph],
    ) -> Result<bool> {
        let mut cases: Vec<(Vec<usize>, usize)> = Vec::new();
        let mut budget = MAX_PROOF_NODES;
        for (plan, graph) in graphs.iter().enumerate() {
            let choices = |(at, other): (usize, &Dimension)| match other.padded_from {
                _ if at == index => other.padded_to(plan, least),
                Some(least) if other.is_batch => other.padded_to(plan, least),
                _ => other.sizes[plan]..=other.sizes[plan],
            };
            let choices: Vec<_> = dimensions.iter().enumerate().map(choices).collect();
            let count =
                choices.iter().fold(1usize, |all, one| all.saturating_mul(one.clone().count()));
            budget = budget.saturating_sub((count - 1).saturating_mul(graph.values().len()));
            // Past the budget one size is still tried, since most dimensions fail at any.
            let mut combinations = vec![Vec::new()];
            for sizes in choices
                .into_iter()
                .map(|all| all.rev().take(if budget > 0 { usize::MAX } else { 2 }))
            {
                let longer =
                    |size| combinations.iter().map(move |start| [start, &[size][..]].concat());
                combinations = sizes.flat_map(longer).collect();
            }
            let is_padded = |sizes: &Vec<usize>| sizes[index] < dimensions[index].sizes[plan];
            cases.extend(combinations.into_iter().filter(is_padded).map(|sizes| (sizes, plan)));
        }
        cases.truncate(if budget > 0 { usize::MAX } else { 1 });
        for (sizes, plan) in cases {
            let mut padded = sizes.clone();
            padded[index] = dimensions[index].sizes[plan];
            let is_scheduled =
                dimensions.iter().zip(&padded).all(|(it, &size)| it.sizes[plan] == size);
            let other = if is_scheduled { Some(None) } else { self.0(&padded).map(Some) };
            let (Some(exact), Some(other)) = (self.0(&sizes), other) else { return Ok(false) };
            let graphs = [&exact, other.as_ref().unwrap_or(&graphs[plan])];
            if !(Pair { graphs, sizes: [sizes[index], padded[index]] }).is_batch() {
                return Ok(false);
            }
        }
        let name = &dimensions[index].name;
        let too_many = || {
            refusal(
                format!(
                    "`{name}` has too many sizes to prove at each that padding keeps the answer"
                ),
                format!("add `pad = [{name}]` if its rows never mix, or give it a narrower range"),
            )
        };
        (budget > 0).then_some(true).ok_or_else(too_many)
    }

    /// How each derived axis of each output shrinks below the sizes of one plan.
    pub fn staircases(
        &mut self,
        (plan, padded): (usize, &Graph),
        dimensions: &[Dimension],
        outputs: &[Vec<Extent>],
    ) -> Result<Vec<Vec<Option<Staircase>>>> {
        let mut found: Vec<Vec<_>> = outputs.iter().map(|axes| vec![None; axes.len()]).collect();
        let axes = outputs
            .iter()
            .enumerate()
            .flat_map(|(at, axes)| (0..axes.len()).map(move |axis| (at, axis)));
        let is_counted = |at: usize| padded.outputs()[at].length.map(|_| padded.outputs()[at].axis);
        let axes = axes.filter(|&(at, axis)| is_counted(at) != Some(axis));
        let axes: Vec<_> =
            axes.filter(|&(at, axis)| outputs[at][axis] == Extent::Derived).collect();
        for (index, dimension) in dimensions.iter().enumerate().filter(|(_, it)| !it.is_batch) {
            let Some(least) = dimension.padded_from.filter(|_| !axes.is_empty()) else { continue };
            let span = dimension.padded_to(plan, least);
            let mut known: HashMap<usize, Option<Rc<Graph>>> = HashMap::new();
            // A size that the model refuses, such as an odd one, counts as the next that it takes.
            let mut at_least = |size: usize| {
                const FARTHEST: usize = 64;
                let mut sizes: Vec<usize> = dimensions.iter().map(|it| it.sizes[plan]).collect();
                (size..=*span.end()).take(FARTHEST).find_map(|size| {
                    sizes[index] = size;
                    let graph = known.entry(size).or_insert_with(|| self.0(&sizes).map(Rc::new));
                    Some((size, graph.clone()?))
                })
            };
            // Sizes that are too small for the model have no true answer to match.
            let refused =
                partition_point(span.clone().count(), |at| at_least(span.start() + at).is_none());
            let least = at_least(span.start() + refused).map_or(*span.end(), |(size, _)| size);
            for &(output, axis) in &axes {
                let length =
                    |graph: &Graph| graph.shape(graph.outputs()[output].value).get(axis).copied();
                let mut size_at =
                    |size| at_least(size).and_then(|(_, it)| length(&it)).unwrap_or(0);
                let stairs = Staircase::fit(index, least..=*span.end(), &mut size_at);
                if stairs.is_some_and(|stairs| stairs.rise == 0) {
                    continue;
                }
                let shorter = stairs.and_then(|stairs| at_least(stairs.top - stairs.run));
                let can_cut = shorter.is_some_and(|(_, exact)| {
                    dimension.is_bounded || padding_comes_last([&exact, padded], output, axis)
                });
                if !can_cut || std::mem::replace(&mut found[output][axis], stairs).is_some() {
                    return Err(uncuttable(&padded.outputs()[output].name, axis, &dimension.name));
                }
            }
        }
        Ok(found)
    }
}

/// How many of the first of `count` positions pass a test that later ones fail.
fn partition_point(count: usize, mut passes: impl FnMut(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, if passes(0) { count } else { 0 });
    while low < high {
        let middle = low.midpoint(high);
        if passes(middle) { low = middle + 1 } else { high = middle }
    }
    low
}

fn uncuttable(output: &str, axis: usize, name: &str) -> Error {
    refusal(
        format!("axis {axis} of `{output}` cannot be cut to its true size once `{name}` is padded"),
        format!("return it with `{name}` as an axis of its own, or list exact sizes without `pad`"),
    )
}

pub(super) fn needs_consent(name: &str) -> Error {
    refusal(
        format!("`{name}` is not a batch, so padding it to the next size could change the answer"),
        format!(
            "add `pad = [{name}]` if the model masks the padding, or list exact sizes: `{name} = [..]`"
        ),
    )
}
