//! What the cost model assumes about a processor, beyond its record.

use hardwire_kernels::targets::Set;
use hardwire_kernels::targets::sets::{STRIP, WIDEST_PANEL};

use crate::Isa;

/// The rows of a product that a microkernel keeps in registers, and its vectors of columns.
pub(super) type Tile = (usize, usize);

/// A processor, and the `f32` kernels that a task takes on it.
#[derive(Clone, Copy)]
pub(super) struct Machine {
    pub isa: Isa,
    pub set: &'static Set,
    pub lanes: usize,
    /// The kernels that multiply `bf16` on a matrix unit.
    pub matrix: Option<&'static Set>,
    pub caches: [usize; 2],
}

impl Machine {
    /// Cycles to hand out the parts of a step and to collect them.
    pub const FORK_CYCLES: f64 = 4000.0;
    /// Bytes that one core moves in a cycle, from its second-level cache, the shared one and memory.
    pub const BANDWIDTHS: [f64; 3] = [28.0, 8.0, 5.0];

    pub fn of(isa: Isa) -> Self {
        let (set, matrix, caches) = (isa.floats, isa.float_matrix, isa.caches);
        Self { isa, set, lanes: set.lanes, matrix, caches }
    }

    /// The kernels for rows of this many columns. Half-empty vectors are slower than short ones.
    pub fn for_columns(self, columns: usize) -> Self {
        let set = self.isa.short_floats;
        match columns <= set.lanes && set.lanes < self.lanes {
            true => Self { set, lanes: set.lanes, matrix: None, ..self },
            false => self,
        }
    }

    /// The tiles that are no wider than this many columns need.
    pub fn tiles(&self, columns: usize) -> impl DoubleEndedIterator<Item = Tile> + Clone + use<> {
        let rows = self.set.tile_rows.iter().take(columns.div_ceil(self.lanes));
        rows.enumerate().map(|(index, &rows)| (rows, index + 1))
    }

    /// The same for the panels of wider sets, which it reads in strips.
    pub fn wide_tiles(&self, columns: usize) -> impl Iterator<Item = Tile> + use<> {
        let (this, needed) = (*self, columns.min(WIDEST_PANEL).div_ceil(STRIP * self.lanes));
        let widths = (1..=needed).map(|strips| strips * STRIP);
        widths
            .filter(move |&vectors| this.is_wide(vectors))
            .map(move |vectors| (this.set.tile_rows[STRIP - 1], vectors))
    }

    /// Whether a product of several rows reads a panel of so many vectors in strips.
    pub fn is_wide(&self, vectors: usize) -> bool {
        self.set.reads_strips && vectors > self.set.tile_rows.len()
    }

    /// The tile with the most sums, for products that are not worth a model of their own.
    pub fn best_tile(&self) -> Tile {
        self.tiles(usize::MAX).max_by_key(|(rows, vectors)| rows * vectors).expect("it has tiles")
    }

    /// Its kernels, with the matrix unit if that is needed.
    pub fn set_for(&self, needs_matrix: bool) -> &'static Set {
        self.matrix.filter(|_| needs_matrix).unwrap_or(self.set)
    }
}
