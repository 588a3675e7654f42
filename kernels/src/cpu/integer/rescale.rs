//! Moves codes to another grid, adds two tensors of them, quantises or dequantises.

use super::finish::{self, Finish, RUN};
use crate::DType;
use crate::cpu::Context;
use crate::cpu::context::{blocks, segments};
use crate::params::Rescale;

/// Calls `visit` with the position and the length of each run in this part's share.
#[inline(always)]
pub(super) fn each_run(
    context: &Context<'_>,
    shape: [usize; 3],
    mut visit: impl FnMut([usize; 3], usize),
) {
    for (batch, rows) in segments(context.share(shape[0] * shape[1]), shape[1]) {
        for row in rows {
            blocks(0..shape[2], RUN).for_each(|run| visit([batch, row, run.start], run.len()));
        }
    }
}

/// # Safety
/// See [`Context`].
#[inline(never)]
pub unsafe fn rescale_codes(context: &Context<'_>, parameters: &Rescale, finish: Finish) {
    let Rescale { x, rescaling } = parameters;
    each_run(context, x.shape, |corner, count| {
        let (from, mut codes) = (context.element(x, corner).cast::<i8>(), [0; RUN]);
        // SAFETY: `Rescale::check` gives `x` the output's shape and adjacent columns, and
        // `each_run` gives a run in one row of this part's share.
        unsafe {
            (0..count).for_each(|at| codes[at] = (*from.add(at)).into());
            finish(context, rescaling, corner, &mut codes[..count]);
        }
    });
}

/// # Safety
/// See [`Context`].
pub unsafe fn rescale_any(context: &Context<'_>, parameters: &Rescale) {
    let Rescale { x, rescaling } = parameters;
    if x.dtype.get() != DType::F32 {
        // SAFETY: the parameters passed `Rescale::check`, which is all that `rescale_codes` asks.
        return unsafe { rescale_codes(context, parameters, finish::with_floats) };
    }
    each_run(context, x.shape, |corner, count| {
        // SAFETY: `Rescale::check` gives `x`, which is `f32` here, the output's shape and adjacent
        // columns. `each_run` gives a run in one row of this part's share.
        unsafe {
            let values = core::slice::from_raw_parts(context.floats(x, corner), count);
            finish::floats(context, rescaling, corner, values);
        }
    });
}
