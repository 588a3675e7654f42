//! Kernels on 8-bit codes.

use super::words::words;
use super::{Footprint, List, Parameters, Real, Tag, View, Window};

words! {
    /// `clamp(x * scale + bias + residual * residual_scale)` in `f32`.
    struct FloatStage {
        /// `[batch, column, lane]`: from any column, a whole panel of them can be read.
        scale: View<3>,
        bias: View<3>,
        /// Optional: `[batch, row, column]`, of codes or `f32`.
        residual: View<3>,
        residual_scale: Real,
        low: Real,
        high: Real,
    }

    /// The same in integers that count units of 2 to the power of minus [`Self::FRACTION_BITS`].
    struct FixedStage {
        /// `i64 [batch, column, 2]`: the scale and the bias.
        terms: View<3>,
        /// Optional: `i8 [batch, row, column]`.
        residual: View<3>,
        /// With a residual: `i64 [1]`.
        residual_scale: View<1>,
        low: isize,
        high: isize,
    }

    /// What turns sums into outputs. Each stage's result is rounded, with ties to even, unless it
    /// is the last and the output is `f32`. With no stages, the output is the `i32` sums.
    struct Rescaling {
        /// Only the portable kernels take these. They come first.
        fixed_stages: List<FixedStage>,
        stages: List<FloatStage>,
        /// What is added to a code once it is rounded.
        zero: isize,
        /// Optional: `[256]`, the byte that replaces each byte of the output.
        table: View<1>,
        /// `[batch, row, column]`.
        output: View<3>,
    }

    /// The left side of a product, with a row for each window.
    struct Windows {
        /// `[batch, n, d, h, w, c]`. Each group of a convolution is a batch.
        x: View<6>,
        window: [Window; 3],
        outputs: [usize; 3],
    }

    /// A product whose right side is codes, and whose left side is codes or `f32`.
    struct CodeProduct {
        left: Windows,
        /// `[batch, column, depth]`, unless it is packed already.
        right: View<3>,
        /// `[batch, panel, byte]`, or else `[parts, 1, byte]` to pack `right` into.
        panels: View<3>,
        /// Where panels differ in length: what lies in each. They then follow one another.
        pairings: List<Pairing>,
        /// The code of 0 on each side.
        zeros: [isize; 2],
        /// The length of a row, with its padding.
        depth: usize,
        /// For AMX, the bytes of a row that one tile holds.
        tile_depth: usize,
        /// `[parts, row_block, byte]`, unless the rows are read where they lie.
        gathered: View<3>,
        /// `[parts, row_block, byte]`, if the kernel multiplies 16-bit codes.
        widened: View<3>,
        row_block: usize,
        /// The parts form a grid with this many columns.
        column_parts: usize,
        rescaling: Rescaling,
    }

    /// A panel whose groups of four weights are arranged so that no 16-bit sum can overflow.
    struct Pairing {
        /// Bytes from the start of the panels.
        start: usize,
        /// The pairs of groups whose products are added in 16 bits.
        pairs: usize,
        /// The groups after those.
        singles: usize,
    }

    /// A convolution with one input channel for each output channel.
    struct CodeDepthwise {
        /// It has one batch.
        left: Windows,
        /// `[panel, byte]`, or `[tap, channel]` for the portable kernel.
        weights: View<2>,
        /// Whether every weight is the same, so that a panel holds only those of one tap.
        uniform: Tag<bool>,
        zero: isize,
        /// `[parts, byte]`: the inputs of one block, with the rows of the window interleaved.
        scratch: View<2>,
        /// The outputs along `w` in a block.
        pixel_block: usize,
        rescaling: Rescaling,
    }

    /// Quantises, dequantises, or adds two tensors of codes.
    struct Rescale {
        /// `[batch, row, column]`, of codes or `f32`.
        x: View<3>,
        rescaling: Rescaling,
    }

    /// The greatest code of each window.
    struct CodePool {
        /// It has one batch.
        left: Windows,
        /// `[pixel, channel]`, dense.
        output: View<2>,
    }

    /// Interleaves the three planes of a picture.
    struct Planes {
        /// `[n, plane, pixel]`, with the pixels adjacent.
        x: View<3>,
        /// `[n, pixel, plane]`, dense.
        output: View<3>,
    }
}

impl FloatStage {
    /// The most that an epilogue has.
    pub const MOST: usize = 4;
    /// The columns that can be read from any column of the scale and the bias.
    pub const LANES: usize = 64;
}

impl FixedStage {
    pub const FRACTION_BITS: u32 = 40;
}

impl CodeProduct {
    /// The most rows in a block.
    pub const MOST_ROWS: usize = 256;
    /// The bytes after a gathered row that a copy may overwrite.
    pub const OVERRUN: usize = 64;
    /// The weights along a row that share a step, when they have 4 bits.
    pub const BLOCK: usize = 32;
}

impl CodePool {
    /// What the vector kernels need.
    pub const FEWEST_CHANNELS: usize = 16;
}

impl CodeDepthwise {
    /// The bytes after the interleaved rows that may be overwritten or read.
    pub const OVERRUN: usize = 256;
}

impl Parameters for Rescaling {
    fn touch(&self, footprint: &mut Footprint<'_>) {
        for stage in footprint.table.list(self.fixed_stages) {
            footprint.reads(&stage.terms).reads(&stage.residual).reads(&stage.residual_scale);
        }
        for stage in footprint.table.list(self.stages) {
            footprint.reads(&stage.scale).reads(&stage.bias).reads(&stage.residual);
        }
        footprint.reads(&self.table).writes(&self.output);
    }
}

impl Parameters for CodeProduct {
    fn touch(&self, footprint: &mut Footprint<'_>) {
        footprint.reads(&self.left.x).reads(&self.right);
        match self.right.is_none() {
            true => footprint.reads(&self.panels),
            false => footprint.writes(&self.panels),
        };
        self.rescaling.touch(footprint.writes(&self.gathered).writes(&self.widened));
    }
}

impl Parameters for CodeDepthwise {
    fn touch(&self, footprint: &mut Footprint<'_>) {
        footprint.reads(&self.left.x).reads(&self.weights).writes(&self.scratch);
        self.rescaling.touch(footprint);
    }
}

impl Parameters for Rescale {
    fn touch(&self, footprint: &mut Footprint<'_>) {
        self.rescaling.touch(footprint.reads(&self.x));
    }
}

impl Parameters for CodePool {
    fn touch(&self, footprint: &mut Footprint<'_>) {
        footprint.reads(&self.left.x).writes(&self.output);
    }
}

impl Parameters for Planes {
    fn touch(&self, footprint: &mut Footprint<'_>) {
        footprint.reads(&self.x).writes(&self.output);
    }
}
