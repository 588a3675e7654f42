//! Letting a task's output take over the memory of an input that nothing reads afterwards.
//!
//! The task is cut into bands, and its output starts a little before the input, or a little after
//! it with the bands in reverse. Each band then overwrites only what earlier ones have finished
//! with. No band overlaps its own operands, so every kernel can do this unchanged.

use std::ops::Range;

use super::bands;
use crate::schedule::memory;
use crate::schedule::{BufferId, Kind, Operand, Schedule, Task, View};

/// Works in place in each task that has more than `threshold` bytes in use. The schedule has no
/// control flow.
pub(super) fn above(threshold: usize, bands: usize, schedule: &Schedule) -> Schedule {
    let in_use = memory::bytes_in_use(schedule, hardwire_program::ALIGN);
    let (mut homes, mut tasks) = (Homes::of(schedule), Vec::new());
    for (at, (task, bytes)) in schedule.tasks.iter().zip(in_use).enumerate() {
        // Even where nothing can be reused, bands need less scratch space.
        let Some(mut bands) = (bytes > threshold).then(|| bands::cut(task, bands)).flatten() else {
            tasks.push(task.clone());
            continue;
        };
        homes
            .dying_operand(task, at)
            .into_iter()
            .for_each(|source| homes.merge(&mut bands, source));
        tasks.append(&mut bands);
    }
    for view in tasks.iter_mut().flat_map(views) {
        let (host, start) = homes.find(view.buffer);
        view.buffer = host;
        view.layout.offset += start as usize / view.dtype.size();
    }
    let buffers = homes.extents.iter().map(Range::len).collect();
    Schedule { buffers, tasks, ..schedule.clone() }
}

/// Which buffers have moved into which. Tasks name the old ones until all moves are known.
struct Homes {
    /// The first and the last task that uses each buffer.
    uses: Vec<Option<(usize, usize)>>,
    /// The buffer that each lies in, and how far from that one's first start.
    hosts: Vec<(BufferId, isize)>,
    /// The bytes that each buffer has grown to, from its first start.
    extents: Vec<Range<isize>>,
}

impl Homes {
    fn of(schedule: &Schedule) -> Self {
        let mut uses = vec![None; schedule.buffers.len()];
        for (at, task) in schedule.tasks.iter().enumerate() {
            task.buffers().for_each(|buffer| uses[buffer.0].get_or_insert((at, at)).1 = at);
        }
        let hosts = (0..uses.len()).map(|buffer| (BufferId(buffer), 0)).collect();
        let extents = schedule.buffers.iter().map(|&bytes| 0..bytes as isize).collect();
        Self { uses, hosts, extents }
    }

    /// The buffer that holds this one, and where.
    fn find(&self, buffer: BufferId) -> (BufferId, isize) {
        let (host, start) = self.hosts[buffer.0];
        (host, start - self.extents[host.0].start)
    }

    /// The size of the buffer that holds this one.
    fn room(&self, buffer: BufferId) -> usize {
        self.extents[self.find(buffer).0.0].len()
    }

    /// The largest buffer that this task is the last to use, if it is the first to use its output.
    fn dying_operand(&self, task: &Task, at: usize) -> Option<BufferId> {
        let uses = |buffer: BufferId| self.uses[buffer.0].filter(|_| !buffer.holds_ports());
        let operands = task.operands().filter_map(Operand::as_view).map(|view| view.buffer);
        let dying = operands.filter(|&buffer| uses(buffer).is_some_and(|(_, last)| last == at));
        let output = task.output.buffer;
        let fills_output = task.output.ty().bytes() == self.room(output)
            && uses(output).is_some_and(|(first, _)| first == at);
        dying.max_by_key(|&buffer| self.room(buffer)).filter(|_| fills_output)
    }

    /// Moves the output of these bands in with the buffer `source`, if that saves anything.
    fn merge(&mut self, bands: &mut [Task], source: BufferId) {
        const ALIGN: isize = hardwire_program::ALIGN as isize;
        let (output, (host, shift)) = (bands[0].output.buffer, self.find(source));
        let reads = |task: &Task| -> Vec<Range<isize>> {
            let views = task.operands().filter_map(Operand::as_view);
            let spans = views.filter(|view| view.buffer == source).map(bytes);
            spans.map(|span| span.start + shift..span.end + shift).collect()
        };
        // Where the output can start, from the start of the host, going forward or backward.
        let (reads, mut forward, mut backward) = (Vec::from_iter(bands.iter().map(reads)), 0, 0);
        for (index, task) in bands.iter().enumerate() {
            let written = bytes(&task.output);
            let (later, earlier) = (reads[index..].iter(), reads[..=index].iter());
            forward = later.flatten().map(|it| it.start - written.end).fold(forward, isize::min);
            backward =
                earlier.flatten().map(|it| it.end - written.start).fold(backward, isize::max);
        }
        let [old, new] = [source, output].map(|buffer| self.room(buffer) as isize);
        let size = |start: isize| old.max(start + new) - start.min(0);
        let (forward, backward) = (forward & -ALIGN, (backward + ALIGN - 1) & -ALIGN);
        let reverses = size(backward) < size(forward);
        let start = if reverses { backward } else { forward };
        if size(start) >= old + new {
            return;
        }
        if reverses {
            bands.reverse();
        }
        let Range { start: low, end: high } = self.extents[host.0];
        self.hosts[output.0] = (host, low + start);
        self.extents[host.0] = low.min(low + start)..high.max(low + start + new);
        self.extents[output.0] = 0..0;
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
