//! Letting a task's output take over the memory of an input that nothing reads afterwards.
//!
//! The task is cut into bands, and its output starts a little before the input, or a little after
//! it with the bands in reverse. Each band then overwrites only what earlier ones have finished
//! with. No band overlaps its own operands, so every kernel can do this unchanged.

use std::ops::Range;

use super::bands;
use crate::Compiled;
use crate::memory;
use crate::schedule::{BufferId, Kind, Operand, Schedule, Task, View};

/// Works in place in each task that has more than `threshold` bytes in use. The schedule has no
/// control flow.
pub(super) fn above(threshold: usize, bands: usize, schedule: &Schedule) -> Schedule {
    let in_use = memory::bytes_in_use(schedule, Compiled::ALIGN);
    let mut schedule = schedule.clone();
    let mut at = 0;
    for bytes in in_use {
        // Even where nothing can be reused, bands need less scratch space.
        match bands::cut(&schedule.tasks[at], bands).filter(|_| bytes > threshold) {
            Some(bands) => {
                let (place, source) = (at..at + bands.len(), dying_operand(&schedule, at));
                schedule.tasks.splice(at..=at, bands);
                source.into_iter().for_each(|source| merge(&mut schedule, place.clone(), source));
                at = place.end;
            }
            None => at += 1,
        }
    }
    schedule
}

/// The largest buffer that this task is the last to use, if it is the first to use its output.
fn dying_operand(schedule: &Schedule, at: usize) -> Option<BufferId> {
    let (task, output) = (&schedule.tasks[at], schedule.tasks[at].output.buffer);
    let is_free = |buffer: BufferId, others: &[Task]| {
        !buffer.holds_ports() && others.iter().flat_map(Task::buffers).all(|used| used != buffer)
    };
    let operands = task.operands().filter_map(Operand::as_view).map(|view| view.buffer);
    let dying = operands.filter(|&buffer| is_free(buffer, &schedule.tasks[at + 1..]));
    let largest = dying.max_by_key(|buffer| schedule.buffers[buffer.0]);
    let fills_output = task.output.ty().bytes() == schedule.buffers[output.0];
    largest.filter(|_| fills_output && is_free(output, &schedule.tasks[..at]))
}

/// Moves the output of these bands into the buffer `source`, if that saves anything.
fn merge(schedule: &mut Schedule, bands: Range<usize>, source: BufferId) {
    const ALIGN: isize = Compiled::ALIGN as isize;
    let tasks = &schedule.tasks[bands.clone()];
    let output = tasks[0].output.buffer;
    let reads = |task: &Task| -> Vec<Range<isize>> {
        let views = task.operands().filter_map(Operand::as_view);
        views.filter(|view| view.buffer == source).map(bytes).collect()
    };
    // Where the output can start, from the start of the source, going forward or backward.
    let (mut forward, mut backward) = (0, 0);
    for (index, task) in tasks.iter().enumerate() {
        let written = bytes(&task.output);
        let (later, earlier) = (&tasks[index..], &tasks[..=index]);
        forward =
            later.iter().flat_map(reads).map(|it| it.start - written.end).fold(forward, isize::min);
        backward = earlier
            .iter()
            .flat_map(reads)
            .map(|it| it.end - written.start)
            .fold(backward, isize::max);
    }
    let [old, new] = [source, output].map(|buffer| schedule.buffers[buffer.0] as isize);
    let size = |start: isize| old.max(start + new) - start.min(0);
    let (forward, backward) = (forward & -ALIGN, (backward + ALIGN - 1) & -ALIGN);
    let reverses = size(backward) < size(forward);
    let start = if reverses { backward } else { forward };
    if size(start) >= old + new {
        return;
    }
    if reverses {
        schedule.tasks[bands].reverse();
    }
    (schedule.buffers[source.0], schedule.buffers[output.0]) = (size(start) as usize, 0);
    for view in schedule.tasks.iter_mut().flat_map(views) {
        let shift = match view.buffer {
            buffer if buffer == source => (-start).max(0),
            buffer if buffer == output => start.max(0),
            _ => continue,
        };
        view.buffer = source;
        view.layout.offset += shift as usize / view.dtype.size();
    }
}

fn bytes(view: &View) -> Range<isize> {
    let span = view.byte_span();
    span.start as isize..span.end as isize
}

fn views(task: &mut Task) -> impl Iterator<Item = &mut View> {
    let Task { inputs, program, output, kind, .. } = task;
    let operands = inputs.iter_mut().chain(program.iter_mut().flat_map(|it| &mut it.operands));
    let read =
        operands.filter_map(|it| if let Operand::View(view) = it { Some(view) } else { None });
    let results = if let Kind::Custom { results, .. } = kind { &mut results[..] } else { &mut [] };
    read.chain(results).chain([output])
}
