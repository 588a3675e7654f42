//! Products on a matrix unit that reads a convolution's windows without gathering them.

use super::*;

words! {
    /// The pixels of a padded image that lie a stride apart, from this one.
    #[derive(PartialEq, Eq)]
    struct Phase {
        down: usize,
        across: usize,
    }

    /// Each line of outputs is `pitch` rows of the product, of which the last few are thrown away.
    /// A tap is then the same distance from every row, in a copy of the image that has a plane for
    /// each phase.
    struct Tiling {
        /// `[group, n, h, w, c]`.
        x: View<5>,
        window: [Window; 2],
        outputs: [usize; 2],
        pitch: usize,
        /// Whether each pixel of the copy holds all the taps along a line.
        folds: Tag<bool>,
        phases: List<Phase>,
        /// The pixels of each phase that a block reads past its rows.
        halo: usize,
        /// The pixel of the copy that each tap of a block's first row reads.
        taps: List<usize>,
        /// `[parts, slice of the channels, term, pixel, byte]`, unless `x` is a matrix that is read
        /// where it lies. The phases share the pixels evenly.
        staged: View<5> = written,
        /// `[group, panel, byte]`. Each is `[slice, tap, term, half of the columns, row, column, byte]`,
        /// after the sums that its columns start from if it is codes.
        panels: View<3>,
        row_block: usize,
        /// The parts form a grid with this many columns, which share out blocks and panels.
        column_parts: usize,
        /// Whether the rows, and the weights, are worth keeping in the first-level cache.
        near: [Tag<bool>; 2],
        /// Whether a part's weights stay in its cache once its first block has fetched them.
        keeps_weights: Tag<bool>,
        /// Whether the output and the residual come from beyond the cache.
        fetches_outputs: Tag<bool>,
    }

    /// A product of the set's 16-bit type, or of `f32` as three terms of `bf16`.
    struct TiledProduct {
        tiling: Tiling,
        /// Its output and its residual may have that type. The groups lie side by side.
        finish: Finish,
        /// Whether the weights are known to be finite.
        finite: Tag<bool>,
    }

    /// A depthwise convolution of `bf16`, whose windows are 3 or 5 pixels wide and move by 1 or 2.
    struct HalfDepthwise {
        /// `[n, h, w, c]`.
        x: View<4>,
        window: [Window; 2],
        outputs: [usize; 2],
        /// `f32 [tap down, tap across, channel]`, with whole slices of channels. Each has its even ones first.
        weights: View<3>,
        /// As in a [`TiledProduct`].
        finish: Finish,
        /// The parts form a grid with this many columns, which share out lines and slices.
        column_parts: usize,
    }

    struct TiledCodes {
        tiling: Tiling,
        /// The code of the padding.
        zero: isize,
        rescaling: Rescaling,
    }
}

impl Tiling {
    /// The bytes in a row of a tile.
    pub const SLICE: usize = 64;
    /// The most rows of a tile.
    pub const HEIGHT: usize = 16;
    /// The bytes of the weights for one term of one step: two tiles.
    pub const STEP: usize = 2 * Self::HEIGHT * Self::SLICE;
    /// The most elements in a folded pixel.
    pub const MOST_FOLDED: usize = 64;
    /// The terms that an `f32` is split into.
    pub const THIRDS: usize = 3;

    /// The elements in a pixel of the copy.
    #[inline(always)]
    pub fn channels(&self) -> usize {
        self.x.shape[4] * if self.folds.get() { self.window[1].size } else { 1 }
    }

    /// The rows of the product for one image.
    #[inline(always)]
    pub fn rows(&self) -> usize {
        (self.outputs[0] - 1) * self.pitch + self.outputs[1]
    }

