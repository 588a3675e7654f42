//! Lets a product of many rows, and a gather, use the weights that one of few rows does.

use super::Fitting;
use crate::back::gpu::families::hopper::{BAND, Problem};
use crate::back::gpu::families::panels::{PIECE, Panels, Unpacking};
use crate::back::gpu::families::right_factor;
use crate::back::gpu::machine::Machine;
use crate::ir::{Layout, TensorType};
use crate::schedule::{Kind, Rewriter, Task};

/// The weights of a product, if they are packed in a way that the kernels read.
pub(super) fn packed_weights(task: &Task, machine: &Machine) -> Option<Panels> {
    let weights =
        (task.kind == Kind::MatMul && task.zeros.is_none()).then(|| right_factor(task))?;
    Panels::of(weights.as_constant()?, task.dtype, machine).filter(Panels::is_packed)
}

/// For each stretch of columns, a step that unpacks their weights, and then their product.
pub(super) fn unpacking(
    task: &Task,
    panels: &Panels,
    hopper: bool,
    rewriter: &mut Rewriter<'_>,
) -> Vec<(Task, Fitting)> {
    /// The arena grows by no more than this.
    const MOST_BYTES: usize = 128 << 20;
    let swizzled = hopper && Problem::of(task, &Fitting::default()).is_some();
    let (all, depth) = (panels.columns(), panels.pieces() * PIECE);
    let stretches = (all * depth * task.dtype.size()).div_ceil(MOST_BYTES);
    let (width, mut steps) = (all.div_ceil(stretches).next_multiple_of(BAND), Vec::new());
    for first in (0..all).step_by(width) {
        let columns = width.min(all - first);
        let narrowed = |layout: &Layout| layout.narrowed(1, first..first + columns);
        let padded = if swizzled { columns.next_multiple_of(BAND) } else { columns };
        let dense = rewriter.buffer(&TensorType::new(task.dtype, [padded, depth]));
        let weights = task.inputs[1].viewed(narrowed);
        let unpack = Task::new(
            task.name.clone(),
            Kind::Map,
            task.dtype,
            vec![weights.clone()],
            dense.clone(),
        );
        let unpacking = Some(Unpacking { panels: panels.clone(), first, swizzled });
        steps.push((unpack, Fitting { unpacking, ..Fitting::default() }));

        let mut product = task.clone();
        product.program = task.program.as_ref().map(|program| program.viewed(narrowed));
        product.output = task.output.with(narrowed(&task.output.layout));
        let matrix = dense.layout.narrowed(1, 0..panels.depth()).transposed(&[1, 0]);
        product.inputs[1] = if swizzled { weights } else { dense.with(matrix).into() };
        product.scratch.extend(swizzled.then_some(dense.buffer));
        let unpacked = swizzled.then_some(dense);
        steps.push((product, Fitting { unpacked, shares: true, ..Fitting::default() }));
    }
    steps
}

/// The table of a gather as a product's weights, if it is packed or tied.
pub(super) fn table(task: &Task, machine: &Machine) -> Option<Panels> {
    let table = task.inputs.first().filter(|_| task.kind == Kind::Gather)?.as_constant()?;
    let &[1, rows, width] = table.shape() else { return None };
    let panels = Panels::of(&table.try_reshaped(&[rows, width])?, table.dtype(), machine)?;
    (panels.is_packed() || task.config.is_tied && panels.is_contiguous()).then_some(panels)
}
