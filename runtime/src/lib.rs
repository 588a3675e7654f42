//! What a compiled model needs at run time.
#![no_std]

#[cfg(feature = "std")]
extern crate std;

pub mod cpu;
mod element;
mod engine;
mod error;
#[cfg(feature = "gpu")]
pub mod gpu;
mod ports;
mod storage;
mod tensor;

pub use element::{Element, as_bytes, from_bytes};
pub use engine::{Engine, Observed, Observer};
pub use error::{Cause, Error, ErrorKind};
pub use ports::Layout;
pub use storage::{Static, Zeroed};
#[cfg(feature = "std")]
pub use storage::{try_zeroed_box, zeroed_box};
pub use tensor::Tensor;
