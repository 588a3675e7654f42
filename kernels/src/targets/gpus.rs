//! The GPUs that a model can be compiled for.

use crate::DType::{self, *};

/// Who makes a GPU, and so which driver it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is a company")]
pub enum Vendor {
    Nvidia,
    Amd,
}

/// A GPU architecture, with the size of its usual product.
#[derive(Debug, PartialEq, Eq)]
pub struct Gpu {
    /// As the user and the driver write it.
    pub name: &'static str,
    /// As its compiler is given it.
    pub compiler_name: &'static str,
    /// Who makes it.
    pub vendor: Vendor,
    /// The threads that run together: a warp or a wave.
    pub wave: usize,
    /// The multiprocessors. Code runs on any number, but is balanced for this one.
    pub processors: usize,
    /// The most shared memory that a workgroup can have.
    pub shared_bytes: usize,
    /// The types that its matrix cores multiply exactly. Calibration takes the first 8-bit float.
    pub matrix_types: &'static [DType],
    /// Whether those cores take a subnormal 16-bit factor as zero.
    pub flushes_subnormals: bool,
    /// Whether it has warpgroup products (`wgmma`), with the TMA and the clusters that feed them.
    pub has_warpgroups: bool,
}

impl Gpu {
    /// Every one.
    pub const ALL: &[Self] = &[
        Self {
            name: "sm_90",
            compiler_name: "sm_90a",
            vendor: Vendor::Nvidia,
            wave: 32,
            processors: 132,
            shared_bytes: 227 << 10,
            matrix_types: &[F16, BF16, I8, F8E4M3FN, F8E5M2],
            flushes_subnormals: false,
            has_warpgroups: true,
        },
        Self { flushes_subnormals: true, ..Self::amd("gfx90a", 64, 104, &[F32, F16, BF16, I8]) },
        Self::amd("gfx942", 64, 304, &[F32, F16, BF16, I8, F8E4M3FNUZ, F8E5M2FNUZ]),
        Self {
            shared_bytes: 160 << 10,
            ..Self::amd("gfx950", 64, 256, &[F32, F16, BF16, I8, F8E4M3FN, F8E5M2])
        },
        Self::amd("gfx1100", 32, 48, &[F16, BF16, I8]),
        Self::amd("gfx1151", 32, 20, &[F16, BF16, I8]),
        Self::amd("gfx1201", 32, 32, &[F16, BF16, I8, F8E4M3FN, F8E5M2]),
    ];

    /// CDNA has waves of 64. RDNA has waves of 32, and its processors are pairs of compute units.
    const fn amd(
        name: &'static str,
        wave: usize,
        processors: usize,
        matrix_types: &'static [DType],
    ) -> Self {
        Self {
            name,
            compiler_name: name,
            vendor: Vendor::Amd,
            wave,
            processors,
            shared_bytes: 64 << 10,
            matrix_types,
            flushes_subnormals: false,
            has_warpgroups: false,
        }
    }

    /// The one of this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|gpu| gpu.name == name)
    }
}
