//! Hardwire's compiler: from a graph to a fixed schedule of kernels over one arena.
//!
//! The `hardwire` macros and command are built on this crate. Use it directly in a build script,
//! or to build a [`Graph`] by program.

// The layers, from the bottom. Each imports only those before it; tests/layers.rs enforces that.
mod error;
#[doc(hidden)]
pub mod files;
pub mod limits;
mod names;

mod graph;

mod options;

mod front;

mod passes;

#[doc(hidden)]
pub mod reference;

mod schedule;

mod back;

pub mod plan;

#[cfg(feature = "run")]
mod measure;

#[doc(hidden)]
pub mod emit;

/// The manual's pages, so that their code is tested.
#[cfg(all(doctest, feature = "run"))]
#[doc = include_str!("../../docs/builder.md")]
#[doc = include_str!("../../docs/importing.md")]
struct Manual;

#[doc(hidden)]
pub use back::gpu;
pub use emit::{build_script, generate};
pub use error::{Error, Result};
pub use front::{declared, import};
pub use graph::builder::{AttentionOptions, BatchNorm, PadMode, Rounding};
pub use graph::eval::evaluate;
pub use graph::ir::{DType, Graph, Tensor, TensorType, Value};
pub use graph::{Config, ir};
#[doc(hidden)]
pub use graph::{entries, sizes};
#[cfg(feature = "run")]
#[doc(hidden)]
pub use measure::{Emulated, Emulator};
pub use options::{ByteSize, Isa, LayerKind, Options, Precision, Target};
pub use plan::compiled::Compiled;
#[cfg(feature = "run")]
pub use plan::instance::Instance;
pub use plan::pipeline::{compile, compile_all};
#[doc(hidden)]
pub use plan::pipeline::{compile_after, compile_sized};
#[cfg(feature = "run")]
#[doc(hidden)]
pub use plan::saved;
pub use schedule::records::Plan;

/// The ranges of an eight-bit model, and how to find and judge them.
pub mod quantise {
    #[cfg(feature = "run")]
    pub use crate::measure::{Accuracy, LayerError, calibrate};
    pub use crate::options::{Method, Ranges};
}

/// Measured kernel choices: the table that a build reads, and the tuner that writes it.
pub mod tuning {
    #[cfg(feature = "run")]
    pub use crate::measure::{Gain, Mode, Progress, Report, Tuner};
    pub use crate::options::Table;
}
