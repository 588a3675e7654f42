//! Places every buffer in one arena, by lifetime.

mod fit;

use std::collections::HashMap;
use std::ops::Range;

use crate::schedule::records::Buffer;
use crate::schedule::{BufferId, Control, Kind, Operand, Schedule, View};

/// What a back end asks of the arena.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    /// Every buffer starts at a multiple of this, and is rounded up to one.
    pub align: usize,
    /// Whether the inputs must survive a run, so that it can be replayed.
    pub keep_inputs: bool,
}

/// Where each buffer lies.
#[derive(Debug)]
pub(crate) struct Placement {
    offsets: Vec<usize>,
    pub arena_bytes: usize,
    pub peak_live_bytes: usize,
    pub buffers: Vec<Buffer>,
    pub edges: Vec<(usize, usize)>,
}

impl Placement {
    /// For a back end that has chosen where each buffer first lies, with no byte to spare.
    pub fn given(schedule: &Schedule, offsets: Vec<usize>, arena_bytes: usize) -> Self {
        let requests = requests(schedule, Rules { align: 1, keep_inputs: false });
        let (buffers, edges) = (describe(schedule, &requests, &offsets), schedule.edges());
        Self { offsets, arena_bytes, peak_live_bytes: arena_bytes, buffers, edges }
    }

    /// Follows a buffer that a step has moved.
    pub fn relocate(&mut self, buffer: BufferId, start: usize) {
        self.offsets[buffer.0] = start;
    }

    /// The byte offset of a buffer.
    pub fn start(&self, buffer: BufferId) -> usize {
        self.offsets[buffer.0]
    }

    /// The byte offset of a view's first element.
    pub fn address(&self, view: &View) -> usize {
        self.start(view.buffer) + view.layout.offset * view.dtype.size()
    }
}

/// A buffer that is in use: its rounded size, and the tasks from its first use to its last.
#[derive(Clone)]
struct Request {
    buffer: usize,
    bytes: usize,
    live: Range<usize>,
}

impl Request {
    fn life(&self) -> (Range<usize>, usize) {
        (self.live.clone(), self.bytes)
    }
}

/// The key that sorts requests for one attempt.
type Order = fn(&Request) -> (usize, usize);

/// Gives buffers that are live at the same task separate bytes.
///
/// This is a packing problem, so a few greedy orders are tried, until one reaches the lower bound.
pub(crate) fn place(schedule: &Schedule, rules: Rules) -> Placement {
    let mut requests = requests(schedule, rules);
    let live_bytes = live_bytes(requests.iter().map(Request::life), schedule.tasks.len());
    let peak = live_bytes.iter().copied().max().unwrap_or(0);
    let orders: [Order; 4] = [
        |request| (usize::MAX - request.bytes, request.live.start),
        |request| (usize::MAX - request.bytes.saturating_mul(request.live.len()), 0),
        |request| (request.live.start, usize::MAX - request.bytes),
        |request| (usize::MAX - request.live.end, usize::MAX - request.bytes),
    ];
    let (mut size, mut offsets) = (usize::MAX, vec![0; schedule.buffers.len()]);
    let states = schedule.buffers[BufferId::STATES.0].next_multiple_of(rules.align);
    let attempts = orders.iter().flat_map(|order| [(order, None), (order, Some(peak))]);
    for (order, ceiling) in attempts {
        requests.sort_by_key(|request| (order(request), request.buffer));
        let starts = fit::lowest(&requests, ceiling).unwrap_or_else(|| fit::tightest(&requests));
        let extent = extent(&requests, &starts);
        if extent < size {
            size = extent;
            requests.iter().zip(starts).for_each(|(it, at)| offsets[it.buffer] = states + at);
        }
        if size == peak {
            break;
        }
    }
    let (buffers, edges) = (describe(schedule, &requests, &offsets), schedule.edges());
    Placement {
        offsets,
        arena_bytes: states + size,
        peak_live_bytes: states + peak,
        buffers,
        edges,
    }
}

/// The bytes in use during each task, the states included.
pub(crate) fn bytes_in_use(schedule: &Schedule, align: usize) -> Vec<usize> {
    let requests = requests(schedule, Rules { align, keep_inputs: false });
    let states = schedule.buffers[BufferId::STATES.0].next_multiple_of(align);
    let live = live_bytes(requests.iter().map(Request::life), schedule.tasks.len());
    live.into_iter().take(schedule.tasks.len()).map(|bytes| states + bytes).collect()
}

