//! The devices, with their attributes and settings.

use super::{CURRENT, Device, Out, Outcome, Status, call, call_on, call_on_all, give};
use crate::chip::Family;

fn require(condition: bool) -> Outcome {
    condition.then_some(()).ok_or(Status::InvalidValue)
}

impl Device {
    pub const MOST_THREADS: u32 = 1024;

    fn name(&self) -> String {
        format!("Simulated AMD {}", self.chip.name)
    }

    /// By `hipDeviceAttribute_t`. The limits are the chip's; the sizes and speeds are made up.
    fn attribute(&self, which: i32) -> Option<i32> {
        Some(match which {
            3 | 8 | 10 | 11 => 1, // maps host memory, concurrent kernels, cooperative launches
            5 => 1_000_000,       // clock in kHz
            6 | 17 => 0,          // compute mode, on a board of several
            16 => self.chip.is_integrated.into(),
            19 => 4 << 20, // L2 bytes
            23 => self.chip.version[0],
            61 => self.chip.version[1],
            26..=28 | 56 => Self::MOST_THREADS as i32,
            29 | 83 => i32::MAX, // grid width, constant bytes
            30 | 31 => 65_536,   // grid height and depth
            57 => 2048,          // threads of a multiprocessor
            59 => 256,           // bus width
            60 => 800_000,       // memory clock in kHz
            63 => 4,             // multiprocessors
            67 => 3,             // PCI bus
            68 | 69 => 0,        // PCI device and domain
            71 => 65_536,        // registers of a workgroup
            74 | 10_002 => self.chip.lds_bytes as i32,
            87 if self.chip.family == Family::Cdna => 64,
            87 => 32,
            _ => return None,
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipInit(flags: u32) -> i32 {
    call("hipInit", |_| require(flags == 0))
}

/// That of `AMD_SIM_VERSION`, or else ROCm 6.3's.
#[unsafe(no_mangle)]
extern "C" fn hipRuntimeGetVersion(version: Out<'_, i32>) -> i32 {
    let setting = std::env::var("AMD_SIM_VERSION").ok().and_then(|text| text.parse().ok());
    call("hipRuntimeGetVersion", |_| give(version, || Ok(setting.unwrap_or(60_300_000))))
}

#[unsafe(no_mangle)]
extern "C" fn hipGetDeviceCount(count: Out<'_, i32>) -> i32 {
    call_on_all("hipGetDeviceCount", |devices| give(count, || Ok(devices.len() as i32)))
}

#[unsafe(no_mangle)]
extern "C" fn hipSetDevice(ordinal: i32) -> i32 {
    call_on(ordinal, "hipSetDevice", |_| {
        CURRENT.set(ordinal);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipDeviceGetName(name: *mut u8, bytes: i32, ordinal: i32) -> i32 {
    call_on(ordinal, "hipDeviceGetName", |device| {
        let text = device.name() + "\0";
        require(!name.is_null() && bytes >= text.len() as i32)?;
        // SAFETY: the caller's buffer has `bytes` bytes.
        unsafe { name.copy_from(text.as_ptr(), text.len()) };
        Ok(())
    })
}

/// The size of ROCm 5's `hipDeviceProp_t`, which later versions keep under this function's name.
const PROPERTIES_BYTES: usize = 792;

/// Only the product's and the architecture's names are filled in.
#[unsafe(no_mangle)]
extern "C" fn hipGetDeviceProperties(out: Out<'_, [u8; PROPERTIES_BYTES]>, ordinal: i32) -> i32 {
    const ARCHITECTURE_AT: usize = 396;
    call_on(ordinal, "hipGetDeviceProperties", |device| {
        let features = if device.chip.family == Family::Cdna { ":sramecc+:xnack-" } else { "" };
        let architecture = format!("{}{features}", device.chip.name);
        let mut properties = [0; PROPERTIES_BYTES];
        for (at, text) in [(0, device.name()), (ARCHITECTURE_AT, architecture)] {
            properties[at..][..text.len()].copy_from_slice(text.as_bytes());
        }
        give(out, || Ok(properties))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceGetAttribute(value: Out<'_, i32>, which: i32, ordinal: i32) -> i32 {
    call_on(ordinal, "hipDeviceGetAttribute", |device| {
        give(value, || device.attribute(which).ok_or(Status::InvalidValue))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceTotalMem(bytes: Out<'_, usize>, ordinal: i32) -> i32 {
    call_on(ordinal, "hipDeviceTotalMem", |device| give(bytes, || Ok(device.capacity as usize)))
}

#[unsafe(no_mangle)]
extern "C" fn hipSetDeviceFlags(flags: u32) -> i32 {
    const SCHEDULE: u32 = 0x7;
    const KNOWN: u32 = 0x1f;
    call("hipSetDeviceFlags", |_| {
        require(flags & !KNOWN == 0 && (flags & SCHEDULE).count_ones() < 2)
    })
}

/// As in ROCm, the setting is checked and then ignored.
#[unsafe(no_mangle)]
extern "C" fn hipDeviceSetCacheConfig(preference: u32) -> i32 {
    call("hipDeviceSetCacheConfig", |_| require(preference <= 3))
}

/// As in ROCm, the setting is checked and then ignored.
#[unsafe(no_mangle)]
extern "C" fn hipDeviceSetSharedMemConfig(bank_size: u32) -> i32 {
    call("hipDeviceSetSharedMemConfig", |_| require(bank_size <= 2))
}

fn heap_limit(device: &mut Device, limit: u32) -> Outcome<&mut usize> {
    const MALLOC_HEAP_SIZE: u32 = 2;
    (limit == MALLOC_HEAP_SIZE).then_some(&mut device.heap_limit).ok_or(Status::UnsupportedLimit)
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceSetLimit(limit: u32, value: usize) -> i32 {
    call("hipDeviceSetLimit", |device| heap_limit(device, limit).map(|bytes| *bytes = value))
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceGetLimit(value: Out<'_, usize>, limit: u32) -> i32 {
    call("hipDeviceGetLimit", |device| give(value, || heap_limit(device, limit).copied()))
}
