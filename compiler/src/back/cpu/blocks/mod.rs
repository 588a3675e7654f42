//! Products and lookups on weights that stay in blocks of 4 or 8 bits.
//!
//! All of a processor's kernels take panels of one width, so a table that a product shares, and
//! the weights of schedules with different numbers of rows, are stored once.

mod panels;

use hardwire_kernels::cpu::{Family, Typed, family};
use hardwire_kernels::params::{self, BlockGather, BlockProduct};

use super::epilogue;
use super::fit::{Fitted, Selector, dimensions, make_adjacent};
use super::machine::Machine;
use crate::back::choose::choose;
use crate::ir::{Blocks, DType};
use crate::schedule::{Kind, Operand, Rewriter, Task};
use crate::{Config, Isa, Result};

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

/// A family's kernels on the best instruction set that it has, the tallest tile first.
fn kernels(family: Family<BlockProduct>, isa: Isa) -> Vec<Typed<BlockProduct>> {
    let sets = [isa.dots, isa.codes, isa.short_floats].into_iter();
    let mut found = sets.map(|set| Vec::from_iter(family.all(set)));
    found.find(|kernels| !kernels.is_empty()).expect("every processor has them")
}

fn width(kernel: Typed<BlockProduct>) -> usize {
    kernel.sizes[1] * kernel.set.lanes
}

fn gather(selector: &Selector<'_>, task: &Task, blocks: Blocks) -> Result<Fitted> {
    let (count, depth) = (task.output.layout.shape[1], blocks.depth);
    let width = width(kernels(family::block_product, selector.machine.isa)[0]);
    let split = selector.split(task, count, 4.0 * (count * depth) as f64)?;
    let kernel = family::block_gather.on(selector.set(false));
    Ok(Fitted::new(task, kernel, split, move |task, encoder| BlockGather {
        table: panels::store(&blocks, width, encoder),
        length: blocks.lines(),
        indices: encoder.input(task, 1),
        output: encoder.locate(&task.output.reshaped_dense(&[count, depth])).view(),
    }))
}

/// One way to run a product.
#[derive(Clone, Copy)]
struct Way {
    kernel: Typed<BlockProduct>,
    /// The parts along the rows, and along the columns.
    grid: [usize; 2],
    row_block: usize,
}

impl Way {
    fn all(selector: &Selector<'_>, blocks: &Blocks, rows: usize) -> Vec<Self> {
        /// More rows gain little from a panel, and their results leave the cache.
        const MOST_ROWS: usize = 96;
        let (isa, rounds) = (selector.machine.isa, blocks.rounding.is_some());
        let family = if rounds { family::block_product_rounded } else { family::block_product };
        let fitting = isa.caches[1] / 2 / (blocks.depth * if rounds { 1 } else { 4 });
        let mut kernels = kernels(family, isa);
        // Exact tiles add in different orders, so the threads must have no say in this choice.
        if isa.is_small || 2 * rows <= kernels[0].sizes[0] {
            kernels.reverse();
        }
        let mut ways = Vec::new();
        for kernel in kernels.into_iter().filter(|it| rows > 1 || it.sizes[0] == 1) {
            let (tile, panels) = (kernel.sizes[0], blocks.lines().div_ceil(width(kernel)));
            let tiles = rows.div_ceil(tile);
            let way = |grid: [usize; 2]| {
                let own = tiles.div_ceil(grid[0]);
                let most =
                    if isa.is_small { 1 } else { fitting.clamp(MOST_ROWS / 2, MOST_ROWS) / tile };
                Self { kernel, grid, row_block: tile * own.div_ceil(own.div_ceil(most)) }
            };
            let best = |parts: usize| {
                let grids = (1..=parts.min(tiles)).map(|down| [down, parts / down]);
                let grids =
                    grids.filter(|&[down, across]| down * across == parts && across <= panels);
                grids
                    .map(way)
                    .min_by(|a, b| a.cycles(blocks, rows).total_cmp(&b.cycles(blocks, rows)))
            };
            let mut own = Vec::from_iter(
                selector.part_counts(tiles.max(panels)).into_iter().filter_map(best),
            );
            own.sort_by(|a, b| a.cycles(blocks, rows).total_cmp(&b.cycles(blocks, rows)));
            ways.extend(own);
        }
        ways
    }

    fn parts(&self) -> usize {
        self.grid[0] * self.grid[1]
    }

    /// Roughly, the time of the slowest part.
    fn cycles(&self, blocks: &Blocks, rows: usize) -> f64 {
        let (tile, width, lanes) =
            (self.kernel.sizes[0], width(self.kernel), self.kernel.set.lanes);
        let rows = rows.div_ceil(tile).div_ceil(self.grid[0]) * tile;
        let columns = blocks.lines().div_ceil(width).div_ceil(self.grid[1]) * width;
        let (speed, rounding) = if blocks.rounding.is_some() { (5.0, 1.0) } else { (1.5, 0.0) };
        let reading = (rows.div_ceil(self.row_block) * columns * blocks.format.bits) as f64 / 8.0;
        let each = rows as f64 * (columns as f64 / (speed * lanes as f64) + rounding);
        let fork = if self.parts() > 1 { Machine::FORK_CYCLES } else { 0.0 };
        blocks.depth as f64 * (each + reading / Machine::BANDWIDTHS[2]) + fork
    }

    /// The `f32` elements of scratch space that each part needs, in whole cache lines.
    fn scratch(&self, blocks: &Blocks) -> usize {
        let (block, count) = (blocks.format.block, blocks.count());
        let elements = match (blocks.rounding, self.kernel.sizes[0]) {
            (Some(_), _) => self.row_block * params::Blocks::rounded_words(block, count),
            (None, 1) => 0,
            (None, _) => count * block * width(self.kernel),
        };
        elements.next_multiple_of(16)
    }

    fn config(&self) -> Config {
        let tile = dimensions(&[self.kernel.sizes[0], width(self.kernel)]);
        Config::default().with("tile", tile).with("split", self.parts())
    }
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
        format.bits,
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
        b: panels::store(&blocks, width(way.kernel), encoder),
        finish: epilogue::encode(task, encoder),
        row_block: way.row_block,
        column_parts: way.grid[1],
        scratch: match scratch[1] {
            0 => params::View::none(),
            _ => encoder.scratch(task, DType::F32, scratch),
        },
    }))
}
