//! Non-maximum suppression.

use super::ranking::{index, key};
use super::{Context, Number};
use crate::params::Suppress;

/// The least corner, the greatest, and the area.
type Corners = [f32; 5];

/// Runs a [`Suppress`].
///
/// # Safety
/// See [`Context`].
pub unsafe fn suppress(context: &Context<'_>, parameters: &Suppress) {
    let Suppress { boxes, scores, overlap, least_score, output, scratch } = parameters;
    let ([images, classes, count], keep) = (scores.shape, output.shape[2]);
    let (start, most) = (context.element(scratch, [context.part]).cast::<u64>(), keep.min(count));
    // SAFETY: `Suppress::check` gives this part `Suppress::room`, which is apart from the other
    // parts' and from the operands, and finds an `f32` in each threshold.
    let (keys, planes, overlap, least) = unsafe {
        (
            core::slice::from_raw_parts_mut(start, count),
            core::slice::from_raw_parts_mut(start.add(count).cast::<f32>(), 5 * most),
            *context.floats(overlap, [0]),
            *context.floats(least_score, [0]),
        )
    };
    for row in context.share(images * classes) {
        let (image, class, mut listed) = (row / classes, row % classes, 0);
        for at in 0..count {
            // SAFETY: the scores are `f32`, and the indices come from their shape.
            let score = unsafe { *context.floats(scores, [image, class, at]) };
            if score > least {
                (keys[listed], listed) = (key(score, at, true), listed + 1);
            }
        }
        // SAFETY: `Suppress::check` gives the output these images and classes, and `keep` places.
        let write = |place, at| unsafe { context.set(output, [image, class, place], Number(at)) };
        let (mut kept, mut candidates) = (0, &mut keys[..listed]);
        // Often the first few fill the result, so they are sorted in batches that grow.
        let mut batch = 2 * most;
        while kept < most && !candidates.is_empty() {
            if batch < candidates.len() {
                candidates.select_nth_unstable(batch);
            }
            let best;
            (best, candidates) = candidates.split_at_mut(batch.min(candidates.len()));
            batch = batch.saturating_mul(4);
            best.sort_unstable();
            for at in best.iter().map(|&key| index(key)) {
                // SAFETY: each key holds the index of a score, which has a box of four `f32`.
                let own = corners(
                    [0, 1, 2, 3].map(|i| unsafe { *context.floats(boxes, [image, at, i]) }),
                );
                if kept < most && !is_hidden(own, planes, kept, overlap) {
                    (0..5).for_each(|plane| planes[plane * most + kept] = own[plane]);
                    write(kept, at as u64);
                    kept += 1;
                }
            }
        }
        (kept..keep).for_each(|place| write(place, u64::MAX));
    }
}

/// With a NaN, the area is NaN, and so the box overlaps nothing.
fn corners([a, b, c, d]: [f32; 4]) -> Corners {
    [a.min(c), b.min(d), a.max(c), b.max(d), (c - a).abs() * (d - b).abs()]
}

/// Whether a box overlaps one of the first `kept`, which have a plane for each of their numbers.
fn is_hidden(own: Corners, planes: &[f32], kept: usize, limit: f32) -> bool {
    /// A run has no branches, so that it compiles to vectors.
    const RUN: usize = 32;
    let lesser = |a: f32, b: f32| if a < b { a } else { b };
    let greater = |a: f32, b: f32| if a > b { a } else { b };
    (0..kept).step_by(RUN).any(|first| {
        let length = RUN.min(kept - first);
        let run =
            [0, 1, 2, 3, 4].map(|plane| &planes[planes.len() / 5 * plane + first..][..length]);
        (0..length).fold(false, |found, at| {
            let shared = |axis: usize| {
                let end = lesser(run[axis + 2][at], own[axis + 2]);
                greater(end - greater(run[axis][at], own[axis]), 0.0)
            };
            let both = shared(0) * shared(1);
            found | (both > 0.0) & (both / (run[4][at] + own[4] - both) > limit)
        })
    })
}
