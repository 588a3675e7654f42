//! A compiled model, which can only be made through its verifier.
//!
//! The macro, the command, the loader and the C library all execute a [`Program`]. This crate is an
//! internal part of `hardwire`, with no stable interface of its own.
#![no_std]

#[cfg(feature = "alloc")]
extern crate alloc;

#[cfg(feature = "alloc")]
mod assemble;
mod contents;
mod program;
pub mod self_test;
mod step;

#[cfg(feature = "alloc")]
pub use assemble::{Assembler, Shared};
pub use contents::*;
pub use program::{Flaw, Image, Program};
pub use step::*;
