//! One record for each target, and for each instruction set that kernels are made for.

mod cores;
mod detect;
mod gpus;
mod processors;
pub mod sets;

pub use cores::{Core, Instructions};
pub use detect::{Probe, TileConfiguration};
pub use gpus::{Gpu, Vendor, capability_of};
pub use processors::{Architecture, Processor};
pub use sets::Set;
