//! The C interface of the loader, and of a library that embeds one plan.
//!
//! `hardwire build --emit c` and `hardwire loader` each build a crate that calls one macro of
//! [`exports`]. Every function here takes what C gave it unchecked, and returns a status.

mod exports;
mod model;
mod plan;
mod status;

pub use model::{
    Buffer, Model, create, destroy, output_shape, reset, resize, run, select, self_test,
};
pub use plan::{
    Embedded, EntryInfo, Info, Loaded, close, describe, entries, memory_bytes, open, read,
};
pub use status::{Status, last_error};

/// The declarations that every header starts with.
pub const TYPES_HEADER: &str = include_str!("types.h");
/// The functions of a model, with `PREFIX` for their prefix.
pub const MODEL_HEADER: &str = include_str!("model.h");
/// The functions of a library that embeds a plan.
pub const EMBEDDED_HEADER: &str = include_str!("embedded.h");
/// The functions of the loader.
pub const LOADER_HEADER: &str = include_str!("loader.h");
