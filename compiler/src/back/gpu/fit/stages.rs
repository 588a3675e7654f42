//! Divides long sorts and reductions into stages, each of which can fill the device.

use super::{Fitted, Fitting};
use crate::back::gpu::families::SortPass;
use crate::back::gpu::machine::Machine;
use crate::ir::{DType, ReduceOp, TensorType};
use crate::schedule::{Kind, Schedule, Task};

pub(super) fn add_stages(tasks: &mut Vec<Fitted>, schedule: &mut Schedule, machine: &Machine) {
    for (mut task, mut fitting) in std::mem::take(tasks) {
        match task.kind {
            Kind::Sort { .. } => fitting.sorts = Some(sort_passes(&mut task, tasks, schedule)),
            Kind::Reduce(op) if fitting.squeezes.is_none() => {
                let first = partial_reduction(&mut task, op, schedule, machine);
                tasks.extend(first.map(|first| (first, Fitting::default())));
            }
            _ => {}
        }
        tasks.push((task, fitting));
    }
}

/// Adds all the passes but the last, which is what the task becomes.
fn sort_passes(task: &mut Task, tasks: &mut Vec<Fitted>, schedule: &mut Schedule) -> SortPass {
    let (rows, columns) = (task.inputs[0].shape()[0], task.inputs[0].shape()[1]);
    let mut passes = SortPass::all(columns, task.output.layout.shape[1]);
    let last = passes.pop().expect("a sort has a pass");
    let dtype = if i32::try_from(columns).is_ok() { DType::I32 } else { DType::I64 };
    for pass in passes {
        let lists = schedule.buffer(&TensorType::new(dtype, [rows, pass.places(columns)]));
        let fitting = Fitting { sorts: Some(pass), ..Fitting::default() };
        tasks.push((Task { output: lists.clone(), ..task.clone() }, fitting));
        task.inputs = vec![task.inputs[0].clone(), lists.into()];
    }
    last
}

/// The reduction of equal parts of each line, if the lines are too few and too long for one step.
/// The task then takes those results.
fn partial_reduction(
    task: &mut Task,
    op: ReduceOp,
    schedule: &mut Schedule,
    machine: &Machine,
) -> Option<Task> {
    /// A workgroup should read this many neighbouring bytes, and takes a step's time for so many.
    const RUN_BYTES: usize = 64;
    const STEP_BYTES: usize = 32 << 10;
    let x = &task.inputs[0];
    let &[outer, length, inner] = x.shape() else { return None };
    let (workgroups, bytes) =
        (outer * (inner * x.dtype().size()).div_ceil(RUN_BYTES), x.ty().bytes());
    let is_exact = !op.gives_index() && (op != ReduceOp::Mean || task.dtype.is_float());
    if !is_exact || 2 * workgroups > machine.processors || bytes < workgroups * STEP_BYTES {
        return None;
    }
    let most = (2 * machine.processors).div_ceil(workgroups).min(length.isqrt());
    let parts = (2..=most).rev().find(|&parts| length.is_multiple_of(parts))?;
    let x = x.reshaped(&[outer * parts, length / parts, inner])?;
    let dtype =
        if task.dtype.is_float() && task.dtype.size() < 4 { DType::F32 } else { task.dtype };
    let results = schedule.buffer(&TensorType::new(dtype, [outer * parts, inner]));
    task.inputs[0] = results.reshaped_dense(&[outer, parts, inner]).into();
    Some(Task::new(task.name.clone(), task.kind.clone(), task.dtype, vec![x], results))
}
