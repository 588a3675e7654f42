//! Plans, as C holds and sees them.

use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::OnceLock;

use hardwire_kernels::cpu::Kernel;
use hardwire_program::ALIGN;

use super::abi::{EntryInfo, Info, PortInfo, Status};
use super::model::HEADER_BYTES;
use super::status::{Refusal, array, c_string, checked, guard};
use crate::error::Error;
use crate::plan::{Entry, Plan, Port};

/// `hardwire_plan`: a plan that suits this processor, if it is for one.
pub struct Loaded {
    pub(super) plan: Plan,
    info: Info,
    entries: Vec<EntryInfo>,
    _owned: Owned,
}

/// What the descriptions point into.
#[derive(Default)]
struct Owned {
    strings: Vec<CString>,
    ports: Vec<Vec<PortInfo>>,
    names: Vec<Vec<*const c_char>>,
}

impl Owned {
    fn text(&mut self, text: &str) -> *const c_char {
        self.strings.push_mut(c_string(text)).as_ptr()
    }

    fn ports(&mut self, ports: &[Port]) -> *const PortInfo {
        let describe = |port: &Port| PortInfo {
            name: self.text(&port.name),
            dtype: self.text(port.dtype.name()),
            rank: port.shape.len(),
            shape: port.shape.as_ptr(),
            bytes: port.bytes(),
            length_of: port.length_of.map_or(-1, |index| index as isize),
        };
        let described = ports.iter().map(describe).collect();
        self.ports.push_mut(described).as_ptr()
    }

    fn entry(&mut self, Entry { name, inputs, outputs, dimensions }: &Entry) -> EntryInfo {
        let names = dimensions.iter().map(|name| self.text(name)).collect();
        EntryInfo {
            name: self.text(name),
            input_count: inputs.len(),
            inputs: self.ports(inputs),
            output_count: outputs.len(),
            outputs: self.ports(outputs),
            dimension_count: dimensions.len(),
            dimensions: self.names.push_mut(names).as_ptr(),
        }
    }
}

// SAFETY: its pointers are to data that it owns, and that never changes.
unsafe impl Send for Loaded {}
// SAFETY: no method changes what those pointers lead to.
unsafe impl Sync for Loaded {}

/// The memory that `create` needs: a multiple of its alignment, as `aligned_alloc` asks.
pub fn memory_bytes(plan: &Plan) -> usize {
    HEADER_BYTES + if plan.is_for_gpu() { 0 } else { plan.arena_bytes().next_multiple_of(ALIGN) }
}

impl Loaded {
    fn new(plan: Plan) -> Result<Self, Error> {
        plan.check()?;
        let mut owned = Owned::default();
        let entries = Vec::from_iter(plan.entries().iter().map(|entry| owned.entry(entry)));
        let info = Info::new(owned.text(plan.target()), memory_bytes(&plan), &entries[0]);
        Ok(Self { plan, info, entries, _owned: owned })
    }
}

/// A plan inside a library, which is verified when it is first used.
pub struct Embedded {
    bytes: &'static [u8],
    kernels: &'static [Kernel],
    loaded: OnceLock<Result<Loaded, Error>>,
}

impl Embedded {
    pub const fn new(bytes: &'static [u8], kernels: &'static [Kernel]) -> Self {
        Self { bytes, kernels, loaded: OnceLock::new() }
    }

    /// Calls a function of this module with the plan, if it is sound.
    pub fn with(&self, call: impl FnOnce(*const Loaded) -> Status) -> Status {
        let load = || Loaded::new(Plan::read(&self.bytes.into(), self.kernels)?);
        let mut loaded = ptr::null();
        let status = guard(|| {
            loaded = self.loaded.get_or_init(load).as_ref().map_err(Error::clone)?;
            Ok(())
        });
        if status == Status::Ok { call(loaded) } else { status }
    }
}

/// # Safety
/// As for [`open`].
unsafe fn hand_over(to: *mut *mut Loaded, load: impl FnOnce() -> Result<Plan, Refusal>) -> Status {
    guard(|| {
        let to = checked(to, "plan")?;
        // SAFETY: it is neither null nor misaligned, so by the contract it is a place for a
        // pointer.
        unsafe {
            to.write(ptr::null_mut());
            to.write(Box::into_raw(Box::new(Loaded::new(load()?)?)));
        }
        Ok(())
    })
}

/// # Safety
/// Each pointer is null, misaligned, or valid: a path is a C string, data has its stated length, a
/// result can be written, and a plan came from `open` or `read` and has not been closed.
pub unsafe fn open(path: *const c_char, is_mapped: bool, plan: *mut *mut Loaded) -> Status {
    let load = || {
        // SAFETY: it is not null, so by the contract it ends in a NUL.
        let path = unsafe { CStr::from_ptr(checked(path, "path")?.as_ptr()) };
        #[cfg(unix)]
        let path = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path.to_bytes());
        #[cfg(not(unix))]
        let path = path.to_string_lossy().into_owned();
        // SAFETY: the header asks that a mapped file does not change.
        Ok(if is_mapped { unsafe { Plan::map(path) } } else { Plan::open(path) }?)
    };
    // SAFETY: by the contract `plan` is null, misaligned, or a place for a pointer.
    unsafe { hand_over(plan, load) }
}

/// # Safety
/// As for [`open`].
pub unsafe fn read(data: *const u8, bytes: usize, plan: *mut *mut Loaded) -> Status {
    // SAFETY: by the contract `data` has `bytes` bytes, which are copied, and `plan` is as for
    // `open`.
    unsafe { hand_over(plan, || Ok(Plan::from_bytes(array(data, bytes, "data")?)?)) }
}

/// # Safety
/// As for [`open`].
pub unsafe fn close(plan: *mut Loaded) -> Status {
    guard(|| {
        // SAFETY: by the contract the plan is open, so it is a box from `hand_over` that nothing
        // else uses.
        drop(unsafe { Box::from_raw(checked(plan, "plan")?.as_ptr()) });
        Ok(())
    })
}

/// # Safety
/// As for [`open`].
pub unsafe fn describe(plan: *const Loaded, info: *mut Info) -> Status {
    guard(|| {
        let (plan, info) = (checked(plan, "plan")?, checked(info, "info")?);
        // SAFETY: neither is null or misaligned, so by the contract the plan is open and `info` can
        // be written.
        unsafe { info.write(plan.as_ref().info) };
        Ok(())
    })
}

/// # Safety
/// As for [`open`].
pub unsafe fn entries(
    plan: *const Loaded,
    list: *mut *const EntryInfo,
    count: *mut usize,
) -> Status {
    guard(|| {
        let (plan, list) = (checked(plan, "plan")?, checked(list, "entries")?);
        let count = checked(count, "count")?;
        // SAFETY: each pointer is aligned and not null, so the header's description of it holds.
        unsafe {
            list.write(plan.as_ref().entries.as_ptr());
            count.write(plan.as_ref().entries.len());
        }
        Ok(())
    })
}
