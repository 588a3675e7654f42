//! Convolutions and pools on `[batch, channels, spatial..]`.
//!
//! The primitives are channels-last. The transposes on either side cancel in the optimiser.

use crate::Result;
use crate::error::{bail, ensure};
use crate::ir::{BinaryOp, DType, Graph, Op, PoolKind, Tensor, Value, WindowAxis};

/// What a pool does when its last window would overhang the padded input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// It is dropped.
    Floor,
    /// It is kept, unless it would start in the padding.
    Ceil,
}

impl WindowAxis {
    /// Padded so that there are `ceil(input / stride)` outputs. An odd pad goes after the input,
    /// or before it if `extra_before`.
    pub fn padded_same(self, input: usize, extra_before: bool) -> Result<Self> {
        self.check()?;
        let last_start = input.div_ceil(self.stride).saturating_sub(1) * self.stride;
        let total = (last_start + self.reach()).saturating_sub(input);
        let before = if extra_before { total.div_ceil(2) } else { total / 2 };
        Ok(Self { before, after: total - before, ..self })
    }

    /// With enough padding after the input for the last window that `rounding` keeps.
    fn rounded(self, input: usize, rounding: Rounding) -> Result<Self> {
        self.check()?;
        let slack = (self.before + input + self.after).saturating_sub(self.reach());
        let last_start = slack.next_multiple_of(self.stride);
        if rounding == Rounding::Floor || last_start >= self.before + input {
            return Ok(self);
        }
        Ok(Self { after: (last_start + self.reach()).saturating_sub(self.before + input), ..self })
    }
}

impl Graph {
    /// A convolution with a weight of `[outputs, channels / groups, taps..]`.
    pub fn conv(
        &mut self,
        x: Value,
        weight: Value,
        bias: Option<Value>,
        window: &[WindowAxis],
        groups: usize,
    ) -> Result<Value> {
        self.check_window(x, window)?;
        let operands = [self.move_axis(x, 1, -1)?, self.move_axis(weight, 1, -1)?];
        let y = self.push(Op::Conv { window: window.to_vec(), groups }, &operands)?;
        let y = self.move_axis(y, -1, 1)?;
        bias.map_or(Ok(y), |bias| self.per_channel(BinaryOp::Add, y, bias))
    }

    /// A transposed convolution with a weight of `[channels, outputs / groups, taps..]`.
    ///
    /// The window's padding is cut from the output, and `output_padding` is added at its end.
    pub fn conv_transpose(
        &mut self,
        x: Value,
        weight: Value,
        bias: Option<Value>,
        window: &[WindowAxis],
        output_padding: &[usize],
        groups: usize,
    ) -> Result<Value> {
        // Outputs that are one stride apart share their taps. So this is a plain convolution with
        // an output channel for each phase of the stride, and the phases are then interleaved.
        self.check_window(x, window)?;
        ensure!(output_padding.len() == window.len(), "the output padding has the wrong rank");
        let inputs = self.shape(x)[2..].to_vec();
        let (weight, outputs) = self.phase_weights(x, weight, window, groups)?;
        let (mut phased, mut kept) = (Vec::new(), Vec::new());
        for ((axis, &input), &extra) in window.iter().zip(&inputs).zip(output_padding) {
            let full = (input.saturating_sub(1) * axis.stride + axis.reach()).saturating_add(extra);
            let fits = input > 0 && full > axis.before + axis.after;
            ensure!(fits, "the padding leaves nothing of a transposed convolution's output");
            let (taps, end) = (axis.reach().div_ceil(axis.stride), full - axis.after);
            let after = end.div_ceil(axis.stride).saturating_sub(input);
            phased.push(WindowAxis { before: taps - 1, after, ..WindowAxis::new(taps) });
            kept.push(axis.before..end);
        }
        let x = self.move_axis(x, 1, -1)?;
        let has_gaps = |axis: &WindowAxis| axis.reach().next_multiple_of(axis.stride) != axis.size;
        let (config, mut marked) = (self.config().clone(), self.config().clone());
        marked.transposes = window.iter().any(has_gaps).then(|| window.into());
        self.set_config(marked);
        let y = self.push(Op::Conv { window: phased, groups }, &[x, weight]);
        self.set_config(config);
        let y = y?;
        let mut y = self.interleave_phases(y, window, groups, outputs)?;
        for (axis, range) in kept.into_iter().enumerate() {
            y = self.narrow(y, axis as isize + 1, range)?;
        }
        let y = self.move_axis(y, -1, 1)?;
        bias.map_or(Ok(y), |bias| self.per_channel(BinaryOp::Add, y, bias))
    }

    /// The weight as `[groups * phases * outputs, taps.., channels]`, and the outputs of a group.
    fn phase_weights(
        &mut self,
        x: Value,
        weight: Value,
        window: &[WindowAxis],
        groups: usize,
    ) -> Result<(Value, usize)> {
        let (channels, outputs) = match self.shape(weight) {
            [channels, outputs, taps @ ..]
                if *channels == self.shape(x)[1]
                    && channels.checked_rem(groups) == Some(0)
                    && taps.iter().eq(window.iter().map(|axis| &axis.size)) =>
            {
                (channels / groups, *outputs)
            }
            other => {
                bail!("the weight {other:?} in {groups} groups does not fit {:?}", self.shape(x))
            }
        };
        let (mut weight, mut split) = (weight, vec![groups, channels, outputs]);
        for (at, axis) in (2..).zip(window) {
            let taps = axis.reach().div_ceil(axis.stride);
            weight = self.spread(weight, at, axis.dilation, taps * axis.stride)?;
            split.extend([taps, axis.stride]);
        }
        let mut weight = self.reshape(weight, &split)?;
        let tap_axes = || (0..window.len()).map(|axis| 3 + 2 * axis);
        for axis in tap_axes() {
            weight = self.flip(weight, axis as isize)?;
        }
        let phase_axes = tap_axes().map(|axis| axis + 1);
        let order: Vec<usize> =
            [0].into_iter().chain(phase_axes).chain([2]).chain(tap_axes()).chain([1]).collect();
        let weight = self.transpose(weight, &order)?;
        let (rows, rest) = self.shape(weight).split_at(2 + window.len());
        let shape = [&[rows.iter().product()], rest].concat();
        Ok((self.reshape(weight, &shape)?, outputs))
    }

