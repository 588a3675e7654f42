//! The softmax of rows.

use super::rows::{TERMS, TOGETHER, filled, greatest, groups};
use super::{Bundle, Context, FlushDenormals, Vector, each_vector, load_up_to, math, store_up_to};
use crate::cpu::context::blocks;
use crate::params::Softmax;

#[inline(always)]
fn exponential<V: Vector>(x: V, fast: bool) -> V {
    if fast { math::exp_negative::<V, true>(x) } else { math::exp_negative::<V, false>(x) }
}

/// Writes `exp(x - greatest)` for each element, and returns their sum.
///
/// # Safety
/// Both rows have this length. They may be the same.
#[inline(always)]
unsafe fn exponentials<V: Vector>(
    [from, to]: [*mut f32; 2],
    length: usize,
    greatest: f32,
    fast: bool,
) -> f32 {
    let mut total = 0.0;
    for block in blocks(0..length, TERMS * V::LANES) {
        let (middle, greatest) =
            (block.start + Bundle::<V>::covers(block.len()), V::splat(greatest));
        let mut sums = Bundle::<V>::splat(0.0);
        for at in (block.start..middle).step_by(Bundle::<V>::LANES) {
            // SAFETY: by the contract both rows have `length` elements, and the bundle lies in them.
            unsafe {
                let power =
                    exponential(Bundle::load(from.add(at)).sub(Bundle([greatest; _])), fast);
                power.store(to.add(at));
                sums = sums.add(power);
            }
        }
        let mut sum = sums.total();
        // SAFETY: so does the rest of the block.
        unsafe {
            let (from, to) = (from.add(middle), to.add(middle));
            each_vector!(block.end - middle, |at, lanes| {
                let power = exponential(load_up_to::<V>(from.add(at), lanes).sub(greatest), fast);
                store_up_to(power, to.add(at), lanes);
                sum = sum.add(filled(power, lanes, V::splat(0.0)));
            });
        }
        total += math::sum(sum);
    }
    total
}

/// # Safety
/// See [`Context`]. Each row is adjacent elements.
#[inline(always)]
pub unsafe fn softmax<V: Vector>(context: &Context<'_>, parameters: &Softmax) {
    let _flush = FlushDenormals::new();
    let Softmax { x, output, log, fast_math } = parameters;
    if V::FAVOURS_SPEED && x.shape[1] < V::LANES {
        // SAFETY: the parameters passed `Softmax::check`, and the rows are that short.
        return unsafe { short_softmax::<V>(context, parameters) };
    }
    let (length, mut peaks, mut totals) = (x.shape[1], [0.0; TOGETHER], [0.0; TOGETHER]);
    let ends = |row: usize| [context.floats(x, [row]), context.floats(output, [row])];
    for rows in groups(context, x.shape) {
        // SAFETY: `Softmax::check` gives both operands these rows, of `length` adjacent floats.
        unsafe {
            for ([from, _], peak) in rows.clone().map(ends).zip(&mut peaks) {
                *peak = greatest::<V>(
                    length,
                    #[inline(always)]
                    |at, lanes| load_up_to(from.add(at), lanes),
                );
            }
            for ((row, &peak), total) in rows.clone().map(ends).zip(&peaks).zip(&mut totals) {
                *total = exponentials::<V>(row, length, peak, fast_math.get());
            }
            for (([from, to], &peak), &total) in rows.map(ends).zip(&peaks).zip(&totals) {
                if log.get() {
                    let (peak, logarithm) = (V::splat(peak), V::splat(libm::logf(total)));
                    each_vector!(length, |at, lanes| {
                        let x = load_up_to::<V>(from.add(at), lanes);
                        store_up_to(x.sub(peak).sub(logarithm), to.add(at), lanes);
                    });
                } else {
                    let factor = V::splat(1.0 / total);
                    each_vector!(length, |at, lanes| {
                        let share = load_up_to::<V>(to.add(at), lanes).mul(factor);
                        store_up_to(share, to.add(at), lanes);
                    });
                }
            }
        }
    }
}

/// A row to each lane, as for the classes of pixels.
///
/// # Safety
/// As for [`softmax`], and a row is shorter than a vector.
#[inline(always)]
unsafe fn short_softmax<V: Vector>(context: &Context<'_>, parameters: &Softmax) {
    const MOST_LANES: usize = 16;
    let Softmax { x, output, log, fast_math } = parameters;
    let (length, mut columns) = (x.shape[1], [[0.0; MOST_LANES]; MOST_LANES]);
    for rows in blocks(context.share(x.shape[0]), V::LANES) {
        // SAFETY: `Softmax::check` gives both operands these rows, of `length` adjacent floats. A
        // column has room for any vector.
        unsafe {
            for (lane, row) in rows.clone().enumerate() {
                let from = context.floats(x, [row]);
                (0..length).for_each(|at| columns[at][lane] = *from.add(at));
            }
            let (mut peak, mut total) = (V::splat(f32::NEG_INFINITY), V::splat(0.0));
            for column in &columns[..length] {
                peak = peak.at_least(V::load(column.as_ptr()));
            }
            for column in &mut columns[..length] {
                let below = V::load(column.as_ptr()).sub(peak);
                let power = exponential(below, fast_math.get());
                (if log.get() { below } else { power }).store(column.as_mut_ptr());
                total = total.add(power);
            }
            for column in &mut columns[..length] {
                let value = V::load(column.as_ptr());
                let result = if log.get() { value.sub(math::log(total)) } else { value.div(total) };
                result.store(column.as_mut_ptr());
            }
            for (lane, row) in rows.enumerate() {
                let to = context.floats(output, [row]);
                (0..length).for_each(|at| *to.add(at) = columns[at][lane]);
            }
        }
    }
}
