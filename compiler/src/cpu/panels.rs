//! Packs the right side of a product into panels: `[batch, panel, depth, column in the panel]`.

use super::encode::{Encoder, Placed};
use super::machine::{Machine, Tile};
use crate::ir::{DType, Layout, TensorType};
use crate::schedule::{Operand, Program, Rewriter, Task};

/// The columns of a whole panel, and of the last one if that is not whole.
#[derive(Clone, Copy)]
pub(super) struct Widths {
    pub whole: usize,
    last: usize,
}

impl Widths {
    pub fn new(machine: &Machine, (rows, vectors): Tile, columns: usize) -> Self {
        let whole = vectors * machine.lanes;
        let last = (columns % whole).div_ceil(machine.lanes);
        Self {
            whole,
            last: machine.lanes * if rows == 1 { last.next_power_of_two() } else { last },
        }
    }

    /// The packed shape of `[batch, column, depth..]`.
    fn shape(self, shape: &[usize]) -> [usize; 4] {
        [shape[0], shape[1].div_ceil(self.whole), shape[2..].iter().product(), self.whole]
    }

    /// The whole panels and the last one of `[batch, column, depth..]`, and where each goes.
    fn pieces(self, source: &Operand) -> impl Iterator<Item = (Operand, Layout)> {
        let (shape, columns) = (source.shape(), source.shape()[1]);
        let packed = Layout::dense(&self.shape(shape));
        let order: Vec<usize> = [0, 1, shape.len()].into_iter().chain(2..shape.len()).collect();
        let (count, rest) = (columns / self.whole, columns % self.whole);
        let spans = [(0..count, self.whole, self.whole), (count..count + 1, rest, self.last)];
        let spans = spans.into_iter().filter(|(panels, used, _)| panels.len() * used > 0);
        spans.map(move |(panels, used, width)| {
            let first = panels.start * self.whole;
            let piece = source.viewed(|all| all.narrowed(1, first..first + panels.len() * used));
            let mut target = Layout::dense(&[&packed.shape[..2], &shape[2..], &[width]].concat());
            target.strides[..2].copy_from_slice(&packed.strides[..2]);
            let target = target.transposed(&order).narrowed(1, panels).narrowed(2, 0..used);
            (piece.reshaped(&target.shape).expect("an axis can always be split"), target)
        })
    }
}

/// Packs a constant `[batch, column, depth..]`, with zeros in the spare columns.
pub(super) fn pack(source: &Operand, widths: Widths) -> (Vec<u8>, [usize; 4]) {
    let shape = widths.shape(source.shape());
    let mut bytes = vec![0; 4 * shape.iter().product::<usize>()];
    for (piece, layout) in widths.pieces(source) {
        piece.as_constant().expect("it is constant").copy_into(DType::F32, &mut bytes, &layout);
    }
    (bytes, shape)
}

/// Makes `source` the task's second input. Maps pack one that is known only at run time, and
/// leave in the spare columns whatever the arena held: no result depends on them.
pub(super) fn prepare(
    task: &mut Task,
    mut source: Operand,
    widths: Widths,
    rewriter: &mut Rewriter<'_>,
) {
    if source.distinct_shape()[0] == 1 {
        source = source.viewed(|all| all.narrowed(0, 0..1));
    }
    if source.as_view().is_some() {
        let packed = rewriter.buffer(&TensorType::new(DType::F32, widths.shape(source.shape())));
        for (piece, layout) in widths.pieces(&source) {
            let program = Program::copy(piece, DType::F32);
            rewriter.push(Task::map(task.name.clone(), program, packed.with(layout)));
        }
        source = packed.into();
    }
    task.inputs[1] = source;
}

/// The panels of a task that went through [`prepare`], as `[batch, group, ..]` of which at most one
/// is its first axis. With `checks`, it also says whether they are known to be finite.
pub(super) fn encode(
    task: &Task,
    [batches, groups]: [usize; 2],
    (widths, checks): (Widths, bool),
    encoder: &mut Encoder<'_>,
) -> (Placed, bool) {
    let (mut placed, finite) = match &task.inputs[1] {
        Operand::View(packed) => (encoder.locate(packed), false),
        constant => {
            let (bytes, shape) = pack(constant, widths);
            (
                Placed::packed(encoder.weights.add_bytes(&bytes), &shape),
                checks && all_finite(&bytes),
            )
        }
    };
    let axis = usize::from(groups == 1);
    placed.layout.shape.insert(axis, 1);
    placed.layout.strides.insert(axis, 0);
    placed.layout =
        placed.layout.broadcast(&[&[batches, groups], &placed.layout.shape[2..]].concat());
    (placed, finite)
}

/// A plain loop, since a macro is not optimised.
fn all_finite(floats: &[u8]) -> bool {
    let mut at = 3;
    while at < floats.len() && (floats[at] & 0x7f != 0x7f || floats[at - 1] < 0x80) {
        at += 4;
    }
    at >= floats.len()
}
