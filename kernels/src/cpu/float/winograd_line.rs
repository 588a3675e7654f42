//! Convolutions along one axis by Winograd's minimal filtering, as in networks for sound.
//!
//! Four outputs of five taps take 8 multiplications for each pair of channels instead of 20. As in
//! two dimensions, each point has a plane, whose product overwrites the plane before it. With an
//! odd number of points, the one at infinity is left out: its weights would be zeros.

use core::ops::Range;

use super::finish::Writer;
use super::tile::{self, Left, Panel};
use super::transforms::{transform_inputs, transform_outputs};
use super::{Context, FlushDenormals, Held, Vector, each_vector, load_up_to, math};
use crate::cpu::context::{blocks, segments};
use crate::params::WinogradLine;

const TILE: usize = WinogradLine::TILE;
/// The rows of a product between two fetches: whole register tiles on every target.
const PIECE: usize = 24;

/// Some groups of tiles of one line. The transforms have `N` points.
struct Block<'a> {
    context: &'a Context<'a>,
    conv: &'a WinogradLine,
    line: usize,
    groups: Range<usize>,
    columns: Range<usize>,
}

/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn winograd_line<V: Vector>(context: &Context<'_>, conv: &WinogradLine) {
    let _flush = FlushDenormals::new();
    let [points, panels, _, width] = conv.weights.shape;
    let count = conv.outputs.div_ceil(TILE * conv.window.dilation);
    let [share, panels] = context.grid_share([conv.x.shape[0] * count, panels], conv.column_parts);
    let columns = panels.start * width..conv.finish.output.shape[1].min(panels.end * width);
    for (line, groups) in segments(share, count) {
        for groups in blocks(groups, conv.group_block) {
            let block = Block { context, conv, line, groups, columns: columns.clone() };
            // SAFETY: these are at most `group_block` groups, of this part's share.
            unsafe {
                if block.is_masked() {
                    block.clear();
                } else {
                    if points <= 6 {
                        block.spread::<V, 6>()
                    } else {
                        block.spread::<V, 8>()
                    }
                    block.multiply::<V>(panels.clone());
                }
                if points <= 6 { block.collect::<V, 6>() } else { block.collect::<V, 8>() }
            }
        }
    }
}

