//! 3x3 convolutions on transformed tiles.

use hardwire_kernels::params::Winograd;

use super::blocking::Blocking;
use super::encode::{Encoder, Placed};
use super::panels::Packing;
use super::{epilogue, panels};
use crate::ir::DType;
use crate::schedule::{Kind, Operand, Rewriter, Task};

/// What each point takes of the three taps along one axis, for tiles with a side of 2.
const POINTS_OF_2: &[[f32; 3]] = &[[1., 0., 0.], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0., 0., 1.]];
/// The same for a side of 4.
const POINTS_OF_4: &[[f32; 3]] = &[
    [1. / 4., 0., 0.],
    [-1. / 6., -1. / 6., -1. / 6.],
    [-1. / 6., 1. / 6., -1. / 6.],
    [1. / 24., 1. / 12., 1. / 6.],
    [1. / 24., -1. / 12., 1. / 6.],
    [0., 0., 1.],
];

/// The output's images, height and width, if the method applies to this convolution.
pub(super) fn image(task: &Task) -> Option<[usize; 3]> {
    let Kind::Conv { window: [d, h, w], groups: 1 } = task.kind else { return None };
    let (x, output) = (task.inputs[0].shape(), &task.output.layout.shape);
    let applies = [h, w].iter().all(|axis| (axis.size, axis.stride, axis.dilation) == (3, 1, 1))
        && (x[1], d.size, d.before, d.after) == (1, 1, 0, 0)
        && suits(task, x[4].min(output[4]));
    applies.then(|| [output[0], output[2], output[3]])
}

/// Whether a convolution's channels and weights suit the method, whatever its window.
pub(super) fn suits(task: &Task, channels: usize) -> bool {
    /// With fewer, the transforms cost more than they save.
    const FEWEST_CHANNELS: usize = 8;
    channels >= FEWEST_CHANNELS
        && task.inputs[1].as_constant().is_some()
        // Its weights would lose too much in 16 bits, and are several times as many.
        && task.dtype == DType::F32
}

/// Gives the task its scratch space, and returns what writes its parameters.
pub(super) fn prepare(
    task: &mut Task,
    side: usize,
    blocking: Blocking,
    packing: Packing,
    rewriter: &mut Rewriter<'_>,
) -> impl FnOnce(&Task, &mut Encoder<'_>) -> Winograd + use<> {
    let Kind::Conv { window, .. } = task.kind else { unreachable!("it is a convolution") };
    let Blocking { rows: tile_block, grid: [_, column_parts], .. } = blocking;
    let (width, filter) = (packing.whole, task.inputs[1].shape());
    let columns = filter[0].div_ceil(width).div_ceil(column_parts) * width;
    // Odd numbers of cache lines keep the rows, and the planes, in different sets.
    let row_stride = filter[4].max(columns).next_multiple_of(16) | 16;
    let scratch = [blocking.parts(), (side + 2) * (side + 2) + 1, (tile_block * row_stride) | 16];
    rewriter.scratch(task, 4 * scratch.iter().product::<usize>());
    move |task, encoder| {
        let flat = |mut placed: Placed| {
            placed.layout.shape.remove(1);
            placed.layout.strides.remove(1);
            placed.view()
        };
        Winograd {
            x: flat(encoder.place(&task.inputs[0])),
            before: [window[1].before, window[2].before],
            weights: transform(&task.inputs[1], side, packing, encoder).view(),
            outputs: [task.output.layout.shape[2], task.output.layout.shape[3]],
            finish: epilogue::encode(task, encoder),
            side,
            tile_block,
            column_parts,
            scratch: encoder.scratch(task, DType::F32, scratch),
            row_stride,
        }
    }
}

/// Stores `[o, 1, 3, 3, c]` weights as one packed plane for each point.
fn transform(
    weights: &Operand,
    side: usize,
    packing: Packing,
    encoder: &mut Encoder<'_>,
) -> Placed {
    let points = if side == 2 { POINTS_OF_2 } else { POINTS_OF_4 };
    let tap = |down: usize, across: usize| {
        let tap =
            weights.viewed(|all| all.narrowed(2, down..down + 1).narrowed(3, across..across + 1));
        panels::pack(&tap.viewed(|all| all.transposed(&[1, 0, 2, 3, 4])), packing)
    };
    let taps = [0, 1, 2].map(|across| [0, 1, 2].map(|down| tap(down, across)));
    let (plane, mut shape) = (taps[0][0].0.len(), taps[0][0].1);
    shape[0] = points.len() * points.len();
    let mut bytes = vec![0; shape[0] * plane];
    let mut columns = [(); 3].map(|()| vec![0; plane]);
    for (down, row) in points.iter().zip(bytes.chunks_mut(points.len() * plane)) {
        for (column, taps) in columns.iter_mut().zip(&taps) {
            combine(down, taps.each_ref().map(|(bytes, _)| bytes), column);
        }
        for (across, point) in points.iter().zip(row.chunks_mut(plane)) {
            combine(across, columns.each_ref(), point);
        }
    }
    Placed::packed(encoder.weights.add_bytes(&bytes), &shape)
}

/// Writes a weighted sum of three planes of `f32`. It uses plain addresses, since a macro is not
/// optimised.
pub(super) fn combine(&[x, y, z]: &[f32; 3], planes: [&Vec<u8>; 3], sum: &mut [u8]) {
    #[repr(C, packed)]
    struct Unaligned(f32);

    assert!(planes.iter().all(|plane| plane.len() == sum.len()) && sum.len().is_multiple_of(4));
    let [a, b, c] = planes.map(|plane| plane.as_ptr() as usize);
    let (to, mut at) = (sum.as_mut_ptr() as usize, sum.len());
    while at > 0 {
        at -= 4;
        // SAFETY: all four were asserted to be equally long, in whole floats, and `at` starts one.
        unsafe {
            (*((to + at) as *mut Unaligned)).0 = x * (*((a + at) as *const Unaligned)).0
                + y * (*((b + at) as *const Unaligned)).0
                + z * (*((c + at) as *const Unaligned)).0;
        }
    }
}
