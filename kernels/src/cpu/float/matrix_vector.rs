//! Products with one row, whose time is that of reading the weights.
//!
//! After a ReLU about half of the row is zeros, and the weights for those are never read.

use core::mem::MaybeUninit;

use half::{bf16, f16};

use super::finish::Writer;
use super::halves::Weight;
use super::{Context, FlushDenormals, Held, Vector};
use crate::DType;
use crate::cpu::context::blocks;
use crate::params::{Product, VECTORS_FOR_ONE_ROW};

/// The most terms that are listed at once.
const SLICE: usize = 2048;
/// How many terms ahead the weights are fetched.
const AHEAD: usize = 8;

/// The terms that count, of a stretch of the row.
struct Terms<'a> {
    row: *const f32,
    positions: &'a [u16],
}

/// # Safety
/// See [`Context`]. Each batch has one row, there is one group, and a panel's vectors are
/// a power of two.
#[inline(always)]
pub unsafe fn matrix_vector<V: Vector>(context: &Context<'_>, parameters: &Product) {
    let _flush = FlushDenormals::new();
    let Product { a, b, columns, finish, column_parts, finite, .. } = parameters;
    let [batches, _, count, depth, width] = b.shape;
    let [batches, panels] = context.grid_share([batches, count], *column_parts);
    let writer = Writer::<V>::new(context, finish, Held::NEITHER);
    let mut positions = [MaybeUninit::uninit(); SLICE];
    for batch in batches {
        let row = context.floats(a, [batch]).cast_const();
        // SAFETY: `Product::check_one_row` gives the row `depth` adjacent floats, and each panel
        // `depth` rows of `width`, a power of two that `vectors` cannot exceed.
        unsafe {
            let mut listed = 0..0;
            let mut count = 0;
            for panel in panels.clone() {
                let (first, used) = (panel * width, width.min(columns - panel * width));
                let vectors = used.div_ceil(V::LANES).next_power_of_two();
                let mut sums = [V::splat(0.0); VECTORS_FOR_ONE_ROW];
                for slice in blocks(0..depth, positions.len()) {
                    let row = row.add(slice.start);
                    if slice != listed {
                        (count, listed) =
                            (list(row, slice.len(), finite.get(), &mut positions), slice.clone());
                    }
                    let terms = Terms { row, positions: positions[..count].assume_init_ref() };
                    let (start, skipped) =
                        (context.element(b, [batch, 0, panel]), slice.start * vectors * V::LANES);
                    match b.dtype.get() {
                        DType::F16 => {
                            terms.add(start.cast::<f16>().add(skipped), vectors, &mut sums)
                        }
                        DType::BF16 => {
                            terms.add(start.cast::<bf16>().add(skipped), vectors, &mut sums)
                        }
                        _ => terms.add(start.cast::<f32>().add(skipped), vectors, &mut sums),
                    }
                }
                for (vector, at) in (0..used).step_by(V::LANES).enumerate() {
                    let mut sum = writer.bias(first + at);
                    for partial in sums[vector..].iter().step_by(vectors) {
                        sum = sum.add(*partial);
                    }
                    writer.write(sum, [batch, first + at], used - at);
                }
            }
            writer.complete(
                batch..batch + 1,
                panels.start * width..(panels.end * width).min(*columns),
            );
        }
    }
}

/// Lists the positions that count, and says how many they are.
///
/// # Safety
/// The row has this length, which fits the list.
#[inline(always)]
unsafe fn list(
    row: *const f32,
    length: usize,
    skips: bool,
    list: &mut [MaybeUninit<u16>],
) -> usize {
    let (mut count, always) = (0, u32::from(!skips));
    for at in 0..length {
        // SAFETY: by the contract the row and the list have `at`, and `count` is at most `at`.
        unsafe {
            list.get_unchecked_mut(count).write(at as u16);
            count += usize::from((*row.add(at)).to_bits() << 1 | always != 0);
        }
    }
    count
}

impl Terms<'_> {
    /// # Safety
    /// `b` has a row of that many vectors for each position: 1, 2, 4 or 8.
    #[inline(always)]
    unsafe fn add<V: Vector, W: Weight>(
        &self,
        b: *const W,
        vectors: usize,
        totals: &mut [V; VECTORS_FOR_ONE_ROW],
    ) {
        V::outline(
            #[inline(always)]
            // SAFETY: `vectors` is 1, 2, 4 or 8 by the contract, so each arm has the rows' true
            // length.
            || unsafe {
                match vectors {
                    1 => self.add_to::<V, W, 1>(b, totals),
                    2 => self.add_to::<V, W, 2>(b, totals),
                    4 => self.add_to::<V, W, 4>(b, totals),
                    _ => self.add_to::<V, W, VECTORS_FOR_ONE_ROW>(b, totals),
                }
            },
        );
    }

    /// A narrow panel takes several terms at a time, so that all the sums are at work.
    ///
    /// # Safety
    /// `b` has a row of `VECTORS` for each position.
    #[inline(always)]
    unsafe fn add_to<V: Vector, W: Weight, const VECTORS: usize>(
        &self,
        b: *const W,
        totals: &mut [V; VECTORS_FOR_ONE_ROW],
    ) {
        let row = |position: u16| b.wrapping_add(usize::from(position) * VECTORS * V::LANES);
        let (mut sums, together) = (*totals, VECTORS_FOR_ONE_ROW / VECTORS);
        macro_rules! add {
            ($position:expr, $turn:expr) => {
                for vector in 0..VECTORS {
                    let (sum, at) = (&mut sums[$turn * VECTORS + vector], usize::from($position));
                    // SAFETY: `list` gave only positions of the row, for each of which `b` has
                    // `VECTORS`.
                    let (x, weight) = unsafe {
                        (*self.row.add(at), W::load(row($position).add(vector * V::LANES)))
                    };
                    *sum = V::splat(x).mul_add(weight, *sum);
                }
            };
        }
        let turns = self.positions.chunks_exact(together);
        for &position in turns.remainder() {
            add!(position, 0);
        }
        for (index, positions) in turns.enumerate() {
            if together == 1
                && let Some(&later) = self.positions.get(index + AHEAD)
            {
                for line in (0..VECTORS * V::LANES * size_of::<W>()).step_by(64) {
                    V::prefetch_near(row(later).wrapping_byte_add(line).cast());
                }
            }
            for (turn, &position) in positions.iter().enumerate() {
                add!(position, turn);
            }
        }
        *totals = sums;
    }
}
