//! Prepares products and attentions for the kernels on `mma.sync`.

use super::quantised;
use super::rows::{ALIGN, align_rows};
use crate::back::gpu::families::{flash, mma};
use crate::ir::WindowAxis;
use crate::schedule::{Kind, Rewriter, Task};

/// Copies the inputs whose rows the kernels could not read, or only in needlessly small pieces.
pub(super) fn fit_attention(task: &mut Task, rewriter: &mut Rewriter<'_>) {
    for input in 0..3 {
        let bytes = task.inputs[input].shape()[3] * task.dtype.size();
        if bytes.is_multiple_of(ALIGN) || flash::piece(task, input).is_none() {
            align_rows(task, input, rewriter);
        }
    }
}

/// Prepares a product that has groups, a batch, three dimensions or two computed factors.
pub(super) fn fit_irregular(task: &mut Task, rewriter: &mut Rewriter<'_>) {
    /// The multiply-adds from which a product gains by a step that aligns a factor.
    const WORTH_A_COPY: u64 = 1 << 26;
    let (is_flat, groups) = match task.kind {
        Kind::Conv { window: [deep, ..], groups } => (deep == WindowAxis::new(1), groups),
        _ => (task.inputs[1].shape().len() == 2, 1),
    };
    if is_flat {
        quantised::subtract_zero_later(task);
    }
    let unusable = mma::unusable_factors(task);
    let can_copy = |&input: &usize| match task.kind {
        Kind::MatMul => input == 0 || task.dtype.size() > 1,
        _ => input == 0 && (groups == 1 || mma::tap_bytes(task).is_multiple_of(4)),
    };
    if task.macs() >= WORTH_A_COPY && unusable.iter().all(can_copy) {
        unusable.into_iter().for_each(|input| align_rows(task, input, rewriter));
    }
}
