//! The types of `types.h`.

use core::ffi::c_char;

/// `hardwire_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Status {
    Ok = 0,
    NullPointer = 1,
    Misaligned = 2,
    BadArgument = 3,
    Busy = 4,
    Io = 5,
    Damaged = 6,
    Newer = 7,
    WrongTarget = 8,
    Resources = 9,
    RunFailed = 10,
    SelfTestFailed = 11,
    Internal = 12,
}

/// `hardwire_input` and `hardwire_output`.
#[repr(C)]
pub struct Buffer {
    pub(super) data: *mut u8,
    pub(super) bytes: usize,
}

impl Buffer {
    /// Writes `bytes` and then zeros.
    ///
    /// # Safety
    /// It has the bytes that it states, which are no fewer and lie elsewhere.
    pub(super) unsafe fn fill(&self, bytes: &[u8]) {
        // SAFETY: that is the contract.
        unsafe {
            self.data.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            self.data.add(bytes.len()).write_bytes(0, self.bytes - bytes.len());
        }
    }
}

/// `hardwire_port`.
#[repr(C)]
pub struct PortInfo {
    pub name: *const c_char,
    pub dtype: *const c_char,
    pub rank: usize,
    pub shape: *const usize,
    pub bytes: usize,
    pub length_of: isize,
}

/// `hardwire_info`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Info {
    pub(super) target: *const c_char,
    pub(super) memory_bytes: usize,
    pub(super) input_count: usize,
    pub(super) inputs: *const PortInfo,
    pub(super) output_count: usize,
    pub(super) outputs: *const PortInfo,
}

impl Info {
    pub(super) fn new(target: *const c_char, memory_bytes: usize, first: &EntryInfo) -> Self {
        let EntryInfo { input_count, inputs, output_count, outputs, .. } = *first;
        Self { target, memory_bytes, input_count, inputs, output_count, outputs }
    }
}

/// `hardwire_entry`.
#[repr(C)]
pub struct EntryInfo {
    pub name: *const c_char,
    pub input_count: usize,
    pub inputs: *const PortInfo,
    pub output_count: usize,
    pub outputs: *const PortInfo,
    pub dimension_count: usize,
    pub dimensions: *const *const c_char,
}

/// The states of a model: values that memory is unlikely to hold by chance.
pub(super) const IDLE: u32 = 0x4857_1d1e;
pub(super) const BUSY: u32 = 0x4857_b5e7;
pub(super) const DESTROYED: u32 = 0;
