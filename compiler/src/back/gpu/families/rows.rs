//! Softmax, norms, scans and reductions: the kernels of `rows.hip`.

use hardwire_kernels::hip::{self, kernel};
use hardwire_program::Argument;

use super::{crossed, float, moves, powers_to};
use crate::back::gpu::finish::Finish;
use crate::back::gpu::instance::{Instance, Kernel, WIDEST, dividing};
use crate::back::gpu::machine::issue_cycles;
use crate::back::gpu::output::Output;
use crate::ir::{Combine, NormKind, ReduceOp};
use crate::{Config, Result};

const THREADS: usize = 128;
const MOST_THREADS: usize = 1024;
/// In cycles: a load that a thread must wait for, and a merge through shared memory.
const LOAD: usize = 300;
const BARRIER: usize = 60;

pub(super) fn softmax(instance: &mut Instance<'_>, log: bool) -> Result<Kernel> {
    instance.flags(&[("LOG", log)]);
    by_row(instance, kernel::softmax)
}

pub(super) fn norm(instance: &mut Instance<'_>, kind: NormKind, epsilon: f32) -> Result<Kernel> {
    let weights = &instance.task.inputs[1..];
    let constant = weights.iter().all(|operand| operand.as_constant().is_some());
    instance.flags(&[("CENTRED", kind == NormKind::Layer), ("CONSTANT_WEIGHTS", constant)]);
    instance.constants("f32", &[("EPSILON", float(epsilon))]);
    instance.flags(&[("MEASURED", instance.fitting.measures.is_some())]);
    if let Some(moments) = &instance.fitting.measures {
        instance.member("f32* moments;");
        instance.pointer(moments.dtype, Argument::Arena { offset: instance.address(moments) });
    }
    instance.matrix("scale", &weights[0]);
    instance.matrix("bias", &weights[1]);
    by_row(instance, kernel::norm)
}

/// A kernel in which some lanes share each row, and merge twice.
fn by_row(instance: &mut Instance<'_>, function: hip::Kernel) -> Result<Kernel> {
    /// The elements that a thread keeps in registers.
    const HELD: usize = 32;
    let (x, machine) = (&instance.task.inputs[0], instance.machine);
    let (rows, columns, finish) = (x.shape()[0], x.shape()[1], Finish::of(instance.task));
    let mut candidates = Vec::new();
    for vector in powers_to(dividing(columns, WIDEST.min(16 / x.dtype().size()))).take(2) {
        let most = (columns / vector).next_power_of_two().min(MOST_THREADS);
        for lanes in powers_to(most).take(4) {
            let elements = columns.div_ceil(lanes * vector) * vector;
            let instructions = 60
                + 4 * lanes.ilog2() as usize
                + elements * (7 + finish.instructions + 12 / vector);
            let reloads = if elements > HELD { 3 * elements.div_ceil(4 * vector) } else { 0 };
            let waits = reloads * LOAD + if lanes > machine.wave { 10 * BARRIER } else { 0 };
            let cycles = issue_cycles(machine, rows * lanes, instructions) + waits as f64;
            let config = Config::default().with("vector", vector).with("lanes", lanes);
            candidates.push((cycles, config, (vector, lanes)));
        }
    }
    let id = format!("{} {} {rows}x{columns}{}", function.name, x.dtype(), finish.id);
    let (choice, (vector, lanes)) = instance.choose(id, candidates)?;
    instance.settings(&[("VECTOR", vector), ("LANES", lanes)]);
    add_rows(instance);
    let threads = if lanes > machine.wave { lanes } else { THREADS };
    Ok(Kernel::new(function, choice, rows * lanes, threads))
}

/// Adds the members that every kernel here has.
fn add_rows(instance: &mut Instance<'_>) {
    let output = Output::new(instance);
    let (rows, columns) = output.shape();
    instance.sizes(&[("ROWS", rows), ("COLUMNS", columns)]);
    instance.value_type();
    match &instance.fitting.prologue {
        Some(map) => Output::of(map, instance).add_as_matrix(instance, map, "x"),
        None => instance.matrix("x", &instance.task.inputs[0]),
    }
    output.add_to(instance);
}

pub(super) fn scan(instance: &mut Instance<'_>, op: Combine) -> Result<Kernel> {
    let shape = instance.task.inputs[0].shape();
    let choice = moves::only(instance, "scan", shape.iter().copied())?;
    instance.alias("Op", format_args!("{op:?}"));
    add_rows(instance);
    Ok(Kernel::new(kernel::scan, choice, shape[0] * instance.machine.wave, THREADS))
}

pub(super) fn reduce(instance: &mut Instance<'_>, op: ReduceOp) -> Result<Kernel> {
    /// The partial results that fit in shared memory, at any type.
    const MOST_PARTS: usize = 2048;
    let (x, machine) = (&instance.task.inputs[0], instance.machine);
    let &[rows, length, columns] = x.shape() else { unreachable!("a reduction has three sizes") };
    let along = columns == 1 || x.as_view().is_some_and(|view| view.layout.strides[1].abs() == 1);
    let widest = if along { 1 } else { dividing(columns, WIDEST.min(16 / x.dtype().size())) };
    let mut candidates = Vec::new();
    for vector in powers_to(widest).step_by(2) {
        for lanes in
            powers_to(length.next_power_of_two().min(MOST_THREADS.min(MOST_PARTS / vector)))
        {
            let (turns, levels) = (length.div_ceil(lanes), lanes.ilog2() as usize);
            let threads = lanes.max(2 * THREADS);
            // A wave that reads less than a whole sector in one place wastes the rest.
            let run = x.dtype().size() * if along { lanes } else { threads / lanes * vector };
            let instructions =
                40 + turns * (6 + 2 * vector + 128 / run) + levels * 4 * (1 + vector);
            let waits = turns.div_ceil(8) * LOAD + levels * BARRIER;
            let items = rows * columns / vector * lanes;
            let config = Config::default().with("vector", vector).with("lanes", lanes);
            let cycles = issue_cycles(machine, items, instructions) + waits as f64;
            candidates.push((cycles, config, (vector, lanes, items, threads)));
        }
    }
    let direction = if along { "along" } else { "across" };
    let id = format!("reduce {direction} {} {}", x.dtype(), crossed([rows, length, columns]));
    let (choice, (vector, lanes, items, threads)) = instance.choose(id, candidates)?;
    instance.sizes(&[("LENGTH", length)]);
    instance.settings(&[("VECTOR", vector), ("LANES", lanes)]);
    instance.flags(&[
        ("ALONG", along),
        ("INDEX", op.gives_index()),
        ("MEAN", op == ReduceOp::Mean),
    ]);
    instance.alias("Op", format_args!("{:?}", op.combine()));
    add_rows(instance);
    Ok(Kernel::new(kernel::reduce, choice, items, threads))
}
