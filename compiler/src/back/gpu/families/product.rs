//! Matrix products and convolutions: the choice of kernel.

use super::hopper::{self, Problem, Prologue, Tiling};
use super::mma;
use super::portable::{self, Portable};
use super::thin::Division;
use super::{crossed, window_id};
use crate::back::gpu::finish::Finish;
use crate::back::gpu::instance::{Instance, Kernel};
use crate::back::gpu::machine::Vendor;
use crate::schedule::{Kind, Operand, Task};
use crate::{Config, Result};

/// `batch` products of `[m, k]` by `[k, n]`. A convolution has one for each group.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

enum Algorithm {
    Portable(Portable),
    Hopper(Tiling),
    Mma(mma::Candidate),
    Thin(Division),
}

pub(super) fn product(instance: &mut Instance<'_>) -> Result<Kernel> {
    /// Puts every portable candidate after those for NVIDIA's cores.
    const LAST_RESORT: f64 = 1e12;
    let (task, fitting, machine) = (instance.task, instance.fitting, instance.machine);
    let (sizes, finish) = (Sizes::of(task), Finish::of(task));
    let problem = Problem::of(task, fitting).filter(|_| machine.has_warpgroups && !fitting.patch);
    let (portable, flags) = portable::candidates(instance, sizes);
    let late = |(cycles, config, tile)| (LAST_RESORT + cycles, config, Algorithm::Portable(tile));
    let mut candidates: Vec<(f64, Config, Algorithm)> = portable.into_iter().map(late).collect();
    if fitting.does_more() {
        candidates.clear();
    }
    if let Some(problem) = &problem {
        for tiling in Tiling::all(problem, &finish, machine) {
            let time = tiling.nanoseconds(problem, &finish, machine);
            candidates.push((time, tiling.config(), Algorithm::Hopper(tiling)));
        }
    }
    let (mut id, thin) = (problem_id(task), fitting.thin.as_ref());
    let on_warps = if problem.is_none() { mma::Problems::of(instance) } else { Default::default() };
    let for_warps = on_warps.candidates(instance).into_iter();
    candidates.extend(for_warps.map(|(cycles, config, it)| (cycles, config, Algorithm::Mma(it))));
    id.extend(on_warps.id());
    if let Some(thin) = thin {
        candidates.retain(|_| !thin.is_special());
        let best = |it: Division| (0.0, it.config(machine), Algorithm::Thin(it));
        candidates.extend(Division::all(thin, task, machine).into_iter().map(best));
        id += &thin.id(task);
    }
    id += if fitting.unpacked.is_some() { " unpacked" } else { "" };
    if let Some(other) = &fitting.joined {
        id = format!("{id} plus {}", problem_id(other));
    }
    if let Some(prologue) = &fitting.prologue {
        let rows = if Prologue::of(prologue).has_one_row { " of" } else { " of each" };
        id += &Finish::of(prologue).id.replacen(" then", rows, 1);
    }
    id += if task.config.takes_tf32 { " tf32" } else { "" };
    // The same sizes may have other candidates, if they lie in another way.
    let is_usual = task.dtype.size() <= 2 || mma::multiplies(task, machine);
    match on_warps.id() {
        Some(_) if machine.has_warpgroups => id += " on warps",
        None if problem.is_none() && machine.vendor == Vendor::Nvidia && is_usual => {
            id += " irregular"
        }
        _ => {}
    }
    let measured = if fitting.measures.is_some() { " measured" } else { "" };
    match instance.choose(format!("{id}{}{measured}{flags}", finish.id), candidates)? {
        (choice, Algorithm::Portable(tile)) => Ok(tile.instantiate(instance, choice, sizes)),
        (choice, Algorithm::Mma(it)) => Ok(on_warps.instantiate(instance, choice, it)),
        (choice, Algorithm::Thin(division)) => {
            Ok(thin.expect("it gave the candidate").instantiate(instance, choice, division))
        }
        (choice, Algorithm::Hopper(tiling)) => {
            let problem = problem.expect("Hopper's candidates come from its problem");
            Ok(hopper::instantiate(instance, choice, &problem, tiling))
        }
    }
}

fn problem_id(task: &Task) -> String {
    let (dtype, Sizes { batch, m, n, k }) = (task.dtype, Sizes::of(task));
    let Kind::Conv { window, .. } = &task.kind else {
        let sizes = [batch, m, k, n].into_iter().skip((batch == 1).into());
        return format!("matmul {dtype} {}", crossed(sizes));
    };
    let groups = if batch > 1 { format!(" g{batch}") } else { String::new() };
    format!("conv {dtype} {} o{}{groups}", window_id(task.inputs[0].shape(), window), batch * n)
}

impl Sizes {
    pub fn of(task: &Task) -> Self {
        let (output, right) = (&task.output.layout, task.inputs[1].shape());
        let columns = output.shape[output.shape.len() - 1];
        let rows = output.elements() / columns;
        if let Kind::Conv { groups, .. } = task.kind {
            return Self {
                batch: groups,
                m: rows,
                n: columns / groups,
                k: right[1..].iter().product(),
            };
        }
        let m = output.shape[output.shape.len() - 2];
        Self { batch: rows / m, m, n: columns, k: right[right.len() - 2] }
    }
}

/// The right factor with the summed dimension last: `[batch.., n, k]`, or a convolution's `[n, k]`.
pub(in crate::back::gpu) fn right_factor(task: &Task) -> Operand {
    let (right, rank) = (&task.inputs[1], task.inputs[1].shape().len());
    if task.kind == Kind::MatMul {
        let order: Vec<usize> = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
        return right.viewed(|layout| layout.transposed(&order));
    }
    right.clone()
}
