//! The search for a schedule that meets `max_ram`.
//!
//! The candidates do not depend on the budget; only the order in which they are tried does. So a
//! budget is met exactly if the smallest candidate meets it, and that is the size a refusal names.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::{MODEL_BYTES, in_place, order};
use crate::back::cpu;
use crate::schedule::Schedule;
use crate::{ByteSize, Config, Options, Result, Target};

/// Changes a CPU schedule as little as makes it fit, or else to the smallest that was found.
///
/// A better order is free. Less scratch space costs some speed, and working in place more steps, so
/// the fewest bands are tried first.
pub(crate) fn shrink(schedule: Schedule, options: &Options) -> Result<Schedule> {
    let (Some(ByteSize(ram)), &Target::Cpu(isa)) = (options.max_ram, &options.target) else {
        return Ok(schedule);
    };
    let (room, mut estimator) =
        (ram.saturating_sub(MODEL_BYTES), cpu::Estimator::new(isa, options));
    let usual = estimator.arena_bytes(&schedule)?;
    if usual <= room {
        return Ok(schedule);
    }
    // Ordering and working in place rely on each task running once, in the order of the list.
    let is_straight = schedule.is_straight();
    let ordered = if is_straight { order::for_least_memory(&schedule) } else { schedule.clone() };
    let band_counts: &[usize] = if is_straight { &[1, 2, 4, 8, 16, 64] } else { &[1] };
    let aims = aims(usual, schedule.tasks.len());
    let mut cuts: Vec<_> =
        band_counts.iter().flat_map(|&bands| aims.iter().map(move |&aim| (bands, aim))).collect();
    // Aiming low leaves room for what a task's own bytes do not show, such as gaps.
    let is_likely = |aim| (room / 2..=room + room / 4).contains(&aim);
    cuts.sort_by_key(|&(bands, aim)| (!is_likely(aim), bands, Reverse(aim)));

    let (mut best, mut tried) = ((usual, schedule), HashSet::new());
    for (bands, aim) in cuts {
        let cut = if bands > 1 { in_place::above(aim, bands, &ordered) } else { ordered.clone() };
        for aim in [2 * aim, aim, aim / 2] {
            let mut attempt = cut.clone();
            estimator.economise(&mut attempt, aim);
            let configs: Vec<Config> = attempt.tasks.iter().map(|it| it.config.clone()).collect();
            if !tried.insert((bands, configs)) {
                continue;
            }
            // A band may not suit the settings that its layer asks for.
            let size = estimator.arena_bytes(&attempt).unwrap_or(usize::MAX);
            if size <= room {
                return Ok(attempt);
            } else if size < best.0 {
                best = (size, attempt);
            }
        }
    }
    Ok(best.1)
}

/// Sizes to hold each task to, from the usual arena down. A long schedule gets fewer.
fn aims(usual: usize, tasks: usize) -> Vec<usize> {
    const MOST_AIMS: usize = 16;
    const TASKS_TO_TRY: usize = 4000;
    let (mut aims, mut aim) = (vec![0], usual);
    for _ in 0..(TASKS_TO_TRY / tasks.max(1)).clamp(2, MOST_AIMS) {
        aim -= aim / 5;
        aims.push(aim);
    }
    aims
}
