//! Each thread's last message, and the wall that panics stop at.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

use super::abi::Status;
use crate::{Error, ErrorKind};

pub(super) struct Refusal(pub Status, pub String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Io => Status::Io,
            ErrorKind::Damaged => Status::Damaged,
            ErrorKind::Newer => Status::Newer,
            ErrorKind::WrongTarget => Status::WrongTarget,
            ErrorKind::Resources => Status::Resources,
            ErrorKind::Argument => Status::BadArgument,
            ErrorKind::Failed => Status::RunFailed,
            ErrorKind::SelfTest => Status::SelfTestFailed,
        };
        Self(status, error.to_string())
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The message of this thread's last call that failed, or an empty one.
pub fn last_error() -> *const c_char {
    LAST_ERROR.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Runs the body of an exported function.
pub(super) fn guard(body: impl FnOnce() -> Result<(), Refusal>) -> Status {
    let Refusal(status, message) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return Status::Ok,
        Ok(Err(refusal)) => refusal,
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            Refusal(Status::Internal, format!("a fault in Hardwire; please report it: {text}"))
        }
    };
    // A thread that is ending has nowhere to keep it.
    _ = LAST_ERROR.try_with(|last| last.replace(c_string(&message)));
    status
}

/// C cannot hold a NUL, so each becomes the replacement character.
pub(super) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// Refuses a pointer that is null, or is not a multiple of `align`.
pub(super) fn aligned_to<T>(
    pointer: *const T,
    align: usize,
    name: &str,
) -> Result<NonNull<T>, Refusal> {
    match NonNull::new(pointer.cast_mut()) {
        None => Err(Refusal(Status::NullPointer, format!("`{name}` is null"))),
        Some(pointer) if pointer.addr().get().is_multiple_of(align) => Ok(pointer),
        _ => Err(Refusal(Status::Misaligned, format!("`{name}` is not aligned to {align} bytes"))),
    }
}

/// The same, at the alignment of its type.
pub(super) fn checked<T>(pointer: *const T, name: &str) -> Result<NonNull<T>, Refusal> {
    aligned_to(pointer, align_of::<T>(), name)
}

/// An array, which may be null if it is empty.
///
/// # Safety
/// A pointer that passes the checks has `count` items, which outlive `'a`.
pub(super) unsafe fn array<'a, T>(
    start: *const T,
    count: usize,
    name: &str,
) -> Result<&'a [T], Refusal> {
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: the pointer has passed the checks, so by the contract it has `count` items for `'a`.
    Ok(unsafe { std::slice::from_raw_parts(checked(start, name)?.as_ptr(), count) })
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    fn message() -> String {
        // SAFETY: the message lasts until this thread's next failure.
        unsafe { CStr::from_ptr(last_error()) }.to_string_lossy().into_owned()
    }

    #[test]
    fn a_panic_becomes_a_status_and_a_message_of_its_own_thread() {
        assert_eq!(guard(|| panic!("out of\0range")), Status::Internal);
        assert!(message().ends_with("out of\u{fffd}range"));
        assert_eq!(std::thread::spawn(message).join().unwrap(), "");
    }
}
