//! The driver's objects, each freed when it is dropped.

use core::ffi::CStr;
use core::ptr;
use std::vec::Vec;

use super::driver::{Address, Driver, Handle};
use super::{Error, Gpu};

type Destroy = unsafe fn(&Driver, Handle) -> Result<(), Error>;

/// A handle, and the way to free it.
pub(super) struct Owned {
    pub handle: Handle,
    pub gpu: Gpu,
    destroy: Destroy,
    /// A module's code object. HIP keeps pointing into it, and does not copy it.
    code: Vec<u64>,
}

// SAFETY: the drivers' handles belong to a device, not to a thread.
unsafe impl Send for Owned {}
// SAFETY: both drivers are thread-safe.
unsafe impl Sync for Owned {}

impl Owned {
    fn new(
        gpu: &Gpu,
        destroy: Destroy,
        create: impl FnOnce(&Driver, *mut Handle) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let mut handle = ptr::null_mut();
        create(gpu.enter()?, &mut handle)?;
        Ok(Self { handle, gpu: gpu.clone(), destroy, code: Vec::new() })
    }

    /// A handle that another library will free.
    pub fn borrowed(gpu: &Gpu, handle: Handle) -> Self {
        Self { handle, gpu: gpu.clone(), destroy: |_, _| Ok(()), code: Vec::new() }
    }

    /// Device memory, aligned to 256 bytes.
    pub fn memory(gpu: &Gpu, bytes: usize) -> Result<Self, Error> {
        // SAFETY: the handle is the address that `allocate` gave.
        let free: Destroy = |driver, at| unsafe { driver.free(at as Address) };
        // SAFETY: an address is as wide as a handle on every host that has these drivers.
        Self::new(gpu, free, |driver, at| unsafe { driver.allocate(at.cast(), bytes.max(1)) })
    }

    /// Zeroed host memory, aligned to 256 bytes, which the device reaches at the same address.
    pub fn pinned(gpu: &Gpu, bytes: usize) -> Result<Self, Error> {
        const MAPPED: u32 = 2;
        // SAFETY: `at` is a place for the pointer, and the new memory is that long.
        Self::new(gpu, Driver::free_pinned, |driver, at| unsafe {
            driver.allocate_pinned(at, bytes.max(1), MAPPED)?;
            (*at).cast::<u8>().write_bytes(0, bytes);
            Ok(())
        })
    }

    pub fn stream(gpu: &Gpu) -> Result<Self, Error> {
        const NON_BLOCKING: u32 = 1;
        // SAFETY: `at` is a place for the handle.
        Self::new(gpu, Driver::destroy_stream, |driver, at| unsafe {
            driver.create_stream(at, NON_BLOCKING)
        })
    }

    pub fn event(gpu: &Gpu) -> Result<Self, Error> {
        // SAFETY: `at` is a place for the handle.
        Self::new(gpu, Driver::destroy_event, |driver, at| unsafe { driver.create_event(at, 0) })
    }

    /// An event that only orders streams, and so reads no clock.
    pub fn signal(gpu: &Gpu) -> Result<Self, Error> {
        const DISABLE_TIMING: u32 = 2;
        // SAFETY: `at` is a place for the handle.
        Self::new(gpu, Driver::destroy_event, |driver, at| unsafe {
            driver.create_event(at, DISABLE_TIMING)
        })
    }

    /// # Safety
    /// `code` is a whole object, or PTX that ends in a zero.
    pub unsafe fn module(gpu: &Gpu, code: &[u8]) -> Result<Self, Error> {
        // The drivers read the object's headers in place, so it must be aligned.
        let word = |bytes: &[u8]| {
            u64::from_ne_bytes(core::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)))
        };
        let words: Vec<u64> = code.chunks(8).map(word).collect();
        // SAFETY: `words` is an aligned copy of a whole object, which the module keeps until it is
        // unloaded.
        let mut module = Self::new(gpu, Driver::unload_module, |driver, at| unsafe {
            driver.load_module(at, words.as_ptr())
        })?;
        module.code = words;
        Ok(module)
    }

    /// What `submit` puts on the stream, as a graph that is ready to replay.
    pub fn replay(
        stream: &Self,
        submit: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Self, Error> {
        const THREAD_LOCAL: i32 = 1;
        let mut submitted = Ok(());
        // SAFETY: the stream is live, and the capture ends even if `submit` fails.
        let graph = Self::new(&stream.gpu, Driver::destroy_graph, |driver, at| unsafe {
            driver.begin_capture(stream.handle, THREAD_LOCAL)?;
            submitted = submit();
            driver.end_capture(stream.handle, at)
        });
        submitted?;
        let graph = graph?;
        // SAFETY: the graph is live, and neither the culprit nor a log is asked for.
        Self::new(&stream.gpu, Driver::destroy_replay, |driver, at| unsafe {
            driver.instantiate(at, graph.handle, ptr::null_mut(), ptr::null_mut(), 0)
        })
    }

    /// A function of this module.
    pub fn function(&self, name: &CStr) -> Result<Handle, Error> {
        let mut function = ptr::null_mut();
        // SAFETY: the module is live, and the pointers are to a local and to a C string.
        unsafe { self.gpu.enter()?.function(&mut function, self.handle, name.as_ptr()) }?;
        Ok(function)
    }

    /// The start of this memory.
    pub fn address(&self) -> Address {
        self.handle as Address
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: `destroy` matches the call that made the handle. Nothing can be done if it fails.
        _ = self.gpu.enter().and_then(|driver| unsafe { (self.destroy)(driver, self.handle) });
    }
}
