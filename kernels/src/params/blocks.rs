//! Weights of 4 to 8 bits with a scale for each block, and the kernels that read them.

use super::*;
use crate::targets::{Set, sets};

words! {
    /// A matrix in panels of columns. A weight is `(code - zero) * scale + offset`, where each
    /// block of a column has its own parameters. The depth is padded to whole blocks.
    struct Blocks {
        /// 4, 5 or 6 for unsigned codes, or 8 for signed ones.
        bits: usize,
        /// The weights in a block: whole [steps](Self::STEP).
        block: usize,
        /// `u8 [panel, block, byte]`. A block is `[word, column, 4]`. A word holds four weights of
        /// 8 bits, or else four in the low halves of its bytes and the next four in the high ones.
        /// Any further bits fill the first word of a block, each byte from its low end.
        codes: View<3>,
        /// `[panel, block, column]`: `f32`, `f16`, or `i8` with factors.
        scales: View<3>,
        /// Optional, and like the scales.
        offsets: View<3>,
        /// For `i8` scales: `f16 [panel, run, 2 * column]`, the factors of the scales and then of
        /// the offsets in each [run](Self::RUN).
        factors: View<3>,
        /// Optional: `i8 [panel, block, column]`.
        zeros: View<3>,
        /// The zero of every block, if they have none of their own.
        zero: Real,
    }

    /// `f32` rows times [`Blocks`].
    struct BlockProduct {
        /// `[row, depth]`, with adjacent elements.
        a: View<2>,
        b: Blocks,
        finish: Finish,
        /// The rows that take turns on a panel.
        row_block: usize,
        /// The parts form a grid with this many columns.
        column_parts: usize,
        /// `f32 [parts, elements]`: a block of rounded rows, a panel in floats for a tile of several
        /// rows, or both in `bf16` for a matrix unit.
        scratch: View<2> = written,
    }

    /// Columns of [`Blocks`], as `f32` rows.
    struct BlockGather {
        table: Blocks,
        /// The columns that are real.
        length: usize,
        indices: View<1>,
        output: View<2> = written,
    }

    /// Columns of a [`Product`]'s panels, as `f32` rows.
    struct PanelGather {
        /// `[panel, depth, column]`: `f32`, `f16` or `bf16`.
        panels: View<3>,
        /// The columns that are real.
        length: usize,
        /// The width of the last panel, if the real columns do not fill it.
        last: usize,
        /// Whether each two rows of a panel are interleaved.
        paired: Tag<bool>,
        indices: View<1>,
        output: View<2> = written,
    }
}

impl Blocks {
    /// The weights of a column that kernels take at once.
    pub const STEP: usize = 8;
    /// The weights of a column that share the factors of their scales.
    pub const RUN: usize = 256;
    /// The most elements of a row that share a scale once they are rounded. No more products with
    /// 4-bit codes fit AVX2's sums of 16 bits.
    pub const GROUP: usize = 32;

    /// How many elements of a row share a scale, against blocks of this size.
    #[inline(always)]
    pub fn group(block: usize) -> usize {
        1 << (block | Self::GROUP).trailing_zeros()
    }

    /// The words of a rounded row: the codes of each group, with their scale and their sum.
    #[inline(always)]
    pub fn rounded_words(block: usize, blocks: usize) -> usize {
        let group = Self::group(block);
        product([blocks, block / group, group / 4 + 2])
    }

    /// Whether this set's kernels take codes of 5 and 6 bits. A microcontroller's are kept small.
    pub fn takes_any_bits(set: &Set) -> bool {
        set.name != sets::PORTABLE.name
    }

