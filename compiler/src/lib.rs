//! Hardwire's compiler: from a graph to a fixed schedule of kernels over one arena.
//!
//! The `hardwire` macros and command are built on this crate. Use it directly in a build script,
//! or to build a [`Graph`] by program.

mod budget;
mod builder;
mod choose;
#[doc(hidden)]
pub mod cpu;
pub mod declared;
#[doc(hidden)]
pub mod emit;
mod error;
mod eval;
#[doc(hidden)]
pub mod files;
#[doc(hidden)]
pub mod gpu;
pub mod import;
#[cfg(feature = "run")]
mod instance;
pub mod ir;
pub mod limits;
mod lower;
mod memory;
mod names;
mod options;
mod passes;
mod pipeline;
pub mod plan;
mod precision;
pub mod quantise;
#[doc(hidden)]
pub mod reference;
#[cfg(feature = "run")]
#[doc(hidden)]
pub mod saved;
mod schedule;
mod self_test;
pub mod tuning;
mod weights;

/// The manual's pages, so that their code is tested.
#[cfg(all(doctest, feature = "run"))]
#[doc = include_str!("../../docs/builder.md")]
#[doc = include_str!("../../docs/importing.md")]
struct Manual;

pub use budget::ByteSize;
pub use builder::{AttentionOptions, BatchNorm, PadMode, Rounding};
pub use emit::{build_script, generate};
pub use error::{Error, Result};
pub use eval::evaluate;
#[cfg(feature = "run")]
pub use instance::Instance;
pub use ir::{DType, Graph, Tensor, TensorType, Value};
pub use options::{Config, Isa, Options, Target};
pub use pipeline::{compile, compile_all};
pub use plan::{Compiled, Plan};
pub use precision::{LayerKind, Precision};
