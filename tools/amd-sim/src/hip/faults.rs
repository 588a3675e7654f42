//! Making calls fail, and finding what a program has not released.

use std::ffi::{CStr, c_char};

use super::{Device, library};
use crate::memory::Kind;

/// The call that is to fail.
pub struct Injection {
    function: String,
    calls_left: u64,
}

impl Injection {
    /// From `NAME` or `NAME:N`.
    pub fn parse(setting: &str) -> Option<Self> {
        let (function, call) = setting.split_once(':').unwrap_or((setting, "1"));
        Some(Self { function: function.to_owned(), calls_left: call.parse().ok()? })
    }

    pub fn strikes(&mut self, function: &str) -> bool {
        // No caller could avoid a leak if releasing failed, or choosing the device to release on.
        let releases = function == "hipSetDevice"
            || ["Free", "Destroy", "Unload"].iter().any(|verb| function.contains(verb));
        let counts = self.function == function || self.function == "any" && !releases;
        if !counts || self.calls_left == 0 {
            return false;
        }
        self.calls_left -= 1;
        self.calls_left == 0
    }
}

impl Device {
    fn held(&self) -> [(&'static str, usize); 6] {
        [
            ("device allocations", self.memory.sizes(Kind::Device).count()),
            ("pinned allocations", self.memory.sizes(Kind::Pinned).count()),
            ("streams", self.streams.len() - 1),
            ("events", self.events.len()),
            ("graphs", self.graphs.len() + self.executables.len()),
            ("modules", self.modules.len()),
        ]
    }
}

pub fn watch_for_leaks() {
    if std::env::var_os("AMD_SIM_LEAKS").is_some() {
        // SAFETY: the C library runs a library's handlers before it unloads their code.
        unsafe { libc::atexit(report_leaks) };
    }
}

extern "C" fn report_leaks() {
    let held: Vec<_> = library().devices.iter().flat_map(Device::held).collect();
    let leaked = held.iter().filter(|(_, count)| *count > 0);
    let leaks: Vec<String> = leaked.map(|(what, count)| format!("{what}: {count}")).collect();
    if !leaks.is_empty() {
        eprintln!("amd-sim: leaked {}", leaks.join(", "));
        // SAFETY: the process is ending already, and only its status changes.
        unsafe { libc::_exit(70) };
    }
}

/// Not HIP's: does what `AMD_SIM_FAIL` does, from now on. Says whether the last failure struck.
#[unsafe(no_mangle)]
unsafe extern "C" fn amd_sim_fail(setting: *const c_char) -> bool {
    // SAFETY: the caller passes a C string.
    let injection = Injection::parse(&unsafe { CStr::from_ptr(setting) }.to_string_lossy());
    std::mem::replace(&mut library().injection, injection).is_some_and(|last| last.calls_left == 0)
}

/// Not HIP's: the number of allocations and other objects that are not yet released.
#[unsafe(no_mangle)]
extern "C" fn amd_sim_held() -> usize {
    library().devices.iter().flat_map(Device::held).map(|(_, count)| count).sum()
}

/// Not HIP's: the bytes of device memory that are allocated.
#[unsafe(no_mangle)]
extern "C" fn amd_sim_allocated() -> usize {
    library().devices.iter().flat_map(|device| device.memory.sizes(Kind::Device)).sum::<u64>()
        as usize
}
