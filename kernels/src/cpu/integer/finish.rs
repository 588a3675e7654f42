//! Turns a run of sums into outputs.

use crate::cpu::Context;
use crate::fixed::rescale;
use crate::params::{FixedStage, Rescaling};
use crate::{BinaryOp, DType};

/// The most columns that are finished at once.
pub(super) const RUN: usize = 16;

/// Writes a run of outputs from this batch, row and column on. The rescaling must have passed
/// `Rescaling::check`, and the run must be this part's, in one row, and at most [`RUN`] long.
pub(super) type Finish = unsafe fn(&Context<'_>, &Rescaling, [usize; 3], &mut [i32]);

/// # Safety
/// See [`Finish`].
pub unsafe fn in_integers(
    context: &Context<'_>,
    rescaling: &Rescaling,
    corner: [usize; 3],
    sums: &mut [i32],
) {
    // SAFETY: all take the run that this function's contract puts in the output.
    unsafe {
        exact_stages(context, rescaling, corner, sums);
        fixed_stages(context, rescaling, corner, sums);
        store(context, rescaling, corner, sums);
    }
}

/// # Safety
/// See [`Finish`].
pub unsafe fn with_floats(
    context: &Context<'_>,
    rescaling: &Rescaling,
    corner: [usize; 3],
    sums: &mut [i32],
) {
    let mut values = [0.0; RUN];
    // SAFETY: both take the run that this function's contract puts in the output.
    unsafe {
        fixed_stages(context, rescaling, corner, sums);
        values.iter_mut().zip(&*sums).for_each(|(value, &sum)| *value = sum as f32);
        floats(context, rescaling, corner, &values[..sums.len()]);
    }
}

/// The code at an address, which is `u8` or else `i8`.
///
/// # Safety
/// There is a byte there.
#[inline(always)]
pub(super) unsafe fn code(dtype: DType, at: *const u8) -> i32 {
    // SAFETY: by the contract.
    let byte = unsafe { *at };
    if dtype == DType::U8 { byte.into() } else { (byte as i8).into() }
}

/// # Safety
/// See [`Finish`].
#[inline(never)]
unsafe fn exact_stages(
    context: &Context<'_>,
    rescaling: &Rescaling,
    corner: [usize; 3],
    sums: &mut [i32],
) {
    for stage in context.table.list(rescaling.exact_stages) {
        let residual = context.element(&stage.residual, corner);
        for (at, sum) in sums.iter_mut().enumerate() {
            // SAFETY: `Rescaling::check` gives `terms` four `i32` for each column. A residual has
            // the output's shape, or else no strides, so that it stays null.
            let (x, [bias, factor, multiplier, shift]) = unsafe {
                let term = |term| context.element(&stage.terms, [corner[0], corner[2] + at, term]);
                let x = match residual.is_null() {
                    true => *sum,
                    false => code(stage.residual.dtype.get(), residual.add(at)),
                };
                (x, [*term(0).cast::<i32>(), *term(1).cast(), *term(2).cast(), *term(3).cast()])
            };
            let x = x.wrapping_add(bias).wrapping_mul(factor);
            let mut y =
                rescale(x, multiplier, shift, stage.rounding.get()).wrapping_add(stage.zero as i32);
            if stage.clamps.get() {
                y = y.max(stage.low as i32).min(stage.high as i32);
            }
            *sum = match (residual.is_null(), stage.op.get()) {
                (true, _) => y,
                (_, BinaryOp::Add) => sum.wrapping_add(y),
                (_, BinaryOp::Sub) => sum.wrapping_sub(y),
                _ => sum.wrapping_mul(y),
            };
        }
    }
}

/// # Safety
/// See [`Finish`].
#[inline(never)]
unsafe fn fixed_stages(
    context: &Context<'_>,
    rescaling: &Rescaling,
    corner: [usize; 3],
    sums: &mut [i32],
) {
    const BITS: u32 = FixedStage::FRACTION_BITS;
    for stage in context.table.list(rescaling.fixed_stages) {
        let terms = context.element(&stage.terms, [corner[0], corner[2]]).cast::<i64>();
        let residual = context.element(&stage.residual, corner).cast::<i8>();
        for (at, sum) in sums.iter_mut().enumerate() {
            // SAFETY: `Rescaling::check` gives `terms` two `i64` for each column. A residual has
            // the output's shape and a factor, or else no strides, so that it stays null.
            let exact = unsafe {
                let [scale, mut bias] =
                    *terms.offset(at as isize * stage.terms.strides[1]).cast::<[i64; 2]>();
                if !residual.is_null() {
                    let factor = *context.pointer::<i64>(stage.residual_scale.address);
                    bias = bias.wrapping_add(factor.wrapping_mul((*residual.add(at)).into()));
                }
                scale.wrapping_mul((*sum).into()).wrapping_add(bias)
            };
            let nearest = exact.wrapping_add((1 << (BITS - 1)) - 1 + (exact >> BITS & 1)) >> BITS;
            *sum = (nearest as i32).max(stage.low as i32).min(stage.high as i32);
        }
    }
}

/// Applies the stages in floats, and writes the results.
///
/// # Safety
/// See [`Finish`].
#[inline(never)]
pub unsafe fn floats(
    context: &Context<'_>,
    rescaling: &Rescaling,
    corner: [usize; 3],
    values: &[f32],
) {
    /// Floats of this size are whole numbers.
    const ROUNDER: f32 = 12_582_912.0;
    let (stages, output) = (context.table.list(rescaling.stages), &rescaling.output);
    let (mut codes, writes_floats) = ([0; RUN], output.dtype.get() == DType::F32);
    for (at, (code, &(mut x))) in codes.iter_mut().zip(values).enumerate() {
        let [batch, row, column] = [corner[0], corner[1], corner[2] + at];
        // SAFETY: `Rescaling::check` gives the scale and the bias a float for each column. A
        // residual has the output's shape, or else no strides, so that it stays null.
        unsafe {
            for (index, stage) in stages.iter().enumerate() {
                x *= *context.floats(&stage.scale, [batch, column]);
                x += *context.floats(&stage.bias, [batch, column]);
                let residual = context.element(&stage.residual, [batch, row, column]);
                match (residual.is_null(), stage.residual.dtype.get()) {
                    (true, _) => {}
                    (_, DType::F32) => x += stage.residual_scale.get() * *residual.cast::<f32>(),
                    _ => x += stage.residual_scale.get() * f32::from(*residual.cast::<i8>()),
                }
                x = if x < stage.low.get() { stage.low.get() } else { x };
                x = if x > stage.high.get() { stage.high.get() } else { x };
                if index + 1 < stages.len() || !writes_floats {
                    x = x + ROUNDER - ROUNDER;
                }
            }
            match writes_floats {
                true => *context.floats(output, [batch, row, column]) = x,
                false => *code = x as i32,
            }
        }
    }
    if !writes_floats {
        // SAFETY: the codes are as many as the values, whose run the contract puts in the output.
        unsafe { store(context, rescaling, corner, &codes[..values.len()]) }
    }
}

/// # Safety
/// See [`Finish`].
#[inline(never)]
unsafe fn store(context: &Context<'_>, rescaling: &Rescaling, corner: [usize; 3], values: &[i32]) {
    let to = context.element(&rescaling.output, corner);
    let table = context.pointer::<u8>(rescaling.table.address);
    for (at, &value) in values.iter().enumerate() {
        let code = value.wrapping_add(rescaling.zero as i32) as u8;
        // SAFETY: `Rescaling::check` makes the output's columns adjacent, and a table 256 bytes.
        unsafe {
            match (rescaling.output.dtype.get(), table.is_null()) {
                (DType::I32, _) => *to.cast::<i32>().add(at) = value,
                (DType::I16, _) => *to.cast::<i16>().add(at) = value as i16,
                (_, true) => *to.add(at) = code,
                (_, false) => *to.add(at) = *table.add(code.into()),
            }
        }
    }
}
