//! How much stack a run takes.
//!
//! The frame of the machine code is known exactly. Those of Rust's functions are up to its
//! optimiser, so each has an allowance over the most that it was seen to take at level 3, `s` or `z`.

use hardwire_kernels::cpu::Kernel;
use hardwire_kernels::params::Map;
use hardwire_kernels::targets::sets;

/// The runtime's loop over the steps, if all are machine code, and if not.
const DIRECT: usize = 128;
const RUNTIME: usize = 640;
const SMALL_KERNEL: usize = 1 << 10;
const FLOAT_KERNEL: usize = 6 << 10;
const INTERPRETER: usize = Map::REGISTER_BYTES + (2 << 10);
/// No model takes more.
pub(super) const MOST: usize = RUNTIME + INTERPRETER;

/// For machine code with this frame, and these kernels.
pub(super) fn bound<'a>(
    frame: usize,
    is_direct: bool,
    kernels: impl Iterator<Item = &'a Kernel>,
) -> usize {
    let allowance = |kernel: &Kernel| match kernel.family {
        _ if kernel.set.name == sets::INTEGER.name => SMALL_KERNEL,
        "copy" | "gather" | "scatter" | "write" | "transpose" | "affine" | "reduce" | "softmax" => {
            SMALL_KERNEL
        }
        "map" => INTERPRETER,
        _ => FLOAT_KERNEL,
    };
    kernels.map(allowance).fold(frame, usize::max) + if is_direct { DIRECT } else { RUNTIME }
}
