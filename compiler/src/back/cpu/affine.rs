//! Finds the maps that need no interpreter: gates, batch norms, residuals and activations on rows.

use hardwire_kernels::params::{self, Affine};

use super::encode::{Encoder, Placed};
use super::epilogue::{self, Stages, as_rows, only_reader, stored};
use crate::ir::{BinaryOp, DType, Layout};
use crate::schedule::{Elementwise, Expr, Operand, Task, View};

/// Shorter rows would leave most lanes unused.
const SHORTEST_ROW: usize = 8;
/// Where nothing depends on the column, the elements are taken in rows of about this many.
const LONGEST_ROW: usize = 1024;

/// A map as `x * factors` and then an epilogue.
pub(super) struct Found {
    x: Operand,
    factors: Option<Operand>,
    shape: [usize; 3],
    rest: Task,
}

/// The program fills `output` in the order that it lies in memory.
pub(super) fn find(task: &Task, program: &Elementwise, output: &View) -> Option<Found> {
    let types = program.operands.iter().map(Operand::dtype).chain([output.dtype]);
    let floats = types.into_iter().all(|dtype| dtype == DType::F32)
        && program.instructions.iter().all(|step| matches!(step.dtype, DType::F32 | DType::Bool));
    let shape = rows_shape(program, output).filter(|_| floats)?;
    let program = program.reshaped(&shape)?;
    let output = output.with(output.layout.reshaped(&shape)?);
    as_rows(&output.layout)?;
    let adjacent = |operand: &Operand| stored(operand).strides[2] == 1;
    (0..program.instructions.len()).find_map(|mut start| {
        let Expr::Load(index) = program.instructions[start].expr else { return None };
        let (x, mut rest) = (program.operands[index].clone(), program.clone());
        let mut factors = None;
        if let Some((reader, BinaryOp::Mul, Expr::Load(other))) = only_reader(&program, start)
            && other != index
            && program.operands[other].distinct_shape()[1] == 1
        {
            (factors, start) = (Some(program.operands[other].clone()), reader);
        }
        rest.instructions[start].expr = Expr::Computed;
        let rest = Task { program: Some(rest), output: output.clone(), ..task.clone() };
        let fits = x.as_view().is_some()
            && adjacent(&x)
            && factors.iter().all(adjacent)
            && Stages::of(&rest).is_whole;
        fits.then_some(Found { x, factors, shape, rest })
    })
}

/// The map as tables of rows, if no operand needs more axes than that.
fn rows_shape(program: &Elementwise, output: &View) -> Option<[usize; 3]> {
    let layouts: Vec<Layout> =
        program.operands.iter().map(stored).chain([output.layout.clone()]).collect();
    let shape = match Layout::coalesce_all(&layouts.iter().collect::<Vec<_>>())[0].shape[..] {
        [length] => {
            let columns = (1..=LONGEST_ROW.min(length))
                .rev()
                .find(|columns| length.is_multiple_of(*columns))?;
            [1, length / columns, columns]
        }
        [rows, columns] => [1, rows, columns],
        [tables, rows, columns] => [tables, rows, columns],
        _ => return None,
    };
    (shape[2] >= SHORTEST_ROW).then_some(shape)
}

impl Found {
    pub fn rows(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    pub fn encode(&self, encoder: &mut Encoder<'_>) -> Affine {
        let factors = self.factors.as_ref().map_or_else(params::View::none, |factors| {
            let Placed { address, dtype, mut layout } = encoder.place(factors);
            layout.shape.remove(1);
            layout.strides.remove(1);
            Placed { address, dtype, layout }.view()
        });
        let (x, finish) = (encoder.place(&self.x).view(), epilogue::encode(&self.rest, encoder));
        Affine { x, factors, finish }
    }
}
