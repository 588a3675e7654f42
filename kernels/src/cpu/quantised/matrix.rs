//! Products on a matrix unit: two tiles of rows times a panel, 32 columns at a time.
//!
//! The vector unit rescales each pair of tiles while the matrix unit works on the next pair.

use core::marker::PhantomData;
use core::mem::MaybeUninit;

use super::product::{Block, Method};
use super::{Context, Lanes};
use crate::params::CodeProduct;

const TILE_ROWS: usize = 16;
/// The bytes of 32 sums, and of a group of weights for each.
const PASS_BYTES: usize = 128;

/// What one tile of activations holds, and how wide the panel is.
#[derive(Clone, Copy)]
pub struct Shape {
    /// At most 16.
    pub rows: usize,
    /// A multiple of 4, and at most 64.
    pub depth: usize,
    /// The bytes from one group of weights to the next, and from one row of sums to the next.
    pub width: usize,
}

/// Two by two tiles of sums.
pub trait Tiles {
    /// # Safety
    /// The processor has the instructions, and the shape is possible.
    unsafe fn new(shape: Shape) -> Self;
    /// # Safety
    /// `sums` has the 32 values that every row starts from.
    unsafe fn start(&mut self, sums: *const u8);
    /// # Safety
    /// There are two tiles of rows at that stride, and the weights for their depth.
    unsafe fn accumulate(&mut self, tiles: [*const u8; 2], stride: isize, weights: *const u8);
    /// # Safety
    /// Each address has room for a tile's rows of 32 sums.
    unsafe fn finish(&mut self, to: [*mut u8; 2]);
}

/// Panels are `VECTORS` wide, and `CHUNK` rows of them are rescaled at once.
pub struct Matrix<T, const CHUNK: usize, const VECTORS: usize>(PhantomData<T>);

impl<V: Lanes, T: Tiles, const CHUNK: usize, const VECTORS: usize> Method<V>
    for Matrix<T, CHUNK, VECTORS>
{
    const COLUMNS: usize = VECTORS * V::LANES;

    #[inline(always)]
    unsafe fn multiply(_: &Context<'_>, product: &CodeProduct, block: &Block<'_, V>) {
        let (&Block { count, stride, .. }, width) = (block, size_of::<[V; VECTORS]>());
        let (pairs, depth) = (count.div_ceil(2 * TILE_ROWS), product.tile_depth);
        // A tile takes time by its rows, so all are equally short. The last overlaps its neighbour.
        let (height, slices) = (count.div_ceil(2 * pairs), product.depth / depth);
        let first_row = |tile: usize| (tile * height).min(count - height);
        let (chunks, work) = (2 * height.div_ceil(CHUNK), slices * width / PASS_BYTES);
        let (mut next, lines) = (block.next, (depth / 2).div_ceil(pairs));
        let mut buffer = MaybeUninit::<[[[V; VECTORS]; TILE_ROWS]; 4]>::uninit();
        let buffer = buffer.as_mut_ptr().cast::<u8>();
        let sums = |tile: usize| buffer.wrapping_add(tile % 4 * TILE_ROWS * width);
        // SAFETY: `CodeProduct::check` makes the depth whole tiles, and `first_row` keeps a tile in
        // the block. A pair's sums are read before the next but one is stored.
        unsafe {
            let mut tiles = T::new(Shape { rows: height, depth, width });
            for pair in 0..=pairs {
                let corners =
                    [2 * pair, 2 * pair + 1].map(|tile| first_row(tile) as isize * stride);
                let (mut done, mut written) =
                    (if pair < pairs { 0 } else { work }, if pair > 0 { 0 } else { chunks });
                let (mut pass, mut slice) = (0, 0);
                // Slices lead chunks, so that stored tiles can arrive before they are read.
                while done < work || written < chunks {
                    if done < work && (done * chunks <= written * work || written == chunks) {
                        if slice == 0 {
                            tiles.start(block.panel.add(pass));
                        }
                        let rows =
                            corners.map(|corner| block.rows.offset(corner).add(slice * depth));
                        tiles.accumulate(
                            rows,
                            stride,
                            block.panel.add((1 + slice * depth / 4) * width + pass),
                        );
                        for _ in 0..lines {
                            V::prefetch(next);
                            next = next.wrapping_add(64);
                        }
                        (done, slice) = (done + 1, slice + 1);
                        if slice == slices {
                            tiles.finish([sums(2 * pair).add(pass), sums(2 * pair + 1).add(pass)]);
                            (pass, slice) = (pass + PASS_BYTES, 0);
                        }
                    } else {
                        let (tile, first) = (2 * pair - 2 + written % 2, written / 2 * CHUNK);
                        let (from, rows) =
                            (sums(tile).add(first * width).cast(), (height - first).min(CHUNK));
                        write::<V, CHUNK, VECTORS>(block, from, first_row(tile) + first, rows);
                        written += 1;
                    }
                }
            }
        }
    }
}

/// # Safety
/// `from` has the sums of `count` rows of the block, from row `first`.
#[inline(always)]
unsafe fn write<V: Lanes, const ROWS: usize, const VECTORS: usize>(
    block: &Block<'_, V>,
    from: *const [V; VECTORS],
    first: usize,
    count: usize,
) {
    let mut sums = [[V::splat(0); VECTORS]; ROWS];
    // SAFETY: no row past `count` is read, and by the contract the block has those rows.
    unsafe {
        for (row, sums) in sums.iter_mut().enumerate() {
            *sums = *from.add(row.min(count - 1));
        }
        block.add_row_terms(&mut sums, first, count);
        block.writer.write_sums(sums, first, count);
    }
}
