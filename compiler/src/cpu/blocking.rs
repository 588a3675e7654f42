//! The ways to compute a product, and a model of the cycles that each takes.

use super::fit::Selector;
use super::machine::{Machine, Tile};
use crate::choose::choose;
use crate::plan::Choice;
use crate::schedule::Task;
use crate::{Config, Isa, Result};

/// `batches` products of `[rows, depth]` and `[depth, columns]`.
pub(super) struct Problem {
    pub batches: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// If the rows are gathered from an image, the length of each run.
    pub run: Option<usize>,
    /// If Winograd's method applies, the output's images, height and width.
    pub image: Option<[usize; 3]>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Blocking {
    /// The side of a tile of outputs, under Winograd's method. Such tiles then count as rows.
    pub winograd: Option<usize>,
    pub tile: Tile,
    /// The rows of a block, which stays in cache while all the panels pass.
    pub rows: usize,
    /// The depth of a block.
    pub depth: usize,
    /// The parts along the rows and along the columns.
    pub grid: [usize; 2],
}

/// Candidates, best first.
pub(super) type Ranking = Vec<(Blocking, Config)>;

impl Blocking {
    pub fn parts(&self) -> usize {
        self.grid[0] * self.grid[1]
    }

    pub fn kernel(&self) -> String {
        let family = if self.winograd.is_some() { "winograd" } else { "product" };
        format!("{family}_{}x{}", self.tile.0, self.tile.1)
    }

    fn config(&self, machine: &Machine) -> Config {
        let algorithm = self.winograd.map_or("direct".to_owned(), |side| format!("winograd{side}"));
        Config::default()
            .with("algorithm", algorithm)
            .with("tile", format!("{}x{}", self.tile.0, self.tile.1 * machine.lanes))
            .with("rows", self.rows)
            .with("depth", self.depth)
            .with("split", format!("{}x{}", self.grid[0], self.grid[1]))
    }
}

impl Selector<'_> {
    pub fn choose_blocking(
        &mut self,
        task: &Task,
        id: String,
        problem: &Problem,
    ) -> Result<(Choice, Blocking)> {
        if !self.rankings.contains_key(&id) {
            self.rankings.insert(id.clone(), self.rank(problem));
        }
        let ranking = &self.rankings[&id];
        let candidates = ranking.iter().map(|(_, config)| config.clone()).collect();
        let choice = choose(self.options, task, id, candidates)?;
        let blocking = ranking[choice.chosen].0;
        Ok((choice, blocking))
    }

    /// The best, then the best with each other value of each setting, then the runners-up.
    fn rank(&self, problem: &Problem) -> Ranking {
        const RUNNERS_UP: usize = 8;
        let timed = |blocking| (problem.cycles(&blocking, &self.machine), blocking);
        let mut all: Vec<(f64, Blocking)> =
            self.candidates(problem).into_iter().map(timed).collect();
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mut seen, mut leaders, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for (_, blocking) in all {
            let Blocking { winograd, tile, rows, depth, grid } = blocking;
            let settings = [[tile.0, tile.1], [rows, 0], [depth, 0], grid];
            let known = seen.len();
            for setting in settings.into_iter().enumerate().map(|setting| (winograd, setting)) {
                if !seen.contains(&setting) {
                    seen.push(setting);
                }
            }
            if seen.len() > known { &mut leaders } else { &mut others }.push(blocking);
        }
        leaders.extend(others.into_iter().take(RUNNERS_UP));
        leaders.into_iter().map(|blocking| (blocking, blocking.config(&self.machine))).collect()
    }

    fn candidates(&self, problem: &Problem) -> Vec<Blocking> {
        let direct = self.machine.tiles.iter().map(|&tile| (None, tile));
        let sides = problem.image.iter().flat_map(|_| [Some(2), Some(4)]);
        let tiled = sides
            .flat_map(|side| self.machine.winograd_tiles.iter().map(move |&tile| (side, tile)));
        let mut candidates = Vec::new();
        for (winograd, tile) in direct.chain(tiled) {
            let (rows, depths) = (problem.rows_under(winograd), problem.depths(winograd, tile));
            let panels = problem.columns.div_ceil(tile.1 * self.machine.lanes);
            for grid in self.grids(problem.batches * rows, panels) {
                let share = (problem.batches * rows).div_ceil(grid[0]).min(rows);
                for rows in even_blocks(share, tile.0, &[12, 24, 48, 96, 144, 256]) {
                    let blocking = |&depth| Blocking { winograd, tile, rows, depth, grid };
                    candidates.extend(depths.iter().map(blocking));
                }
            }
        }
        candidates
    }

    /// The ways to lay threads over rows and panels.
    fn grids(&self, rows: usize, panels: usize) -> Vec<[usize; 2]> {
        let mut grids = Vec::new();
        for parts in self.part_counts(rows * panels) {
            for across in (1..=parts).filter(|across| parts.is_multiple_of(*across)) {
                let grid = [(parts / across).min(rows), across.min(panels)];
                if !grids.contains(&grid) {
                    grids.push(grid);
                }
            }
        }
        grids
    }
}

