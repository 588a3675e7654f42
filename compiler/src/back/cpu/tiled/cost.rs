//! The ways to share out and block a product on a matrix unit, and the cycles that each takes.

use hardwire_kernels::params::{MATRIX_SIDE, Tiling};

use super::{Factors, Shape};
use crate::back::cpu::cost::ramp;
use crate::back::cpu::fit::Selector;
use crate::back::cpu::machine::Machine;

/// Bytes that a core fetches in a cycle from beyond its own caches, be it from memory or another core.
const FAR: f64 = Machine::BANDWIDTHS[2];
/// What stays in the first-level cache while the other side streams past it.
const NEAR_BYTES: usize = 20 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Way {
    /// Whether the rows are copied first.
    pub stages: bool,
    /// Those of a block.
    pub rows: usize,
    /// The parts along the blocks and along the panels.
    pub grid: [usize; 2],
}

impl Shape {
    /// The least cycles on one thread.
    pub fn cycles_alone(&self, selector: &Selector<'_>) -> f64 {
        self.rank(selector, |_| vec![1])[0].0
    }

    /// Every way for the counts of parts that suit so many items, the fastest first.
    pub(super) fn rank(
        &self,
        selector: &Selector<'_>,
        counts: impl Fn(usize) -> Vec<usize>,
    ) -> Vec<(f64, Way)> {
        let (images, rows) = (self.images(), self.rows());
        let (panels, mut ways) = (self.columns.div_ceil(MATRIX_SIDE), Vec::new());
        for parts in counts(images * rows.div_ceil(Tiling::HEIGHT) * panels) {
            for across in (1..=parts).filter(|across| parts.is_multiple_of(*across)) {
                for target in [32, 64, 128, 256, 512, 1024] {
                    // Each row of the grid gets as many blocks, which are whole squares if they can be.
                    let down = parts / across;
                    let blocks = (images * rows.div_ceil(target)).next_multiple_of(down);
                    let even = rows.div_ceil(blocks.div_ceil(images));
                    for size in [even.next_multiple_of(MATRIX_SIDE).min(rows), even] {
                        let grid = [down.min(images * rows.div_ceil(size)), across.min(panels)];
                        for stages in [false, true].into_iter().filter(|&it| it || self.is_ready())
                        {
                            let way = Way { stages, rows: size, grid };
                            ways.extend(Some(way).filter(|way| !ways.contains(way)));
                        }
                    }
                }
            }
        }
        let mut timed =
            Vec::from_iter(ways.into_iter().map(|way| (self.cycles(&way, &selector.machine), way)));
        timed.sort_by(|a, b| a.0.total_cmp(&b.0));
        timed
    }

    /// Each group of each image counts as one.
    fn images(&self) -> usize {
        self.groups * self.x.layout.shape[0]
    }

    /// The bytes that the unit reads for so many rows.
    fn block_bytes(&self, rows: usize) -> usize {
        self.phases().len()
            * (rows + self.halo())
            * self.slices()
            * self.factors.terms()
            * Tiling::SLICE
    }

    /// See [`Tiling::near`]. Neighbouring taps read the same rows.
    pub(super) fn near(&self, way: &Way) -> [bool; 2] {
        let rows = self.block_bytes(way.rows) <= NEAR_BYTES || self.tap_counts()[1] > 1;
        [rows, self.panel_bytes() <= NEAR_BYTES && way.rows > MATRIX_SIDE]
    }

