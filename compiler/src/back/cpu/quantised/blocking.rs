//! The ways to compute a product on codes, and a model of the cycles that each takes.

use hardwire_kernels::cpu::{Typed, family};
use hardwire_kernels::params::{BoundedProduct, CodeProduct};

use super::Kernels;
use crate::Config;
use crate::back::cpu::fit::Selector;
use crate::back::cpu::machine::{Machine, Tile};

/// `batches` products of `[rows, depth]` and `[depth, columns]`.
pub(super) struct Problem {
    pub shape: [usize; 3],
    pub depth: usize,
    /// The method for `f32` rows, if they are.
    pub weight_only: Option<Method>,
    /// If the rows must be gathered from an image, the stretches that each is copied in.
    pub runs: Option<usize>,
    /// If the weights pair up well, the instructions for one row of all the batches.
    pub paired: Option<usize>,
    pub packs_at_run_time: bool,
    /// The vector instructions that finish each vector of results.
    pub finishing: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    Dots,
    Paired,
    /// Runs of byte products in 16 bits.
    Bounded,
    Matrix,
    /// Instructions on two rows and two columns.
    Squares,
    Bytes,
    Nibbles,
}

impl Method {
    /// Its kernel for each tile. A processor may have none.
    fn kernels(self, kernels: Kernels) -> impl Iterator<Item = Typed<CodeProduct>> {
        let (family, set) = match self {
            Self::Dots => (family::code_product, Some(kernels.dots)),
            Self::Matrix => (family::code_product, kernels.matrix.filter(|set| set.is_matrix)),
            Self::Squares => (family::code_product, kernels.matrix.filter(|set| !set.is_matrix)),
            Self::Paired => (family::code_product_paired, Some(kernels.set)),
            Self::Bounded => (family::code_product, None),
            Self::Bytes => (family::code_product_bytes, Some(kernels.set)),
            Self::Nibbles => (family::code_product_nibbles, Some(kernels.set)),
        };
        set.into_iter().flat_map(move |set| family.all(set))
    }

