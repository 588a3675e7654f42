//! Non-maximum suppression.

use hardwire_kernels::hip::kernel;

use super::moves::only;
use crate::Result;
use crate::back::gpu::instance::{Instance, Kernel};
use crate::back::gpu::output::Output;
use crate::ir::{DType, Layout};
use crate::schedule::View;

pub(super) fn suppress(instance: &mut Instance<'_>) -> Result<Kernel> {
    let task = instance.task;
    let (scores, keep) = (task.inputs[1].shape(), task.output.layout.shape[2]);
    let (rows, count) = (scores[0] * scores[1], scores[2]);
    let choice = only(instance, "suppress", [rows, count, keep])?;
    instance.sizes(&[("CLASSES", scores[1]), ("BOXES", count), ("KEEP", keep)]);
    for (name, input) in ["boxes", "scores", "overlap", "least"].iter().zip(&task.inputs) {
        instance.matrix(name, input);
    }
    let layout = Layout::dense(&[rows, count]);
    instance.matrix("keys", &View { buffer: task.scratch[0], dtype: DType::U64, layout }.into());
    Output::new(instance).add_to(instance);
    // Whole waves on every device, and a few boxes for each thread.
    let threads = count.div_ceil(4).next_power_of_two().clamp(64, 1024);
    Ok(Kernel::new(kernel::suppress, choice, rows * threads, threads))
}
