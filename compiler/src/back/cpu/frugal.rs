//! What a schedule needs beyond its own buffers, and the settings that need less.

use std::collections::HashMap;

use super::fit::{Selector, id};
use super::{RULES, fit_all};
use crate::schedule::memory;
use crate::schedule::{Kind, Schedule, Task};
use crate::{Config, Isa, Options, Result};

/// Tries schedules without packing a weight.
pub(crate) struct Estimator<'a> {
    selector: Selector<'a>,
    /// Each problem's settings with the bytes that they add: the usual ones, then the best first.
    offers: HashMap<String, Vec<(Config, usize)>>,
}

impl<'a> Estimator<'a> {
    pub fn new(isa: Isa, options: &'a Options) -> Self {
        Self { selector: Selector::new(isa, options), offers: HashMap::new() }
    }

    /// The arena that [`super::select`] would give the schedule.
    pub fn arena_bytes(&mut self, schedule: &Schedule) -> Result<usize> {
        let mut schedule = schedule.clone();
        fit_all(&mut self.selector, &mut schedule)?;
        Ok(memory::place(&schedule, RULES).arena_bytes)
    }

    /// Gives each task the best settings that keep it within `room`, or else the most frugal.
    pub fn economise(&mut self, schedule: &mut Schedule, room: usize) {
        let in_use = memory::bytes_in_use(schedule, RULES.align);
        let tasks = schedule.tasks.iter_mut().zip(in_use);
        for (task, in_use) in tasks.filter(|(task, _)| task.kind != Kind::Map) {
            let key = format!("{:?} {} {}", task.kind, id(task), task.config);
            let selector = &mut self.selector;
            let offers = self.offers.entry(key).or_insert_with(|| offers(selector, task));
            let best = offers.iter().min_by_key(|(_, added)| room.max(in_use + added));
            best.into_iter().for_each(|(config, _)| task.config = config.clone());
        }
    }
}

fn offers(selector: &mut Selector<'_>, task: &Task) -> Vec<(Config, usize)> {
    let mut fit = |config: &Config| {
        let buffers = vec![0; task.buffers().map(|buffer| buffer.0 + 1).max().unwrap_or(0)];
        let tasks = vec![Task { config: config.clone(), ..task.clone() }];
        let (mut alone, mut candidates) =
            (Schedule { buffers, tasks, ..Schedule::default() }, None);
        let outcome = alone.rewrite(|task, rewriter| {
            candidates = selector
                .fit(task, rewriter)?
                .into_iter()
                .next()
                .map(|first| first.info.choice.candidates);
            Ok(())
        });
        let added = alone.buffers.iter().map(|bytes| bytes.next_multiple_of(RULES.align));
        outcome.ok().and(candidates).map(|candidates| (added.sum(), candidates))
    };
    let Some((usual, candidates)) = fit(&task.config) else { return Vec::new() };
    let mut offers = vec![(task.config.clone(), usual)];
    for candidate in candidates.into_iter().filter(|_| usual > 0) {
        // The layer's own settings stay.
        let config = task.config.iter().fold(candidate, |config, (key, to)| config.with(key, to));
        offers.extend(fit(&config).map(|(added, _)| (config, added)));
    }
    offers
}
