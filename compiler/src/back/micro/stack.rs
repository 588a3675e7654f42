//! How much stack a run takes.
//!
//! The frame of the machine code is known exactly. Those of Rust's functions are up to its
//! optimiser, so each has an allowance over the most that any level of it but 0 was seen to take.

use hardwire_kernels::cpu::Kernel;
use hardwire_kernels::params::Map;
use hardwire_kernels::targets::sets;

/// The runtime's loop over the steps.
const RUNTIME: usize = 160;
const SMALL_KERNEL: usize = 1536;
const FLOAT_KERNEL: usize = 6 << 10;
const INTERPRETER: usize = Map::REGISTER_BYTES + (2 << 10);
/// No model takes more.
pub(super) const MOST: usize = RUNTIME + INTERPRETER;

/// For machine code with this frame, and these kernels.
pub(super) fn bound<'a>(frame: usize, kernels: impl Iterator<Item = &'a Kernel>) -> usize {
    let allowance = |kernel: &Kernel| match kernel.family {
        _ if kernel.set.name == sets::INTEGER.name => SMALL_KERNEL,
        "copy" | "gather" | "scatter" | "write" | "transpose" | "affine" | "reduce" | "softmax" => {
            SMALL_KERNEL
        }
        "map" => INTERPRETER,
        _ => FLOAT_KERNEL,
    };
    RUNTIME + kernels.map(allowance).fold(frame, usize::max)
}
