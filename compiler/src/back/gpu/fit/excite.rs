//! Makes two steps of squeeze-and-excitation: a mean over pixels, two small layers, and the map that
//! applies their result to each pixel.

use std::collections::BTreeMap;

use super::edit::{Uses, edit};
use super::{Fitted, Fitting, Merged, merge_pairs};
use crate::back::gpu::families::excite::{Excitation, MOST_HIDDEN, Squeeze};
use crate::back::gpu::families::right_factor;
use crate::back::gpu::finish::Origin;
use crate::back::gpu::machine::Machine;
use crate::ir::{BinaryOp, DType, Layout, ReduceOp, Tensor, TensorType, WindowAxis};
use crate::schedule::{BufferId, Expr, Kind, Schedule, Task, View};

/// Replaces the reduction and the layers. Gives each new task's fitting by the buffer that it writes.
pub(super) fn join_layers(
    schedule: &mut Schedule,
    machine: &Machine,
) -> BTreeMap<BufferId, Fitting> {
    let uses = Uses::of(schedule.tasks.iter(), schedule.buffers.len());
    let (mut fittings, mut is_idle) = (BTreeMap::new(), vec![false; schedule.tasks.len()]);
    for at in 0..schedule.tasks.len() {
        let Some([(first, narrowing), (second, widening)]) = layers(&schedule.tasks, at, &uses)
        else {
            continue;
        };
        let x = schedule.tasks[at].inputs[0].clone();
        let (images, hidden) = (x.shape()[0], narrowing.shape()[0]);
        let share = share(&schedule.tasks[at]).expect("its layers were found");
        let squeeze = Squeeze::new(&x, share, narrowing, machine);
        // The parts are read four at a time.
        let room = [images * hidden, squeeze.parts(&x).next_multiple_of(4)];
        let parts = schedule.buffer(&TensorType::new(DType::F32, room));
        let parts = parts.with(parts.layout.narrowed(1, 0..squeeze.parts(&x)));
        fittings.insert(parts.buffer, Fitting { squeezes: Some(squeeze), ..Fitting::default() });
        (schedule.tasks[at].output, schedule.tasks[at].program) = (parts.clone(), None);

        let Task { name, output, .. } = schedule.tasks[second].clone();
        let gates = output.reshaped_dense(&[images, 1, widening.shape()[0]]);
        // Nothing is written there, but a kernel's pointers must lie in the arena.
        let unwritten = |layer: &Task| Task {
            output: View {
                buffer: parts.buffer,
                ..layer.output.with(Layout::dense(&layer.output.layout.shape))
            },
            ..layer.clone()
        };
        let layers = [first, second].map(|layer| unwritten(&schedule.tasks[layer]));
        let excites = Some(Excitation { layers, weights: widening.transposed(&[1, 0]) });
        fittings.insert(gates.buffer, Fitting { excites, ..Fitting::default() });
        schedule.tasks[second] = Task::new(name, Kind::Map, DType::F32, vec![parts.into()], gates);
        is_idle[first] = true;
    }
    let mut is_idle = is_idle.into_iter();
    schedule.tasks.retain(|_| is_idle.next() == Some(false));
    fittings
}

/// The factor of each element, if the task is a mean or a multiple of a sum.
fn share(task: &Task) -> Option<f32> {
    let count = match task.kind {
        Kind::Reduce(ReduceOp::Mean) => task.inputs[0].shape()[1] as f32,
        Kind::Reduce(ReduceOp::Sum) => 1.0,
        _ => return None,
    };
    let steps = task.program.iter().flat_map(|program| &program.instructions);
    let factor = match Vec::from_iter(steps.map(|step| step.expr))[..] {
        [] => 1.0,
        [Expr::Computed, Expr::Literal(by), Expr::Binary(BinaryOp::Mul, 0, 1)] => by.to_f64(),
        [Expr::Computed, Expr::Literal(by), Expr::Binary(BinaryOp::Div, 0, 1)] => 1.0 / by.to_f64(),
        _ => return None,
    };
    Some(factor as f32 / count)
}