    /// For factors of `size` bytes in `terms`, panels that start with `head` bytes, and this output of each group.
    fn check(
        &self,
        call: &Call<'_>,
        [size, terms, head]: [usize; 3],
        output: [usize; 2],
    ) -> Verdict {
        let Self { x, window, outputs, pitch, staged, panels, row_block, .. } = self;
        let (phases, taps) = (call.table.list(self.phases), call.table.list(self.taps));
        require!(present(x), sized(outputs), *pitch >= outputs[1], *row_block > 0);
        require!(
            sized(&[x.shape[0], x.shape[1], outputs[0] + 1, *pitch + self.halo]),
            !taps.is_empty()
        );
        require!(output[0] == product([x.shape[1], outputs[0], outputs[1]]));
        require!((0..2).all(|axis| is_window(&window[axis], outputs[axis])));
        require!(sized(&[window[1].size, x.shape[4]]), sized(&[window[1].stride, *pitch]));
        require!(sized(&[window[0].stride, outputs[0] + self.halo]));
        match self.folds.get() {
            true => {
                require!(self.channels() <= Self::MOST_FOLDED, x.dtype.get() != call.set.half);
                require!(steps_by(x, 3, 1) || dense_from(x, 3));
            }
            false => require!(adjacent(x)),
        }
        let (slices, block) =
            ((self.channels() * size).div_ceil(Self::SLICE), self.rows().min(*row_block));
        if staged.is_none() {
            require!(x.shape[1..4] == [1, 1, outputs[1]], outputs[0] == 1, taps == [0], terms == 1);
            require!(!self.folds.get(), x.dtype.get().size() == size);
            require!(x.shape[4] * size == slices * Self::SLICE);
        } else {
            require!(bytes(staged, [call.parts, slices, terms, 1, Self::SLICE]));
            require!(staged.shape[4] == Self::SLICE, dense_from(staged, 1), !phases.is_empty());
            require!(block + self.halo <= staged.shape[3] / phases.len());
            require!(taps.iter().all(|tap| tap + block <= staged.shape[3]));
        }
        let count = output[1].div_ceil(MATRIX_SIDE);
        require!(bytes(
            panels,
            [x.shape[0], count, head + product([slices, taps.len(), terms, Self::STEP])]
        ));
        require!(call.is_grid(self.column_parts, count));
        Ok(())
    }
}

fn is_float_rows(view: &View<2>, call: &Call<'_>) -> bool {
    present(view) && adjacent(view) && [DType::F32, call.set.half].contains(&view.dtype.get())
}

fn finishes_halves(finish: &Finish, call: &Call<'_>) -> Verdict {
    let Finish { output, bias, residual, .. } = finish;
    require!(is_float_rows(output, call));
    require!(bias.is_none() || rows(bias) && bias.shape[0] >= output.shape[1]);
    require!(absent(residual) || is_float_rows(residual, call) && residual.shape == output.shape);
    for Activation { slopes, .. } in call.table.list(finish.activation) {
        require!(absent(slopes) || rows(slopes) && slopes.shape == [output.shape[1]]);
    }
    Ok(())
}

impl HalfDepthwise {
    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { x, window: [down, across], outputs, weights, finish, column_parts } = self;
        let slices = x.shape[3].div_ceil(MATRIX_SIDE);
        require!(present(x), adjacent(x), x.dtype.get() == DType::BF16, sized(outputs));
        require!(is_window(down, outputs[0]), is_window(across, outputs[1]));
        require!(matches!((across.size, across.stride, across.dilation), (3 | 5, 1 | 2, 1)));
        require!(rows(weights), holds(weights, [down.size, across.size, slices * MATRIX_SIDE]));
        require!(finish.output.shape == [product([x.shape[0], product(*outputs)]), x.shape[3]]);
        require!(call.is_grid(*column_parts, slices));
        finishes_halves(finish, call)
    }
}

impl TiledProduct {
    pub fn check_halves(&self, call: &Call<'_>) -> Verdict {
        require!([DType::F32, call.set.half].contains(&self.tiling.x.dtype.get()));
        self.check(call, 1)
    }

    pub fn check_thirds(&self, call: &Call<'_>) -> Verdict {
        require!(floats(&self.tiling.x));
        self.check(call, Tiling::THIRDS)
    }

    fn check(&self, call: &Call<'_>, terms: usize) -> Verdict {
        finishes_halves(&self.finish, call)?;
        let ([rows, columns], groups) = (self.finish.output.shape, self.tiling.x.shape[0]);
        require!(groups > 0, columns.is_multiple_of(groups));
        self.tiling.check(call, [2, terms, 0], [rows, columns / groups])
    }
}

impl TiledCodes {
    /// The bytes of the sums that a panel's columns start from.
    pub const HEAD: usize = 4 * MATRIX_SIDE;

    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let [batches, rows, columns] = self.rescaling.output.shape;
        self.rescaling.check(call)?;
        require!(
            batches == self.tiling.x.shape[0],
            self.tiling.x.dtype.get().size() == 1,
            is_code(self.zero)
        );
        self.tiling.check(call, [1, 1, Self::HEAD], [rows, columns])
    }
}

impl CodePool {
    /// The same for the set's 16-bit type.
    pub fn check_halves(&self, call: &Call<'_>) -> Verdict {
        let Self { left, output } = self;
        require!(present(output), output.dtype.get() == call.set.half, adjacent(output));
        require!(output.shape[1] == left.x.shape[5]);
        check_windows(left, [1, output.shape[0]], 2)
    }
}
