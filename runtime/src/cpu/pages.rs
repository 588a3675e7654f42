//! Huge pages, which spare the processor most of its address translations.
//!
//! Only the whole huge pages within a range can be had; its two ends stay as they are.

use std::io;
use std::ops::Range;

const HUGE_BYTES: usize = 2 << 20;

/// The start of each whole huge page.
fn whole_pages(bytes: Range<*const u8>) -> impl Iterator<Item = *mut u8> {
    let pages = bytes.start.addr().div_ceil(HUGE_BYTES)..bytes.end.addr() / HUGE_BYTES;
    pages.map(move |page| bytes.start.with_addr(page * HUGE_BYTES).cast_mut())
}

/// Asks that this memory get huge pages as it is first written.
pub fn prefer_huge(memory: Range<*const u8>) -> io::Result<()> {
    whole_pages(memory).try_for_each(system::advise)
}

/// Replaces the pages that hold these bytes by huge ones, with the same bytes at the same address.
/// Other threads may read them meanwhile.
///
/// # Safety
/// The bytes are not written meanwhile. If they `are_constant`, they never are.
pub unsafe fn move_to_huge(bytes: &[u8], are_constant: bool) -> io::Result<()> {
    system::check()?;
    // SAFETY: each page lies within the bytes.
    whole_pages(bytes.as_ptr_range())
        .try_for_each(|page| unsafe { system::replace(page, are_constant) })
}

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod system {
    use std::ffi::c_int;
    use std::{fs, io, ptr};

    use super::HUGE_BYTES;

    unsafe extern "C" {
        fn madvise(address: *mut u8, bytes: usize, advice: c_int) -> c_int;
        fn mmap(
            hint: *mut u8,
            bytes: usize,
            access: c_int,
            flags: c_int,
            file: c_int,
            offset: i64,
        ) -> *mut u8;
        fn mprotect(address: *mut u8, bytes: usize, access: c_int) -> c_int;
        fn mremap(address: *mut u8, bytes: usize, new_bytes: usize, flags: c_int, ...) -> *mut u8;
        fn munmap(address: *mut u8, bytes: usize) -> c_int;
    }
    const READ: c_int = 1;
    const WRITE: c_int = 2;
    const PRIVATE_AND_ANONYMOUS: c_int = 0x22;
    const TO_FIXED_ADDRESS: c_int = 3;
    const HUGE_PAGE: c_int = 14;

    fn status(succeeded: bool) -> io::Result<()> {
        if succeeded { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    pub fn check() -> io::Result<()> {
        match fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled") {
            Ok(modes) if !modes.contains("[never]") => Ok(()),
            _ => {
                Err(io::Error::other("set /sys/kernel/mm/transparent_hugepage/enabled to madvise"))
            }
        }
    }

    pub fn advise(page: *mut u8) -> io::Result<()> {
        // SAFETY: this advice changes no byte.
        status(unsafe { madvise(page, HUGE_BYTES, HUGE_PAGE) } == 0)
    }

    /// # Safety
    /// A huge page of bytes starts there, as for [`super::move_to_huge`].
    pub unsafe fn replace(page: *mut u8, is_constant: bool) -> io::Result<()> {
        // SAFETY: the copy lies in a new mapping, and takes the place of equal bytes in one step.
        unsafe {
            let room =
                mmap(ptr::null_mut(), 2 * HUGE_BYTES, READ | WRITE, PRIVATE_AND_ANONYMOUS, -1, 0);
            status(room.addr() != usize::MAX)?;
            let copy = room.map_addr(|start| start.next_multiple_of(HUGE_BYTES));
            // The margins go first: once the copy has moved, another thread may map its place.
            let before = copy.addr() - room.addr();
            munmap(room, before);
            munmap(copy.add(HUGE_BYTES), HUGE_BYTES - before);
            let moved = advise(copy).and_then(|()| {
                copy.copy_from_nonoverlapping(page, HUGE_BYTES);
                status(!is_constant || mprotect(copy, HUGE_BYTES, READ) == 0)?;
                status(mremap(copy, HUGE_BYTES, HUGE_BYTES, TO_FIXED_ADDRESS, page) == page)
            });
            moved.inspect_err(|_| _ = munmap(copy, HUGE_BYTES))
        }
    }
}

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
mod system {
    use std::io;

    pub fn check() -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "they need Linux on x86-64 or AArch64"))
    }

    pub fn advise(_: *mut u8) -> io::Result<()> {
        check()
    }

    pub unsafe fn replace(_: *mut u8, _: bool) -> io::Result<()> {
        check()
    }
}
