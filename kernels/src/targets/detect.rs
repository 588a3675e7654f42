//! Finding out which instructions this processor has.

/// What a run needs to know about its target.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    /// Whether this processor has the instructions.
    pub is_present: fn() -> bool,
    /// Exchanges the thread's configuration of its tile registers with a stored one, if the kernels
    /// change it. Other libraries set theirs once and then rely on it, so a run must put it back.
    pub exchange_tiles: Option<unsafe fn(&mut TileConfiguration)>,
}

impl Probe {
    /// That of kernels which leave nothing of theirs on a thread.
    pub const fn new(is_present: fn() -> bool) -> Self {
        Self { is_present, exchange_tiles: None }
    }
}

/// The shapes of AMX's tile registers. All zeros means that they are not in use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[repr(C, align(64))]
pub struct TileConfiguration(pub [u64; 8]);

/// Levels of x86-64, each with all that those before it have.
pub(super) const AVX2: u8 = 2;
pub(super) const AVX512: u8 = 3;
pub(super) const VNNI: u8 = 4;
pub(super) const BF16: u8 = 5;

#[cfg(x86)]
pub(super) use x86::{AMX, has_avx_vnni, level};

#[cfg(not(x86))]
pub(super) const AMX: Probe = Probe::new(|| false);

#[cfg(not(x86))]
pub(super) fn level() -> u8 {
    0
}

#[cfg(not(x86))]
pub(super) fn has_avx_vnni() -> bool {
    false
}

const HARDWARE_CAPABILITIES: u64 = 16;
const MORE_HARDWARE_CAPABILITIES: u64 = 26;

pub(super) fn has_dot() -> bool {
    linux_reports(HARDWARE_CAPABILITIES, 20).unwrap_or(cfg!(all(arm, target_feature = "dotprod")))
}

pub(super) fn has_fhm() -> bool {
    linux_reports(HARDWARE_CAPABILITIES, 23).unwrap_or(cfg!(all(arm, target_feature = "fhm")))
}

pub(super) fn has_i8mm() -> bool {
    linux_reports(MORE_HARDWARE_CAPABILITIES, 13).unwrap_or(cfg!(all(arm, target_feature = "i8mm")))
}

pub(super) fn has_bf16() -> bool {
    linux_reports(MORE_HARDWARE_CAPABILITIES, 14).unwrap_or(cfg!(all(arm, target_feature = "bf16")))
}

/// One bit of what Linux tells a process about an AArch64 processor.
#[cfg(all(arm, any(target_os = "linux", target_os = "android")))]
fn linux_reports(kind: u64, bit: u32) -> Option<bool> {
    unsafe extern "C" {
        safe fn getauxval(kind: u64) -> u64;
    }
    Some(getauxval(kind) >> bit & 1 == 1)
}

#[cfg(not(all(arm, any(target_os = "linux", target_os = "android"))))]
fn linux_reports(_: u64, _: u32) -> Option<bool> {
    None
}

#[cfg(x86)]
mod x86 {
    use core::arch::asm;
    use core::arch::x86_64::{__cpuid, __cpuid_count, _xgetbv};
    use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

    use super::{AVX2, AVX512, BF16, Probe, TileConfiguration, VNNI};

    const BASELINE: u8 = 1;
    const TILES: u8 = 6;

    /// On Linux, checking it asks for the use of the tile registers.
    pub const AMX: Probe = Probe { is_present: has_amx, exchange_tiles: Some(exchange) };

    pub fn level() -> u8 {
        static FOUND: AtomicU8 = AtomicU8::new(0);
        remembered(&FOUND, ask_level)
    }

    /// It is no level, since some processors with AVX-512 lack it.
    pub fn has_avx_vnni() -> bool {
        static FOUND: AtomicU8 = AtomicU8::new(0);
        let ask =
            || 1 + u8::from(__cpuid_count(7, 0).eax > 0 && __cpuid_count(7, 1).eax & 1 << 4 != 0);
        level() >= AVX2 && remembered(&FOUND, ask) > 1
    }

    fn has_amx() -> bool {
        static PERMITTED: AtomicU8 = AtomicU8::new(0);
        level() == TILES && remembered(&PERMITTED, || 1 + u8::from(is_permitted())) > 1
    }

    /// Asks once, since a virtual machine takes tens of microseconds to answer.
    fn remembered(found: &AtomicU8, ask: fn() -> u8) -> u8 {
        if found.load(Relaxed) == 0 {
            found.store(ask(), Relaxed);
        }
        found.load(Relaxed)
    }

    /// The highest level that the processor has, and whose registers the operating system saves.
    fn ask_level() -> u8 {
        const FMA_OSXSAVE_AVX_F16C: u32 = 1 << 12 | 1 << 27 | 1 << 28 | 1 << 29;
        const YMM_STATE: u32 = 0x06;
        const ZMM_STATE: u32 = 0xe0;
        const TILE_STATE: u32 = 3 << 17;
        const AVX512_BW_VL: u32 = 1 << 30 | 1 << 31;
        const AMX_BF16_TILE_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
        let all = |bits: u32, wanted: u32| bits & wanted == wanted;
        if __cpuid(0).eax < 7 || !all(__cpuid(1).ecx, FMA_OSXSAVE_AVX_F16C) {
            return BASELINE;
        }
        // SAFETY: OSXSAVE says that the instruction is enabled.
        let (saved, leaf) = (unsafe { _xgetbv(0) } as u32, __cpuid_count(7, 0));
        let (avx2, avx512f, vnni) = (leaf.ebx & 1 << 5, leaf.ebx & 1 << 16, leaf.ecx & 1 << 11);
        let has_vector_bf16 = || __cpuid_count(7, 1).eax & 1 << 5 != 0;
        match () {
            () if !all(saved, YMM_STATE) || avx2 == 0 => BASELINE,
            () if !all(saved, ZMM_STATE) || avx512f == 0 => AVX2,
            () if !all(leaf.ebx, AVX512_BW_VL) || vnni == 0 => AVX512,
            () if !has_vector_bf16() => VNNI,
            () if !all(saved, TILE_STATE) || !all(leaf.edx, AMX_BF16_TILE_INT8) => BF16,
            () => TILES,
        }
    }

    /// Linux saves the tile registers only for a process that has asked.
    fn is_permitted() -> bool {
        const ARCH_PRCTL: isize = 158;
        const REQUEST_PERMISSION: usize = 0x1023;
        const TILE_DATA: usize = 18;
        if !cfg!(target_os = "linux") {
            return cfg!(windows);
        }
        let status: isize;
        // SAFETY: the call touches no memory of the process.
        unsafe {
            asm!(
                "syscall", inlateout("rax") ARCH_PRCTL => status,
                in("rdi") REQUEST_PERMISSION, in("rsi") TILE_DATA,
                lateout("rcx") _, lateout("r11") _, options(nostack),
            );
        }
        status == 0
    }

    /// # Safety
    /// The processor has AMX, and the stored configuration is zeros or came from this function.
    unsafe fn exchange(stored: &mut TileConfiguration) {
        let mut current = TileConfiguration::default();
        // SAFETY: the processor has AMX and accepts either configuration. No caller expects the
        // tiles' contents to outlast a call.
        unsafe {
            asm!("sttilecfg [{}]", in(reg) &mut current, options(nostack, preserves_flags));
            if current != *stored {
                asm!("ldtilecfg [{}]", in(reg) &*stored, options(nostack, readonly, preserves_flags));
            }
        }
        *stored = current;
    }
}
