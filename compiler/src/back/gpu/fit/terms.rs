//! Has a reduction or a softmax compute its elements as it loads them, where a map did only that.

use super::edit::Uses;
use super::{Fitted, Merged, merge_pairs};
use crate::schedule::{Kind, Operand, Task};

/// More are worth a map that reads them in their own order.
const FEW_ELEMENTS: usize = 1 << 18;

pub(super) fn absorb_maps(tasks: &mut Vec<Fitted>, buffers: usize) {
    merge_pairs(tasks, buffers, absorbed);
}

/// Gives the task `at` the work of the map that only it reads.
fn absorbed(tasks: &[Fitted], at: usize, uses: &Uses) -> Option<Merged> {
    let (task, fitting) = &tasks[at];
    let takes = matches!(task.kind, Kind::Reduce(_) | Kind::Softmax { .. });
    let x = task.inputs.first().filter(|_| takes && fitting.squeezes.is_none())?.as_view()?;
    let earlier = uses.writer(x.buffer)?;
    let (map, other) = &tasks[earlier];
    let mut buffers = map.operands().filter_map(Operand::as_view).map(|view| view.buffer);
    let fits = map.kind == Kind::Map
        && map.config.is_empty()
        && other.is_plain()
        && uses.readers(x.buffer) == [at]
        && [x, &map.output].iter().all(|view| view.layout.is_dense())
        && (x.dtype, x.layout.elements()) == (map.output.dtype, map.output.layout.elements())
        && buffers.all(|buffer| buffer != task.output.buffer && uses.lasts(buffer, earlier, at));
    let program = map
        .program
        .as_ref()
        .filter(|it| fits && it.dtype().is_float() && !it.dtype().is_narrow())?
        .reshaped(&x.layout.shape)?;
    let innermost = x.layout.shape.iter().rposition(|&size| size > 1)?;
    let mut views = program.operands.iter().filter_map(Operand::as_view);
    let is_cheap = x.layout.elements() <= FEW_ELEMENTS
        || views.all(|view| view.layout.strides[innermost].abs() <= 1);
    let (mut task, mut fitting) = is_cheap.then(|| tasks[at].clone())?;
    task.inputs.extend(program.operands.iter().filter(|x| x.as_view().is_some()).cloned());
    fitting.prologue = Some(Task::map(map.name.clone(), program, x.clone()));
    Some(Merged { idle: earlier, kept: at, both: (task, fitting) })
}
