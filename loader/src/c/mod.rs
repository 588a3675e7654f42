//! The C interface of the loader, and of a library that embeds one plan.
//!
//! `hardwire build --emit c` and `hardwire loader` each build a crate that calls one macro of
//! [`exports`]. Every function here takes what C gave it unchecked, and returns a status.

mod abi;
mod exports;
pub mod firmware;
#[cfg(feature = "std")]
mod model;
#[cfg(feature = "std")]
mod plan;
#[cfg(feature = "std")]
mod status;

pub use abi::{Buffer, EntryInfo, Info, PortInfo, Status};
#[cfg(feature = "std")]
pub use {
    model::{Model, create, destroy, output_shape, reset, resize, run, select, self_test},
    plan::{Embedded, Loaded, close, describe, entries, memory_bytes, open, read},
    status::last_error,
};

/// The declarations that every header starts with.
pub const TYPES_HEADER: &str = include_str!("types.h");
/// The functions of a model, with `PREFIX` for their prefix.
pub const MODEL_HEADER: &str = include_str!("model.h");
/// The functions of a library that embeds a plan.
pub const EMBEDDED_HEADER: &str = include_str!("embedded.h");
/// The functions that only a library for a microcontroller has.
pub const FIRMWARE_HEADER: &str = include_str!("firmware.h");
/// The functions of the loader.
pub const LOADER_HEADER: &str = include_str!("loader.h");