/// Sizes near each of `targets` that cut `total` into nearly equal blocks of whole units.
fn even_blocks(total: usize, unit: usize, targets: &[usize]) -> Vec<usize> {
    let size =
        |&target: &usize| total.div_ceil(total.div_ceil(target)).next_multiple_of(unit).min(total);
    let mut sizes: Vec<usize> = targets.iter().map(size).collect();
    sizes.dedup();
    sizes
}

/// Bytes that one core moves in a cycle, from its second-level cache, the shared one and memory.
const BANDWIDTHS: [f64; 3] = [28.0, 10.0, 4.0];

impl Problem {
    fn rows_under(&self, winograd: Option<usize>) -> usize {
        match (winograd, self.image) {
            (Some(side), Some([images, height, width])) => {
                images * height.div_ceil(side) * width.div_ceil(side)
            }
            _ => self.rows,
        }
    }

    fn depths(&self, winograd: Option<usize>, tile: Tile) -> Vec<usize> {
        match winograd {
            Some(_) => vec![self.depth / 9],
            // One tile uses each weight once, so they are best read in order.
            None if self.rows <= tile.0 => vec![self.depth],
            None => even_blocks(self.depth, self.run.unwrap_or(16), &[128, 256, 384, 768, 1536]),
        }
    }

    /// The time of the slowest part.
    fn cycles(&self, blocking: &Blocking, machine: &Machine) -> f64 {
        let Blocking { winograd, tile: (tile_rows, vectors), grid, .. } = *blocking;
        let (lanes, [l1, l2]) = (machine.lanes as f64, machine.caches.map(|bytes| bytes as f64));
        let points = winograd.map_or(1, |side| (side + 2) * (side + 2)) as f64;
        let depth = if winograd.is_some() { self.depth / 9 } else { self.depth };
        let share = (self.batches * self.rows_under(winograd)).div_ceil(grid[0]);
        let panels = self.columns.div_ceil(vectors * machine.lanes).div_ceil(grid[1]) as f64;
        let span = share.min(self.rows_under(winograd));
        let spans = share as f64 / span as f64;
        let tiles = span / blocking.rows * blocking.rows.div_ceil(tile_rows)
            + (span % blocking.rows).div_ceil(tile_rows);
        let (tiles, blocks) = (spans * tiles as f64, spans * span.div_ceil(blocking.rows) as f64);
        let (rows, slices, depth) =
            (share as f64, depth.div_ceil(blocking.depth) as f64, depth as f64);
        let (vectors, height) = (vectors as f64, rows / tiles);
        let (width, block_rows, block_depth) =
            (vectors * lanes, blocking.rows as f64, blocking.depth as f64);

        // Two multiply-adds and two loads start in each cycle, and a multiply-add takes four.
        let mut step = (height * vectors / 2.0).max((height + vectors) / 2.0 * 1.15).max(4.0);
        step += 0.06 * (height + vectors);
        if 4.0 * block_depth * width > 0.8 * l1 {
            step += 0.04 * 4.0 * width / BANDWIDTHS[0];
            step = step.max(4.0 * width / BANDWIDTHS[0]);
        }
        if 4.0 * block_rows * block_depth > l2 / 2.0 {
            step += 0.2 * 4.0 * height / BANDWIDTHS[1];
        }
        let each_tile = depth * step + slices * (20.0 + 1.5 * height * vectors);
        let arithmetic = points * panels * (tiles * each_tile + blocks * slices * 40.0);

        let weights = 4.0 * points * depth * panels * width;
        let again =
            if weights > l2 / 2.0 { weights * (blocks - spans) / BANDWIDTHS[1] } else { 0.0 };
        let streaming = spans * weights / BANDWIDTHS[2] + again;
        let outputs = 4.0 * block_rows * panels * width;
        let revisits = if outputs > l2 / 2.0 {
            0.3 * (slices - 1.0) * blocks * outputs / BANDWIDTHS[1]
        } else {
            0.0
        };

        let (preparing, scratch) = match (winograd, self.run) {
            (Some(_), _) => {
                let vectors = (depth / lanes).ceil() + panels * vectors;
                let scratch = 4.0 * points * block_rows * depth.max(panels * width);
                let spills = if scratch > 0.75 * l2 { 4.0 * lanes / BANDWIDTHS[1] } else { 0.0 };
                (rows * points * (8.0 + vectors * (2.5 + lanes / 8.0 + spills)), scratch)
            }
            (None, Some(run)) => {
                let each_run = 3.0 + 1.5 * run.div_ceil(machine.lanes) as f64;
                (
                    rows * (10.0 * slices + depth / run as f64 * each_run),
                    4.0 * block_rows * block_depth,
                )
            }
            (None, None) => (0.0, 0.0),
        };
        let fork = if blocking.parts() > 1 { Machine::FORK_CYCLES } else { 0.0 };
        // Fetching ahead hides most of the shorter of the two.
        let overlapped = arithmetic.max(streaming) + 0.2 * arithmetic.min(streaming);
        let cycles = overlapped + revisits + preparing + fork;
        match machine.isa {
            // Small processors have little memory, and Winograd's weights are up to four times as large.
            Isa::Portable => cycles * points + scratch,
            _ => cycles + scratch / 64.0,
        }
    }
}
