//! Products on a matrix unit, two tiles of rows by a panel of 32 columns at a time.
//!
//! The vector unit finishes each such square while the matrix unit works on the next. They overlap only
//! if their instructions alternate finely, so a few rows follow each one. The next panel is fetched meanwhile.

#[cfg(x86)]
pub mod amx;
#[cfg(x86)]
pub mod avx512;
#[cfg(x86)]
pub mod depthwise;
#[cfg(all(x86, feature = "emulated"))]
pub mod emulated;
mod fetch;
#[cfg(arm)]
pub mod neon;
pub mod pool;
mod stage;
mod unit;
mod waiting;

use core::mem::MaybeUninit;
use core::ops::Range;

use self::fetch::Stream;
pub(super) use self::fetch::Stripe;
pub(super) use self::stage::floats;
pub(super) use self::unit::{Lines, Operands, Unit};
pub(super) use self::waiting::Sink;
use self::waiting::{Waiting, place};
use super::Context;
use super::isa::Vector;
use crate::params::{MATRIX_SIDE as SIDE, TiledCodes, Tiling};

/// The sums of one row of a square.
pub(super) type Sums = [u32; SIDE];

#[repr(align(64))]
struct Square([MaybeUninit<Sums>; SIDE]);

/// Some rows of the product for one image, where the unit can read them.
struct Block {
    image: usize,
    rows: Range<usize>,
    first: *const u8,
    /// Bytes from one row, one slice of the channels and one term to the next.
    strides: [isize; 3],
    /// Whether its factors are known to be finite.
    is_finite: bool,
}

/// `pad` is the byte of the padding, and `sink` takes the group and the first column of a panel.
///
/// # Safety
/// See [`Context`]. The tiling passed its rule for `TERMS` of the sink's factors, and for its output.
#[inline(always)]
pub(super) unsafe fn product<U: Unit, S: Sink, const TERMS: usize>(
    context: &Context<'_>,
    (tiling, columns): (&Tiling, usize),
    (pad, is_finite): (u8, bool),
    sink: impl Fn(usize, usize) -> S,
) {
    let per_image = tiling.rows().div_ceil(tiling.row_block);
    let per_group = tiling.x.shape[1] * per_image;
    let size = [tiling.x.shape[0] * per_group, columns.div_ceil(SIDE)];
    let mut squares = [const { Square([MaybeUninit::uninit(); _]) }; 2];
    let sums = squares.each_mut().map(|square| square.0.as_mut_ptr().cast());
    let waiting = Waiting::new(tiling, sink(0, 0), sums[1], [0; 2], 0);
    let mut work = Work { context, tiling, unit: U::new(), sums, waiting };
    let mut held: Option<(usize, Block)> = None;
    for owner in context.owners() {
        let [blocks, panels] = owner.grid_share(size, tiling.column_parts);
        let count = blocks.len() * panels.len();
        // Taking another part's panel is only worth making its rows ready if it is far behind.
        let is_held = held.as_ref().is_some_and(|(index, _)| index + 1 == blocks.end);
        for piece in owner.pieces(count, if is_held { 0 } else { 2 }) {
            let locate = |piece: usize| {
                let index = blocks.start + piece / panels.len();
                [index, index / per_group, panels.start + piece % panels.len()]
            };
            let [index, group, panel] = locate(piece);
            let is_new = held.as_ref().is_none_or(|(old, _)| *old != index);
            if is_new {
                let (first, image) =
                    (index % per_image * tiling.row_block, index % per_group / per_image);
                let rows = first..tiling.rows().min(first + tiling.row_block);
                // SAFETY: those are at most a `row_block` of an image that exists.
                let mut block =
                    unsafe { stage::block::<U, TERMS>(context, tiling, [group, image], rows, pad) };
                block.is_finite &= is_finite;
                held = Some((index, block));
            }
            let Some((_, block)) = &held else { continue };
            let weights =
                |group, panel| context.element(&tiling.panels, [group, panel]).cast_const();
            let [later, later_group, later_panel] = locate(piece + 1);
            let is_cached =
                tiling.keeps_weights.get() && later > blocks.start.max(later_group * per_group);
            let next = match piece + 1 == count || owner.is_foreign || is_cached {
                true => Stream::EMPTY,
                false => Stream::new(weights(later_group, later_panel), tiling.panels.shape[2]),
            };
            let (is_cold, sink) = (is_new && tiling.staged.is_none(), sink(group, panel * SIDE));
            // SAFETY: the rule makes the parts a grid, and this part has claimed the piece.
            unsafe { work.multiply::<TERMS>((block, is_cold), weights(group, panel), sink, next) }
        }
    }
    // SAFETY: the last square has been stored.
    unsafe { work.waiting.complete() }
}

