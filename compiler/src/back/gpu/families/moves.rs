//! Maps, checks, gathers and scatters: the kernels of `map.hip`.

use hardwire_kernels::hip::{self, kernel};
use hardwire_program::Argument;

use super::{crossed, powers_to};
use crate::back::gpu::finish::Finish;
use crate::back::gpu::instance::{Instance, Kernel, WIDEST, dividing};
use crate::back::gpu::machine::issue_cycles;
use crate::back::gpu::output::Output;
use crate::ir::{Combine, DType};
use crate::schedule::Kind;
use crate::schedule::records::Choice;
use crate::{Config, Result};

const THREADS: usize = 256;
/// The rows that a wave takes of a map that transposes, so that it reads and writes whole sectors.
const ACROSS: usize = 16;

pub(super) fn map(instance: &mut Instance<'_>) -> Result<Kernel> {
    add_guard(instance);
    let mut output = Output::new(instance).coalesced();
    let across = if output.turn_to_transposed() { ACROSS } else { 1 };
    instance.settings(&[("ACROSS", across)]);
    in_runs(instance, kernel::map, &output, across)
}

pub(super) fn check(instance: &mut Instance<'_>) -> Result<Kernel> {
    let task = instance.task;
    let count = task.inputs[0].shape()[0];
    let choice = only(instance, "check", [count])?;
    instance.sizes(&[("COUNT", count)]);
    instance.matrix("indices", &task.inputs[0]);
    add_check(instance, Some(&task.kind));
    Ok(Kernel::new(kernel::check, choice, count, THREADS))
}

fn add_check(instance: &mut Instance<'_>, check: Option<&Kind>) {
    instance.flags(&[("CHECKED", check.is_some())]);
    let Some(Kind::Check { range, failure }) = check else { return };
    // The least `i64` has no literal.
    let bits = |bound: i64| format!("i64({}ull)", bound.cast_unsigned());
    instance.constants("i64", &[("LEAST", bits(*range.start())), ("MOST", bits(*range.end()))]);
    add_alarm(instance);
    instance.member("i64* report;");
    instance.pointer(DType::I64, Argument::Report { failure: *failure });
}

/// Lets a kernel that writes a state ask whether a check has failed.
pub(super) fn add_guard(instance: &mut Instance<'_>) {
    instance.flags(&[("GUARDED", instance.fitting.is_guarded)]);
    if instance.fitting.is_guarded {
        add_alarm(instance);
    }
}

fn add_alarm(instance: &mut Instance<'_>) {
    instance.member("u32* alarm;");
    instance.pointer(DType::U32, Argument::Alarm);
}

pub(super) fn gather(instance: &mut Instance<'_>) -> Result<Kernel> {
    let [data, indices] = &instance.task.inputs[..] else {
        unreachable!("a gather has two inputs")
    };
    instance.sizes(&[("LENGTH", data.shape()[1]), ("COUNT", indices.shape()[0])]);
    match &instance.fitting.table {
        Some(panels) => {
            instance.member(format_args!("PanelRows<{}> data;", panels.ty(1)));
            panels.add_to(instance);
        }
        None => instance.matrix("data", data),
    }
    instance.matrix("indices", indices);
    add_check(instance, instance.fitting.check.as_ref());
    let output = Output::new(instance);
    in_runs(instance, kernel::gather, &output, 1)
}

/// A kernel whose threads each finish one run of a row.
fn in_runs(
    instance: &mut Instance<'_>,
    function: hip::Kernel,
    output: &Output,
    across: usize,
) -> Result<Kernel> {
    const SETUP: usize = 30;
    let ((rows, columns), finish) = (output.shape(), Finish::of(instance.task));
    // A thread that writes over 16 bytes leaves gaps in each of its wave's stores.
    let widest = dividing(columns, WIDEST.min(16 / finish.written_bytes));
    let candidate = |vector: usize| {
        let instructions = SETUP + vector * finish.instructions;
        let cycles = issue_cycles(instance.machine, rows * columns / vector, instructions);
        (cycles, Config::default().with("vector", vector), vector)
    };
    let id = format!("{} {rows}x{columns}{}", function.name, finish.id);
    let (choice, vector) =
        instance.choose(id, powers_to(widest).take(2).map(candidate).collect())?;
    instance.sizes(&[("ROWS", rows), ("COLUMNS", columns)]);
    instance.settings(&[("VECTOR", vector)]);
    output.add_to(instance);
    Ok(Kernel::new(function, choice, rows.next_multiple_of(across) * columns / vector, THREADS))
}

pub(super) fn scatter(instance: &mut Instance<'_>, combine: Option<Combine>) -> Result<Kernel> {
    /// Every thread reads every index, so more than fill the device only add work.
    const MOST_THREADS: usize = 1 << 15;
    let task = instance.task;
    let (rows, columns) = (task.output.layout.shape[0], task.output.layout.shape[1]);
    let updates = task.inputs[0].shape()[0];
    let parts = rows.min(updates).min(MOST_THREADS.div_ceil(columns)).next_power_of_two();
    let choice = only(instance, "scatter", [rows, columns, updates])?;
    instance.sizes(&[("ROWS", rows), ("COLUMNS", columns), ("UPDATES", updates), ("PARTS", parts)]);
    instance.value_type();
    instance.alias("Op", combine.map_or("Replace".to_owned(), |op| format!("{op:?}")));
    instance.matrix("indices", &task.inputs[0]);
    instance.matrix("updates", &task.inputs[1]);
    instance.matrix("data", &task.output.clone().into());
    Ok(Kernel::new(kernel::scatter, choice, parts * columns, THREADS))
}

pub(super) fn write(instance: &mut Instance<'_>) -> Result<Kernel> {
    let task = instance.task;
    let (&[entries, tables, count, columns], rows) =
        (task.inputs[0].shape(), task.output.layout.shape[2])
    else {
        unreachable!("an update has four dimensions")
    };
    let choice = only(instance, "write", [entries * tables, rows, count, columns])?;
    instance.sizes(&[("ENTRIES", entries), ("TABLES", tables), ("ROWS", rows)]);
    instance.sizes(&[("COUNT", count), ("COLUMNS", columns)]);
    add_guard(instance);
    instance.value_type();
    instance.matrix("update", &task.inputs[0]);
    instance.matrix("spans", &task.inputs[1]);
    instance.matrix("data", &task.output.clone().into());
    Ok(Kernel::new(kernel::write_rows, choice, entries * tables * count * columns, THREADS))
}

/// The choice of a kernel that has no settings of its own.
pub(super) fn only(
    instance: &Instance<'_>,
    function: &str,
    sizes: impl IntoIterator<Item = usize>,
) -> Result<Choice> {
    let id = format!("{function} {} {}", instance.task.dtype, crossed(sizes));
    Ok(instance.choose(id, vec![(0.0, Config::default(), ())])?.0)
}
