//! A queue of work on a GPU.

use core::ffi::c_void;
use std::sync::Arc;

use super::resources::Owned;
use super::{Error, Gpu};

/// A queue of work that a GPU does in order. Clones are handles to the same one.
#[derive(Clone)]
pub struct Stream(pub(super) Arc<Owned>);

impl Stream {
    /// A new stream, which does not wait for the driver's default one.
    pub fn new(gpu: &Gpu) -> Result<Self, Error> {
        Owned::stream(gpu).map(|stream| Self(stream.into()))
    }

    /// Borrows a `hipStream_t` or a `CUstream`.
    ///
    /// # Safety
    /// It is a stream of this GPU, and outlives every clone of the result.
    pub unsafe fn from_raw(gpu: &Gpu, stream: *mut c_void) -> Self {
        Self(Owned::borrowed(gpu, stream).into())
    }

    /// The `hipStream_t` or the `CUstream`, for other libraries to put work on.
    pub fn as_raw(&self) -> *mut c_void {
        self.0.handle
    }

    /// Waits until all that it was given is done.
    pub fn wait(&self) -> Result<(), Error> {
        // SAFETY: the stream is live.
        unsafe { self.0.gpu.enter()?.synchronize(self.0.handle) }
    }

    /// Whether all that it was given is done.
    pub fn is_idle(&self) -> Result<bool, Error> {
        /// Both vendors' code.
        const NOT_READY: i32 = 600;
        // SAFETY: the stream is live.
        match unsafe { self.0.gpu.enter()?.query(self.0.handle) } {
            Err(error) if error.code() == Some(NOT_READY) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }
}

impl core::fmt::Debug for Stream {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "a stream of {:?}", self.0.gpu)
    }
}
