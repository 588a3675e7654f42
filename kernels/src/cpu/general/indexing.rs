//! Kernels that move elements.

use super::Context;
use crate::cpu::context::segments;
use crate::cpu::walk::walk;
use crate::params::{Gather, Scatter, Transfer, Write};

/// The first element of a row, and the elements from each to the next.
type Row = (*mut u8, isize);

/// # Safety
/// Both rows hold `count` elements of `size` bytes, and they do not overlap.
#[inline(always)]
unsafe fn copy_row(from: Row, to: Row, count: usize, size: usize) {
    #[inline(always)]
    unsafe fn each<T: Copy>(from: Row, to: Row, count: usize) {
        let (source, target) = (from.0.cast::<T>(), to.0.cast::<T>());
        // SAFETY: by the contract of `copy_row` both rows hold `count` elements, which are as wide
        // as `T`.
        unsafe {
            if (from.1, to.1) == (0, 1) {
                return core::slice::from_raw_parts_mut(target, count).fill(*source);
            }
            for at in 0..count as isize {
                *target.offset(at * to.1) = *source.offset(at * from.1);
            }
        }
    }

    // SAFETY: by the contract both rows hold `count` elements of `size` bytes: 1, 2, 4 or 8.
    unsafe {
        match size {
            _ if (from.1, to.1) == (1, 1) && count > 4 => {
                to.0.copy_from_nonoverlapping(from.0, count * size);
            }
            1 => each::<u8>(from, to, count),
            2 => each::<u16>(from, to, count),
            4 => each::<u32>(from, to, count),
            _ => each::<u64>(from, to, count),
        }
    }
}

/// Runs a [`Transfer`].
///
/// # Safety
/// See [`Context`].
pub unsafe fn copy(context: &Context<'_>, parameters: &Transfer) {
    let Transfer { from, to, elements } = parameters;
    let (size, share) = (to.dtype.get().size(), context.share(*elements));
    let row = |address, position: isize, stride| {
        (context.pointer::<u8>(address).wrapping_offset(position * size as isize), stride)
    };
    let sources = walk(context.table.list(from.axes), share.clone());
    for (source, target) in sources.zip(walk(context.table.list(to.axes), share)) {
        let from = row(from.address, source.position, source.stride);
        let to = row(to.address, target.position, target.stride);
        // SAFETY: `Transfer::check` gives both tensors the same sizes and width of element, so
        // their stretches are equally long.
        unsafe { copy_row(from, to, target.count, size) }
    }
}

/// Runs a [`Gather`].
///
/// # Safety
/// See [`Context`].
pub unsafe fn gather(context: &Context<'_>, parameters: &Gather) {
    let Gather { data, indices, output } = parameters;
    let ([tables, length, inner], [count]) = (data.shape, indices.shape);
    for (table, rows) in segments(context.share(tables * count), count) {
        for row in rows {
            // SAFETY: the index is clamped into the table. `Gather::check` gives the output a row
            // of `inner` adjacent elements of the same type for each index.
            unsafe {
                let index =
                    context.get_as::<false, _>(indices, [row]).index(indices.dtype.get(), length);
                let index = index.clamp(0, length as i64 - 1) as usize;
                let from = (context.element(data, [table, index]), data.strides[2]);
                let to = (context.element(output, [table, row]), 1);
                copy_row(from, to, inner, data.dtype.get().size());
            }
        }
    }
}

/// Runs a [`Scatter`].
///
/// # Safety
/// See [`Context`].
pub unsafe fn scatter(context: &Context<'_>, parameters: &Scatter) {
    let Scatter { indices, updates, output, merges, op } = parameters;
    let ([rows, width], dtype) = (output.shape, output.dtype.get());
    let columns = context.share(width);
    for update in 0..indices.shape[0] {
        // SAFETY: an index out of range is skipped. `Scatter::check` gives `updates` a row of
        // `width` for each index, and each part has its own columns.
        unsafe {
            let index = context.get(indices, [update]).index(indices.dtype.get(), rows);
            let Some(row) = usize::try_from(index).ok().filter(|&row| row < rows) else {
                continue;
            };
            if !merges.get() && updates.dtype.get() == dtype {
                let from = (context.element(updates, [update, columns.start]), updates.strides[1]);
                let to = (context.element(output, [row, columns.start]), output.strides[1]);
                copy_row(from, to, columns.len(), dtype.size());
                continue;
            }
            for column in columns.clone() {
                let mut value = context.get(updates, [update, column]);
                if merges.get() {
                    value = context.get(output, [row, column]).merge(op.get(), dtype, value);
                }
                context.set(output, [row, column], value);
            }
        }
    }
}

/// Runs a [`Write`].
///
/// # Safety
/// See [`Context`].
pub unsafe fn write(context: &Context<'_>, parameters: &Write) {
    let Write { update, spans, output } = parameters;
    let ([batches, outer, count, inner], dtype) = (update.shape, output.dtype.get());
    for (table, rows) in segments(context.share(batches * outer * count), count) {
        let (batch, table) = (table / outer, table % outer);
        // SAFETY: `Write::check` gives each entry of the batch a pair of `i32`.
        let [first, end] =
            [0, 1].map(|at| unsafe { *context.element(spans, [batch, at]).cast::<i32>() });
        let end = i64::from(end).min(output.shape[2] as i64);
        for row in rows {
            let place = i64::from(first) + row as i64;
            if !(0..end).contains(&place) {
                continue;
            }
            // SAFETY: the output has this row, and `Write::check` gives both sides the same other
            // sizes. Each row of the update is one part's, and has a place of its own.
            unsafe {
                if update.dtype.get() == dtype {
                    let from = (context.element(update, [batch, table, row]), update.strides[3]);
                    let to = context.element(output, [batch, table, place as usize]);
                    copy_row(from, (to, output.strides[3]), inner, dtype.size());
                    continue;
                }
                for column in 0..inner {
                    let value = context.get(update, [batch, table, row, column]);
                    context.set(output, [batch, table, place as usize, column], value);
                }
            }
        }
    }
}
