//! Looks up rows in a table that is stored as a product's weights.

use half::{bf16, f16};

use super::Context;
use crate::DType;
use crate::params::{BlockGather, Blocks, PanelGather, View};

/// Runs a [`BlockGather`].
///
/// # Safety
/// See [`Context`].
pub unsafe fn gather(context: &Context<'_>, parameters: &BlockGather) {
    let BlockGather { table, length, indices, output } = parameters;
    let ([count, depth], width) = (output.shape, table.width());
    for row in context.share(count) {
        // SAFETY: the index is clamped into the table, where the rule gives every column codes and
        // parameters for the output's depth.
        unsafe {
            let index = context.get(indices, [row]).index(indices.dtype.get(), *length);
            let index = index.clamp(0, *length as i64 - 1) as usize;
            let (panel, column) = (index / width, index % width);
            let to = context.floats(output, [row]);
            for (block, start) in (0..depth).step_by(table.block).enumerate() {
                let own = |view: &View<3>| number(context, view, [panel, block, column]);
                let scaled = |view: &View<3>, factor: usize| match view.dtype.get() {
                    DType::I8 => {
                        let at = [panel, start / Blocks::RUN, factor * width + column];
                        own(view) * number(context, &table.factors, at)
                    }
                    _ => own(view),
                };
                let zero = if table.zeros.is_none() { table.zero.get() } else { own(&table.zeros) };
                let offset = if table.offsets.is_none() { 0.0 } else { scaled(&table.offsets, 1) };
                let scale = scaled(&table.scales, 0);
                let words = context.element(&table.codes, [panel, block]).add(4 * column);
                for at in start..depth.min(start + table.block) {
                    let (bits, own) = (table.bits, at - start);
                    let byte = |word: usize| *words.add(4 * word * width + own % 4);
                    let low = |first: usize| byte(first + own / 8) >> (own & 4) & 15;
                    let code = match bits {
                        4 => low(0),
                        8 => byte(own / 4),
                        _ => low(1) | (byte(0) >> (own / 4 * (bits - 4))) << 4 & ((1 << bits) - 1),
                    } as i8;
                    *to.add(at) = (f32::from(code) - zero) * scale + offset;
                }
            }
        }
    }
}

/// Runs a [`PanelGather`].
///
/// # Safety
/// See [`Context`].
pub unsafe fn gather_floats(context: &Context<'_>, parameters: &PanelGather) {
    let PanelGather { panels, length, last, paired, indices, output } = parameters;
    let ([count, depth], whole, pair) = (output.shape, panels.shape[2], usize::from(paired.get()));
    for row in context.share(count) {
        // SAFETY: the index is clamped into the table. The rule gives its panel the output's depth,
        // in whole pairs if it has them, and a width that holds the column and is at most whole.
        unsafe {
            let index = context.get(indices, [row]).index(indices.dtype.get(), *length);
            let index = index.clamp(0, *length as i64 - 1) as usize;
            let (panel, column) = (index / whole, index % whole);
            let width = if panel < length / whole { whole } else { *last };
            let (from, to) = (context.element(panels, [panel]), context.floats(output, [row]));
            for at in 0..depth {
                let place = (at & !pair) * width + (column << pair) + (at & pair);
                *to.add(at) = match panels.dtype.get() {
                    DType::F32 => *from.cast::<f32>().add(place),
                    DType::F16 => (*from.cast::<f16>().add(place)).to_f32_const(),
                    _ => (*from.cast::<bf16>().add(place)).to_f32_const(),
                };
            }
        }
    }
}

/// # Safety
/// The view has that element, and is `f32`, `f16` or `i8`.
unsafe fn number(context: &Context<'_>, view: &View<3>, index: [usize; 3]) -> f32 {
    let at = context.element(view, index);
    // SAFETY: the caller's promise.
    unsafe {
        match view.dtype.get() {
            DType::F32 => *at.cast(),
            DType::F16 => (*at.cast::<f16>()).to_f32_const(),
            _ => f32::from(*at as i8),
        }
    }
}
