//! Hardwire's kernels: Rust for CPUs and HIP sources for GPUs.
//!
//! This crate is an internal part of `hardwire`, with no stable interface of its own.
#![no_std]

mod check;
#[cfg(feature = "cpu")]
pub mod cpu;
mod dtype;
pub mod hip;
pub mod narrow;
mod ops;
pub mod params;
pub mod self_test;

pub use check::Check;
pub use dtype::DType;
pub use ops::{BinaryOp, Combine, ReduceOp, UnaryOp};
