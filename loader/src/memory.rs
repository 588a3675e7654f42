//! Aligned bytes, owned or lent.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use bytes::Bytes;
use hardwire_program::ALIGN;

use crate::error::{Error, Result, error};

/// Initialised bytes that start at a multiple of [`ALIGN`].
pub(crate) struct Memory {
    start: NonNull<u8>,
    length: usize,
    owned: Option<Layout>,
}

// SAFETY: it behaves as a boxed or a borrowed slice of bytes.
unsafe impl Send for Memory {}
// SAFETY: a shared borrow only reads the bytes.
unsafe impl Sync for Memory {}

impl Memory {
    /// A plan can ask for any size, so a lack of memory is an error and not an abort.
    pub fn zeroed(length: usize) -> Result<Self> {
        let lacking = || lacking(length);
        let layout = Layout::from_size_align(length.max(1), ALIGN).map_err(|_| lacking())?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(lacking)?;
        Ok(Self { start, length, owned: Some(layout) })
    }

    /// # Safety
    /// The bytes are aligned and initialised, and are the result's alone for as long as it lives.
    pub unsafe fn lent(bytes: NonNull<[u8]>) -> Self {
        Self { start: bytes.cast(), length: bytes.len(), owned: None }
    }
}

impl AsRef<[u8]> for Memory {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, and are this value's alone.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl AsMut<[u8]> for Memory {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are initialised and this value's alone, and it is borrowed exclusively.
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

/// An aligned copy.
pub(crate) fn copy(bytes: &[u8]) -> Result<Bytes> {
    let mut memory = Memory::zeroed(bytes.len())?;
    memory.as_mut().copy_from_slice(bytes);
    Ok(Bytes::from_owner(memory))
}

/// The same bytes, which are copied only if they are not aligned.
pub(crate) fn aligned(bytes: Bytes) -> Result<Bytes> {
    if bytes.as_ptr().addr().is_multiple_of(ALIGN) { Ok(bytes) } else { copy(&bytes) }
}
