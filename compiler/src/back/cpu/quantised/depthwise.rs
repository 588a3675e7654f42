//! Depthwise convolutions on codes, and the sums of pools.

use hardwire_kernels::cpu::family;
use hardwire_kernels::params::{self, CodeDepthwise, Ring};

use super::epilogue::{Epilogue, Frame, Seed, stored};
use super::windows::{Windows, make_readable};
use super::{Kernels, Taken};
use crate::Result;
use crate::back::cpu::encode::Encoder;
use crate::back::cpu::fit::{Fitted, Selector};
use crate::back::cpu::machine::Tile;
use crate::back::cpu::sliding::{encode_window, is_depthwise};
use crate::ir::{DType, Tensor};
use crate::schedule::{Kind, Rewriter, Task};

pub(super) fn suits(task: &Task) -> bool {
    is_depthwise(task)
        && matches!(task.zeros, Some([_, 0]))
        && task.inputs[1].as_constant().is_some_and(|weights| weights.dtype() == DType::I8)
}

pub(super) fn fit(
    selector: &Selector<'_>,
    kernels: Kernels,
    task: &mut Task,
    rewriter: &mut Rewriter<'_>,
) -> Result<Taken> {
    /// The interleaved inputs of a block stay in the first-level cache.
    const BLOCK_BYTES: usize = 16 << 10;
    let Kind::Conv { window: [deep, high, wide], groups: channels } = task.kind else {
        unreachable!("it is a convolution");
    };
    let original = task.clone();
    make_readable(task, kernels.code, !kernels.is_scalar, rewriter);
    let (pixels, width) = (task.output.layout.elements() / channels, task.output.layout.shape[3]);
    let (lines, frame) =
        (deep.size * high.size, Frame { shape: [1, pixels, channels], grouped: false });
    let (epilogue, after) =
        Epilogue::take(task, &Seed::sums(lines * wide.size), (kernels, frame), rewriter);
    let groups = lines.div_ceil(kernels.dots.group);
    let each_vector = (groups * (wide.size + 3) + epilogue.instructions()) as f64 / 2.0;
    let cycles = each_vector * (pixels * channels.div_ceil(kernels.lanes)) as f64;
    let (choice, parts) = selector.split(&original, pixels / width, cycles)?;

    let family = epilogue.family([family::code_depthwise, family::code_depthwise_with_floats]);
    let work = |[rows, vectors]: [usize; 2]| {
        width.div_ceil(rows.max(1))
            * channels.div_ceil(vectors.max(1) * kernels.lanes)
            * (rows * vectors + rows + 4)
    };
    let window = encode_window(&[deep, high, wide]);
    // A ring's tiles would waste most of a narrower image.
    let suits_ring = width >= 3 && Ring::suits(&window, task.inputs[0].shape()[1]);
    let rings = family::code_depthwise_ring.all(kernels.dots).filter(|_| suits_ring);
    let ring = rings.min_by_key(|it| work(it.sizes));
    let has_ring = ring.is_some();
    let kernel = ring.or_else(|| family.all(kernels.dots).min_by_key(|it| work(it.sizes)));
    let kernel = kernel.expect("each set has one");
    let tile: Option<Tile> = (!kernels.is_scalar).then_some(kernel.sizes.into());
    let (pixel_block, scratch) = match tile {
        None => (0, None),
        Some((rows, _)) if has_ring => {
            let blocks = (width * (high.reach() + 1) * Ring::PIXEL).div_ceil(BLOCK_BYTES);
            let block = width.div_ceil(blocks).next_multiple_of(rows).max(2 * rows).min(width);
            let shape = [parts, Ring::new(&window[2], block, rows).bytes(&window[1])];
            rewriter.scratch(task, shape[0] * shape[1]);
            (block, Some(shape))
        }
        Some((rows, _)) => {
            let pixel_bytes = 4 * channels * groups;
            let blocks = (width * wide.stride * pixel_bytes).div_ceil(BLOCK_BYTES);
            let block = width.div_ceil(blocks).next_multiple_of(rows).min(width);
            let bytes =
                ((block - 1) * wide.stride + wide.reach()) * pixel_bytes + CodeDepthwise::OVERRUN;
            let shape = [parts, bytes.next_multiple_of(64)];
            rewriter.scratch(task, shape[0] * shape[1]);
            (block, Some(shape))
        }
    };
    let left = Windows::of(task).ungrouped();
    let fitted = Fitted::new(&original, kernel, (choice, parts), move |task, encoder| {
        let [zero, _] = task.zeros.expect("it is quantised");
        let filter = task.inputs[1].as_constant().expect("it suits");
        let uniform = filter.as_splat().is_some() && !has_ring;
        // A ring pairs up the taps along a line, where the other kernels group the lines.
        let order = if has_ring { [0, 2, 1] } else { [0, 1, 2] };
        let filter = filter.reshaped(&[channels, lines, wide.size]).transposed(&order);
        let weights = match tile {
            Some((_, vectors)) => panels(
                (&filter, uniform),
                zero,
                kernels.dots.group,
                vectors * kernels.lanes,
                encoder,
            ),
            None => tap_major(&filter, encoder),
        };
        CodeDepthwise {
            left: left.encode(encoder),
            weights,
            uniform: uniform.into(),
            zero: zero as isize,
            scratch: scratch
                .map_or_else(params::View::none, |shape| encoder.scratch(task, DType::U8, shape)),
            pixel_block,
            rescaling: epilogue.encode(&task.output, encoder),
        }
    });
    Ok((fitted, after))
}

