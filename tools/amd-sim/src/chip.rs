//! The GPUs that can be simulated.

/// The generations whose instructions differ.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Cdna,
    Rdna3,
    Rdna4,
}

pub struct Chip {
    pub name: &'static str,
    pub family: Family,
    /// The `EF_AMDGPU_MACH` of its code objects.
    pub machine: u8,
    pub version: [i32; 2],
    /// The most that one workgroup may have.
    pub lds_bytes: u32,
    /// The nanoseconds between ticks of its real-time counter.
    pub tick: u64,
    /// Whether it shares the host's memory.
    pub is_integrated: bool,
}

const fn chip(name: &'static str, family: Family, machine: u8, version: [i32; 2]) -> Chip {
    Chip { name, family, machine, version, lds_bytes: 64 << 10, tick: 10, is_integrated: false }
}

pub static CHIPS: [Chip; 6] = [
    Chip { tick: 40, ..chip("gfx90a", Family::Cdna, 0x3f, [9, 0]) },
    chip("gfx942", Family::Cdna, 0x4c, [9, 4]),
    Chip { lds_bytes: 160 << 10, ..chip("gfx950", Family::Cdna, 0x4f, [9, 5]) },
    chip("gfx1100", Family::Rdna3, 0x41, [11, 0]),
    Chip { is_integrated: true, ..chip("gfx1151", Family::Rdna3, 0x4a, [11, 5]) },
    chip("gfx1201", Family::Rdna4, 0x4e, [12, 0]),
];
