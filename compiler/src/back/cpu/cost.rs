//! A model of the cycles that each way to compute a product takes.

use hardwire_kernels::params::MATRIX_SIDE;
use hardwire_kernels::targets::sets::STRIP;

use super::blocking::{Blocking, Method, Problem};
use super::machine::Machine;
use crate::ir::DType;

const NEAR: f64 = Machine::BANDWIDTHS[0];
const SHARED: f64 = Machine::BANDWIDTHS[1];
const MEMORY: f64 = Machine::BANDWIDTHS[2];
const LONGEST_SUM: usize = 256;

/// The work of the slowest part.
struct Share {
    /// The products for each tile of outputs: 1, but for Winograd's method.
    points: f64,
    rows: f64,
    depth: f64,
    /// Vectors of columns, and the panels that hold them.
    vectors: f64,
    panels: f64,
    /// The batches or planes that the rows lie in, and their blocks and tiles.
    spans: f64,
    blocks: f64,
    tiles: f64,
    /// Blocks of the depth.
    slices: f64,
}

impl Problem {
    /// The time of the slowest part.
    pub fn cycles(&self, blocking: &Blocking) -> f64 {
        let share = self.share(blocking);
        let (lanes, l2) = (self.machine.lanes as f64, self.machine.caches[1] as f64);
        let arithmetic = match blocking.method {
            Method::Matrix => self.on_matrix_unit(blocking, &share),
            _ => self.arithmetic(blocking, &share),
        };

        let weights =
            self.storage.size() as f64 * share.points * share.depth * share.vectors * lanes;
        let passes = if self.batches > 1 { share.spans } else { 1.0 };
        let again = (share.blocks - passes) * ramp(weights, 0.4 * l2, l2) / SHARED;
        let streaming = weights * (passes / MEMORY + again);
        // Fetching ahead hides most of the shorter of the two, though less when cores compete.
        let exposed = if blocking.parts() > 1 { 0.3 } else { 0.15 };
        let overlapped = arithmetic.max(streaming) + exposed * arithmetic.min(streaming);

        let outputs = 4.0 * blocking.rows as f64 * share.vectors * lanes;
        let revisits = 0.3 * (share.slices - 0.7) * share.blocks * outputs / SHARED;
        let (preparing, scratch) = self.preparing(blocking, &share);
        let cycles = overlapped
            + revisits * ramp(outputs, 0.25 * l2, l2)
            + preparing
            + self.sharing(blocking);
        // A longer chain of sums rounds more than ONNX Runtime's, and saves only a few percent.
        let is_long = blocking.depth > LONGEST_SUM
            && matches!(blocking.method, Method::Direct | Method::Gathered);
        let cycles = if is_long && self.storage == DType::F32 { 1.1 * cycles } else { cycles };
        match self.machine.isa.is_small {
            // Small processors have little memory, and Winograd's weights are up to four times as large.
            true => cycles * share.points + scratch,
            false => cycles + scratch / 64.0,
        }
    }

    fn share(
        &self,
        &Blocking { method, tile, grid, rows: block, depth: slice }: &Blocking,
    ) -> Share {
        let [points, depth] = self.products_under(method);
        let [all, span] = self.rows_under(method);
        let rows = all.div_ceil(grid[0]);
        let span = span.min(rows);
        let spans = rows as f64 / span as f64;
        let tiles = span / block * block.div_ceil(tile.0) + (span % block).div_ceil(tile.0);
        let vectors = self.columns.div_ceil(self.machine.lanes);
        let panels = (self.groups * vectors.div_ceil(tile.1)).div_ceil(grid[1]);
        Share {
            points: points as f64,
            rows: rows as f64,
            depth: depth as f64,
            vectors: (panels * tile.1).min(vectors * self.groups) as f64,
            panels: panels as f64,
            spans,
            blocks: spans * span.div_ceil(block) as f64,
            tiles: spans * tiles as f64,
            slices: depth.div_ceil(slice) as f64,
        }
    }

    /// The cycles in the microkernel.
    fn arithmetic(&self, blocking: &Blocking, share: &Share) -> f64 {
        let (lanes, [l1, l2]) =
            (self.machine.lanes as f64, self.machine.caches.map(|bytes| bytes as f64));
        let (height, block_depth) = (share.rows / share.tiles, blocking.depth as f64);
        let runs = match (blocking.method, self.run_under(blocking.method)) {
            (Method::Direct, Some(run)) => share.depth / run as f64,
            _ => 0.0,
        };
        let is_wide = blocking.tile.0 > 1 && self.machine.is_wide(blocking.tile.1);
        // Rows that lie an even number of cache lines apart reach only some of the cache's sets.
        let stride = 4 * blocking.tile.1 * self.machine.lanes;
        let l1 = if is_wide { l1 / (1 << stride.div_ceil(64).trailing_zeros()) as f64 } else { l1 };
        let tile = |vectors: f64| {
            // Two multiply-adds and two loads start in each cycle, and a multiply-add takes four.
            let loads = (height + vectors) / 2.0 * 1.3;
            let mut step = (height * vectors / 2.0).max(loads).max(4.0) + 0.06 * (height + vectors);
            let row_bytes = 4.0 * vectors * lanes;
            if block_depth * row_bytes > 0.8 * l1 {
                step = (step + 0.04 * row_bytes / NEAR).max(row_bytes / NEAR);
            }
            let block_bytes = 4.0 * blocking.rows as f64 * block_depth;
            step += 0.2 * 4.0 * height / SHARED * ramp(block_bytes, 0.4 * l2, l2);
            share.depth * step + 2.0 * runs + share.slices * (20.0 + 1.5 * height * vectors)
        };
        let whole = if is_wide { STRIP } else { blocking.tile.1 } as f64;
        let (full, rest) = ((share.vectors / whole).floor(), share.vectors % whole);
        let panels = full * tile(whole) + if rest > 0.0 { tile(rest) } else { 0.0 };
        let calls =
            if blocking.tile.0 == 1 { 0.0 } else { share.panels * share.blocks * share.slices };
        let calls = calls * blocking.tile.1 as f64 / whole;
        let lone = if blocking.tile.0 == 1 { 0.5 } else { 1.0 };
        let widens = self.storage.size() < 4 && blocking.tile.0 > 1;
        let widening = if widens { 1.5 * share.blocks * share.depth * share.vectors } else { 0.0 };
        share.points * (lone * share.tiles * panels + 60.0 * calls) + widening
    }

