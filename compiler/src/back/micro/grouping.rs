//! Chooses which layers share a step, and in how many bands: as few calls as fit the RAM.

use std::ops::Range;
use std::sync::Arc;

use super::arena::{Arena, Demand};
use super::bands::{Bands, Member};
use super::routines::BLOCK;
use super::stand_in;
use crate::ir::{Custom, DType, TensorType};
use crate::schedule::records::StepInfo;
use crate::schedule::{BufferId, Schedule, Task};

/// The most layers of a step.
const LONGEST: usize = 8;
const BAND_COUNTS: [usize; 6] = [2, 4, 8, 16, 32, 64];

/// One step of machine code.
pub(super) struct Item<'a> {
    pub members: Vec<&'a Member>,
    pub bands: Bands,
    pub scratch: Option<BufferId>,
    count: usize,
}

impl<'a> Item<'a> {
    fn new(members: Vec<&'a Member>, count: usize) -> Self {
        Self { bands: Bands::new(&members, count), members, scratch: None, count }
    }

    fn output(&self) -> (BufferId, Range<usize>) {
        self.members[self.members.len() - 1].layer.output()
    }

    /// Without its scratch space.
    fn demand(&self) -> Demand {
        let inputs = self.bands.inputs.iter().filter_map(|(&input, &lead)| Some((input, lead?)));
        let buffers = self.bands.inputs.keys().copied().chain([self.output().0]).collect();
        Demand { buffers, overlaps: Some((self.output().0, inputs.collect())) }
    }

    /// Roughly, how many bytes of one of its buffers it loads and stores.
    pub fn accesses(&self, buffer: BufferId, is_scratch: bool) -> u64 {
        let of = |member: &&Member| {
            let (macs, spans) =
                (member.layer.info.macs, [member.layer.inputs(), vec![member.layer.output()]]);
            let own =
                spans.iter().flatten().filter(|it| it.0 == buffer).map(|it| it.1.len() as u64);
            // A product reads its copy of the windows once for every few channels.
            match (is_scratch, spans[0].iter().any(|it| it.0 == buffer)) {
                (true, _) => macs,
                (_, true) if !member.needs.copies_windows => own.sum::<u64>().max(macs),
                _ => own.sum(),
            }
        };
        self.members.iter().map(of).sum()
    }

    pub fn info(&self) -> StepInfo {
        let all = Vec::from_iter(self.members.iter().map(|member| &member.layer.info));
        let [first, .., last] = all[..] else { return all[0].clone() };
        let sum = |count: fn(&StepInfo) -> u64| all.iter().map(|it| count(it)).sum();
        let operations = Vec::from_iter(all.iter().map(|it| &it.operation[..])).join("; ");
        StepInfo {
            name: first.name.clone(),
            kernel: "core::bands".to_owned(),
            operation: format!("in {} bands: {operations}", self.count),
            macs: sum(|it| it.macs),
            bytes: sum(|it| it.bytes),
            constant_bytes: sum(|it| it.constant_bytes),
            ..last.clone()
        }
    }
}

pub(super) fn demand(task: &Task, item: Option<&Item<'_>>) -> Demand {
    Demand {
        buffers: task.buffers().collect(),
        overlaps: item.and_then(|item| item.demand().overlaps),
    }
}

/// Joins tasks into steps, and gives those their scratch space. `members` are those of the tasks
/// that are `is_ours`, and `room` is what the arena should fit.
pub(super) fn group<'a>(
    schedule: &mut Schedule,
    members: &'a [Member],
    is_ours: impl Fn(&Task) -> bool,
    room: Option<usize>,
    marker: &Arc<Custom>,
) -> Vec<Option<Item<'a>>> {
    for member in members {
        for (buffer, bytes) in member.layer.inputs() {
            schedule.buffers[buffer.0] =
                schedule.buffers[buffer.0].max(bytes.end + member.needs.overrun);
        }
    }
    let mut rest = members.iter();
    let alone = |task| is_ours(task).then(|| Item::new(rest.next().into_iter().collect(), 1));
    let mut items = Vec::from_iter(schedule.tasks.iter().map(alone));
    let room = room.map(|room| {
        room.saturating_sub(schedule.buffers[BufferId::STATES.0].next_multiple_of(BLOCK))
    });
    let groups =
        if schedule.is_straight() { Search::new(schedule, &items).run(room) } else { Vec::new() };
    for (steps, item) in groups.into_iter().rev() {
        let is_outer = |span: &(BufferId, Range<usize>)| item.bands.inputs.contains_key(&span.0);
        let reads = item.members.iter().flat_map(|it| it.layer.inputs()).filter(is_outer).collect();
        let task = stand_in(marker, &schedule.tasks[steps.start].name, reads, vec![item.output()]);
        schedule.tasks.splice(steps.clone(), [task]);
        items.splice(steps, [Some(item)]);
    }
    for (at, item) in items.iter_mut().enumerate() {
        if let Some(item) = item.as_mut().filter(|item| item.bands.scratch > 0) {
            item.scratch =
                Some(schedule.buffer(&TensorType::new(DType::U8, [item.bands.scratch])).buffer);
            schedule.tasks[at].scratch.extend(item.scratch);
        }
    }
    items
}

