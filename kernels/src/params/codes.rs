//! What the kernels on 8-bit codes share, and the simpler ones among them.

use super::*;
use crate::BinaryOp;
use crate::fixed::Rounding;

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

    /// `clamp(rescale((x + bias) * factor, multiplier, shift) + zero)`: see [`crate::fixed::rescale`].
    struct ExactStage {
        /// `i32 [batch, column, 4, lane]`: the bias, the factor, the multiplier and the shift. From any
        /// column, a whole panel of them can be read.
        terms: View<4>,
        rounding: Tag<Rounding>,
        zero: isize,
        /// They may be outside what a word can hold, so a flag says whether they apply.
        clamps: Tag<bool>,
        low: isize,
        high: isize,
        /// Optional: `[batch, row, column]`, of codes. The stage then works on these, and its result
        /// is added to the value in hand, taken from it, or else multiplies it.
        residual: View<3>,
        op: Tag<BinaryOp>,
    }

    /// What turns sums into outputs. Each stage's result is rounded, with ties to even, unless it
    /// is the last and the output is `f32`. With no stages, the output is the `i32` sums.
    struct Rescaling {
        /// With any of these there are no other stages, and the output is the last one's integers.
        exact_stages: List<ExactStage>,
        /// Only the portable kernels take these. They come first.
        fixed_stages: List<FixedStage>,
        stages: List<FloatStage>,
        /// What is added to a code once it is rounded.
        zero: isize,
        /// Optional: `[256]`, the byte that replaces each byte of the output.
        table: View<1>,
        /// `[batch, row, column]`.
        output: View<3> = written,
    }

    /// The left side of a product, with a row for each window.
    struct Windows {
        /// `[batch, n, d, h, w, c]`. Each group of a convolution is a batch.
        x: View<6>,
        window: [Window; 3],
        outputs: [usize; 3],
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
        scratch: View<2> = written,
        /// The outputs along `w` in a block.
        pixel_block: usize,
        rescaling: Rescaling,
    }

    /// Quantises, dequantises, or adds two tensors of codes.
    struct Rescale {
        /// `[batch, row, column]`, of codes or `f32`. The portable kernels also take `i32`.
        x: View<3>,
        rescaling: Rescaling,
    }

    /// `(round(x / scale) + zero) as u8`, for a scale and a zero that only a run knows.
    struct Quantise {
        /// `f32 [batch, row, column]`.
        x: View<3>,
        scale: View<1>,
        zero: View<1>,
        /// Optional: the output is then `f32`, and each code less this.
        centre: View<1>,
        output: View<3> = written,
    }

    /// The greatest code of each window.
    struct CodePool {
        /// It has one batch.
        left: Windows,
        /// `[pixel, channel]`, dense.
        output: View<2> = written,
    }

    /// Replaces each byte by its entry in a table.
    struct LookUp {
        x: View<1>,
        /// `[256]`.
        table: View<1>,
        output: View<1> = written,
    }

    /// The softmax of each row of codes, in fixed point.
    struct CodeSoftmax {
        x: View<2>,
        /// `i32`: the exponential of a code that is so far below the greatest, in units of 2^-31.
        /// The last stands for all after it too.
        exponentials: View<1>,
        /// Integers of 8 or 16 bits, whose least value is 0, and whose whole range is 1.
        output: View<2> = written,
    }

    /// Interleaves the three planes of a picture.
    struct Planes {
        /// `[n, plane, pixel]`, with the pixels adjacent.
        x: View<3>,
        /// `[n, pixel, plane]`, dense.
        output: View<3> = written,
    }
}

impl Windows {
    /// The elements of one window.
    #[inline(always)]
    pub fn length(&self) -> usize {
        self.window.iter().fold(self.x.shape[5], |length, axis| length * axis.size)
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

impl CodePool {
    /// What the vector kernels need.
    pub const FEWEST_CHANNELS: usize = 16;

    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { left: left @ Windows { x, window, outputs }, output } = self;
        require!(bytes(output, [1, 1]), dense_from(output, 0), output.shape[1] == x.shape[5]);
        check_windows(left, [1, output.shape[0]], 1)?;
        if !call.set.is_scalar {
            let meets = |axis: usize, at| !window[axis].taps(at, x.shape[axis + 2]).is_empty();
            require!((0..3).all(|axis| (0..outputs[axis]).all(|at| meets(axis, at))));
            require!(x.shape[5] >= Self::FEWEST_CHANNELS);
        }
        Ok(())
    }
}

impl CodeDepthwise {
    /// The bytes after the interleaved rows that may be overwritten or read.
    pub const OVERRUN: usize = 256;

    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { left, weights, scratch, rescaling, .. } = self;
        let ([deep, high, wide], [batches, pixels, channels]) =
            (left.window, rescaling.output.shape);
        rescaling.check(call)?;
        check_windows(left, [batches, pixels], 1)?;
        require!(batches == 1, channels == left.x.shape[5], is_code(self.zero));
        if call.set.is_scalar {
            require!(bytes(weights, [deep.size * high.size * wide.size, channels]));
            return Ok(());
        }
        let width = call.sizes[1] * call.set.lanes;
        let groups = (deep.size * high.size).div_ceil(call.set.group);
        let taps = if self.uniform.get() { 1 } else { groups * wide.size };
        require!(bytes(weights, [channels.div_ceil(width), 4 * width * (1 + taps)]));
        require!(steps_by(&left.x, 4, channels), self.pixel_block > 0);
        let span = (self.pixel_block.min(left.outputs[2]) - 1) * wide.stride + wide.extent();
        require!(bytes(
            scratch,
            [call.parts, product([4, channels, groups, span]) + Self::OVERRUN]
        ));
        Ok(())
    }
}

