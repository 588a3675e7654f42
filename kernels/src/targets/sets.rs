//! The instruction sets that CPU kernels are made for. A [`super::Processor`] has several.
#![expect(missing_docs, reason = "each is named after its instructions")]

use crate::DType;

/// What the kernels of one instruction set have in common.
#[derive(Debug, PartialEq, Eq)]
pub struct Set {
    pub name: &'static str,
    /// Whether its kernels work one element at a time, and so take any layout and need no packing.
    pub is_scalar: bool,
    /// The 32-bit lanes of a vector.
    pub lanes: usize,
    /// The most rows of a GEMM tile of `f32`, for each number of vectors from 1.
    pub tile_rows: &'static [usize],
    /// Whether its products also read the wider panels of another set, [`STRIP`] vectors at a time.
    pub reads_strips: bool,
    /// The type of a quantised activation.
    pub code: DType,
    /// The 16-bit type that it multiplies, if it does.
    pub half: DType,
    /// The codes that a dot product takes from each lane, or else the bytes of such halves.
    pub group: usize,
    /// Whether its products of bytes saturate, so that it needs wider codes or paired weights.
    pub saturates: bool,
    /// Whether its products run on a matrix unit.
    pub is_matrix: bool,
}

/// The vectors that a set takes at once of a panel that is too wide for it. Every row of such a
/// panel is whole strips, and a strip is one vector of the next wider set.
pub const STRIP: usize = 2;
/// The most columns that any set gives a panel.
pub const WIDEST_PANEL: usize = 64;

/// Kernels for every element type and any strides.
pub const GENERAL: Set = Set {
    name: "general",
    is_scalar: true,
    lanes: 1,
    tile_rows: &[],
    reads_strips: false,
    code: DType::I8,
    half: DType::BF16,
    group: 1,
    saturates: false,
    is_matrix: false,
};
/// Small kernels on codes, for microcontrollers.
pub const INTEGER: Set = Set { name: "integer", ..GENERAL };

/// A tile of 4 by 3 would need all 16 registers, and the optimiser then spills its sums.
const IN_16_REGISTERS: &[usize] = &[8, 6, 3];
const IN_32_REGISTERS: &[usize] = &[8, 8, 8, 6];

pub const PORTABLE: Set = Set {
    name: "portable",
    is_scalar: false,
    lanes: 4,
    tile_rows: IN_16_REGISTERS,
    reads_strips: true,
    ..GENERAL
};

pub const NEON: Set =
    Set { name: "neon", tile_rows: IN_32_REGISTERS, reads_strips: false, ..PORTABLE };
pub const NEON_I8: Set = Set { name: "neon_i8", group: 4, ..NEON };
pub const NEONDOT: Set = Set { name: "neondot", ..NEON_I8 };
pub const NEONI8MM: Set = Set { name: "neoni8mm", group: 8, ..NEON_I8 };
pub const NEONFP16: Set = Set { name: "neonfp16", half: DType::F16, group: 2, ..NEON };
pub const NEONBF16: Set = Set { name: "neonbf16", group: 8, ..NEON };

pub const AVX2: Set = Set { name: "avx2", lanes: 8, code: DType::U8, ..PORTABLE };
pub const AVX2_I8: Set = Set { name: "avx2_i8", group: 2, saturates: true, ..AVX2 };
pub const AVXVNNI: Set = Set { name: "avxvnni", group: 4, ..AVX2 };
pub const AVX512: Set =
    Set { name: "avx512", lanes: 16, tile_rows: IN_32_REGISTERS, reads_strips: false, ..AVX2 };
pub const AVX512VNNI: Set = Set { name: "avx512vnni", group: 4, ..AVX512 };
pub const AVX512BF16: Set = Set { name: "avx512bf16", ..AVX512VNNI };
pub const AMX: Set = Set { name: "amx", is_matrix: true, ..AVX512VNNI };
pub const AMX_BF16: Set = Set { name: "amx_bf16", is_matrix: true, ..AVX512 };
pub const TILES: Set = Set { name: "tiles", ..AMX };

/// For tests: AVX-512's lanes in plain Rust, and AMX's kernels with their tiles in memory.
pub const PORTABLE16: Set = Set { name: "portable16", ..AVX512 };
pub const TILES_EMULATED: Set = Set { name: "tiles_emulated", ..TILES };
pub const AMX_EMULATED: Set = Set { name: "amx_emulated", ..AMX };
pub const AMX_BF16_EMULATED: Set = Set { name: "amx_bf16_emulated", ..AMX_BF16 };
