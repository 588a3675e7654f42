//! Removes the steps that only repeat rows, as an upsampling does, or a mask for each image.
//!
//! A kernel finds a row of an operand by any number of strides. So here an operand's rows may come
//! to have more dimensions than its task has, which nothing before this may be given.

use super::edit::Uses;
use super::{Fitted, remove};
use crate::schedule::lower::with_finer_epilogue;
use crate::schedule::{Kind, Operand, Task};

pub(super) fn read_in_place(tasks: &mut Vec<Fitted>, buffers: usize) {
    let uses = Uses::of(tasks.iter().map(|(task, _)| task), buffers);
    let mut idle = Vec::new();
    for at in 0..tasks.len() {
        let (task, fitting) = &tasks[at];
        let readers = uses.readers(task.output.buffer);
        let can_wait = |&reader: &usize| {
            let mut views = task.operands().filter_map(Operand::as_view);
            uses.lasts(task.output.buffer, at, reader)
                && views.all(|view| uses.lasts(view.buffer, at, reader))
        };
        let can_move = uses.writer(task.output.buffer) == Some(at)
            && task.scratch.is_empty()
            && fitting.writes_plainly()
            && task.output.layout.is_dense()
            && readers.iter().all(can_wait);
        if !can_move {
            continue;
        }
        let changed = |&reader: &usize| match task.kind {
            Kind::Map => Some((reader, with_mask(&tasks[reader], task)?)),
            Kind::MatMul | Kind::Conv { .. } if readers.len() == 1 => {
                Some((reader, (with_finer_epilogue(task, &tasks[reader].0)?, fitting.clone())))
            }
            _ => None,
        };
        let changed = readers.iter().map(changed).collect::<Option<Vec<_>>>();
        if let Some(changed) = changed.filter(|changed| !changed.is_empty()) {
            changed.into_iter().for_each(|(reader, fitted)| tasks[reader] = fitted);
            idle.push(at);
        }
    }
    remove(tasks, &idle);
}

/// The attention, reading its mask from where `copy` does.
fn with_mask((task, fitting): &Fitted, copy: &Task) -> Option<Fitted> {
    let is_attention = matches!(task.kind, Kind::Attention(_)) && fitting.attention.is_none();
    let (source, mask) = (copy.copied()?, is_attention.then(|| task.mask_and_spans()[0])??);
    let is_copy = |x: &&Operand| x.as_view().is_some_and(|it| it.buffer == copy.output.buffer);
    let fits = task.operands().filter(is_copy).eq([mask])
        && mask.as_view()?.layout.is_dense()
        && mask.ty().elements() == source.ty().elements()
        && mask.shape().last() == source.shape().last();
    let mut task = fits.then(|| task.clone())?;
    task.inputs[3] = source.clone();
    Some((task, fitting.clone()))
}
