//! Reshapes a schedule so that the fast kernels can take its products, and have fewer steps.

mod attention;
mod beside;
mod checks;
mod cores;
mod edit;
mod excite;
mod fitting;
mod join;
mod norms;
mod packed;
mod pixels;
mod pooling;
mod prologue;
mod quantised;
mod repeats;
mod routes;
mod rows;
mod shaping;
mod stages;
mod terms;
mod thin;
mod unfold;

use std::collections::{BTreeMap, BTreeSet};

pub(super) use beside::Beside;
pub(super) use fitting::Fitting;
pub(super) use norms::MOMENTS;
pub(super) use routes::Route;
pub(super) use rows::has_aligned_rows;

use self::edit::Uses;
use self::rows::{stays_aligned, unaligned_rows};
use super::families::hopper::Problem;
use super::machine::{Machine, Vendor};
use crate::back::draft::Layers;
use crate::schedule::{Schedule, Task, View};
use crate::{Config, Options, Result};

/// Gates for larger tensors are first offered to the product that follows, which saves their traffic.
const SMALL_IMAGE_BYTES: usize = 4 << 20;

/// The first compute capability at which a kernel can start before the one ahead of it ends.
const OVERLAPS: u32 = 90;

type Fitted = (Task, Fitting);

/// Returns the fitting of each of the new tasks.
pub(super) fn fit(
    schedule: &mut Schedule,
    options: &Options,
    machine: &Machine,
    thin_layers: &mut Layers,
) -> Result<Vec<Fitting>> {
    let nvidia = machine.vendor == Vendor::Nvidia && allows_cores(&options.config);
    let hopper = nvidia && machine.has_warpgroups;
    let mut fittings = BTreeMap::new();
    let mut excitations = BTreeMap::new();
    if options.optimise {
        schedule.write_in_parts(stays_aligned);
        excitations = excite::join_layers(schedule, machine);
        let may_move = |x: &View| nvidia && !excitations.contains_key(&x.buffer);
        schedule.pad_rows(|task| unaligned_rows(task).filter(|(x, _)| may_move(x)));
    }
    schedule.rewrite(|task, rewriter| {
        let fitting = excitations.remove(&task.output.buffer).unwrap_or_default();
        let steps = shaping::shape(task, fitting, options, machine, thin_layers, rewriter);
        for (task, fitting) in steps {
            fittings.insert(rewriter.position(), fitting);
            rewriter.push(task);
        }
        Ok(())
    })?;
    let fitted = |(at, task)| (task, fittings.remove(&at).unwrap_or_default());
    let mut tasks: Vec<Fitted> = schedule.tasks.drain(..).enumerate().map(fitted).collect();
    checks::fuse_checks(&mut tasks);
    if options.optimise {
        excite::apply_gates(&mut tasks, schedule.buffers.len(), SMALL_IMAGE_BYTES);
        thin::pair_products(&mut tasks, schedule);
        thin::absorb_norms(&mut tasks, schedule.buffers.len(), machine);
    }
    if nvidia && options.optimise {
        pixels::absorb_maps(&mut tasks, schedule.buffers.len());
        join::join_products(&mut tasks, schedule.buffers.len());
        norms::fold_norms(&mut tasks, schedule);
        prologue::absorb_maps(&mut tasks, schedule.buffers.len());
    }
    if hopper && options.optimise {
        pooling::absorb_pools(&mut tasks, schedule.buffers.len(), machine);
        alternate(&mut tasks);
    }
    if options.optimise {
        excite::apply_gates(&mut tasks, schedule.buffers.len(), usize::MAX);
        repeats::read_in_place(&mut tasks, schedule.buffers.len());
        routes::route_rows(&mut tasks, schedule);
        attention::absorb_steps(&mut tasks, schedule.buffers.len());
    }
    stages::add_stages(&mut tasks, schedule, machine);
    thin::widen_rings(&mut tasks, machine);
    attention::add_merges(&mut tasks, schedule, machine);
    if options.optimise {
        terms::absorb_maps(&mut tasks, schedule.buffers.len());
    }
    // Any later change to the list would part the steps that this groups.
    if options.optimise && machine.capability >= OVERLAPS {
        beside::group_steps(&mut tasks, schedule);
    }
    let fittings;
    (schedule.tasks, fittings) = tasks.into_iter().unzip();
    Ok(fittings)
}

fn allows_cores(config: &Config) -> bool {
    config.get("algorithm") != Some("portable")
}

/// Two tasks that have become one.
struct Merged {
    idle: usize,
    kept: usize,
    both: Fitted,
}

/// Makes one task of each pair that `find` sees from some task's position.
fn merge_pairs(
    tasks: &mut Vec<Fitted>,
    buffers: usize,
    find: impl Fn(&[Fitted], usize, &Uses) -> Option<Merged>,
) {
    let (uses, mut all) = (Uses::of(tasks.iter().map(|(task, _)| task), buffers), Vec::new());
    for at in 0..tasks.len() {
        if let Some(Merged { idle, kept, both }) = find(tasks, at, &uses) {
            tasks[kept] = both;
            all.push(idle);
        }
    }
    remove(tasks, &all);
}

/// Removes the tasks at these positions.
fn remove(tasks: &mut Vec<Fitted>, idle: &[usize]) {
    let (idle, mut positions) = (BTreeSet::from_iter(idle), 0..);
    tasks.retain(|_| positions.next().is_some_and(|at| !idle.contains(&at)));
}

/// Whether this is a product for `hopper_product` or `mma_product`, which take on their neighbours' work.
fn can_absorb((task, fitting): &Fitted) -> bool {
    let is_general = fitting.thin.is_none() && !fitting.patch && !fitting.lacks_cores;
    allows_cores(&task.config) && is_general && Problem::of(task, fitting).is_some()
}

/// Has each product that outgrows the cache start where the step before it ended.
fn alternate(tasks: &mut [Fitted]) {
    const CACHED_BYTES: u64 = 24 << 20;
    let mut backwards = false;
    for (task, fitting) in tasks {
        let large = task.bytes() > CACHED_BYTES && Problem::of(task, fitting).is_some();
        backwards = large && !backwards;
        fitting.backwards = backwards;
    }
}
