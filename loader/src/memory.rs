//! Aligned bytes, owned or lent.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use hardwire_runtime::cpu::pages;

use crate::error::{Error, Result, error};

/// The alignment of the arena and of the weights.
pub(crate) const ALIGN: usize = 64;

/// Initialised bytes that start at a multiple of [`ALIGN`].
pub(crate) struct Memory {
    start: NonNull<u8>,
    length: usize,
    owned: Option<Layout>,
}

// SAFETY: it behaves as a boxed or a borrowed slice of bytes.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    /// A plan can ask for any size, so a lack of memory is an error and not an abort.
    pub fn zeroed(length: usize) -> Result<Self> {
        let lacking = || lacking(length);
        let layout = Layout::from_size_align(length.max(1), pages::alignment(length, ALIGN));
        let layout = layout.map_err(|_| lacking())?.pad_to_align();
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(lacking)?;
        let first = start.as_ptr().cast_const();
        _ = pages::prefer_huge(first..first.wrapping_add(layout.size()));
        // SAFETY: they have just been allocated.
        unsafe { start.write_bytes(0, length) };
        Ok(Self { start, length, owned: Some(layout) })
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut memory = Self::zeroed(bytes.len())?;
        memory.bytes_mut().copy_from_slice(bytes);
        Ok(memory)
    }

    /// # Safety
    /// The bytes are aligned and initialised, and outlive the result. If it is ever used to write,
    /// they are writable and nothing else uses them.
    pub unsafe fn lent(bytes: NonNull<[u8]>) -> Self {
        Self { start: bytes.cast(), length: bytes.len(), owned: None }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the type's invariant.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the type's invariant, and the promise to `lent`.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(layout) = self.owned {
            // SAFETY: `zeroed` allocated it with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), layout) }
        }
    }
}

/// Checks that this much could be allocated now, before code that would abort without it.
pub(crate) fn check_room(length: usize) -> Result<()> {
    let mut room = Vec::<u8>::new();
    // The optimiser would remove an allocation that nothing uses.
    std::hint::black_box(&mut room).try_reserve_exact(length).map_err(|_| lacking(length))
}

fn lacking(length: usize) -> Error {
    error!(Resources, "out of memory: cannot allocate {length} bytes")
}
