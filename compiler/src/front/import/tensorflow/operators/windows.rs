//! Convolutions and pools.
//!
//! The builder takes channels first and its primitives have them last, so for NHWC the transposes
//! here cancel against the builder's own.

use super::arithmetic::operand;
use super::{Call, Single};
use crate::error::{bail, ensure};
use crate::import::tensorflow::call::sizes;
use crate::ir::{Graph, Value, Window, WindowAxis};
use crate::{Result, Rounding};

pub const OPERATORS: &[(&str, Single)] = &[
    ("AvgPool", average_pool),
    ("AvgPool3D", average_pool),
    ("Conv2D", conv),
    ("Conv2DBackpropInput", conv_transpose),
    ("Conv3D", conv),
    ("DepthwiseConv2dNative", depthwise),
    ("MaxPool", max_pool),
    ("MaxPool3D", max_pool),
];

/// The spatial entries of a list that has `width` of them for each dimension, in the node's
/// format. Those of the batch and the channels must be `neutral`, as must all of a missing list.
fn spatial(
    call: &Call,
    name: &str,
    rank: usize,
    width: usize,
    neutral: usize,
) -> Result<Vec<usize>> {
    let mut entries = match call.list(name) {
        [] => vec![neutral; rank * width],
        given => sizes(given)?,
    };
    ensure!(entries.len() == rank * width, "`{name}` is {entries:?} for {rank} dimensions");
    if call.channel_axis()? == -1 {
        entries[width..].rotate_right(width);
    }
    let spatial = entries.split_off(2 * width);
    let plain = entries.iter().all(|&entry| entry == neutral);
    ensure!(plain, "`{name}` along the batch or the channels is not supported");
    Ok(spatial)
}

/// The window of these taps over an input of these spatial sizes.
fn window(call: &Call, input: &[usize], taps: &[usize]) -> Result<Window> {
    ensure!(taps.len() == input.len(), "a window of {taps:?} does not fit {input:?}");
    let rank = input.len() + 2;
    let (strides, dilations) =
        (spatial(call, "strides", rank, 1, 1)?, spatial(call, "dilations", rank, 1, 1)?);
    let pads = spatial(call, "explicit_paddings", rank, 2, 0)?;
    let is_explicit = call.text("padding")? == "EXPLICIT";
    ensure!(
        is_explicit || pads.iter().all(|&pad| pad == 0),
        "`explicit_paddings` contradicts `padding`"
    );
    let axis = |at: usize| {
        let axis = WindowAxis {
            stride: strides[at],
            dilation: dilations[at],
            ..WindowAxis::new(taps[at])
        };
        match call.text("padding")? {
            "VALID" => Ok(axis),
            "SAME" => axis.padded_same(input[at], false),
            "EXPLICIT" => Ok(WindowAxis { before: pads[2 * at], after: pads[2 * at + 1], ..axis }),
            other => bail!("there is no padding `{other}`"),
        }
    };
    (0..input.len()).map(axis).collect()
}

/// Applies `operation` to `x` with its channels first.
fn channels_first(
    graph: &mut Graph,
    call: &Call,
    x: Value,
    operation: impl FnOnce(&mut Graph, Value) -> Result<Value>,
) -> Result<Value> {
    ensure!(matches!(graph.rank(x), 4 | 5), "{} is not a batch of images or volumes", graph.ty(x));
    let x = graph.move_axis(x, call.channel_axis()?, 1)?;
    let y = operation(graph, x)?;
    graph.move_axis(y, 1, call.channel_axis()?)
}

/// A filter of `[taps.., a, b]` as `[b, a, taps..]`.
fn builder_weight(graph: &mut Graph, filter: Value) -> Result<Value> {
    let filter = graph.move_axis(filter, -2, 0)?;
    graph.move_axis(filter, -1, 0)
}

fn conv(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [x, filter] = call.operands()?;
    convolve(graph, call, x, filter)
}

fn depthwise(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [x, filter] = call.operands()?;
    let given = graph.shape(x)[graph.axis(x, call.channel_axis()?)?];
    let filter = match *graph.shape(filter) {
        [height, width, channels, multiplier] if channels == given => {
            graph.reshape(filter, &[height, width, 1, channels * multiplier])?
        }
        _ => bail!("the filter {:?} does not fit {:?}", graph.shape(filter), graph.shape(x)),
    };
    convolve(graph, call, x, filter)
}

fn convolve(graph: &mut Graph, call: &Call, x: Value, filter: Value) -> Result<Value> {
    let weight = builder_weight(graph, filter)?;
    channels_first(graph, call, x, |graph, x| {
        let (input, kernel) = (graph.shape(x), graph.shape(weight));
        let groups = input[1].checked_div(kernel[1]).unwrap_or(1);
        let window = window(call, &input[2..], &kernel[2..])?;
        graph.conv(x, weight, None, &window, groups)
    })
}

/// The gradient of the convolution that would take an input of the given shape to `x`.
fn conv_transpose(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [shape, filter, x] = call.operands()?;
    let output = match (&call.sizes(graph, shape)?[..], call.channel_axis()?) {
        (&[height, width], _) | (&[_, height, width, _], -1) | (&[_, _, height, width], _) => {
            [height, width]
        }
        (other, _) => bail!("{other:?} is not the shape of an image"),
    };
    let weight = builder_weight(graph, filter)?;
    channels_first(graph, call, x, |graph, x| {
        let window = window(call, &output, &graph.shape(weight)[2..])?;
        let mut unread = Vec::new();
        for ((axis, length), &given) in window.iter().zip(output).zip(&graph.shape(x)[2..]) {
            ensure!(
                axis.outputs(length)? == given,
                "{output:?} does not convolve to {:?}",
                graph.shape(x)
            );
            unread.push((axis.before + length + axis.after - axis.reach()) % axis.stride);
        }
        graph.conv_transpose(x, weight, None, &window, &unread, 1)
    })
}

fn pool_window(graph: &Graph, call: &Call, x: Value) -> Result<Window> {
    window(call, &graph.shape(x)[2..], &spatial(call, "ksize", graph.rank(x), 1, 1)?)
}

fn max_pool(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    channels_first(graph, call, operand(call)?, |graph, x| {
        graph.max_pool(x, &pool_window(graph, call, x)?, Rounding::Floor)
    })
}

fn average_pool(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    channels_first(graph, call, operand(call)?, |graph, x| {
        graph.average_pool(x, &pool_window(graph, call, x)?, Rounding::Floor, false)
    })
}
