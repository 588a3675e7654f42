//! Convolutions along one axis, on transformed tiles.

use hardwire_kernels::params::{Real, WinogradLine};

use super::blocking::Blocking;
use super::encode::{Encoder, Placed};
use super::inlet::Inlet;
use super::panels::Packing;
use super::winograd::{self, combine};
use super::{epilogue, panels, sliding};
use crate::ir::{DType, Layout, Tensor, TensorType, WindowAxis};
use crate::schedule::{Kind, Operand, Rewriter, Task};

const TILE: usize = WinogradLine::TILE;
/// The finite points, in the kernel's order.
const POINTS: [f32; 7] = [0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5];
/// What the kernel's transforms leave for the weights at each of those, with five and with seven.
const FACTORS: [&[f32]; 2] = [
    &[1. / 4., -1. / 6., -1. / 6., 1. / 24., 1. / 24.],
    &[1., -2. / 9., -2. / 9., 1. / 90., 1. / 90., 32. / 45., 32. / 45.],
];

/// How a convolution is cut into tiles.
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub window: WindowAxis,
    pub channels: usize,
    pub segments: usize,
    pub points: usize,
    /// The lines, and the tiles of each.
    pub tiles: [usize; 2],
}

impl Line {
    /// If the method applies to this convolution.
    pub fn of(task: &Task) -> Option<Self> {
        let Kind::Conv { window: [d, h, window], groups: 1 } = task.kind else { return None };
        let (x, output) = (task.inputs[0].shape(), &task.output.layout.shape);
        let [segments, points] = WinogradLine::cut(window.size);
        let applies = [d, h] == [WindowAxis::new(1); 2]
            && x[1..3] == [1, 1]
            && window.size >= 2
            && window.stride == 1
            && segments <= WinogradLine::MOST_SEGMENTS
            && winograd::suits(task, x[4]);
        let tiles = [output[0], output[3].div_ceil(TILE * window.dilation) * window.dilation];
        applies.then_some(Self { window, channels: x[4], segments, points, tiles })
    }

    /// Gives the task its scratch space, and returns what writes its parameters.
    pub fn prepare(
        self,
        task: &mut Task,
        Inlet { mask, slope }: Inlet,
        blocking: Blocking,
        packing: Packing,
        rewriter: &mut Rewriter<'_>,
    ) -> impl FnOnce(&Task, &mut Encoder<'_>) -> WinogradLine + use<> {
        let (Self { window, channels, segments, .. }, column_parts) = (self, blocking.grid[1]);
        let panels = task.inputs[1].shape()[0].div_ceil(packing.whole).div_ceil(column_parts);
        // Odd numbers of cache lines keep the rows, and the planes, in different sets.
        let row_stride = channels.max(panels * packing.whole).next_multiple_of(16) | 16;
        let group_block = blocking.rows.div_ceil(window.dilation);
        let plane = ((group_block + segments - 1) * window.dilation * row_stride) | 16;
        let scratch = [blocking.parts(), WinogradLine::PLANES, plane];
        rewriter.scratch(task, 4 * scratch.iter().product::<usize>());
        // As an input, it stays alive until this task.
        let flags = |all: &Layout| Layout {
            shape: vec![all.shape[0], all.shape[3]],
            strides: vec![all.strides[0], all.strides[3]],
            offset: all.offset,
        };
        task.inputs.extend(mask.map(|mask| mask.with(flags(&mask.layout)).into()));
        move |task, encoder| {
            let mut x = encoder.place(&task.inputs[0]);
            x.layout.shape.drain(1..3);
            x.layout.strides.drain(1..3);
            let weights = task.inputs[1].as_constant().expect("the method needs that");
            WinogradLine {
                x: x.view(),
                mask: encoder.input(task, 2),
                slope: Real::new(slope.unwrap_or(1.0)),
                window: sliding::encode_window(&[window; 3])[0],
                weights: self.transform(weights, packing, encoder).view(),
                outputs: task.output.layout.shape[3],
                finish: epilogue::encode(task, encoder),
                group_block,
                column_parts,
                scratch: encoder.scratch(task, DType::F32, scratch),
                row_stride,
            }
        }
    }

    /// Stores `[o, 1, 1, taps, c]` weights as one packed plane for each point. A segment's taps are
    /// the coefficients of a polynomial, and a plane holds its value.
    fn transform(self, weights: &Tensor, packing: Packing, encoder: &mut Encoder<'_>) -> Placed {
        let Self { window, channels, segments, points, .. } = self;
        let ty = TensorType::new(DType::F32, [1, weights.shape()[0], 1, segments, channels]);
        let coefficient = |power: usize| {
            let (mut bytes, dense) = (vec![0; ty.bytes()], Layout::dense(&ty.shape));
            let having = (0..segments).filter(|&segment| power < TILE || segment + 1 == segments);
            for (segment, tap) in having.map(|segment| (segment, TILE * segment + power)) {
                if tap < window.size {
                    let taps = weights.narrowed(3, tap..tap + 1).transposed(&[1, 0, 2, 3, 4]);
                    taps.copy_into(
                        DType::F32,
                        &mut bytes,
                        &dense.narrowed(3, segment..segment + 1),
                    );
                }
            }
            let plain =
                Tensor::from_bytes(ty.clone(), bytes).expect("they were made for that type");
            panels::pack(&Operand::Constant(plain), packing)
        };
        let coefficients = Vec::from_iter((0..points + 1 - TILE).map(coefficient));
        let (plane, mut shape) = (coefficients[0].0.len(), coefficients[0].1);
        shape[0] = points;
        // Past the highest power, any plane will do, times zero.
        let of = |power: usize| &coefficients[power.min(coefficients.len() - 1)].0;
        let (mut bytes, mut low) = (vec![0; points * plane], vec![0; plane]);
        let mut planes = bytes.chunks_mut(plane);
        for ((factor, point), sum) in
            FACTORS[usize::from(points > 6)].iter().zip(POINTS).zip(&mut planes)
        {
            let weight = |power: usize| {
                if power < coefficients.len() { factor * point.powi(power as i32) } else { 0.0 }
            };
            if points <= 6 {
                combine(&[0, 1, 2].map(weight), [0, 1, 2].map(of), sum);
            } else {
                combine(&[0, 1, 2].map(weight), [0, 1, 2].map(of), &mut low);
                combine(&[1.0, weight(3), weight(4)], [&low, of(3), of(4)], sum);
            }
        }
        planes.for_each(|at_infinity| at_infinity.copy_from_slice(of(TILE)));
        Placed::packed(encoder.weights.add_bytes(&bytes), &shape)
    }
}
