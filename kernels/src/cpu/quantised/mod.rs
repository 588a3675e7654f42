//! The kernels on 8-bit codes, over any vector of 32-bit lanes.
//!
//! Sums are exact in `i32`, and are then rescaled in `f32` while they are still in registers. As
//! with the `f32` kernels, everything is inlined into a function that has the instructions enabled.

mod depthwise;
mod elementwise;
mod lanes;
#[cfg(target_arch = "x86_64")]
mod matrix;
mod packing;
mod patches;
mod product;
mod tile;
mod weight_only;
mod writer;

pub(super) use lanes::{MODULES, sets};

use super::Context;
use lanes::Lanes;