struct Work<'a, U, S> {
    context: &'a Context<'a>,
    tiling: &'a Tiling,
    unit: U,
    /// Room for the next square, and the one that waits.
    sums: [*mut Sums; 2],
    waiting: Waiting<S>,
}

impl<U: Unit, S: Sink> Work<'_, U, S> {
    /// Multiplies a block by a panel, and leaves the last square waiting.
    ///
    /// # Safety
    /// The block and the panel are the product's, and this part writes their results.
    #[inline(always)]
    unsafe fn multiply<const TERMS: usize>(
        &mut self,
        (block, is_cold): (&Block, bool),
        panel: *const u8,
        sink: S,
        mut next: Stream,
    ) {
        let (tiling, count) = (self.tiling, block.rows.len());
        let taps = self.context.table.list(tiling.taps);
        let slices = (tiling.channels() * if S::CODES { 1 } else { 2 }).div_ceil(Tiling::SLICE);
        // A tile takes time by its rows, so all are equally short. The last overlaps its neighbour.
        let (squares, steps) = (count.div_ceil(SIDE), slices * taps.len());
        let height = count.div_ceil(2 * squares);
        let turns = steps * if TERMS == 1 { 4 } else { PAIRS } + 4;
        let (quota, lines) = (SIDE.div_ceil(turns).max(S::GRAIN), next.lines_for(squares * steps));
        let fetched = if tiling.fetches_outputs.get() { SIDE.div_ceil(steps) } else { 0 };
        let (stripes, mut start) = (sink.stripes(), place(tiling, block.image, block.rows.start));
        // SAFETY: the rule gives the panel its steps, and each tap the rows of a block, within which
        // `corners` keeps both tiles. A square is finished before its room is used again.
        unsafe {
            self.unit.shape(height);
            for first in (0..count).step_by(2 * height) {
                let corners = [first, first + height].map(|row| row.min(count - height));
                let last = count.min(first + 2 * height);
                let end = place(tiling, block.image, block.rows.start + last);
                let mut operands = Operands {
                    rows: corners.map(|row| block.first.offset(row as isize * block.strides[0])),
                    stride: block.strides[0],
                    weights: panel.add(if S::CODES { TiledCodes::HEAD } else { 0 }),
                    near: tiling.near.map(|near| near.get()),
                };
                let (whole, mut unfetched) = (operands, start[1]..end[1]);
                let mut later = block.first.wrapping_offset(last as isize * block.strides[0]);
                let mut waiting = self.waiting;
                self.unit.start(S::CODES.then_some(panel));
                for _ in 0..slices {
                    for &tap in taps {
                        let at = operands.moved((tap * Tiling::SLICE) as isize, 0);
                        step::<U, S, TERMS>(
                            &mut self.unit,
                            (at, block),
                            (&mut next, lines),
                            (&mut waiting, quota),
                        );
                        operands.weights = operands.weights.add(TERMS * Tiling::STEP);
                        if is_cold {
                            later = fetch::lines::<U::V>(later, 2 * height);
                        }
                        fetch::rows::<U::V>(&stripes, &mut unfetched, fetched);
                    }
                    operands = operands.moved(block.strides[1], 0);
                }
                let (lower, [room, other]) = (corners[1] - corners[0], self.sums);
                self.unit.store::<0>(room);
                waiting.finish(quota);
                self.unit.store::<1>(room);
                waiting.finish(quota);
                self.unit.store::<2>(room.add(lower));
                waiting.finish(quota);
                self.unit.store::<3>(room.add(lower));
                waiting.complete();
                if TERMS > 1 && !block.is_finite {
                    mend(
                        self.unit,
                        (whole, room),
                        (taps, block.strides[1], slices),
                        [lower, height],
                    );
                }
                self.sums = [other, room];
                self.waiting =
                    Waiting::new(tiling, sink, room.add(first - corners[0]), start, end[1]);
                start = end;
            }
        }
    }
}

