//! The input of a product or a pool as the kernels read it, and max pools themselves.

use hardwire_kernels::cpu::family;
use hardwire_kernels::params::{self, CodePool};

use super::Taken;
use super::kernels::Kernels;
use crate::Result;
use crate::back::cpu::encode::Encoder;
use crate::back::cpu::fit::{Fitted, Selector};
use crate::back::cpu::sliding::encode_window;
use crate::ir::{DType, Grid, Layout, TensorType, WindowAxis};
use crate::schedule::{Elementwise, Kind, Rewriter, Task, View};

/// A row for each window of an image.
#[derive(Clone)]
pub(super) struct Windows {
    /// `[batch, n, d, h, w, c]`.
    x: View,
    window: [WindowAxis; 3],
    outputs: [usize; 3],
}

impl Windows {
    /// Of a task whose first input went through [`make_readable`].
    pub fn of(task: &Task) -> Self {
        let x = task.inputs[0].as_view().expect("it was made readable");
        let (window, groups) = match task.kind {
            Kind::Conv { window, groups } => (window, groups),
            Kind::Pool { window, .. } => (window, 1),
            _ => return Self::matrix(x.clone()),
        };
        let (shape, outputs) =
            (&x.layout.shape, [1, 2, 3].map(|axis| task.output.layout.shape[axis]));
        let split = x.layout.reshaped(&[&shape[..4], &[groups, shape[4] / groups]].concat());
        let mut layout =
            split.expect("an axis can always be split").transposed(&[4, 0, 1, 2, 3, 5]);
        layout.strides[5] = 1;
        Self { x: x.with(layout), window, outputs }
    }

    /// The same with all the channels in one batch.
    pub fn ungrouped(mut self) -> Self {
        let shape = &mut self.x.layout.shape;
        (shape[0], shape[5]) = (1, shape[0] * shape[5]);
        self
    }

    /// `x` is `[batch, row, depth]`.
    fn matrix(x: View) -> Self {
        let (Layout { shape, strides, offset }, window) = (&x.layout, [WindowAxis::new(1); 3]);
        let layout = Layout {
            shape: vec![shape[0], 1, 1, 1, shape[1], shape[2]],
            strides: vec![strides[0], 0, 0, 0, strides[1], 1],
            offset: *offset,
        };
        Self { x: x.with(layout), window, outputs: [1, 1, shape[1]] }
    }

    /// The same as a matrix, if each window is one pixel and they are evenly spaced.
    pub fn as_matrix(&self) -> Option<Self> {
        let is_point = |axis: &WindowAxis| (axis.size, axis.before, axis.after) == (1, 0, 0);
        self.window.iter().all(is_point).then_some(())?;
        let (&[batches, images, .., depth], [d, h, w]) = (&self.x.layout.shape[..], self.outputs)
        else {
            unreachable!("it has six dimensions");
        };
        let [deep, high, wide] = self.window.map(|axis| axis.stride as isize);
        let shape = [batches, images, d, h, w, depth];
        let corners = self.x.layout.sliced(&[0; 6], &[1, 1, deep, high, wide, 1], &shape);
        Some(Self::matrix(self.x.with(corners.reshaped(&[batches, images * d * h * w, depth])?)))
    }

    /// The stretches that a window is copied in.
    pub fn runs(&self) -> usize {
        self.window[0].size * self.window[1].size
    }

    pub fn encode(&self, encoder: &Encoder<'_>) -> params::Windows {
        let (x, outputs) = (encoder.locate(&self.x).view(), self.outputs);
        params::Windows { x, window: encode_window(&self.window), outputs }
    }
}

/// Has the first input lie in the arena as `dtype`, with no stride negative and its last axis
/// adjacent, or its last two if `whole_lines`. Codes that change their type change their zero.
pub(super) fn make_readable(
    task: &mut Task,
    dtype: DType,
    whole_lines: bool,
    rewriter: &mut Rewriter<'_>,
) {
    let source = task.inputs[0].clone();
    let suits = |view: &View| {
        let (layout, last) = (&view.layout, view.layout.shape.len() - 1);
        let follows = |axis: usize, stride: usize| {
            layout.shape[axis] == 1 || layout.strides[axis] == stride as isize
        };
        view.dtype == dtype
            && layout.strides.iter().all(|&stride| stride >= 0)
            && follows(last, 1)
            && (!whole_lines || follows(last - 1, layout.shape[last]))
    };
    if source.as_view().is_some_and(suits) {
        return;
    }
    let copy = rewriter.buffer(&TensorType::new(dtype, source.shape()));
    if let Some([zero, _]) = &mut task.zeros {
        *zero = Grid { dtype: source.dtype(), scale: 1.0, zero: *zero }.recoded(dtype).zero;
    }
    let program = if dtype.is_float() {
        Elementwise::copy(source, dtype)
    } else {
        Elementwise::recoding(source, dtype)
    };
    rewriter.push(Task::map(task.name.clone(), program, copy.clone()));
    task.inputs[0] = copy.into();
}

pub(super) fn fit_pool(
    selector: &Selector<'_>,
    kernels: Kernels,
    task: &mut Task,
    rewriter: &mut Rewriter<'_>,
) -> Result<Taken> {
    let dtype = task.dtype;
    make_readable(task, dtype, false, rewriter);
    let after = (task.program.is_some() || task.output.dtype != dtype)
        .then(|| rewriter.split_output(task, dtype));
    let left = Windows::of(task);
    let (shape, elements) = (&left.x.layout.shape, task.output.layout.elements());
    let meets_input = |axis: usize| {
        let (window, length) = (left.window[axis], shape[axis + 2]);
        (0..left.outputs[axis])
            .all(|at| (0..window.size).any(|tap| window.source(at, tap, length).is_some()))
    };
    let suits =
        dtype == kernels.code && shape[5] >= CodePool::FEWEST_CHANNELS && (0..3).all(meets_input);
    let kernels = if suits { kernels } else { Kernels::SCALAR };
    let pixels = [elements / shape[5], shape[5]];
    let taps: f64 = left.window.iter().map(|axis| axis.size as f64).product();
    let split =
        selector.split(task, pixels[0], elements as f64 * taps / 2.0 / kernels.lanes as f64)?;
    let fitted =
        Fitted::new(task, family::code_pool.on(kernels.set), split, move |task, encoder| {
            let output = encoder.locate(&task.output.reshaped_dense(&pixels)).view();
            CodePool { left: left.encode(encoder), output }
        });
    Ok((fitted, after))
}
