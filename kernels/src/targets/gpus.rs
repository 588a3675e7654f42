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
    /// NVIDIA's compute capability, such as 86 for 8.6. It is 0 for AMD.
    pub capability: u32,
    /// The multiprocessors. Code runs on any number, but is balanced for this one.
    pub processors: usize,
    /// The most shared memory that a workgroup may have. Where later GPUs run the code too, it is
    /// no more than the least of theirs.
    pub shared_bytes: usize,
    /// The shared memory of a multiprocessor, which its workgroups divide.
    pub processor_shared_bytes: usize,
    /// The size of the second cache. For AMD it is the least that any has.
    pub cache_bytes: usize,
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
        // T4, A100, A10, Jetson AGX Orin and L4.
        Self::nvidia("sm_75", 75, 40, 64, 4),
        Self::nvidia("sm_80", 80, 108, 164, 40),
        Self::nvidia("sm_86", 86, 72, 100, 6),
        Self::nvidia("sm_87", 87, 16, 164, 4),
        Self::nvidia("sm_89", 89, 58, 100, 48),
        Self {
            compiler_name: "sm_90a",
            shared_bytes: 227 << 10,
            has_warpgroups: true,
            ..Self::nvidia("sm_90", 90, 132, 228, 50)
        },
        // B200, B300, Jetson Thor, RTX 5090 and GB10.
        Self::nvidia("sm_100", 100, 148, 228, 126),
        Self::nvidia("sm_103", 103, 148, 228, 126),
        Self::nvidia("sm_110", 110, 20, 228, 32),
        Self::nvidia("sm_120", 120, 170, 100, 96),
        Self::nvidia("sm_121", 121, 48, 100, 24),
        Self { flushes_subnormals: true, ..Self::amd("gfx90a", 64, 104, &[F32, F16, BF16, I8]) },
        Self::amd("gfx942", 64, 304, &[F32, F16, BF16, I8, F8E4M3FNUZ, F8E5M2FNUZ]),
        Self {
            shared_bytes: 160 << 10,
            processor_shared_bytes: 160 << 10,
            ..Self::amd("gfx950", 64, 256, &[F32, F16, BF16, I8, F8E4M3FN, F8E5M2])
        },
        Self::amd("gfx1100", 32, 48, &[F16, BF16, I8]),
        Self::amd("gfx1151", 32, 20, &[F16, BF16, I8]),
        Self::amd("gfx1201", 32, 32, &[F16, BF16, I8, F8E4M3FN, F8E5M2]),
    ];

    /// `kibibytes` are the shared memory of a multiprocessor, and `mebibytes` the second cache.
    const fn nvidia(
        name: &'static str,
        capability: u32,
        processors: usize,
        kibibytes: usize,
        mebibytes: usize,
    ) -> Self {
        Self {
            name,
            compiler_name: name,
            vendor: Vendor::Nvidia,
            wave: 32,
            capability,
            processors,
            shared_bytes: if capability < 80 { 64 << 10 } else { 99 << 10 },
            processor_shared_bytes: kibibytes << 10,
            cache_bytes: mebibytes << 20,
            matrix_types: match capability {
                ..80 => &[F16, I8],
                80..89 => &[F16, BF16, I8],
                _ => &[F16, BF16, I8, F8E4M3FN, F8E5M2],
            },
            flushes_subnormals: false,
            has_warpgroups: false,
        }
    }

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
            capability: 0,
            processors,
            shared_bytes: 64 << 10,
            processor_shared_bytes: 64 << 10,
            cache_bytes: 4 << 20,
            matrix_types,
            flushes_subnormals: false,
            has_warpgroups: false,
        }
    }

    /// The one of this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|gpu| gpu.name == name)
    }

    /// The newest of `targets` whose code runs on a GPU of this architecture, which need not have a
    /// record.
    pub fn nearest<'a>(
        architecture: &str,
        targets: impl IntoIterator<Item = &'a Self>,
    ) -> Option<&'a Self> {
        let runs = |target: &&Self| {
            let is_later = capability_of(architecture).is_some_and(|it| it > target.capability);
            target.name == architecture || target.runs_on_later() && is_later
        };
        targets.into_iter().filter(runs).max_by_key(|target| target.capability)
    }

    /// Whether later GPUs run its code, as PTX. No later one has Hopper's warpgroup products.
    pub fn runs_on_later(&self) -> bool {
        self.vendor == Vendor::Nvidia && !self.has_warpgroups
    }

    /// Whether it has `cp.async`, and matrix cores that take TF32.
    pub fn is_ampere_or_later(&self) -> bool {
        self.capability >= 80
    }
}

/// The compute capability in the name of an NVIDIA architecture.
pub fn capability_of(architecture: &str) -> Option<u32> {
    architecture.strip_prefix("sm_")?.parse().ok()
}
