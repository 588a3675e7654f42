//! Decision trees.

use hardwire_kernels::hip::kernel;

use super::moves::only;
use crate::Result;
use crate::back::gpu::instance::{Instance, Kernel};
use crate::back::gpu::output::Output;
use crate::ir::Forest;

const THREADS: usize = 256;

pub(super) fn forest(instance: &mut Instance<'_>, forest: &Forest) -> Result<Kernel> {
    let (task, &Forest { trees, depth, targets, op, .. }) = (instance.task, forest);
    let rows = task.output.layout.shape[0];
    let choice = only(instance, "forest", [rows, trees, depth, targets])?;
    let lanes = trees.max(targets).next_power_of_two().min(THREADS);
    instance.sizes(&[("ROWS", rows), ("TREES", trees), ("DEPTH", depth), ("TARGETS", targets)]);
    instance.settings(&[("LANES", lanes)]);
    instance.value_type();
    instance.alias("Word", forest.nodes.dtype());
    instance.alias("Op", format_args!("{op:?}"));
    for (name, input) in ["x", "nodes", "leaves"].iter().zip(&task.inputs) {
        instance.matrix(name, input);
    }
    Output::new(instance).add_to(instance);
    Ok(Kernel::new(kernel::forest, choice, rows * lanes, THREADS))
}
