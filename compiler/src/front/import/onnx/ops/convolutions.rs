//! Convolutions, and the window attributes that they share with pools.

use super::Operator::{self, Many, One};
use super::{dims, line, size_of};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::Node;
use crate::import::onnx::tensor::sizes;
use crate::ir::{Combine, DType, Graph, TensorType, Value, Window, WindowAxis};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(match name {
        "Conv" => One(|g, node| conv(g, node, node.inputs()?, node.optional(2)?)),
        "ConvTranspose" => One(conv_transpose),
        "CausalConvWithState" => Many(causal_conv),
        "Col2Im" => One(columns_to_image),
        _ => return None,
    })
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Padding {
    Given,
    None,
    /// Enough to keep the size, with an odd pad before the input if `extra_before`.
    Same {
        extra_before: bool,
    },
}

pub(super) fn padding(node: &Node) -> Result<Padding> {
    let choices = [
        ("NOTSET", Padding::Given),
        ("", Padding::Given),
        ("VALID", Padding::None),
        ("SAME_UPPER", Padding::Same { extra_before: false }),
        ("SAME_LOWER", Padding::Same { extra_before: true }),
    ];
    node.choice("auto_pad", &choices)
}

/// A list with `count` entries, which all have one default.
fn per_axis(node: &Node, name: &str, count: usize, default: usize) -> Result<Vec<usize>> {
    let given = node.attribute::<Vec<usize>>(name)?.filter(|given| !given.is_empty());
    let list = given.unwrap_or_else(|| vec![default; count]);
    ensure!(list.len() == count, "the attribute `{name}` must have {count} entries, not {list:?}");
    Ok(list)
}

/// A window of these taps, with the node's strides, dilations and explicit pads.
pub(super) fn given_window(node: &Node, taps: &[usize]) -> Result<Window> {
    let rank = taps.len();
    let (strides, dilations) =
        (per_axis(node, "strides", rank, 1)?, per_axis(node, "dilations", rank, 1)?);
    let pads = per_axis(node, "pads", 2 * rank, 0)?;
    let axis = |at: usize| {
        let (stride, dilation, before, after) =
            (strides[at], dilations[at], pads[at], pads[rank + at]);
        let axis = WindowAxis { size: taps[at], stride, dilation, before, after };
        axis.check().map(|()| axis)
    };
    (0..rank).map(axis).collect()
}

/// The sizes after the first two, which are the batch and the channels.
pub(super) fn spatial(g: &Graph, x: Value) -> Result<Vec<usize>> {
    ensure!(g.rank(x) > 2, "it needs at least 3 dimensions, not {:?}", g.shape(x));
    Ok(g.shape(x)[2..].to_vec())
}

/// The window that slides over `x`, with automatic padding worked out.
pub(super) fn window(g: &Graph, node: &Node, x: Value, taps: &[usize]) -> Result<Window> {
    let (inputs, window) = (spatial(g, x)?, given_window(node, taps)?);
    ensure!(taps.len() == inputs.len(), "a kernel of {taps:?} does not fit {:?}", g.shape(x));
    let padding = padding(node)?;
    let padded = |(axis, input): (&WindowAxis, usize)| match padding {
        Padding::Given => Ok(*axis),
        Padding::None => Ok(WindowAxis { before: 0, after: 0, ..*axis }),
        Padding::Same { extra_before } => axis.padded_same(input, extra_before),
    };
    let padded: Window = window.iter().zip(inputs).map(padded).collect::<Result<_>>()?;
    check_pads(&window, &padded).map(|()| padded)
}

/// Beside `auto_pad`, exporters write pads that are zeros or that repeat it.
fn check_pads(given: &[WindowAxis], automatic: &[WindowAxis]) -> Result<()> {
    let agrees = given == automatic || given.iter().all(|axis| axis.before + axis.after == 0);
    ensure!(agrees, "the attribute `pads` contradicts `auto_pad`");
    Ok(())
}

/// The taps of a weight, which the attribute may only repeat.
pub(super) fn kernel(g: &Graph, node: &Node, weight: Value) -> Result<Vec<usize>> {
    let taps = spatial(g, weight)?;
    let stated = node.get("kernel_shape", Vec::<usize>::new())?;
    ensure!(
        stated.is_empty() || stated == taps,
        "the kernel is {stated:?}, but the weight is {:?}",
        g.shape(weight)
    );
    Ok(taps)
}

pub(super) fn conv(
    g: &mut Graph,
    node: &Node,
    [x, weight]: [Value; 2],
    bias: Option<Value>,
) -> Result<Value> {
    let window = window(g, node, x, &kernel(g, node, weight)?)?;
    g.conv(x, weight, bias, &window, node.get("group", 1)?)
}