/// Whether it has adjacent bytes, and at least these sizes.
pub(super) fn bytes<const RANK: usize>(view: &View<RANK>, least: [usize; RANK]) -> bool {
    present(view) && view.dtype.get().size() == 1 && adjacent(view) && holds(view, least)
}

pub(super) fn is_code(zero: isize) -> bool {
    (-128..256).contains(&zero)
}

fn codes_or_floats(view: &View<3>, shape: [usize; 3]) -> bool {
    bytes(view, shape) || floats(view) && adjacent(view) && holds(view, shape)
}

impl Rescaling {
    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let (Self { table, output, .. }, shape @ [batches, _, columns]) = (self, self.output.shape);
        let (exact, size) = (call.table.list(self.exact_stages), output.dtype.get().size());
        let takes_halves = call.set.is_scalar && output.dtype.get() == DType::I16;
        require!(present(output), adjacent(output), matches!(size, 1 | 4) || takes_halves);
        require!(table.is_none() || bytes(table, [256]) && bytes(output, shape));
        let stages = call.table.list(self.stages);
        require!(stages.len() <= FloatStage::MOST);
        let lanes = if call.set.is_scalar { 1 } else { FloatStage::LANES };
        for FloatStage { scale, bias, residual, .. } in stages {
            let suits =
                |view| floats(view) && adjacent(view) && holds(view, [batches, columns, lanes]);
            require!(
                suits(scale),
                suits(bias),
                absent(residual) || codes_or_floats(residual, shape)
            );
        }
        require!(exact.is_empty() || stages.is_empty() && self.fixed_stages.is_empty());
        for ExactStage { terms, residual, .. } in exact {
            require!(present(terms), terms.dtype.get() == DType::I32, adjacent(terms));
            require!(holds(terms, [batches, columns, 4, lanes]));
            require!(absent(residual) || bytes(residual, shape));
        }
        for stage in call.table.list(self.fixed_stages) {
            let (terms, factor) = (&stage.terms, &stage.residual_scale);
            require!(present(terms), terms.dtype.get() == DType::I64, adjacent(terms));
            require!(holds(terms, [batches, columns, 2]));
            let has_factor = present(factor) && factor.dtype.get() == DType::I64;
            require!(absent(&stage.residual) || bytes(&stage.residual, shape) && has_factor);
        }
        Ok(())
    }
}

/// Checks that there is a window for each of these rows, over elements of this size.
pub(super) fn check_windows(left: &Windows, [batches, rows]: [usize; 2], size: usize) -> Verdict {
    let Windows { x, window, outputs } = left;
    require!(present(x), adjacent(x), x.dtype.get().size() == size, x.shape[0] >= batches);
    require!(sized(outputs), rows == product([x.shape[1], product(*outputs)]));
    require!((0..3).all(|axis| is_window(&window[axis], outputs[axis])));
    require!(sized(&[x.shape[5], product(window.map(|axis| axis.extent()))]));
    Ok(())
}

impl Rescale {
    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let shape = self.rescaling.output.shape;
        let is_sums = self.x.dtype.get() == DType::I32 && present(&self.x) && adjacent(&self.x);
        require!(self.x.shape == shape);
        require!(codes_or_floats(&self.x, shape) || is_sums && call.set.is_scalar);
        self.rescaling.check(call)
    }
}

impl Quantise {
    /// Shorter rows are better left to a map.
    pub const FEWEST_COLUMNS: usize = 16;

    pub fn check(&self, _: &Call<'_>) -> Verdict {
        let Self { x, scale, zero, centre, output } = self;
        require!(rows(x), floats(scale), floats(zero), output.shape == x.shape);
        match centre.is_none() {
            true => require!(bytes(output, x.shape)),
            false => require!(floats(centre), rows(output)),
        }
        Ok(())
    }
}

impl LookUp {
    pub fn check(&self, _: &Call<'_>) -> Verdict {
        let Self { x, table, output } = self;
        require!(bytes(x, output.shape), bytes(table, [256]), bytes(output, [1]));
        Ok(())
    }
}

impl CodeSoftmax {
    pub fn check(&self, _: &Call<'_>) -> Verdict {
        let Self { x, exponentials, output } = self;
        require!(present(x), x.dtype.get().size() == 1);
        require!(present(exponentials), exponentials.dtype.get() == DType::I32);
        require!(present(output), output.shape == x.shape, output.dtype.get().size() <= 2);
        Ok(())
    }
}

impl Planes {
    pub fn check(&self, _: &Call<'_>) -> Verdict {
        let (Self { x, output }, [images, _, pixels]) = (self, self.x.shape);
        require!(bytes(x, [1, 3, 1]), bytes(output, [images, pixels, 3]));
        require!(output.shape[2] == 3, dense_from(output, 1));
        Ok(())
    }
}