/// The two layers that alone follow the reduction `at`, each with its weights as `[outputs, inputs]`.
fn layers(tasks: &[Task], at: usize, uses: &Uses) -> Option<[(usize, Tensor); 2]> {
    /// Each image reads all the weights. Past this many more than its pixels, products are faster.
    const FREE_WEIGHTS: usize = 1 << 22;
    let mean = &tasks[at];
    let x = share(mean).and_then(|_| mean.inputs[0].as_view())?;
    let images = x.layout.shape[0];
    let first = next_layer(tasks, at, images, uses)?;
    let second = next_layer(tasks, first.0, images, uses)?;
    let fits = x.layout.strides[2] == 1
        && x.dtype.size() <= 4
        && mean.config.is_empty()
        && first.1.shape()[0] <= MOST_HIDDEN
        && images * (first.1.elements() + second.1.elements())
            <= FREE_WEIGHTS + 16 * x.layout.elements()
        && uses.writer(tasks[second.0].output.buffer) == Some(second.0);
    fits.then_some([first, second])
}

/// The product with weights that alone reads the task `at`, and has one row for each image.
fn next_layer(tasks: &[Task], at: usize, images: usize, uses: &Uses) -> Option<(usize, Tensor)> {
    let before = &tasks[at].output;
    let &[next] = uses.readers(before.buffer) else { return None };
    let task = &tasks[next];
    let is_layer = task.kind == Kind::MatMul
        || task.kind == Kind::Conv { window: [WindowAxis::new(1); 3], groups: 1 };
    let (x, right) = (task.inputs.first().filter(|_| is_layer)?.as_view()?, right_factor(task));
    let (weights, inputs) = (right.as_constant()?, before.layout.elements() / images);
    let outputs = task.output.layout.elements() / images;
    let mut operands = task.program.iter().flat_map(|program| &program.operands);
    let mut steps = task.program.iter().flat_map(|program| &program.instructions);
    let is_float = |dtype: DType| matches!(dtype, DType::F16 | DType::BF16 | DType::F32);
    let fits = uses.writer(before.buffer) == Some(at)
        && uses.lasts(before.buffer, at, next)
        && [before, x, &task.output]
            .iter()
            .all(|view| view.layout.is_dense() && is_float(view.dtype))
        && (x.buffer, x.layout.elements()) == (before.buffer, before.layout.elements())
        && x.layout.shape.last() == Some(&inputs)
        && weights.elements() == outputs * inputs
        && !weights.is_packed()
        && task.zeros.is_none()
        && task.config.is_empty()
        && operands.all(|operand| Origin::of(operand, task) == Origin::Column)
        && steps.all(|step| !matches!(step.expr, Expr::Quantise(..)));
    let dtype = if task.dtype.size() == 2 { task.dtype } else { DType::F32 };
    fits.then(|| (next, weights.cast(dtype).reshaped(&[outputs, inputs])))
}

/// Has the step that computes gates do the work of the one map that reads them.
pub(super) fn apply_gates(tasks: &mut Vec<Fitted>, buffers: usize, most_bytes: usize) {
    let is_small = |merged: &Merged| merged.both.0.output.ty().bytes() <= most_bytes;
    merge_pairs(tasks, buffers, |tasks, at, uses| gated(tasks, at, uses).filter(is_small));
}

fn gated(tasks: &[Fitted], at: usize, uses: &Uses) -> Option<Merged> {
    let (task, gates) = (&tasks[at].0, &tasks[at].0.output);
    tasks[at].1.excites.as_ref().filter(|_| task.program.is_none())?;
    let &[reader] = uses.readers(gates.buffer) else { return None };
    let (map, images, channels) = (&tasks[reader].0, gates.layout.shape[0], gates.layout.shape[2]);
    let shape = [images, map.output.layout.elements() / (images * channels), channels];
    let fits = map.kind == Kind::Map
        && map.inputs.is_empty()
        && map.output.buffer != BufferId::STATES
        && shape.iter().product::<usize>() == map.output.layout.elements()
        && uses.lasts(gates.buffer, at, reader);
    let program = map.program.as_ref().filter(|it| fits && !it.has_lookups())?;
    let (program, output) = (program.reshaped(&shape)?, map.output.layout.reshaped(&shape)?);
    let repeated = gates.with(gates.layout.broadcast(&shape));
    let gate =
        program.operands.iter().position(|x| x.as_view().is_some_and(|x| x.is_same(&repeated)))?;
    let mut both = Task { program: Some(program), output: map.output.with(output), ..task.clone() };
    edit(&mut both, |editor, _, step| {
        (step.expr == Expr::Load(gate)).then(|| editor.push(Expr::Computed, step.dtype))
    });
    Some(Merged { idle: at, kept: reader, both: (both, tasks[at].1.clone()) })
}
