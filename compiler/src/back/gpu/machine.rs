//! What the cost model assumes about a GPU, beyond its record.

pub(super) use hardwire_kernels::targets::{Gpu as Machine, Vendor};

/// The cycles that `threads` take if each runs this many instructions.
///
/// A multiprocessor issues for four waves a cycle, but one wave alone mostly waits for itself.
pub(super) fn issue_cycles(machine: &Machine, threads: usize, instructions: usize) -> f64 {
    const LONE_WAVE: f64 = 3.0;
    let waves = threads.div_ceil(machine.wave) as f64 / (4 * machine.processors) as f64;
    instructions as f64 * waves.max(LONE_WAVE)
}
