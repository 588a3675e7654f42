//! What AVX2 and AVX-512 share.

use core::arch::asm;

/// See [`super::Vector::opaque`].
#[inline(always)]
pub(super) fn opaque(mut number: isize) -> isize {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(reg) number, options(pure, nomem, nostack, preserves_flags)) };
    number
}

/// See [`super::Vector::prefetch_to_write`].
#[inline(always)]
pub(super) fn prefetch_to_write(line: *const f32) {
    // SAFETY: a prefetch never faults, and the oldest processors with AVX2 ignore this one.
    unsafe { asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags)) }
}

/// Holds the control register's earlier value.
pub(in crate::cpu) struct FlushDenormals(u32);

impl FlushDenormals {
    #[inline(always)]
    pub fn new() -> Self {
        const FLUSH_RESULTS_AND_OPERANDS: u32 = 0x8040;
        let mut earlier = 0;
        // SAFETY: only kernels run in this mode. Each takes its floats from memory after this, and
        // neither a branch that guards memory nor an address depends on one.
        unsafe {
            asm!("stmxcsr [{}]", in(reg) &raw mut earlier, options(nostack));
            asm!("ldmxcsr [{}]", in(reg) &(earlier | FLUSH_RESULTS_AND_OPERANDS), options(nostack));
        }
        Self(earlier)
    }
}

impl Drop for FlushDenormals {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: this restores the register.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &self.0, options(nostack)) }
    }
}
