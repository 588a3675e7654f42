//! The processors that a model can be compiled for.

use super::cores::{self, Core};
use super::detect::{self, Probe};
use super::sets::{self, Set};

/// A family of processors, which one binary can run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    /// x86-64 with SSE2.
    X86,
    /// AArch64 with NEON.
    Arm,
    /// Any other. Its targets run on the two above as well.
    Other,
}

impl Architecture {
    /// The one that this code was built for.
    pub const HOST: Self = match (cfg!(x86), cfg!(arm)) {
        (true, _) => Self::X86,
        (_, true) => Self::Arm,
        _ => Self::Other,
    };
}

/// A CPU target.
#[derive(Debug)]
pub struct Processor {
    /// As the user writes it.
    pub name: &'static str,
    /// Where its kernels can be built.
    pub architecture: Architecture,
    /// The `target_feature` with which a crate takes it unasked.
    pub default_with: Option<&'static str>,
    /// How a program finds out that it can run.
    pub probe: Probe,
    /// The kernels on `f32`.
    pub floats: &'static Set,
    /// Those for rows that would leave half of each vector empty.
    pub short_floats: &'static Set,
    /// The products of `bf16` on a matrix unit.
    pub float_matrix: Option<&'static Set>,
    /// The kernels on 8-bit codes.
    pub codes: &'static Set,
    /// Their products and depthwise convolutions on dot products.
    pub dots: &'static Set,
    /// Their products on a matrix unit, or by instructions on small matrices.
    pub code_matrix: Option<&'static Set>,
    /// The products that read windows in place: of every type on a matrix unit, or else of 16 bits.
    pub tiles: Option<&'static Set>,
    /// The target whose tuning table it shares, since it only adds steps with ids of their own.
    pub tuned_as: Option<&'static str>,
    /// The bytes of the first-level and second-level caches that one thread can count on.
    pub caches: [usize; 2],
    /// Whether it may be a microcontroller, where code and tables must be small and words have 32 bits.
    pub is_small: bool,
    /// The microcontroller whose machine code runs its integer layers, if it is one.
    pub core: Option<Core>,
    /// Whether only tests use it.
    pub is_emulated: bool,
}

const PORTABLE: Processor = Processor {
    name: "portable",
    architecture: Architecture::Other,
    default_with: None,
    probe: Probe::new(|| true),
    floats: &sets::PORTABLE,
    short_floats: &sets::PORTABLE,
    float_matrix: None,
    codes: &sets::INTEGER,
    dots: &sets::INTEGER,
    code_matrix: None,
    tiles: None,
    tuned_as: None,
    caches: [32 << 10, 512 << 10],
    is_small: true,
    core: None,
    is_emulated: false,
};

const fn with_vectors(floats: &'static Set, codes: &'static Set) -> Processor {
    let name = floats.name;
    Processor {
        name,
        floats,
        short_floats: floats,
        codes,
        dots: codes,
        is_small: false,
        ..PORTABLE
    }
}

/// Whatever has no machine code runs on the portable kernels, as all of it does on a host.
const fn microcontroller(name: &'static str, core: Core) -> Processor {
    Processor { name, core: Some(core), ..PORTABLE }
}

const NEON: Processor = Processor {
    architecture: Architecture::Arm,
    default_with: Some("neon"),
    probe: Probe::new(|| cfg!(arm)),
    ..with_vectors(&sets::NEON, &sets::NEON_I8)
};

const NEONDOT: Processor = Processor {
    name: "neondot",
    default_with: Some("dotprod"),
    probe: Probe::new(detect::has_dot),
    dots: &sets::NEONDOT,
    ..NEON
};

const NEONI8MM: Processor = Processor {
    name: "neoni8mm",
    default_with: Some("i8mm"),
    probe: Probe::new(|| detect::has_dot() && detect::has_i8mm()),
    code_matrix: Some(&sets::NEONI8MM),
    ..NEONDOT
};

const NEONFP16: Processor = Processor {
    name: "neonfp16",
    // It saves memory, and no arithmetic.
    default_with: None,
    probe: Probe::new(|| detect::has_dot() && detect::has_fhm()),
    tiles: Some(&sets::NEONFP16),
    tuned_as: Some(NEONDOT.name),
    ..NEONDOT
};

const NEONBF16: Processor = Processor {
    name: "neonbf16",
    default_with: Some("bf16"),
    probe: Probe::new(|| detect::has_dot() && detect::has_i8mm() && detect::has_bf16()),
    tiles: Some(&sets::NEONBF16),
    tuned_as: Some(NEONI8MM.name),
    ..NEONI8MM
};

/// Plain x86-64 promises only SSE2, but nearly every such processor has AVX2.
const AVX2: Processor = Processor {
    architecture: Architecture::X86,
    default_with: Some("sse2"),
    probe: Probe::new(|| detect::level() >= detect::AVX2),
    ..with_vectors(&sets::AVX2, &sets::AVX2_I8)
};

