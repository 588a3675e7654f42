//! Layers on windows: convolutions, matrix products and pools.

use std::ops::Range;

use super::layer::{Argument, At};
use super::link::MOST_BYTES;
use super::split::leading_stage;
use super::windows::{Axis, Windows};
use crate::ir::{DType, PoolKind, Rescale, Rounding, Scalar, Tensor, WindowAxis};
use crate::schedule::{Kind, Task};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Combine {
    /// Each output sums over all the channels of its group.
    Product,
    /// Each sums over its own channel.
    Depthwise,
    Greatest,
}

/// `2^left * multiplier / 2^31 / 2^right`. With [`Rounding::Once`], `right` is at least 1.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Factor {
    pub left: i32,
    pub multiplier: i32,
    pub right: i32,
}

/// What one channel of the output is made with.
#[derive(Clone, Default)]
pub(super) struct Channel {
    /// By tap, and then by input.
    pub weights: Vec<i8>,
    pub bias: i32,
    pub factor: Factor,
}

impl Channel {
    /// The bias for codes that still have this zero.
    pub fn bias_with(&self, zero: i32) -> i32 {
        let total = self.weights.iter().fold(0i32, |total, &it| total.wrapping_add(it.into()));
        self.bias.wrapping_sub(total.wrapping_mul(zero))
    }
}

pub(super) struct Filter {
    pub combine: Combine,
    pub windows: Windows,
    pub images: usize,
    /// 1, unless a product has several.
    pub groups: usize,
    /// The code that the padding stands for.
    pub zero: i32,
    pub channels: Vec<Channel>,
    /// What becomes of the sums, with no `from_zero` or `lift`. Without one they are the outputs.
    pub rescale: Option<Rescale>,
    pub output_type: DType,
    pub input: At,
    pub output: At,
}

impl Filter {
    /// A task as one, if it has the form that [`super::split`] gives and its sums fit `i32`.
    pub fn of(task: &Task) -> Option<Self> {
        let x = task.inputs.first()?.as_view().filter(|x| x.layout.is_dense())?;
        let (shape, outputs) = (&x.layout.shape[..], &task.output.layout.shape[..]);
        let axis = |window, size, outputs| Axis { window, size, outputs, pitch: 0 };
        let point = |size| axis(WindowAxis::new(1), size, size);
        let (mut images, mut axes, groups) = match (&task.kind, shape) {
            (Kind::MatMul, &[rows, _]) => (1, [point(rows), point(1)], 1),
            (
                Kind::Conv { window, .. } | Kind::Pool { window, .. },
                &[images, 1, height, width, _],
            ) if window[0] == WindowAxis::new(1) => {
                let groups = if let Kind::Conv { groups, .. } = task.kind { groups } else { 1 };
                (
                    images,
                    [axis(window[1], height, outputs[2]), axis(window[2], width, outputs[3])],
                    groups,
                )
            }
            _ => return None,
        };
        // Bands are cut along the first axis.
        if axes[0].window == WindowAxis::new(1) && images * axes[0].size == 1 {
            axes.reverse();
        } else if axes[0].window == WindowAxis::new(1) {
            axes[0] = point(std::mem::replace(&mut images, 1) * axes[0].size);
        }
        let (inputs, outputs) = (shape[shape.len() - 1], outputs[outputs.len() - 1]);
        let lowest = Scalar::lowest(x.dtype).to_i64() as i32;
        let (combine, zero, groups) = match task.kind {
            Kind::Pool { kind: PoolKind::Max, .. } if task.program.is_none() => {
                (Combine::Greatest, lowest, 1)
            }
            _ if groups > 1 && [inputs, outputs] == [groups; 2] => {
                (Combine::Depthwise, task.zeros?[0], 1)
            }
            _ => (Combine::Product, task.zeros?[0], groups),
        };
        let mut windows = Windows { axes, channels: 0, dtype: x.dtype };
        windows.set_channels(inputs, groups);
        let is_near = |it: &Axis| {
            let far = it.window.before + it.window.reach() + it.window.stride;
            far.saturating_mul(it.pitch) < MOST_BYTES
        };
        windows.axes.iter().all(is_near).then_some(())?;
        let mut filter = Self {
            combine,
            windows,
            images,
            groups,
            zero,
            channels: vec![Channel::default(); outputs],
            rescale: None,
            output_type: task.output.dtype,
            input: At::of(x),
            output: At::of(&task.output),
        };
        let suits = matches!(x.dtype, DType::I8 | DType::I16) && (lowest..-lowest).contains(&zero);
        (suits && task.output.layout.is_dense() && task.output.dtype.size() <= 4).then_some(())?;
        match combine {
            Combine::Greatest => (x.dtype == task.output.dtype).then_some(filter),
            _ => filter.read_constants(task).map(|()| filter),
        }
    }

