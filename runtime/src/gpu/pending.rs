//! A run that has started.

use core::marker::PhantomData;

use super::{Error, Network};

/// A run that the GPU may still be working on, which gives a `T`.
///
/// It borrows the model and any buffers until [`Self::wait`], or until it is dropped, which waits.
#[must_use = "dropping it waits for the run, and loses its result"]
#[derive(Debug)]
pub struct Pending<'a, T> {
    network: &'a mut Network,
    result: PhantomData<&'a T>,
}

impl<'a, T> Pending<'a, T> {
    /// # Safety
    /// Once the network is idle, its block of outputs holds a `T`.
    pub(super) unsafe fn new(network: &'a mut Network) -> Self {
        Self { network, result: PhantomData }
    }

    /// Whether [`Self::wait`] would return at once.
    pub fn is_done(&self) -> Result<bool, Error> {
        self.network.stream().is_idle()
    }

    /// Waits for the run, and for whatever else its stream has been given.
    pub fn wait(self) -> Result<&'a T, Error> {
        self.network.settle()?;
        // SAFETY: the device is idle, and the network stays borrowed for as long as the result.
        Ok(unsafe { &*self.network.resident.outputs().cast() })
    }
}

impl<T> Drop for Pending<'_, T> {
    fn drop(&mut self) {
        // A broken device gives its error to the next call too.
        _ = self.network.settle();
    }
}

/// A buffer is the user's again once the run has been awaited:
///
/// ```
/// # use hardwire_runtime::gpu::{DeviceBuffer, Error, Network};
/// # type Buffer = DeviceBuffer<[f32; 1]>;
/// unsafe fn run(mut network: Network, mut x: Buffer, mut y: Buffer) -> Result<(), Error> {
///     let pending = unsafe { network.submit_on_device(0, &x, &mut y) }?;
///     pending.wait()?;
///     x.upload(&[1.0])?;
///     y.download(&mut [0.0])?;
///     drop(x);
///     Ok(())
/// }
/// ```
///
/// Before that, an input cannot be written:
///
/// ```compile_fail,E0502
/// # use hardwire_runtime::gpu::{DeviceBuffer, Error, Network};
/// # type Buffer = DeviceBuffer<[f32; 1]>;
/// unsafe fn run(mut network: Network, mut x: Buffer, mut y: Buffer) -> Result<(), Error> {
///     let _pending = unsafe { network.submit_on_device(0, &x, &mut y) }?;
///     x.upload(&[1.0])
/// }
/// ```
///
/// An output cannot be read:
///
/// ```compile_fail,E0502
/// # use hardwire_runtime::gpu::{DeviceBuffer, Error, Network};
/// # type Buffer = DeviceBuffer<[f32; 1]>;
/// unsafe fn run(mut network: Network, mut x: Buffer, mut y: Buffer) -> Result<(), Error> {
///     let _pending = unsafe { network.submit_on_device(0, &x, &mut y) }?;
///     y.download(&mut [0.0])
/// }
/// ```
///
/// And neither can be freed:
///
/// ```compile_fail,E0505
/// # use hardwire_runtime::gpu::{DeviceBuffer, Error, Network};
/// # type Buffer = DeviceBuffer<[f32; 1]>;
/// unsafe fn run(mut network: Network, mut x: Buffer, mut y: Buffer) -> Result<(), Error> {
///     let _pending = unsafe { network.submit_on_device(0, &x, &mut y) }?;
///     drop(x);
///     Ok(())
/// }
/// ```
#[cfg(doctest)]
struct Borrows;
