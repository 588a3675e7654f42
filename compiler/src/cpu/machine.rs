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
    pub tiles: &'static [Tile],
    pub winograd_tiles: &'static [Tile],
    pub attention_tile: Tile,
    /// The bytes of one core's first-level and second-level caches.
    pub caches: [usize; 2],
}

impl Machine {
    /// Cycles to hand out the parts of a step and to collect them.
    pub const FORK_CYCLES: f64 = 4000.0;

    pub fn of(isa: Isa) -> Self {
        let narrow = Self {
            isa,
            lanes: 4,
            tiles: TILES_IN_16_REGISTERS,
            winograd_tiles: &[(6, 2)],
            attention_tile: (6, 2),
            caches: [32 << 10, 512 << 10],
        };
        let wide = Self {
            tiles: TILES_IN_32_REGISTERS,
            winograd_tiles: &[(6, 4), (8, 2)],
            attention_tile: (8, 2),
            ..narrow
        };
        match isa {
            Isa::Portable => narrow,
            Isa::Avx2 => Self { lanes: 8, ..narrow },
            Isa::Neon => wide,
            Isa::Avx512 | Isa::Portable16 => {
                Self { lanes: 16, caches: [48 << 10, 2 << 20], ..wide }
            }
        }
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
