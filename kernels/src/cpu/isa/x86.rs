//! What AVX2 and AVX-512 share.

use core::arch::asm;
use core::arch::x86_64::{__cpuid, __cpuid_count, _xgetbv};
use core::sync::atomic::{AtomicU8, Ordering};

/// The widest vectors that the processor has and the operating system saves.
#[derive(Clone, Copy)]
pub(super) enum Level {
    Baseline = 1,
    Avx2,
    Avx512,
}

impl Level {
    pub fn is_present(self) -> bool {
        // A virtual machine takes tens of microseconds to answer.
        static FOUND: AtomicU8 = AtomicU8::new(0);
        if FOUND.load(Ordering::Relaxed) == 0 {
            FOUND.store(Self::detect() as u8, Ordering::Relaxed);
        }
        FOUND.load(Ordering::Relaxed) >= self as u8
    }

    fn detect() -> Self {
        const FMA_OSXSAVE_AVX_F16C: u32 = 1 << 12 | 1 << 27 | 1 << 28 | 1 << 29;
        const AVX2: u32 = 1 << 5;
        const AVX512F: u32 = 1 << 16;
        const YMM_STATE: u32 = 0x06;
        const ZMM_STATE: u32 = 0xe0;
        let has = |bits: u32, wanted: u32| bits & wanted == wanted;
        if __cpuid(0).eax < 7 || !has(__cpuid(1).ecx, FMA_OSXSAVE_AVX_F16C) {
            return Self::Baseline;
        }
        // SAFETY: OSXSAVE says that the instruction is enabled.
        let (saved, features) = (unsafe { _xgetbv(0) } as u32, __cpuid_count(7, 0).ebx);
        match has(saved, YMM_STATE) && has(features, AVX2) {
            false => Self::Baseline,
            true if has(saved, ZMM_STATE) && has(features, AVX512F) => Self::Avx512,
            true => Self::Avx2,
        }
    }
}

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
