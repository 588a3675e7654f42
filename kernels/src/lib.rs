//! Hardwire's kernels, their parameters and the targets that they are written for.
//!
//! This crate is an internal part of `hardwire`, with no stable interface of its own.
#![no_std]

pub mod cpu;
mod dtype;
pub mod fixed;
pub mod hip;
pub mod narrow;
mod ops;
pub mod params;
pub mod targets;
pub mod words;

pub use dtype::DType;
pub use ops::{BinaryOp, Combine, ReduceOp, UnaryOp};
