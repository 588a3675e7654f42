//! Gives an attention of few queries the work of the steps before it: the maps of its queries and
//! its newest key, such as a rotary embedding, and the writes to its caches.

use super::edit::Uses;
use super::{Fitted, Fitting, remove};
use crate::back::gpu::families::thin_attention::{Append, Source, ThinAttention};
use crate::back::gpu::machine::Machine;
use crate::ir::{DType, TensorType};
use crate::schedule::{BufferId, Kind, Operand, Schedule, Task, View};

/// This must follow all that asks who reads a buffer: what a task absorbs, it has only as scratch.
pub(super) fn absorb_steps(tasks: &mut Vec<Fitted>, buffers: usize) {
    let uses = Uses::of(tasks.iter().map(|(task, _)| task), buffers);
    let mut idle = Vec::new();
    for at in 0..tasks.len() {
        let Some(mut thin) = tasks[at].1.attention.clone() else { continue };
        let search = Search { tasks, uses: &uses, at };
        let queries = search.map_of(&tasks[at].0.inputs[0], at);
        let mut absorbed = Vec::from_iter(queries);
        thin.queries = queries.map(|map| tasks[map].0.clone());
        if let [Some((key, first)), Some((value, second))] =
            [1, 2].map(|input| search.append(input))
            && first[0] != second[0]
        {
            thin.appends = Some([key, value]);
            absorbed.extend(first.into_iter().chain(second));
        }
        let views = absorbed.iter().flat_map(|&step| views(&tasks[step].0));
        let needed = Vec::from_iter(views.map(|view| view.buffer));
        let mut epilogue = tasks[at].0.program.iter().flat_map(|program| &program.operands);
        // An epilogue takes what it finds in scratch for a value that the kernel holds.
        if epilogue.any(|x| x.as_view().is_some_and(|view| needed.contains(&view.buffer))) {
            continue;
        }
        tasks[at].1.is_guarded = absorbed.iter().any(|&step| tasks[step].1.is_guarded);
        tasks[at].0.scratch.extend(needed);
        tasks[at].1.attention = Some(thin);
        idle.extend(absorbed);
    }
    remove(tasks, &idle);
}

/// Follows each attention whose workgroups cannot merge their parts with a step that does.
pub(super) fn add_merges(tasks: &mut Vec<Fitted>, schedule: &mut Schedule, machine: &Machine) {
    for (mut task, mut fitting) in std::mem::take(tasks) {
        let mut merge = None;
        if let Some(thin) = &mut fitting.attention
            && let Some(bytes) = thin.part_bytes(&task, machine)
        {
            let parts = schedule.buffer(&TensorType::new(DType::U8, [bytes]));
            task.scratch.push(parts.buffer);
            thin.parts = Some(parts);
            let mut own: ThinAttention = thin.clone();
            (own.merges, own.queries, own.appends) = (true, None, None);
            merge = Some((task.clone(), Fitting { attention: Some(own), ..Fitting::default() }));
        }
        tasks.extend([(task, fitting)].into_iter().chain(merge));
    }
}

fn views(task: &Task) -> impl Iterator<Item = &View> {
    task.operands().filter_map(Operand::as_view)
}

fn overlap(a: &View, b: &View) -> bool {
    let (first, second) = (a.byte_span(), b.byte_span());
    a.buffer == b.buffer && first.start < second.end && second.start < first.end
}

/// Looks among the steps before the attention `at`.
struct Search<'a> {
    tasks: &'a [Fitted],
    uses: &'a Uses,
    at: usize,
}

impl Search<'_> {
    /// Whether a step would read the same if it ran with the attention.
    fn can_wait(&self, step: usize) -> bool {
        let lasts = |buffer: BufferId| self.uses.lasts(buffer, step, self.at);
        // The attention may come to write a state.
        views(&self.tasks[step].0).all(|view| view.buffer != BufferId::STATES && lasts(view.buffer))
    }

    /// The map that writes an operand for this one reader.
    fn map_of(&self, operand: &Operand, reader: usize) -> Option<usize> {
        let view = operand.as_view()?;
        let step = self.uses.writer(view.buffer)?;
        let map = &self.tasks[step].0;
        let fits = map.kind == Kind::Map
            && map.program.is_some()
            && map.inputs.is_empty()
            && map.output.dtype == view.dtype
            && map.output.layout.is_dense()
            && self.uses.readers(view.buffer) == [reader]
            && self.uses.lasts(view.buffer, step, self.at)
            && self.can_wait(step);
        fits.then_some(step)
    }

    /// The write of one row that the keys or the values come from, and the steps that it replaces.
    fn append(&self, input: usize) -> Option<(Append, Vec<usize>)> {
        let attention = &self.tasks[self.at].0;
        let (cache, queries) = (attention.inputs[input].as_view()?, attention.inputs[0].shape()[1]);
        let touches = |task: &Task| {
            matches!(task.kind, Kind::Control(_))
                || views(task).chain(task.writes()).any(|view| overlap(view, cache))
        };
        // An attention that has taken a write over still has the cache among its inputs.
        let step = (0..self.at).rev().find(|&step| touches(&self.tasks[step].0))?;
        let write = &self.tasks[step].0;
        let (&[images, keys, heads, width], Kind::Write, [update, place]) =
            (&cache.layout.shape[..], &write.kind, &write.inputs[..])
        else {
            return None;
        };
        let by_head = Some(cache.layout.transposed(&[0, 2, 1, 3]));
        let layouts = [by_head, cache.layout.reshaped(&[images, 1, keys, heads * width])];
        let fits = queries == 1
            && update.shape()[2] == 1
            && cache.dtype != DType::F64
            && layouts.into_iter().flatten().any(|it| cache.with(it).is_same(&write.output))
            && views(attention).filter(|view| overlap(view, cache)).count() == 1
            && self.can_wait(step);
        let operand = update.reshaped(&[images, heads, width]).filter(|_| fits)?;
        let map = self.map_of(update, step);
        let row = Source { operand, map: map.map(|map| self.tasks[map].0.clone()) };
        Some((Append { row, place: place.clone() }, [step].into_iter().chain(map).collect()))
    }
}