/// `[channel, line, tap]` as `[tap, channel]`.
fn tap_major(filter: &Tensor, encoder: &mut Encoder<'_>) -> params::View<2> {
    let (channels, taps) = (filter.shape()[0], filter.shape()[1] * filter.shape()[2]);
    let (kept, stride) = match filter.as_splat() {
        Some(_) => (filter.narrowed(1, 0..1).narrowed(2, 0..1), 0),
        None => (filter.clone(), channels as isize),
    };
    stored(
        &kept.transposed(&[1, 2, 0]).to_bytes(),
        DType::I8,
        [taps, channels],
        [stride, 1],
        encoder,
    )
}

/// Packs `[channel, line, tap]`. A filter that is `uniform` is stored for one tap of one panel.
fn panels(
    (filter, uniform): (&Tensor, bool),
    zero: i32,
    group: usize,
    width: usize,
    encoder: &mut Encoder<'_>,
) -> params::View<2> {
    let &[channels, lines, taps] = filter.shape() else { unreachable!("it has three dimensions") };
    let lane = |weight: &dyn Fn(usize) -> i8| match group {
        2 => [weight(0), weight(0) >> 7, weight(1), weight(1) >> 7].map(|byte| byte as u8),
        _ => [0, 1, 2, 3].map(|at| weight(at) as u8),
    };
    let (groups, count) = (lines.div_ceil(group), channels.div_ceil(width));
    if let Some(weight) = filter.as_splat().filter(|_| uniform).map(|weight| weight.to_i64() as i8)
    {
        let start = (-zero * i32::from(weight)).wrapping_mul((groups * group * taps) as i32);
        let panel = [start.to_le_bytes().repeat(width), lane(&|_| weight).repeat(width)].concat();
        return stored(&panel, DType::U8, [count, panel.len()], [0, 1], encoder);
    }
    let (codes, mut bytes) = (filter.to_bytes(), Vec::new());
    let weight = |channel: usize, line: usize, tap: usize| match channel < channels && line < lines
    {
        true => codes[(channel * lines + line) * taps + tap] as i8,
        false => 0,
    };
    for panel in (0..count).map(|index| index * width..(index + 1) * width) {
        for channel in panel.clone() {
            let sum: i32 =
                (0..lines * taps).map(|at| i32::from(weight(channel, at / taps, at % taps))).sum();
            bytes.extend(sum.wrapping_mul(-zero).to_le_bytes());
        }
        for (first, tap) in (0..groups * taps).map(|at| (at / taps * group, at % taps)) {
            bytes.extend(
                panel.clone().flat_map(|channel| lane(&|at| weight(channel, first + at, tap))),
            );
        }
    }
    let length = bytes.len() / count;
    stored(&bytes, DType::U8, [count, length], [length as isize, 1], encoder)
}