    /// Puts the elements of an axis `gap` apart, with zeros between and after, up to `length`.
    fn spread(&mut self, x: Value, axis: usize, gap: usize, length: usize) -> Result<Value> {
        let mut shape = self.shape(x).to_vec();
        let zero = self.scalar_like(x, 0);
        let at = axis as isize;
        let x = self.unsqueeze(x, &[at + 1])?;
        let x = self.pad_constant(x, at + 1, 0, gap - 1, zero)?;
        shape[axis] *= gap;
        let x = self.reshape(x, &shape)?;
        let x = self.narrow(x, at, 0..shape[axis].min(length))?;
        self.pad_constant(x, at, 0, length.saturating_sub(shape[axis]), zero)
    }

    /// `[n, spatial.., groups * phases * outputs]` to `[n, spatial * stride.., groups * outputs]`.
    fn interleave_phases(
        &mut self,
        y: Value,
        window: &[WindowAxis],
        groups: usize,
        outputs: usize,
    ) -> Result<Value> {
        let dimensions = window.len();
        let strides: Vec<usize> = window.iter().map(|axis| axis.stride).collect();
        let leading = self.shape(y)[..=dimensions].to_vec();
        let y = self.reshape(y, &[&leading[..], &[groups], &strides, &[outputs]].concat())?;
        let pairs = (1..=dimensions).flat_map(|axis| [axis, dimensions + 1 + axis]);
        let order: Vec<usize> =
            [0].into_iter().chain(pairs).chain([dimensions + 1, 2 * dimensions + 2]).collect();
        let y = self.transpose(y, &order)?;
        let spatial = leading[1..].iter().zip(&strides).map(|(size, stride)| size * stride);
        let shape: Vec<usize> =
            [leading[0]].into_iter().chain(spatial).chain([groups * outputs]).collect();
        self.reshape(y, &shape)
    }

    /// The greatest element of each window.
    pub fn max_pool(
        &mut self,
        x: Value,
        window: &[WindowAxis],
        rounding: Rounding,
    ) -> Result<Value> {
        self.pool(PoolKind::Max, x, window, rounding)
    }

    /// The sum of each window.
    pub fn sum_pool(
        &mut self,
        x: Value,
        window: &[WindowAxis],
        rounding: Rounding,
    ) -> Result<Value> {
        self.pool(PoolKind::Sum, x, window, rounding)
    }

    /// The mean of each window. Padding counts as zeros if `count_padding`; an overhang never does.
    pub fn average_pool(
        &mut self,
        x: Value,
        window: &[WindowAxis],
        rounding: Rounding,
        count_padding: bool,
    ) -> Result<Value> {
        // The sum of 16-bit floats could overflow before it is divided.
        let dtype = self.dtype(x);
        let wide = if dtype == DType::F64 { dtype } else { DType::F32 };
        let widened = self.cast(x, wide)?;
        let sums = self.sum_pool(widened, window, rounding)?;
        let mut count = self.scalar(wide, 1);
        for (at, axis) in (2..).zip(window) {
            let input = self.shape(x)[at];
            let (axis, input) = match count_padding {
                true => (WindowAxis { before: 0, ..*axis }, axis.before + input + axis.after),
                false => (*axis, input),
            };
            let taps =
                |output| (0..axis.size).filter_map(|tap| axis.source(output, tap, input)).count();
            let mut counts: Vec<usize> = (0..self.shape(sums)[at]).map(taps).collect();
            if counts.iter().all(|&count| count == counts[0]) {
                counts.truncate(1);
            }
            let mut shape = vec![1; self.rank(x)];
            shape[at] = counts.len();
            let counts = self.constant(Tensor::from_scalars(wide, &shape, counts));
            count = self.mul(count, counts)?;
        }
        let means = self.div(sums, count)?;
        self.cast(means, dtype)
    }

    fn pool(
        &mut self,
        kind: PoolKind,
        x: Value,
        window: &[WindowAxis],
        rounding: Rounding,
    ) -> Result<Value> {
        self.check_window(x, window)?;
        let axes = window.iter().zip(&self.shape(x)[2..]);
        let window =
            axes.map(|(axis, &input)| axis.rounded(input, rounding)).collect::<Result<_>>()?;
        let x = self.move_axis(x, 1, -1)?;
        let y = self.push(Op::Pool { kind, window }, &[x])?;
        self.move_axis(y, -1, 1)
    }

    fn check_window(&self, x: Value, window: &[WindowAxis]) -> Result<()> {
        let (dimensions, shape) = (window.len(), self.shape(x));
        ensure!(
            shape.len() == dimensions + 2,
            "a {dimensions}-D window needs [batch, channels] and {dimensions} more dimensions, not {shape:?}"
        );
        window.iter().try_for_each(WindowAxis::check)
    }
}
