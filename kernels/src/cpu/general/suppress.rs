//! Non-maximum suppression.

use super::ranking::{index, key};
use super::{Context, Number};
use crate::params::Suppress;

/// The least corner, the greatest, and the area.
type Corners = [f32; 5];

/// With room to keep more boxes than this, they are [`Shelved`].
const MOST_COMPARED: usize = 1024;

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
            core::slice::from_raw_parts_mut(start.add(count).cast::<f32>(), 6 * most),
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
        let (mut batch, mut shelved) = (2 * most, Shelved::default());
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
                let is_kept = match most {
                    _ if kept == most => break,
                    _ if most <= MOST_COMPARED || cfg!(not(target_pointer_width = "64")) => {
                        admit(own, &mut planes[..5 * most], kept, overlap)
                    }
                    _ => shelved.admit(own, planes.as_chunks_mut().0, overlap),
                };
                if is_kept {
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

/// Whether two boxes overlap by more than the limit.
#[inline(always)]
fn hides(a: Corners, b: Corners, limit: f32) -> bool {
    let lesser = |a: f32, b: f32| if a < b { a } else { b };
    let greater = |a: f32, b: f32| if a > b { a } else { b };
    let shared =
        |axis: usize| greater(lesser(a[axis + 2], b[axis + 2]) - greater(a[axis], b[axis]), 0.0);
    let both = shared(0) * shared(1);
    (both > 0.0) & (both / (a[4] + b[4] - both) > limit)
}

/// Adds a box to the first `kept`, which have a plane for each of their numbers, unless one hides it.
fn admit(own: Corners, planes: &mut [f32], kept: usize, limit: f32) -> bool {
    /// A run has no branches, so that it compiles to vectors.
    const RUN: usize = 32;
    let room = planes.len() / 5;
    let is_hidden = (0..kept).step_by(RUN).any(|first| {
        let length = RUN.min(kept - first);
        let [a, b, c, d, area] =
            [0, 1, 2, 3, 4].map(|plane| &planes[room * plane + first..][..length]);
        (0..length).fold(false, |found, at| {
            found | hides([a[at], b[at], c[at], d[at], area[at]], own, limit)
        })
    });
    (0..5).for_each(|plane| planes[room * plane + kept] = own[plane]);
    !is_hidden
}

/// Kept boxes in the order of their left sides, so that a box meets only those that are near it. Each
/// is followed by the farthest right side so far. The latest wait at the end, in no order.
#[derive(Default)]
struct Shelved {
    sorted: usize,
    count: usize,
}

impl Shelved {
    fn admit(&mut self, own: Corners, all: &mut [[f32; 6]], limit: f32) -> bool {
        let (sorted, latest) = all[..self.count].split_at(self.sorted);
        let before = sorted[..sorted.partition_point(|it| it[0] < own[2])].iter().rev();
        let meets = |it: &[f32; 6]| {
            (it[2] > own[0]) & (it[0] < own[2]) & (it[3] > own[1]) & (it[1] < own[3])
        };
        let hides = |it @ &[a, b, c, d, area, _]: &[f32; 6]| {
            meets(it) && hides([a, b, c, d, area], own, limit)
        };
        if latest.iter().any(hides) || before.take_while(|it| it[5] > own[0]).any(hides) {
            return false;
        }
        // A box with no area hides nothing.
        if own[4] > 0.0 {
            all[self.count][..5].copy_from_slice(&own);
            self.count += 1;
        }
        if (self.count - self.sorted).pow(2) > 32 * self.count {
            let (all, mut farthest) = (&mut all[..self.count], f32::NEG_INFINITY);
            all.sort_unstable_by(|a, b| a[0].total_cmp(&b[0]));
            for it in all {
                farthest = farthest.max(it[2]);
                it[5] = farthest;
            }
            self.sorted = self.count;
        }
        true
    }
}
