//! Verifies and runs the plans that `hardwire build` saves, so that a program can take a new model
//! without being rebuilt. It holds none of the compiler. Without `std`, use [`bare`].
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
#![cfg_attr(not(feature = "std"), no_std)]

pub mod bare;
#[doc(hidden)]
pub mod c;
mod data;
mod error;
mod file;
mod link;
mod selection;

pub use data::{Element, Input, Outputs};
pub use error::{Error, ErrorKind};
pub use hardwire_kernels::DType;

#[cfg(feature = "std")]
#[doc(hidden)]
pub mod document;
#[cfg(feature = "std")]
mod instance;
#[cfg(feature = "std")]
mod manifest;
#[cfg(feature = "std")]
mod memory;
#[cfg(feature = "std")]
mod migrate;
#[cfg(feature = "std")]
mod plan;

#[cfg(feature = "std")]
pub use {
    hardwire_runtime::gpu,
    instance::Instance,
    plan::{Entry, Plan, Port},
};

/// The manual's page, so that its code is tested.
#[cfg(all(doctest, feature = "std"))]
#[doc = include_str!("../../docs/plans.md")]
struct Manual;
