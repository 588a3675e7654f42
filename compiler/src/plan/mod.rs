//! The result of a compilation: a verified program, and a description of each of its schedules.

mod assemble;
pub(crate) mod compiled;
#[cfg(feature = "run")]
pub(crate) mod instance;
pub(crate) mod pipeline;
#[cfg(feature = "run")]
#[doc(hidden)]
pub mod saved;
mod self_test;

pub use crate::schedule::records::*;
