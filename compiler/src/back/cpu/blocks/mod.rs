//! Products and lookups on weights that stay in blocks of 4 or 8 bits.
//!
//! All of a processor's kernels take panels of one width, so a table that a product shares, and
//! the weights of schedules with different numbers of rows, are stored once.

mod panels;
mod ways;

use hardwire_kernels::cpu::family;
use hardwire_kernels::params::{self, BlockGather, BlockProduct};

use self::ways::{Way, kernels};
use super::epilogue;
use super::fit::{Fitted, Selector, dimensions, make_adjacent};
use crate::Result;
use crate::back::choose::choose;
use crate::ir::{Blocks, DType};
use crate::schedule::{Kind, Operand, Rewriter, Task};

/// The task's table or weights, if a kernel can read them packed.
pub(super) fn of(task: &Task) -> Option<Blocks> {
    match (&task.kind, &task.inputs[..]) {
        (Kind::MatMul, [_, Operand::Constant(weights)]) if weights.shape().len() == 2 => {
            weights.transposed(&[1, 0]).as_blocks()
        }
        (Kind::Gather, [Operand::Constant(table), _]) if table.shape()[0] == 1 => {
            table.try_reshaped(&table.shape()[1..])?.as_blocks()
        }
        _ => None,
    }
}

/// Unpacks each input that no kernel reads packed, and says whether one is left.
pub(super) fn keep_or_unpack(task: &mut Task) -> bool {
    let kept = of(task).map(|_| usize::from(task.kind == Kind::MatMul));
    for (index, input) in task.inputs.iter_mut().enumerate() {
        if let (Operand::Constant(tensor), false) = (input, kept == Some(index)) {
            *tensor = tensor.unpacked();
        }
    }
    kept.is_some()
}

pub(super) fn fit(
    selector: &Selector<'_>,
    task: &mut Task,
    rewriter: &mut Rewriter<'_>,
) -> Result<Fitted> {
    let blocks = of(task).expect("its weights are packed");
    match task.kind {
        Kind::Gather => gather(selector, task, blocks),
        _ => product(selector, task, blocks, rewriter),
    }
}

fn gather(selector: &Selector<'_>, task: &Task, blocks: Blocks) -> Result<Fitted> {
    let (count, depth) = (task.output.layout.shape[1], blocks.depth);
    let product = kernels(family::block_product, selector.machine.isa)[0];
    let split = selector.split(task, count, 4.0 * (count * depth) as f64)?;
    let kernel = family::block_gather.on(selector.set(false));
    Ok(Fitted::new(task, kernel, split, move |task, encoder| BlockGather {
        table: panels::store(&blocks, product, encoder),
        length: blocks.lines(),
        indices: encoder.input(task, 1),
        output: encoder.locate(&task.output.reshaped_dense(&[count, depth])).view(),
    }))
}

fn product(
    selector: &Selector<'_>,
    task: &mut Task,
    blocks: Blocks,
    rewriter: &mut Rewriter<'_>,
) -> Result<Fitted> {
    make_adjacent(task, 0, 1, rewriter);
    let (rows, format) = (task.inputs[0].shape()[0], blocks.format);
    let ways = Way::all(selector, &blocks, rows);
    let id = format!(
        "matmul {} by {} bits in {} {} n{}",
        if blocks.rounding.is_some() { "i8" } else { "f32" },
        format.used_bits,
        format.block,
        dimensions(&[rows, blocks.depth]),
        blocks.lines()
    );
    let choice = choose(selector.options, task, id, ways.iter().map(Way::config).collect())?;
    let way = ways[choice.chosen];
    let scratch = [way.parts(), way.scratch(&blocks)];
    if scratch[1] > 0 {
        rewriter.scratch(task, 4 * scratch[0] * scratch[1]);
    }
    Ok(Fitted::new(task, way.kernel, (choice, way.parts()), move |task, encoder| BlockProduct {
        a: encoder.input(task, 0),
        b: panels::store(&blocks, way.kernel, encoder),
        finish: epilogue::encode(task, encoder),
        row_block: way.row_block,
        column_parts: way.grid[1],
        scratch: match scratch[1] {
            0 => params::View::none(),
            _ => encoder.scratch(task, DType::F32, scratch),
        },
    }))
}
