//! Has a product run the map before it on its left factor, as it loads that.
//!
//! This is a batch norm and an activation before a pointwise convolution, or a gate on each channel.

use super::edit::{Uses, edit};
use super::{Fitted, Merged, can_absorb, merge_pairs};
use crate::back::gpu::families::hopper::{Problem, Prologue};
use crate::back::gpu::finish::Finish;
use crate::schedule::{Expr, Instruction, Kind, Operand, Task};

/// The product repeats the program for each tile of columns, so it must be short.
const MOST_INSTRUCTIONS: usize = 16;
/// The shared memory that the operands of all turns may take.
const MOST_BYTES: usize = 32 << 10;
/// Each other operand serves at least this many elements, since its loads are narrow.
const LEAST_REPEATS: usize = 16;

pub(super) fn absorb_maps(tasks: &mut Vec<Fitted>, buffers: usize) {
    merge_pairs(tasks, buffers, absorbed);
}

/// The map that only the product `at` reads, and the task that does the work of both.
fn absorbed(tasks: &[Fitted], at: usize, uses: &Uses) -> Option<Merged> {
    let (task, fitting) = tasks.get(at).filter(|it| can_absorb(it) && it.0.zeros.is_none())?;
    let factor = task.inputs[0].as_view()?;
    let earlier = uses.writer(factor.buffer)?;
    let (map, other) = &tasks[earlier];
    let mut buffers = map.operands().filter_map(Operand::as_view).map(|view| view.buffer);
    let fits = map.kind == Kind::Map
        && map.config.is_empty()
        && other.is_plain()
        && uses.readers(factor.buffer) == [at]
        && factor.layout.is_dense()
        && map.output.layout.is_dense()
        && (map.output.layout.offset, map.output.layout.elements())
            == (factor.layout.offset, factor.layout.elements())
        && buffers.all(|buffer| buffer != task.output.buffer && uses.lasts(buffer, earlier, at));
    let program = map
        .program
        .as_ref()
        .filter(|it| fits && !it.has_lookups())?
        .reshaped(&factor.layout.shape)?;
    let distinct = |operand: &Operand| operand.distinct_shape().iter().product::<usize>();
    let is_large =
        |x: &usize| LEAST_REPEATS * distinct(&program.operands[*x]) > factor.layout.elements();
    let &[main] = &Vec::from_iter((0..program.operands.len()).filter(is_large))[..] else {
        return None;
    };
    let source = program.operands[main].as_view()?.clone();

    let mut prologue =
        Task::new(map.name.clone(), Kind::MatMul, task.dtype, Vec::new(), source.clone());
    prologue.program = Some(program);
    edit(&mut prologue, |editor, _, Instruction { expr, dtype }| {
        (expr == Expr::Load(main)).then(|| editor.push(Expr::Computed, dtype))
    });
    let (mut task, mut fitting) = (task.clone(), fitting.clone());
    task.inputs[0] = source.into();
    task.inputs.extend(prologue.operands().filter(|x| x.as_view().is_some()).cloned());
    let problem = Problem::of(&task, &fitting)?;
    let [rows] = &problem.sources[..] else { return None };
    let is_cheap = Finish::of(&prologue).instructions <= MOST_INSTRUCTIONS
        && Prologue::of(&prologue).turn_bytes * rows.blocks() <= MOST_BYTES
        && prologue.operands().all(|operand| operand.dtype().size() <= 4);
    fitting.prologue = Some(prologue).filter(|it| it.program.is_some());
    (rows.window.is_none() && rows.bytes().is_multiple_of(4) && is_cheap).then_some(Merged {
        idle: earlier,
        kept: at,
        both: (task, fitting),
    })
}
