//! Splits a transposed convolution whose phases have different taps.
//!
//! The builder makes it one convolution, with weights of zero for the taps that a phase lacks.
//! That suits codes, but in floats a zero times NaN or infinity would spoil an output that never
//! reads that input.

use std::ops::Range;

use super::rebuild;
use crate::Result;
use crate::ir::{Graph, Node, Op, Value, WindowAxis};

/// The graph without such taps, if it has any.
pub(crate) fn skip_absent_taps(graph: &Graph) -> Result<Option<Graph>> {
    let has_gaps = |node: &Node| {
        matches!(node.op, Op::Conv { .. })
            && node.ty.dtype.is_float()
            && node.config.transposes.is_some()
    };
    if !graph.has_node(&has_gaps) {
        return Ok(None);
    }
    let split = rebuild(graph, |pass, value| {
        let node = graph.node(value);
        let (Op::Conv { window, groups }, Some(transposed), true) =
            (&node.op, &node.config.transposes, has_gaps(node))
        else {
            let inner = |body: &Graph| Ok(skip_absent_taps(body)?.unwrap_or_else(|| body.clone()));
            return pass.with_bodies(value, inner);
        };
        let (inputs, graph) = (pass.inputs(value), &mut pass.new);
        let mut config = node.config.clone();
        config.transposes = None;
        graph.set_config(config);
        let (filters, taps) = graph.shape(inputs[1]).split_at(1);
        let strides: Vec<usize> = transposed.iter().map(|axis| axis.stride).collect();
        let outputs = filters[0] / groups / strides.iter().product::<usize>();
        let by_phase = [&[*groups], &strides[..], &[outputs], taps].concat();
        let weight = graph.reshape(inputs[1], &by_phase)?;
        let pixels = &node.ty.shape[..=window.len()];
        let y = Phases { x: inputs[0], groups: *groups, transposed, pixels }
            .convolve(graph, weight, window, 0)?;
        graph.reshape(y, &node.ty.shape).map(Some)
    });
    split.map(Some)
}

struct Phases<'a> {
    x: Value,
    groups: usize,
    transposed: &'a [WindowAxis],
    /// The result's batch and spatial sizes.
    pixels: &'a [usize],
}

/// The taps of the filled weight that a phase really has: the first, their count and their spacing.
type Taps = (usize, usize, usize);

impl Phases<'_> {
    /// From a weight of `[groups, phases.., outputs, taps.., channels]`, which has been split along
    /// the axes before this one, gives `[pixels.., groups, phases.., outputs]`.
    fn convolve(
        &self,
        graph: &mut Graph,
        weight: Value,
        window: &[WindowAxis],
        axis: usize,
    ) -> Result<Value> {
        let rank = window.len();
        let filters = graph.shape(weight)[..rank + 2].to_vec();
        if axis == rank {
            let flat = [&[filters.iter().product()], &graph.shape(weight)[rank + 2..]].concat();
            let weight = graph.reshape(weight, &flat)?;
            let conv = Op::Conv { window: window.to_vec(), groups: self.groups };
            let mut y = graph.push(conv, &[self.x, weight])?;
            for (at, &size) in self.pixels.iter().enumerate() {
                y = graph.narrow(y, at as isize, 0..size)?;
            }
            return graph.reshape(y, &[self.pixels, &filters].concat());
        }
        let mut parts = Vec::new();
        for (phases, taps) in runs(&self.transposed[axis]) {
            let weight = graph.narrow(weight, 1 + axis as isize, phases)?;
            let Some((first, size, dilation)) = taps else {
                let shape = [self.pixels, &graph.shape(weight)[..rank + 2]].concat();
                parts.push(graph.full(graph.dtype(self.x), &shape, 0)?);
                continue;
            };
            let weight =
                graph.slice(weight, (rank + 2 + axis) as isize, first, size, dilation as isize)?;
            let (whole, mut window) = (window[axis], window.to_vec());
            let after = whole.after.saturating_sub(whole.size - first - (size - 1) * dilation - 1);
            window[axis] =
                WindowAxis { size, dilation, before: whole.before - first, after, ..whole };
            parts.push(self.convolve(graph, weight, &window, axis + 1)?);
        }
        graph.concat(&parts, (rank + 2 + axis) as isize)
    }
}

/// Each run of neighbouring phases that have the same taps, or none.
fn runs(axis: &WindowAxis) -> Vec<(Range<usize>, Option<Taps>)> {
    let count = axis.reach().div_ceil(axis.stride);
    let mut runs: Vec<(Range<usize>, Option<Taps>)> = Vec::new();
    for phase in 0..axis.stride {
        // The taps were reversed.
        let place = |tap: usize| (count - 1 - tap) * axis.stride + phase;
        let is_real =
            |&tap: &usize| place(tap) < axis.reach() && place(tap).is_multiple_of(axis.dilation);
        let real: Vec<usize> = (0..count).filter(is_real).collect();
        let spacing = |first: usize| real.get(1).map_or(1, |second| second - first);
        let taps = real.first().map(|&first| (first, real.len(), spacing(first)));
        match runs.last_mut() {
            Some((phases, last)) if *last == taps => phases.end += 1,
            _ => runs.push((phase..phase + 1, taps)),
        }
    }
    runs
}
