//! Calling the machine code that the compiler wrote for a microcontroller.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, Ordering};

/// A model's machine code, and the memory that it works with besides an arena.
#[derive(Debug)]
pub struct Routines {
    /// It lies in a section that can be executed.
    pub code: *const u32,
    /// What is added to that address to call it.
    pub entry: usize,
    /// The program's weights, which also hold each step's calls.
    pub weights: *const u8,
    /// The fast RAM, or null.
    pub fast: *mut u8,
}

// SAFETY: the code and the weights never change, and a `Turn` guards the fast RAM.
unsafe impl Sync for Routines {}

impl Routines {
    /// Runs the step whose calls lie at this offset in the weights.
    ///
    /// # Safety
    /// The compiler made the code and the calls for this core, these weights and an arena like this
    /// one. If they use fast RAM, the run has its [`Turn`].
    #[inline]
    pub unsafe fn run(&self, arena: *mut u8, calls: usize) {
        type Entry = unsafe extern "C" fn(&[*const u8; 4], *const u8, *const u32);
        let bases = [core::ptr::null(), arena.cast_const(), self.weights, self.fast.cast_const()];
        // SAFETY: the entry is a function of this type, which keeps to the memory of its step.
        unsafe {
            let entry: Entry = core::mem::transmute(self.code.wrapping_byte_add(self.entry));
            entry(&bases, self.weights.add(calls), self.code);
        }
    }
}

/// Memory that only machine code touches. It holds nothing between runs.
#[derive(Debug)]
#[repr(C, align(16))]
pub struct FastRam<const BYTES: usize>(UnsafeCell<MaybeUninit<[u8; BYTES]>>);

// SAFETY: it gives out only a raw pointer.
unsafe impl<const BYTES: usize> Sync for FastRam<BYTES> {}

impl<const BYTES: usize> FastRam<BYTES> {
    /// Start-up code need not clear it.
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(UnsafeCell::new(MaybeUninit::uninit()))
    }

    /// Its first byte.
    pub const fn start(&self) -> *mut u8 {
        self.0.get().cast()
    }
}

/// The right to a model's fast RAM, which its instances share.
#[derive(Debug)]
pub struct Turn(AtomicBool);

impl Turn {
    /// One that nobody has.
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    /// # Panics
    /// If another run has it.
    pub fn take(&self) {
        #[cfg(target_has_atomic = "8")]
        let was_taken = self.0.swap(true, Ordering::Acquire);
        #[cfg(not(target_has_atomic = "8"))]
        let was_taken = (self.0.load(Ordering::Acquire), self.0.store(true, Ordering::SeqCst)).0;
        assert!(!was_taken, "two instances of a model with fast_ram ran at once");
    }

    /// Lets the next run take it.
    pub fn release(&self) {
        self.0.store(false, Ordering::Release);
    }
}