    /// The time of the slowest part.
    fn cycles(&self, way: &Way, machine: &Machine) -> f64 {
        let (shape, [down, across]) = (&self.x.layout.shape, way.grid);
        let per_image = self.rows().div_ceil(way.rows);
        let blocks = (self.images() * per_image).div_ceil(down);
        let rows = (blocks * way.rows).min(self.images() * self.rows()) as f64;
        let panels = self.columns.div_ceil(MATRIX_SIDE).div_ceil(across) as f64;
        let squares = (rows / way.rows as f64 * way.rows.div_ceil(MATRIX_SIDE) as f64).ceil();
        let (blocks, height) = (blocks as f64, rows / squares / 2.0);

        let set = machine.isa.tiles.expect("it has a shape");
        let registers = (Tiling::HEIGHT / set.lanes) as f64;
        // A tile takes a cycle for each row and a few more, and two stream in from the second-level cache.
        let each = 3.3 * height + 15.0;
        let stride = self.x.layout.strides[2].unsigned_abs() * self.x.dtype.size();
        let step = match (self.factors, self.near(way)) {
            // In vectors, each lane multiplies a group at a time.
            _ if !set.is_matrix => registers * (128.0 / set.group as f64 + 4.0) * height.max(3.0),
            (Factors::Thirds, _) => 6.0 * each.max(45.0),
            // Such rows fall into a few sets of the caches.
            (_, [false, _]) if !way.stages && stride.is_multiple_of(512) => 1.55 * each,
            (_, [false, false]) => 1.2 * each.max(55.0),
            _ => 1.05 * each.max(50.0),
        };
        let unit = panels * squares * (self.steps() as f64 * step + 150.0);
        let outputs = rows * panels * 2.0 * self.outputs[1] as f64 / self.pitch() as f64;
        let vector = registers * outputs * self.finishing as f64 / 2.0;
        // The two units share the core's decoders, and hardly overlap.
        let arithmetic = unit + 0.8 * vector + 400.0 * blocks * panels;

        let (block, panel) = (self.block_bytes(way.rows) as f64, self.panel_bytes() as f64);
        let (l2, weights) = (machine.caches[1] as f64, panels * panel);
        let groups = self.groups.div_ceil(down) as f64;
        let again = (blocks - groups) * ramp(block + weights, 0.9 * l2, 1.8 * l2);
        let spilled =
            (panels - 1.0) * blocks * block * ramp(block + 2.0 * panel, 1.3 * l2, 2.6 * l2);
        let streaming = (weights * (groups + again) + spilled) / FAR;
        // Only the first block can hide the first reading of the weights.
        let exposed = (weights / FAR - arithmetic / blocks).max(0.0).min(arithmetic);

        let pixels =
            (self.phases().len() * self.slices()) as f64 * (rows + blocks * self.halo() as f64);
        let converting = match self.factors {
            Factors::Thirds => 14.0,
            _ if self.x.dtype.size() == 4 => 6.0,
            _ => 4.5,
        };
        let folding = match self.folds {
            true if self.is_planar() => 4.0 * shape[3] as f64,
            true => 4.0,
            false => 0.0,
        };
        let staging = if way.stages {
            pixels * (registers * converting + folding) + 300.0 * blocks
        } else {
            0.0
        };
        arithmetic.max(streaming)
            + 0.25 * arithmetic.min(streaming)
            + if streaming < arithmetic { exposed } else { 0.0 }
            + staging
            + self.sharing(way, rows, panels)
            // Others can only help a slow thread with the pieces that it has not begun.
            + if down * across > 1 { 0.5 * arithmetic / (blocks * panels) } else { 0.0 }
    }

    /// The cycles to hand out the parts, and to fetch what other threads wrote or read.
    fn sharing(&self, way: &Way, rows: f64, panels: f64) -> f64 {
        let [down, across] = way.grid;
        if down * across == 1 {
            return 0.0;
        }
        let pixel = (self.x.layout.shape[3] * self.x.dtype.size() * self.phases().len()) as f64;
        let foreign = rows * (1.0 - 0.7 / across as f64) + self.halo() as f64;
        // Two parts that write halves of a cache line take it from each other.
        let is_torn = self.factors == Factors::Codes && across > 1 && panels % 2.0 == 1.0;
        // The next step will mostly share out rows, and so may the last have.
        let size = self.factors.size() * self.factors.terms().min(2);
        let scattered = rows * panels * (MATRIX_SIDE * size) as f64 * (1.0 - 1.0 / across as f64);
        Machine::FORK_CYCLES
            + (foreign * pixel + scattered) / FAR
            + if is_torn { 30.0 * rows } else { 0.0 }
    }
}
