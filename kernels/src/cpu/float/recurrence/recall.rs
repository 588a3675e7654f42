//! The products of the states with the recurrent weights, in floats or in codes.

use core::marker::PhantomData;

use half::{bf16, f16};

use super::super::blocks::dots::Dots;
use super::super::halves::Weight;
use super::super::{Vector, codes, each_vector, load_up_to, math};
use super::Job;
use crate::DType;
use crate::cpu::context::blocks;
use crate::params::{Recall, Recurrence};

const VECTORS: usize = Recurrence::VECTORS;

pub trait Method<V: Vector> {
    /// # Safety
    /// The layer passed this method's rule, and the weights are its own. The rows are this part's.
    unsafe fn multiply(job: &Job<'_>, weights: &Recall);
}

/// How one kind of weight adds to a vector of sums. A row has four bytes for each turn.
trait Terms<V: Vector> {
    type Sum: Copy;
    /// The bytes of weights for a vector and a turn.
    const BYTES: usize;
    /// Whether twelve sums leave it enough of sixteen registers.
    const IS_LEAN: bool = true;

    fn zero() -> Self::Sum;
    /// # Safety
    /// There are those bytes of a row and of weights.
    unsafe fn add(sum: Self::Sum, row: *const f32, weights: *const u8) -> Self::Sum;
    /// # Safety
    /// It is given a whole row, and the terms of a vector of columns if the weights have any.
    unsafe fn finish(sum: Self::Sum, row: *const f32, terms: [*const f32; 2]) -> V;
}

pub struct Floats;

struct Stored<W>(PhantomData<W>);

impl<V: Vector> Method<V> for Floats {
    #[inline(always)]
    unsafe fn multiply(job: &Job<'_>, weights: &Recall) {
        // SAFETY: the panels have this type, and a turn for each float of a state.
        unsafe {
            match weights.panels.dtype.get() {
                DType::F16 => panels::<V, Stored<f16>>(job, weights, job.states),
                DType::BF16 => panels::<V, Stored<bf16>>(job, weights, job.states),
                _ => panels::<V, Stored<f32>>(job, weights, job.states),
            }
        }
    }
}

impl<V: Vector, W: Weight> Terms<V> for Stored<W> {
    type Sum = V;
    const BYTES: usize = V::LANES * size_of::<W>();

    #[inline(always)]
    fn zero() -> V {
        V::splat(0.0)
    }

    #[inline(always)]
    unsafe fn add(sum: V, row: *const f32, weights: *const u8) -> V {
        // SAFETY: it reads one float and one vector, which are there by the contract.
        unsafe { V::splat(*row).mul_add(W::load(weights.cast()), sum) }
    }

    #[inline(always)]
    unsafe fn finish(sum: V, _: *const f32, _: [*const f32; 2]) -> V {
        sum
    }
}

/// Rounds the states to 256 codes over their range, as `DynamicQuantizeLinear` does.
pub struct Codes<D>(PhantomData<D>);

impl<V: Vector, D: Dots<Floats = V>> Method<V> for Codes<D> {
    #[inline(always)]
    unsafe fn multiply(job: &Job<'_>, weights: &Recall) {
        let (Recurrence { output, scratch, kind, shares_range, .. }, (states, stride)) =
            (job.layer, job.states);
        let width = output.shape[2];
        let start = Recurrence::room(kind.get(), width, V::LANES)[1] + Recurrence::HEADER;
        let state = |row: usize| states.wrapping_offset(row as isize * stride);
        let together = if shares_range.get() { job.rows.len() } else { 1 };
        // SAFETY: each row has a state of `width` floats, and room for a header and as many codes.
        unsafe {
            for rows in blocks(job.rows.clone(), together) {
                let (mut low, mut high) = (V::splat(0.0), V::splat(0.0));
                for state in rows.clone().map(state) {
                    each_vector!(width, |at, lanes| {
                        let x = load_up_to::<V>(state.add(at), lanes);
                        (low, high) = (low.at_most(x), math::max(high, x));
                    });
                }
                let low = low.fold(
                    #[inline(always)]
                    |a, b| a.at_most(b),
                );
                let span = high.fold(
                    #[inline(always)]
                    |a, b| math::max(a, b),
                ) - low;
                // A NaN reaches every product through the scale.
                let scale = if span == 0.0 { 1.0 } else { span / 255.0 };
                let zero = f32::from(codes::byte(-low / scale)) - 128.0;
                for row in rows {
                    let to = job.context.floats(scratch, [row]).add(start);
                    *to.sub(Recurrence::HEADER).cast() = [scale, zero + D::BIAS];
                    for at in 0..width {
                        let units =
                            (*state(row).add(at) / scale).min(127.0 - zero).max(-128.0 - zero);
                        *to.cast::<u8>().add(at) =
                            codes::byte(units).wrapping_add(codes::byte(zero));
                    }
                }
            }
            let codes = (job.context.floats(scratch, [0, start]), scratch.strides[0]);
            panels::<V, Self>(job, weights, codes);
        }
    }
}

impl<V: Vector, D: Dots<Floats = V>> Terms<V> for Codes<D> {
    type Sum = D::Words;
    const BYTES: usize = 4 * V::LANES;
    const IS_LEAN: bool = false;

