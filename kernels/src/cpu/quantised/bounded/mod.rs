//! AVX2's byte products, added in 16 bits for as long as that is proved to be exact.
//!
//! Sums that wrap are right modulo 2^16, so only the total of a *run* of them has to fit. That is at
//! most the length of its activations times the length of its weights, and activations lie close to
//! the mean row. So each block of rows is centred and measured once, and its runs then cost one
//! multiplication and one addition for 32 terms, where 16-bit codes cost two of each.
//!
//! The few pairs of activations that could saturate `vpmaddubsw` are taken out, and added in 32 bits.
//! A tile with many of them is multiplied a nibble at a time, which no weights can overflow.
//!
//! A panel holds the sum of each column, `[step, column, weight in the step]`, and its limits.

mod corrections;
mod late;
mod measures;
mod rows;
mod runs;

use core::arch::x86_64::__m256i;
use core::mem::MaybeUninit;

use self::measures::Measures;
use super::lanes::avx2::Ymm;
use super::writer::{self, STRIP, Writer};
use super::{Context, Lanes, patches};
use crate::cpu::context::{blocks, segments};
use crate::params::{BoundedProduct, CodeProduct};

const CHUNK: usize = BoundedProduct::CHUNK;
/// The bytes of a row that lie together in a plane.
const PIECE: usize = 16;
/// The columns of a panel.
const COLUMNS: usize = BoundedProduct::COLUMNS;
/// The bytes of a panel for four activations.
const STEP: usize = 4 * COLUMNS;

/// One vector for each half of a panel.
type Pair = [__m256i; 2];

/// A pair of activations that was taken out of its row.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Outlier {
    /// Bytes from the first step of a panel to its own.
    weights: u32,
    /// Bytes from the sums of the first row to its own.
    sums: u16,
    /// Whether it is the second pair of its step.
    half: u16,
    /// Both, less the floor and their levels.
    values: [i16; 2],
}

const _: () = assert!(size_of::<Outlier>() == BoundedProduct::OUTLIER);

/// A block of rows in this part's scratch space: see [`BoundedProduct::room`].
struct Block {
    sums: *mut [Ymm; STRIP],
    /// For each step of one panel, what the levels add to a run up to there.
    offsets: *mut u8,
    /// `[tile, piece, row, byte]`: the rows as they are multiplied, and then any high nibbles.
    planes: [*mut u8; 2],
    /// For each tile, whether it is in nibbles, and then the measures of each chunk.
    measures: *mut Measures,
    outliers: *mut Outlier,
    outlier_count: usize,
    count: usize,
    depth: usize,
    /// How many it is multiplied by.
    columns: usize,
    /// If not, the planes hold the codes themselves, and lengths are measured from 0.
    is_centred: bool,
    /// The code that is 0 in the planes.
    floor: u8,
    /// The row in the planes that lengths are measured from. None of it is over 127.
    levels: *mut u8,
}

/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn product<const ROWS: usize>(context: &Context<'_>, layer: &BoundedProduct) {
    let BoundedProduct { product, scratch } = layer;
    let ([batches, height, width], depth) = (product.rescaling.output.shape, product.depth);
    let size = [batches * height, width.div_ceil(2 * COLUMNS)];
    let starts = BoundedProduct::room(product.row_block, ROWS, depth);
    let [sums, offsets, levels, low, high, measures, outliers, _] =
        starts.map(|start| context.element(scratch, [context.part]).wrapping_add(start));
    let mut block = Block {
        sums: sums.cast(),
        offsets,
        planes: [low, high],
        measures: measures.cast(),
        outliers: outliers.cast(),
        outlier_count: 0,
        count: 0,
        depth,
        columns: 0,
        is_centred: false,
        floor: 0,
        levels,
    };
    let (length, [left_zero, right_zero]) = (product.left.length(), product.zeros);
    let both = (length as i32).wrapping_mul((left_zero * right_zero) as i32);
    let end = context.element(&product.left.x, product.left.x.shape.map(|size| size - 1));
    let mut terms = [MaybeUninit::<i32>::uninit(); CodeProduct::MOST_ROWS];
    // A piece of the columns would measure its rows again.
    for [share, strips, _] in
        context.grid_pieces((size, product.column_parts), product.row_block, false)
    {
        let columns = strips.start * 2 * COLUMNS..width.min(strips.end * 2 * COLUMNS);
        block.columns = columns.len();
        let cut = |(batch, rows)| blocks(rows, product.row_block).map(move |rows| (batch, rows));
        for (batch, rows) in segments(share, height).flat_map(cut) {
            // SAFETY: `BoundedProduct::check` makes the parts a grid over these strips, and gives
            // each a block's room, and each batch its panels or its right side. A gathered row is followed
            // by the overrun, and any other by the rest of the input.
            unsafe {
                let (start, stride) =
                    patches::rows::<Ymm<false>>(context, product, batch, &rows, &mut terms);
                let end = if product.gathered.is_none() { end.addr() + 1 } else { usize::MAX };
                let source = rows::Source { start, stride, length, end };
                block.count = rows.len();
                rows::prepare::<ROWS>(&mut block, &source);
                let terms = if right_zero == 0 { core::ptr::null() } else { terms.as_ptr().cast() };
                let panel = |column: usize| {
                    let column = if column < columns.end { column } else { columns.start };
                    context.element(&product.panels, [batch, column / COLUMNS]).cast_const()
                };
                for strip in blocks(columns.clone(), 2 * COLUMNS) {
                    for (half, column) in strip.clone().step_by(COLUMNS).enumerate() {
                        let [weights, next] = match product.right.is_none() {
                            true => [panel(column), panel(column + COLUMNS)],
                            false => [late::pack(context, product, [batch, column]); 2],
                        };
                        let zero = left_zero as i32;
                        let job = runs::Job { weights, next, half, zero, both, terms };
                        runs::multiply::<ROWS>(&block, &job);
                    }
                    Writer::new(context, &product.rescaling, [batch, rows.start, strip.start])
                        .write_strip(block.sums, 0, rows.len());
                }
                let corner = [batch, rows.start, columns.start];
                let size = [rows.len(), columns.len()];
                writer::look_up::<Ymm>(context, &product.rescaling, corner, size);
            }
        }
    }
}
