//! 3x3 convolutions by Winograd's minimal filtering (Lavin and Gray, 2015).
//!
//! A tile of 2x2 outputs takes 16 multiplications for each pair of channels instead of 36, and one
//! of 4x4 takes 36 instead of 144. The inputs of a block of tiles are transformed into one plane
//! for each point. Each plane's product then overwrites the plane before it.

use core::ops::Range;

use super::finish::Writer;
use super::tile::{self, Left, Panel};
use super::transforms::{all_finite, sums, transform_inputs};
use super::{Context, FlushDenormals, Held, Vector, load_up_to};
use crate::cpu::context::{blocks, unravel};
use crate::params::Winograd;

const LINE: usize = 16;
/// Beyond this many channels of a pixel, the processor fetches ahead by itself.
const FETCHED: usize = 128;

/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn winograd<V: Vector>(context: &Context<'_>, conv: &Winograd) {
    let _flush = FlushDenormals::new();
    let ([height, width], side) = (conv.outputs, conv.side);
    let grid = [conv.x.shape[0], height.div_ceil(side), width.div_ceil(side)];
    let count = [grid.iter().product(), conv.weights.shape[1]];
    let (outputs, panel) = (conv.finish.output.shape[1], conv.weights.shape[3]);
    let pieces = context.grid_pieces((count, conv.column_parts), conv.tile_block, false);
    let each = |[share, panels, _]: [Range<usize>; 3]| {
        blocks(share, conv.tile_block).map(move |block| (block, panels.clone()))
    };
    for (block, panels) in pieces.flat_map(each) {
        let columns = panels.start * panel..outputs.min(panels.end * panel);
        let tiles = block.clone().enumerate().map(|(row, index)| {
            let [image, y, x] = unravel(index, grid);
            Tile { context, conv, row, image, top: y * side, left: x * side }
        });
        // SAFETY: `Winograd::check` gives each plane `tile_block` rows of `row_stride`, and the
        // output a pixel for each of `outputs`. These tiles and panels are this part's share.
        unsafe {
            for tile in tiles.clone() {
                if side == 2 { tile.spread::<V, 4>() } else { tile.spread::<V, 6>() }
            }
            multiply::<V>(context, conv, block.len(), panels.clone());
            let mut following = tiles.clone().skip(1);
            for tile in tiles {
                if context.parts > 1
                    && let Some(next) = following.next()
                {
                    next.claim_outputs::<V>(&columns);
                }
                if side == 2 {
                    tile.collect::<V, 4>(&columns)
                } else {
                    tile.collect::<V, 6>(&columns)
                }
            }
        }
    }
}

/// # Safety
/// The scratch space holds that many transformed tiles.
#[inline(always)]
unsafe fn multiply<V: Vector>(
    context: &Context<'_>,
    conv: &Winograd,
    tiles: usize,
    panels: Range<usize>,
) {
    let Winograd { weights, scratch, row_stride, .. } = conv;
    let ([points, _, depth, width], stride) = (weights.shape, *row_stride as isize);
    let columns = tile::row_length::<V>(conv.finish.output.shape[1], width);
    for point in 0..points {
        let a = Left::matrix(context.floats(scratch, [context.part, point + 1]), stride, depth);
        for index in panels.clone() {
            let c = context.floats(scratch, [context.part, point, (index - panels.start) * width]);
            let b = context.floats(weights, [point, index]);
            let mut panel =
                Panel::plain(a, b, (c, stride), [tiles, width.min(columns - index * width)]);
            panel.next = match index + 1 < panels.end {
                true => context.floats(weights, [point, index + 1]),
                false => context.floats(weights, [(point + 1) % points, panels.start]),
            };
            // SAFETY: `Winograd::check` gives each point whole panels of `depth` rows, and a
            // `row_stride` that holds the depth and this part's panels.
            unsafe { tile::multiply::<V>(&mut panel) }
        }
    }
}

/// One tile, by its row in each plane and its first output. It has `N` by `N` points.
#[derive(Clone, Copy)]
struct Tile<'a> {
    context: &'a Context<'a>,
    conv: &'a Winograd,
    row: usize,
    image: usize,
    top: usize,
    left: usize,
}

