//! Pools and convolutions that need no packing, and Winograd's.

use super::*;

words! {
    /// Tap `t` of output `o` reads input `o * stride + t * dilation - before`.
    #[derive(PartialEq, Eq)]
    struct Window {
        size: usize,
        stride: usize,
        dilation: usize,
        before: usize,
    }

    /// A pool, or a convolution that needs no packing.
    struct Sliding {
        /// `[n, d, h, w, c]`.
        x: View<5>,
        window: [Window; 3],
        /// `[o, kd, kh, kw, c / groups]`, unless this is a pool.
        weights: View<5>,
        op: Tag<Combine>,
        output: View<5> = written,
        finish: Finish,
        /// The parts form a grid with this many columns, which share out blocks of channels.
        column_parts: usize,
        column_block: usize,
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
        scratch: View<3> = written,
        /// The elements from one of those rows to the next.
        row_stride: usize,
    }
}

impl Window {
    /// The window of a layer that reads one input for each output.
    pub const POINT: Self = Self { size: 1, stride: 1, dilation: 1, before: 0 };

    /// The input that the first tap of an output reads, which may lie in the padding.
    #[inline(always)]
    pub fn corner(&self, output: usize) -> isize {
        (output * self.stride) as isize - self.before as isize
    }

    /// The taps of an output that fall inside an input of this length.
    #[inline(always)]
    pub fn taps(&self, output: usize, input: usize) -> core::ops::Range<usize> {
        self.taps_from(self.corner(output), input)
    }

    /// The same for a window whose first tap reads `corner`.
    #[inline(always)]
    pub fn taps_from(&self, corner: isize, input: usize) -> core::ops::Range<usize> {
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
    pub fn inputs(
        &self,
        outputs: core::ops::Range<usize>,
        input: usize,
    ) -> core::ops::Range<usize> {
        let clamped = |position: isize| position.clamp(0, input as isize) as usize;
        let end = self.corner(outputs.end - 1) + self.extent() as isize;
        clamped(self.corner(outputs.start))..clamped(end)
    }

    /// The outputs that have every tap inside an input of this length.
    #[inline]
    pub fn interior(&self, input: usize) -> core::ops::Range<usize> {
        let corners = (input + self.before).saturating_sub((self.size - 1) * self.dilation);
        self.before.div_ceil(self.stride)..corners.div_ceil(self.stride)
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

    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { x, window, weights, output, finish, .. } = self;
        let (inputs, channels) = (x.shape[4], output.shape[4]);
        require!(sized(&output.shape), output.shape[0] == x.shape[0]);
        require!((0..3).all(|axis| is_window(&window[axis], output.shape[axis + 1])));
        require!(weights.is_none() || weights.shape[1..4] == window.map(|axis| axis.size));
        if call.set.is_scalar {
            let depth = if weights.is_none() { 1 } else { weights.shape[4] };
            require!(present(x), present(output), inputs.is_multiple_of(depth));
            require!(channels.is_multiple_of(inputs / depth));
            require!(weights.is_none() || weights.shape[0] == channels);
            return Ok(());
        }
        let lanes = call.set.lanes;
        require!(held_floats(x, call.held[0]), adjacent(x), inputs == channels);
        require!(weights.is_none() || floats(weights) && steps_by(weights, 0, 1));
        require!(weights.is_none() || weights.shape[0] >= channels.next_multiple_of(lanes));
        require!(self.column_block > 0);
        require!(call.is_grid(self.column_parts, channels.div_ceil(self.column_block)));
        finishes(finish, call, [product(output.shape) / channels, channels])
    }

    pub fn check_pool(&self, call: &Call<'_>) -> Verdict {
        require!(self.weights.is_none());
        self.check(call)
    }

    /// A kernel's sizes, if it has any, are the window's width and stride.
    pub fn check_depthwise(&self, call: &Call<'_>) -> Verdict {
        let lanes = call.set.lanes;
        let suits = self.row_shape(lanes) == Some(call.sizes) && self.column_block >= lanes;
        require!(!self.weights.is_none(), call.sizes == [0, 0] || suits);
        self.check(call)?;
        if call.parts > 1 && self.column_parts > 1 {
            // Weights are read in whole vectors from a part's first channel. A kernel with sizes
            // also writes whole vectors, back from its last.
            let rest = self.output.shape[4] % self.column_block;
            require!(self.column_block.is_multiple_of(lanes));
            require!(call.sizes == [0, 0] || !(1..lanes).contains(&rest));
        }
        Ok(())
    }
}

impl Winograd {
    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { x, weights, outputs, finish, side, tile_block, scratch, row_stride, .. } = self;
        let ([points, panels, depth, width], columns) = (weights.shape, finish.output.shape[1]);
        require!(rows(x), matches!(side, 2 | 4), call.reads_panel(width));
        require!(floats(weights), dense_from(weights, 2), points == (side + 2) * (side + 2));
        require!(depth == x.shape[3], panels == columns.div_ceil(width));
        require!(call.is_grid(self.column_parts, panels), sized(&[*tile_block]));
        let own = panels.div_ceil(if call.parts == 1 { 1 } else { self.column_parts });
        require!(*row_stride >= depth.next_multiple_of(call.set.lanes).max(own * width));
        require!(
            rows(scratch),
            holds(scratch, [call.parts, points + 1, product([*tile_block, *row_stride])])
        );
        finishes(finish, call, [product([x.shape[0], outputs[0], outputs[1]]), columns])
    }
}

/// Whether arithmetic on the window can neither divide by zero nor overflow.
pub(super) fn is_window(
    &Window { size, stride, dilation, before }: &Window,
    outputs: usize,
) -> bool {
    sized(&[size, dilation]) && sized(&[stride, outputs]) && sized(&[before + 1])
}
