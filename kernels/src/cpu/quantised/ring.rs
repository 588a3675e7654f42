//! Depthwise convolutions on AVX2's products of 16-bit pairs.
//!
//! A strip of 32 channels goes down the image. Each line of it is widened once, into a ring where a
//! lane holds a pixel beside its neighbour. A panel has 16 channels: the sum that each starts from,
//! and then `[pair of taps, line, channel]` in lanes.

use core::arch::x86_64::*;
use core::ops::Range;

use super::lanes::avx2::{Ymm, pinned};
use super::lanes::read_few;
use super::writer::{self, STRIP, Writer};
use super::{Context, Lanes};
use crate::cpu::context::{blocks, segments};
use crate::params::{CodeDepthwise, Ring, Windows};

/// The channels of a panel.
const PANEL: usize = 16;

/// One pixel of a strip.
type Pixel = [Ymm; STRIP];

/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn depthwise<const PIXELS: usize>(context: &Context<'_>, layer: &CodeDepthwise) {
    /// A band of the input stays in the second-level cache for all its strips.
    const BAND_BYTES: usize = 96 << 10;
    let CodeDepthwise { left: Windows { x, window: [_, high, _], outputs }, rescaling, .. } = layer;
    let (channels, [_, height, width]) = (x.shape[5], *outputs);
    let band = (BAND_BYTES / (high.stride * x.shape[4] * channels)).max(4 * high.extent());
    for (image, lines) in segments(context.share(x.shape[1] * height), height) {
        for lines in blocks(lines, band) {
            // SAFETY: these lines are this part's share, and the loops write all of them.
            unsafe {
                for pixels in blocks(0..width, layer.pixel_block) {
                    for strip in blocks(0..channels, 2 * PANEL) {
                        descend::<PIXELS>(context, layer, image, [&lines, &pixels, &strip]);
                    }
                }
                let corner = [0, (image * height + lines.start) * width, 0];
                writer::look_up::<Ymm>(context, rescaling, corner, [lines.len() * width, channels]);
            }
        }
    }
}

/// Writes a strip of some pixels of some lines.
///
/// # Safety
/// The layer passed `CodeDepthwise::check_ring`. They are this part's, and at most a `pixel_block`.
#[inline(always)]
unsafe fn descend<const PIXELS: usize>(
    context: &Context<'_>,
    layer: &CodeDepthwise,
    image: usize,
    [lines, pixels, strip]: [&Range<usize>; 3],
) {
    let CodeDepthwise { left: Windows { x, window: [_, high, wide], outputs }, .. } = layer;
    let ring = Ring::new(wide, layer.pixel_block, PIXELS);
    let sums = context.element(&layer.scratch, [context.part]).cast::<Pixel>();
    let slots = sums.wrapping_add(ring.sums);
    let first = (image * outputs[1] + lines.start) * outputs[2] + pixels.start;
    let writer = Writer::<Ymm>::new(context, &layer.rescaling, [0, first, strip.start]);
    let source = Source {
        stride: x.strides[4],
        width: x.shape[4],
        corner: wide.corner(pixels.start),
        step: wide.stride,
        gap: wide.dilation,
        count: pixels.len() + ring.reach,
        panels: strip.len().div_ceil(PANEL),
        end: context.element(x, x.shape.map(|size| size - 1)).addr() + 1,
        zero: layer.zero as u8,
    };
    let (mut taps, extent) = ([slots.cast_const(); Ring::MOST_TAPS], high.extent());
    // The ring has `filled` lines of this window, from the slot `top` on.
    let (mut top, mut filled, mut pending) = (0, 0, 0);
    let wrap = |slot: usize| if slot < extent { slot } else { slot - extent };
    for line in lines.clone() {
        // SAFETY: the rule gives the ring its slots, each with room for a block and its reach, and
        // the weights a panel of `taps` for these channels. `pending` stays below `Ring::PENDING`.
        unsafe {
            for at in filled..extent {
                let h = (high.corner(line) + at as isize) as usize;
                let from = (h < x.shape[3])
                    .then(|| context.element(x, [0, image, 0, h, 0, strip.start]).cast_const());
                source.widen(from, slots.add(wrap(top + at) * ring.slot));
            }
            let mut count = 0;
            for pair in 0..wide.size.div_ceil(2) {
                for at in 0..high.size {
                    let slot = slots.add(wrap(top + at * high.dilation) * ring.slot);
                    *taps.get_unchecked_mut(count) = slot.add(pair * ring.pitch);
                    count += 1;
                }
            }
            for half in 0..source.panels {
                let panel = context.element(&layer.weights, [strip.start / PANEL + half]);
                let taps = taps.get_unchecked(..count);
                convolve::<PIXELS>(taps, panel.cast(), half, (sums.add(pending), pixels.len()));
            }
            pending += pixels.len();
            // Only whole lines follow one another in the output.
            if pixels.len() < outputs[2] || pending >= Ring::PENDING || line + 1 == lines.end {
                let end = (line - lines.start) * outputs[2] + pixels.len();
                writer.write_strip(sums, end - pending, pending);
                pending = 0;
            }
        }
        filled = extent.saturating_sub(high.stride);
        top = wrap(top + extent - filled);
    }
}

