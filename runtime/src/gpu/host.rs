//! The user's own Rust in the middle of a GPU's schedule.

use core::marker::PhantomData;

use super::resident::Resident;
use super::{Error, Stream};

/// Where a `T` lies on the GPU, for a custom operator that is given the stream.
///
/// It holds its value for the work that the operator puts on that stream, and for no other.
#[derive(Debug)]
pub struct OnDevice<T>(u64, PhantomData<T>);

impl<T> OnDevice<T> {
    #[doc(hidden)]
    pub fn new(address: u64) -> Self {
        Self(address, PhantomData)
    }

    /// Its address on the GPU.
    pub fn address(&self) -> u64 {
        self.0
    }
}

/// One use of a custom operator.
#[derive(Clone, Copy, Debug)]
pub struct HostCall {
    /// What is copied to the host before the call.
    pub operands: &'static [Staged],
    /// What is copied back after it.
    pub results: &'static [Staged],
    /// Takes the memory of those copies, the arena's address and the stream.
    pub function: unsafe fn(*mut u8, u64, &Stream) -> Result<(), crate::Error>,
}

/// A tensor with a copy on the host.
#[derive(Clone, Copy, Debug)]
pub struct Staged {
    /// Its offset in the arena.
    pub device: usize,
    /// The offset of its copy.
    pub host: usize,
    /// Its size.
    pub bytes: usize,
}

impl HostCall {
    /// The room that its copies take.
    pub(super) fn bytes(&self) -> usize {
        let all = self.operands.iter().chain(self.results);
        all.map(|staged| staged.host + staged.bytes).max().unwrap_or(0)
    }

    /// # Safety
    /// It belongs to the program that is running on `resident`, and the operands' copies have arrived.
    pub(super) unsafe fn make(&self, resident: &Resident) -> Result<(), Error> {
        // SAFETY: the copies have arrived, and the device leaves them alone until the next launch.
        unsafe { (self.function)(resident.staging(), resident.arena(), &resident.stream) }?;
        // The function may have used another GPU.
        resident.gpu.enter().map(drop)
    }
}
