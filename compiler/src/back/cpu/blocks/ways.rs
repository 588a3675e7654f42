//! The kernels and the divisions of work that a product on blocks can take.

use hardwire_kernels::cpu::{Family, Typed, family};
use hardwire_kernels::params::{self, BlockProduct, MATRIX_SIDE};

use crate::back::cpu::fit::{Selector, dimensions};
use crate::back::cpu::machine::Machine;
use crate::ir::Blocks;
use crate::{Config, Isa};

/// A family's kernels on the best instruction set that it has, the tallest tile first.
pub(super) fn kernels(family: Family<BlockProduct>, isa: Isa) -> Vec<Typed<BlockProduct>> {
    let sets = [isa.dots, isa.codes, isa.short_floats].into_iter();
    let mut found = sets.map(|set| Vec::from_iter(family.all(set)));
    found.find(|kernels| !kernels.is_empty()).expect("every processor has them")
}

pub(super) fn width(kernel: Typed<BlockProduct>) -> usize {
    kernel.sizes[1] * kernel.set.lanes
}

/// One way to run a product.
#[derive(Clone, Copy)]
pub(super) struct Way {
    pub kernel: Typed<BlockProduct>,
    /// The parts along the rows, and along the columns.
    pub grid: [usize; 2],
    pub row_block: usize,
}

/// The kernels for this many rows, the best first. They round differently, so the threads must
/// have no say in this order.
fn suitable(isa: Isa, blocks: &Blocks, rows: usize) -> Vec<Typed<BlockProduct>> {
    let rounds = blocks.rounding.is_some();
    let family = if rounds { family::block_product_rounded } else { family::block_product };
    let mut kernels = kernels(family, isa);
    if isa.is_small || 2 * rows <= kernels[0].sizes[0] {
        kernels.reverse();
    }
    kernels.retain(|kernel| rows > 1 || kernel.sizes[0] == 1);
    if let Some(unit) = isa.float_matrix.filter(|_| rounds && rows > 1) {
        // Fewer rows do not repay the unpacking of a panel.
        let place = if rows >= MATRIX_SIDE { 0 } else { kernels.len() };
        kernels.insert(place, family::block_product_narrowed.on(unit));
    }
    kernels
}

/// The most rows that should take turns on a panel.
fn most_rows(kernel: Typed<BlockProduct>, isa: Isa, blocks: &Blocks) -> usize {
    let fitting = |size: usize| isa.caches[1] / (size * blocks.depth);
    match blocks.rounding {
        _ if isa.is_small => kernel.sizes[0],
        _ if kernel.set.is_matrix => fitting(2).clamp(64, 256),
        // More rows gain little from a panel, and their results leave the cache.
        Some(_) => (fitting(1) / 2).clamp(48, 96),
        None => (fitting(4) / 2).clamp(48, 96),
    }
}

impl Way {
    pub fn all(selector: &Selector<'_>, blocks: &Blocks, rows: usize) -> Vec<Self> {
        let (isa, mut ways) = (selector.machine.isa, Vec::new());
        let faster = |a: &Self, b: &Self| a.cycles(blocks, rows).total_cmp(&b.cycles(blocks, rows));
        for kernel in suitable(isa, blocks, rows) {
            let (tile, panels) = (kernel.sizes[0], blocks.lines().div_ceil(width(kernel)));
            let (tiles, most) = (rows.div_ceil(tile), most_rows(kernel, isa, blocks) / tile);
            let way = |grid: [usize; 2]| {
                let own = tiles.div_ceil(grid[0]);
                Self { kernel, grid, row_block: tile * own.div_ceil(own.div_ceil(most)) }
            };
            let best = |parts: usize| {
                let grids = (1..=parts.min(tiles)).map(|down| [down, parts / down]);
                let fits =
                    |&[down, across]: &[usize; 2]| down * across == parts && across <= panels;
                grids.filter(fits).map(way).min_by(faster)
            };
            let counts = selector.part_counts(tiles.max(panels));
            let mut own = Vec::from_iter(counts.into_iter().filter_map(best));
            own.sort_by(faster);
            ways.extend(own);
        }
        ways
    }

    pub fn parts(&self) -> usize {
        self.grid[0] * self.grid[1]
    }

    /// Roughly, the time of the slowest part.
    fn cycles(&self, blocks: &Blocks, rows: usize) -> f64 {
        let (tile, width, set) = (self.kernel.sizes[0], width(self.kernel), self.kernel.set);
        let rows = rows.div_ceil(tile).div_ceil(self.grid[0]) * tile;
        let columns = blocks.lines().div_ceil(width).div_ceil(self.grid[1]) * width;
        // A lane's products in a cycle, and the cycles to ready an element of a row and a weight.
        let (speed, element, weight) = match blocks.rounding {
            _ if set.is_matrix => (16.0, 0.5, 0.2),
            Some(_) => (4.0, 1.2, 0.0),
            None => (1.7, 0.0, 0.0),
        };
        let weight = weight + blocks.format.used_bits as f64 / 8.0 / Machine::BANDWIDTHS[2];
        let of_rows = rows as f64 * (columns as f64 / (speed * set.lanes as f64) + element);
        let of_panels = (rows.div_ceil(self.row_block) * columns) as f64 * weight;
        let fork = if self.parts() > 1 { Machine::FORK_CYCLES } else { 0.0 };
        blocks.depth as f64 * (of_rows + of_panels) + fork
    }

    /// The `f32` elements of scratch space that each part needs, in whole cache lines.
    pub fn scratch(&self, blocks: &Blocks) -> usize {
        let (block, count) = (blocks.format.block, blocks.count());
        let elements = match (blocks.rounding, self.kernel.sizes[0]) {
            _ if self.kernel.set.is_matrix => {
                BlockProduct::narrowed_words(self.row_block, blocks.depth)
            }
            (Some(_), _) => self.row_block * params::Blocks::rounded_words(block, count),
            (None, 1) => 0,
            (None, _) => count * block * width(self.kernel),
        };
        elements.next_multiple_of(16)
    }

    pub fn config(&self) -> Config {
        let tile = dimensions(&[self.kernel.sizes[0], width(self.kernel)]);
        Config::default().with("tile", tile).with("split", self.parts())
    }
}