/// How to read a strip of any line.
struct Source {
    /// Bytes from one pixel to the next.
    stride: isize,
    width: usize,
    /// The first pixel, the distance to each next one, and that to its neighbour.
    corner: isize,
    step: usize,
    gap: usize,
    count: usize,
    panels: usize,
    /// The address where the input ends.
    end: usize,
    zero: u8,
}

impl Source {
    /// Fills a slot from a line, or else with padding.
    ///
    /// # Safety
    /// The line has this strip, and the slot room for `count` pixels.
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn widen(&self, line: Option<*const u8>, slot: *mut Pixel) {
        let Self { stride, width, corner, step, gap, count, panels, end, zero } = *self;
        // SAFETY: a pixel is read only if it is inside the line, and whole only if that stops by `end`.
        unsafe {
            let zero = _mm256_set1_epi8(zero as i8);
            let Some(line) = line else {
                let padding = Ymm(_mm256_srli_epi16::<8>(zero));
                return (0..count).for_each(|at| slot.add(at).write_unaligned([padding; STRIP]));
            };
            let spread = _mm256_setr_epi16(
                -256, -255, -254, -253, -252, -251, -250, -249, -248, -247, -246, -245, -244, -243,
                -242, -241,
            );
            macro_rules! store {
                ($at:expr, $half:expr, $own:expr, $next:expr) => {{
                    let (own, next) = ($own, $next);
                    let low = _mm256_shuffle_epi8(_mm256_unpacklo_epi8(own, next), spread);
                    let high = _mm256_shuffle_epi8(_mm256_unpackhi_epi8(own, next), spread);
                    slot.add($at).cast::<[__m256i; 2]>().add($half).write_unaligned([low, high]);
                }};
            }
            macro_rules! load {
                ($from:expr) => {
                    _mm256_broadcastsi128_si256(_mm_loadu_si128($from.cast()))
                };
            }
            let pixel = |at: usize| corner + (at * step) as isize;
            // The step is 1 or 2.
            let below = |limit: isize| {
                ((limit - corner + step as isize - 1).max(0) as usize >> (step - 1)).min(count)
            };
            let last = line.wrapping_offset((width - 1) as isize * stride);
            let readable = if last.addr() + panels * PANEL <= end { width } else { 0 };
            let whole = below(0)..below(readable as isize - gap as isize).max(below(0));
            let (start, next) = (line.wrapping_offset(pixel(whole.start) * stride), gap as isize);
            for half in 0..panels {
                let mut from = start.wrapping_add(half * PANEL);
                for at in whole.clone() {
                    store!(at, half, load!(from), load!(from.offset(next * stride)));
                    from = from.wrapping_offset(step as isize * stride);
                }
            }
            for edge in [0..whole.start, whole.end..count] {
                for at in edge {
                    for half in 0..panels {
                        let mut pair = [zero; 2];
                        for (codes, pixel) in pair.iter_mut().zip([pixel(at), pixel(at) + next]) {
                            if (pixel as usize) < width {
                                let from = line.offset(pixel * stride).add(half * PANEL);
                                *codes = match end - from.addr() {
                                    PANEL.. => load!(from),
                                    left => load!(read_few::<PANEL>(from, left).as_ptr()),
                                };
                            }
                        }
                        store!(at, half, pair[0], pair[1]);
                    }
                }
            }
        }
    }
}

/// Writes one half of the sums of `count` pixels, and of those that fill the last tile.
///
/// # Safety
/// Each tap and the sums have those pixels, and the panel has weights for each tap.
#[cfg_attr(not(unoptimised), inline(always))]
unsafe fn convolve<const PIXELS: usize>(
    taps: &[*const Pixel],
    panel: *const [Ymm; 2],
    half: usize,
    (sums, count): (*mut Pixel, usize),
) {
    for first in (0..count.div_ceil(PIXELS)).map(|tile| tile * PIXELS) {
        // SAFETY: it touches what the contract names.
        unsafe {
            let mut tile = [panel.read_unaligned(); PIXELS];
            for (index, tap) in taps.iter().enumerate() {
                let from = tap.add(first).cast::<Ymm>().add(2 * half);
                for at in 0..2 {
                    let weights = panel.add(1 + index).cast::<Ymm>().add(at).read_unaligned();
                    for (pixel, sums) in tile.iter_mut().enumerate() {
                        let codes = from.add(pixel * STRIP + at).read_unaligned();
                        sums[at] = Ymm(pinned(sums[at].dot(codes, weights).0));
                    }
                }
            }
            for (pixel, [low, high]) in tile.iter().enumerate() {
                let to = sums.add(first + pixel).cast::<Ymm>().add(2 * half);
                low.store(to.cast());
                high.store(to.add(1).cast());
            }
        }
    }
}