    /// The cycles to narrow the rows and to multiply them in squares.
    fn on_matrix_unit(&self, blocking: &Blocking, share: &Share) -> f64 {
        let (side, l2) = (MATRIX_SIDE as f64, self.machine.caches[1] as f64);
        let run = self.run_under(Method::Matrix).unwrap_or(self.depth) as f64;
        let each_row = 10.0 + share.depth / run * (2.0 + 4.0 * (run / side).ceil());
        let spills = ramp(2.0 * blocking.rows as f64 * share.depth, 0.5 * l2, 2.0 * l2);
        let step = 90.0 + spills * 2.0 * side * side / SHARED;
        let squares = share.tiles * ((share.depth / side).ceil() * step + 250.0);
        (self.groups as f64).min(share.panels) * share.rows * each_row
            + share.panels * (squares + 300.0 * share.blocks)
    }

    /// The cycles to copy or transform the inputs and outputs, and the bytes of scratch space.
    fn preparing(&self, blocking: &Blocking, share: &Share) -> (f64, f64) {
        let (lanes, l2) = (self.machine.lanes as f64, self.machine.caches[1] as f64);
        let block_rows = blocking.rows as f64;
        match (blocking.method, &self.windows) {
            (Method::Winograd(_), _) => {
                // Other cores wrote the inputs, and every part across transforms them again.
                let far = if blocking.parts() > 1 { 1.4 } else { 1.0 };
                // Along a line, a block is whole groups, and its later segments read past its end.
                let (channels, held) = self.line.map_or((share.depth, block_rows), |line| {
                    let groups = blocking.rows.div_ceil(line.window.dilation) + line.segments - 1;
                    (line.channels as f64, (groups * line.window.dilation) as f64)
                });
                let vectors = far * held / block_rows * (channels / lanes).ceil() + share.vectors;
                let scratch = 4.0 * share.points * held * channels.max(share.vectors * lanes);
                // Its inputs, residuals and outputs are fetched ahead, and need room too.
                let fetched = self
                    .line
                    .map_or(0.0, |_| 16.0 * block_rows * (channels + 2.0 * share.vectors * lanes));
                let spills = 4.0 * lanes / SHARED * ramp(scratch + fetched, 0.45 * l2, 1.5 * l2);
                (
                    share.rows * share.points * (8.0 + vectors * (2.5 + lanes / 8.0 + spills)),
                    scratch,
                )
            }
            (Method::Gathered, Some(windows)) => {
                let each_run = 4.0 + 3.0 * windows.runs[0].div_ceil(self.machine.lanes) as f64;
                let each_row =
                    10.0 * share.slices + share.depth / windows.runs[0] as f64 * each_run;
                let groups = (self.groups as f64).min(share.panels);
                (groups * share.rows * each_row, 4.0 * block_rows * blocking.depth as f64)
            }
            (Method::Direct | Method::Matrix, Some(windows)) => {
                let band = windows
                    .band
                    .map_or(0.0, |[first, each]| first as f64 + each as f64 * block_rows);
                let spills = 8.0 * lanes / SHARED * ramp(4.0 * band, 0.5 * l2, l2);
                (share.blocks * (200.0 + band / lanes * (3.0 + spills)), 4.0 * band)
            }
            _ => (0.0, 0.0),
        }
    }

    /// The cycles to hand out the parts, and to fetch the rows that other threads wrote.
    fn sharing(&self, blocking: &Blocking) -> f64 {
        if blocking.parts() == 1 {
            return 0.0;
        }
        let channels = self.windows.as_ref().map_or(self.depth, |windows| windows.fresh);
        let bytes = 4.0 * (self.batches * self.rows * channels) as f64 / blocking.grid[0] as f64;
        let foreign = 1.0 - 0.7 / blocking.grid[1] as f64;
        Machine::FORK_CYCLES + 0.5 * foreign * bytes / SHARED
    }
}

/// From 0 at `start` to 1 at `end`: how much of something that size has fallen out of a cache.
pub(super) fn ramp(bytes: f64, start: f64, end: f64) -> f64 {
    ((bytes - start) / (end - start)).clamp(0.0, 1.0)
}
