//! Removes each buffer that only one map reads, by moving its producer into that map.
//!
//! Tasks are visited last first, so a map has absorbed all that it can by the time that a value
//! with several uses, like `x` in `x * sigmoid(x)`, is asked whether it has one reader.

use std::collections::BTreeSet;

use crate::ir::{DType, Layout};
use crate::schedule::{
    BufferId, Elementwise, Expr, Instruction, Kind, Operand, Schedule, Task, View,
};

pub(super) fn fuse_for_gpu(schedule: &mut Schedule) {
    // A GPU runs on after a failed check, and only its maps can then leave the states alone.
    let is_guarded = schedule.has_checks();
    fuse_with(schedule, true, &|producer, output| match output.buffer {
        BufferId::STATES => output.layout.is_dense() && !is_guarded,
        _ => suits_gpu(producer, output),
    });
}

/// Whether a GPU kernel writes `output` about as fast as a dense one, or faster than a map could.
fn suits_gpu(producer: &Task, output: &View) -> bool {
    const FEW_ELEMENTS: usize = 1 << 16;
    let mut steps = output.layout.axes().rev().filter(|&(size, _)| size > 1).map(|axis| axis.1);
    let is_cheap = steps.next() == Some(1) || output.layout.elements() <= FEW_ELEMENTS;
    match producer.kind {
        _ if output.layout.is_dense() => true,
        // A wave of a product holds neighbouring rows too.
        Kind::MatMul | Kind::Conv { groups: 1, .. } => is_cheap || steps.next() == Some(1),
        Kind::Conv { .. } | Kind::Pool { .. } | Kind::Reduce(_) | Kind::Gather => is_cheap,
        Kind::Softmax { .. } | Kind::Norm { .. } | Kind::Attention(_) => is_cheap,
        _ => false,
    }
}

/// One task for a product and the map after it, whose operands may keep rows of more dimensions.
pub(crate) fn with_finer_epilogue(producer: &Task, map: &Task) -> Option<Task> {
    let can_write = |task: &Task, to: &View| to.buffer != BufferId::STATES && suits_gpu(task, to);
    absorb(producer, map, &can_write, true)
}

/// Fuses for a back end that says which tasks can write which outputs that are not dense.
pub(crate) fn fuse_into(schedule: &mut Schedule, can_write: fn(&Task, &View) -> bool) {
    fuse_with(schedule, false, &|producer, output| {
        output.layout.is_dense() || can_write(producer, output)
    });
}

/// Moves maps into the kernels before them, and leaves those that follow other maps.
pub(crate) fn fuse_epilogues(schedule: &mut Schedule) {
    fuse_producers(schedule, |task| task.kind != Kind::Map, false, &|_, to| to.layout.is_dense());
}

type CanWrite<'a> = &'a dyn Fn(&Task, &View) -> bool;

/// The terms of a sum of codes go first. A product that took in the sum would leave the other term
/// in memory, four times as wide as its codes.
fn fuse_with(schedule: &mut Schedule, repeats: bool, can_write: CanWrite<'_>) {
    let is_term = |task: &Task| {
        let last = task.program.as_ref().and_then(|program| program.instructions.last());
        last.is_some_and(|it| matches!(it.expr, Expr::Rescale(..)) && it.dtype == DType::I32)
    };
    if schedule.tasks.iter().any(is_term) {
        fuse_producers(schedule, is_term, repeats, can_write);
    }
    fuse_producers(schedule, |_| true, repeats, can_write);
}

/// With `repeats`, a light map moves into two readers.
fn fuse_producers(
    schedule: &mut Schedule,
    is_chosen: fn(&Task) -> bool,
    repeats: bool,
    can_write: CanWrite<'_>,
) {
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
        let Some(producer) = tasks[at].as_ref().filter(|task| is_chosen(task)) else { continue };
        let buffer = producer.output.buffer;
        let whole = producer.output.ty().bytes() == schedule.buffers[buffer.0];
        let most_readers = if repeats && is_light(producer) { 2 } else { 1 };
        if buffer.holds_ports()
            || !whole
            || writers[buffer.0].len() != 1
            || !(1..=most_readers).contains(&readers[buffer.0].len())
        {
            continue;
        }
        let fused = readers[buffer.0].iter().map(|&reader| {
            // The producer will run later, so nothing up to the reader may change what it reads.
            let passes = |events: &BTreeSet<usize>| events.range(at..=reader).next().is_some();
            if reader <= at || passes(&jumps) || reads(producer).any(|x| passes(&writers[x.0])) {
                return None;
            }
            Some((reader, absorb(producer, tasks[reader].as_ref()?, can_write, false)?))
        });
        let Some(fused) = fused.collect::<Option<Vec<_>>>() else { continue };
        for input in reads(producer) {
            readers[input.0].remove(&at);
            readers[input.0].extend(fused.iter().map(|(reader, _)| reader));
        }
        tasks[at] = None;
        fused.into_iter().for_each(|(reader, task)| tasks[reader] = Some(task));
    }
    schedule.tasks = tasks.into_iter().flatten().collect();
}

/// Whether a map does one operation on a tensor and on something that it repeats, such as a mean.
fn is_light(task: &Task) -> bool {
    let is_whole = |x: &View| x.layout.unbroadcast().shape == x.layout.shape;
    let is_single = |program: &Elementwise| program.instructions.len() == 3;
    let views = Vec::from_iter(task.operands().filter_map(Operand::as_view));
    task.kind == Kind::Map
        && task.program.as_ref().is_some_and(is_single)
        && matches!(views[..], [x, y] if x.layout.is_dense() && !is_whole(y))
}

fn reads(task: &Task) -> impl Iterator<Item = BufferId> {
    task.operands().filter_map(Operand::as_view).map(|view| view.buffer)
}

/// One task that does the work of both, if there is one.
fn absorb(producer: &Task, map: &Task, can_write: CanWrite<'_>, finer: bool) -> Option<Task> {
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
    // An epilogue would wait for each lookup in turn.
    let is_in_the_way =
        |x: &Operand| producer.kind != Kind::Map || x.as_view().is_some_and(|x| is_produced(&x));
    if uses.next().is_some() || !same_elements || program.looked_up().any(is_in_the_way) {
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
        let kept = |x: &Operand| (finer && x.shape().last() == shape.last()).then(|| x.clone());
        let operands = program.operands.iter().map(|x| x.reshaped(shape).or_else(|| kept(x)));
        let program = Elementwise { operands: operands.collect::<Option<_>>()?, ..program.clone() };
        Some((program, output.with(output.layout.reshaped(shape)?)))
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
    /// Enough for the sixteen taps of a bicubic resize, with their tables.
    const ROOM_FOR_LOOKUPS: usize = 4;
    let mut merged = source.clone();
    let mut numbers: Vec<usize> = Vec::new();
    for instruction in &program.instructions {
        numbers.push(match instruction.expr {
            Expr::Load(index) if index == operand => source.instructions.len() - 1,
            Expr::Load(index) => merged.load(program.operands[index].clone()),
            mut expr => {
                if let Expr::Lookup { operand, .. } = &mut expr {
                    *operand = merged.operand(program.operands[*operand].clone());
                }
                merged.then(expr.renumbered(|argument| numbers[argument]), instruction.dtype)
            }
        });
    }
    // One operand stays free, for a back end that splits an epilogue from its task.
    let times = if merged.has_lookups() { ROOM_FOR_LOOKUPS } else { 1 };
    let fits = merged.operands.len() < times * Elementwise::MAX_OPERANDS
        && merged.instructions.len() <= times * Elementwise::MAX_INSTRUCTIONS;
    fits.then_some(merged)
}
