//! Products on a matrix unit: two tiles of rows times a panel of 32 columns.
//!
//! The vector unit rescales each result while the matrix unit works on the next.

use core::marker::PhantomData;
use core::mem::MaybeUninit;

use super::product::{Block, Method};
use super::{Context, Lanes};
use crate::params::CodeProduct;

const TILE_ROWS: usize = 16;
/// The bytes in a row of sums, and in a group of weights.
const WIDTH: usize = 128;
/// The rows that are rescaled at once.
const CHUNK: usize = 8;

/// What one tile of activations holds.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// At most 16.
    pub rows: usize,
    /// A multiple of 4, and at most 64.
    pub depth: usize,
}

/// Two by two tiles of sums.
pub(super) trait Tiles {
    /// # Safety
    /// The processor has the instructions, and the shape is possible.
    unsafe fn new(shape: Shape) -> Self;
    /// # Safety
    /// `sums` has the 32 values that every row starts from.
    unsafe fn start(&mut self, sums: *const u8);
    /// # Safety
    /// There are two tiles of rows at that stride, and the weights for their depth.
    unsafe fn step(&mut self, tiles: [*const u8; 2], stride: isize, weights: *const u8);
    /// # Safety
    /// `to` has room for two tiles of 16 rows of 32 sums.
    unsafe fn finish(&mut self, to: *mut u8);
}

pub(super) struct Matrix<T>(PhantomData<T>);

#[repr(align(64))]
struct Sums([MaybeUninit<u8>; 2 * TILE_ROWS * WIDTH]);

impl<V: Lanes, T: Tiles> Method<V> for Matrix<T> {
    const COLUMNS: usize = 32;

    #[inline(always)]
    unsafe fn multiply(_: &Context<'_>, product: &CodeProduct, block: &Block<'_, V>) {
        let Block { count, stride, .. } = *block;
        let (pairs, depth) = (count.div_ceil(2 * TILE_ROWS), product.tile_depth);
        // A tile takes time by its rows, so all are equally short. The last overlaps its neighbour.
        let (height, steps) = (count.div_ceil(2 * pairs), product.depth / depth);
        let chunks = 2 * height.div_ceil(CHUNK);
        let (mut next, lines) = (block.next, (depth / 2).div_ceil(pairs));
        let mut sums = Sums([MaybeUninit::uninit(); _]);
        let sums: *mut u8 = sums.0.as_mut_ptr().cast();
        // The first rows of the tiles that wait in `sums`, and the chunks of them that are written.
        let (mut waiting, mut written) = ([0; 2], chunks);
        // SAFETY: the tiles lie in the block, and each chunk is written before `sums` is overwritten.
        unsafe {
            let mut tiles = T::new(Shape { rows: height, depth });
            for pair in 0..=pairs {
                let firsts =
                    [2 * pair, 2 * pair + 1].map(|tile| (tile * height).min(count - height));
                let mut rows = firsts.map(|first| block.rows.offset(first as isize * stride));
                let mut weights = block.panel.add(WIDTH);
                let mut step = if pair < pairs { 0 } else { steps };
                if step == 0 {
                    tiles.start(block.panel);
                }
                while step < steps || written < chunks {
                    if step < steps && (step * chunks <= written * steps || written == chunks) {
                        tiles.step(rows, stride, weights);
                        rows = rows.map(|row| row.wrapping_add(depth));
                        (weights, step) = (weights.wrapping_add(depth / 4 * WIDTH), step + 1);
                        for _ in 0..lines {
                            V::prefetch(next);
                            next = next.wrapping_add(64);
                        }
                    } else {
                        let (tile, first) = (written % 2, written / 2 * CHUNK);
                        let from = sums.add((tile * TILE_ROWS + first) * WIDTH);
                        write(block, from, waiting[tile] + first, (height - first).min(CHUNK));
                        written += 1;
                    }
                }
                if pair < pairs {
                    tiles.finish(sums);
                    (waiting, written) = (firsts, 0);
                }
            }
        }
    }
}

/// # Safety
/// `from` has the sums of `count` rows of the block, from row `first`.
#[inline(always)]
unsafe fn write<V: Lanes>(block: &Block<'_, V>, from: *const u8, first: usize, count: usize) {
    let mut sums = [[V::splat(0); 2]; CHUNK];
    // SAFETY: the caller's promise.
    unsafe {
        for (row, sums) in sums.iter_mut().enumerate() {
            let from = from.add(row.min(count - 1) * WIDTH);
            *sums = [V::load(from), V::load(from.add(WIDTH / 2))];
        }
        block.add_row_terms(&mut sums, first, count);
        block.writer.write_sums(sums, first, count);
    }
}
