//! The geometry of a convolution or a pool.

use crate::Result;
use crate::error::ensure;

/// How a window moves along one spatial dimension.
///
/// Tap `t` of output `o` reads input `o * stride + t * dilation - before`. A tap outside the input
/// contributes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WindowAxis {
    /// The number of taps.
    pub size: usize,
    /// The distance between outputs.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// Padding before the input.
    pub before: usize,
    /// Padding after the input.
    pub after: usize,
}

/// One [`WindowAxis`] for each spatial dimension, outermost first.
pub type Window = Vec<WindowAxis>;

impl WindowAxis {
    /// `size` adjacent taps with a stride of 1 and no padding.
    pub const fn new(size: usize) -> Self {
        Self { size, stride: 1, dilation: 1, before: 0, after: 0 }
    }

    /// The distance from the first tap to the last, plus one.
    pub const fn reach(&self) -> usize {
        (self.size - 1) * self.dilation + 1
    }

    /// Refuses a window that is empty, or so large that arithmetic on it could overflow.
    pub fn check(&self) -> Result<()> {
        let Self { size, stride, dilation, before, after } = *self;
        ensure!(
            size > 0 && stride > 0 && dilation > 0,
            "the kernel ({size}), stride ({stride}) and dilation ({dilation}) must be at least 1"
        );
        let largest = size.max(stride).max(dilation).max(before).max(after);
        ensure!(largest < 1 << 28, "a kernel, stride, dilation or pad of {largest} is too large");
        Ok(())
    }

    /// The number of outputs for an input of this length.
    pub fn outputs(&self, input: usize) -> Result<usize> {
        self.check()?;
        let (padded, reach) = (self.before + input + self.after, self.reach());
        ensure!(padded >= reach, "a window of {reach} does not fit in a padded input of {padded}");
        Ok((padded - reach) / self.stride + 1)
    }

    /// The input that a tap of an output reads, unless it falls in the padding.
    pub fn source(&self, output: usize, tap: usize, input: usize) -> Option<usize> {
        let padded = output * self.stride + tap * self.dilation;
        padded.checked_sub(self.before).filter(|&at| at < input)
    }
}
