//! Lays out an image of few channels again, so that the copy engine can fetch its windows.

use super::rows::ALIGN;
use crate::back::gpu::families::Unfolding;
use crate::back::gpu::instance::dividing;
use crate::ir::{Layout, Tensor, TensorType, WindowAxis};
use crate::schedule::{Kind, Operand, Rewriter, Task};

/// How to unfold a convolution's input, if its pixels are too small to copy one tap at a time.
pub(super) fn unfolding(task: &Task) -> Option<Unfolding> {
    /// What one thread can hold.
    const LONGEST_RUN: usize = 128;
    let (&Kind::Conv { window, .. }, &[.., channels]) = (&task.kind, task.inputs[0].shape()) else {
        return None;
    };
    let [_, height, width] = window;
    let align = ALIGN / task.dtype.size();
    let small = channels <= align && height.size * width.size > 1;
    // Each window must start at a multiple of 16 bytes.
    let depth = (height.size * channels).next_multiple_of(align / dividing(width.stride, align));
    let pixels = align / dividing(depth, align);
    (small && width.dilation == 1 && pixels * depth <= LONGEST_RUN).then_some(Unfolding {
        window,
        depth,
        pixels,
    })
}

/// Gives the task that unfolds the input, and makes the convolution a pointwise one on its result.
pub(super) fn unfold(task: &mut Task, unfolding: Unfolding, rewriter: &mut Rewriter<'_>) -> Task {
    let Unfolding { window: [_, _, width], depth, pixels } = unfolding;
    let (&[images, _, lines, outputs, filters], Operand::Constant(weight)) =
        (&task.output.layout.shape[..], &task.inputs[1])
    else {
        unreachable!("a convolution on Hopper has five dimensions and constant weights");
    };
    let line = ((outputs - 1) * width.stride + width.size).next_multiple_of(pixels) * depth;
    let unfolded = rewriter.buffer(&TensorType::new(task.dtype, [images * lines, line]));
    let source = vec![task.inputs[0].clone()];

    let layout = |shape: &[usize], strides: [usize; 5]| Layout {
        shape: shape.to_vec(),
        strides: strides.iter().map(|&stride| stride as isize).collect(),
        offset: 0,
    };
    let run = width.size * depth;
    let dtype = if task.zeros.is_some() { weight.dtype() } else { task.dtype };
    let ty = TensorType::new(dtype, [filters, 1, 1, 1, run]);
    let mut bytes = vec![0; ty.bytes()];
    let places = layout(weight.shape(), [run, 0, weight.shape()[4], depth, 1]);
    weight.copy_into(dtype, &mut bytes, &places);
    let weight = Tensor::from_bytes(ty, bytes).expect("the bytes were made for this type");
    let strides = [lines * line, 0, line, width.stride * depth, 1];
    let windows = unfolded.with(layout(&[images, 1, lines, outputs, run], strides));
    task.inputs = vec![windows.into(), Operand::Constant(weight)];
    task.kind = Kind::Conv { window: [WindowAxis::new(1); 3], groups: 1 };
    Task::new(task.name.clone(), Kind::Map, task.dtype, source, unfolded)
}
