//! Packs the right side of a product into panels: `[batch, panel, depth, column in the panel]`.

use hardwire_kernels::params;

use super::encode::{Encoder, Placed};
use crate::ir::{DType, Layout, TensorType};
use crate::schedule::{Operand, Program, Rewriter, Task};

/// The packed shape of `[batch, column, depth..]`.
fn packed_shape(shape: &[usize], width: usize) -> [usize; 4] {
    [shape[0], shape[1].div_ceil(width), shape[2..].iter().product(), width]
}

/// The whole panels and the last, narrow one of `[batch, column, depth..]`, and where each goes.
fn pieces(source: &Operand, width: usize) -> impl Iterator<Item = (Operand, Layout)> {
    let (shape, columns) = (source.shape(), source.shape()[1]);
    let packed = [&packed_shape(shape, width)[..2], &shape[2..], &[width]].concat();
    let order: Vec<usize> = [0, 1, shape.len()].into_iter().chain(2..shape.len()).collect();
    let packed = Layout::dense(&packed).transposed(&order);
    let spans = [(0, columns / width, width), (columns / width, 1, columns % width)];
    spans.into_iter().filter(|&(_, count, width)| count * width > 0).map(
        move |(first, count, used)| {
            let piece =
                source.viewed(|all| all.narrowed(1, first * width..first * width + count * used));
            let target = packed.narrowed(1, first..first + count).narrowed(2, 0..used);
            (piece.reshaped(&target.shape).expect("an axis can always be split"), target)
        },
    )
}

/// Packs a constant `[batch, column, depth..]`, with zeros in the spare columns.
pub(super) fn pack(source: &Operand, width: usize) -> (Vec<u8>, [usize; 4]) {
    let shape = packed_shape(source.shape(), width);
    let mut bytes = vec![0; 4 * shape.iter().product::<usize>()];
    for (piece, layout) in pieces(source, width) {
        piece.as_constant().expect("it is constant").copy_into(DType::F32, &mut bytes, &layout);
    }
    (bytes, shape)
}

/// Makes `source` the task's second input. Maps pack one that is known only at run time, and
/// leave in the spare columns whatever the arena held: no result depends on them.
pub(super) fn prepare(
    task: &mut Task,
    mut source: Operand,
    width: usize,
    rewriter: &mut Rewriter<'_>,
) {
    if source.distinct_shape()[0] == 1 {
        source = source.viewed(|all| all.narrowed(0, 0..1));
    }
    if source.as_view().is_some() {
        let packed =
            rewriter.buffer(&TensorType::new(DType::F32, packed_shape(source.shape(), width)));
        for (piece, layout) in pieces(&source, width) {
            let program = Program::copy(piece, DType::F32);
            rewriter.push(Task::map(task.name.clone(), program, packed.with(layout)));
        }
        source = packed.into();
    }
    task.inputs[1] = source;
}

/// The panels of a task that went through [`prepare`].
pub(super) fn encode(
    task: &Task,
    batches: usize,
    width: usize,
    encoder: &mut Encoder<'_>,
) -> params::View<4> {
    let mut placed = match &task.inputs[1] {
        Operand::View(packed) => encoder.locate(packed),
        constant => {
            let (bytes, shape) = pack(constant, width);
            Placed::packed(encoder.weights.add_bytes(&bytes), &shape)
        }
    };
    placed.layout = placed.layout.broadcast(&[&[batches], &placed.layout.shape[1..]].concat());
    placed.view()
}