const AVXVNNI: Processor = Processor {
    name: "avxvnni",
    default_with: Some("avxvnni"),
    probe: Probe::new(detect::has_avx_vnni),
    dots: &sets::AVXVNNI,
    ..AVX2
};

const AVX512: Processor = Processor {
    name: "avx512",
    default_with: Some("avx512f"),
    probe: Probe::new(|| detect::level() >= detect::AVX512),
    floats: &sets::AVX512,
    caches: [32 << 10, 1 << 20],
    ..AVX2
};

const AVX512VNNI: Processor = Processor {
    name: "avx512vnni",
    default_with: Some("avx512vnni"),
    probe: Probe::new(|| detect::level() >= detect::VNNI),
    codes: &sets::AVX512VNNI,
    dots: &sets::AVX512VNNI,
    ..AVX512
};

const AVX512BF16: Processor = Processor {
    name: "avx512bf16",
    // On Intel's cores its dot products are slower than `f32`.
    default_with: None,
    probe: Probe::new(|| detect::level() >= detect::BF16),
    tiles: Some(&sets::AVX512BF16),
    tuned_as: Some(AVX512VNNI.name),
    ..AVX512VNNI
};

const AMX: Processor = Processor {
    name: "amx",
    default_with: None,
    probe: detect::AMX,
    float_matrix: Some(&sets::AMX_BF16),
    code_matrix: Some(&sets::AMX),
    tiles: Some(&sets::TILES),
    ..AVX512VNNI
};

const AMX_EMULATED: Processor = Processor {
    name: "amx_emulated",
    probe: AVX512VNNI.probe,
    float_matrix: Some(&sets::AMX_BF16_EMULATED),
    code_matrix: Some(&sets::AMX_EMULATED),
    tiles: None,
    is_emulated: true,
    ..AMX
};

const TILES_EMULATED: Processor = Processor {
    name: "tiles_emulated",
    default_with: None,
    tiles: Some(&sets::TILES_EMULATED),
    is_emulated: true,
    ..AVX2
};

const PORTABLE16: Processor = Processor {
    caches: AVX512.caches,
    is_emulated: true,
    ..with_vectors(&sets::PORTABLE16, &sets::INTEGER)
};

impl Processor {
    /// Every one but the microcontrollers, the fastest last.
    pub const ALL: &[Self] = &[
        PORTABLE16,
        PORTABLE,
        NEON,
        NEONDOT,
        NEONFP16,
        NEONI8MM,
        NEONBF16,
        TILES_EMULATED,
        AVX2,
        AVXVNNI,
        AVX512,
        AVX512VNNI,
        AVX512BF16,
        AMX_EMULATED,
        AMX,
    ];

    /// The microcontrollers, the fastest of each family last.
    pub const MICROCONTROLLERS: &[Self] = &[
        microcontroller("cortex-m0plus", cores::M0_PLUS),
        microcontroller("cortex-m4", cores::M4),
        microcontroller("cortex-m7", cores::M7),
        microcontroller("cortex-m33", cores::M33),
        microcontroller("cortex-m55", cores::M55),
        microcontroller("cortex-m85", cores::M85),
        microcontroller("rv32im", cores::RV32),
    ];

    /// The one of this name.
    pub const fn named(name: &str) -> Option<&'static Self> {
        match Self::among(Self::ALL, name) {
            None => Self::among(Self::MICROCONTROLLERS, name),
            found => found,
        }
    }

    const fn among(mut rest: &'static [Self], name: &str) -> Option<&'static Self> {
        while let [first, others @ ..] = rest {
            if first.name.eq_ignore_ascii_case(name) {
                return Some(first);
            }
            rest = others;
        }
        None
    }

    /// The target of a model that names none, in a crate with these `target_feature`s. The macro,
    /// the builder and the command all follow this rule.
    pub fn default_for(architecture: Architecture, has: impl Fn(&str) -> bool) -> &'static Self {
        let suits =
            |it: &&Self| it.architecture == architecture && it.default_with.is_some_and(&has);
        Self::ALL.iter().rfind(suits).unwrap_or(&PORTABLE)
    }

    /// Whether its kernels can be built for this architecture.
    pub fn builds_for(&self, architecture: Architecture) -> bool {
        [architecture, Architecture::Other].contains(&self.architecture)
    }

    /// Whether a processor that passes the probe can run this set's kernels.
    pub fn has(&self, set: &Set) -> bool {
        let own = [self.floats, self.short_floats, self.codes, self.dots];
        let mut all = [&sets::GENERAL, &sets::INTEGER]
            .into_iter()
            .chain(own)
            .chain(self.float_matrix)
            .chain(self.code_matrix)
            .chain(self.tiles);
        all.any(|own| own.name == set.name)
    }
}
