//! A strided convolution along one axis as the sum of one for each phase of its stride.
//!
//! Those have a stride of 1, so a CPU can take them in Winograd's tiles. Speech encoders and audio
//! codecs spend much of their time in such layers.

use super::{Rebuild, rebuild};
use crate::Result;
use crate::ir::{DType, Graph, Op, Value, WindowAxis};

/// With fewer channels or outputs, another pass over the result costs more than the tiles save.
const LEAST_SIZE: usize = 128;

pub(crate) fn split_strides(graph: Graph) -> Result<Graph> {
    if !graph.values().any(|value| worthwhile(&graph, value).is_some()) {
        return Ok(graph);
    }
    rebuild(&graph, |pass, value| {
        worthwhile(pass.old, value).map(|axis| by_phases(pass, value, axis)).transpose()
    })
}

/// The value's window, if it is a convolution that gains.
fn worthwhile(graph: &Graph, value: Value) -> Option<WindowAxis> {
    let node = graph.node(value);
    let Op::Conv { window, groups: 1 } = &node.op else { return None };
    let [axis @ WindowAxis { size, stride: stride @ 2.., dilation: 1, before, after }] = window[..]
    else {
        return None;
    };
    let (x, weights) = (graph.shape(node.inputs[0]), graph.constant_of(node.inputs[1]));
    // Weights that several sizes share must be cut alike in all of them.
    let is_long = node.ty.shape[1] >= LEAST_SIZE || node.config.shares_weights;
    let pays = 2 * size >= 3 * stride
        && before.max(after) < size
        && x[1] >= 2 * size
        && x[2].min(node.ty.shape[2]) >= LEAST_SIZE
        && is_long
        && node.ty.dtype == DType::F32
        && node.config.is_empty()
        && weights.is_some_and(|it| !it.is_packed() && it.as_quantised().is_none());
    pays.then_some(axis)
}

fn by_phases(pass: &mut Rebuild<'_>, conv: Value, axis: WindowAxis) -> Result<Value> {
    let (inputs, outputs) = (pass.inputs(conv), pass.old.shape(conv)[1]);
    let (graph, WindowAxis { size, stride, .. }) = (&mut pass.new, axis);
    let (length, mut terms) = (graph.shape(inputs[0])[1], Vec::new());
    for tap in (0..stride).rev() {
        let taps = (size - tap).div_ceil(stride);
        let before = axis.before.saturating_sub(tap).div_ceil(stride);
        let (first, needed) = (tap + before * stride - axis.before, outputs + taps - 1 - before);
        let count = needed.min((length - first).div_ceil(stride));
        let x = graph.slice(inputs[0], 1, first, count, stride as isize)?;
        let weights = graph.slice(inputs[1], 1, tap, taps, stride as isize)?;
        let window = vec![WindowAxis { before, after: needed - count, ..WindowAxis::new(taps) }];
        terms.push(graph.push(Op::Conv { window, groups: 1 }, &[x, weights])?);
    }
    terms[1..].iter().try_fold(terms[0], |sum, &term| graph.add(sum, term))
}
