//! Moves codes to another grid, adds two tensors of them, quantises, dequantises, or
//! passes them through a table.

use super::finish::{self, Finish, RUN};
use crate::DType;
use crate::cpu::Context;
use crate::cpu::context::{blocks, segments};
use crate::params::{LookUp, Rescale};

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
        let (from, mut codes) = (context.element(x, corner), [0; RUN]);
        // SAFETY: `Rescale::check` gives `x` the output's shape and adjacent columns, and
        // `each_run` gives a run in one row of this part's share.
        unsafe {
            for (at, code) in codes[..count].iter_mut().enumerate() {
                *code = match x.dtype.get() {
                    DType::I32 => *from.cast::<i32>().add(at),
                    dtype => finish::code(dtype, from.add(at)),
                };
            }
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

/// # Safety
/// See [`Context`].
pub unsafe fn look_up(context: &Context<'_>, parameters: &LookUp) {
    let LookUp { x, table, output } = parameters;
    let [from, table, to] = [x, table, output].map(|view| context.pointer::<u8>(view.address));
    for at in context.share(output.shape[0]) {
        // SAFETY: `LookUp::check` gives both sides this adjacent byte, and the table 256.
        unsafe { *to.add(at) = *table.add((*from.add(at)).into()) }
    }
}
