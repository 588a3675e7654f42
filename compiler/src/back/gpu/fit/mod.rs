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
mod stages;
mod terms;
mod thin;
mod unfold;

use std::collections::{BTreeMap, BTreeSet};

pub(super) use beside::Beside;
pub(super) use fitting::Fitting;
pub(super) use norms::MOMENTS;
pub(super) use routes::Route;

use self::edit::Uses;
use super::families::hopper::{self, Problem};
use super::families::thin::Thin;
use super::families::thin_attention::ThinAttention;
use super::families::{flash, is_depthwise, mma};
use super::flags::allows_thin;
use super::machine::{Machine, Vendor};
use crate::back::draft::Layers;
use crate::ir::{DType, TensorType};
use crate::schedule::{Elementwise, Kind, Operand, Rewriter, Schedule, Task, View};
use crate::{Config, Options, Result};

/// The bytes at a multiple of which the copy engine and wide loads want each row to start.
const ALIGN: usize = 16;

/// The multiply-adds from which an `f32` product gains by a step that aligns its rows.
const WORTH_A_COPY: u64 = 1 << 19;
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
    let nvidia = machine.vendor == Vendor::Nvidia && allows_hopper(&options.config);
    let hopper = nvidia && machine.has_warpgroups;
    let mut fittings = BTreeMap::new();
    let mut excitations = BTreeMap::new();
    if options.optimise {
        schedule.write_in_parts(stays_aligned);
        excitations = excite::join_layers(schedule, machine);
        let may_move = |x: &View| nvidia && !excitations.contains_key(&x.buffer);
        schedule.pad_rows(|task| unaligned_rows(task).filter(|(x, _)| may_move(x)));
    }
    schedule.rewrite(|mut task, rewriter| {
        let mut fitting = excitations.remove(&task.output.buffer).unwrap_or_default();
        let hopper = hopper && allows_hopper(&task.config);
        fitting.lacks_cores = !mma::multiplies(&task, machine);
        let on_cores = nvidia && allows_hopper(&task.config) && !fitting.lacks_cores;
        let is_stem = hopper && hopper::could_take(&task) && hopper::stem::suits(&task);
        let allowed = [&options.config, &task.config].iter().all(|it| allows_thin(it, machine));
        fitting.attention = ThinAttention::of(&task, machine).filter(|_| allowed);
        if task.kind == Kind::MatMul {
            let layer = (task.name.clone(), task.inputs[1].shape().to_vec());
            fitting.thin = Thin::of(&task, machine).filter(|_| allowed);
            fitting.shares = task.config.shares_weights || thin_layers.contains(&layer);
            thin_layers.extend(fitting.thin.is_some().then_some(layer));
        }
        fitting.table = packed::table(&task, machine);
        match task.kind {
            _ if fitting.thin.is_some() || fitting.attention.is_some() => {}
            Kind::Custom { .. } => super::custom::clear_results(&task, rewriter),
            Kind::Suppress => {
                let candidates: usize = task.inputs[1].shape().iter().product();
                rewriter.scratch(&mut task, candidates * DType::U64.size());
            }
            Kind::Attention { .. } if flash::suits(&task, machine) => {
                cores::fit_attention(&mut task, rewriter);
            }
            Kind::Conv { groups, .. } if is_depthwise(&task, groups) => {
                quantised::sum_as_floats(&mut task, &mut fitting, DType::F32);
                rewriter.widen_quantised(&mut task);
            }
            _ if on_cores && !is_stem && mma::patch::is_at_home(&task, machine) => {
                quantised::subtract_zero_later(&mut task);
                fitting.patch = true;
            }
            _ if task.dtype == DType::F32 && task.macs() < WORTH_A_COPY => {}
            _ if on_cores && hopper::could_take(&task) => {
                if is_stem {
                    quantised::sum_as_floats(&mut task, &mut fitting, DType::F16);
                    fitting.stem = task.zeros.is_none();
                }
                quantised::subtract_zero_later(&mut task);
                match unfold::unfolding(&task) {
                    _ if fitting.stem => {}
                    None => align_rows(&mut task, 0, rewriter),
                    Some(how) => {
                        let first = unfold::unfold(&mut task, how, rewriter);
                        let unfolds = Fitting { unfolding: Some(how), ..Fitting::default() };
                        fittings.insert(rewriter.position(), unfolds);
                        rewriter.push(first);
                    }
                }
            }
            _ if on_cores => cores::fit_irregular(&mut task, rewriter),
            _ => {}
        }
        if let (Kind::Conv { .. }, Some(Operand::View(weight))) = (&task.kind, task.inputs.get(1))
            && !weight.layout.is_dense()
        {
            let dtype = weight.dtype;
            rewriter.copy_input(&mut task, 1, dtype);
        }
        let steps = match packed::packed_weights(&task, machine) {
            Some(panels) if fitting.thin.is_none() => {
                packed::unpacking(&task, &panels, hopper, rewriter)
            }
            _ => vec![(task, fitting)],
        };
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
    if options.optimise && machine.capability >= OVERLAPS {
        beside::group_steps(&mut tasks, schedule);
    }
    let fittings;
    (schedule.tasks, fittings) = tasks.into_iter().unzip();
    Ok(fittings)
}

fn allows_hopper(config: &Config) -> bool {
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

/// Whether this is a product for Hopper's kernel or for its like on `mma.sync`, which can take on its neighbours' work.
fn is_hopper((task, fitting): &Fitted) -> bool {
    let is_general = fitting.thin.is_none() && !fitting.patch && !fitting.lacks_cores;
    allows_hopper(&task.config) && is_general && Problem::of(task, fitting).is_some()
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

/// Whether this is `dtype` in a buffer, in rows that start at ascending multiples of 16 bytes.
pub(super) fn has_aligned_rows(operand: &Operand, dtype: DType) -> bool {
    let align = ALIGN / dtype.size();
    operand.as_view().is_some_and(|view| {
        let mut axes = view.layout.axes().rev();
        let aligned = |(size, stride)| size == 1 || (stride > 0 && stride % align as isize == 0);
        view.dtype == dtype
            && view.layout.offset % align == 0
            && axes.next().is_some_and(|(_, step)| step == 1)
            && axes.all(aligned)
    })
}

/// The left factor of a product that would be copied, and the elements that its rows should start at
/// multiples of. Images of few channels, and few rows, have kernels of their own.
fn unaligned_rows(task: &Task) -> Option<(&View, usize)> {
    const FEW_CHANNELS: usize = 8;
    const FEW_ROWS: usize = 32;
    let (x, align) = (task.inputs.first()?, ALIGN / task.dtype.size());
    let is_copied = hopper::could_take(task)
        && !has_aligned_rows(x, task.dtype)
        && x.dtype() == task.dtype
        && x.shape()
            .last()
            .is_some_and(|&width| width > FEW_CHANNELS && x.ty().elements() > FEW_ROWS * width);
    Some((x.as_view().filter(|_| is_copied)?, align))
}

/// Whether no input of a task would come to need a copy.
fn stays_aligned(old: &Task, new: &Task) -> bool {
    let is_aligned = |x: &Operand| has_aligned_rows(x, x.dtype());
    old.inputs.iter().zip(&new.inputs).all(|(old, new)| is_aligned(new) || !is_aligned(old))
}

/// Copies an input to aligned rows of the task's type, unless it has them.
fn align_rows(task: &mut Task, input: usize, rewriter: &mut Rewriter<'_>) {
    let (source, dtype) = (task.inputs[input].clone(), task.dtype);
    if has_aligned_rows(&source, dtype) {
        return;
    }
    let (&length, rows) = source.shape().split_last().expect("a factor has rows");
    let padded = [rows, &[length.next_multiple_of(ALIGN / dtype.size())]].concat();
    let buffer = rewriter.buffer(&TensorType::new(dtype, padded));
    let copy = buffer.with(buffer.layout.narrowed(rows.len(), 0..length));
    rewriter.push(Task::map(task.name.clone(), Elementwise::copy(source, dtype), copy.clone()));
    task.inputs[input] = copy.into();
}
