//! The order of tasks that keeps the fewest bytes in use. Finding the best is NP-hard, so this is a
//! beam search over the sets of tasks that are done.

use std::collections::{BTreeSet, HashSet};
use std::mem::take;

use crate::files::fingerprint;
use crate::schedule::{BufferId, Schedule};

/// What the search needs of the tasks.
struct Problem<'a> {
    sizes: &'a [usize],
    /// The buffers of each task, but for the states, which always live.
    buffers: Vec<BTreeSet<usize>>,
    /// The tasks that must wait for each.
    followers: Vec<Vec<usize>>,
}

/// The start of an order.
#[derive(Clone, Default)]
struct Prefix {
    order: Vec<usize>,
    ready: BTreeSet<usize>,
    /// For each task, how many it still waits for.
    waits: Vec<usize>,
    /// For each buffer, how many uses are still to come, and whether it has been used.
    uses: Vec<(usize, bool)>,
    cost: Cost,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    peak: usize,
    live: usize,
    /// A hash of the set of tasks that are done.
    done: u64,
}

/// The same tasks, which have no control flow, in an order with a low peak.
pub(super) fn for_least_memory(schedule: &Schedule) -> Schedule {
    const WIDEST_BEAM: usize = 64;
    /// Each prefix but one may be copied for each task, so a long schedule gets a narrower beam.
    const MOST_COPIES: usize = 20_000;
    /// Of the tasks that could come next, the earliest so many are weighed.
    const MOST_MOVES: usize = 256;
    let (problem, start) = Problem::of(schedule);
    let width = (MOST_COPIES / schedule.tasks.len().max(1)).clamp(1, WIDEST_BEAM);
    let mut beam = vec![start];
    for _ in &schedule.tasks {
        let mut moves = Vec::new();
        for (from, prefix) in beam.iter().enumerate() {
            let tasks = prefix.ready.iter().take(MOST_MOVES);
            moves.extend(tasks.map(|&task| (problem.cost(prefix, task), task, from)));
        }
        moves.sort_by_key(|&(cost, task, _)| (cost.peak, cost.live, task));
        let mut seen = HashSet::new();
        moves.retain(|(cost, ..)| seen.len() < width && seen.insert(cost.done));
        let extend = |(at, &(cost, task, from)): (usize, &(Cost, usize, usize))| {
            let is_shared = moves[at + 1..].iter().any(|later| later.2 == from);
            let prefix = if is_shared { beam[from].clone() } else { take(&mut beam[from]) };
            problem.extend(prefix, task, cost)
        };
        beam = moves.iter().enumerate().map(extend).collect();
    }
    let mut ordered = schedule.clone();
    ordered.tasks = beam[0].order.iter().map(|&task| schedule.tasks[task].clone()).collect();
    ordered
}

impl<'a> Problem<'a> {
    fn of(schedule: &'a Schedule) -> (Self, Prefix) {
        let (sizes, count) = (&schedule.buffers[..], schedule.tasks.len());
        let mut problem = Self { sizes, buffers: Vec::new(), followers: vec![Vec::new(); count] };
        let mut start = Prefix { uses: vec![(0, false); sizes.len()], ..Prefix::default() };
        // The last task to write each buffer, and those that have read it since.
        let mut history: Vec<(Option<usize>, Vec<usize>)> = vec![Default::default(); sizes.len()];
        for (at, task) in schedule.tasks.iter().enumerate() {
            let mut buffers: BTreeSet<usize> = task.buffers().map(|buffer| buffer.0).collect();
            let mut leaders = BTreeSet::new();
            for &buffer in &buffers {
                let (writer, readers) = &mut history[buffer];
                leaders.extend(*writer);
                if task.writes().iter().any(|view| view.buffer.0 == buffer) {
                    leaders.extend(readers.drain(..));
                    *writer = Some(at);
                } else {
                    readers.push(at);
                }
                start.uses[buffer].0 += 1;
            }
            leaders.iter().for_each(|&leader| problem.followers[leader].push(at));
            start.waits.push(leaders.len());
            start.ready.extend(leaders.is_empty().then_some(at));
            buffers.remove(&BufferId::STATES.0);
            problem.buffers.push(buffers);
        }
        // The caller uses the inputs first, and the outputs last.
        (start.uses[BufferId::INPUTS.0].1, start.cost.live) = (true, sizes[BufferId::INPUTS.0]);
        start.uses[BufferId::OUTPUTS.0].0 += 1;
        // No order avoids the largest task, so nothing is gained by putting it off.
        let own = |buffers: &BTreeSet<usize>| buffers.iter().map(|&buffer| sizes[buffer]).sum();
        start.cost.peak = problem.buffers.iter().map(own).max().unwrap_or(0);
        (problem, start)
    }

    fn cost(&self, prefix: &Prefix, task: usize) -> Cost {
        let (mut born, mut dead) = (0, 0);
        for &buffer in &self.buffers[task] {
            let (left, used) = prefix.uses[buffer];
            born += if used { 0 } else { self.sizes[buffer] };
            dead += if left == 1 { self.sizes[buffer] } else { 0 };
        }
        let Cost { peak, live, done } = prefix.cost;
        let done = done.wrapping_add(fingerprint(&task.to_le_bytes()));
        Cost { peak: peak.max(live + born), live: live + born - dead, done }
    }

    fn extend(&self, prefix: Prefix, task: usize, cost: Cost) -> Prefix {
        let mut next = Prefix { cost, ..prefix };
        next.order.push(task);
        next.ready.remove(&task);
        for &buffer in &self.buffers[task] {
            next.uses[buffer] = (next.uses[buffer].0 - 1, true);
        }
        for &follower in &self.followers[task] {
            next.waits[follower] -= 1;
            next.ready.extend((next.waits[follower] == 0).then_some(follower));
        }
        next
    }
}
