//! The CPU kernels.
//!
//! The `f32` kernels are written once over a vector trait, and each instruction set has a module of
//! plain functions that instantiate them. A binary links only those that its schedules name.

macro_rules! kernel_table {
    ($($kernel:ident),*) => { &[$((stringify!($kernel), $kernel)),*] };
}

/// Implements a vector type's `outline` with these target features.
#[cfg(target_arch = "x86_64")]
macro_rules! outline {
    ($features:literal) => {
        #[inline(always)]
        fn outline<R>(body: impl FnOnce() -> R) -> R {
            #[target_feature(enable = $features)]
            fn enabled<R>(body: impl FnOnce() -> R) -> R {
                body()
            }
            // Optimisers ignore `inline(never)` beside `target_feature`, but cannot see through this.
            let enabled: unsafe fn(_) -> R = core::hint::black_box(enabled);
            // SAFETY: the instructions are present wherever this type is used.
            unsafe { enabled(body) }
        }
    };
}

mod context;
mod float;
pub mod general;
pub mod integer;
mod isa;
#[cfg(any(
    all(target_arch = "x86_64", target_feature = "sse2"),
    all(target_arch = "aarch64", target_feature = "neon")
))]
mod quantised;
mod walk;

pub use context::Context;
pub use isa::*;
#[cfg(any(
    all(target_arch = "x86_64", target_feature = "sse2"),
    all(target_arch = "aarch64", target_feature = "neon")
))]
pub use quantised::sets::*;

/// A kernel's entry point. [`Context`] states its contract.
pub type Kernel = unsafe fn(&Context<'_>);

/// The instructions that a module's kernels use.
#[derive(Clone, Copy, Debug)]
pub struct InstructionSet {
    /// The module's name.
    pub name: &'static str,
    /// Whether this processor has them.
    pub is_present: fn() -> bool,
    /// Exchanges the thread's configuration of its tile registers with a stored one, if the kernels
    /// change it. Other libraries set theirs once and then rely on it, so a run must put it back.
    pub exchange_tiles: Option<unsafe fn(&mut TileConfiguration)>,
}

impl InstructionSet {
    /// One whose kernels leave nothing of theirs on a thread.
    pub const fn new(name: &'static str, is_present: fn() -> bool) -> Self {
        Self { name, is_present, exchange_tiles: None }
    }
}

/// The shapes of AMX's tile registers. All zeros means that they are not in use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[repr(C, align(64))]
pub struct TileConfiguration(pub [u64; 8]);

/// The instruction set of this name, if this architecture has it.
pub fn instruction_set(name: &str) -> Option<InstructionSet> {
    modules().map(|&(set, _)| set).find(|set| set.name == name)
}

/// The kernel of this name in a module. Calling this links every kernel.
pub fn kernel(module: &str, name: &str) -> Option<Kernel> {
    let found = modules().find(|(set, _)| set.name == module);
    let kernels = if module == "general" { general::KERNELS } else { found?.1 };
    kernels.iter().find(|(known, _)| *known == name).map(|&(_, kernel)| kernel)
}

/// The module and the name of every kernel that this architecture has.
pub fn kernel_names() -> impl Iterator<Item = (&'static str, &'static str)> {
    let modules = modules().map(|&(set, kernels)| (set.name, kernels));
    let modules = modules.chain([("general", general::KERNELS)]);
    modules.flat_map(|(module, kernels)| kernels.iter().map(move |&(name, _)| (module, name)))
}

/// The kernels of each instruction set that this architecture has.
fn modules() -> impl Iterator<Item = &'static (InstructionSet, &'static [(&'static str, Kernel)])> {
    let all = isa::MODULES.iter().chain(&[(integer::ISA, integer::KERNELS)]);
    #[cfg(any(
        all(target_arch = "x86_64", target_feature = "sse2"),
        all(target_arch = "aarch64", target_feature = "neon")
    ))]
    let all = all.chain(quantised::MODULES);
    all
}