impl Block<'_> {
    #[inline(always)]
    fn segments(&self) -> usize {
        WinogradLine::cut(self.conv.window.size)[0]
    }

    /// The first output of each tile of these groups.
    #[inline(always)]
    fn tiles(&self, groups: Range<usize>) -> impl Iterator<Item = usize> {
        let dilation = self.conv.window.dilation;
        groups.flat_map(move |group| TILE * group * dilation..(TILE * group + 1) * dilation)
    }

    /// The outputs of the block.
    #[inline(always)]
    fn outputs(&self) -> Range<usize> {
        let start = |group: usize| self.conv.outputs.min(TILE * group * self.conv.window.dilation);
        start(self.groups.start)..start(self.groups.end)
    }

    /// The pixel that this tap of an output reads, or null in the padding and under the mask.
    #[inline(always)]
    fn pixel(&self, output: usize, tap: usize) -> *const f32 {
        let (context, WinogradLine { x, mask, window, .. }) = (self.context, self.conv);
        let at = (output + tap * window.dilation).wrapping_sub(window.before);
        let flag = context
            .pointer::<u8>(mask.address)
            .wrapping_offset(mask.position([self.line, at.min(x.shape[1])]));
        // SAFETY: `WinogradLine::check` gives a mask a byte for each pixel.
        let counts = at < x.shape[1] && (mask.is_none() || unsafe { *flag } != 0);
        if counts { context.floats(x, [self.line, at]) } else { core::ptr::null() }
    }

    /// Whether it reads only zeros, as it does past the end of a sequence that was padded.
    #[inline(always)]
    fn is_masked(&self) -> bool {
        let Range { start, end } = self.outputs();
        (start..end + self.conv.window.extent() - 1).all(|at| self.pixel(at, 0).is_null())
    }

    /// Makes each product zero.
    ///
    /// # Safety
    /// The block has at most `group_block` groups.
    #[inline(always)]
    unsafe fn clear(&self) {
        let WinogradLine { weights, window, row_stride, .. } = self.conv;
        for point in 0..weights.shape[0] {
            // SAFETY: `WinogradLine::check` gives each plane a row for each tile.
            unsafe {
                self.plane(point).write_bytes(0, self.groups.len() * window.dilation * row_stride)
            }
        }
    }

    /// Asks for the memory of these outputs and their residuals, and for the next block's inputs
    /// at the same places. The transforms have too little arithmetic to hide that wait.
    #[inline(always)]
    fn fetch<V: Vector>(&self, outputs: Range<usize>) {
        const LINE: usize = 16;
        let (context, WinogradLine { x, window, finish, .. }) = (self.context, self.conv);
        let ahead = (self.groups.len() + self.segments()) * TILE * window.dilation;
        for output in outputs {
            let (row, input) = (
                self.line * self.conv.outputs + output,
                (output + ahead).saturating_sub(window.before),
            );
            for channel in (0..x.shape[2]).step_by(LINE) {
                V::prefetch(context.floats(x, [self.line, input.min(x.shape[1] - 1), channel]));
            }
            for column in self.columns.clone().step_by(LINE) {
                V::prefetch(context.floats(&finish.output, [row, column]));
                if !finish.residual.is_none() {
                    V::prefetch(context.floats(&finish.residual, [row, column]));
                }
            }
        }
    }

    #[inline(always)]
    fn plane(&self, index: usize) -> *mut f32 {
        self.context.floats(&self.conv.scratch, [self.context.part, index])
    }

    /// Transforms the inputs of the block, and of the groups that its later segments read, into
    /// planes 1 and up.
    ///
    /// # Safety
    /// The block has at most `group_block` groups.
    #[inline(always)]
    unsafe fn spread<V: Vector, const N: usize>(&self) {
        V::outline(
            #[inline(always)]
            move || {
                let WinogradLine { x, scratch, row_stride, weights, .. } = self.conv;
                let (mut row, plane) = (self.plane(1), scratch.strides[1]);
                let (leaks, slope) =
                    (self.conv.slope.get() != 1.0, V::splat(self.conv.slope.get()));
                let (channels, is_odd) = (x.shape[2], weights.shape[0] < N);
                for first in self.tiles(self.groups.start..self.groups.end + self.segments() - 1) {
                    let pixels: [_; N] = core::array::from_fn(|tap| self.pixel(first, tap));
                    macro_rules! spread {
                        ($is_inside:expr) => {
                            each_vector!(channels, |at, lanes| {
                                let mut inputs = [V::splat(0.0); N];
                                for (input, pixel) in inputs.iter_mut().zip(pixels) {
                                    if $is_inside || !pixel.is_null() {
                                        // SAFETY: it is a pixel of `x`, with adjacent channels.
                                        *input = unsafe { load_up_to(pixel.add(at), lanes) };
                                    }
                                }
                                if leaks {
                                    for input in &mut inputs {
                                        *input =
                                            input.if_less(V::splat(0.0), input.mul(slope), *input);
                                    }
                                }
                                for (index, point) in transform_inputs(inputs).iter().enumerate() {
                                    if index + 1 < N || !is_odd {
                                        // SAFETY: `WinogradLine::check` gives each plane a row of
                                        // whole vectors for each of these tiles.
                                        unsafe {
                                            point.store(row.add(at).offset(index as isize * plane))
                                        }
                                    }
                                }
                            })
                        };
                    }
                    if pixels.iter().any(|pixel| pixel.is_null()) {
                        spread!(false)
                    } else {
                        spread!(true)
                    }
                    row = row.wrapping_add(*row_stride);
                }
            },
        );
    }

    /// # Safety
    /// The block's inputs are spread, and these panels hold its columns.
    #[inline(always)]
    unsafe fn multiply<V: Vector>(&self, panels: Range<usize>) {
        let WinogradLine { x, window, weights, row_stride, .. } = self.conv;
        let ([points, _, _, width], stride) = (weights.shape, *row_stride as isize);
        let runs: [isize; WinogradLine::MOST_SEGMENTS] =
            core::array::from_fn(|segment| (segment * window.dilation) as isize * stride);
        let (rows, runs) = (self.groups.len() * window.dilation, &runs[..self.segments()]);
        let (pieces, mut unfetched) = ((rows / PIECE).max(1), self.outputs());
        let each = unfetched.len().div_ceil(points * panels.len().max(1) * pieces);
        for point in 0..points {
            for index in panels.clone() {
                let used =
                    tile::row_length::<V>(width.min(self.columns.end - index * width), width);
                let b = self.context.floats(weights, [point, index]);
                let next = match index + 1 < panels.end {
                    true => self.context.floats(weights, [point, index + 1]),
                    false => self.context.floats(weights, [(point + 1) % points, panels.start]),
                };
                for piece in 0..pieces {
                    let fetched = unfetched.start..unfetched.end.min(unfetched.start + each);
                    unfetched.start = fetched.end;
                    self.fetch::<V>(fetched);
                    let rows = if piece + 1 < pieces { PIECE } else { rows - piece * PIECE };
                    let [c, a] = [point, point + 1]
                        .map(|at| self.plane(at).wrapping_add(piece * PIECE * row_stride));
                    let a = Left { runs, ..Left::matrix(a, stride, x.shape[2]) };
                    let c = (c.wrapping_add((index - panels.start) * width), stride);
                    // SAFETY: `WinogradLine::check` gives each point whole panels with a run for each
                    // segment, and a `row_stride` that holds the channels and this part's panels.
                    unsafe {
                        tile::multiply::<V>(&mut Panel {
                            next,
                            ..Panel::plain(a, b, c, [rows, used])
                        })
                    }
                }
            }
        }
    }

    /// Transforms the products in planes 0 and up into the block's outputs.
    ///
    /// # Safety
    /// [`Self::multiply`] has made those products, and this part writes those outputs.
    #[inline(always)]
    unsafe fn collect<V: Vector, const N: usize>(&self) {
        V::outline(
            #[inline(always)]
            move || {
                let WinogradLine { window, weights, finish, scratch, row_stride, .. } = self.conv;
                let (writer, outputs) =
                    (Writer::<V>::new(self.context, finish, Held::NEITHER), self.conv.outputs);
                let (mut row, plane, dilation) =
                    (self.plane(0), scratch.strides[1], window.dilation);
                let (above, is_odd, columns) =
                    (self.line * outputs, weights.shape[0] < N, self.columns.clone());
                // SAFETY: `multiply` wrote these columns of each plane in whole vectors, and only
                // outputs that the line has are written.
                unsafe {
                    for first in self.tiles(self.groups.clone()) {
                        each_vector!(columns.len(), |at, lanes| {
                            let mut points = [V::splat(0.0); N];
                            for (index, point) in points.iter_mut().enumerate() {
                                if index + 1 < N || !is_odd {
                                    *point = V::load(row.add(at).offset(index as isize * plane));
                                }
                            }
                            let (mut sums, column) =
                                (transform_outputs(points), columns.start + at);
                            // Every point reaches the first output or the last.
                            if !math::sum(sums[0].add(sums[TILE - 1])).is_finite() {
                                sums = self.sum_directly::<V, N>(first, column);
                            }
                            let bias = writer.bias(column);
                            for (index, sum) in sums.into_iter().enumerate() {
                                let output = first + index * dilation;
                                if output < outputs {
                                    writer.write(sum.add(bias), [above + output, column], lanes);
                                }
                            }
                        });
                        row = row.wrapping_add(*row_stride);
                    }
                    let Range { start, end } = self.outputs();
                    writer.complete(above + start..above + end, columns);
                }
            },
        );
    }

    /// A tile's sums by their definition. The transforms would spread a NaN to other outputs, and
    /// turn infinity into NaN.
    ///
    /// # Safety
    /// The block has that column, which starts a vector.
    #[inline(always)]
    unsafe fn sum_directly<V: Vector, const N: usize>(
        &self,
        first: usize,
        column: usize,
    ) -> [V; TILE] {
        V::outline(
            #[inline(always)]
            move || {
                let WinogradLine { x, window, weights, .. } = self.conv;
                let (width, channels, zero) = (weights.shape[3], x.shape[2], V::splat(0.0));
                let used = tile::row_length::<V>(
                    width.min(self.columns.end - column / width * width),
                    width,
                );
                let mut sums = [zero; TILE];
                for tap in 0..window.size {
                    // A tap is what the first output makes of an impulse, without the last point.
                    let (segment, mut impulse) = ((tap / TILE).min(self.segments() - 1), [zero; N]);
                    impulse[tap - segment * TILE] = V::splat(1.0);
                    let shares = transform_inputs(impulse);
                    for channel in 0..channels {
                        let (at, mut weight) =
                            ((segment * channels + channel) * used + column % width, zero);
                        for (point, share) in shares[..N - 1].iter().enumerate() {
                            let panel = self.context.floats(weights, [point, column / width]);
                            // SAFETY: `WinogradLine::check` gives each panel a row of whole vectors
                            // for each channel of each segment.
                            weight = unsafe { V::load(panel.add(at)) }.mul_add(*share, weight);
                        }
                        for (index, sum) in sums.iter_mut().enumerate() {
                            let pixel = self.pixel(first, index + tap);
                            if !pixel.is_null() {
                                // SAFETY: it is a pixel of `x`, which has this channel.
                                let x = unsafe { *pixel.add(channel) };
                                let x = if x < 0.0 { x * self.conv.slope.get() } else { x };
                                *sum = V::splat(x).mul_add(weight, *sum);
                            }
                        }
                    }
                }
                sums
            },
        )
    }
}
