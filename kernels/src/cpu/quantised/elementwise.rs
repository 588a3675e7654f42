//! The steps between products: rescaling, max pools, and interleaving a picture's planes.

use super::writer::{self, Writer, each_row};
use super::{Context, Lanes};
use crate::DType;
use crate::cpu::context::{blocks, segments, unravel};
use crate::params::{CodePool, Planes, Quantise, Rescale, Windows};

/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn rescale<V: Lanes, const ROWS: usize, const VECTORS: usize>(
    context: &Context<'_>,
    parameters: &Rescale,
) {
    const BLOCK: usize = 32;
    let Rescale { x, rescaling } = parameters;
    let ([batches, height, width], dtype) = (x.shape, x.dtype.get());
    let stride = x.strides[1] * dtype.size() as isize;
    for (batch, rows) in segments(context.share(batches * height), height) {
        for rows in blocks(rows, BLOCK) {
            for column in (0..width).step_by(VECTORS * V::LANES) {
                let writer = Writer::<V>::new(context, rescaling, [batch, rows.start, column]);
                for first in (0..rows.len()).step_by(ROWS) {
                    let (mut tile, count) =
                        ([[V::splat(0); VECTORS]; ROWS], ROWS.min(rows.len() - first));
                    let start = context.element(x, [batch, rows.start + first, column]);
                    macro_rules! load {
                        (|$from:ident, $at:ident| $load:expr) => {
                            each_row!(tile, start, stride, count, |row, $from| {
                                for ($at, x) in row.iter_mut().enumerate() {
                                    *x = $load;
                                }
                            })
                        };
                    }
                    // SAFETY: `Rescale::check` gives `x` the output's shape and adjacent columns,
                    // and `lanes` ends each load at the last. These rows are this part's share.
                    unsafe {
                        match dtype {
                            DType::F32 => load!(|from, at| {
                                V::load_first(
                                    from.wrapping_add(at * size_of::<V>()),
                                    writer.lanes(at),
                                )
                            }),
                            _ => load!(|from, at| {
                                V::load_codes(from.wrapping_add(at * V::LANES), writer.lanes(at))
                                    .read_as(dtype)
                            }),
                        }
                        if dtype != DType::F32 {
                            tile = writer.ready(tile, first, count);
                        }
                        writer.write(tile, first, count);
                    }
                }
            }
            // SAFETY: the loop above has just written every column of these rows.
            unsafe {
                writer::look_up::<V>(
                    context,
                    rescaling,
                    [batch, rows.start, 0],
                    [rows.len(), width],
                )
            }
        }
    }
}

/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn quantise(context: &Context<'_>, parameters: &Quantise) {
    /// Floats of this size are whole numbers.
    const ROUNDER: f32 = 12_582_912.0;
    let Quantise { x, scale, zero, centre, output } = parameters;
    let [batches, height, width] = x.shape;
    // SAFETY: `Quantise::check` gives each number a float, and both sides these adjacent columns,
    // which are this part's share. A code is clamped before it is converted.
    unsafe {
        let [scale, zero] = [scale, zero].map(|number| *context.floats(number, []));
        let centre = (!centre.is_none()).then(|| *context.floats(centre, []));
        let code = |x: f32| {
            let code = (x / scale + ROUNDER) - ROUNDER + zero;
            // A NaN gives 0.
            let code = if code > 0.0 { code } else { 0.0 };
            (if code < 255.0 { code } else { 255.0 }).to_int_unchecked::<i32>()
        };
        for (row, columns) in segments(context.share(batches * height * width), width) {
            let corner = [row / height, row % height, columns.start];
            let (from, to) = (context.floats(x, corner), context.element(output, corner));
            match centre {
                None => (0..columns.len()).for_each(|at| *to.add(at) = code(*from.add(at)) as u8),
                Some(centre) => (0..columns.len())
                    .for_each(|at| *to.cast::<f32>().add(at) = code(*from.add(at)) as f32 - centre),
            }
        }
    }
}

/// It needs [`CodePool::FEWEST_CHANNELS`], and a tap inside the input for every output.
///
/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn max_pool<V: Lanes, const CHUNK: usize>(context: &Context<'_>, parameters: &CodePool) {
    // SAFETY: `CodePool::check` requires `FEWEST_CHANNELS`, so either arm has its chunk.
    unsafe {
        match parameters.output.shape[1] >= CHUNK {
            true => pool_in_chunks::<V, CHUNK>(context, parameters),
            false => pool_in_chunks::<V, { CodePool::FEWEST_CHANNELS }>(context, parameters),
        }
    }
}

/// # Safety
/// See [`Context`]. There are at least `CHUNK` channels.
#[inline(always)]
unsafe fn pool_in_chunks<V: Lanes, const CHUNK: usize>(
    context: &Context<'_>,
    parameters: &CodePool,
) {
    let CodePool { left: Windows { x, window, outputs }, output } = parameters;
    let ([deep, high, wide], channels) = (window, x.shape[5]);
    let strides = [0, 1, 2].map(|axis| window[axis].dilation as isize * x.strides[axis + 2]);
    for (line, pixels) in segments(context.share(output.shape[0]), outputs[2]) {
        let [image, d, h] = unravel(line, [x.shape[1], outputs[0], outputs[1]]);
        let (planes, lines) = (deep.taps(d, x.shape[2]), high.taps(h, x.shape[3]));
        let corner = context.element(x, [0, image]);
        let corner =
            corner.wrapping_offset(deep.corner(d) * x.strides[2] + high.corner(h) * x.strides[3]);
        for w in pixels {
            let (corner, taps) =
                (corner.wrapping_offset(wide.corner(w) * x.strides[4]), wide.taps(w, x.shape[4]));
            for channel in (0..channels).step_by(CHUNK).map(|channel| channel.min(channels - CHUNK))
            {
                // SAFETY: `CodePool::check` gives each window a tap inside the input, and both
                // sides these adjacent channels. `Window::taps` gives no other tap.
                unsafe {
                    let read = |[d, h, w]: [usize; 3]| {
                        let offset = d as isize * strides[0]
                            + h as isize * strides[1]
                            + w as isize * strides[2];
                        corner.wrapping_offset(offset).add(channel).cast::<[V::Code; CHUNK]>()
                    };
                    let mut greatest = *read([planes.start, lines.start, taps.start]);
                    for d in planes.clone() {
                        for h in lines.clone() {
                            for w in taps.clone() {
                                for (greatest, &code) in greatest.iter_mut().zip(&*read([d, h, w]))
                                {
                                    *greatest = code.max(*greatest);
                                }
                            }
                        }
                    }
                    *context.element(output, [line * outputs[2] + w, channel]).cast() = greatest;
                }
            }
        }
    }
}

/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn planes(context: &Context<'_>, parameters: &Planes) {
    let Planes { x, output } = parameters;
    for (image, pixels) in segments(context.share(x.shape[0] * x.shape[2]), x.shape[2]) {
        // SAFETY: `Planes::check` gives `x` three planes of adjacent bytes, and the output three
        // dense bytes for each pixel. These pixels are this part's share.
        let ([red, green, blue], to) = unsafe {
            let plane = |at| context.element(x, [image, at, pixels.start]);
            let to = context.element(output, [image, pixels.start]).cast::<[u8; 3]>();
            let planes = [0, 1, 2].map(|at| core::slice::from_raw_parts(plane(at), pixels.len()));
            (planes, core::slice::from_raw_parts_mut(to, pixels.len()))
        };
        for (to, ((&red, &green), &blue)) in to.iter_mut().zip(red.iter().zip(green).zip(blue)) {
            *to = [red, green, blue];
        }
    }
}
