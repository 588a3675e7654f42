//! Allocations and copies.

use super::stream::Work;
use super::{Device, Handle, Out, Outcome, Status, call, give};
use crate::memory::Kind;

impl Device {
    fn allocate(&mut self, bytes: usize, kind: Kind) -> Outcome<u64> {
        let left = self.capacity - self.memory.sizes(Kind::Device).sum::<u64>();
        match bytes as u64 {
            0 => Ok(0),
            bytes if kind == Kind::Device && bytes > left => Err(Status::OutOfMemory),
            bytes => self.memory.allocate(bytes, kind).ok_or(Status::OutOfMemory),
        }
    }

    /// As in ROCm, it first waits for the whole device.
    fn free(&mut self, address: u64, kind: Kind) -> Outcome {
        self.drain_all();
        (address == 0 || self.memory.free(address, kind)).then_some(()).ok_or(Status::InvalidValue)
    }

    pub fn check_range(&self, address: u64, bytes: usize) -> Outcome {
        match self.memory.kind_of(address, bytes as u64) {
            Some(Kind::Device | Kind::Pinned) => Ok(()),
            _ => Err(Status::InvalidValue),
        }
    }

    /// `host` is the end of the copy that is on the host, if either is.
    ///
    /// # Safety
    /// A `host` that this library did not allocate has `bytes` bytes.
    unsafe fn copy(
        &mut self,
        [to, from]: [u64; 2],
        host: Option<u64>,
        bytes: usize,
        stream: Handle,
    ) -> Outcome {
        if bytes == 0 {
            return Ok(());
        }
        let pageable = host.filter(|&host| host != 0 && self.memory.kind_of(host, 1).is_none());
        let mut known = [to, from].into_iter().filter(|&end| Some(end) != pageable);
        known.try_for_each(|end| self.check_range(end, bytes))?;
        if pageable.is_none() {
            return self.enqueue(stream, Work::Copy { to, from, bytes });
        }
        // The device cannot reach pageable memory, so such a copy is done before the call returns.
        self.synchronize(stream)?;
        // SAFETY: `check_range` found the device's end in a live block, and by the contract the
        // host's has `bytes` bytes.
        unsafe { (to as *mut u8).copy_from(from as *const u8, bytes) };
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipMalloc(address: Out<'_, u64>, bytes: usize) -> i32 {
    call("hipMalloc", |device| give(address, || device.allocate(bytes, Kind::Device)))
}

#[unsafe(no_mangle)]
extern "C" fn hipHostMalloc(address: Out<'_, u64>, bytes: usize, _flags: u32) -> i32 {
    call("hipHostMalloc", |device| give(address, || device.allocate(bytes, Kind::Pinned)))
}

#[unsafe(no_mangle)]
extern "C" fn hipFree(address: u64) -> i32 {
    call("hipFree", |device| device.free(address, Kind::Device))
}

#[unsafe(no_mangle)]
extern "C" fn hipHostFree(address: u64) -> i32 {
    call("hipHostFree", |device| device.free(address, Kind::Pinned))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipMemcpyHtoDAsync(to: u64, from: u64, bytes: usize, stream: Handle) -> i32 {
    // SAFETY: HIP's interface requires `bytes` readable bytes at `from`.
    call("hipMemcpyHtoDAsync", |device| unsafe {
        device.copy([to, from], Some(from), bytes, stream)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipMemcpyDtoHAsync(to: u64, from: u64, bytes: usize, stream: Handle) -> i32 {
    // SAFETY: HIP's interface requires `bytes` writable bytes at `to`.
    call("hipMemcpyDtoHAsync", |device| unsafe { device.copy([to, from], Some(to), bytes, stream) })
}

#[unsafe(no_mangle)]
extern "C" fn hipMemcpyDtoDAsync(to: u64, from: u64, bytes: usize, stream: Handle) -> i32 {
    // SAFETY: neither end is on the host.
    call("hipMemcpyDtoDAsync", |device| unsafe { device.copy([to, from], None, bytes, stream) })
}

#[unsafe(no_mangle)]
extern "C" fn hipMemsetD8Async(to: u64, value: u8, bytes: usize, stream: Handle) -> i32 {
    call("hipMemsetD8Async", |device| {
        if bytes == 0 {
            return Ok(());
        }
        device.check_range(to, bytes)?;
        device.enqueue(stream, Work::Fill { to, value, bytes })
    })
}
