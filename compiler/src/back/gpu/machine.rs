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

/// The cycles in which a multiprocessor's matrix cores add 16 by 8 sums of 32 bytes each.
pub(super) fn step_cycles(machine: &Machine) -> f64 {
    match machine.capability {
        90 | 100 | 103 => 1.6,
        80 | 87 | 110 => 2.0,
        _ => 4.0,
    }
}

/// The workgroups that fit on a multiprocessor, if each thread has this many registers.
pub(super) fn resident(
    machine: &Machine,
    threads: usize,
    registers: usize,
    shared_bytes: usize,
) -> usize {
    /// What each of a multiprocessor's four schedulers has for a lane.
    const REGISTERS: usize = 512;
    /// The fewest that any of them holds.
    const THREADS: usize = 1024;
    /// What NVIDIA's driver takes for each workgroup.
    const RESERVED: usize = 1 << 10;
    let waves = if registers > 256 { 0 } else { 4 * (REGISTERS / registers.next_multiple_of(8)) };
    let by_memory = (machine.processor_shared_bytes / (shared_bytes + RESERVED)).max(1);
    by_memory.min(waves / threads.div_ceil(machine.wave)).min(THREADS / threads)
}
