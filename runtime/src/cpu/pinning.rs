//! Keeps a worker on one core.

use std::io;
use std::thread::JoinHandle;

#[cfg(target_os = "linux")]
pub(super) fn pin(worker: &JoinHandle<()>, core: usize) -> io::Result<()> {
    use std::ffi::{c_int, c_ulong};
    use std::os::unix::thread::{JoinHandleExt, RawPthread};

    unsafe extern "C" {
        fn pthread_setaffinity_np(thread: RawPthread, bytes: usize, set: *const c_ulong) -> c_int;
    }
    const BITS: usize = c_ulong::BITS as usize;
    let refused = || io::Error::other(std::format!("a worker cannot be pinned to core {core}"));
    let mut set: [c_ulong; 1024 / BITS] = [0; _];
    *set.get_mut(core / BITS).ok_or_else(refused)? = 1 << (core % BITS);
    // SAFETY: the thread has not been joined, and the set has the stated size.
    match unsafe { pthread_setaffinity_np(worker.as_pthread_t(), size_of_val(&set), set.as_ptr()) }
    {
        0 => Ok(()),
        _ => Err(refused()),
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn pin(_: &JoinHandle<()>, _: usize) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "workers can be pinned only on Linux"))
}
