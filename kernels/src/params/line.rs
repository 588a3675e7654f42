//! Winograd's method along one axis.

use super::*;

words! {
    /// A convolution along a line, as one product for each point of a tile of four outputs.
    ///
    /// A tile's outputs are `dilation` apart, so that many tiles interleave to form a group. The
    /// taps come in segments, each of which starts four taps, and so one group, after the last.
    struct WinogradLine {
        /// `[n, w, c]`.
        x: View<3>,
        /// Optional: `bool [n, w]`. Where it is false, a pixel counts as zeros.
        mask: View<2>,
        /// Multiplies each negative input, as a leaky ReLU does.
        slope: Real,
        window: Window,
        /// `[point, panel, segment and c, column in the panel]`, packed as for a [`Product`].
        weights: View<4>,
        /// The length of the output.
        outputs: usize,
        finish: Finish,
        /// The groups of a block.
        group_block: usize,
        column_parts: usize,
        /// `[parts, planes, rows of inputs or outputs]`.
        scratch: View<3> = written,
        /// The elements from one of those rows to the next.
        row_stride: usize,
    }
}

impl WinogradLine {
    /// The outputs of a tile.
    pub const TILE: usize = 4;
    pub const MOST_SEGMENTS: usize = 8;
    /// One for each point that a tile can have, and one that the first product fills.
    pub const PLANES: usize = 9;

    /// The segments of this many taps, and the points of each. Only the last can have five taps.
    pub fn cut(taps: usize) -> [usize; 2] {
        match taps {
            ..=5 => [1, taps + Self::TILE - 1],
            _ => [(taps - 1).div_ceil(Self::TILE), 7 + usize::from(taps % Self::TILE == 1)],
        }
    }

    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { x, mask, window, weights, outputs, finish, scratch, row_stride, .. } = self;
        let ([points, panels, depth, width], columns) = (weights.shape, finish.output.shape[1]);
        let [segments, needed] = Self::cut(window.size);
        require!(rows(x), is_window(window, *outputs), window.stride == 1, window.size >= 2);
        require!(
            absent(mask)
                || mask.dtype.get() == DType::Bool && present(mask) && mask.shape == x.shape[..2]
        );
        require!(
            floats(weights),
            dense_from(weights, 2),
            call.reads_panel(width),
            points == needed
        );
        require!(segments <= Self::MOST_SEGMENTS, depth == product([segments, x.shape[2]]));
        require!(panels == columns.div_ceil(width), call.is_grid(self.column_parts, panels));
        let own = panels.div_ceil(if call.parts == 1 { 1 } else { self.column_parts });
        require!(*row_stride >= x.shape[2].next_multiple_of(call.set.lanes).max(own * width));
        let tiles = product([self.group_block + segments - 1, window.dilation]);
        require!(self.group_block > 0, u32::try_from(tiles).is_ok(), sized(&[tiles, *row_stride]));
        require!(rows(scratch), holds(scratch, [call.parts, Self::PLANES, tiles * row_stride]));
        finishes(finish, call, [product([x.shape[0], *outputs]), columns])
    }
}
