//! The part of HIP's C interface that Hardwire uses, with the signatures of `hip_runtime_api.h`.
//!
//! The environment sets it up:
//!
//! | Variable | Meaning |
//! |---|---|
//! | `AMD_SIM_GPU` | the architecture, or `none` for a machine without a device |
//! | `AMD_SIM_MEMORY` | the device's memory in bytes |
//! | `AMD_SIM_FAIL` | `NAME` or `NAME:N`: the first or Nth call of a function fails; `any` is each |
//! | `AMD_SIM_LEAKS` | if set, a process that ends with anything unreleased exits with status 70 |

mod device;
mod memory;
mod module;
mod status;
mod stream;

use std::collections::BTreeMap;
use std::env;
use std::mem::MaybeUninit;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use self::status::Status;
use self::stream::{Stream, Work};
use crate::chip::{CHIPS, Chip};
use crate::dispatch::Function;
use crate::memory::{Kind, Memory};

type Outcome<T = ()> = Result<T, Status>;

/// Never reused, so that a stale one is refused. Zero is the default stream.
type Handle = usize;

/// A pointer through which a function gives its result.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn give<T>(out: Out<'_, T>, make: impl FnOnce() -> Outcome<T>) -> Outcome {
    out.ok_or(Status::InvalidValue)?.write(make()?);
    Ok(())
}

struct Device {
    chip: &'static Chip,
    capacity: u64,
    memory: Memory,
    clock: u64,
    heap_limit: usize,
    /// A kernel's trap, after which the device runs nothing.
    trap: Option<Status>,
    last_handle: Handle,
    streams: BTreeMap<Handle, Stream>,
    /// The time at which each event last passed.
    events: BTreeMap<Handle, Option<u64>>,
    graphs: BTreeMap<Handle, Vec<Work>>,
    executables: BTreeMap<Handle, Vec<Work>>,
    modules: BTreeMap<Handle, module::Module>,
    functions: BTreeMap<Handle, Function>,
}

impl Device {
    fn from_environment() -> Option<Self> {
        let name = env::var("AMD_SIM_GPU").unwrap_or_default();
        let chip = CHIPS.iter().find(|chip| chip.name == name);
        if chip.is_none() && name != "none" {
            let known: Vec<&str> = CHIPS.iter().map(|chip| chip.name).collect();
            eprintln!("amd-sim: there is no GPU `{name}`: choose {} or none", known.join(", "));
        }
        let capacity = env::var("AMD_SIM_MEMORY").ok().and_then(|bytes| bytes.parse().ok());
        Some(Self {
            chip: chip?,
            capacity: capacity.unwrap_or(8 << 30),
            memory: Memory::default(),
            clock: 0,
            heap_limit: 8 << 20,
            trap: None,
            last_handle: 0,
            streams: BTreeMap::from([(0, Stream::default())]),
            events: BTreeMap::new(),
            graphs: BTreeMap::new(),
            executables: BTreeMap::new(),
            modules: BTreeMap::new(),
            functions: BTreeMap::new(),
        })
    }

    fn new_handle(&mut self) -> Handle {
        self.last_handle += 1;
        self.last_handle
    }

    fn leaks(&self) -> Vec<String> {
        let counts = [
            ("device allocations", self.memory.sizes(Kind::Device).count()),
            ("pinned allocations", self.memory.sizes(Kind::Pinned).count()),
            ("streams", self.streams.len() - 1),
            ("events", self.events.len()),
            ("graphs", self.graphs.len() + self.executables.len()),
            ("modules", self.modules.len()),
        ];
        let leaked = counts.into_iter().filter(|&(_, count)| count > 0);
        leaked.map(|(what, count)| format!("{what}: {count}")).collect()
    }
}

/// The call that is to fail.
struct Injection {
    function: String,
    calls_left: u64,
}

impl Injection {
    fn from_environment() -> Option<Self> {
        let setting = env::var("AMD_SIM_FAIL").ok()?;
        let (function, call) = setting.split_once(':').unwrap_or((&setting, "1"));
        Some(Self { function: function.to_owned(), calls_left: call.parse().ok()? })
    }

    fn strikes(&mut self, function: &str) -> bool {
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

struct Library {
    device: Option<Device>,
    injection: Option<Injection>,
}

unsafe extern "C" {
    safe fn atexit(function: extern "C" fn()) -> i32;
    safe fn _exit(status: i32) -> !;
}

fn library() -> MutexGuard<'static, Library> {
    static LIBRARY: LazyLock<Mutex<Library>> = LazyLock::new(|| {
        if env::var_os("AMD_SIM_LEAKS").is_some() {
            atexit(report_leaks);
        }
        let (device, injection) = (Device::from_environment(), Injection::from_environment());
        Mutex::new(Library { device, injection })
    });
    LIBRARY.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn report_leaks() {
    let leaks = library().device.as_ref().map_or_else(Vec::new, Device::leaks);
    if !leaks.is_empty() {
        eprintln!("amd-sim: leaked {}", leaks.join(", "));
        _exit(70);
    }
}

/// Runs the body of the function of this name, and gives its `hipError_t`.
fn call(function: &str, body: impl FnOnce(&mut Device) -> Outcome) -> i32 {
    let Library { device, injection } = &mut *library();
    let outcome = if injection.as_mut().is_some_and(|injection| injection.strikes(function)) {
        eprintln!("amd-sim: {function} fails on purpose");
        Err(Status::injected_into(function))
    } else {
        device.as_mut().ok_or(Status::NoDevice).and_then(body)
    };
    outcome.map_or_else(|status| status as i32, |()| 0)
}
