//! Kernels that move elements.

use core::ops::Range;

use super::Context;
use crate::DType;
use crate::cpu::context::segments;
use crate::cpu::walk::walk;
use crate::params::{Gather, Scatter, Transfer, View, Write};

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

/// Whether single elements are worth a loop of their own. A small core has no flash for it.
#[inline(always)]
fn has_words<const RANK: usize>(indices: &View<1>, data: &View<RANK>) -> bool {
    cfg!(target_pointer_width = "64")
        && data.dtype.get().size() == 4
        && matches!(indices.dtype.get(), DType::I32 | DType::I64)
}

/// Visits some of the indices, with their places. A negative one has been counted from `length`.
///
/// # Safety
/// They are `i32` or `i64`, and have these places.
#[inline(always)]
unsafe fn each_index(
    context: &Context<'_>,
    indices: &View<1>,
    places: Range<usize>,
    length: usize,
    mut visit: impl FnMut(usize, i64),
) {
    let (start, [stride]) = (context.pointer::<u8>(indices.address), indices.strides);
    let mut visit = |at, index: i64| visit(at, index + (index >> 63 & length as i64));
    // SAFETY: each arm reads the indices' own type, at places that they have by the contract.
    unsafe {
        match indices.dtype.get() {
            DType::I32 => places.for_each(|at| {
                visit(at, (*start.cast::<i32>().offset(at as isize * stride)).into())
            }),
            _ => places.for_each(|at| visit(at, *start.cast::<i64>().offset(at as isize * stride))),
        }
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
        if inner == 1 && has_words(indices, data) {
            let [from, to] = [data, output].map(|it| context.element(it, [table]).cast::<u32>());
            let (last, steps) = (length as i64 - 1, [data.strides[1], output.strides[1]]);
            // SAFETY: as below, for rows of one element.
            unsafe {
                each_index(context, indices, rows, length, |row, index| {
                    let index = index.clamp(0, last) as isize;
                    *to.offset(row as isize * steps[1]) = *from.offset(index * steps[0]);
                });
            }
            continue;
        }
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
pub unsafe fn scatter<const FLOATS: bool>(context: &Context<'_>, parameters: &Scatter) {
    let Scatter { indices, updates, output, merges, op } = parameters;
    let ([rows, width], dtype) = (output.shape, output.dtype.get());
    let columns = context.share(width);
    if columns == (0..1)
        && !merges.get()
        && updates.dtype.get() == dtype
        && has_words(indices, output)
    {
        let [from, to] = [updates, output].map(|it| context.pointer::<u32>(it.address));
        let steps = [updates.strides[0], output.strides[0]];
        // SAFETY: as below, for rows of one element.
        return unsafe {
            each_index(context, indices, 0..indices.shape[0], rows, |update, index| {
                if (0..rows as i64).contains(&index) {
                    *to.offset(index as isize * steps[1]) =
                        *from.offset(update as isize * steps[0]);
                }
            })
        };
    }
    for update in 0..indices.shape[0] {
        // SAFETY: an index out of range is skipped. `Scatter::check` gives `updates` a row of
        // `width` for each index, and each part has its own columns.
        unsafe {
            let index =
                context.get_as::<false, _>(indices, [update]).index(indices.dtype.get(), rows);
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
                let mut value = context.get_as::<FLOATS, _>(updates, [update, column]);
                if merges.get() {
                    value = context.get_as(output, [row, column]).merge(op.get(), dtype, value);
                }
                context.set_as(output, [row, column], value);
            }
        }
    }
}

/// Runs a [`Write`].
///
/// # Safety
/// See [`Context`].
pub unsafe fn write<const FLOATS: bool>(context: &Context<'_>, parameters: &Write) {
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
                    let value = context.get_as::<FLOATS, _>(update, [batch, table, row, column]);
                    context.set_as(output, [batch, table, place as usize, column], value);
                }
            }
        }
    }
}
