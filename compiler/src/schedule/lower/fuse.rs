//! Removes each buffer that only one map reads, by moving its producer into that map.
//!
//! Tasks are visited last first, so a map has absorbed all that it can by the time that a value
//! with several uses, like `x` in `x * sigmoid(x)`, is asked whether it has one reader.

use std::collections::BTreeSet;

use crate::ir::Layout;
use crate::schedule::{
    BufferId, Elementwise, Expr, Instruction, Kind, Operand, Schedule, Task, View,
};

/// With `maps_write_states`, no other kind of task comes to write a state.
pub(super) fn fuse(schedule: &mut Schedule, maps_write_states: bool) {
    fuse_with(schedule, &|_, output| {
        output.layout.is_dense() && !(maps_write_states && output.buffer == BufferId::STATES)
    });
}

/// The same, for a back end that says which tasks can write which outputs that are not dense.
pub(crate) fn fuse_into(schedule: &mut Schedule, can_write: fn(&Task, &View) -> bool) {
    fuse_with(schedule, &|producer, output| {
        output.layout.is_dense() || can_write(producer, output)
    });
}

type CanWrite<'a> = &'a dyn Fn(&Task, &View) -> bool;

fn fuse_with(schedule: &mut Schedule, can_write: CanWrite<'_>) {
    let mut readers = vec![BTreeSet::new(); schedule.buffers.len()];
    let mut writers = vec![BTreeSet::new(); schedule.buffers.len()];
    let mut jumps = BTreeSet::new();
    for (at, task) in schedule.tasks.iter().enumerate() {
        reads(task).for_each(|buffer| _ = readers[buffer.0].insert(at));
        task.writes().iter().for_each(|view| _ = writers[view.buffer.0].insert(at));
        if matches!(task.kind, Kind::Control(_)) {
            jumps.insert(at);
        }
    }
    let mut tasks: Vec<Option<Task>> = schedule.tasks.drain(..).map(Some).collect();
    for at in (0..tasks.len()).rev() {
        let Some(producer) = &tasks[at] else { continue };
        let buffer = producer.output.buffer;
        let whole = producer.output.ty().bytes() == schedule.buffers[buffer.0];
        if buffer.holds_ports()
            || !whole
            || writers[buffer.0].len() != 1
            || readers[buffer.0].len() != 1
        {
            continue;
        }
        let Some(&reader) = readers[buffer.0].last().filter(|&&reader| reader > at) else {
            continue;
        };
        // The producer will run later, so nothing up to the reader may change what it reads.
        let passes = |events: &BTreeSet<usize>| events.range(at..=reader).next().is_some();
        if passes(&jumps) || reads(producer).any(|input| passes(&writers[input.0])) {
            continue;
        }
        let Some(fused) = tasks[reader].as_ref().and_then(|map| absorb(producer, map, can_write))
        else {
            continue;
        };
        for input in reads(producer) {
            readers[input.0].remove(&at);
            readers[input.0].insert(reader);
        }
        (tasks[at], tasks[reader]) = (None, Some(fused));
    }
    schedule.tasks = tasks.into_iter().flatten().collect();
}

fn reads(task: &Task) -> impl Iterator<Item = BufferId> {
    task.operands().filter_map(Operand::as_view).map(|view| view.buffer)
}

/// One task that does the work of both, if there is one.
fn absorb(producer: &Task, map: &Task, can_write: CanWrite<'_>) -> Option<Task> {
    let (Kind::Map, Some(program)) = (&map.kind, &map.program) else { return None };
    let is_produced = |view: &&View| view.buffer == producer.output.buffer;
    let mut uses = program
        .operands
        .iter()
        .enumerate()
        .filter_map(|(index, operand)| Some((index, operand.as_view().filter(is_produced)?)));
    let (operand, read) = uses.next()?;
    let same_elements = read.dtype == producer.output.dtype
        && read.layout.elements() == producer.output.layout.elements();
    if uses.next().is_some() || !same_elements {
        return None;
    }
    // Walk the map in the order in which the producer writes, under a shape that suits both.
    let order = storage_order(&read.layout)?;
    let walk = |layout: &Layout| layout.transposed(&order);
    let (program, output) = (program.viewed(walk), map.output.with(walk(&map.output.layout)));
    // Codes are cheap to scatter afterwards, and a product takes only an epilogue that is dense.
    let last = producer.program.as_ref().and_then(|first| first.instructions.last());
    if last.is_some_and(|last| matches!(last.expr, Expr::Quantise(..) | Expr::Rescale(..)))
        && !output.layout.is_dense()
    {
        return None;
    }
    let in_producers_shape = || {
        let shape = &producer.output.layout.shape;
        Some((program.reshaped(shape)?, output.with(output.layout.reshaped(shape)?)))
    };
    let (program, output) = match (&producer.kind, &producer.program) {
        (Kind::Map, Some(first)) => match first.reshaped(&output.layout.shape) {
            Some(first) => (substitute(&program, operand, &first)?, output),
            None => {
                let (program, output) = in_producers_shape()?;
                (substitute(&program, operand, first)?, output)
            }
        },
        (kind, None) => {
            let (program, output) =
                in_producers_shape().filter(|(_, output)| can_write(producer, output))?;
            let computed = Instruction { expr: Expr::Computed, dtype: read.dtype };
            let computed = Elementwise { operands: Vec::new(), instructions: vec![computed] };
            let epilogue =
                Some(substitute(&program, operand, &computed)?).filter(|all| *all != computed);
            if epilogue.is_some()
                && matches!(kind, Kind::Scan(_) | Kind::Sort { .. } | Kind::Suppress)
            {
                return None;
            }
            return Some(Task { program: epilogue, output, ..producer.clone() });
        }
        _ => return None,
    };
    let (program, output) = in_output_order(&program, &output);
    Some(Task {
        config: producer.config.clone(),
        ..Task::map(producer.name.clone(), program, output)
    })
}

/// The order of dimensions that makes a layout dense, if it is only transposed.
fn storage_order(layout: &Layout) -> Option<Vec<usize>> {
    let order = layout.order_by_stride();
    layout.transposed(&order).is_dense().then_some(order)
}

/// The same map, walked so that its writes are as close together as they can be.
fn in_output_order(program: &Elementwise, output: &View) -> (Elementwise, View) {
    let order = output.layout.order_by_stride();
    let walk = |layout: &Layout| layout.transposed(&order);
    (program.viewed(walk), output.with(walk(&output.layout)))
}

/// `program`, with the result of `source` in place of one operand, unless that is too large.
fn substitute(program: &Elementwise, operand: usize, source: &Elementwise) -> Option<Elementwise> {
    let mut merged = source.clone();
    let mut numbers: Vec<usize> = Vec::new();
    for instruction in &program.instructions {
        numbers.push(match instruction.expr {
            Expr::Load(index) if index == operand => source.instructions.len() - 1,
            Expr::Load(index) => merged.load(program.operands[index].clone()),
            expr => {
                let expr = expr.renumbered(|argument| numbers[argument]);
                merged.instructions.push(Instruction { expr, ..*instruction });
                merged.instructions.len() - 1
            }
        });
    }
    // One operand stays free, for a back end that splits an epilogue from its task.
    let fits = merged.operands.len() < Elementwise::MAX_OPERANDS
        && merged.instructions.len() <= Elementwise::MAX_INSTRUCTIONS;
    fits.then_some(merged)
}
