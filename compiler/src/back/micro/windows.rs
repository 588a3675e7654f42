//! Where the windows of a convolution or a pool lie in a dense input.

use std::ops::Range;

use crate::ir::{DType, WindowAxis};

/// The way down an image, or across it.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub window: WindowAxis,
    /// The inputs along it.
    pub size: usize,
    pub outputs: usize,
    /// The bytes between neighbours.
    pub pitch: usize,
}

impl Axis {
    /// The bytes between the corners of two windows.
    pub fn step(&self) -> isize {
        (self.window.stride * self.pitch) as isize
    }

    pub fn tap_step(&self) -> isize {
        (self.window.dilation * self.pitch) as isize
    }

    /// Whether any tap falls outside the input.
    pub fn is_padded(&self) -> bool {
        self.corner(0) < 0
            || self.corner(self.outputs - 1) as usize + self.window.reach() > self.size
    }

    /// The input of an output's first tap.
    pub fn corner(&self, output: usize) -> isize {
        (output * self.window.stride) as isize - self.window.before as isize
    }

    /// The inputs between an output's first tap and its last.
    pub fn inputs(&self, output: usize) -> Range<usize> {
        let inside = |at: isize| at.clamp(0, self.size as isize) as usize;
        inside(self.corner(output))..inside(self.corner(output) + self.window.reach() as isize)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Windows {
    pub axes: [Axis; 2],
    /// The adjacent elements of each tap.
    pub channels: usize,
    pub dtype: DType,
}

impl Windows {
    /// Of an image with this many channels in all, of which a tap has one group's.
    pub fn set_channels(&mut self, all: usize, groups: usize) {
        self.channels = all / groups;
        self.axes[1].pitch = all * self.dtype.size();
        self.axes[0].pitch = self.axes[1].pitch * self.axes[1].size;
    }

    pub fn taps(&self) -> usize {
        self.axes[0].window.size * self.axes[1].window.size
    }

    /// The windows of one image.
    pub fn pixels(&self) -> usize {
        self.axes[0].outputs * self.axes[1].outputs
    }

    pub fn image_bytes(&self) -> usize {
        self.axes[0].size * self.axes[0].pitch
    }

    pub fn is_padded(&self) -> bool {
        self.axes.iter().any(Axis::is_padded)
    }

    /// The room for the offset of each tap, which one tap that is always there does without.
    pub fn table_bytes(&self) -> usize {
        if self.taps() > 1 || self.is_padded() { 4 * self.taps() } else { 0 }
    }

    /// What a tap in the padding reads, if there is any.
    pub fn padding(&self, zero: i32, overrun: usize) -> Vec<u8> {
        let count = if self.is_padded() { self.channels + overrun } else { 0 };
        zero.to_le_bytes()[..self.dtype.size()].repeat(count)
    }

    /// The same windows, with the taps that always lie side by side taken as one.
    pub fn joined(mut self) -> Self {
        for axis in self.axes.iter_mut().rev() {
            if axis.is_padded() || axis.tap_step() as usize != self.channels * self.dtype.size() {
                break;
            }
            self.channels *= std::mem::replace(&mut axis.window.size, 1);
        }
        self
    }
}
