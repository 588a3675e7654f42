//! What the user chooses about a compilation.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::ir::WindowAxis;
use crate::quantise::Ranges;
use crate::tuning::Table;
use crate::{ByteSize, Error, LayerKind, Precision, Result};

/// The hardware that a model is compiled for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// A processor with this instruction set.
    Cpu(Isa),
    /// A GPU of this architecture, such as `sm_90` or `gfx942`.
    Gpu(String),
}

/// The instructions that CPU kernels may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// Plain Rust, for any processor.
    Portable,
    /// x86-64 with AVX2 and FMA.
    Avx2,
    /// x86-64 with AVX-512F.
    Avx512,
    /// The same with BW, VL and VNNI, for 8-bit integers.
    Avx512Vnni,
    /// The same with AMX's matrix unit.
    Amx,
    /// AArch64 with NEON.
    Neon,
    /// The same with the dot product of 8-bit integers.
    NeonDot,
    /// AMX's kernels with their tiles in memory, for tests.
    #[doc(hidden)]
    AmxEmulated,
    /// AVX-512's lanes and tiles in plain Rust, for tests.
    #[doc(hidden)]
    Portable16,
}

impl Isa {
    /// Every instruction set, the fastest last.
    pub const ALL: &[Self] = &[
        Self::Portable,
        Self::Neon,
        Self::NeonDot,
        Self::Avx2,
        Self::Avx512,
        Self::Avx512Vnni,
        Self::Amx,
    ];

    /// Its name as a target.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Avx512Vnni => "avx512vnni",
            Self::Amx => "amx",
            Self::Neon => "neon",
            Self::NeonDot => "neondot",
            Self::AmxEmulated => "amx_emulated",
            Self::Portable16 => "portable16",
        }
    }

    /// The part of it that the `f32` kernels use.
    pub(crate) const fn floats(self) -> Self {
        match self {
            Self::Avx512Vnni | Self::Amx | Self::AmxEmulated => Self::Avx512,
            Self::NeonDot => Self::Neon,
            _ => self,
        }
    }

    /// Whether it is one of x86-64's.
    pub(crate) const fn is_x86(self) -> bool {
        matches!(self.floats(), Self::Avx2 | Self::Avx512)
    }

    /// The fastest one that this processor has.
    pub fn host() -> Self {
        Self::ALL.iter().copied().rfind(|isa| isa.is_present()).unwrap_or(Self::Portable)
    }

    /// Whether this processor has it.
    pub fn is_present(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => is_x86_feature_detected!("avx512f"),
            // Only a process that will run the kernels should ask the system for their registers.
            #[cfg(feature = "run")]
            Self::Avx512Vnni | Self::Amx | Self::AmxEmulated | Self::NeonDot => {
                hardwire_kernels::cpu::instruction_set(self.name())
                    .is_some_and(|set| (set.is_present)())
            }
            Self::Neon => cfg!(all(target_arch = "aarch64", target_feature = "neon")),
            _ => matches!(self, Self::Portable | Self::Portable16),
        }
    }
}

impl Target {
    /// The GPU architectures that kernels are written for.
    pub const GPUS: &[&str] =
        &["sm_90", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1151", "gfx1201"];
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        if let Some(&isa) = Isa::ALL.iter().find(|isa| isa.name() == name) {
            return Ok(Self::Cpu(isa));
        }
        if Self::GPUS.contains(&name) {
            return Ok(Self::Gpu(name.to_owned()));
        }
        let known: Vec<&str> =
            Isa::ALL.iter().map(|isa| isa.name()).chain(Self::GPUS.iter().copied()).collect();
        Err(Error::new(format!("there is no target `{name}`"))
            .with_help(format!("the targets are {}", known.join(", "))))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu(isa) => f.write_str(isa.name()),
            Self::Gpu(architecture) => f.write_str(architecture),
        }
    }
}

/// Settings of one kernel by name, such as `tile = 6x16` or `stages = 3`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Config {
    settings: BTreeMap<String, String>,
    /// The window of the transposed convolution whose phases a convolution computes, where some of
    /// its taps are only there to fill the weight. It rides here since every pass carries this along.
    pub(crate) transposes: Option<Arc<[WindowAxis]>>,
}

impl Config {
    /// The same settings, with this one added or replaced.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.insert(key.to_owned(), value.to_string());
        self
    }

    pub(crate) fn without(mut self, key: &str) -> Self {
        self.settings.remove(key);
        self
    }

    /// The value of a setting.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str)
    }

    /// The settings, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        self.settings.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Whether nothing is set.
    pub fn is_empty(&self) -> bool {
        self.settings.is_empty()
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings: Vec<String> =
            self.iter().map(|(key, value)| format!("{key}={value}")).collect();
        f.pad(&settings.join(" "))
    }
}

/// Everything that decides a plan, besides the graph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The hardware. By default, this processor.
    pub target: Target,
    /// The threads that a CPU model divides its work between.
    pub threads: usize,
    /// The precision of products.
    pub precision: Precision,
    /// The kinds of layer that `precision` applies to. Empty means all.
    pub only: Vec<LayerKind>,
    /// Layers, or blocks of them, that stay in `f32`. A `*` stands for any text.
    pub keep: Vec<String>,
    /// The ranges of the activations, which the 8-bit precisions need.
    pub ranges: Option<Ranges>,
    /// Whether cheaper approximations of functions are allowed.
    pub fast_math: bool,
    /// Kernel choices for every step that has such a setting. A layer's own take precedence.
    pub config: Config,
    /// Measured kernel choices. Where it has none, the cost model chooses.
    pub tuning: Table,
    /// Whether a kernel with a choice to make and no entry in `tuning` is an error.
    pub require_tuning: bool,
    /// Whether to simplify and fuse. Without it, each operation is a step of its own.
    pub optimise: bool,
    /// Whether the weights also hold a seeded input and its answer, to check at power-on.
    pub self_test: bool,
    /// The most memory that an instance may take. To meet it, steps are reordered and work in place.
    pub max_ram: Option<ByteSize>,
    /// The most that the weights and the schedule may take.
    pub max_flash: Option<ByteSize>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            target: Target::Cpu(Isa::host()),
            threads: 1,
            precision: Precision::default(),
            only: Vec::new(),
            keep: Vec::new(),
            ranges: None,
            fast_math: false,
            config: Config::default(),
            tuning: Table::new(),
            require_tuning: false,
            optimise: true,
            self_test: false,
            max_ram: None,
            max_flash: None,
        }
    }
}
