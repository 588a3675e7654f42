//! A neural-network compiler that lives inside `cargo build`.
//!
//! A model is a module whose `forward` reads like PyTorch's. The macro runs it at compile time, and
//! leaves a fixed schedule of kernels over one arena.
//!
//! ```
//! #[hardwire::model(weights = random(1))]
//! mod digits {
//!     fn forward(w: Weights, image: Tensor<f32, 1, 1, 28, 28>) -> Tensor<f32, 1, 10> {
//!         let x = image.conv(w.conv1, 8, kernel = 3).relu().max_pool(2);
//!         x.flatten().linear(w.fc, 10).softmax()
//!     }
//! }
//!
//! # fn main() {
//! let mut net = digits::Model::boxed();
//! let digit = net.run(&digits::Input::random(7)).argmax();
//! assert!(digit < 10);
//! # }
//! ```
//!
//! The [`vocabulary`] lists what a declaration can call.
//!
//! # Features
//!
//! - `std`, on by default: `boxed` and threads. Without it nothing needs an allocator.
//! - `gpu`: models for NVIDIA and AMD GPUs, whose drivers are loaded at run time.
//! - `hip-sys`: links to AMD's driver through that crate.
#![no_std]

#[cfg(feature = "std")]
extern crate std;

pub mod vocabulary;

pub use half::{bf16, f16};
pub use hardwire_kernels::narrow::{f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz};
pub use hardwire_macros::model;
pub use hardwire_program::self_test::SelfTestError;
#[cfg(feature = "std")]
pub use hardwire_runtime::cpu::{Idle, PoolOptions, best_cores};
pub use hardwire_runtime::{Element, Error, ErrorKind, Observed, Static, Tensor};
pub use static_assertions::const_assert;

#[cfg(feature = "gpu")]
pub use self::gpu::{Gpu, Wait};

/// GPUs, with their streams and their memory.
#[cfg(feature = "gpu")]
pub mod gpu {
    pub use hardwire_runtime::gpu::{
        Attributes, BankSize, CachePreference, ComputeMode, DeviceBuffer, DeviceData, Error,
        ErrorKind, Gpu, OnDevice, Pending, Settings, Stream, Vendor, Wait,
    };
}

include!(concat!(env!("OUT_DIR"), "/platform.rs"));

/// Defines a macro that keeps its items only if this crate has a feature.
macro_rules! conditional {
    ($dollar:tt $name:ident, $feature:literal) => {
        #[cfg(feature = $feature)]
        #[doc(hidden)]
        #[macro_export]
        macro_rules! $name { ($dollar($dollar items:tt)*) => { $dollar($dollar items)* }; }
        #[cfg(not(feature = $feature))]
        #[doc(hidden)]
        #[macro_export]
        macro_rules! $name {
            ($dollar($dollar items:tt)*) => {};
        }
    };
}

conditional!($ __if_std, "std");
conditional!($ __if_gpu, "gpu");

/// What generated code uses. It changes without notice.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "std")]
    pub use std::boxed::Box;

    pub use half::{bf16, f16};
    pub use hardwire_kernels::cpu::{Function, Kernel};
    pub use hardwire_kernels::narrow::*;
    pub use hardwire_kernels::targets::{Probe, Processor};
    pub use hardwire_macros::compile;
    pub use hardwire_program as program;
    pub use hardwire_program::self_test::SelfTestError;
    #[cfg(feature = "std")]
    pub use hardwire_runtime::cpu::PoolOptions;
    pub use hardwire_runtime::*;
    pub use static_assertions::const_assert_eq;

    #[repr(C, align(64))]
    pub struct Aligned<const BYTES: usize>(pub [u8; BYTES]);

    #[cfg(feature = "gpu")]
    pub const SUPPORT_KERNELS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/support.hwobj"));
}

#[cfg(doctest)]
#[doc = include_str!("../docs/deploying.md")]
struct Deploying;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/declaring.md")]
struct Declaring;

#[cfg(doctest)]
#[doc = include_str!("../docs/caches.md")]
struct Caches;

#[cfg(doctest)]
#[doc = include_str!("../docs/tflite.md")]
struct Tflite;

#[cfg(doctest)]
#[doc = include_str!("../docs/generated.md")]
struct Generated;

#[cfg(all(doctest, feature = "gpu"))]
#[doc = include_str!("../docs/devices.md")]
struct Devices;
