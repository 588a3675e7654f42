//! What a compiled model needs at run time.
#![no_std]

#[cfg(feature = "std")]
extern crate std;

pub mod cpu;
mod element;
mod error;
#[cfg(feature = "gpu")]
pub mod gpu;
#[doc(hidden)]
pub mod ports;
mod storage;
mod tensor;

pub use element::Element;
pub use error::{Cause, Error, ErrorKind};
#[cfg(feature = "std")]
pub use storage::zeroed_box;
pub use storage::{Static, Zeroed};
pub use tensor::Tensor;
