//! Places every buffer in one arena, by lifetime.

use std::collections::HashMap;
use std::ops::Range;

use crate::plan::Buffer;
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

/// The key that sorts requests for one attempt.
type Order = fn(&Request) -> (usize, usize);

/// Gives buffers that are live at the same task separate bytes.
///
/// This is a packing problem, so a few greedy orders are tried, until one reaches the lower bound.
pub(crate) fn place(schedule: &Schedule, rules: Rules) -> Placement {
    let mut requests = requests(schedule, rules);
    let live_bytes = live_bytes(&requests, schedule.tasks.len());
    let peak = live_bytes.iter().copied().max().unwrap_or(0);
    let orders: [Order; 4] = [
        |request| (usize::MAX - request.bytes, request.live.start),
        |request| (usize::MAX - request.bytes.saturating_mul(request.live.len()), 0),
        |request| (request.live.start, usize::MAX - request.bytes),
        |request| (usize::MAX - request.live.end, usize::MAX - request.bytes),
    ];
    let mut best: Option<(usize, Vec<usize>)> = None;
    let attempts = orders.iter().flat_map(|order| [(order, None), (order, Some(peak))]);
    for (order, ceiling) in attempts {
        requests.sort_by_key(|request| (order(request), request.buffer));
        let (size, offsets) = first_fit(&requests, schedule, ceiling);
        if best.as_ref().is_none_or(|(least, _)| size < *least) {
            best = Some((size, offsets));
        }
        if size == peak {
            break;
        }
    }
    let (size, mut offsets) = best.expect("at least one order is tried");
    let states = schedule.buffers[BufferId::STATES.0].next_multiple_of(rules.align);
    requests.iter().for_each(|request| offsets[request.buffer] += states);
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
    let live = live_bytes(&requests, schedule.tasks.len());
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
    let request = |(buffer, live): (usize, Option<Range<usize>>)| {
        let mut live = live?;
        // What a loop reads from before it must last through every iteration.
        for body in &loops {
            if live.start < body.start && body.contains(&(live.end - 1)) {
                live.end = body.end;
            }
        }
        let bytes = schedule.buffers[buffer].next_multiple_of(rules.align);
        (bytes > 0 && buffer != BufferId::STATES.0).then_some(Request { buffer, bytes, live })
    };
    lives.into_iter().enumerate().filter_map(request).collect()
}

/// The bytes in use during each task.
fn live_bytes(requests: &[Request], tasks: usize) -> Vec<usize> {
    let mut changes = vec![0isize; tasks + 2];
    for request in requests {
        changes[request.live.start] += request.bytes as isize;
        changes[request.live.end] -= request.bytes as isize;
    }
    let totals = changes.iter().scan(0, |total, change| {
        *total += change;
        Some(*total as usize)
    });
    totals.collect()
}

/// Puts each buffer in turn at the lowest free offset. With a `ceiling`, one that cannot start the
/// arena ends at the ceiling if it can, so that a chain of layers alternates between the two ends.
fn first_fit(
    requests: &[Request],
    schedule: &Schedule,
    ceiling: Option<usize>,
) -> (usize, Vec<usize>) {
    /// Placed buffers are indexed by stretches of this many tasks, to keep the search local.
    const STRETCH: usize = 16;
    let stretches = |live: &Range<usize>| live.start / STRETCH..=(live.end - 1) / STRETCH;
    let mut placed: Vec<Vec<&Request>> = vec![Vec::new(); schedule.tasks.len() / STRETCH + 1];
    let mut offsets = vec![0; schedule.buffers.len()];
    let mut size = 0;
    for request in requests {
        let mut taken: Vec<(usize, usize)> = (placed[stretches(&request.live)].iter().flatten())
            .filter(|other| {
                other.live.start < request.live.end && request.live.start < other.live.end
            })
            .map(|other| (offsets[other.buffer], offsets[other.buffer] + other.bytes))
            .collect();
        taken.sort_unstable();
        let mut offset = 0;
        for &(start, end) in &taken {
            if offset + request.bytes <= start {
                break;
            }
            offset = offset.max(end);
        }
        if let Some(top) = ceiling.filter(|_| offset > 0).map(|ceiling| ceiling - request.bytes)
            && taken.iter().all(|&(_, end)| end <= top)
        {
            offset = top;
        }
        offsets[request.buffer] = offset;
        size = size.max(offset + request.bytes);
        placed[stretches(&request.live)].iter_mut().for_each(|stretch| stretch.push(request));
    }
    (size, offsets)
}
