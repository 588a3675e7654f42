//! Products on codes that AVX2 adds in 16 bits.

use super::codes::{bytes, check_windows, is_code};
use super::*;

words! {
    /// A product whose sums stay in 16 bits for as long as its rows allow.
    struct BoundedProduct {
        product: CodeProduct,
        /// `[parts, byte]`.
        scratch: View<2> = written,
    }
}

impl BoundedProduct {
    /// The columns of a panel. A part takes two panels at a time.
    pub const COLUMNS: usize = 16;
    /// The activations of a row that are measured together: eight steps of four.
    pub const CHUNK: usize = 32;
    /// A weight's place in its panel must fit `u32`.
    pub const DEEPEST: usize = 1 << 24;
    /// The limit that no activations are within.
    pub const NEVER: u16 = i16::MAX as u16;
    /// The bytes of an outlier, and how many a chunk may have on average.
    pub const OUTLIER: usize = 12;
    pub const OUTLIERS_IN_CHUNK: usize = 2;

    /// A row's length with its padding. One run of four steps is cheaper than one of three.
    pub fn depth(length: usize) -> usize {
        length.next_multiple_of(if length % 16 > 8 { 16 } else { 4 })
    }

    /// The bytes of a panel. It ends in its limits, as `u16 [uncentred or centred, chunk, kind of
    /// run]`. Each is a [`Self::limit`], or [`Self::NEVER`].
    pub fn panel(depth: usize) -> usize {
        (4 + depth) * Self::COLUMNS + (16 * depth.div_ceil(Self::CHUNK)).next_multiple_of(64)
    }

    /// For weights with this sum of squares in a lane, [`Self::NEVER`] more than the least half sum
    /// of squares of activations that the Cauchy-Schwarz inequality cannot clear.
    #[inline(always)]
    pub fn limit(squares: i32) -> u16 {
        let most = i32::from(i16::MAX);
        Self::NEVER + (most * most / (2 * squares).max(1) + 1).min(most) as u16
    }

    /// Where a block has its sums, offsets, levels, two planes, measures and outliers, and where it ends.
    pub fn room(rows: usize, tile: usize, depth: usize) -> [usize; 8] {
        let (rows, chunks) = (rows.next_multiple_of(tile), depth.div_ceil(Self::CHUNK));
        let sizes = [
            product([rows, 8 * Self::COLUMNS]),
            product([depth + 4, Self::COLUMNS]),
            product([chunks, Self::CHUNK]),
            product([rows, chunks, Self::CHUNK]),
            product([rows, chunks, Self::CHUNK]),
            product([rows / tile, 1 + chunks, 8]),
            product([rows, chunks, Self::OUTLIERS_IN_CHUNK * Self::OUTLIER]),
        ];
        let mut starts = [0; 8];
        for (at, size) in sizes.into_iter().enumerate() {
            starts[at + 1] = starts[at] + size.next_multiple_of(64);
        }
        starts
    }

    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { product: layer @ CodeProduct { left, depth, gathered, .. }, scratch } = self;
        let ([batches, rows, columns], block) = (layer.rescaling.output.shape, layer.row_block);
        layer.rescaling.check(call)?;
        check_windows(left, [batches, rows], 1)?;
        require!(layer.zeros.into_iter().all(is_code), layer.widened.is_none());
        require!(*depth <= Self::DEEPEST, *depth == Self::depth(left.length()));
        require!((1..=CodeProduct::MOST_ROWS).contains(&block));
        require!(call.is_grid(layer.column_parts, columns.div_ceil(2 * Self::COLUMNS)));
        if gathered.is_none() {
            require!(left.window.iter().all(|axis| *axis == Window::POINT));
            require!(rows <= left.x.shape[4], left.x.strides.iter().all(|&stride| stride >= 0));
        } else {
            require!(bytes(gathered, [call.parts, block.min(rows), depth + CodeProduct::OVERRUN]));
        }
        let (CodeProduct { right, panels, .. }, panel) = (layer, Self::panel(*depth));
        if right.is_none() {
            require!(bytes(panels, [batches, columns.div_ceil(Self::COLUMNS), panel]));
        } else {
            require!(present(right), holds(right, [batches, columns, 1]));
            require!(right.dtype.get().size() == 1, panels.address.in_arena());
            require!(bytes(panels, [call.parts, 1, panel]), is_apart(panels, scratch));
        }
        let [.., room] = Self::room(block, call.sizes[0], *depth);
        // Outliers say where their sums and weights lie, so nothing else may write them.
        require!(bytes(scratch, [call.parts, room]), dense_from(scratch, 0));
        require!(is_apart(&layer.rescaling.output, scratch), is_apart(gathered, scratch));
        Ok(())
    }
}
