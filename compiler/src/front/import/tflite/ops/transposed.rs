//! Transposed convolutions.

use super::layers::{Layer, widened};
use super::{Call, Single};
use crate::error::bail;
use crate::ir::{DType, Graph, Value, WindowAxis};
use crate::{Error, Result};

pub const OPERATORS: &[(&str, Single)] =
    &[("Convolution2DTransposeBias", of_mediapipe), ("TRANSPOSE_CONV", transposed_conv)];

/// One on an image and weights whose channels are last.
fn spread(
    graph: &mut Graph,
    [x, weights]: [Value; 2],
    window: &[WindowAxis],
    extra: &[usize],
) -> Result<Value> {
    let (x, weights) = (graph.move_axis(x, -1, 1)?, graph.move_axis(weights, -1, 0)?);
    let y = graph.conv_transpose(x, weights, None, window, extra, 1)?;
    graph.move_axis(y, 1, -1)
}

fn transposed_conv(call: &mut Call<'_>) -> Result<Value> {
    let ([_, weights, x], inputs, taps) =
        (call.operands()?, call.shape::<4>(2)?, call.shape::<4>(1)?);
    let (shape, mut window, mut extra) = (call.integers(0)?, Vec::new(), Vec::new());
    for (axis, field) in [(1, 2), (2, 1)] {
        let wanted = shape.get(axis).and_then(|&size| u32::try_from(size).ok());
        let wanted =
            wanted.ok_or_else(|| Error::new(format!("it cannot give {shape:?}")))? as usize;
        let own = call.window(wanted, [taps[axis], call.count(field, 0)?, 1])?;
        let left = ((inputs[axis] - 1) * own.stride + own.size).saturating_sub(own.before);
        window.push(WindowAxis { after: left.saturating_sub(wanted), ..own });
        extra.push(wanted.saturating_sub(left));
    }
    let product = |graph: &mut Graph, x, weights| spread(graph, [x, weights], &window, &extra);
    let bounds = call.activation(3)?;
    if call.graph.dtype(x).is_float() {
        let y = call.weights(1, weights, true)?.times(call.graph, x, product)?;
        let y = call.biased(y, 3)?;
        return bounds.apply(call.graph, y);
    }
    let from = call.scaling(2)?;
    let zeros = [from.zero, if from.dtype == DType::U8 { call.weight_zero()? } else { 0 }];
    let [a, b] = widened(call.graph, [x, weights], zeros)?;
    let (sums, has_short_sums) = (product(call.graph, a, b)?, call.has_short_sums(3, 4)?);
    call.finish(sums, &Layer { input: 2, weights, bias: 3, has_short_sums }, bounds)
}

/// Its options are a C struct: the padding, then the strides across and down.
fn of_mediapipe(call: &mut Call<'_>) -> Result<Value> {
    const SAME: u32 = 1;
    call.refuse_codes()?;
    let (operands, taps) = (call.operands()?, call.shape::<4>(1)?);
    let words = call.custom_options.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    let [padding @ 1..=2, across @ 1..=0xffff, down @ 1..=0xffff, ..] = Vec::from_iter(words)[..]
    else {
        bail!("its options are no padding and strides");
    };
    let axes = [(taps[1], down as usize), (taps[2], across as usize)];
    let excess = |a: usize, b| if padding == SAME { a.saturating_sub(b) } else { 0 };
    let window = axes.map(|(taps, stride)| {
        let cut = excess(taps, stride);
        WindowAxis { stride, before: cut / 2, after: cut - cut / 2, ..WindowAxis::new(taps) }
    });
    let y =
        spread(call.graph, operands, &window, &axes.map(|(taps, stride)| excess(stride, taps)))?;
    call.biased(y, 2)
}
