//! Non-maximum suppression. It rounds as `f32` does, since the last bit decides what is kept.

use crate::ir::{DType, Tensor};

/// See [`crate::Graph::suppress`].
pub(crate) fn suppress(operands: &[&Tensor], keep: usize) -> Tensor {
    let floats = |at: usize| Vec::from_iter(operands[at].scalars().map(|x| x.to_f64() as f32));
    let ([boxes, scores], [overlap, least]) = ([0, 1].map(floats), [2, 3].map(|at| floats(at)[0]));
    let &[images, classes, count] = operands[1].shape() else { unreachable!("scores have 3 axes") };
    let mut indices = Vec::new();
    for row in 0..images * classes {
        let scores = &scores[row * count..][..count];
        let corners = |at: usize| &boxes[4 * (row / classes * count + at)..][..4];
        let mut candidates = Vec::from_iter((0..count).filter(|&at| scores[at] > least));
        candidates.sort_by(|&a, &b| scores[b].partial_cmp(&scores[a]).expect("neither is NaN"));
        let mut kept = Vec::new();
        for at in candidates {
            let hides = |&better: &usize| overlaps(corners(better), corners(at), overlap);
            if kept.len() < keep && !kept.iter().any(hides) {
                kept.push(at);
            }
        }
        indices.extend((0..keep).map(|place| kept.get(place).map_or(-1, |&at| at as i64)));
    }
    Tensor::from_scalars(DType::I64, &[images, classes, keep], indices)
}

/// A box that has no area, or a NaN, overlaps nothing.
fn overlaps(a: &[f32], b: &[f32], limit: f32) -> bool {
    let area = |x: &[f32]| (x[2] - x[0]).abs() * (x[3] - x[1]).abs();
    let shared = |axis: usize| {
        let start = a[axis].min(a[axis + 2]).max(b[axis].min(b[axis + 2]));
        let end = a[axis].max(a[axis + 2]).min(b[axis].max(b[axis + 2]));
        (end - start).max(0.0)
    };
    let both = shared(0) * shared(1);
    both > 0.0 && both / (area(a) + area(b) - both) > limit
}
