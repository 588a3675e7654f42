//! The candidates of both kernels for one product.

use std::collections::BTreeMap;

use super::{Problem, Tiling, patch};
use crate::Config;
use crate::back::gpu::finish::Finish;
use crate::back::gpu::instance::{Instance, Kernel};
use crate::schedule::records::Choice;

/// A product as each kernel that can run it sees it.
#[derive(Default)]
pub(in crate::back::gpu) struct Problems {
    general: Option<Problem>,
    patch: Option<patch::Problem>,
}

#[derive(Clone, Copy)]
pub(in crate::back::gpu) enum Candidate {
    General(Tiling),
    Patch(patch::Tiling),
}

impl Problems {
    pub fn of(instance: &Instance<'_>) -> Self {
        let (task, fitting, machine) = (instance.task, instance.fitting, instance.machine);
        let general = Problem::of(task, fitting, machine).filter(|_| !fitting.patch);
        let patch = patch::Problem::of(task, fitting, machine);
        Self { patch: patch.filter(|_| fitting.patch || general.is_some()), general }
    }

    /// The end of an id.
    pub fn id(&self) -> Option<String> {
        self.general
            .as_ref()
            .map(Problem::id)
            .or_else(|| self.patch.as_ref().map(patch::Problem::id))
    }

    /// Each with its cost. Only the few cheapest of each tile are worth the tuner's time.
    pub fn candidates(&self, instance: &Instance<'_>) -> Vec<(f64, Config, Candidate)> {
        const OF_A_TILE: usize = 4;
        let (finish, machine, mut all) = (Finish::of(instance.task), instance.machine, Vec::new());
        if let Some(problem) = &self.general {
            let work = |it: Tiling| {
                (it.work(problem, &finish, machine), it.tile(), Candidate::General(it))
            };
            all.extend(Tiling::all(problem, machine).into_iter().map(work));
        }
        if let Some(problem) = &self.patch {
            let work = |it: patch::Tiling| {
                (it.work(problem, &finish, machine), it.tile(), Candidate::Patch(it))
            };
            all.extend(patch::Tiling::all(problem, machine).into_iter().map(work));
        }
        let mut all = Vec::from_iter(
            all.into_iter().map(|(work, tile, it)| (work.cycles(machine), tile, it)),
        );
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut counts = BTreeMap::new();
        all.retain(|&(_, tile, _)| {
            *counts.entry(tile).and_modify(|it| *it += 1).or_insert(1) <= OF_A_TILE
        });
        let config = |candidate| match candidate {
            Candidate::General(tiling) => tiling.config(),
            Candidate::Patch(tiling) => tiling.config(),
        };
        all.into_iter().map(|(cycles, _, it)| (cycles, config(it), it)).collect()
    }

    pub fn instantiate(
        &self,
        instance: &mut Instance<'_>,
        choice: Choice,
        candidate: Candidate,
    ) -> Kernel {
        match (candidate, &self.general, &self.patch) {
            (Candidate::General(it), Some(problem), _) => {
                super::instantiate(instance, choice, problem, it)
            }
            (Candidate::Patch(it), _, Some(problem)) => it.instantiate(instance, choice, problem),
            _ => unreachable!("a candidate comes from its kernel's problem"),
        }
    }
}
