//! Weighted sums of rows that are picked by index: resizing, and sampling an image.

use core::ops::Range;
use core::ptr::null;

use super::{Bundle, Context, Vector};
use crate::DType;
use crate::cpu::context::{blocks, segments};
use crate::params::Blend;

/// A row of the data, and its weight.
type Tap = (*const f32, f32);

/// The taps that are looked up at once.
const MOST_TAPS: usize = 32;

/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn blend<V: Vector>(context: &Context<'_>, blend: &Blend) {
    let Blend { indices, output, .. } = blend;
    let ([tables, count, width], mut taps) = (output.shape, [(null(), 0.0); MOST_TAPS]);
    for (table, rows) in segments(context.share(tables * count), count) {
        for row in rows {
            let to = context.floats(output, [table, row]);
            for some in blocks(0..indices.shape[1], MOST_TAPS) {
                // SAFETY: `Blend::check` gives the data and the output rows of `width` adjacent
                // floats, and the indices this row and these taps. The row is this part's.
                unsafe {
                    let found = look_up(context, blend, [table, row], some.clone(), &mut taps);
                    add_up::<V>(&taps[..found], (to, width), some.start > 0);
                }
            }
        }
    }
}

/// Lists those of a row's taps that count, and says how many they are.
///
/// # Safety
/// The blend passed its rule and has that row and those taps, which are at most [`MOST_TAPS`].
#[inline(always)]
unsafe fn look_up(
    context: &Context<'_>,
    Blend { data, indices, weights, skips_zeros, .. }: &Blend,
    [table, row]: [usize; 2],
    some: Range<usize>,
    taps: &mut [Tap; MOST_TAPS],
) -> usize {
    let (length, mut found) = (data.shape[1] as i64, 0);
    let (first, start) = (context.floats(data, [table]), context.pointer::<u8>(indices.address));
    for tap in some {
        let at = indices.position([row, tap]);
        // SAFETY: the rule gives the weights the shape of the indices, and those one of these types.
        let (weight, index) = unsafe {
            let index = match indices.dtype.get() {
                DType::I32 => (*start.cast::<i32>().offset(at)).into(),
                _ => *start.cast::<i64>().offset(at),
            };
            (*context.floats(weights, [row, tap]), index)
        };
        let source = (index + (index >> 63 & length)).max(0).min(length - 1);
        taps[found] = (first.wrapping_offset(source as isize * data.strides[1]), weight);
        found += usize::from(!skips_zeros.get() || weight != 0.0);
    }
    found
}

/// Writes the sum of the taps to a row, or adds it to what is there.
///
/// # Safety
/// Each tap has a row of that width, and this part writes the one at `to`.
#[inline(always)]
unsafe fn add_up<V: Vector>(taps: &[Tap], (to, width): (*mut f32, usize), resumes: bool) {
    let bundled = Bundle::<V>::covers(width);
    // SAFETY: no arm goes past `width`.
    unsafe {
        if width < V::LANES {
            for at in 0..width {
                let so_far = if resumes { *to.add(at) } else { 0.0 };
                *to.add(at) = taps.iter().fold(so_far, |sum, &(from, by)| sum + *from.add(at) * by);
            }
            return;
        }
        // The last vector overlaps the one before, so it is summed before that is written.
        let last = sum::<V>(taps, to, width - V::LANES, resumes);
        for at in (0..bundled).step_by(Bundle::<V>::LANES) {
            sum::<Bundle<V>>(taps, to, at, resumes).store(to.add(at));
        }
        for at in (bundled..width - V::LANES).step_by(V::LANES) {
            sum::<V>(taps, to, at, resumes).store(to.add(at));
        }
        last.store(to.add(width - V::LANES));
    }
}

/// # Safety
/// Each tap's row has a whole vector from `at`, and so does `so_far`.
#[inline(always)]
unsafe fn sum<V: Vector>(taps: &[Tap], so_far: *const f32, at: usize, resumes: bool) -> V {
    // SAFETY: it reads only those vectors.
    unsafe {
        let mut sum = if resumes { V::load(so_far.add(at)) } else { V::splat(0.0) };
        for &(from, weight) in taps {
            sum = V::load(from.add(at)).mul_add(V::splat(weight), sum);
        }
        sum
    }
}
