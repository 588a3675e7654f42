//! Divides the buffers between the arena and fast RAM, and follows each as it moves.

use std::collections::BTreeSet;

use super::arena::{Arena, Demand, Move};
use super::grouping::{self, Item};
use super::routines::BLOCK;
use crate::Options;
use crate::schedule::memory::{self, Placement, Rules};
use crate::schedule::{BufferId, Kind, Schedule, Task};

/// Where each buffer lies at some step.
pub(super) struct Addresses {
    /// In the arena, they count from the end of the states.
    pub starts: Vec<usize>,
    pub sizes: Vec<usize>,
    is_fast: BTreeSet<BufferId>,
    states: usize,
    arena_bytes: usize,
    pub fast_bytes: usize,
}

impl Addresses {
    pub fn is_fast(&self, buffer: BufferId) -> bool {
        self.is_fast.contains(&buffer)
    }

    /// From the start of its region.
    pub fn start(&self, buffer: BufferId) -> usize {
        match buffer {
            BufferId::STATES => 0,
            _ if self.is_fast(buffer) => self.starts[buffer.0],
            _ => self.states + self.starts[buffer.0],
        }
    }

    /// The arena, with each buffer where it lies now.
    pub fn placement(&self, schedule: &Schedule) -> Placement {
        let mut slow = schedule.clone();
        self.is_fast.iter().for_each(|buffer| slow.buffers[buffer.0] = 0);
        let starts = (0..self.starts.len()).map(|at| self.start(BufferId(at)));
        Placement::given(&slow, starts.collect(), self.arena_bytes)
    }

    /// For each task, whether it takes the fast RAM, and whether it leaves it free.
    pub fn turns(&self, schedule: &Schedule) -> Vec<[bool; 2]> {
        let mut lasts = vec![0; self.starts.len()];
        for (at, task) in schedule.tasks.iter().enumerate() {
            task.buffers().for_each(|buffer| lasts[buffer.0] = at);
        }
        let mut held_until = None;
        let turn = |(at, task): (usize, &Task)| {
            let was_free = held_until.is_none();
            held_until = held_until
                .max(task.buffers().filter(|&it| self.is_fast(it)).map(|it| lasts[it.0]).max());
            [was_free && held_until.is_some(), held_until.take_if(|last| *last == at).is_some()]
        };
        schedule.tasks.iter().enumerate().map(turn).collect()
    }
}

/// Gives every buffer its place, and each task the moves that precede it.
pub(super) fn place(
    schedule: &Schedule,
    items: &[Option<Item<'_>>],
    options: &Options,
) -> (Addresses, Vec<Vec<Move>>) {
    let demands = Vec::from_iter(
        schedule.tasks.iter().zip(items).map(|(task, item)| grouping::demand(task, item.as_ref())),
    );
    let is_fast = fastest(schedule, items, &demands, options.fast_ram.map_or(0, |it| it.0));
    let arena = |fast: bool| {
        let sizes = schedule.buffers.iter().enumerate();
        Arena::new(
            sizes.map(|(at, &size)| if is_fast.contains(&BufferId(at)) == fast { size } else { 0 }),
            &demands,
        )
    };
    let (slow, fast) = (arena(false), arena(true));
    let states = schedule.buffers[BufferId::STATES.0].next_multiple_of(BLOCK);
    let (mut starts, mut moves, arena_bytes) = if schedule.is_straight() {
        let (starts, moves) = slow.place(&demands);
        (starts, moves, states + slow.peak(&demands))
    } else {
        let buffers = slow.sizes.clone();
        let placement = memory::place(
            &Schedule { buffers, ..schedule.clone() },
            Rules { align: BLOCK, keep_inputs: false },
        );
        let starts = (0..slow.sizes.len()).map(|at| placement.start(BufferId(at))).collect();
        (starts, vec![Vec::new(); demands.len()], states + placement.arena_bytes)
    };
    let (fast_starts, fast_moves) = fast.place(&demands);
    is_fast.iter().for_each(|buffer| starts[buffer.0] = fast_starts[buffer.0]);
    moves.iter_mut().zip(fast_moves).for_each(|(moves, more)| moves.extend(more));
    let sizes = schedule.buffers.clone();
    (
        Addresses { starts, sizes, is_fast, states, arena_bytes, fast_bytes: fast.peak(&demands) },
        moves,
    )
}

/// The buffers that go in `room` bytes of fast RAM: those that are read the most for their size.
///
/// Only machine code reaches it. It is shared between instances, so a run that might stop half way
/// keeps only scratch space there.
fn fastest(
    schedule: &Schedule,
    items: &[Option<Item<'_>>],
    demands: &[Demand],
    room: usize,
) -> BTreeSet<BufferId> {
    let mut fast = BTreeSet::new();
    if room == 0 {
        return fast;
    }
    let may_stop = |(task, item): (&Task, &Option<Item<'_>>)| {
        item.is_none()
            && matches!(task.kind, Kind::Control(_) | Kind::Check { .. } | Kind::Custom { .. })
    };
    let only_scratch = schedule.tasks.iter().zip(items).any(may_stop);
    let mut reads = vec![Some(0); schedule.buffers.len()];
    for (task, item) in schedule.tasks.iter().zip(items) {
        for buffer in task.buffers() {
            let is_scratch = task.scratch.contains(&buffer);
            let own =
                item.as_ref().filter(|_| !buffer.holds_ports() && (is_scratch || !only_scratch));
            let count = own.map(|item| item.accesses(buffer, is_scratch));
            reads[buffer.0] = reads[buffer.0].zip(count).map(|(before, more)| before + more);
        }
    }
    let size = |at: usize| schedule.buffers[at].next_multiple_of(BLOCK);
    let mut candidates =
        Vec::from_iter((0..reads.len()).filter(|&at| reads[at] > Some(0) && size(at) > 0));
    candidates.sort_by_key(|&at| std::cmp::Reverse(reads[at].map(|reads| reads / size(at) as u64)));
    let mut arena = Arena::new(schedule.buffers.iter().map(|_| 0), demands);
    for buffer in candidates.into_iter().map(BufferId) {
        arena.resize(buffer, size(buffer.0));
        if arena.uses(buffer).all(|at| arena.need(at..at + 1, &demands[at]) <= room) {
            fast.insert(buffer);
        } else {
            arena.resize(buffer, 0);
        }
    }
    fast
}
