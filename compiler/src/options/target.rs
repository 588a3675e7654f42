//! The hardware that a model is compiled for. `hardwire_kernels::targets` has the records.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use hardwire_kernels::targets::{Architecture, Core, Gpu, Processor};

use crate::error::{Error, Result};

/// A processor or a GPU. Parse one from its name, such as `avx2`, `sm_90` or `gfx942`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// A processor with this instruction set.
    Cpu(Isa),
    /// A GPU of this architecture.
    Gpu(&'static Gpu),
}

/// The instructions that CPU kernels may use.
#[derive(Clone, Copy)]
pub struct Isa(&'static Processor);

impl Isa {
    /// The one of this name, in a constant. The emulated ones of the tests are among them.
    ///
    /// # Panics
    /// If there is none.
    pub const fn named(name: &str) -> Self {
        Self(Processor::named(name).expect("there is such an instruction set"))
    }

    /// Every instruction set, the fastest last.
    pub fn all() -> impl DoubleEndedIterator<Item = Self> + Clone {
        Processor::ALL.iter().filter(|it| !it.is_emulated).map(Self)
    }

    /// The microcontrollers, which [`Self::all`] leaves out. Their models run on a host too.
    pub fn microcontrollers() -> impl DoubleEndedIterator<Item = Self> + Clone {
        Processor::MICROCONTROLLERS.iter().map(Self)
    }

    /// The fastest one that this processor has.
    pub fn host() -> Self {
        Self::all().rfind(|isa| isa.is_present()).unwrap_or_default()
    }

    /// That of a model which names none, in a crate with these `target_feature`s.
    pub(crate) fn default_for(architecture: Architecture, has: impl Fn(&str) -> bool) -> Self {
        Self(Processor::default_for(architecture, has))
    }

    /// Whether this processor has it.
    pub fn is_present(self) -> bool {
        (self.probe.is_present)()
    }
}

/// What a crate takes if it is built on this machine with no flags.
impl Default for Isa {
    fn default() -> Self {
        let is_baseline = |feature: &str| ["sse2", "neon"].contains(&feature);
        // Every processor of Apple's has the dot product, so its Rust targets enable it.
        let is_apples = |feature: &str| cfg!(target_vendor = "apple") && feature == "dotprod";
        Self::default_for(Architecture::HOST, |feature| is_baseline(feature) || is_apples(feature))
    }
}

impl Deref for Isa {
    type Target = Processor;

    fn deref(&self) -> &Processor {
        self.0
    }
}

impl PartialEq for Isa {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Isa {}

impl fmt::Debug for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl Target {
    /// Every one.
    pub fn all() -> impl Iterator<Item = Self> {
        Isa::all()
            .chain(Isa::microcontrollers())
            .map(Self::Cpu)
            .chain(Gpu::ALL.iter().map(Self::Gpu))
    }

    /// Its name in a declaration and on the command line.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Cpu(isa) => isa.name,
            Self::Gpu(gpu) => gpu.name,
        }
    }

    /// Its core, if it is a microcontroller.
    pub fn core(&self) -> Option<Core> {
        if let Self::Cpu(isa) = self { isa.core } else { None }
    }

    /// Its record, if it is a GPU.
    pub fn gpu(&self) -> Option<&'static Gpu> {
        match self {
            Self::Cpu(_) => None,
            Self::Gpu(gpu) => Some(gpu),
        }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::all().find(|target| target.name() == name).ok_or_else(|| {
            let known: Vec<&str> = Self::all().map(|target| target.name()).collect();
            Error::new(format!("there is no target `{name}`"))
                .with_help(format!("the targets are {}", known.join(", ")))
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