fn conv_transpose(g: &mut Graph, node: &Node) -> Result<Value> {
    let [x, weight] = node.inputs()?;
    let (inputs, mut window) = (spatial(g, x)?, given_window(node, &kernel(g, node, weight)?)?);
    let (mut extra, padding) = (per_axis(node, "output_padding", inputs.len(), 0)?, padding(node)?);
    let (given, stated) = (window.clone(), node.get::<Vec<usize>>("output_shape", Vec::new())?);
    // A stated shape overrides the pads.
    let is_automatic = stated.is_empty() && padding != Padding::Given;
    if padding == Padding::None {
        window.iter_mut().for_each(|axis| (axis.before, axis.after) = (0, 0));
    }
    let wanted = match stated {
        shape if shape.len() == inputs.len() => shape,
        shape if shape.len() == inputs.len() + 2 => shape[2..].to_vec(),
        shape if !shape.is_empty() => bail!("{:?} cannot become {shape:?}", g.shape(x)),
        _ if matches!(padding, Padding::Same { .. }) => {
            inputs.iter().zip(&window).map(|(input, axis)| input * axis.stride).collect()
        }
        none => none,
    };
    for (at, (axis, wanted)) in window.iter_mut().zip(wanted).enumerate() {
        let full = inputs[at].saturating_sub(1) * axis.stride + axis.reach() + extra[at];
        let cut = full.saturating_sub(wanted);
        let extra_after = padding == Padding::Same { extra_before: false };
        axis.before = if extra_after { cut / 2 } else { cut.div_ceil(2) };
        axis.after = cut - axis.before;
        extra[at] += wanted.saturating_sub(full);
    }
    if is_automatic {
        check_pads(&given, &window)?;
    }
    g.conv_transpose(x, weight, node.optional(2)?, &window, &extra, node.get("group", 1)?)
}

/// A depthwise convolution over the past and the present, and the past of the next call.
fn causal_conv(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let [x, weight] = node.inputs()?;
    let ([batch, channels, length], taps) = (dims(g, x)?, size_of(g, weight, 2)?);
    let past = match node.optional(3)? {
        Some(past) => past,
        None => g.full(g.dtype(x), &[batch, channels, taps.saturating_sub(1)], 0)?,
    };
    ensure!(
        size_of(g, past, 2)? + 1 == taps,
        "{taps} taps cannot have a past of {:?}",
        g.shape(past)
    );
    let signal = g.concat(&[past, x], 2)?;
    let y = g.conv(signal, weight, node.optional(2)?, &[WindowAxis::new(taps)], channels)?;
    let is_gated =
        node.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    let y = if is_gated { g.silu(y)? } else { y };
    Ok(vec![y, g.narrow(signal, 2, length..length + taps - 1)?])
}

/// Adds each tap of each block into its place in the padded image, and cuts the padding off.
fn columns_to_image(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let (image, taps) = (sizes(&node.ints(g, 1)?)?, sizes(&node.ints(g, 2)?)?);
    ensure!(image.len() == taps.len(), "blocks of {taps:?} do not fit an image of {image:?}");
    TensorType::new(g.dtype(x), &image[..])
        .check()
        .and(TensorType::new(g.dtype(x), &taps[..]).check())?;
    let (window, rank) = (given_window(node, &taps)?, image.len());
    let (mut positions, mut padded) = (g.scalar(DType::I64, 0), Vec::new());
    for (at, (axis, &size)) in window.iter().zip(&image).enumerate() {
        let (blocks, length) = (axis.outputs(size)?, axis.before + size + axis.after);
        let mut shape = line(2 * rank, at, axis.size);
        shape[rank + at] = blocks;
        let along = node.table(g, DType::I64, &shape, |entry| {
            entry / blocks * axis.dilation + entry % blocks * axis.stride
        })?;
        positions = g.affine(positions, length as f64, 0.0)?;
        positions = g.add(positions, along)?;
        padded.push(length);
    }
    let ([batch, rows, blocks], count) = (dims(g, x)?, g.ty(positions).elements());
    let channels = rows / taps.iter().product::<usize>();
    ensure!(
        channels * count == rows * blocks,
        "{:?} does not hold the blocks of {taps:?} in an image of {image:?}",
        g.shape(x)
    );
    let updates = g.reshape(x, &[batch, channels, count])?;
    let updates = g.move_axis(updates, 2, 0)?;
    let canvas = g.full(g.dtype(x), &[&padded[..], &[batch, channels]].concat(), 0)?;
    let flat = g.reshape(canvas, &[padded.iter().product(), batch, channels])?;
    let positions = g.reshape(positions, &[count, 1])?;
    let sums = g.scatter_nd(flat, positions, updates, Some(Combine::Add))?;
    let mut y = super::reshape_like(g, sums, canvas)?;
    for (at, (axis, size)) in (0..).zip(window.iter().zip(image)) {
        y = g.narrow(y, at, axis.before..axis.before + size)?;
    }
    let order: Vec<usize> = [rank, rank + 1].into_iter().chain(0..rank).collect();
    g.transpose(y, &order)
}
