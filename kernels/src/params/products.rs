//! Products, windows and attention.

use core::ops::Range;

use super::words::words;
use super::{Footprint, List, Parameters, Program, Real, Tag, View};
use crate::Combine;

words! {
    /// Tap `t` of output `o` reads input `o * stride + t * dilation - before`.
    struct Window {
        size: usize,
        stride: usize,
        dilation: usize,
        before: usize,
    }

    /// What is done to a sum: the bias, residual and clamp in registers, and then the program.
    struct Finish {
        /// Optional: `[batch, column]`, readable up to the end of the last panel.
        bias: View<2>,
        /// Optional: laid out like the output.
        residual: View<1>,
        low: Real,
        high: Real,
        /// It reads the output and writes it back. It may have no instructions.
        program: Program,
    }

    /// Adjacent elements of an image that are adjacent in each row of a product.
    struct Run {
        /// The distance from the window's corner along each axis.
        displacement: [usize; 3],
        /// The same in elements, with the first channel.
        offset: isize,
    }

    /// Makes each row of a product from one window of an image, a block of rows at a time.
    struct Patches {
        /// `[n, d, h, w, c]`.
        x: View<5>,
        window: [Window; 3],
        outputs: [usize; 3],
        runs: List<Run>,
        /// A run covers this many pixels along `w`.
        run_pixels: usize,
        /// It takes this many channels from each.
        run_channels: usize,
        /// `[parts, row_block, depth_block and room for a vector]`.
        scratch: View<3>,
    }

    /// An `f32` matrix product or convolution. Each group of a convolution is a batch.
    struct Product {
        /// `[batch, row, depth]`, unless there are patches.
        a: View<3>,
        patches: Patches,
        /// `[batch, panel, depth, column in the panel]`.
        b: View<4>,
        /// `[batch, row, column]`.
        output: View<3>,
        finish: Finish,
        row_block: usize,
        depth_block: usize,
        /// The parts form a grid with this many columns.
        column_parts: usize,
    }

    /// A 3x3 convolution as one product for each point of a transformed tile.
    struct Winograd {
        /// `[n, h, w, c]`.
        x: View<4>,
        /// The padding above and on the left.
        before: [usize; 2],
        /// `[point, panel, c, column in the panel]`.
        weights: View<4>,
        output: View<4>,
        finish: Finish,
        /// The side of a tile of outputs: 2 or 4.
        side: usize,
        tile_block: usize,
        column_parts: usize,
        /// `[parts, points + 1, tile_block rows of inputs or outputs]`.
        scratch: View<3>,
        /// The elements from one of those rows to the next.
        row_stride: usize,
    }

    /// A pool, or a convolution that needs no packing.
    struct Sliding {
        /// `[n, d, h, w, c]`.
        x: View<5>,
        window: [Window; 3],
        /// `[o, kd, kh, kw, c / groups]`, unless this is a pool.
        weights: View<5>,
        op: Tag<Combine>,
        output: View<5>,
        finish: Finish,
    }

    /// `[batch, m, k]` times `[batch, k, n]`, of any type.
    struct MatMul {
        a: View<3>,
        b: View<3>,
        output: View<3>,
    }

    /// Operands are `[batch, position, head, feature]`.
    struct Attention {
        queries: View<4>,
        keys: View<4>,
        values: View<4>,
        /// Optional: `[batch, head, query, key]`.
        mask: View<4>,
        output: View<4>,
        scale: Real,
        zero_masked_rows: Tag<bool>,
        fast_math: Tag<bool>,
        query_block: usize,
        /// `[parts, elements]`: one head's packed keys and values, and a block of scores.
        scratch: View<2>,
    }
}

impl Window {
    /// The input that the first tap of an output reads, which may lie in the padding.
    #[inline(always)]
    pub fn corner(&self, output: usize) -> isize {
        (output * self.stride) as isize - self.before as isize
    }

    /// The taps of an output that fall inside an input of this length.
    #[inline(always)]
    pub fn taps(&self, output: usize, input: usize) -> Range<usize> {
        self.taps_from(self.corner(output), input)
    }

    /// The same for a window whose first tap reads `corner`.
    #[inline(always)]
    pub fn taps_from(&self, corner: isize, input: usize) -> Range<usize> {
        let below = |limit: isize| match ((limit - corner).max(0) as usize, self.dilation) {
            (distance, 1) => distance.min(self.size),
            (distance, dilation) => distance.div_ceil(dilation).min(self.size),
        };
        below(0)..below(input as isize)
    }

    /// The outputs that have every tap inside an input of this length.
    #[inline]
    pub fn interior(&self, input: usize) -> Range<usize> {
        let corners = (input + self.before).saturating_sub((self.size - 1) * self.dilation);
        self.before.div_ceil(self.stride)..corners.div_ceil(self.stride)
    }
}

impl Attention {
    /// The scratch elements for the keys, the values and the scores, and the stride of the scores,
    /// with panels of this width. One factor for each query follows them.
    #[inline]
    pub fn scratch_sizes(
        [keys, features, value_features]: [usize; 3],
        query_block: usize,
        width: usize,
    ) -> ([usize; 3], usize) {
        let values = value_features.next_multiple_of(width) * keys;
        let keys = keys.next_multiple_of(width);
        // An odd number of cache lines keeps the rows in different sets.
        let stride = keys.next_multiple_of(16) | 16;
        ([keys * features, values, query_block * stride], stride)
    }
}

impl Parameters for Finish {
    fn touch(&self, footprint: &mut Footprint<'_>) {
        self.program.touch(footprint.reads(&self.bias).reads(&self.residual));
    }
}

impl Parameters for Product {
    fn touch(&self, footprint: &mut Footprint<'_>) {
        footprint.reads(&self.a).reads(&self.patches.x).reads(&self.b);
        self.finish.touch(footprint.writes(&self.patches.scratch).writes(&self.output));
    }
}

impl Parameters for Winograd {
    fn touch(&self, footprint: &mut Footprint<'_>) {
        footprint.reads(&self.x).reads(&self.weights);
        self.finish.touch(footprint.writes(&self.scratch).writes(&self.output));
    }
}

impl Parameters for Sliding {
    fn touch(&self, footprint: &mut Footprint<'_>) {
        self.finish.touch(footprint.reads(&self.x).reads(&self.weights).writes(&self.output));
    }
}