    /// The columns of a panel.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.scales.shape[2]
    }

    fn check(&self, [depth, columns]: [usize; 2]) -> Verdict {
        let &Self { bits, block, ref codes, ref scales, ref offsets, ref factors, .. } = self;
        let ([panels, blocks, width], dtype) = (scales.shape, scales.dtype.get());
        let is = |view: &View<3>, dtype: DType, shape: [usize; 3]| {
            present(view) && view.dtype.get() == dtype && view.shape == shape && dense_from(view, 1)
        };
        require!(matches!((bits, block), (4 | 8, 1..) | (5, 32) | (6, 16)));
        require!(block.is_multiple_of(Self::STEP));
        require!(matches!(dtype, DType::F32 | DType::F16 | DType::I8));
        require!(is(scales, dtype, scales.shape));
        require!([panels, blocks] == [columns.div_ceil(width), depth.div_ceil(block)]);
        require!(is(codes, DType::U8, [panels, blocks, product([block / 8, bits, width])]));
        require!(offsets.is_none() || is(offsets, dtype, scales.shape));
        require!(self.zeros.is_none() || is(&self.zeros, DType::I8, scales.shape));
        let runs = depth.div_ceil(Self::RUN);
        require!(dtype != DType::I8 || is(factors, DType::F16, [panels, runs, 2 * width]));
        Ok(())
    }
}

impl BlockProduct {
    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let panel = product([self.b.scales.shape[1], self.b.block, self.b.width()]);
        self.check_shapes(call)?;
        require!(call.sizes[0] == 1 || self.has_room(call, panel));
        Ok(())
    }

    pub fn check_rounded(&self, call: &Call<'_>) -> Verdict {
        self.check_shapes(call)?;
        let row = Blocks::rounded_words(self.b.block, self.b.scales.shape[1]);
        require!(self.has_room(call, product([self.row_block, row])));
        Ok(())
    }

    pub fn check_matrix(&self, call: &Call<'_>) -> Verdict {
        self.check_shapes(call)?;
        require!(self.has_room(call, Self::narrowed_words(self.row_block, self.a.shape[1])));
        Ok(())
    }

    /// The words that a matrix unit needs for these rows and a panel, as `bf16`.
    pub fn narrowed_words(rows: usize, depth: usize) -> usize {
        product([rows + MATRIX_SIDE, depth.next_multiple_of(MATRIX_SIDE) / 2])
    }

    fn check_shapes(&self, call: &Call<'_>) -> Verdict {
        let (Self { a, b, finish, row_block, .. }, [height, depth]) = (self, self.a.shape);
        let ([tile, vectors], columns) = (call.sizes, finish.output.shape[1]);
        b.check([depth, columns])?;
        require!(rows(a), b.width() == vectors * call.set.lanes);
        require!(matches!(b.bits, 4 | 8) || Blocks::takes_any_bits(call.set));
        require!(*row_block > 0, row_block.is_multiple_of(tile));
        require!(call.is_grid(self.column_parts, b.scales.shape[0]));
        finishes(finish, call, [height, columns])
    }

    fn has_room(&self, call: &Call<'_>, elements: usize) -> bool {
        rows(&self.scratch) && holds(&self.scratch, [call.parts, elements])
    }
}

impl BlockGather {
    pub fn check(&self, _: &Call<'_>) -> Verdict {
        let Self { table, length, indices, output } = self;
        require!(present(indices), rows(output), output.shape[0] == indices.shape[0]);
        table.check([output.shape[1], *length])
    }
}

impl PanelGather {
    pub fn check(&self, _: &Call<'_>) -> Verdict {
        let Self { panels, length, last, paired, indices, output } = self;
        let ([count, depth, width], dtype) = (panels.shape, panels.dtype.get());
        require!(present(panels), dense_from(panels, 1));
        require!(matches!(dtype, DType::F32 | DType::F16 | DType::BF16));
        require!(count == length.div_ceil(width), (length % width..=width).contains(last));
        require!(present(indices), rows(output), output.shape[0] == indices.shape[0]);
        require!(output.shape[1] <= depth, !paired.get() || depth.is_multiple_of(2));
        Ok(())
    }
}
