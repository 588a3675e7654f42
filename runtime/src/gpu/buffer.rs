//! A model's inputs or outputs in a GPU's own memory.

use core::marker::PhantomData;
use core::ptr;
use std::sync::Arc;

use super::driver::{Driver, Handle};
use super::resources::Owned;
use super::{Error, Gpu};
use crate::{Element, Tensor};

/// A type that a [`DeviceBuffer`] can hold: a tensor, or a model's `Input` or `Output`.
///
/// # Safety
/// It holds only numbers and booleans, so that zero bytes are a value and copying it is harmless.
pub unsafe trait DeviceData: 'static {}

// SAFETY: they are only numbers.
unsafe impl<const N: usize> DeviceData for [f32; N] {}

// SAFETY: every element type is a number or a boolean.
unsafe impl<
    T: Element,
    const A: usize,
    const B: usize,
    const C: usize,
    const D: usize,
    const E: usize,
    const F: usize,
> DeviceData for Tensor<T, A, B, C, D, E, F>
{
}

/// A `T` on a GPU.
///
/// A run borrows the buffers that it uses, so they can be neither touched nor freed until it ends.
pub struct DeviceBuffer<T> {
    pub(super) memory: Arc<Owned>,
    contents: PhantomData<T>,
}

impl<T: DeviceData> DeviceBuffer<T> {
    /// A new buffer of zeros.
    pub fn zeros(gpu: &Gpu) -> Result<Self, Error> {
        let memory = Owned::memory(gpu, size_of::<T>())?.into();
        let buffer = Self { memory, contents: PhantomData };
        // SAFETY: `memory` has just been allocated with the size of a `T`.
        buffer.transfer(|driver, stream| unsafe {
            driver.fill(buffer.address(), 0, size_of::<T>(), stream)
        })?;
        Ok(buffer)
    }

    /// A new buffer with a copy of `value`.
    pub fn new(gpu: &Gpu, value: &T) -> Result<Self, Error> {
        let mut buffer = Self::zeros(gpu)?;
        buffer.upload(value).map(|()| buffer)
    }

    /// Borrows memory that another library allocated.
    ///
    /// # Safety
    /// A valid `T` lies at this address of the GPU until every run that uses it has ended. Nothing
    /// else uses it meanwhile, except in order on those runs' stream.
    pub unsafe fn from_raw(gpu: &Gpu, address: u64) -> Self {
        Self { memory: Owned::borrowed(gpu, address as Handle).into(), contents: PhantomData }
    }

    /// Its address on the GPU, for other libraries' kernels.
    pub fn address(&self) -> u64 {
        self.memory.address()
    }

    /// Copies `value` to the GPU.
    pub fn upload(&mut self, value: &T) -> Result<(), Error> {
        // SAFETY: both are a `T`, and the copy ends before the borrow.
        self.transfer(|driver, stream| unsafe {
            driver.upload(self.address(), ptr::from_ref(value).cast(), size_of::<T>(), stream)
        })
    }

    /// Copies the contents into `value`.
    pub fn download(&self, value: &mut T) -> Result<(), Error> {
        // SAFETY: both are a valid `T`, and the copy ends before the borrow.
        self.transfer(|driver, stream| unsafe {
            driver.download(ptr::from_mut(value).cast(), self.address(), size_of::<T>(), stream)
        })
    }

    /// Starts something on the default stream, and waits for it.
    fn transfer(
        &self,
        start: impl FnOnce(&Driver, Handle) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let driver = self.memory.gpu.enter()?;
        if size_of::<T>() == 0 {
            return Ok(());
        }
        start(driver, ptr::null_mut())?;
        // SAFETY: the default stream is always live.
        unsafe { driver.synchronize(ptr::null_mut()) }
    }
}

impl<T> core::fmt::Debug for DeviceBuffer<T> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "{} bytes on {:?}", size_of::<T>(), self.memory.gpu)
    }
}