impl Tile<'_> {
    #[inline(always)]
    fn in_plane(&self, plane: usize) -> *mut f32 {
        let index = [self.context.part, plane, self.row * self.conv.row_stride];
        self.context.floats(&self.conv.scratch, index)
    }

    /// The pixel of the input at this distance from the tile's corner, or null in the padding.
    #[inline(always)]
    fn pixel(&self, down: usize, across: usize) -> *const f32 {
        let Winograd { x, before, .. } = self.conv;
        let row = (self.top + down).wrapping_sub(before[0]);
        let column = (self.left + across).wrapping_sub(before[1]);
        match row < x.shape[1] && column < x.shape[2] {
            true => self.context.floats(x, [self.image, row, column]),
            false => core::ptr::null(),
        }
    }

    /// Asks other cores to give up their copies of the lines that these outputs will go to.
    #[inline(always)]
    fn claim_outputs<V: Vector>(&self, columns: &Range<usize>) {
        let Winograd { outputs: [height, width], side, finish, .. } = self.conv;
        for down in self.top..*height.min(&(self.top + side)) {
            let start = (self.image * height + down) * width;
            for pixel in start + self.left..start + width.min(&(self.left + side)) {
                for channel in columns.clone().take(FETCHED).step_by(LINE) {
                    V::prefetch_to_write(self.context.floats(&finish.output, [pixel, channel]));
                }
            }
        }
    }

    /// Transforms the tile's inputs into planes 1 and up.
    ///
    /// # Safety
    /// Each row of a plane has room for the channels in whole vectors.
    #[inline(always)]
    unsafe fn spread<V: Vector, const N: usize>(self) {
        V::outline(
            #[inline(always)]
            move || {
                let mut pixels = [[core::ptr::null(); N]; N];
                for (across, column) in pixels.iter_mut().enumerate() {
                    for (down, pixel) in column.iter_mut().enumerate() {
                        *pixel = self.pixel(down, across);
                    }
                }
                let (first, plane) = (self.in_plane(1), self.conv.scratch.strides[1] as usize);
                let mut half = [[V::splat(0.0); N]; N];
                // SAFETY: `pixel` gives only pixels of the input, whose channels are adjacent.
                // `Winograd::check` gives `N * N + 1` planes, with rows of whole vectors.
                unsafe {
                    for at in (0..self.conv.x.shape[3]).step_by(V::LANES) {
                        let lanes = self.conv.x.shape[3] - at;
                        for (across, pixels) in pixels.iter().enumerate() {
                            let mut column = [V::splat(0.0); N];
                            for (value, pixel) in column.iter_mut().zip(pixels) {
                                if !pixel.is_null() {
                                    *value = load_up_to(pixel.add(at), lanes);
                                }
                            }
                            for (row, value) in half.iter_mut().zip(transform_inputs(column)) {
                                row[across] = value;
                            }
                        }
                        let mut to = first.add(at);
                        for row in &half {
                            for point in transform_inputs(*row) {
                                point.store(to);
                                to = to.wrapping_add(plane);
                            }
                        }
                    }
                }
            },
        );
    }

    /// Transforms the products in planes 0 and up into these channels of the tile's outputs.
    ///
    /// # Safety
    /// [`multiply`] has made those products, and this part writes those outputs.
    #[inline(always)]
    unsafe fn collect<V: Vector, const N: usize>(self, columns: &Range<usize>) {
        V::outline(
            #[inline(always)]
            move || {
                let (context, Winograd { outputs, finish, scratch, .. }) =
                    (self.context, self.conv);
                let [height, width] = *outputs;
                let writer = Writer::<V>::new(context, finish, Held::NEITHER);
                let size = [(height - self.top).min(N - 2), (width - self.left).min(N - 2)];
                let corner = (self.image * height + self.top) * width + self.left;
                let (first, plane) = (self.in_plane(0), scratch.strides[1] as usize);
                // SAFETY: `multiply` wrote these columns of each plane in whole vectors, and `size`
                // leaves out the pixels that the output lacks.
                unsafe {
                    for at in (0..columns.len()).step_by(V::LANES) {
                        let (channel, lanes) = (columns.start + at, columns.len() - at);
                        let (mut sums, bias) =
                            (sums::<V, N>(first.add(at), plane), writer.bias(channel));
                        if !all_finite::<V, N>(&sums) {
                            sums = self.sum_directly::<V, N>(channel);
                        }
                        for (down, row) in sums.into_iter().enumerate().take(N - 2) {
                            for (across, sum) in row.into_iter().enumerate().take(N - 2) {
                                if down < size[0] && across < size[1] {
                                    let pixel = corner + down * width + across;
                                    writer.write(sum.add(bias), [pixel, channel], lanes);
                                }
                            }
                        }
                    }
                    for start in (0..size[0]).map(|down| corner + down * width) {
                        writer.complete(start..start + size[1], columns.clone());
                    }
                }
            },
        );
    }

    /// The tile's sums by their definition, with the taps recovered from the transformed weights.
    /// The transforms would spread a NaN to other outputs, and turn infinity into NaN.
    ///
    /// # Safety
    /// The output has that channel, which starts a vector.
    #[inline(always)]
    unsafe fn sum_directly<V: Vector, const N: usize>(self, channel: usize) -> [[V; 4]; 4] {
        V::outline(
            #[inline(always)]
            move || {
                let (weights, zero) = (&self.conv.weights, V::splat(0.0));
                let [_, _, depth, width] = weights.shape;
                let columns = tile::row_length::<V>(self.conv.finish.output.shape[1], width);
                let used = width.min(columns - channel / width * width);
                // Each tap along one axis is a weighted sum of two points.
                let (first, middle) = if N == 4 { (1.0, 1.0) } else { (4.0, -3.0) };
                let recipes =
                    [[(0, first), (0, 0.0)], [(1, middle), (2, -middle)], [(N - 1, 1.0), (0, 0.0)]];
                let mut sums = [[zero; 4]; 4];
                for [input, down, across] in (0..depth * 9).map(|at| unravel(at, [depth, 3, 3])) {
                    let mut weight = zero;
                    for (row, row_factor) in recipes[down] {
                        for (column, factor) in recipes[across] {
                            let panel =
                                self.context.floats(weights, [row * N + column, channel / width]);
                            // SAFETY: `Winograd::check` gives each panel `depth` rows, of whole
                            // vectors.
                            let point =
                                unsafe { V::load(panel.add(input * used + channel % width)) };
                            weight = point.mul_add(V::splat(row_factor * factor), weight);
                        }
                    }
                    for [y, x] in (0..(N - 2) * (N - 2)).map(|at| unravel(at, [N - 2; 2])) {
                        let pixel = self.pixel(y + down, x + across);
                        if !pixel.is_null() {
                            // SAFETY: `pixel` is in the input, which `Winograd::check` gives
                            // `depth` channels.
                            sums[y][x] =
                                V::splat(unsafe { *pixel.add(input) }).mul_add(weight, sums[y][x]);
                        }
                    }
                }
                sums
            },
        )
    }
}
