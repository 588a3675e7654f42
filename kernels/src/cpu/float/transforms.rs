//! Winograd's transforms of a tile with `N` points along each axis: 4, 6 or 8.
//!
//! The points are 0, 1, -1, 2, -2, 1/2 and -1/2, as far as they are needed, and then infinity.

use super::{Vector, math};

/// # Safety
/// A vector can be read in each of `N * N` planes from `first`.
#[inline(always)]
pub(super) unsafe fn sums<V: Vector, const N: usize>(
    mut first: *const f32,
    plane: usize,
) -> [[V; 4]; 4] {
    let mut half = [[V::splat(0.0); N]; 4];
    for down in 0..N {
        let mut row = [V::splat(0.0); N];
        for point in &mut row {
            // SAFETY: this is one of the `N * N` planes in which the contract gives a vector.
            *point = unsafe { V::load(first) };
            first = first.wrapping_add(plane);
        }
        for (column, value) in half.iter_mut().zip(transform_outputs(row)) {
            column[down] = value;
        }
    }
    let mut sums = [[V::splat(0.0); 4]; 4];
    for (across, column) in half.into_iter().enumerate().take(N - 2) {
        for (row, sum) in sums.iter_mut().zip(transform_outputs(column)) {
            row[across] = sum;
        }
    }
    sums
}

/// Every point reaches one of the four corners.
#[inline(always)]
pub(super) fn all_finite<V: Vector, const N: usize>(sums: &[[V; 4]; 4]) -> bool {
    let (top, bottom) = (&sums[0], &sums[N - 3]);
    math::sum(top[0].add(top[N - 3]).add(bottom[0].add(bottom[N - 3]))).is_finite()
}

#[inline(always)]
pub(super) fn transform_inputs<V: Vector, const N: usize>(d: [V; N]) -> [V; N] {
    let mut points = d;
    if N == 4 {
        points.copy_from_slice(&[d[0].sub(d[2]), d[1].add(d[2]), d[2].sub(d[1]), d[1].sub(d[3])]);
        return points;
    }
    if N == 8 {
        let (even, odd) = ([d[2], d[4], d[6]], [d[1], d[3], d[5]]);
        let (even_1, odd_1) = (mixed(even, [1.0, -4.25]), mixed(odd, [1.0, -4.25]));
        let (even_2, odd_2) = (mixed(even, [0.25, -1.25]), mixed(odd, [0.25, -1.25]));
        let (even_half, odd_half) = (mixed(even, [4.0, -5.0]), mixed(odd, [4.0, -5.0]));
        points.copy_from_slice(&[
            d[4].sub(d[2]).mul_add(V::splat(5.25), d[0].sub(d[6])),
            even_1.add(odd_1),
            even_1.sub(odd_1),
            odd_2.mul_add(V::splat(2.0), even_2),
            odd_2.mul_add(V::splat(-2.0), even_2),
            odd_half.mul_add(V::splat(0.5), even_half),
            odd_half.mul_add(V::splat(-0.5), even_half),
            d[3].sub(d[5]).mul_add(V::splat(5.25), d[7].sub(d[1])),
        ]);
        return points;
    }
    let [two, minus_two, four, minus_four] =
        [V::splat(2.0), V::splat(-2.0), V::splat(4.0), V::splat(-4.0)];
    let (even, odd) = (d[2].mul_add(minus_four, d[4]), d[1].mul_add(minus_four, d[3]));
    let (even_rise, odd_rise) = (d[4].sub(d[2]), d[3].sub(d[1]));
    points.copy_from_slice(&[
        d[0].sub(d[2]).mul_add(four, even_rise),
        even.add(odd),
        even.sub(odd),
        odd_rise.mul_add(two, even_rise),
        odd_rise.mul_add(minus_two, even_rise),
        odd_rise.mul_add(minus_four, d[5].sub(d[3])),
    ]);
    points
}

/// The third, plus multiples of the first two.
#[inline(always)]
fn mixed<V: Vector>([a, b, c]: [V; 3], [of_a, of_b]: [f32; 2]) -> V {
    b.mul_add(V::splat(of_b), a.mul_add(V::splat(of_a), c))
}

/// With four points, only the first two results mean anything.
#[inline(always)]
pub(super) fn transform_outputs<V: Vector, const N: usize>(m: [V; N]) -> [V; 4] {
    let (sum, difference) = (m[1].add(m[2]), m[1].sub(m[2]));
    if N == 4 {
        return [m[0].add(sum), difference.sub(m[3]), sum, sum];
    }
    let (far_sum, far_difference) = (m[3].add(m[4]), m[3].sub(m[4]));
    let outputs = [
        m[0].add(sum).add(far_sum),
        far_difference.mul_add(V::splat(2.0), difference),
        far_sum.mul_add(V::splat(4.0), sum),
        far_difference.mul_add(V::splat(8.0), difference).add(m[N - 1]),
    ];
    if N == 6 {
        return outputs;
    }
    let (near_sum, near_difference) = (m[5].add(m[6]), m[5].sub(m[6]));
    [
        near_sum.add(outputs[0]),
        near_difference.mul_add(V::splat(0.5), outputs[1]),
        near_sum.mul_add(V::splat(0.25), outputs[2]),
        near_difference.mul_add(V::splat(0.125), outputs[3]),
    ]
}
