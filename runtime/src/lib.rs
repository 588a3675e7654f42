//! What a compiled model needs at run time.
#![no_std]

#[cfg(feature = "std")]
extern crate std;

pub mod cpu;
#[cfg(feature = "gpu")]
pub mod gpu;
