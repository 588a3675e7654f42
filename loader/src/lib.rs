//! Verifies and runs the plans that `hardwire build` saves, so that a program can take a new model
//! without being rebuilt. It holds every kernel, and none of the compiler.
//!
//! ```no_run
//! use hardwire_loader::{Instance, Plan};
//!
//! let plan = Plan::open("keyword.plan")?;
//! // SAFETY: only our own updater, which checks a signature, writes that file.
//! let mut model = unsafe { Instance::new(&plan) }?;
//! let features = [0.0f32; 490];
//! let outputs = model.run(&[features[..].into()])?;
//! let scores: &[f32] = outputs.get(0)?;
//! # Ok::<(), hardwire_loader::Error>(())
//! ```

#[doc(hidden)]
pub mod c;
mod coherence;
#[expect(missing_docs, reason = "public only through `internal`")]
mod container;
mod data;
#[expect(missing_docs, reason = "public only through `internal`")]
mod engine;
mod error;
#[doc(hidden)]
pub mod format;
mod instance;
mod memory;
mod parameters;
mod plan;
mod signatures;
#[expect(missing_docs, reason = "public only through `internal`")]
mod steps;

pub use data::{Element, Input, Outputs};
pub use error::{Error, ErrorKind};
pub use hardwire_kernels::DType;
pub use hardwire_runtime::gpu;
pub use instance::Instance;
pub use plan::{Plan, Port};

/// The manual's page, so that its code is tested.
#[cfg(doctest)]
#[doc = include_str!("../../docs/plans.md")]
struct Manual;

/// What the compiler needs to write a plan and to read it back, and a C library to embed one.
#[doc(hidden)]
pub mod internal {
    pub use hardwire_kernels::cpu as kernels;

    pub use crate::container::{Document, VERSION};
    pub use crate::engine::Catalogue;
    pub use crate::signatures::Signature;
    pub use crate::steps::{Action, Steps, save_gpu_step, save_kernel_step};
}
