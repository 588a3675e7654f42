//! The product of `hopper_product.hip`: what it can take, and how its weights are packed.

use hardwire_kernels::hip::{Argument, Sweep, Tiles};

use super::hopper_cost::Tiling;
use super::product::right_factor;
use crate::gpu::fit::has_aligned_rows;
use crate::gpu::instance::{Instance, Kernel};
use crate::gpu::output::Output;
use crate::ir::{DType, Layout, Tensor, WindowAxis};
use crate::plan::Choice;
use crate::schedule::{Kind, Task};

/// The elements of K in one stage.
pub(super) const DEPTH: usize = Tiles::DEPTH as usize;
/// The columns within which the weights are reordered.
pub(super) const BAND: usize = 32;

/// Whether this is a plain `f16` product, or a flat convolution, with constant weights.
pub(in crate::gpu) fn could_take(task: &Task) -> bool {
    /// The limits of the copy engine's fields.
    fn sweeps(axis: &WindowAxis) -> bool {
        axis.stride <= 8 && axis.before.max(axis.after).max(axis.reach()) < 128
    }
    let shape = task.inputs[0].shape();
    let regular = match &task.kind {
        Kind::Conv { window: [deep, high, wide], groups } => {
            let flat = shape[1] == 1 && *deep == WindowAxis::new(1);
            let unfolds = shape[4] < 8 && wide.dilation == 1;
            *groups == 1 && flat && (unfolds || (sweeps(high) && sweeps(wide)))
        }
        _ => shape.len() == 2,
    };
    regular && task.dtype == DType::F16 && task.inputs[1].as_constant().is_some()
}

/// A product that the kernel can run.
pub(super) struct Problem {
    pub m: usize,
    pub n: usize,
    pub channels: usize,
    pub taps: usize,
    /// Whether the rows are windows of an image, and not those of a matrix.
    pub windows: bool,
    /// The left factor: a matrix, or `[n, d, h, w, c]`.
    layout: Layout,
}

impl Problem {
    pub fn of(task: &Task) -> Option<Self> {
        let left = &task.inputs[0];
        let view = left.as_view().filter(|_| could_take(task) && has_aligned_rows(left))?;
        let (&n, &channels) = (task.output.layout.shape.last()?, left.shape().last()?);
        let (m, taps) =
            (task.output.layout.elements() / n, task.inputs[1].ty().elements() / n / channels);
        let matrix = match &task.kind {
            Kind::Conv { window, .. } if *window != [WindowAxis::new(1); 3] => None,
            _ => view.layout.reshaped(&[m, channels]),
        };
        let windows = matrix.is_none();
        Some(Self { m, n, channels, taps, windows, layout: matrix.unwrap_or(view.layout.clone()) })
    }

    /// The stages that the whole of K takes.
    pub fn blocks(&self) -> usize {
        self.taps * self.channels.div_ceil(DEPTH)
    }

    fn tiles(&self, task: &Task, offset: usize, rows: usize) -> Tiles {
        let (mut sizes, mut strides) = ([1; 4], [16; 3]);
        let axes = self.layout.axes().enumerate().filter(|&(axis, _)| !self.windows || axis != 1);
        for (at, (_, (size, stride))) in axes.collect::<Vec<_>>().into_iter().rev().enumerate() {
            sizes[at] = size as u64;
            if at > 0 && size > 1 {
                strides[at - 1] = 2 * stride as u64;
            }
        }
        let window = match task.kind {
            Kind::Conv { window: [_, high, wide], .. } if self.windows => Some(Sweep {
                start: [wide, high].map(|axis| -(axis.before as i32)),
                end: [wide, high].map(|axis| axis.after as i32 + 1 - axis.reach() as i32),
                stride: [wide, high].map(|axis| axis.stride as u32),
            }),
            _ => None,
        };
        Tiles { offset, sizes, strides, rows: rows as u32, window }
    }
}

pub(super) fn instantiate(
    instance: &mut Instance<'_>,
    choice: Choice,
    problem: &Problem,
    tiling: Tiling,
) -> Kernel {
    let task = instance.task;
    let (Argument::Arena(offset), Some(weights)) =
        (instance.place(&task.inputs[0]).address, right_factor(task).as_constant().cloned())
    else {
        unreachable!("the left factor is in a buffer, and the right is constant");
    };
    instance.tiles(problem.tiles(task, offset, tiling.m));
    let weights = instance.weights.add_bytes(&pack(&weights, problem));
    instance.member("const f16* weights;");
    instance.pointer(DType::F16, Argument::Weights(weights));
    let output = Output::new(instance);
    output.add_to(instance);

    let (blocks, [bands, units]) =
        (tiling.blocks(problem, instance.machine), tiling.lookahead(&output));
    instance.sizes(&[("M", problem.m), ("N", problem.n), ("CHANNELS", problem.channels)]);
    instance.settings(&[("TILE_M", tiling.m), ("TILE_N", tiling.n), ("GROUPS", tiling.groups)]);
    instance.settings(&[
        ("K_BLOCKS", problem.blocks()),
        ("SPLIT", tiling.split),
        ("BLOCKS", blocks),
    ]);
    instance.settings(&[("STAGES", tiling.stages), ("BANDS_AHEAD", bands), ("UNITS_AHEAD", units)]);
    instance.flags(&[("CONVOLUTION", problem.windows)]);
    if let Kind::Conv { window, .. } = &task.kind {
        instance.window(window, task.inputs[0].shape());
    }
    Kernel {
        function: "hopper_product",
        files: &["hopper", "hopper_product"],
        choice,
        blocks,
        threads: tiling.threads(),
        cluster: tiling.split,
        shared_bytes: tiling.shared_bytes(),
        resident: tiling.resident,
    }
}

/// `[n, taps.., channels]` as `[blocks][n][64]`, padded with zeros, in the order that `wgmma` reads.
fn pack(weights: &Tensor, problem: &Problem) -> Vec<u8> {
    let (rows, tap_blocks) = (problem.n.next_multiple_of(BAND), problem.channels.div_ceil(DEPTH));
    let (block, last) = (rows * DEPTH, weights.shape().len() - 1);
    let mut plain = vec![0; 2 * problem.blocks() * block];
    for at in 0..tap_blocks {
        let part = weights.narrowed(last, at * DEPTH..problem.channels.min((at + 1) * DEPTH));
        let taps = Layout::dense(&part.shape()[1..last]).strides;
        let taps = taps.iter().map(|stride| stride * (tap_blocks * block) as isize);
        let strides = [DEPTH as isize].into_iter().chain(taps).chain([1]).collect();
        let places = Layout { shape: part.shape().to_vec(), strides, offset: at * block };
        part.copy_into(DType::F16, &mut plain, &places);
    }
    reorder(&plain)
}

/// Moves each column's row to where a thread's sums are adjacent outputs, and swizzles its bytes.
fn reorder(plain: &[u8]) -> Vec<u8> {
    let mut packed = vec![0; plain.len()];
    let (from, to) = (plain.as_chunks::<16>().0, packed.as_chunks_mut::<16>().0);
    let mut at = 0;
    // An iterator would be many times slower in an unoptimised macro.
    while at < from.len() {
        let column = at / 8;
        let row = column & !0b11110 | (column & 0b110) << 2 | (column & 0b11000) >> 2;
        to[row * 8 + ((at ^ row) & 7)] = from[at];
        at += 1;
    }
    packed
}
