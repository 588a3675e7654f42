//! A model on a GPU.

use std::collections::BTreeMap;
use std::string::{String, ToString};
use std::vec::Vec;

use hardwire_kernels::hip::{objects, support_key};

use super::driver::Address;
use super::record::{Extras, Recording};
use super::resources::Owned;
use super::{Description, Error, ErrorKind, Gpu, Plan};

/// The alignment of the arena, of the weights and of each pinned block.
const ALIGN: usize = 256;

/// What a model keeps on the device and in pinned memory.
pub(super) struct Resident {
    pub gpu: Gpu,
    pub stream: Owned,
    pub modules: BTreeMap<u64, Owned>,
    pub support: Option<Owned>,
    /// The arena, and then the weights.
    memory: Owned,
    weights_at: usize,
    /// A control step's flag, the inputs, and then the outputs.
    pinned: Owned,
    outputs_at: usize,
}

impl Resident {
    /// # Safety
    /// As for [`Network::load`].
    unsafe fn load(gpu: &Gpu, model: &Description<'_>) -> Result<Self, Error> {
        let largest = |bytes: fn(&Plan<'_>) -> usize| {
            model.plans.iter().map(bytes).max().unwrap_or(0).next_multiple_of(ALIGN)
        };
        let weights_at = model.arena_bytes.next_multiple_of(ALIGN);
        let outputs_at = ALIGN + largest(|plan| plan.inputs.len());
        // SAFETY: the caller vouches for the objects.
        let module = |(key, code)| Ok((key, unsafe { Owned::module(gpu, code) }?));
        let key = support_key(model.architecture);
        let support = objects(model.support).find(|object| object.0 == key).map(module);
        let resident = Self {
            gpu: gpu.clone(),
            stream: Owned::stream(gpu)?,
            modules: objects(model.objects).map(module).collect::<Result<_, Error>>()?,
            support: support.transpose()?.map(|(_, module)| module),
            memory: Owned::memory(gpu, weights_at + model.weights.len())?,
            weights_at,
            pinned: Owned::pinned(gpu, outputs_at + largest(|plan| plan.outputs.len()))?,
            outputs_at,
        };
        let (driver, stream, weights) = (gpu.enter()?, resident.stream.handle, model.weights);
        // SAFETY: both ranges lie in the allocation, and the stream is idle before the weights go.
        unsafe {
            driver.fill(resident.arena(), 0, weights_at, stream)?;
            if !weights.is_empty() {
                driver.upload(resident.weights(), weights.as_ptr(), weights.len(), stream)?;
            }
            driver.synchronize(stream)?;
        }
        Ok(resident)
    }

    pub fn arena(&self) -> Address {
        self.memory.address()
    }

    pub fn weights(&self) -> Address {
        self.arena() + self.weights_at as Address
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

    /// Waits until the device has done all that it was given.
    pub fn wait(&self) -> Result<(), Error> {
        // SAFETY: the stream is live.
        unsafe { self.gpu.enter()?.synchronize(self.stream.handle) }
    }
}

struct LoadedPlan {
    recording: Recording,
    input_bytes: usize,
    output_bytes: usize,
    failures: Vec<String>,
}

/// A model that is loaded on a GPU, with its ports as bytes. A generated `Model` gives them types.
///
/// The device is idle between calls of its methods.
pub struct Network {
    plans: Vec<LoadedPlan>,
    pub(super) resident: Resident,
    state_bytes: usize,
    initial_state: Option<usize>,
}

impl Network {
    /// Makes the one allocation on the device, uploads the weights and records each plan's graph.
    ///
    /// # Safety
    /// `model` is as the compiler made it.
    pub unsafe fn load(gpu: &Gpu, model: &Description<'_>) -> Result<Self, Error> {
        let (built, found) = (model.architecture, gpu.architecture());
        if built != found {
            let text = format_args!("the model is built for {built}, but this GPU is {found}");
            return Err(Error::new(ErrorKind::WrongArchitecture, text));
        }
        // SAFETY: the caller vouches for the model.
        let resident = unsafe { Resident::load(gpu, model) }?;
        let load = |plan: &Plan<'_>| {
            Ok(LoadedPlan {
                // SAFETY: the plan is the model's own.
                recording: unsafe { Recording::new(&resident, plan, Extras::Ports) }?,
                input_bytes: plan.inputs.len(),
                output_bytes: plan.outputs.len(),
                failures: plan.failures.iter().map(ToString::to_string).collect(),
            })
        };
        let plans = model.plans.iter().map(load).collect::<Result<_, Error>>()?;
        let &Description { state_bytes, initial_state, .. } = model;
        let mut network = Self { plans, resident, state_bytes, initial_state };
        network.reset()?;
        Ok(network)
    }

    /// The block of inputs for a plan's next run, aligned to 256 bytes. All plans share its bytes.
    pub fn inputs(&mut self, plan: usize) -> &mut [u8] {
        let bytes = self.plans[plan].input_bytes;
        // SAFETY: the block is that long and initialised, and the device is idle.
        unsafe { core::slice::from_raw_parts_mut(self.resident.inputs(), bytes) }
    }

    /// Runs a plan, and gives its block of outputs, aligned to 256 bytes. It allocates nothing.
    pub fn run(&mut self, plan: usize) -> Result<&[u8], Error> {
        let (plan, resident) = (&self.plans[plan], &self.resident);
        let outcome = plan.recording.submit(resident, resident.gpu.enter()?);
        resident.wait()?;
        if let Some(failure) = outcome? {
            let message = &plan.failures[failure];
            return Err(Error::new(ErrorKind::Failed(failure), format_args!("{message}")));
        }
        // SAFETY: the block is that long and initialised, and the device is idle.
        Ok(unsafe { core::slice::from_raw_parts(resident.outputs(), plan.output_bytes) })
    }

    /// Gives the states their first values.
    pub fn reset(&mut self) -> Result<(), Error> {
        let (resident, bytes) = (&self.resident, self.state_bytes);
        let (driver, stream) = (resident.gpu.enter()?, resident.stream.handle);
        // SAFETY: the states start the arena, and their first values lie in the weights.
        unsafe {
            match self.initial_state.map(|offset| resident.weights() + offset as Address) {
                _ if bytes == 0 => return Ok(()),
                Some(values) => driver.copy(resident.arena(), values, bytes, stream)?,
                None => driver.fill(resident.arena(), 0, bytes, stream)?,
            }
        }
        resident.wait()
    }
}

impl core::fmt::Debug for Network {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "a network on {:?}", self.resident.gpu)
    }
}
