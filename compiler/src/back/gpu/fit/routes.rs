//! Removes a gather that only reorders rows, by having the step before it write them in that order.

use super::edit::Uses;
use super::{Fitted, Merged, merge_pairs};
use crate::back::gpu::instance::WIDEST;
use crate::ir::{Layout, Tensor};
use crate::schedule::lower::destinations;
use crate::schedule::{BufferId, Kind, Operand, Schedule};

/// Where a task writes each piece of its result. Its own output says only where they start from.
#[derive(Clone)]
pub(in crate::back::gpu) struct Route {
    /// The elements of a piece: some rows, or a part of one.
    pub width: usize,
    /// The `i32` offsets of the first pieces. Each further run of as many lies `step` further on.
    pub offsets: Tensor,
    step: isize,
    /// A bit for each bit of any offset.
    pub bits: usize,
}

/// This must follow all that takes a task's output for where its elements lie.
pub(super) fn route_rows(tasks: &mut Vec<Fitted>, schedule: &Schedule) {
    merge_pairs(tasks, schedule.buffers.len(), |tasks, at, uses| routed(tasks, at, uses, schedule));
}

/// Gives the task before the gather `at` its work.
fn routed(tasks: &[Fitted], at: usize, uses: &Uses, schedule: &Schedule) -> Option<Merged> {
    let (gather, to) = (&tasks[at].0, &tasks[at].0.output);
    let (Kind::Gather, [Operand::View(x), Operand::Constant(indices)], None) =
        (&gather.kind, &gather.inputs[..], &gather.program)
    else {
        return None;
    };
    let writer = uses.writer(x.buffer)?;
    let (mut task, mut fitting) = tasks[writer].clone();
    let (&[tables, length, width], &columns) =
        (&x.layout.shape[..], task.output.layout.shape.last()?)
    else {
        return None;
    };
    // No run that a thread stores may span two pieces.
    let longest_run = if to.dtype.size() == 1 { 2 * WIDEST } else { WIDEST };
    let divides = width.is_multiple_of(columns)
        || columns.is_multiple_of(width) && width.is_multiple_of(longest_run);
    let fits = divides
        && matches!(
            task.kind,
            Kind::MatMul | Kind::Conv { .. } | Kind::Norm { .. } | Kind::Attention(_)
        )
        && fitting.writes_plainly()
        && [x, &task.output].iter().all(|view| view.layout.is_dense())
        && x.layout.elements() == task.output.layout.elements()
        && uses.readers(x.buffer) == [at]
        && uses.lasts(x.buffer, writer, at)
        && to.buffer != BufferId::STATES
        && to.layout.strides[2] == 1
        && to.layout.strides.iter().all(|&stride| stride >= 0)
        && schedule.buffers[to.buffer.0] / to.dtype.size() < 1 << 30;
    let places = destinations(indices, fits.then_some(length)?)?;
    let offset = |at: usize| to.layout.position(&[at / length, places[at % length], 0]);
    let offsets = (0..tables * length).map(|at| (offset(at) - to.layout.offset) as i32);
    fitting.route = Some(Route::new(&Vec::from_iter(offsets), width));
    let layout = Layout { offset: to.layout.offset, ..Layout::dense(&task.output.layout.shape) };
    task.output = to.with(layout);
    Some(Merged { idle: at, kept: writer, both: (task, fitting) })
}

impl Route {
    /// The HIP for the offset of the element at `row` and `column`, from the member `offsets`.
    pub fn place(&self, columns: usize) -> String {
        let (Self { width, step, .. }, period) = (self, self.offsets.elements());
        let (piece, inside) = match (width / columns, columns / width) {
            (0, pieces) => (
                format!("(Count(row) * {pieces} + Count(column) / {width})"),
                format!("Count(column) % {width}"),
            ),
            (rows, _) => (
                format!("(Count(row) / {rows})"),
                format!("Count(row) % {rows} * {columns} + column"),
            ),
        };
        format!(
            "offsets[{piece} % {period}] + Offset({piece} / {period}) * {step} + Offset({inside})"
        )
    }

    fn new(offsets: &[i32], width: usize) -> Self {
        let step = |period: usize| offsets.get(period).map_or(0, |next| next - offsets[0]);
        let repeats = |&period: &usize| {
            offsets.len().is_multiple_of(period)
                && offsets.iter().zip(&offsets[period..]).all(|(a, b)| b - a == step(period))
        };
        let period = (1..offsets.len()).find(repeats).unwrap_or(offsets.len());
        Self {
            width,
            offsets: Tensor::new(&[period], &offsets[..period]),
            step: step(period) as isize,
            bits: offsets.iter().fold(0, |bits, &offset| bits | offset as usize),
        }
    }
}
