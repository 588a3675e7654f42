//! What a call is refused for, with fixed messages.

use core::ffi::{CStr, c_char};
use core::ptr::{self, NonNull};
use core::slice;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32};

use hardwire_runtime::ErrorKind;

use crate::c::abi::{BUSY, Status};

pub type Result<T = ()> = core::result::Result<T, (Status, &'static CStr)>;

static LAST_ERROR: AtomicPtr<c_char> = AtomicPtr::new(ptr::null_mut());

/// The message of the last call that failed, or an empty one.
pub fn last_error() -> *const c_char {
    NonNull::new(LAST_ERROR.load(Relaxed)).map_or(c"".as_ptr(), |text| text.as_ptr())
}

/// Runs `body` while `state` says that it is busy, if it is `idle` now.
pub fn alone<T>(state: &AtomicU32, idle: u32, body: impl FnOnce() -> Result<T>) -> Result<T> {
    #[cfg(target_has_atomic = "32")]
    let (Ok(found) | Err(found)) = state.compare_exchange(idle, BUSY, Acquire, Acquire);
    #[cfg(not(target_has_atomic = "32"))]
    let found = state.load(Acquire);
    if found == BUSY {
        return Err((Status::Busy, c"another call is using the model"));
    }
    ensure(found == idle, c"`model` is not a live model")?;
    state.store(BUSY, Relaxed);
    let outcome = body();
    state.store(idle, Release);
    outcome
}

pub fn status(outcome: Result) -> Status {
    let Err((status, message)) = outcome else { return Status::Ok };
    LAST_ERROR.store(message.as_ptr().cast_mut(), Relaxed);
    status
}

pub fn ensure(holds: bool, message: &'static CStr) -> Result {
    if holds { Ok(()) } else { Err((Status::BadArgument, message)) }
}

pub fn failure(error: hardwire_runtime::Error) -> (Status, &'static CStr) {
    let message = match error.kind() {
        ErrorKind::LoopCapacity => c"a loop reached its capacity",
        ErrorKind::Index => c"an index is out of range",
        _ => c"the data fails one of the model's checks",
    };
    (Status::RunFailed, message)
}

pub fn checked<T>(pointer: *const T) -> Result<NonNull<T>> {
    aligned_to(pointer, align_of::<T>())
}

pub fn aligned_to<T>(pointer: *const T, align: usize) -> Result<NonNull<T>> {
    match NonNull::new(pointer.cast_mut()) {
        None => Err((Status::NullPointer, c"a pointer is null")),
        Some(pointer) if pointer.addr().get() & (align - 1) == 0 => Ok(pointer),
        _ => Err((Status::Misaligned, c"a pointer is misaligned")),
    }
}

/// An array, which may be null if it is empty.
pub unsafe fn array<'a, T>(start: *const T, count: usize) -> Result<&'a [T]> {
    let start = if count == 0 { NonNull::dangling() } else { checked(start)? };
    // SAFETY: by the contract it has `count` items.
    Ok(unsafe { slice::from_raw_parts(start.as_ptr(), count) })
}