    #[inline(always)]
    fn zero() -> D::Words {
        D::splat(0)
    }

    #[inline(always)]
    unsafe fn add(sum: D::Words, row: *const f32, weights: *const u8) -> D::Words {
        // SAFETY: it reads four codes and one vector, which are there by the contract.
        unsafe { D::dot::<8>(sum, D::splat(*row.cast()), D::load(weights)) }
    }

    #[inline(always)]
    unsafe fn finish(sum: D::Words, row: *const f32, [scales, totals]: [*const f32; 2]) -> V {
        // SAFETY: `multiply` wrote the row's header, and the terms have these columns.
        unsafe {
            let [scale, zero] = *row.sub(Recurrence::HEADER).cast::<[f32; 2]>();
            let centred = V::load(totals).mul_add(V::splat(-zero), D::total::<8>(sum));
            centred.mul(V::load(scales).mul(V::splat(scale)))
        }
    }
}

/// Multiplies the job's rows by every panel. `left` is row 0, and the floats to each next one.
///
/// # Safety
/// As for [`Method::multiply`]. The panels are `T`'s, and each row has their turns.
#[inline(always)]
unsafe fn panels<V: Vector, T: Terms<V>>(job: &Job<'_>, weights: &Recall, left: (*mut f32, isize)) {
    let count = weights.panels.shape[0];
    for panel in (0..count).map(|at| if job.is_backward { count - 1 - at } else { at }) {
        let mut row = job.rows.start;
        while row < job.rows.end {
            // SAFETY: no tile has more rows than are left.
            row += unsafe {
                match job.rows.end - row {
                    6 | 7 | 9.. if T::IS_LEAN => {
                        tiles::<V, T, 6, 2>(job, weights, left, [row, panel])
                    }
                    4.. => tiles::<V, T, 4, 2>(job, weights, left, [row, panel]),
                    2.. => tiles::<V, T, 2, 4>(job, weights, left, [row, panel]),
                    _ => tiles::<V, T, 1, VECTORS>(job, weights, left, [row, panel]),
                }
            };
        }
    }
}

/// Multiplies `ROWS` rows by one panel, `WIDE` vectors at a time, and says how many rows they were.
///
/// # Safety
/// As for [`panels`], and the job has those rows.
#[inline(always)]
unsafe fn tiles<V: Vector, T: Terms<V>, const ROWS: usize, const WIDE: usize>(
    job: &Job<'_>,
    Recall { panels, terms }: &Recall,
    (left, stride): (*mut f32, isize),
    [first, panel]: [usize; 2],
) -> usize {
    let (context, turns) = (job.context, panels.shape[1]);
    let rows: [_; ROWS] =
        core::array::from_fn(|at| left.wrapping_offset((first + at) as isize * stride));
    for vector in (0..VECTORS).step_by(WIDE) {
        let mut sums = [[T::zero(); WIDE]; ROWS];
        let mut weights = context.element(panels, [panel]).wrapping_add(vector * T::BYTES);
        // SAFETY: the rule gives a panel `VECTORS` for each turn, and the terms and each row's
        // products a column for each lane of them.
        unsafe {
            for turn in 0..V::opaque(turns as isize) as usize {
                for (sums, row) in sums.iter_mut().zip(rows) {
                    for (at, sum) in sums.iter_mut().enumerate() {
                        *sum = T::add(*sum, row.add(turn), weights.add(at * T::BYTES));
                    }
                }
                weights = weights.wrapping_add(VECTORS * T::BYTES);
            }
            let column = (panel * VECTORS + vector) * V::LANES;
            let terms = [0, 1].map(|which| context.floats(terms, [which, column]).cast_const());
            for (index, (sums, row)) in sums.into_iter().zip(rows).enumerate() {
                let to = context.floats(&job.layer.scratch, [first + index, column]);
                for (at, sum) in (0..).step_by(V::LANES).zip(sums) {
                    T::finish(sum, row, terms.map(|it| it.wrapping_add(at))).store(to.add(at));
                }
            }
        }
    }
    ROWS
}
