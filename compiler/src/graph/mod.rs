//! The graph: its primitives, what they mean, and the ways to build and rebuild one.

pub(crate) mod builder;
mod config;
pub mod entries;
pub(crate) mod eval;
pub mod ir;
mod phases;
mod rebuild;
pub mod sizes;
pub(crate) mod tied;

pub use config::Config;
pub(crate) use phases::skip_absent_taps;
pub(crate) use rebuild::{Rebuild, rebuild, rebuild_in_order};
