//! Products, windows and attention.

use core::ops::Range;

use super::words::words;
use super::{Finish, Footprint, List, Parameters, Real, Tag, View};
use crate::Combine;

words! {
    /// Tap `t` of output `o` reads input `o * stride + t * dilation - before`.
    struct Window {
        size: usize,
        stride: usize,
        dilation: usize,
        before: usize,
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

    /// Reads each row of a product from one window of an image, with no gathering. A padded image
    /// is first copied with its zeros, a band at a time. A batch is one plane of outputs.
    struct Band {
        /// `[n, d, h, w, c]`.
        x: View<5>,
        window: [Window; 3],
        outputs: [usize; 3],
        /// The size of the padded image.
        padded: [usize; 3],
        /// The elements between neighbours along each axis of the band, and between groups.
        steps: [isize; 4],
        /// Where each run of adjacent elements starts, from the window's corner.
        runs: List<isize>,
        run_length: usize,
        /// `[parts, planes, elements and room for a vector]`, unless the image needs no padding.
        /// With several planes, each holds one channel.
        scratch: View<3>,
    }

    /// An `f32` matrix product or convolution. In the output, batches lie one below another and
    /// groups side by side.
    struct Product {
        /// `[batch, group, row, depth]`. With a band or patches, it gives only the shape.
        a: View<4>,
        /// At most one of the two.
        band: List<Band>,
        patches: List<Patches>,
        /// `[batch, group, panel, depth, column in the panel]`. The rows of a group's last panel
        /// are only as many vectors long as its columns need.
        b: View<5>,
        /// The columns of a group.
        columns: usize,
        finish: Finish,
        row_block: usize,
        depth_block: usize,
        /// The parts form a grid with this many columns.
        column_parts: usize,
        /// Whether `b` is known to be finite, so that a zero in `a` adds nothing.
        finite: Tag<bool>,
        /// Whether a matrix unit multiplies. Then all panels are whole, their depth is padded to
        /// whole tiles, and each two of their rows are interleaved.
        paired: Tag<bool>,
        /// `[parts, rows, elements]`, if `b` has 16 bits: a panel in `f32`, or else rows for that unit.
        converted: View<3>,
    }

    /// A 3x3 convolution as one product for each point of a transformed tile.
    struct Winograd {
        /// `[n, h, w, c]`.
        x: View<4>,
        /// The padding above and on the left.
        before: [usize; 2],
        /// `[point, panel, c, column in the panel]`, with a short last panel as in a [`Product`].
        weights: View<4>,
        /// The output's height and width.
        outputs: [usize; 2],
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
        /// The parts form a grid with this many columns, which share out blocks of channels.
        column_parts: usize,
        column_block: usize,
    }

    /// One layer of a [`Chain`].
    struct Stage {
        /// Exactly one of the two.
        product: List<Product>,
        sliding: List<Sliding>,
        /// How it reads the lines of the stage before.
        window: Window,
        /// The lines of its output, and the pixels in each.
        outputs: [usize; 2],
        /// `[parts, lines, elements]`: its latest output, unless this is the last stage.
        recent: View<3>,
    }

    /// Layers that take turns on a few lines of one image, so that what passes between them stays
    /// in cache. The tensors between them have no address.
    struct Chain {
        stages: List<Stage>,
        /// The lines of the last stage in each turn.
        strip: usize,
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
        /// Whether an element of the mask above [`Self::FILLING`] replaces the score, negated.
        mask_fills: Tag<bool>,
        /// Whether a row of minus infinity has shares of zero.
        zero_masked_rows: Tag<bool>,
        /// Whether any other row has whose shares would be NaN.
        zero_undefined_rows: Tag<bool>,
        fast_math: Tag<bool>,
        query_block: usize,
        /// The columns of a panel.
        width: usize,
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

    /// The inputs from a window's first tap to its last.
    #[inline(always)]
    pub fn extent(&self) -> usize {
        (self.size - 1) * self.dilation + 1
    }

    /// What some outputs read of an input of this length.
    #[inline]
    pub fn inputs(&self, outputs: Range<usize>, input: usize) -> Range<usize> {
        let clamped = |position: isize| position.clamp(0, input as isize) as usize;
        let end = self.corner(outputs.end - 1) + self.extent() as isize;
        clamped(self.corner(outputs.start))..clamped(end)
    }

    /// The outputs that have every tap inside an input of this length.
    #[inline]
    pub fn interior(&self, input: usize) -> Range<usize> {
        let corners = (input + self.before).saturating_sub((self.size - 1) * self.dilation);
        self.before.div_ceil(self.stride)..corners.div_ceil(self.stride)
    }
}

impl Attention {
    /// Far above any number that a mask would add.
    pub const FILLING: f32 = 1e29;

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

impl Sliding {
    /// The side of the windows whose weights a depthwise kernel keeps in registers.
    pub const SMALL_WINDOW: usize = 3;

    /// See [`Self::row_shape_of`].
    #[inline]
    pub fn row_shape(&self, lanes: usize) -> Option<[usize; 2]> {
        Self::row_shape_of(&self.window, self.x.shape, self.output.shape, lanes)
    }

    /// The window's width and stride, if a depthwise kernel that is made for those would suit.
    #[inline]
    pub fn row_shape_of(
        [d, h, w]: &[Window; 3],
        x: [usize; 5],
        output: [usize; 5],
        lanes: usize,
    ) -> Option<[usize; 2]> {
        /// Narrower outputs would leave most of a tile unused.
        const NARROWEST: usize = 3;
        let flat = (x[1], output[1], d.size, d.before, w.dilation) == (1, 1, 1, 0, 1);
        let held = w.size != Self::SMALL_WINDOW || h.size <= w.size;
        (flat && held && output[3] >= NARROWEST && output[4] >= lanes).then_some([w.size, w.stride])
    }
}

impl Chain {
    pub const MAX_STAGES: usize = 8;
}

impl Parameters for Product {
    fn touch(&self, footprint: &mut Footprint<'_>) {
        for band in footprint.table.list(self.band) {
            footprint.reads(&band.x).writes(&band.scratch);
        }
        for patches in footprint.table.list(self.patches) {
            footprint.reads(&patches.x).writes(&patches.scratch);
        }
        self.finish.touch(footprint.reads(&self.a).reads(&self.b).writes(&self.converted));
    }
}

impl Parameters for Winograd {
    fn touch(&self, footprint: &mut Footprint<'_>) {
        self.finish.touch(footprint.reads(&self.x).reads(&self.weights).writes(&self.scratch));
    }
}

impl Parameters for Sliding {
    fn touch(&self, footprint: &mut Footprint<'_>) {
        self.finish.touch(footprint.reads(&self.x).reads(&self.weights).writes(&self.output));
    }
}

impl Parameters for Chain {
    fn touch(&self, footprint: &mut Footprint<'_>) {
        let table = footprint.table;
        for stage in table.list(self.stages) {
            footprint.writes(&stage.recent);
            table.list(stage.product).iter().for_each(|product| product.touch(footprint));
            table.list(stage.sliding).iter().for_each(|sliding| sliding.touch(footprint));
        }
    }
}
