//! Small kernels on `i8` codes in plain Rust, for microcontrollers.
//!
//! They need no scratch space, and give the same bits on every processor. Those whose names do not
//! end in `with_floats` use integers only, and so link no floating-point code.

mod finish;
mod windows;

use super::context::{blocks, segments};
use super::{Context, InstructionSet, Kernel};
use crate::DType;
use crate::params::Rescale;
use finish::{Finish, RUN};

/// Every processor has it.
pub const ISA: InstructionSet = InstructionSet::new("integer", || true);

macro_rules! kernels {
    ($($(#[$doc:meta])* $name:ident = $kernel:path $(, $finish:path)?;)*) => {
        $(
            $(#[$doc])*
            ///
            /// # Safety
            /// See [`Context`].
            pub unsafe fn $name(context: &Context<'_>) {
                // SAFETY: the caller's promise.
                unsafe { $kernel(context $(, $finish)?) }
            }
        )*

        pub(super) const KERNELS: &[(&str, Kernel)] = kernel_table![$($name),*];
    };
}

kernels! {
    /// A matrix product or a convolution.
    code_product = windows::product, finish::in_integers;
    /// The same, where a stage needs floats.
    code_product_with_floats = windows::product, finish::with_floats;
    /// A product of `f32` rows and 8-bit weights.
    code_product_bytes = windows::weight_only::<8>;
    /// A product of `f32` rows and 4-bit weights.
    code_product_nibbles = windows::weight_only::<4>;
    /// A depthwise convolution, or the sums of a pool.
    code_depthwise = windows::depthwise, finish::in_integers;
    /// The same, where a stage needs floats.
    code_depthwise_with_floats = windows::depthwise, finish::with_floats;
    /// A max pool.
    code_pool = windows::max_pool;
    /// Moves codes to another grid, or adds two tensors of them.
    rescale = rescale_codes, finish::in_integers;
    /// Quantises or dequantises.
    rescale_with_floats = rescale_any;
}

/// Calls `visit` with the position and the length of each run in this part's share.
#[inline(always)]
fn each_run(context: &Context<'_>, shape: [usize; 3], mut visit: impl FnMut([usize; 3], usize)) {
    for (batch, rows) in segments(context.share(shape[0] * shape[1]), shape[1]) {
        for row in rows {
            blocks(0..shape[2], RUN).for_each(|run| visit([batch, row, run.start], run.len()));
        }
    }
}

/// # Safety
/// See [`Context`].
#[inline(never)]
unsafe fn rescale_codes(context: &Context<'_>, finish: Finish) {
    let Rescale { x, rescaling } = context.table.parameters();
    each_run(context, x.shape, |corner, count| {
        let (from, mut codes) = (context.element(x, corner).cast::<i8>(), [0; RUN]);
        // SAFETY: the run is in this part's share.
        unsafe {
            (0..count).for_each(|at| codes[at] = (*from.add(at)).into());
            finish(context, rescaling, corner, &mut codes[..count]);
        }
    });
}

/// # Safety
/// See [`Context`].
unsafe fn rescale_any(context: &Context<'_>) {
    let Rescale { x, rescaling } = context.table.parameters();
    if x.dtype.get() != DType::F32 {
        // SAFETY: the caller's promise.
        return unsafe { rescale_codes(context, finish::with_floats) };
    }
    each_run(context, x.shape, |corner, count| {
        // SAFETY: the run is in this part's share.
        unsafe {
            let values = core::slice::from_raw_parts(context.floats(x, corner), count);
            finish::floats(context, rescaling, corner, values);
        }
    });
}
