//! What a model keeps on the device and in pinned memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use hardwire_kernels::hip::{objects, support_key};

use super::driver::Address;
use super::resources::Owned;
use super::{Description, Error, Gpu, HostCall, Plan, Stream};

/// The alignment of each pinned block.
const ALIGN: usize = 256;

/// What all instances of a model share.
pub(super) struct Constants {
    pub modules: BTreeMap<u64, Owned>,
    pub support: Option<Owned>,
    weights: Owned,
}

impl Constants {
    /// # Safety
    /// `model` is as the compiler made it, for this stream's GPU.
    pub unsafe fn load(stream: &Stream, model: &Description<'_>) -> Result<Self, Error> {
        let (gpu, bytes) = (&stream.0.gpu, model.weights.len());
        // SAFETY: the caller vouches for the objects.
        let module = |(key, code)| Ok((key, unsafe { Owned::module(gpu, code) }?));
        let key = support_key(model.architecture);
        let support = objects(model.support).find(|object| object.0 == key).map(module);
        let constants = Self {
            modules: objects(model.objects).map(module).collect::<Result<_, Error>>()?,
            support: support.transpose()?.map(|(_, module)| module),
            weights: Owned::memory(gpu, bytes)?,
        };
        if bytes > 0 {
            let (to, from) = (constants.weights.address(), model.weights.as_ptr());
            // SAFETY: both are that long, and the stream is idle before the weights go.
            unsafe { gpu.enter()?.upload(to, from, bytes, stream.as_raw()) }?;
        }
        stream.wait().map(|()| constants)
    }
}

/// One instance of a model.
pub(super) struct Resident {
    pub gpu: Gpu,
    pub stream: Stream,
    pub constants: Arc<Constants>,
    arena: Owned,
    /// A control step's flag, the inputs, the outputs, and then a host call's tensors.
    pinned: Owned,
    outputs_at: usize,
    staging_at: usize,
}

impl Resident {
    pub fn new(
        stream: Stream,
        constants: Arc<Constants>,
        model: &Description<'_>,
    ) -> Result<Self, Error> {
        let largest = |bytes: fn(&Plan<'_>) -> usize| {
            model.plans.iter().map(bytes).max().unwrap_or(0).next_multiple_of(ALIGN)
        };
        let arena_bytes = model.arena_bytes.max(1).next_multiple_of(ALIGN);
        let (gpu, outputs_at) = (stream.0.gpu.clone(), ALIGN + largest(|plan| plan.inputs.len()));
        let arena = Owned::memory(&gpu, arena_bytes)?;
        let staging_at = outputs_at + largest(|plan| plan.outputs.len());
        let staged = largest(|plan| plan.host_calls.iter().map(HostCall::bytes).max().unwrap_or(0));
        let pinned = Owned::pinned(&gpu, staging_at + staged)?;
        // SAFETY: the arena is that long.
        unsafe { gpu.enter()?.fill(arena.address(), 0, arena_bytes, stream.as_raw()) }?;
        stream.wait()?;
        Ok(Self { gpu, stream, constants, arena, pinned, outputs_at, staging_at })
    }

    pub fn arena(&self) -> Address {
        self.arena.address()
    }

    pub fn weights(&self) -> Address {
        self.constants.weights.address()
    }

    pub fn flag(&self) -> *mut u8 {
        self.pinned.handle.cast()
    }

    pub fn inputs(&self) -> *mut u8 {
        self.flag().wrapping_add(ALIGN)
    }

    pub fn outputs(&self) -> *mut u8 {
        self.flag().wrapping_add(self.outputs_at)
    }

    pub fn staging(&self) -> *mut u8 {
        self.flag().wrapping_add(self.staging_at)
    }

    /// Waits until the device has done all that it was given.
    pub fn wait(&self) -> Result<(), Error> {
        self.stream.wait()
    }
}