/// Infinity times the lesser terms is NaN. A sum that meets it is that of the leading terms.
///
/// # Safety
/// The unit has just stored the sums of these operands and steps, with its lower tiles at row `lower`.
#[inline(always)]
unsafe fn mend<U: Unit>(
    mut unit: U,
    (mut operands, sums): (Operands, *mut Sums),
    (taps, stride, slices): (&[usize], isize, usize),
    [lower, height]: [usize; 2],
) {
    U::outline(
        #[inline(always)]
        // SAFETY: these are some of the same steps, and the same rows of another square.
        move || unsafe {
            let mut square = Square([MaybeUninit::uninit(); _]);
            let leading: *mut Sums = square.0.as_mut_ptr().cast();
            unit.start(None);
            for _ in 0..slices {
                for &tap in taps {
                    let at = operands.moved((tap * Tiling::SLICE) as isize, 0);
                    unit.accumulate::<false>(at, [true; 2], || {});
                    operands.weights = operands.weights.add(Tiling::THIRDS * Tiling::STEP);
                }
                operands = operands.moved(stride, 0);
            }
            unit.store::<0>(leading);
            unit.store::<1>(leading);
            unit.store::<2>(leading.add(lower));
            unit.store::<3>(leading.add(lower));
            for row in 0..lower + height {
                for (sum, leading) in (*sums.add(row)).iter_mut().zip(*leading.add(row)) {
                    *sum = if f32::from_bits(leading).is_finite() { *sum } else { leading };
                }
            }
        },
    );
}

/// The pairs of thirds that are multiplied. The other three are under 2^-24 of the product.
const PAIRS: usize = 6;

/// Multiplies one slice of one tap. Meanwhile it fetches some lines of the next panel, and finishes a
/// quota of rows in each of its turns.
///
/// # Safety
/// The operands are the first terms of such a step, and the waiting rows can be finished.
#[inline(always)]
unsafe fn step<U: Unit, S: Sink, const TERMS: usize>(
    unit: &mut U,
    (operands, block): (Operands, &Block),
    (next, lines): (&mut Stream, usize),
    (waiting, quota): (&mut Waiting<S>, usize),
) {
    // SAFETY: by the contract the other terms follow, on both sides.
    unsafe {
        if TERMS == 1 {
            macro_rules! multiply {
                ($codes:literal) => {
                    unit.accumulate::<$codes>(
                        operands,
                        [true; 2],
                        #[inline(always)]
                        || waiting.finish(quota),
                    )
                };
            }
            if S::CODES {
                multiply!(true)
            } else {
                multiply!(false)
            }
            return next.fetch::<U::V>(lines);
        }
        // Only one side changes at a time.
        macro_rules! pairs {
            ($($row:literal $weight:literal $is_new:expr;)*) => {$(
                let terms = operands.moved($row * block.strides[2], $weight);
                unit.accumulate::<false>(terms, $is_new, || {});
                next.fetch::<U::V>(lines.div_ceil(PAIRS));
                waiting.finish(quota);
            )*};
        }
        pairs! {
            0 2 [true, true];
            0 1 [false, true];
            1 1 [true, false];
            1 0 [false, true];
            2 0 [true, false];
            0 0 [true, false];
        }
    }
}

/// The lanes that the two vectors of a row have of so many columns.
#[inline(always)]
pub(super) fn lanes<V: Vector>(columns: usize) -> [usize; 2] {
    [columns.min(V::LANES), columns.saturating_sub(V::LANES).min(V::LANES)]
}
