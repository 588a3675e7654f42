//! Matrix products, and what convolutions share with them.

use hardwire_kernels::params::{self, Band, List, MatMul, Patches, Product};

use super::blocking::{Blocking, Problem};
use super::encode::Encoder;
use super::fit::{Fitted, Selector, dimensions, make_adjacent, reshape};
use super::machine::general;
use super::panels::Widths;
use super::{epilogue, panels};
use crate::Result;
use crate::schedule::{Operand, Rewriter, Task};

pub(super) fn fit_matmul(
    selector: &mut Selector<'_>,
    task: &mut Task,
    vectorised: bool,
    rewriter: &mut Rewriter<'_>,
) -> Result<Fitted> {
    let original = task.clone();
    let (batch, &[mut rows, mut columns]) =
        task.output.layout.shape.split_last_chunk().expect("it is a matrix");
    let (batches, depth) = (batch.iter().product(), task.inputs[0].shape()[batch.len() + 1]);
    reshape(task, 0, &[batches, rows, depth], rewriter);
    reshape(task, 1, &[batches, depth, columns], rewriter);
    if !vectorised {
        let split =
            selector.split(&original, batches * rows * columns, 4.0 * task.macs() as f64)?;
        return Ok(Fitted::new(&original, general("matmul"), split, move |task, encoder| {
            let output = encoder.locate(&task.output.reshaped_dense(&[batches, rows, columns]));
            let (a, b) = (encoder.input(task, 0), encoder.input(task, 1));
            encoder.finish(MatMul { a, b, output: output.view() });
        }));
    }
    let transposed = |matrix: &Operand| matrix.viewed(|layout| layout.transposed(&[0, 2, 1]));
    if columns == 1 && task.inputs[0].as_constant().is_some() {
        // A constant matrix times a vector: the matrix is better packed, along the vector's lanes.
        task.inputs = vec![transposed(&task.inputs[1]), transposed(&task.inputs[0])];
        (rows, columns) = (1, rows);
        let mut order: Vec<usize> = (0..task.output.layout.shape.len()).collect();
        let rank = order.len();
        order.swap(rank - 2, rank - 1);
        task.program =
            task.program.as_ref().map(|all| all.viewed(|layout| layout.transposed(&order)));
        task.output.layout = task.output.layout.transposed(&order);
    }
    make_adjacent(task, 0, 2, rewriter);
    let machine = selector.machine.for_columns(columns);
    let problem =
        Problem { machine, batches, groups: 1, rows, depth, columns, windows: None, image: None };
    let id = format!("matmul f32 {} n{columns}", dimensions(&[batches, rows, depth]));
    let (choice, blocking) = selector.choose_blocking(task, id, &problem)?;
    let widths = Widths::new(&machine, blocking.tile, columns);
    panels::prepare(task, transposed(&task.inputs[1]), widths, rewriter);
    let kernel = machine.kernel(blocking.kernel());
    Ok(Fitted::new(&original, kernel, (choice, blocking.parts()), move |task, encoder| {
        let mut a = encoder.place(&task.inputs[0]);
        a.layout.shape.insert(1, 1);
        a.layout.strides.insert(1, 0);
        let left = Left { a: a.view(), band: List::EMPTY, patches: List::EMPTY };
        let product = encode(task, left, &problem, &blocking, encoder);
        encoder.finish(product);
    }))
}

/// The fields of a [`Product`] that give its rows.
pub(super) struct Left {
    pub a: params::View<4>,
    pub band: List<Band>,
    pub patches: List<Patches>,
}

/// The parameters of a task whose right side went through [`panels::prepare`].
pub(super) fn encode(
    task: &Task,
    Left { a, band, patches }: Left,
    &Problem { ref machine, columns, .. }: &Problem,
    blocking: &Blocking,
    encoder: &mut Encoder<'_>,
) -> Product {
    let packing = (Widths::new(machine, blocking.tile, columns), blocking.tile.0 == 1);
    let (b, finite) = panels::encode(task, [a.shape[0], a.shape[1]], packing, encoder);
    Product {
        a,
        band,
        patches,
        b: b.view(),
        columns,
        finish: epilogue::encode(task, encoder),
        row_block: blocking.rows,
        depth_block: blocking.depth,
        column_parts: blocking.grid[1],
        finite: finite.into(),
    }
}
