//! Rows that start where the copy engine and wide loads can take them.

use crate::back::gpu::families::hopper;
use crate::ir::{DType, TensorType};
use crate::schedule::{Elementwise, Operand, Rewriter, Task, View};

/// The bytes at a multiple of which each row should start.
pub(super) const ALIGN: usize = 16;

/// Whether this is `dtype` in a buffer, in rows that start at ascending multiples of 16 bytes.
pub(in crate::back::gpu) fn has_aligned_rows(operand: &Operand, dtype: DType) -> bool {
    let align = ALIGN / dtype.size();
    operand.as_view().is_some_and(|view| {
        let mut axes = view.layout.axes().rev();
        let aligned = |(size, stride)| size == 1 || (stride > 0 && stride % align as isize == 0);
        view.dtype == dtype
            && view.layout.offset % align == 0
            && axes.next().is_some_and(|(_, step)| step == 1)
            && axes.all(aligned)
    })
}

/// The left factor of a product that would be copied, and the elements that its rows should start at
/// multiples of. Images of few channels, and few rows, have kernels of their own.
pub(super) fn unaligned_rows(task: &Task) -> Option<(&View, usize)> {
    const FEW_CHANNELS: usize = 8;
    const FEW_ROWS: usize = 32;
    let (x, align) = (task.inputs.first()?, ALIGN / task.dtype.size());
    let is_copied = hopper::could_take(task)
        && !has_aligned_rows(x, task.dtype)
        && x.dtype() == task.dtype
        && x.shape()
            .last()
            .is_some_and(|&width| width > FEW_CHANNELS && x.ty().elements() > FEW_ROWS * width);
    Some((x.as_view().filter(|_| is_copied)?, align))
}

/// Whether no input of a task would come to need a copy.
pub(super) fn stays_aligned(old: &Task, new: &Task) -> bool {
    let is_aligned = |x: &Operand| has_aligned_rows(x, x.dtype());
    old.inputs.iter().zip(&new.inputs).all(|(old, new)| is_aligned(new) || !is_aligned(old))
}

/// Copies an input to aligned rows of the task's type, unless it has them.
pub(super) fn align_rows(task: &mut Task, input: usize, rewriter: &mut Rewriter<'_>) {
    let (source, dtype) = (task.inputs[input].clone(), task.dtype);
    if has_aligned_rows(&source, dtype) {
        return;
    }
    let (&length, rows) = source.shape().split_last().expect("a factor has rows");
    let padded = [rows, &[length.next_multiple_of(ALIGN / dtype.size())]].concat();
    let buffer = rewriter.buffer(&TensorType::new(dtype, padded));
    let copy = buffer.with(buffer.layout.narrowed(rows.len(), 0..length));
    rewriter.push(Task::map(task.name.clone(), Elementwise::copy(source, dtype), copy.clone()));
    task.inputs[input] = copy.into();
}
