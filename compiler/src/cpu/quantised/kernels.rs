//! The kernels on codes that each instruction set has.

use crate::cpu::code::KernelName;
use crate::cpu::machine::Tile;
use crate::ir::DType;
use crate::{Isa, Options, Target};

pub(super) struct Kernels {
    pub module: &'static str,
    /// The module of the products and depthwise convolutions on dot products.
    pub dots: &'static str,
    /// The module of the product on a matrix unit.
    pub matrix: Option<&'static str>,
    /// The type of an activation.
    pub code: DType,
    /// The 32-bit lanes of a vector.
    pub lanes: usize,
    /// The codes that a dot product takes from each lane.
    pub group: usize,
    pub tiles: &'static [Tile],
    pub depthwise_tiles: &'static [Tile],
    /// For `f32` rows, with weights of 8 bits and of 4.
    pub weight_only_tiles: [&'static [Tile]; 2],
}

pub(super) const PORTABLE: Kernels = Kernels {
    module: "integer",
    dots: "integer",
    matrix: None,
    code: DType::I8,
    lanes: 1,
    group: 1,
    tiles: &[],
    depthwise_tiles: &[],
    weight_only_tiles: [&[], &[]],
};

const AVX2: Kernels = Kernels {
    module: "avx2_i8",
    dots: "avx2_i8",
    matrix: None,
    code: DType::U8,
    lanes: 8,
    group: 2,
    tiles: &[(6, 2), (5, 2), (1, 4)],
    depthwise_tiles: &[(4, 2), (2, 4)],
    weight_only_tiles: [&[(5, 2), (1, 4)], &[(4, 2), (1, 4)]],
};

const VNNI: Kernels = Kernels {
    module: "avx512vnni",
    dots: "avx512vnni",
    matrix: None,
    code: DType::U8,
    lanes: 16,
    group: 4,
    tiles: &[(6, 4), (7, 3), (8, 2), (8, 1), (1, 4)],
    depthwise_tiles: &[(4, 4), (7, 3), (7, 2)],
    weight_only_tiles: [&[(8, 2), (1, 4)]; 2],
};

const NEON: Kernels = Kernels {
    module: "neon_i8",
    dots: "neon_i8",
    matrix: None,
    code: DType::I8,
    lanes: 4,
    group: 4,
    tiles: &[(4, 4), (1, 4)],
    depthwise_tiles: &[(4, 4)],
    weight_only_tiles: [&[(5, 4), (1, 4)], &[(4, 4), (1, 4)]],
};

impl Kernels {
    pub fn of(options: &Options) -> &'static Self {
        match options.target {
            Target::Cpu(Isa::Avx2 | Isa::Avx512) => &AVX2,
            Target::Cpu(Isa::Avx512Vnni) => &VNNI,
            Target::Cpu(Isa::Amx) => &Self { matrix: Some("amx"), ..VNNI },
            Target::Cpu(Isa::AmxEmulated) => &Self { matrix: Some("amx_emulated"), ..VNNI },
            Target::Cpu(Isa::Neon) => &NEON,
            Target::Cpu(Isa::NeonDot) => {
                &Self { dots: "neondot", tiles: &[(6, 4), (8, 2), (1, 4)], ..NEON }
            }
            _ => &PORTABLE,
        }
    }

    pub fn is_portable(&self) -> bool {
        self.lanes == 1
    }

    /// Whether its products of bytes saturate, so that it needs wider codes or paired weights.
    pub fn saturates(&self) -> bool {
        self.group == 2
    }

    pub fn named(&self, name: impl Into<String>) -> KernelName {
        KernelName { module: self.module, name: name.into() }
    }
}