struct Search<'s, 'a> {
    schedule: &'s Schedule,
    items: &'s [Option<Item<'a>>],
    demands: Vec<Demand>,
    arena: Arena,
}

/// A way to do some tasks as one step.
struct Way<'a> {
    first: usize,
    need: usize,
    /// Nothing, for one task as it is.
    item: Option<Item<'a>>,
}

impl<'s, 'a> Search<'s, 'a> {
    fn new(schedule: &'s Schedule, items: &'s [Option<Item<'a>>]) -> Self {
        let demands = Vec::from_iter(
            schedule.tasks.iter().zip(items).map(|(task, item)| demand(task, item.as_ref())),
        );
        Self {
            schedule,
            items,
            arena: Arena::new(schedule.buffers.iter().copied(), &demands),
            demands,
        }
    }

    fn needs(&self, arena: &Arena) -> Vec<usize> {
        let scratch = |at: usize| {
            self.items[at].as_ref().map_or(0, |it| it.bands.scratch.next_multiple_of(BLOCK))
        };
        (0..self.items.len())
            .map(|at| arena.need(at..at + 1, &self.demands[at]) + scratch(at))
            .collect()
    }

    /// What the arena would about take if no layer had to leave its sums as words for a map.
    fn usual_room(&self) -> usize {
        let mut sizes = self.schedule.buffers.clone();
        let filters =
            self.items.iter().flatten().filter_map(|item| item.members[0].layer.as_filter());
        filters
            .filter(|it| it.output_type == DType::I32)
            .for_each(|it| sizes[it.output.buffer.0] /= 4);
        let peak = self
            .needs(&Arena::new(sizes.into_iter(), &self.demands))
            .into_iter()
            .max()
            .unwrap_or(0);
        peak + peak / 4
    }

    /// Whether these tasks are all machine code, and keep all results but the last to themselves.
    fn members(&self, steps: &Range<usize>) -> Option<Vec<&'a Member>> {
        let members: Vec<&Member> = self.items[steps.clone()]
            .iter()
            .map(|it| Some(it.as_ref()?.members[0]))
            .collect::<Option<_>>()?;
        let is_inner = |(at, member): (usize, &&Member)| {
            let ((buffer, bytes), later) = (member.layer.output(), &members[at + 1..]);
            let uses = self.arena.uses(buffer);
            let is_dense = bytes.start == 0
                && member.layer.writes(&(0..1)).1 == (0..bytes.end / member.layer.rows());
            is_dense
                && !buffer.holds_ports()
                && (uses.start == steps.start + at && uses.len() > 1 && uses.end <= steps.end)
                && later.iter().all(|it| it.layer.output().0 != buffer)
        };
        // A band must not change a state that a later one reads.
        let output = members[members.len() - 1].layer.output().0;
        let reads_output = members.iter().flat_map(|it| it.layer.inputs()).any(|it| it.0 == output);
        (!reads_output && members[..members.len() - 1].iter().enumerate().all(is_inner))
            .then_some(members)
    }

    /// The steps of several tasks. If nothing fits the room, they take the least that there is.
    fn run(&self, room: Option<usize>) -> Vec<(Range<usize>, Item<'a>)> {
        let (room, needs) =
            (self.usual_room().min(room.unwrap_or(usize::MAX)), self.needs(&self.arena));
        // The ways that end with each task, and the least need of all the tasks before each.
        let (mut ways, mut least) = (Vec::new(), vec![room]);
        for last in 0..self.items.len() {
            let mut own = vec![Way { first: last, need: needs[last], item: None }];
            for steps in ((last + 1).saturating_sub(LONGEST)..last).map(|first| first..last + 1) {
                let is_over = needs[steps.clone()].iter().any(|&need| need > room);
                let Some(members) = is_over.then(|| self.members(&steps)).flatten() else {
                    continue;
                };
                let rows = members[members.len() - 1].layer.rows();
                for count in BAND_COUNTS.into_iter().filter(|&count| count < 2 * rows) {
                    let item = Item::new(members.clone(), count.min(rows));
                    let need = self.arena.need(steps.clone(), &item.demand())
                        + item.bands.scratch.next_multiple_of(BLOCK);
                    own.push(Way { first: steps.start, need, item: Some(item) });
                    if need <= room {
                        break;
                    }
                }
            }
            least.extend(own.iter().map(|way| way.need.max(least[way.first])).min());
            ways.push(own);
        }
        // Among the ways that keep to that, the fewest calls up to each task, and the way there.
        let (room, mut best) = (least[ways.len()], vec![Some((0, 0))]);
        for own in &ways {
            let calls = |(at, way): (usize, &Way<'_>)| {
                let (before, _) = best[way.first].filter(|_| way.need <= room)?;
                Some((before + way.item.as_ref().map_or(1, |it| it.bands.calls.len()), at))
            };
            best.push(own.iter().enumerate().filter_map(calls).min());
        }
        let (mut groups, mut end) = (Vec::new(), ways.len());
        while let Some((_, at)) = best[end].filter(|_| end > 0) {
            let Way { first, item, .. } = ways[end - 1].swap_remove(at);
            groups.extend(item.map(|item| (first..end, item)));
            end = first;
        }
        groups.reverse();
        groups
    }
}
