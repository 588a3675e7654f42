//! The right side of a product on codes.

use hardwire_kernels::params;

use super::Kernels;
use super::epilogue::{Seed, stored};
use super::packing::Columns;
use crate::back::cpu::encode::Encoder;
use crate::back::cpu::fit::reshape;
use crate::back::cpu::sliding::is_depthwise;
use crate::ir::{DType, Grid, Tensor, TensorType};
use crate::schedule::{Elementwise, Kind, Operand, Rewriter, Task, View};

/// It is `[batch, column, depth]`.
pub(super) enum Right {
    Codes(Columns),
    /// For `f32` rows, with a step for each column.
    Bytes(Columns),
    /// For `f32` rows, with the step of each code.
    Nibbles(Columns, Tensor),
    /// Codes that are known only at run time.
    Late(View),
}

/// Whether an `f32` product has weights that a kernel can read as codes.
pub(in crate::back::cpu) fn has_narrow_weights(task: &Task) -> bool {
    let weights = task.inputs.get(1).and_then(Operand::as_constant);
    let Some((codes, steps)) = weights.and_then(Tensor::as_quantised) else { return false };
    let (steps, rank) = (steps.unbroadcast(), codes.shape().len());
    // A depthwise convolution has too few weights to matter.
    let axis = match task.kind {
        Kind::MatMul if rank == 2 => 1,
        Kind::Conv { .. } if !is_depthwise(task) => 0,
        _ => return false,
    };
    // Only this compiler makes 4-bit weights, and it makes them in the kernels' blocks.
    let fits = codes.dtype() == DType::I4
        || (codes.dtype() == DType::I8 && steps.elements() == steps.shape()[axis]);
    fits && task.dtype == DType::F32
}

impl Right {
    /// A task's second input in this shape, both zeros once it is `i8`, and what the task computes.
    pub fn of(
        task: &mut Task,
        shape: [usize; 3],
        kernels: Kernels,
        rewriter: &mut Rewriter<'_>,
    ) -> (Self, [i32; 2], Seed) {
        let Some([left, right]) = task.zeros else { return Self::weight_only(task, shape) };
        let grid = Grid { dtype: task.inputs[1].dtype(), scale: 1.0, zero: right };
        let (zeros, seed) = ([left, grid.recoded(DType::I8).zero], Seed::sums(shape[2]));
        if let Operand::Constant(codes) = &task.inputs[1] {
            return (Self::Codes(Columns::new(codes, shape)), zeros, seed);
        }
        reshape(task, 1, &shape, rewriter);
        let mut view = task.inputs[1].as_view().expect("it is not constant").clone();
        if kernels.is_scalar && (view.dtype != DType::I8 || view.layout.strides[2] != 1) {
            let program = Elementwise::recoding(view.into(), DType::I8);
            view = rewriter.buffer(&TensorType::new(DType::I8, shape));
            rewriter.push(Task::map(task.name.clone(), program, view.clone()));
            task.inputs[1] = view.clone().into();
        }
        (Self::Late(view), zeros, seed)
    }

    fn weight_only(task: &Task, shape: [usize; 3]) -> (Self, [i32; 2], Seed) {
        let quantised = task.inputs[1].as_constant().and_then(Tensor::as_quantised);
        let (codes, steps) = quantised.expect("it has narrow weights");
        let columns = Columns::new(&codes, shape);
        let (right, scale) = if codes.dtype() == DType::I4 {
            (Self::Nibbles(columns, steps), vec![1.0])
        } else {
            let first = |all: Tensor, axis| all.narrowed(axis, 0..1);
            (Self::Bytes(columns), (2..codes.shape().len()).fold(steps, first).to_f64s())
        };
        (right, [0; 2], Seed { dtype: DType::F32, scale, reach: f64::INFINITY })
    }

    /// What a portable kernel reads directly, and a vector kernel packs as it goes.
    pub fn unpacked(&self, is_scalar: bool, encoder: &mut Encoder<'_>) -> params::View<3> {
        match self {
            Self::Late(view) => encoder.locate(view).view(),
            Self::Codes(all) if is_scalar => in_panels(all.bytes(), all, 1, encoder),
            _ => params::View::none(),
        }
    }

    /// The panels of a constant, where `dots` packs codes for dot products.
    pub fn panels(
        &self,
        width: usize,
        dots: impl FnOnce(&Columns) -> Option<Vec<u8>>,
        encoder: &mut Encoder<'_>,
    ) -> Option<params::View<3>> {
        let (bytes, all) = match self {
            Self::Codes(all) => (dots(all)?, all),
            Self::Bytes(all) => (all.for_bytes(width), all),
            Self::Nibbles(all, steps) => (all.for_nibbles(&steps.to_bytes(), width), all),
            Self::Late(_) => return None,
        };
        Some(in_panels(&bytes, all, width, encoder))
    }
}

/// Stores the packed `columns` as `[batch, panel, byte]`.
fn in_panels(
    bytes: &[u8],
    columns: &Columns,
    width: usize,
    encoder: &mut Encoder<'_>,
) -> params::View<3> {
    let (batches, count) = (columns.shape[0], columns.shape[1].div_ceil(width));
    let length = bytes.len() / batches / count;
    let strides = [(count * length) as isize, length as isize, 1];
    stored(bytes, DType::I8, [batches, count, length], strides, encoder)
}
