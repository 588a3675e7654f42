//! Sorting rows, or finding their first few.

use core::cmp::Ordering;

use super::{Context, Number};
use crate::DType;
use crate::params::Sort;

/// An `f32` and its index as one integer, which is less for the one that comes first. NaN is the
/// greatest value, and the zeros are equal.
#[inline(always)]
pub(super) fn key(value: f32, index: usize, descending: bool) -> u64 {
    let bits = (value + 0.0).to_bits();
    let ascending =
        if value.is_nan() { u32::MAX } else { bits ^ ((bits as i32 >> 31) as u32 | 1 << 31) };
    u64::from(if descending { !ascending } else { ascending }) << 32 | index as u64
}

/// The index in a [`key`].
#[inline(always)]
pub(super) fn index(key: u64) -> usize {
    key as u32 as usize
}

/// Runs a [`Sort`].
///
/// # Safety
/// See [`Context`].
pub unsafe fn sort<const FLOATS: bool>(context: &Context<'_>, parameters: &Sort) {
    let Sort { x, output, descending, scratch } = parameters;
    let ([rows, length], keep, descending) = (x.shape, output.shape[1], descending.get());
    let start = context.element(scratch, [context.part]).cast::<u64>();
    // SAFETY: `Sort::check` gives this part a row of `length` times 8 bytes, which is apart from
    // the other parts' rows and from the operands.
    let order = unsafe { core::slice::from_raw_parts_mut(start, length) };
    for row in context.share(rows) {
        if FLOATS && x.dtype.get() == DType::F32 && u32::try_from(length).is_ok() {
            // SAFETY: `x` holds `f32`, and the indices come from its shape.
            let key = |at| key(unsafe { *context.floats(x, [row, at]) }, at, descending);
            first((0..length).map(key), u64::cmp, keep, order);
            order[..keep].iter_mut().for_each(|key| *key = index(*key) as u64);
        } else {
            // SAFETY: `first` compares only indices of the row, and nothing else writes `order`.
            let value = |at: u64| unsafe { context.get_as::<FLOATS, _>(x, [row, at as usize]) };
            let compare = |&a: &u64, &b: &u64| {
                let (first, second) = if descending { (b, a) } else { (a, b) };
                value(first).order(x.dtype.get(), value(second)).then(a.cmp(&b))
            };
            first(0..length as u64, compare, keep, order);
        }
        for (at, &index) in order[..keep].iter().enumerate() {
            // SAFETY: `Sort::check` gives the output the rows of `x`, and `keep` is its width.
            unsafe { context.set_as(output, [row, at], Number::<false>(index)) }
        }
    }
}

/// Leaves the least `keep` items in order at the start of `room`, which could hold them all.
///
/// It gathers some more than `keep`, and cuts them down whenever they fill up. So most items cost
/// one comparison, with the best that was cut.
#[inline(always)]
fn first(
    mut items: impl Iterator<Item = u64>,
    compare: impl Fn(&u64, &u64) -> Ordering + Copy,
    keep: usize,
    room: &mut [u64],
) {
    let full = room.len().min(keep.saturating_mul(2).max(64));
    let room = &mut room[..full];
    room.iter_mut().zip(&mut items).for_each(|(slot, item)| *slot = item);
    let mut held = full;
    while held > keep {
        let cut = *room[..held].select_nth_unstable_by(keep, compare).1;
        held = keep;
        for (slot, item) in
            room[keep..].iter_mut().zip((&mut items).filter(|it| compare(it, &cut).is_lt()))
        {
            (*slot, held) = (item, held + 1);
        }
    }
    room[..keep].sort_unstable_by(compare);
}
