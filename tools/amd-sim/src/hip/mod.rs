//! The part of HIP's C interface that Hardwire uses, with the signatures of `hip_runtime_api.h`.
//!
//! The environment sets it up:
//!
//! | Variable | Meaning |
//! |---|---|
//! | `AMD_SIM_GPU` | each device's architecture, between commas, or `none` |
//! | `AMD_SIM_MEMORY` | each device's memory in bytes |
//! | `AMD_SIM_FAIL` | `NAME` or `NAME:N`: the first or Nth call of a function fails; `any` is each |
//! | `AMD_SIM_TRACE` | a folder in which launches are recorded |
//! | `AMD_SIM_LEAKS` | if set, a process that ends with anything unreleased exits with status 70 |

mod device;
mod faults;
mod graph;
mod memory;
mod module;
mod status;
mod stream;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::env;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use self::faults::Injection;
use self::graph::{Capture, Graph};
use self::status::Status;
use self::stream::Stream;
use crate::chip::{CHIPS, Chip};
use crate::dispatch::Function;
use crate::memory::Memory;
use crate::object::Object;

type Outcome<T = ()> = Result<T, Status>;

/// Never reused, so that one that is stale, or another device's, is refused. Zero is the default stream.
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
    /// A kernel's trap, after which the device runs nothing. Unlike hardware, it recovers once
    /// every module is unloaded, so that one faulty test does not fail the rest.
    trap: Option<Status>,
    streams: BTreeMap<Handle, Stream>,
    /// The time at which each event last passed.
    events: BTreeMap<Handle, Option<u64>>,
    /// By the stream on which each began.
    captures: BTreeMap<Handle, Capture>,
    graphs: BTreeMap<Handle, Graph>,
    executables: BTreeMap<Handle, Graph>,
    modules: BTreeMap<Handle, module::Module>,
    functions: BTreeMap<Handle, Function>,
    /// Each object that was ever loaded, since decoding one starts a process.
    decoded: BTreeMap<Vec<u8>, Arc<Object>>,
}

impl Device {
    fn named(name: &str) -> Option<Self> {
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
            streams: BTreeMap::from([(0, Stream::default())]),
            events: BTreeMap::new(),
            captures: BTreeMap::new(),
            graphs: BTreeMap::new(),
            executables: BTreeMap::new(),
            modules: BTreeMap::new(),
            functions: BTreeMap::new(),
            decoded: BTreeMap::new(),
        })
    }
}

fn new_handle() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

struct Library {
    devices: Vec<Device>,
    injection: Option<Injection>,
}

fn library() -> MutexGuard<'static, Library> {
    static LIBRARY: LazyLock<Mutex<Library>> = LazyLock::new(|| {
        faults::watch_for_leaks();
        let names = env::var("AMD_SIM_GPU").unwrap_or_default();
        let devices = names.split(',').filter_map(Device::named).collect();
        let injection = env::var("AMD_SIM_FAIL").ok().as_deref().and_then(Injection::parse);
        Mutex::new(Library { devices, injection })
    });
    LIBRARY.lock().unwrap_or_else(PoisonError::into_inner)
}

thread_local! {
    /// The device that `hipSetDevice` chose.
    static CURRENT: Cell<i32> = const { Cell::new(0) };
}

/// Runs the body of the function of this name on the thread's device, and gives its `hipError_t`.
fn call(function: &str, body: impl FnOnce(&mut Device) -> Outcome) -> i32 {
    call_on(CURRENT.get(), function, body)
}

fn call_on(ordinal: i32, function: &str, body: impl FnOnce(&mut Device) -> Outcome) -> i32 {
    call_on_all(function, |devices| {
        body(devices.get_mut(ordinal as usize).ok_or(Status::InvalidDevice)?)
    })
}

fn call_on_all(function: &str, body: impl FnOnce(&mut [Device]) -> Outcome) -> i32 {
    let Library { devices, injection } = &mut *library();
    let outcome = if injection.as_mut().is_some_and(|injection| injection.strikes(function)) {
        eprintln!("amd-sim: {function} fails on purpose");
        Err(Status::injected_into(function))
    } else if devices.is_empty() {
        Err(Status::NoDevice)
    } else {
        body(devices)
    };
    outcome.map_or_else(|status| status as i32, |()| 0)
}
