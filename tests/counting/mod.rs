//! An allocator that counts, for the tests that a run allocates nothing.
#![allow(dead_code, reason = "each test reads one of the counts")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

pub static IN_PROCESS: AtomicUsize = AtomicUsize::new(0);
thread_local!(pub static ON_THREAD: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        IN_PROCESS.fetch_add(1, Ordering::SeqCst);
        ON_THREAD.set(ON_THREAD.get() + 1);
        // SAFETY: `System` has this function's own contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `alloc` had the block from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}
