//! Makes the rows of a product ready, a cache block at a time.

use core::mem::MaybeUninit;
use core::ops::Range;
use core::sync::atomic::{Ordering, compiler_fence};

use super::{Context, Lanes};
use crate::cpu::context::{segments, unravel};
use crate::params::{CodeProduct, Windows};

/// Gathers and widens some rows, as far as the product needs that, and works out their terms.
/// Returns the address of the first, and the bytes from one to the next.
///
/// # Safety
/// The product passed its rule, and has these rows: at most a `row_block`, and `MOST_ROWS`.
#[inline(always)]
pub(super) unsafe fn rows<V: Lanes>(
    context: &Context<'_>,
    product: &CodeProduct,
    batch: usize,
    rows: &Range<usize>,
    terms: &mut [MaybeUninit<i32>],
) -> (*const u8, isize) {
    V::outline(
        #[inline(always)]
        move || {
            let CodeProduct { left, gathered, widened, zeros, .. } = product;
            let (x, size) = (&left.x, left.x.dtype.get().size());
            let length = left.length();
            let (mut start, mut stride) =
                (context.element(x, [batch, 0, 0, 0, rows.start]), x.strides[4] * size as isize);
            // SAFETY: `check_rows` gives `gathered` and `widened` a block of rows of the padded
            // depth. With nothing to gather into, it finds a pixel of `x` for each row.
            unsafe {
                if !gathered.is_none() {
                    (start, stride) =
                        (context.element(gathered, [context.part]), gathered.strides[1]);
                    gather::<V>(
                        context,
                        left,
                        batch,
                        rows.clone(),
                        zeros[0] as u8,
                        (start, stride),
                    );
                    // A weight of 0 does not cancel a float that is not finite.
                    for row in (0..rows.len()).filter(|_| size > 1 && length < product.depth) {
                        let end = start.offset(row as isize * stride).add(size * length);
                        end.write_bytes(0, size * (product.depth - length));
                    }
                }
                let row = |at: usize| start.offset(at as isize * stride).cast::<V::Code>();
                if zeros[1] != 0 {
                    for (at, term) in terms[..rows.len()].iter_mut().enumerate() {
                        let mut sum = 0i32;
                        for &code in core::slice::from_raw_parts(row(at), length) {
                            sum = sum.wrapping_add(code.into());
                        }
                        term.write(sum.wrapping_mul(-zeros[1] as i32));
                    }
                }
                if V::GROUP == 4 || widened.is_none() {
                    return (start.cast_const(), stride);
                }
                for at in 0..rows.len() {
                    widen::<V>(
                        row(at),
                        context.element(widened, [context.part, at]).cast(),
                        length,
                    );
                }
                (context.element(widened, [context.part]).cast_const(), widened.strides[1])
            }
        },
    )
}

/// # Safety
/// Both have `length` elements, and do not overlap.
#[inline(always)]
unsafe fn widen<V: Lanes>(from: *const V::Code, to: *mut i16, length: usize) {
    const CHUNK: usize = 16;
    // SAFETY: by the contract both have `length` elements. The last chunk overlaps the one before
    // it.
    unsafe {
        if length < CHUNK {
            return (0..length).for_each(|at| *to.add(at) = (*from.add(at)).into() as i16);
        }
        for at in (0..length).step_by(CHUNK) {
            let at = at.min(length - CHUNK);
            let (codes, mut wide) = (*from.add(at).cast::<[V::Code; CHUNK]>(), [0; CHUNK]);
            for (wide, code) in wide.iter_mut().zip(codes) {
                *wide = code.into() as i16;
            }
            *to.add(at).cast() = wide;
        }
    }
}