/// Each buffer in use, for reports.
fn describe(schedule: &Schedule, requests: &[Request], offsets: &[usize]) -> Vec<Buffer> {
    let unused = |(&start, &bytes)| Buffer {
        bytes: start..start + bytes,
        live: 0..0,
        writers: Vec::new(),
        readers: Vec::new(),
    };
    let mut buffers: Vec<Buffer> = offsets.iter().zip(&schedule.buffers).map(unused).collect();
    buffers[BufferId::STATES.0].live = 0..schedule.tasks.len();
    requests.iter().for_each(|request| buffers[request.buffer].live = request.live.clone());
    for (at, task) in schedule.tasks.iter().enumerate() {
        task.writes().iter().for_each(|view| buffers[view.buffer.0].writers.push(at));
        let operands = task.operands().filter_map(Operand::as_view);
        operands.for_each(|view| buffers[view.buffer.0].readers.push(at));
    }
    buffers.iter_mut().for_each(|buffer| buffer.readers.dedup());
    buffers.retain(|buffer| !buffer.live.is_empty() && !buffer.bytes.is_empty());
    buffers
}

/// The lifetime of every buffer in use, but for the states, which always live.
fn requests(schedule: &Schedule, rules: Rules) -> Vec<Request> {
    let end = schedule.tasks.len().max(1);
    let mut lives: Vec<Option<Range<usize>>> = vec![None; schedule.buffers.len()];
    let mut touch = |buffer: BufferId, at: usize| {
        let live = lives[buffer.0].get_or_insert(at..at + 1);
        *live = live.start.min(at)..live.end.max(at + 1);
    };
    touch(BufferId::INPUTS, 0);
    touch(BufferId::INPUTS, if rules.keep_inputs { end - 1 } else { 0 });
    touch(BufferId::OUTPUTS, end - 1);
    for run in &schedule.together {
        for buffer in schedule.tasks[run.clone()].iter().flat_map(|task| task.buffers()) {
            touch(buffer, run.start);
            touch(buffer, run.end - 1);
        }
    }
    let mut labels = HashMap::new();
    let mut loops = Vec::new();
    for (at, task) in schedule.tasks.iter().enumerate() {
        task.buffers().for_each(|buffer| touch(buffer, at));
        match task.kind {
            Kind::Control(Control::Label(label)) => drop(labels.insert(label, at)),
            Kind::Control(Control::Jump(label) | Control::JumpUnless(label)) => {
                loops.extend(labels.get(&label).map(|&top| top..at + 1));
            }
            _ => {}
        }
    }
    // The loops around each task, the innermost first.
    let mut around = vec![Vec::new(); end];
    loops.iter().for_each(|body| around[body.clone()].iter_mut().for_each(|it| it.push(body)));
    let request = |(buffer, live): (usize, Option<Range<usize>>)| {
        let mut live = live?;
        // What a loop reads from before it must last through every iteration.
        for body in &around[live.end - 1] {
            if live.start < body.start {
                live.end = body.end;
            }
        }
        let bytes = schedule.buffers[buffer].next_multiple_of(rules.align);
        (bytes > 0 && buffer != BufferId::STATES.0).then_some(Request { buffer, bytes, live })
    };
    lives.into_iter().enumerate().filter_map(request).collect()
}

/// The bytes in use during each task, from the life and the size of each buffer.
pub(crate) fn live_bytes(
    buffers: impl Iterator<Item = (Range<usize>, usize)>,
    tasks: usize,
) -> Vec<usize> {
    let mut changes = vec![0isize; tasks + 2];
    for (live, bytes) in buffers {
        changes[live.start] += bytes as isize;
        changes[live.end] -= bytes as isize;
    }
    let totals = changes.iter().scan(0, |total, change| {
        *total += change;
        Some(*total as usize)
    });
    totals.collect()
}

/// The bytes that the buffers reach to from these offsets.
fn extent(requests: &[Request], offsets: &[usize]) -> usize {
    requests.iter().zip(offsets).map(|(request, offset)| offset + request.bytes).max().unwrap_or(0)
}
