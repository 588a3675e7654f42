//! Cutting a task into bands of rows, each of which is a task on its own.

use std::ops::Range;

use crate::ir::{Layout, WindowAxis};
use crate::schedule::{Kind, Task};

/// Up to `count` tasks that each write the next stretch of the output, if the task can be cut.
pub(super) fn cut(task: &Task, count: usize) -> Option<Vec<Task>> {
    let output = &task.output.layout;
    let axis = output.shape.iter().position(|&size| size > 1).filter(|_| output.is_dense())?;
    let is_cuttable = match task.kind {
        Kind::Map => true,
        Kind::Conv { .. } | Kind::Pool { .. } => axis < 4,
        Kind::MatMul => (output.shape.len(), axis) == (2, 0),
        Kind::Softmax { .. } | Kind::Norm { .. } => axis == 0,
        _ => false,
    };
    let (length, height) = (output.shape[axis], output.shape[axis].div_ceil(count));
    let starts = is_cuttable.then(|| (0..length).step_by(height))?;
    starts.map(|start| band(task, axis, start..length.min(start + height))).collect()
}

fn band(task: &Task, axis: usize, rows: Range<usize>) -> Option<Task> {
    let narrow = |layout: &Layout| layout.narrowed(axis, rows.clone());
    let mut band = task.clone();
    band.output.layout = narrow(&task.output.layout);
    band.program = task.program.as_ref().map(|program| program.viewed(narrow));
    if let Some(input) = band.inputs.first_mut() {
        let needed = match &mut band.kind {
            Kind::Conv { window, .. } | Kind::Pool { window, .. } if axis > 0 => {
                narrow_window(&mut window[axis - 1], &rows, input.shape()[axis])?
            }
            _ => rows.clone(),
        };
        *input = input.viewed(|layout| layout.narrowed(axis, needed.clone()));
    }
    Some(band)
}

/// Leaves a window the padding that these outputs see. Gives the inputs that they read, if any.
fn narrow_window(
    window: &mut WindowAxis,
    rows: &Range<usize>,
    inputs: usize,
) -> Option<Range<usize>> {
    // Both count from the start of the padding.
    let first = rows.start * window.stride;
    let end = (rows.end - 1) * window.stride + (window.size - 1) * window.dilation + 1;
    let before = window.before;
    let inside = first.max(before)..end.min(before + inputs);
    if inside.is_empty() {
        return None;
    }
    (window.before, window.after) = (inside.start - first, end - inside.end);
    Some(inside.start - before..inside.end - before)
}