/// Copies each window to a row, with `zero` in every byte of the padding.
///
/// # Safety
/// The rows exist, and each at `to` has room for a window and the overrun.
#[inline(always)]
unsafe fn gather<V: Lanes>(
    context: &Context<'_>,
    Windows { x, window: [deep, high, wide], outputs }: &Windows,
    batch: usize,
    rows: Range<usize>,
    zero: u8,
    (mut to, stride): (*mut u8, isize),
) {
    let size = x.dtype.get().size();
    let (pixel, x_stride) = (size * x.shape[5], size as isize * x.strides[4]);
    // A run is the taps along a line if they are adjacent, and else one tap.
    let taps = if wide.dilation == 1 && x_stride == pixel as isize { wide.size } else { 1 };
    let end = context.element(x, x.shape.map(|size| size - 1)).wrapping_add(size);
    let whole = wide.interior(x.shape[4]);
    for (line, pixels) in segments(rows, outputs[2]) {
        let [image, d, h] = unravel(line, [x.shape[1], outputs[0], outputs[1]]);
        let inside = whole.start.clamp(pixels.start, pixels.end);
        let inside = inside..whole.end.clamp(inside, pixels.end);
        let mut run = to;
        for tap in 0..deep.size * high.size {
            let (tap_d, tap_h) =
                if deep.size == 1 { (0, tap) } else { (tap / high.size, tap % high.size) };
            let d = (deep.corner(d) + (tap_d * deep.dilation) as isize) as usize;
            let h = (high.corner(h) + (tap_h * high.dilation) as isize) as usize;
            let exists = d < x.shape[2] && h < x.shape[3];
            let (source, inside) = match exists {
                true => (context.element(x, [batch, image, d, h]), inside.clone()),
                false => (end, pixels.end..pixels.end),
            };
            for first in (0..wide.size).step_by(taps) {
                let row = |at: usize| run.wrapping_offset((at - pixels.start) as isize * stride);
                let corner = |at: usize| wide.corner(at) + (first * wide.dilation) as isize;
                // SAFETY: `Window::interior` and `below` keep the taps inside the input. Runs are
                // written in order, so each may overrun into the next.
                unsafe {
                    let from = (
                        source.wrapping_offset(corner(inside.start) * x_stride).cast_const(),
                        wide.stride as isize * x_stride,
                    );
                    copy::<V>(from, (row(inside.start), stride), [inside.len(), taps * pixel], end);
                    for at in (pixels.start..inside.start).chain(inside.end..pixels.end) {
                        let below =
                            |limit: usize| (limit as isize - corner(at)).clamp(0, taps as isize);
                        let (from, until) = (below(0), below(if exists { x.shape[4] } else { 0 }));
                        let source = source.wrapping_offset((corner(at) + from) * x_stride);
                        let (from, until) = (from as usize * pixel, until as usize * pixel);
                        fill::<V>(row(at), zero, from);
                        copy::<V>((source, 0), (row(at).add(from), 0), [1, until - from], end);
                        fill::<V>(row(at).add(until), zero, taps * pixel - until);
                    }
                }
                run = run.wrapping_add(taps * pixel);
            }
        }
        to = to.wrapping_offset(pixels.len() as isize * stride);
    }
}

/// Copies `count` runs of `length` bytes. Each side is the first address and a stride.
///
/// # Safety
/// The runs lie in memory that lasts until `end`, and each target has room for whole vectors.
#[inline(always)]
unsafe fn copy<V: Lanes>(
    (mut from, from_stride): (*const u8, isize),
    (mut to, to_stride): (*mut u8, isize),
    [count, length]: [usize; 2],
    end: *const u8,
) {
    let last = from.wrapping_offset((count as isize - 1) * from_stride);
    macro_rules! each_run {
        ($copy:expr) => {
            for _ in 0..count {
                $copy;
                (from, to) = (from.wrapping_offset(from_stride), to.wrapping_offset(to_stride));
            }
        };
    }
    // SAFETY: an arm reads whole vectors only if they stop by `end`, and by the contract each
    // target has room for them.
    unsafe {
        match length {
            0 => {}
            _ if last.wrapping_add(length.next_multiple_of(size_of::<V>())) > end => {
                each_run!(from.copy_to_nonoverlapping(to, length));
            }
            1..=16 => each_run!(*to.cast::<[u8; 16]>() = *from.cast()),
            17..=32 if size_of::<V>() >= 32 => each_run!(*to.cast::<[u8; 32]>() = *from.cast()),
            _ => each_run!(for at in (0..length).step_by(size_of::<V>()) {
                V::load(from.add(at)).store(to.add(at));
                // This keeps the loop from becoming a call.
                compiler_fence(Ordering::SeqCst);
            }),
        }
    }
}

/// # Safety
/// `to` has room for `count` bytes in whole vectors.
#[inline(always)]
unsafe fn fill<V: Lanes>(to: *mut u8, byte: u8, count: usize) {
    for at in (0..count).step_by(size_of::<V>()) {
        // SAFETY: `at` is less than `count`, so by the contract `to` has room for a vector there.
        unsafe { V::splat(i32::from_le_bytes([byte; 4])).store(to.add(at)) }
    }
}
