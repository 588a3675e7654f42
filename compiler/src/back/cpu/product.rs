//! Matrix products, and what convolutions share with them.

use hardwire_kernels::cpu::family;
use hardwire_kernels::params::{self, Band, List, MATRIX_SIDE, MatMul, Patches, Product};

use super::blocking::{Blocking, Method, Problem};
use super::encode::Encoder;
use super::fit::{Fitted, Selector, dimensions, make_adjacent, reshape};
use super::machine::Machine;
use super::panels::Packing;
use super::{epilogue, panels};
use crate::Result;
use crate::ir::DType;
use crate::schedule::{Kind, Operand, Rewriter, Task};

/// Swaps a constant matrix and the vector that it multiplies, so that it is the one to be packed.
pub(super) fn orient(task: &mut Task) {
    let shape = &task.output.layout.shape;
    if task.kind == Kind::MatMul
        && shape[shape.len() - 1] == 1
        && task.inputs[0].as_constant().is_some()
    {
        let mut order: Vec<usize> = (0..shape.len()).collect();
        order.swap(shape.len() - 2, shape.len() - 1);
        task.inputs.swap(0, 1);
        for operand in task.operands_mut() {
            *operand = operand.viewed(|layout| layout.transposed(&order));
        }
        task.output.layout = task.output.layout.transposed(&order);
    }
}

pub(super) fn fit_matmul(
    selector: &mut Selector<'_>,
    task: &mut Task,
    vectorised: bool,
    rewriter: &mut Rewriter<'_>,
) -> Result<Fitted> {
    let original = task.clone();
    let (batch, &[rows, columns]) =
        task.output.layout.shape.split_last_chunk().expect("it is a matrix");
    let (batches, depth) = (batch.iter().product(), task.inputs[0].shape()[batch.len() + 1]);
    reshape(task, 0, &[batches, rows, depth], rewriter);
    reshape(task, 1, &[batches, depth, columns], rewriter);
    if !vectorised {
        let split =
            selector.split(&original, batches * rows * columns, 4.0 * task.macs() as f64)?;
        return Ok(Fitted::new(
            &original,
            selector.kernel(family::matmul, task, false),
            split,
            move |task, encoder| {
                let output = encoder.locate(&task.output.reshaped_dense(&[batches, rows, columns]));
                let (a, b) = (encoder.input(task, 0), encoder.input(task, 1));
                MatMul { a, b, output: output.view() }
            },
        ));
    }
    let transposed = |matrix: &Operand| matrix.viewed(|layout| layout.transposed(&[0, 2, 1]));
    make_adjacent(task, 0, 2, rewriter);
    let (id, problem) = problem(task, selector.machine);
    let (choice, blocking) = selector.choose_blocking(task, id, &problem)?;
    prepare(task, transposed(&task.inputs[1]), &problem, &blocking, rewriter);
    let kernel = blocking.kernel(&problem.machine);
    Ok(Fitted::new(&original, kernel, (choice, blocking.parts()), move |task, encoder| {
        let mut a = encoder.place(&task.inputs[0]);
        a.layout.shape.insert(1, 1);
        a.layout.strides.insert(1, 0);
        let left = Left { a: a.view(), band: List::EMPTY, patches: List::EMPTY };
        encode(task, left, &problem, &blocking, encoder)
    }))
}

/// That of a matrix product, with its id.
pub(super) fn problem(task: &Task, machine: Machine) -> (String, Problem) {
    let (batch, &[rows, depth]) =
        task.inputs[0].shape().split_last_chunk().expect("it is a matrix");
    let (batches, columns) = (batch.iter().product(), task.inputs[1].shape()[batch.len() + 1]);
    let (machine, storage) = (machine.for_columns(columns), panels::storage(task));
    let problem = Problem {
        machine,
        storage,
        batches,
        groups: 1,
        rows,
        depth,
        columns,
        windows: None,
        image: None,
        line: None,
    };
    let id = format!("matmul {storage} {} n{columns}", dimensions(&[batches, rows, depth]));
    (id, problem.narrowed(&task.inputs[1], task.config.shares_weights))
}

/// The fields of a [`Product`] that give its rows.
pub(super) struct Left {
    pub a: params::View<4>,
    pub band: List<Band>,
    pub patches: List<Patches>,
}

/// The type and the shape of the space in which a product converts one of its sides.
fn converted(problem: &Problem, blocking: &Blocking) -> Option<(DType, [usize; 3])> {
    let (parts, width) = (blocking.parts(), blocking.tile.1 * problem.machine.lanes);
    match blocking.method {
        // An odd number of cache lines keeps the rows in different sets.
        Method::Matrix => {
            let row = (problem.depth + MATRIX_SIDE).next_multiple_of(MATRIX_SIDE) | MATRIX_SIDE;
            Some((DType::BF16, [parts, blocking.rows.next_multiple_of(MATRIX_SIDE), row]))
        }
        _ if problem.storage == DType::F32 || blocking.tile.0 == 1 => None,
        _ => Some((DType::F32, [parts, blocking.depth, width])),
    }
}

/// Makes `right`, which is `[batch, column, depth..]`, the task's panels. If the task gets space to
/// convert in, that is its last scratch buffer.
pub(super) fn prepare(
    task: &mut Task,
    right: Operand,
    problem: &Problem,
    blocking: &Blocking,
    rewriter: &mut Rewriter<'_>,
) {
    panels::prepare(task, right, Packing::new(problem, blocking), rewriter);
    if let Some((dtype, shape)) = converted(problem, blocking) {
        rewriter.scratch(task, dtype.size() * shape.iter().product::<usize>());
    }
}

/// The parameters of a task that went through [`prepare`].
pub(super) fn encode(
    task: &Task,
    Left { a, band, patches }: Left,
    problem: &Problem,
    blocking: &Blocking,
    encoder: &mut Encoder<'_>,
) -> Product {
    let packing = (Packing::new(problem, blocking), blocking.tile.0 == 1);
    let (b, finite) = panels::encode(task, [a.shape[0], a.shape[1]], packing, encoder);
    Product {
        a,
        band,
        patches,
        b: b.view(),
        columns: problem.columns,
        finish: epilogue::encode(task, encoder),
        row_block: blocking.rows,
        depth_block: blocking.depth,
        column_parts: blocking.grid[1],
        finite: finite.into(),
        paired: (blocking.method == Method::Matrix).into(),
        converted: converted(problem, blocking)
            .map_or_else(params::View::none, |(dtype, shape)| {
                encoder.dense(task.scratch[task.scratch.len() - 1], dtype, shape)
            }),
    }
}
