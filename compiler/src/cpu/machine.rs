//! What the cost model assumes about the processors that have each instruction set.

use hardwire_kernels::params::{TILES_IN_16_REGISTERS, TILES_IN_32_REGISTERS};

use super::code::KernelName;
use crate::Isa;

/// The rows of a product that a microkernel keeps in registers, and its vectors of columns.
pub(super) type Tile = (usize, usize);

#[derive(Clone, Copy)]
pub(super) struct Machine {
    pub isa: Isa,
    pub lanes: usize,
    /// The most rows of a tile, for each number of vectors from 1.
    tile_rows: &'static [usize],
    /// The module of the kernels that multiply `bf16` on a matrix unit.
    pub matrix: Option<&'static str>,
    /// The bytes of the first-level and second-level caches that one thread can count on.
    pub caches: [usize; 2],
}

impl Machine {
    /// Cycles to hand out the parts of a step and to collect them.
    pub const FORK_CYCLES: f64 = 4000.0;
    /// Bytes that one core moves in a cycle, from its second-level cache, the shared one and memory.
    pub const BANDWIDTHS: [f64; 3] = [28.0, 8.0, 5.0];

    pub fn of(isa: Isa) -> Self {
        let narrow = Self {
            isa,
            lanes: 4,
            tile_rows: TILES_IN_16_REGISTERS,
            matrix: None,
            caches: [32 << 10, 512 << 10],
        };
        let wide = Self { tile_rows: TILES_IN_32_REGISTERS, ..narrow };
        match isa {
            Isa::Portable => narrow,
            Isa::Avx2 => Self { lanes: 8, ..narrow },
            Isa::Neon => wide,
            Isa::Amx => Self { matrix: Some("amx_bf16"), ..Self::of(isa.floats()) },
            Isa::AmxEmulated => {
                Self { matrix: Some("amx_bf16_emulated"), ..Self::of(isa.floats()) }
            }
            Isa::Avx512Vnni | Isa::NeonDot => Self::of(isa.floats()),
            Isa::Avx512 | Isa::Portable16 => {
                Self { lanes: 16, caches: [32 << 10, 1 << 20], ..wide }
            }
        }
    }

    /// The kernels for rows of this many columns. Half-empty vectors are slower than short ones.
    pub fn for_columns(self, columns: usize) -> Self {
        match self.isa {
            Isa::Avx512 if columns <= 8 => Self { caches: self.caches, ..Self::of(Isa::Avx2) },
            _ => self,
        }
    }

    /// The tiles that are no wider than this many columns need.
    pub fn tiles(&self, columns: usize) -> impl DoubleEndedIterator<Item = Tile> + Clone + use<> {
        let rows = self.tile_rows.iter().take(columns.div_ceil(self.lanes));
        rows.enumerate().map(|(index, &rows)| (rows, index + 1))
    }

    /// The tile with the most sums, for products that are not worth a model of their own.
    pub fn best_tile(&self) -> Tile {
        self.tiles(usize::MAX).max_by_key(|(rows, vectors)| rows * vectors).expect("it has tiles")
    }

    /// The same as [`Self::kernel`], but with the matrix unit if that is needed.
    pub fn kernel_for(&self, name: &str, needs_matrix: bool) -> KernelName {
        let module = self.matrix.filter(|_| needs_matrix).unwrap_or(self.isa.name());
        KernelName { module, name: name.to_owned() }
    }

    /// An `f32` kernel for this instruction set.
    pub fn kernel(&self, name: impl Into<String>) -> KernelName {
        KernelName { module: self.isa.name(), name: name.into() }
    }
}

/// A kernel for any element type.
pub(super) fn general(name: &str) -> KernelName {
    KernelName { module: "general", name: name.to_owned() }
}
