//! Making large values in place, on the heap or in a `static`.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicBool;

/// A tensor, a model or a struct of tensors.
///
/// # Safety
/// Zero bytes are a value of the type.
#[doc(hidden)]
pub unsafe trait Zeroed {}

/// Zero bytes on the heap, which never pass through the stack.
#[cfg(feature = "std")]
#[doc(hidden)]
pub fn zeroed_box<T: Zeroed>() -> std::boxed::Box<T> {
    // SAFETY: `Zeroed` makes zero bytes a value of `T`.
    unsafe { std::boxed::Box::new_zeroed().assume_init() }
}

/// [`zeroed_box`], or an error if the memory cannot be had.
#[cfg(feature = "std")]
#[doc(hidden)]
pub fn try_zeroed_box<T: Zeroed>() -> Result<std::boxed::Box<T>, crate::Error> {
    let layout = core::alloc::Layout::new::<T>();
    if layout.size() == 0 {
        return Ok(zeroed_box());
    }
    // SAFETY: the size is not zero.
    let value = unsafe { std::alloc::alloc_zeroed(layout) }.cast::<T>();
    if value.is_null() {
        let error = crate::Error::new(crate::ErrorKind::Memory, "out of memory: the model needs ");
        return Err(error.with(&format_args!("{} bytes", layout.size())));
    }
    // SAFETY: the global allocator made it with the layout of a `T`, and zero bytes are one.
    Ok(unsafe { std::boxed::Box::from_raw(value) })
}

/// A model or a tensor in a `static`, which gives out one unique reference.
///
/// Its image is all zeros, so it lies in `.bss` and takes no flash.
///
/// ```
/// # use hardwire_runtime::{Static, Tensor};
/// static FRAME: Static<Tensor<f32, 480, 640>> = Static::new();
///
/// let frame = FRAME.take().unwrap();
/// frame[[479, 639]] = 1.0;
/// assert!(FRAME.take().is_none());
/// ```
pub struct Static<T> {
    value: UnsafeCell<MaybeUninit<T>>,
    taken: AtomicBool,
}

// SAFETY: only the one thread that takes the value ever reaches it.
unsafe impl<T: Send> Sync for Static<T> {}

impl<T: Zeroed> Static<T> {
    /// A value that nobody has taken.
    pub const fn new() -> Self {
        Self { value: UnsafeCell::new(MaybeUninit::uninit()), taken: AtomicBool::new(false) }
    }

    /// The value, the first time, and then `None`. A model starts from its initial state.
    #[cfg(target_has_atomic = "8")]
    #[expect(clippy::mut_from_ref, reason = "the flag makes the reference unique")]
    pub fn take(&self) -> Option<&mut T> {
        let was_taken = self.taken.swap(true, core::sync::atomic::Ordering::Relaxed);
        // SAFETY: only one caller finds the flag clear.
        (!was_taken).then(|| unsafe { self.zeroed() })
    }

    /// [`Self::take`] for a processor without an atomic swap, such as a Cortex-M0.
    ///
    /// # Safety
    /// No other thread or interrupt handler takes the value meanwhile.
    #[expect(clippy::mut_from_ref, reason = "the flag makes the reference unique")]
    pub unsafe fn take_unsynchronised(&self) -> Option<&mut T> {
        let was_taken = self.taken.load(core::sync::atomic::Ordering::Relaxed);
        self.taken.store(true, core::sync::atomic::Ordering::Relaxed);
        // SAFETY: only one caller finds the flag clear.
        (!was_taken).then(|| unsafe { self.zeroed() })
    }

    /// # Safety
    /// This is the only call.
    #[expect(clippy::mut_from_ref, reason = "it is called once")]
    unsafe fn zeroed(&self) -> &mut T {
        let value = self.value.get().cast::<T>();
        // SAFETY: nothing else refers to the value, and zero bytes are one.
        unsafe {
            value.write_bytes(0, 1);
            &mut *value
        }
    }
}

impl<T: Zeroed> Default for Static<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> core::fmt::Debug for Static<T> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Static").field("taken", &self.taken).finish_non_exhaustive()
    }
}
