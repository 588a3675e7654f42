//! Where the windows of a convolution lie, in its image or in a padded band of it.

use hardwire_kernels::params::Run;

use super::epilogue::stored;
use crate::ir::{Layout, WindowAxis};
use crate::schedule::{Kind, Task};

pub(super) struct Geometry {
    /// How the image will lie in memory.
    pub x: Layout,
    pub window: [WindowAxis; 3],
    pub groups: usize,
    /// The channels of a group.
    pub channels: usize,
    /// Whether it is a picture with a plane for each colour, which is best read where it lies.
    pub planar: bool,
    output: Vec<usize>,
}

/// A window, as stretches of adjacent elements that are all equally long.
pub(super) struct Runs {
    pub list: Vec<Run>,
    pub pixels: usize,
    pub channels: usize,
}

impl Runs {
    pub fn length(&self) -> usize {
        self.pixels * self.channels
    }
}

impl Geometry {
    pub fn of(task: &Task) -> Self {
        const MOST_PLANES: usize = 4;
        let Kind::Conv { window, groups } = task.kind else { unreachable!("it is a convolution") };
        let x = stored(&task.inputs[0]);
        let channels = task.inputs[1].shape()[4];
        let planar = (x.strides[3], window[2].dilation) == (1, 1)
            && window[2].size > 1
            && x.strides[4] != 1
            && channels <= MOST_PLANES;
        Self { x, window, groups, channels, planar, output: task.output.layout.shape.clone() }
    }

    pub fn outputs(&self) -> [usize; 3] {
        [1, 2, 3].map(|axis| self.output[axis])
    }

    pub fn is_padded(&self) -> bool {
        self.window.iter().any(|axis| axis.before + axis.after > 0)
    }

    pub fn padded(&self) -> [usize; 3] {
        [0, 1, 2].map(|at| self.x.shape[at + 1] + self.window[at].before + self.window[at].after)
    }

    /// The planes of a band.
    pub fn planes(&self) -> usize {
        if self.planar { self.x.shape[4] } else { 1 }
    }

    /// How windows are read without gathering, from planes that lie `pitch` apart if it has several.
    pub fn band(&self, pitch: usize) -> Layout {
        if !self.is_padded() {
            return self.x.clone();
        }
        let unit = self.x.shape[4] / self.planes();
        let mut band = Layout::dense(&[&[1], &self.padded()[..], &[unit]].concat());
        if self.planar {
            (band.shape[4], band.strides[4]) = (self.planes(), pitch as isize);
        }
        band
    }

    /// The most elements in each plane of the band for this many rows.
    pub fn band_elements(&self, rows: usize) -> usize {
        let ([_, height, width], [d, h, w]) = (self.padded(), self.window);
        let reach = |axis: WindowAxis| (axis.size - 1) * axis.dilation;
        let [_, lines, line] = self.outputs();
        let steps = (rows - 1).min(lines * line - 1);
        let skip = (h.stride * width).saturating_sub(line * w.stride);
        let corners = steps * w.stride + steps.div_ceil(line).min(lines - 1) * skip;
        let pixels = corners + (reach(d) * height + reach(h)) * width + reach(w) + 1;
        pixels * self.x.shape[4] / self.planes()
    }

    /// The runs of a window of an image that lies like `x`.
    pub fn runs(&self, x: &Layout) -> Runs {
        /// A block of the depth is whole runs, so long ones are cut if they divide evenly.
        const LENGTHS: std::ops::RangeInclusive<usize> = 64..=256;
        let Self { window, channels, .. } = *self;
        let joins = window[2].dilation == 1 && x.strides[3] == channels as isize;
        let (pixels, taken) = match LENGTHS.rev().find(|length| channels.is_multiple_of(*length)) {
            _ if self.planar => (window[2].size, 1),
            Some(length) => (1, length),
            None => (if joins { window[2].size } else { 1 }, channels),
        };
        let counts = [window[0].size, window[1].size, window[2].size / pixels, channels / taken];
        let run = |index: usize| {
            let at =
                |axis: usize| index / counts[axis + 1..].iter().product::<usize>() % counts[axis];
            let displacement @ [d, h, w] = [0, 1, 2].map(|axis| at(axis) * window[axis].dilation);
            let offset = x.position(&[0, d, h, w, at(3) * taken]).wrapping_sub(x.offset);
            Run { displacement, offset: offset as isize }
        };
        Runs { list: (0..counts.iter().product()).map(run).collect(), pixels, channels: taken }
    }

    /// The image as `[1, group, row, depth]`, if the windows are evenly spaced and each is one run.
    pub fn as_matrix(&self) -> Option<Layout> {
        let Self { x, window, groups, .. } = self;
        let runs = self.runs(x);
        let adjacent = |(index, run): (usize, &Run)| run.offset == (index * runs.length()) as isize;
        if self.is_padded() || !runs.list.iter().enumerate().all(adjacent) {
            return None;
        }
        let steps = [1, window[0].stride, window[1].stride, window[2].stride];
        let strides = x.strides.iter().zip(steps).map(|(stride, step)| stride * step as isize);
        let corners =
            Layout { shape: self.output[..4].to_vec(), strides: strides.collect(), offset: 0 };
        let rows = corners.reshaped(&[corners.elements()])?;
        Some(Layout {
            shape: vec![1, *groups, rows.shape[0], runs.list.len() * runs.length()],
            strides: vec![0, self.channels as isize * x.strides[4], rows.strides[0], 1],
            offset: 0,
        })
    }
}