    fn read_constants(&mut self, task: &Task) -> Option<()> {
        let weights = task.inputs[1].as_constant()?;
        let weights =
            if task.kind == Kind::MatMul { weights.transposed(&[1, 0]) } else { weights.clone() };
        let weights = centred(&weights, task.zeros?[1])?;
        let depth = weights.len() / self.channels.len();
        self.channels
            .iter_mut()
            .zip(weights.chunks(depth))
            .for_each(|(it, own)| it.weights = own.to_vec());
        let stage = match &task.program {
            Some(program) => {
                leading_stage(program).filter(|it| it.end + 1 == program.instructions.len())?
            }
            None => Default::default(),
        };
        for (at, channel) in self.channels.iter_mut().enumerate() {
            let of = |numbers: &[i32]| numbers.get(at).or(numbers.first()).copied().unwrap_or(0);
            let Some(rescale) = stage.rescale else { break };
            let (left, right) = (of(&stage.shifts).max(0), (-of(&stage.shifts)).max(0));
            let extra = i32::from(rescale.rounding == Rounding::Once && right == 0);
            let left = left + extra + i32::from(rescale.lift);
            channel.factor =
                Factor { left, multiplier: of(&stage.multipliers), right: right + extra };
            channel.bias = of(&stage.biases).checked_sub(rescale.from_zero)?;
            (left < 32 && right < 32 && channel.factor.multiplier >= 0).then_some(())?;
        }
        self.rescale = stage.rescale.map(|rescale| Rescale { from_zero: 0, lift: 0, ..rescale });
        let fits = |channel: &Channel| {
            let reach =
                self.sum_range(channel).map(|sum| i128::from(sum.abs()) << channel.factor.left);
            reach.iter().all(|&end| end < i128::from(i32::MAX) - (1 << 16))
        };
        self.channels.iter().all(fits).then_some(())
    }

    /// The least and the greatest sum of a channel, with its bias.
    pub fn sum_range(&self, channel: &Channel) -> [i64; 2] {
        let (mut positive, mut negative) = (0, 0);
        for &weight in &channel.weights {
            *(if weight > 0 { &mut positive } else { &mut negative }) += i64::from(weight);
        }
        let ends = [Scalar::lowest(self.windows.dtype), Scalar::highest(self.windows.dtype)];
        let [low, high] = ends.map(|end| end.to_i64() - i64::from(self.zero));
        [positive * low + negative * high, positive * high + negative * low]
            .map(|it| it + i64::from(channel.bias))
    }

    pub fn outputs_per_group(&self) -> usize {
        self.channels.len() / self.groups
    }

    /// The bytes of a pixel of the output.
    pub fn output_pitch(&self) -> usize {
        self.channels.len() * self.output_type.size()
    }

    /// Those of the output, in all images.
    pub fn rows(&self) -> usize {
        self.images * self.windows.axes[0].outputs
    }

    /// The bytes of the input's buffer that these rows may read.
    pub fn reads(&self, rows: &Range<usize>) -> Range<usize> {
        let down = self.windows.axes[0];
        let of = |row: usize| {
            let Range { start, end } = down.inputs(row % down.outputs);
            [start, end]
                .map(|at| self.input.offset + (row / down.outputs * down.size + at) * down.pitch)
        };
        of(rows.start)[0]..of(rows.end - 1)[1]
    }

    pub fn writes(&self, rows: &Range<usize>) -> Range<usize> {
        let bytes = self.windows.axes[1].outputs * self.output_pitch();
        self.output.offset + rows.start * bytes..self.output.offset + rows.end * bytes
    }

    /// How far ahead of the input's buffer the output's must start, for one pass over all the rows
    /// to overwrite nothing that it has yet to read.
    pub fn lead(&self, copies_windows: bool) -> isize {
        let [down, across] = self.windows.axes;
        // Whole tiles of a depthwise layer read each channel once, just before they write it.
        let is_stepwise = self.combine != Combine::Product
            && self.channels.len().is_multiple_of(16)
            && self.output_pitch() <= across.pitch;
        let (mut first_read, mut lead) = (isize::MAX, 0);
        for pixel in (0..self.rows() * across.outputs).rev() {
            let (row, column) = (pixel / across.outputs, pixel % across.outputs);
            let is_inside = !down.inputs(row % down.outputs).is_empty();
            let within = if is_inside { across.inputs(column).start * across.pitch } else { 0 };
            let with_own = first_read.min((self.reads(&(row..row + 1)).start + within) as isize);
            let written = (self.output.offset + (pixel + 1) * self.output_pitch()) as isize;
            let own_lead =
                written - with_own - if is_stepwise { self.output_pitch() as isize } else { 0 };
            lead = lead.max(written - first_read).max(if copies_windows { 0 } else { own_lead });
            first_read = with_own;
        }
        lead
    }

    /// The arguments of a call for each image and group that these rows have.
    pub fn calls(&self, rows: Range<usize>) -> Vec<Vec<Argument>> {
        let (windows @ Windows { axes: [down, across], .. }, mut calls) =
            (self.windows, Vec::new());
        for image in rows.start / down.outputs..rows.end.div_ceil(down.outputs) {
            let own =
                rows.start.max(image * down.outputs)..rows.end.min((image + 1) * down.outputs);
            let top = down.corner(own.start % down.outputs);
            let corner = top * down.pitch as isize + across.corner(0) * across.pitch as isize;
            for group in 0..self.groups {
                let first =
                    image * windows.image_bytes() + group * windows.channels * windows.dtype.size();
                let output = self.writes(&own).start + group * self.output_pitch() / self.groups;
                let mut call = vec![
                    Argument::In(self.input.buffer, (self.input.offset + first) as isize + corner),
                    Argument::In(self.output.buffer, output as isize),
                    Argument::Constant(1 + group, 0),
                    Argument::Number((own.len() * across.outputs) as isize),
                    Argument::Scratch(0),
                ];
                if windows.is_padded() {
                    call.extend([Argument::Number(top), Argument::Constant(0, 0)]);
                }
                calls.push(call);
            }
        }
        calls
    }
}

/// Codes less their zero, if `i8` holds them all.
fn centred(weights: &Tensor, zero: i32) -> Option<Vec<i8>> {
    let is_signed = weights.dtype() == DType::I8;
    let code = |&byte: &u8| if is_signed { i32::from(byte as i8) } else { byte.into() };
    (is_signed || weights.dtype() == DType::U8).then_some(())?;
    weights.to_bytes().iter().map(|byte| i8::try_from(code(byte) - zero).ok()).collect()
}
