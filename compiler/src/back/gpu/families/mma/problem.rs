//! The products that `mma_product.hip` can take, and where their factors come from.

use super::{CHUNK, right_type, terms};
use crate::back::gpu::families::hopper::Prologue;
use crate::back::gpu::families::product::{Sizes, right_factor};
use crate::back::gpu::fit::Fitting;
use crate::back::gpu::instance::dividing;
use crate::back::gpu::machine::{Machine, Vendor};
use crate::ir::{DType, Layout, Tensor, WindowAxis};
use crate::schedule::{Kind, Operand, Task, View};

/// Whether the cores take the types of this product, once the zero of its input is dealt with.
pub(in crate::back::gpu) fn multiplies(task: &Task, machine: &Machine) -> bool {
    use DType::{BF16, F16, F32, I8, U8};
    let is_product = matches!(task.kind, Kind::MatMul | Kind::Conv { .. });
    if !is_product || machine.vendor != Vendor::Nvidia {
        return false;
    }
    let is_native = machine.matrix_types.contains(&task.dtype);
    match (task.zeros, task.dtype, right_type(task)) {
        (None, F16 | BF16, _) => is_native,
        (None, F32, _) => machine.is_ampere_or_later(),
        (Some([_, 0]), I8 | U8, I8 | U8) => true,
        (Some([0, 0]), left, right) => is_native && left == right && left.size() == 1,
        _ => false,
    }
}

/// The inputs of such a product that need a copy to aligned rows of their type first.
pub(in crate::back::gpu) fn unusable_factors(task: &Task) -> Vec<usize> {
    let usable = [left(task).is_some(), right(task).is_some()];
    (0..2).filter(|&input| !usable[input]).collect()
}

/// A product that the kernel can run, or the sum of two.
pub(in crate::back::gpu) struct Problem {
    pub(super) sizes: Sizes,
    pub(super) sources: Vec<Source>,
    pub(super) terms: usize,
    /// Whether it leaves the sums for a norm, which takes whole bands of columns.
    pub(super) is_measured: bool,
    pub(super) prologue: Option<Prologue>,
}

/// The factors of one product.
pub(super) struct Source {
    /// A matrix, or else an image `[n, d, h, w, c]` whose windows are the rows.
    pub left: View,
    pub window: Option<[WindowAxis; 3]>,
    pub right: Right,
    /// The bytes that one instruction can copy from each factor.
    pub pieces: [usize; 2],
    pub tap_bytes: usize,
    /// Those of all the batch.
    pub columns: usize,
}

pub(super) enum Right {
    /// `[columns.., taps.., channels]`.
    Weights(Tensor),
    /// `[columns.., k]`.
    Rows(View),
    /// `[batch.., k, n]`.
    Columns(View),
}

impl Problem {
    pub fn of(task: &Task, fitting: &Fitting, machine: &Machine) -> Option<Self> {
        let source = |task| Source::of(task, machine);
        let sources = [task].into_iter().chain(&fitting.joined).map(source);
        Some(Self {
            sources: sources.collect::<Option<_>>()?,
            sizes: Sizes::of(task),
            terms: terms(task),
            is_measured: fitting.measures.is_some(),
            prologue: fitting.prologue.as_ref().map(Prologue::of),
        })
    }

    pub(super) fn is_transposed(&self) -> bool {
        matches!(self.sources[0].right, Right::Columns(_))
    }

    /// The stages of this many bytes that cover the summed dimension.
    pub(super) fn turns(&self, depth: usize) -> usize {
        self.sources.iter().map(|source| source.row_bytes().div_ceil(depth)).sum()
    }

    /// The end of an id, which says how its factors lie unless that is as usual.
    pub fn id(&self) -> String {
        let Source { right, pieces: [left_piece, right_piece], .. } = &self.sources[0];
        let right = match right {
            Right::Weights(_) => "",
            Right::Rows(_) => " by rows",
            Right::Columns(_) => " by columns",
        };
        let narrow = (*left_piece.min(right_piece) < CHUNK).then_some(" unaligned");
        format!("{right}{}", narrow.unwrap_or_default())
    }
}

impl Source {
    fn of(task: &Task, machine: &Machine) -> Option<Self> {
        if !multiplies(task, machine) || task.zeros.is_some_and(|zeros| zeros != [0, 0]) {
            return None;
        }
        let ((left, left_piece), (right, right_piece)) = (left(task)?, right(task)?);
        let window = match task.kind {
            Kind::Conv { window, .. } if window != [WindowAxis::new(1); 3] => Some(window),
            _ => None,
        };
        let (Sizes { batch, n, .. }, tap_bytes) = (Sizes::of(task), tap_bytes(task));
        let pieces = [left_piece, right_piece];
        Some(Self { left, window, right, pieces, tap_bytes, columns: batch * n })
    }

    pub fn taps(&self) -> usize {
        self.window.iter().flatten().map(|axis| axis.size).product()
    }

    /// Those of a column's factors.
    pub fn row_bytes(&self) -> usize {
        match self.right {
            Right::Weights(_) => self.taps() * self.tap_bytes.next_multiple_of(CHUNK),
            _ => self.taps() * self.tap_bytes,
        }
    }
}

/// The bytes of a group's channels, or of a matrix's row.
pub(in crate::back::gpu) fn tap_bytes(task: &Task) -> usize {
    let groups = if let Kind::Conv { groups, .. } = task.kind { groups } else { 1 };
    task.inputs[0].shape().last().map_or(0, |channels| channels / groups * task.dtype.size())
}

/// The bytes that one instruction can copy from the rows of a view, if that is a word or more.
pub(in crate::back::gpu) fn piece(view: &View, dtype: DType) -> Option<usize> {
    let Layout { offset, .. } = view.layout;
    let mut axes = view.layout.axes().rev();
    let is_adjacent = axes.next().is_some_and(|(size, step)| size == 1 || step == 1);
    let strides = axes.filter(|&(size, _)| size > 1).map(|(_, stride)| stride.unsigned_abs());
    let bytes = dividing(strides.fold(offset, |bits, stride| bits | stride) * dtype.size(), CHUNK);
    (view.dtype == dtype && is_adjacent && bytes >= 4).then_some(bytes)
}

/// The left factor, and the bytes that one instruction can copy from it.
fn left(task: &Task) -> Option<(View, usize)> {
    let view = task.inputs[0].as_view()?;
    let is_grouped = matches!(task.kind, Kind::Conv { groups: 2.., .. });
    let piece = dividing(if is_grouped { tap_bytes(task) } else { 0 }, piece(view, task.dtype)?);
    (piece >= 4).then(|| (view.clone(), piece))
}

fn right(task: &Task) -> Option<(Right, usize)> {
    let dtype = right_type(task);
    let view = match right_factor(task) {
        Operand::Constant(weights) => return Some((Right::Weights(weights), CHUNK)),
        Operand::View(view) => view,
    };
    if task.kind != Kind::MatMul {
        let shape = &view.layout.shape;
        let rows = view.with(view.layout.reshaped(&[shape[0], shape[1..].iter().product()])?);
        let is_whole = rows.layout.shape[1] == shape[4] || tap_bytes(task).is_multiple_of(CHUNK);
        return piece(&rows, dtype).filter(|_| is_whole).map(|piece| (Right::Rows(rows), piece));
    }
    // No instruction transposes bytes.
    let columns = task.inputs[1].as_view().filter(|_| dtype.size() > 1);
    let by_columns = || Some((Right::Columns(columns?.clone()), piece(columns?, dtype)?));
    piece(&view, dtype).map(|piece| (Right::Rows(view), piece)).or_else(by_columns)
}