    fn tiles(self, kernels: Kernels) -> Vec<[usize; 2]> {
        match self {
            Self::Bounded => {
                family::code_product_bounded.all(kernels.dots).map(|it| it.sizes).collect()
            }
            _ => self.kernels(kernels).map(|it| it.sizes).collect(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Blocking {
    pub method: Method,
    pub tile: Tile,
    /// The rows of a block, which stays in cache while all the panels pass.
    pub rows: usize,
    /// The parts along the rows and along the columns.
    pub grid: [usize; 2],
}

impl Blocking {
    pub fn parts(&self) -> usize {
        self.grid[0] * self.grid[1]
    }

    pub fn kernel(&self, kernels: Kernels) -> Typed<CodeProduct> {
        let is_own = |kernel: &Typed<_>| kernel.sizes == [self.tile.0, self.tile.1];
        self.method.kernels(kernels).find(is_own).expect("its tile came from the catalogue")
    }

    pub fn config(&self, kernels: Kernels) -> Config {
        let algorithm = match self.method {
            Method::Paired => "paired",
            Method::Bounded => "bounded",
            Method::Matrix => "amx",
            Method::Squares => "i8mm",
            _ => "direct",
        };
        Config::default()
            .with("algorithm", algorithm)
            .with("tile", format!("{}x{}", self.tile.0, self.tile.1 * kernels.lanes))
            .with("rows", self.rows)
            .with("split", format!("{}x{}", self.grid[0], self.grid[1]))
    }
}

/// Keeps the candidates with the panels of the largest tile, which do not depend on the rows.
pub(super) fn keep_common_layout(ranking: &mut Vec<Blocking>) {
    // Their tile is no larger than that of the dot products, and a single row would waste most of it.
    ranking.retain(|it| !matches!(it.method, Method::Squares | Method::Bounded));
    let layout = |it: &Blocking| (it.method, it.tile.1);
    let common = ranking.iter().max_by_key(|it| (it.tile.0 * it.tile.1, it.tile.1)).map(layout);
    ranking.retain(|it| Some(layout(it)) == common);
}

impl Problem {
    /// The least cycles on one thread.
    pub fn cycles_alone(&self, selector: &Selector<'_>, kernels: Kernels) -> f64 {
        let best = self.rank(selector, kernels).into_iter().find(|it| it.parts() == 1);
        self.cycles(&best.expect("one part is always a choice"), kernels, &selector.machine)
    }

    /// Every candidate, the fastest first.
    pub fn rank(&self, selector: &Selector<'_>, kernels: Kernels) -> Vec<Blocking> {
        let methods = [
            self.weight_only.or(Some(Method::Dots)),
            self.paired.map(|_| Method::Paired),
            (self.weight_only.is_none() && self.depth <= BoundedProduct::DEEPEST)
                .then_some(Method::Bounded),
            self.weight_only.is_none().then_some(Method::Matrix),
            (self.weight_only.is_none() && !self.packs_at_run_time).then_some(Method::Squares),
        ];
        let ways = methods.into_iter().flatten().flat_map(|method| {
            method.tiles(kernels).into_iter().map(move |sizes| (method, Tile::from(sizes)))
        });
        let ([batches, height, columns], mut all) = (self.shape, Vec::new());
        for (method, tile) in ways {
            let together = if method == Method::Bounded { 2 } else { 1 };
            let panels = columns.div_ceil(together * tile.1 * kernels.lanes);
            for parts in selector.part_counts(batches * height * panels) {
                for across in (1..=parts).filter(|across| parts.is_multiple_of(*across)) {
                    let grid = [(parts / across).min(batches * height), across.min(panels)];
                    let share = (batches * height).div_ceil(grid[0]).min(height);
                    for target in [32, 64, 128, CodeProduct::MOST_ROWS] {
                        let most = CodeProduct::MOST_ROWS / tile.0 * tile.0;
                        let rows = share.div_ceil(share.div_ceil(target)).next_multiple_of(tile.0);
                        let blocking =
                            Blocking { method, tile, rows: rows.min(most).min(share), grid };
                        all.extend(Some(blocking).filter(|blocking| !all.contains(blocking)));
                    }
                }
            }
        }
        let time = |blocking: &Blocking| self.cycles(blocking, kernels, &selector.machine) as u64;
        all.sort_by_cached_key(time);
        all
    }

    /// The depth with its padding, and how much of it one tile of a matrix unit holds.
    pub fn padded_depth(&self, method: Method, kernels: Kernels) -> (usize, usize) {
        let unit = match method {
            Method::Dots => kernels.dots.group,
            Method::Squares => 8,
            Method::Paired => 4,
            Method::Bounded => return (BoundedProduct::depth(self.depth), 4),
            Method::Bytes => 1,
            Method::Nibbles => 2,
            Method::Matrix => {
                // One more step is cheaper than gathering rows only to pad them.
                let steps = self.depth.div_ceil(64);
                let exact = [steps, steps + 1]
                    .into_iter()
                    .find(|steps| self.depth.is_multiple_of(4 * steps));
                exact
                    .filter(|_| self.runs.is_none())
                    .map_or(self.depth.min(64), |steps| self.depth / steps)
                    .next_multiple_of(4)
            }
        };
        (self.depth.next_multiple_of(unit), unit)
    }

    /// The time of the slowest part.
    pub fn cycles(&self, blocking: &Blocking, kernels: Kernels, machine: &Machine) -> f64 {
        /// Bytes that one core moves in a cycle, from the shared cache and from memory.
        const BANDWIDTHS: [f64; 2] = [10.0, 5.0];
        let Blocking { method, tile: (tile_rows, vectors), grid, .. } = *blocking;
        let ([batches, height, columns], (depth, unit)) =
            (self.shape, self.padded_depth(method, kernels));
        let (share, width) = ((batches * height).div_ceil(grid[0]), vectors * kernels.lanes);
        let (span, all_panels) = (share.min(height), columns.div_ceil(width));
        let (spans, panels) = (share as f64 / span as f64, all_panels.div_ceil(grid[1]) as f64);
        let tiles = span / blocking.rows * blocking.rows.div_ceil(tile_rows)
            + (span % blocking.rows).div_ceil(tile_rows);
        let (tiles, blocks) = (spans * tiles as f64, spans * span.div_ceil(blocking.rows) as f64);
        let (rows, vectors, steps) = (tile_rows as f64, vectors as f64, (depth / unit) as f64);

        // Two multiplications and two loads start in each cycle, and a dot product takes four.
        let step = |extra: f64| {
            ((rows + extra) * vectors / 2.0).max((rows + vectors) / 1.7).max(4.0) + 0.5
        };
        let finishing = rows * (vectors * self.finishing as f64 / 2.0 + 2.0) + 20.0;
        let each_tile = match method {
            Method::Dots => steps * step(0.0) + finishing,
            // Each pair of rows is first joined in one register.
            Method::Squares => steps * step(0.75) + finishing + rows * vectors,
            Method::Bytes => steps * step(2.0) + finishing,
            Method::Nibbles => 2.0 * steps * step(4.0) + finishing,
            Method::Paired => {
                let each_row = self.paired.unwrap_or(0) as f64 / (batches * all_panels) as f64;
                rows * each_row / 3.2 + finishing
            }
            Method::Bounded => {
                // Each block also takes the centre out of a panel, and each row is measured once.
                let shared = 3.0 * steps * blocks / tiles + rows * (0.85 * steps + 4.0) / panels;
                steps * step(0.0) + 0.5 * finishing + shared
            }
            Method::Matrix => {
                // Tiles of weights come from the second-level cache once a panel outgrows the first.
                let step = if depth * width > machine.caches[0] / 2 { 140.0 } else { 110.0 };
                ((steps * step + 100.0) * vectors / 2.0).max(finishing) + 100.0 * vectors + 60.0
            }
        };
        let arithmetic = panels * (tiles * each_tile + blocks * 60.0);

        let (l2, size) =
            (machine.caches[1] as f64, if self.weight_only.is_some() { 4.0 } else { 1.0 });
        let weights = (depth * width) as f64 * panels;
        let again =
            if weights > l2 / 2.0 { weights * (blocks - spans) / BANDWIDTHS[0] } else { 0.0 };
        let (streaming, packing) = match self.packs_at_run_time {
            true => (0.0, blocks * weights / 2.0),
            false => (spans * weights / BANDWIDTHS[1] + again, 0.0),
        };
        let row_bytes = size * depth as f64;
        let gathering =
            self.runs.map_or(0.0, |runs| share as f64 * (4.0 * runs as f64 + row_bytes / 32.0));
        // A block is best small enough for the second-level cache, and its results for the first.
        let block_bytes = blocking.rows as f64 * row_bytes;
        let crowding =
            1.0 + 0.2 * block_bytes / l2 + 0.02 * blocking.rows as f64 * panels * width as f64 / l2;
        let fork = if blocking.parts() > 1 { Machine::FORK_CYCLES } else { 0.0 };
        crowding * arithmetic.max(streaming)
            + 0.2 * arithmetic.min(streaming)
            + packing
            + gathering
            + fork
    }
}
