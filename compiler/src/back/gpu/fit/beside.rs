//! Runs small steps that do not depend on each other at the same time, as the branches of an
//! Inception block or a detector's heads can.
//!
//! They become neighbours. Only the first waits for the steps before it, and it then lets the others
//! start. Each of those ends only once the one before it has, so the next step waits for all.

use std::collections::VecDeque;

use super::Fitted;
use crate::schedule::{BufferId, Kind, Operand, Schedule, View};

/// A step's place among those that run at the same time.
#[derive(Clone, Copy)]
pub(in crate::back::gpu) enum Beside {
    First,
    Later,
}

pub(super) fn group_steps(tasks: &mut Vec<Fitted>, schedule: &mut Schedule) {
    const MOST_TOGETHER: usize = 8;
    /// A step that comes forward keeps its result alive for longer.
    const FURTHEST: usize = 32;
    let mut waiting = VecDeque::from_iter(tasks.drain(..).map(|it| (Reach::of(&it), it)));
    while let Some((reach, first)) = waiting.pop_front() {
        let (start, mut group, mut at) = (tasks.len(), Vec::from_iter(reach), 0);
        tasks.push(first);
        while (1..MOST_TOGETHER).contains(&group.len())
            && at < FURTHEST
            && let Some((Some(own), _)) = waiting.get(at)
        {
            let passed = waiting.range(..at).filter_map(|(reach, _)| reach.as_ref());
            if group.iter().chain(passed).all(|other| own.is_apart_from(other))
                && let Some((reach, later)) = waiting.remove(at)
            {
                group.extend(reach);
                tasks.push(later);
            } else {
                at += 1;
            }
        }
        if group.len() > 1 {
            tasks[start..].iter_mut().for_each(|it| it.1.beside = Some(Beside::Later));
            tasks[start].1.beside = Some(Beside::First);
            schedule.together.push(start..tasks.len());
        }
    }
}

/// Some elements of a buffer, or any of them.
type Part = (BufferId, Option<View>);

/// What a step reads and writes.
struct Reach {
    reads: Vec<Part>,
    writes: Vec<Part>,
}

impl Reach {
    /// `None` for a step that runs alone, and that no other may pass.
    fn of((task, fitting): &Fitted) -> Option<Self> {
        /// A larger step fills the device, and its result should be read while the cache has it.
        const MOST_BYTES: u64 = 16 << 20;
        const MOST_MACS: u64 = 1 << 29;
        let is_large = task.bytes() > MOST_BYTES || task.macs() > MOST_MACS;
        let waits_for_host = matches!(task.kind, Kind::Control(_) | Kind::Custom { .. });
        let checks = matches!(task.kind, Kind::Check { .. }) || fitting.check.is_some();
        // These read before they begin, or let the next step start before they have.
        let starts_early =
            fitting.thin.is_some() || fitting.attention.is_some() || fitting.unpacked.is_some();
        let has_state = task.buffers().any(|buffer| buffer == BufferId::STATES);
        if waits_for_host || checks || starts_early || has_state || is_large {
            return None;
        }
        let looks_up = task.program.as_ref().is_some_and(|program| program.has_lookups());
        let part = |view: &View, is_exact: bool| (view.buffer, is_exact.then(|| view.clone()));
        let views = task.operands().filter_map(Operand::as_view);
        let mut reads = Vec::from_iter(views.map(|view| part(view, !looks_up)));
        let mut writes = vec![part(&task.output, fitting.route.is_none())];
        for &buffer in &task.scratch {
            let is_read = fitting.norm.as_ref().is_some_and(|norm| norm.sums.buffer == buffer);
            if is_read { &mut reads } else { &mut writes }.push((buffer, None));
        }
        Some(Self { reads, writes })
    }

    fn is_apart_from(&self, other: &Self) -> bool {
        let meet = |a: &[Part], b: &[Part]| a.iter().any(|a| b.iter().any(|b| may_meet(a, b)));
        !(meet(&self.writes, &other.writes)
            || meet(&self.writes, &other.reads)
            || meet(&self.reads, &other.writes))
    }
}

fn may_meet(first: &Part, second: &Part) -> bool {
    let ((_, Some(a)), (_, Some(b))) = (first, second) else { return first.0 == second.0 };
    let [own, others] = [a, b].map(View::byte_span);
    // The parts of a concatenation lie in the same rows, but in other columns.
    let in_other_columns = |pitch: isize| match [a, b].map(|view| columns(view, pitch)) {
        [Some([start, end]), Some([first, last])] => end <= first || last <= start,
        _ => false,
    };
    a.buffer == b.buffer
        && own.start < others.end
        && others.start < own.end
        && !(a.dtype == b.dtype && a.layout.strides.iter().copied().any(in_other_columns))
}

/// Where its elements start and end in rows of this length, if they stay inside those.
fn columns(view: &View, pitch: isize) -> Option<[isize; 2]> {
    let start = (view.layout.offset as isize).checked_rem(pitch.max(0))?;
    let inner = view.layout.axes().filter(|&(size, stride)| size > 1 && stride % pitch != 0);
    let reach = inner.map(|(size, stride)| (stride > 0).then_some((size as isize - 1) * stride));
    let end = start + reach.sum::<Option<isize>>()? + 1;
    (end <= pitch).then_some([start, end])
}
