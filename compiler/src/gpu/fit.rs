//! Reshapes a schedule so that the fast kernels can take its products.

use std::collections::HashMap;

use super::families::{Unfolding, attention, hopper, is_depthwise};
use super::instance::{WIDEST, dividing};
use super::machine::Machine;
use crate::Result;
use crate::ir::{DType, Layout, Tensor, TensorType, WindowAxis};
use crate::schedule::{BufferId, Kind, Operand, Rewriter, Schedule, Task};

/// Returns the tasks that unfold an image, by position. They are maps with an input and no program.
pub(super) fn fit(schedule: &mut Schedule, machine: &Machine) -> Result<HashMap<usize, Unfolding>> {
    let mut unfoldings: HashMap<BufferId, Unfolding> = HashMap::new();
    schedule.rewrite(|mut task, rewriter| {
        if matches!(task.kind, Kind::Conv { groups, .. } if is_depthwise(&task, groups)) {
            rewriter.widen_quantised(&mut task);
        }
        task.program = task.program.as_ref().map(|program| program.without_grids());
        match task.kind {
            Kind::Custom { .. } => super::custom::clear_results(&task, rewriter),
            Kind::Attention { .. } if attention::suits_matrix_cores(&task) => {
                (0..3).for_each(|input| align_rows(&mut task, input, rewriter));
            }
            Kind::MatMul | Kind::Conv { .. } if machine.hopper && hopper::could_take(&task) => {
                if let Some(unfolding) = unfolding(&task) {
                    unfoldings.insert(unfold(&mut task, unfolding, rewriter), unfolding);
                } else if task.inputs[0].shape().last().is_some_and(|k| k % WIDEST == 0) {
                    align_rows(&mut task, 0, rewriter);
                }
            }
            _ => {}
        }
        if let (Kind::Conv { .. }, Some(Operand::View(weight))) = (&task.kind, task.inputs.get(1))
            && !weight.layout.is_dense()
        {
            let dtype = weight.dtype;
            rewriter.copy_input(&mut task, 1, dtype);
        }
        rewriter.push(task);
        Ok(())
    })?;
    let found = |(at, task): (usize, &Task)| Some((at, *unfoldings.get(&task.output.buffer)?));
    Ok(schedule.tasks.iter().enumerate().filter_map(found).collect())
}

/// Whether this is `f16` in a buffer, in rows that start at ascending multiples of 16 bytes.
pub(super) fn has_aligned_rows(operand: &Operand) -> bool {
    operand.as_view().is_some_and(|view| {
        let mut axes = view.layout.axes().rev();
        let aligned = |(size, stride)| size == 1 || (stride > 0 && stride % WIDEST as isize == 0);
        view.dtype == DType::F16
            && view.layout.offset % WIDEST == 0
            && axes.next().is_some_and(|(_, step)| step == 1)
            && axes.all(aligned)
    })
}

fn align_rows(task: &mut Task, input: usize, rewriter: &mut Rewriter<'_>) {
    if !has_aligned_rows(&task.inputs[input]) {
        rewriter.copy_input(task, input, DType::F16);
    }
}

/// How to unfold a convolution's input, if its pixels are too small to copy one tap at a time.
fn unfolding(task: &Task) -> Option<Unfolding> {
    /// What one thread can hold.
    const LONGEST_RUN: usize = 128;
    let (&Kind::Conv { window, .. }, &[.., channels]) = (&task.kind, task.inputs[0].shape()) else {
        return None;
    };
    let [_, height, width] = window;
    let small = channels % WIDEST != 0 || (channels == WIDEST && height.size * width.size > 1);
    // Each window must start at a multiple of 16 bytes.
    let depth = (height.size * channels).next_multiple_of(WIDEST / dividing(width.stride, WIDEST));
    let pixels = WIDEST / dividing(depth, WIDEST);
    (small && width.dilation == 1 && pixels * depth <= LONGEST_RUN).then_some(Unfolding {
        window,
        depth,
        pixels,
    })
}

/// Pushes the task that unfolds the input, and makes the convolution a pointwise one on its result.
fn unfold(task: &mut Task, unfolding: Unfolding, rewriter: &mut Rewriter<'_>) -> BufferId {
    let Unfolding { window: [_, _, width], depth, pixels } = unfolding;
    let (&[images, _, lines, outputs, filters], Operand::Constant(weight)) =
        (&task.output.layout.shape[..], &task.inputs[1])
    else {
        unreachable!("a convolution on Hopper has five dimensions and constant weights");
    };
    let line = ((outputs - 1) * width.stride + width.size).next_multiple_of(pixels) * depth;
    let unfolded = rewriter.buffer(&TensorType::new(DType::F16, [images * lines, line]));
    let source = vec![task.inputs[0].clone()];
    rewriter.push(Task::new(task.name.clone(), Kind::Map, DType::F16, source, unfolded.clone()));

    let layout = |shape: &[usize], strides: [usize; 5]| Layout {
        shape: shape.to_vec(),
        strides: strides.iter().map(|&stride| stride as isize).collect(),
        offset: 0,
    };
    let run = width.size * depth;
    let ty = TensorType::new(DType::F16, [filters, 1, 1, 1, run]);
    let mut bytes = vec![0; ty.bytes()];
    let places = layout(weight.shape(), [run, 0, weight.shape()[4], depth, 1]);
    weight.copy_into(DType::F16, &mut bytes, &places);
    let weight = Tensor::from_bytes(ty, bytes).expect("the bytes were made for this type");
    let strides = [lines * line, 0, line, width.stride * depth, 1];
    let windows = unfolded.with(layout(&[images, 1, lines, outputs, run], strides));
    task.inputs = vec![windows.into(), Operand::Constant(weight)];
    task.kind = Kind::Conv { window: [WindowAxis::new(1); 3], groups: 1 };
    unfolded.buffer
}
