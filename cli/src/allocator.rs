//! Ends the command with an error, and not an abort, when memory runs out.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;

use crate::Status;

/// The system's allocator. Stable Rust has no other hook on its failure.
struct Reporting;

#[global_allocator]
static ALLOCATOR: Reporting = Reporting;

// SAFETY: it passes everything on to the system's allocator, and never unwinds.
unsafe impl GlobalAlloc for Reporting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: `GlobalAlloc` asks this function's caller for a size that is not zero, as
        // `System` does.
        or_exit(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: `GlobalAlloc` asks this function's caller for a size that is not zero, as
        // `System` does.
        or_exit(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: every block is `System`'s, and `GlobalAlloc` asks for its layout and a valid new
        // size.
        or_exit(unsafe { System.realloc(old, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        // SAFETY: every block is `System`'s, and `GlobalAlloc` asks for the layout that it was made
        // with.
        unsafe { System.dealloc(old, layout) }
    }
}

fn or_exit(memory: *mut u8, bytes: usize) -> *mut u8 {
    if memory.is_null() {
        // Standard error has no buffer, so this allocates nothing.
        _ = writeln!(
            std::io::stderr(),
            "error: out of memory: cannot allocate {bytes} bytes\n\
             help: free some memory, raise the limit (`ulimit -v`), or use a smaller model or input"
        );
        std::process::exit(Status::BadInput as i32);
    }
    memory
}
