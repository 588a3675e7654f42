//! Gives products of few rows the work of their neighbours: a norm before them, and a gate.

use super::edit::{Uses, edit};
use super::norms::{has_rows_of, register};
use super::{Fitted, remove};
use crate::back::gpu::families::hopper::BAND;
use crate::back::gpu::families::thin::{RowNorm, Thin};
use crate::back::gpu::machine::Machine;
use crate::ir::{DType, TensorType};
use crate::schedule::{Expr, Instruction, Kind, Schedule, Task, View};

/// Makes one step of two products of the same rows that one epilogue combines, as a gate does.
pub(super) fn pair_products(tasks: &mut Vec<Fitted>, schedule: &mut Schedule) {
    let uses = Uses::of(tasks.iter().map(|(task, _)| task), schedule.buffers.len());
    let mut idle = Vec::new();
    for at in 0..tasks.len() {
        let Some(reader) = only_reader(tasks, at, &uses) else { continue };
        let paired = match tasks[reader].0.kind {
            Kind::Map if tasks[reader].0.inputs.is_empty() => halves(&tasks[at], &tasks[reader]),
            _ => siblings(&tasks[at], &tasks[reader]),
        };
        let Some(((mut task, fitting), partner)) = paired else { continue };
        let place = schedule.buffer(&TensorType::new(DType::F32, [3]));
        edit(&mut task, |editor, _, step| {
            (step.expr == Expr::Load(partner)).then(|| editor.load(register(&place, "partner")))
        });
        task.scratch.push(place.buffer);
        tasks[reader] = (task, fitting);
        idle.push(at);
    }
    remove(tasks, &idle);
}

/// The one task that reads the bare sums of the product `at`, if that product could wait for it.
fn only_reader(tasks: &[Fitted], at: usize, uses: &Uses) -> Option<usize> {
    let (task, fitting) = &tasks[at];
    let (readers, rows) = (uses.readers(task.output.buffer), task.inputs.first()?.as_view()?);
    let reader = *readers.first()?;
    let fits = fitting.thin.as_ref()?.matrices.len() == 1
        && task.program.is_none()
        && uses.writer(task.output.buffer) == Some(at)
        && readers.iter().all(|&other| other == reader)
        && uses.lasts(rows.buffer, at, reader)
        && !tasks[reader].1.is_guarded;
    fits.then_some(reader)
}

/// The operands of an epilogue that lie in the same buffer as `sums`.
fn reads<'a>(task: &'a Task, sums: &View) -> Vec<(usize, &'a View)> {
    let operands = task.program.iter().flat_map(|program| &program.operands).enumerate();
    let views = operands.filter_map(|(at, operand)| Some((at, operand.as_view()?)));
    views.filter(|(_, view)| view.buffer == sums.buffer).collect()
}

/// The later product with the weights of both, and the operand that stands for the earlier's sums.
fn siblings((first, thin): &Fitted, (second, fitting): &Fitted) -> Option<(Fitted, usize)> {
    let (earlier, mut both) = (thin.thin.as_ref()?, fitting.thin.clone()?);
    let [(partner, view)] = reads(second, &first.output)[..] else { return None };
    let fits = view.is_same(&first.output)
        && first.inputs[0] == second.inputs[0]
        && first.dtype == second.dtype
        && both.matrices.len() == 1
        && both.panels().is_like(earlier.panels());
    both.matrices.push(earlier.matrices[0].clone());
    let fitting = super::Fitting { thin: Some(both), ..fitting.clone() };
    fits.then(|| ((second.clone(), fitting), partner))
}

/// The same for a map of two ranges of a product's columns, which becomes the epilogue.
fn halves((product, fitting): &Fitted, (map, _): &Fitted) -> Option<(Fitted, usize)> {
    let (sums, mut both) = (&product.output, fitting.thin.clone()?);
    let rows = sums.layout.shape[0];
    let shape = [rows, map.output.layout.elements() / rows];
    let is_whole = rows * shape[1] == map.output.layout.elements() && map.output.layout.is_dense();
    let mut task = Task {
        program: Some(map.program.as_ref().filter(|_| is_whole)?.reshaped(&shape)?),
        output: map.output.reshaped_dense(&shape),
        ..product.clone()
    };
    let [(own, first), (partner, second)] = reads(&task, sums)[..] else { return None };
    let start = |view: &View| {
        let start = view.layout.offset.checked_sub(sums.layout.offset)?;
        let columns = start..start + shape[1];
        let fits = start.is_multiple_of(BAND) && columns.end <= sums.layout.shape[1];
        (fits && view.is_same(&sums.with(sums.layout.narrowed(1, columns)))).then_some(start)
    };
    let panels = both.panels().clone();
    both.matrices = vec![(panels.clone(), start(first)?), (panels, start(second)?)];
    for step in task.program.iter_mut().flat_map(|program| &mut program.instructions) {
        if step.expr == Expr::Load(own) {
            *step = Instruction { expr: Expr::Computed, ..*step };
        }
    }
    Some(((task, super::Fitting { thin: Some(both), ..fitting.clone() }), partner))
}

/// Removes each norm that only products of few rows read. Each of those then normalises for itself.
pub(super) fn absorb_norms(tasks: &mut Vec<Fitted>, buffers: usize, machine: &Machine) {
    let uses = Uses::of(tasks.iter().map(|(task, _)| task), buffers);
    let mut idle = Vec::new();
    for at in 0..tasks.len() {
        if let Some(readers) = normalising_readers(tasks, at, &uses, machine) {
            readers.into_iter().for_each(|(reader, changed)| tasks[reader] = changed);
            idle.push(at);
        }
    }
    remove(tasks, &idle);
}

fn normalising_readers(
    tasks: &[Fitted],
    at: usize,
    uses: &Uses,
    machine: &Machine,
) -> Option<Vec<(usize, Fitted)>> {
    let task = &tasks[at].0;
    let (norm, x, y) = (RowNorm::of(task)?, task.inputs[0].as_view()?, &task.output);
    if !task.config.is_empty() || uses.writer(y.buffer) != Some(at) {
        return None;
    }
    let changed = |&reader: &usize| {
        let (mut task, mut fitting) = tasks[reader].clone();
        let thin: &mut Thin = fitting.thin.as_mut()?;
        let fits = has_rows_of(task.inputs[0].as_view()?, y)
            && reads(&task, y).is_empty()
            && uses.lasts(x.buffer, at, reader)
            && thin.norm.replace(norm.clone()).is_none();
        task.inputs[0] = x.clone().into();
        (fits && thin.holds_norm(&task, machine)).then_some((reader, (task, fitting)))
    };
    uses.readers(y.buffer).iter().map(changed).collect()
}

/// Gives every other large product a wide ring.
///
/// A workgroup goes wherever there is room first, and two of one product on a multiprocessor would
/// take twice as long. No two wide ones fit there, and only one other fits beside a wide one.
pub(super) fn widen_rings(tasks: &mut [Fitted], machine: &Machine) {
    let mut is_wide = false;
    for (task, fitting) in tasks {
        if let Some(thin) = &mut fitting.thin {
            is_wide = !is_wide && thin.is_large(task, machine);
            thin.is_wide = is_wide;
        }
    }
}
