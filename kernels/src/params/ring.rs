//! Depthwise convolutions on codes that keep their widened lines in a ring.

use super::codes::{bytes, check_windows, is_code};
use super::*;

/// The scratch space of one part: the sums, and then a slot for each line of a window. Sizes count
/// pixels of [`Self::PIXEL`] bytes.
pub struct Ring {
    pub sums: usize,
    pub slot: usize,
    /// From one pair of taps to the next, and from the first to the last.
    pub pitch: usize,
    pub reach: usize,
}

impl Ring {
    pub const PIXEL: usize = 128;
    /// The most pairs of taps in a window.
    pub const MOST_TAPS: usize = 48;
    /// The sums of whole lines are written once there are this many.
    pub const PENDING: usize = 40;

    /// Whether the kernel takes these windows over an input of this depth.
    pub fn suits([deep, high, wide]: &[Window; 3], depth: usize) -> bool {
        let taps = product([high.size, wide.size.div_ceil(2)]);
        *deep == Window::POINT && depth == 1 && wide.stride <= 2 && taps <= Self::MOST_TAPS
    }

    /// For blocks and tiles of this many pixels.
    #[inline(always)]
    pub fn new(wide: &Window, block: usize, tile: usize) -> Self {
        let pitch = if wide.stride == 1 { 2 * wide.dilation } else { wide.dilation };
        let (block, reach) = (block.next_multiple_of(tile), (wide.size - 1) / 2 * pitch);
        Self { sums: Self::PENDING + block, slot: block + reach, pitch, reach }
    }

    pub fn bytes(&self, high: &Window) -> usize {
        product([Self::PIXEL, self.sums + product([high.extent(), self.slot])])
    }
}

impl CodeDepthwise {
    pub fn check_ring(&self, call: &Call<'_>) -> Verdict {
        let Self { left: left @ Windows { x, window, outputs }, rescaling, .. } = self;
        let ([_, high, wide], [batches, pixels, channels]) = (window, rescaling.output.shape);
        rescaling.check(call)?;
        check_windows(left, [batches, pixels], 1)?;
        require!(batches == 1, channels == x.shape[5], is_code(self.zero), outputs[0] == 1);
        require!(Ring::suits(window, x.shape[2]), (1..=outputs[2]).contains(&self.pixel_block));
        require!(x.strides.iter().all(|&stride| stride >= 0));
        let taps = high.size * wide.size.div_ceil(2);
        require!(bytes(&self.weights, [channels.div_ceil(16), 64 * (1 + taps)]));
        let ring = Ring::new(wide, self.pixel_block, call.sizes[0]);
        require!(bytes(&self.scratch, [call.parts, ring.bytes(high)]));
        Ok(())
    }
}
