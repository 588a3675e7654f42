//! Packs the right side of a product into panels: `[batch, panel, depth, column in the panel]`.

use hardwire_kernels::params::MATRIX_SIDE;
use hardwire_kernels::targets::sets::{PORTABLE, STRIP};

use super::blocking::{Blocking, Method, Problem};
use super::encode::{Encoder, Placed};
use super::machine::{Machine, Tile};
use super::sliding;
use crate::ir::{DType, Layout, Tensor, TensorType};
use crate::schedule::{Elementwise, Kind, Operand, Rewriter, Task};

/// The type that a task's weights are stored as: its own, if it is a product and they are known.
pub(super) fn storage(task: &Task) -> DType {
    let is_product = task.kind == Kind::MatMul
        || matches!(task.kind, Kind::Conv { .. }) && !sliding::is_depthwise(task);
    match &task.inputs[..] {
        [Operand::View(_), Operand::Constant(_)] if is_product => task.dtype,
        _ => DType::F32,
    }
}

impl Problem {
    /// The same with these `f32` weights in 16 bits, if that loses nothing and if reading them is
    /// most of its time: with few rows, or perhaps in another schedule that shares them.
    pub fn narrowed(self, weights: &Operand, is_shared: bool) -> Self {
        let Self { machine, storage, rows, depth, columns, .. } = self;
        let is_streamed =
            (is_shared || rows <= machine.best_tile().0) && 4 * depth * columns > machine.caches[0];
        // Plain Rust widens one number at a time.
        let pays = is_streamed && storage == DType::F32 && *machine.set != PORTABLE;
        match weights.as_constant().filter(|_| pays).and_then(Tensor::exact_half) {
            // A matrix unit would round the other side too.
            Some(storage) => Self { machine: Machine { matrix: None, ..machine }, storage, ..self },
            None => self,
        }
    }
}

/// How panels are stored.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Packing {
    /// The columns of a whole panel, and of the last one if that is not whole.
    pub whole: usize,
    pub last: usize,
    dtype: DType,
    pub paired: bool,
}

impl Packing {
    pub fn new(problem: &Problem, blocking: &Blocking) -> Self {
        Self::of_method(problem, (blocking.method, blocking.tile))
    }

    pub fn of_method(problem: &Problem, (method, (rows, vectors)): (Method, Tile)) -> Self {
        let (lanes, paired) = (problem.machine.lanes, method == Method::Matrix);
        let last = match (problem.columns % (vectors * lanes)).div_ceil(lanes) {
            _ if paired => vectors,
            needed if rows == 1 => needed.next_power_of_two(),
            needed if problem.machine.is_wide(vectors) => needed.next_multiple_of(STRIP),
            needed => needed,
        };
        Self { whole: vectors * lanes, last: last * lanes, dtype: problem.storage, paired }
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
pub(super) fn pack(source: &Operand, packing: Packing) -> (Vec<u8>, [usize; 4]) {
    let shape = packing.shape(source.shape());
    let mut bytes = vec![0; packing.dtype.size() * shape.iter().product::<usize>()];
    for (piece, layout) in packing.pieces(source) {
        piece.as_constant().expect("it is constant").copy_into(packing.dtype, &mut bytes, &layout);
    }
    if packing.paired { in_pairs(bytes, shape) } else { (bytes, shape) }
}

/// Interleaves each two rows of `bf16` panels, and pads their depth to whole tiles.
fn in_pairs(bytes: Vec<u8>, [batches, panels, depth, width]: [usize; 4]) -> (Vec<u8>, [usize; 4]) {
    let (count, padded) = (batches * panels, depth.next_multiple_of(MATRIX_SIDE));
    let plain = Tensor::from_bytes(TensorType::new(DType::BF16, [count, depth, width, 1]), bytes);
    let (plain, pairs) =
        (plain.expect("that is what was packed"), Layout::dense(&[count, padded / 2, width, 2]));
    let mut bytes = vec![0; 2 * pairs.elements()];
    for second in 0..depth.min(2) {
        let shape = [count, (depth - second).div_ceil(2), width, 1];
        let rows = plain.viewed(|all| all.sliced(&[0, second, 0, 0], &[1, 2, 1, 1], &shape));
        rows.copy_into(DType::BF16, &mut bytes, &pairs.sliced(&[0, 0, 0, second], &[1; 4], &shape));
    }
    (bytes, [batches, panels, padded, width])
}

/// Makes `source` the task's second input. Maps pack one that is known only at run time, and
/// leave in the spare columns whatever the arena held: no result depends on them.
pub(super) fn prepare(
    task: &mut Task,
    mut source: Operand,
    packing: Packing,
    rewriter: &mut Rewriter<'_>,
) {
    if source.distinct_shape()[0] == 1 {
        source = source.viewed(|all| all.narrowed(0, 0..1));
    }
    if source.as_view().is_some() {
        let packed = rewriter.buffer(&TensorType::new(DType::F32, packing.shape(source.shape())));
        for (piece, layout) in packing.pieces(&source) {
            let program = Elementwise::copy(piece, DType::F32);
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
    (packing, checks): (Packing, bool),
    encoder: &mut Encoder<'_>,
) -> (Placed, bool) {
    let (mut placed, finite) = match &task.inputs[1] {
        Operand::View(packed) => (encoder.locate(packed), false),
        constant => {
            let (bytes, shape) = pack(constant, packing);
            (
                Placed {
                    dtype: packing.dtype,
                    ..Placed::packed(encoder.weights.add_bytes(&bytes), &shape)
                },
                checks && all_finite(&bytes, packing.dtype),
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
fn all_finite(floats: &[u8], dtype: DType) -> bool {
    // The bits of the exponent in the two highest bytes.
    let ([high, low], size) =
        (if dtype == DType::F16 { [0x7c, 0] } else { [0x7f, 0x80] }, dtype.size());
    let mut at = size - 1;
    while at < floats.len() && (floats[at] & high != high || floats[at - 1] & low != low) {
        at += size;
    }
    at >= floats.len()
}
