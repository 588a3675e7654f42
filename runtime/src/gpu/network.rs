//! A model on a GPU, and the ways to run it.

use core::ops::Range;
use std::sync::Arc;
use std::vec::Vec;

use super::driver::Address;
use super::record::{Extras, Recording};
use super::resident::{Constants, Resident};
use super::resources::Owned;
use super::{Description, DeviceBuffer, Error, ErrorKind, Gpu, Pending, Plan, Stream};
use crate::Cause;

struct LoadedPlan {
    /// With the copies to and from the host.
    hosted: Recording,
    /// Without them.
    bare: Recording,
    /// One step at a time, once an observer has asked.
    stepwise: Option<Recording>,
    inputs: Range<usize>,
    outputs: Range<usize>,
    failures: Vec<Arc<str>>,
}

/// A model that is loaded on a GPU, with its ports as bytes. A generated `Model` gives them types.
pub struct Network {
    plans: Vec<LoadedPlan>,
    pub(super) resident: Resident,
    state_bytes: usize,
    initial_state: Option<usize>,
    /// Set while a run may be in flight, with its plan and the buffers that it uses. A
    /// [`Pending`] can be leaked, so its borrows alone would not keep them alive.
    in_flight: Option<(usize, [Option<Arc<Owned>>; 2])>,
}

impl Network {
    /// Checks that the model fits the GPU, uploads the weights and records each plan's graphs.
    ///
    /// # Safety
    /// `model` is as the compiler made it.
    pub unsafe fn load(gpu: &Gpu, model: &Description<'_>) -> Result<Self, Error> {
        gpu.admit(model)?;
        let stream = Stream::new(gpu)?;
        // SAFETY: the caller vouches for the model.
        unsafe {
            let constants = Constants::load(&stream, model)?;
            Self::new(stream, constants.into(), model)
        }
    }

    /// Another instance over the same weights and kernels, with its own stream, arena and states.
    ///
    /// # Safety
    /// `model` is the one that this was loaded with.
    pub unsafe fn another(&self, model: &Description<'_>) -> Result<Self, Error> {
        let Resident { gpu, constants, .. } = &self.resident;
        // SAFETY: the caller vouches for the model.
        unsafe { Self::new(Stream::new(gpu)?, constants.clone(), model) }
    }

    /// # Safety
    /// `constants` were loaded for `model`.
    unsafe fn new(
        stream: Stream,
        constants: Arc<Constants>,
        model: &Description<'_>,
    ) -> Result<Self, Error> {
        let resident = Resident::new(stream, constants, model)?;
        let load = |plan: &Plan<'_>| {
            // SAFETY: the plan is the model's own.
            let record = |extras| unsafe { Recording::new(&resident, plan, extras) };
            Ok(LoadedPlan {
                hosted: record(Extras::Ports)?,
                bare: record(Extras::None)?,
                stepwise: None,
                inputs: plan.inputs.clone(),
                outputs: plan.outputs.clone(),
                failures: plan.failures.iter().map(|&text| text.into()).collect(),
            })
        };
        let plans = model.plans.iter().map(load).collect::<Result<_, Error>>()?;
        let &Description { state_bytes, initial_state, .. } = model;
        let mut network = Self { plans, resident, state_bytes, initial_state, in_flight: None };
        network.reset()?;
        Ok(network)
    }

    /// The GPU that it is on.
    pub fn gpu(&self) -> &Gpu {
        &self.resident.gpu
    }

    /// The stream that its runs go on.
    pub fn stream(&self) -> &Stream {
        &self.resident.stream
    }

    /// Puts all later runs on another stream of the same GPU.
    pub fn set_stream(&mut self, stream: &Stream) -> Result<(), Error> {
        self.check_owner(&stream.0, "stream")?;
        self.settle()?;
        self.resident.stream = stream.clone();
        Ok(())
    }

    /// The block of inputs for a plan's next run, aligned to 256 bytes. All plans share its bytes.
    pub fn inputs(&mut self, plan: usize) -> &mut [u8] {
        // If waiting fails, the device has stopped.
        _ = self.settle();
        let bytes = self.plans[plan].inputs.len();
        // SAFETY: the block is that long and initialised, and the device is idle.
        unsafe { core::slice::from_raw_parts_mut(self.resident.inputs(), bytes) }
    }

    /// Runs a plan, and gives its block of outputs. It allocates nothing.
    pub fn run(&mut self, plan: usize) -> Result<&[u8], Error> {
        self.start(plan, None)?;
        self.settle()?;
        Ok(self.outputs(plan))
    }

    /// The block of outputs of a plan's last run, aligned to 256 bytes. All plans share its bytes.
    pub fn outputs(&mut self, plan: usize) -> &mut [u8] {
        // If waiting fails, the device has stopped.
        _ = self.settle();
        let bytes = self.plans[plan].outputs.len();
        // SAFETY: the block is that long and initialised, and the device is idle.
        unsafe { core::slice::from_raw_parts_mut(self.resident.outputs(), bytes) }
    }

    /// Runs a plan one step at a time, and calls back after each. The first call records the steps.
    ///
    /// # Safety
    /// `model` is the one that this was loaded with.
    pub unsafe fn run_observed(
        &mut self,
        model: &Description<'_>,
        plan: usize,
        observer: &mut dyn FnMut(usize),
    ) -> Result<(), Error> {
        self.settle()?;
        let (resident, loaded) = (&self.resident, &mut self.plans[plan]);
        let recording = match &mut loaded.stepwise {
            Some(recording) => recording,
            // SAFETY: the caller vouches for the model.
            absent => absent
                .insert(unsafe { Recording::new(resident, &model.plans[plan], Extras::Stepwise) }?),
        };
        let outcome = recording.submit_observed(resident, resident.gpu.enter()?, Some(observer));
        resident.wait()?;
        loaded.verdict(outcome?)
    }

    /// Starts a plan on its block of inputs. One with branches or loops returns after the last.
    ///
    /// # Safety
    /// The plan's block of outputs starts with an `O`.
    pub unsafe fn submit<O>(&mut self, plan: usize) -> Result<Pending<'_, O>, Error> {
        self.start(plan, None)?;
        // SAFETY: the caller vouches for the type.
        Ok(unsafe { Pending::new(self) })
    }

    /// Starts a plan on buffers that are already on the device.
    ///
    /// # Safety
    /// The plan's block of inputs is an `I`, and its block of outputs starts with an `O`.
    pub unsafe fn submit_on_device<'a, I, O>(
        &'a mut self,
        plan: usize,
        input: &'a DeviceBuffer<I>,
        output: &'a mut DeviceBuffer<O>,
    ) -> Result<Pending<'a, ()>, Error> {
        self.check_owner(&input.memory, "input")?;
        self.check_owner(&output.memory, "output")?;
        self.start(plan, Some(([&input.memory, &output.memory], size_of::<O>())))?;
        // SAFETY: any address holds a `()`.
        Ok(unsafe { Pending::new(self) })
    }

    /// Gives the states their first values.
    pub fn reset(&mut self) -> Result<(), Error> {
        let (resident, bytes) = (&self.resident, self.state_bytes);
        let (driver, stream) = (resident.gpu.enter()?, resident.stream.as_raw());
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

    /// Waits for the run in flight, if there is one, and says whether it failed.
    pub(super) fn settle(&mut self) -> Result<(), Error> {
        let Some((plan, _buffers)) = self.in_flight.take() else { return Ok(()) };
        self.resident.wait()?;
        // SAFETY: the device is idle.
        self.plans[plan].verdict(unsafe { self.resident.take_failure() }?)
    }

    /// If it fails, it leaves nothing in flight.
    fn start(&mut self, plan: usize, buffers: Option<Buffers<&Arc<Owned>>>) -> Result<(), Error> {
        self.settle()?;
        let kept = buffers.map_or([None, None], |(both, _)| both.map(|x| Some(x.clone())));
        self.in_flight = Some((plan, kept));
        let addresses = buffers.map(|(both, bytes)| (both.map(|it| it.address()), bytes));
        self.plans[plan].enqueue(&self.resident, addresses).or_else(|error| {
            self.settle()?;
            Err(error)
        })
    }

    fn check_owner(&self, resource: &Owned, what: &str) -> Result<(), Error> {
        let (own, other) = (self.gpu(), &resource.gpu);
        if (own.vendor(), own.index()) == (other.vendor(), other.index()) {
            return Ok(());
        }
        let (own, other) = (own.index(), other.index());
        let text = format_args!("the model is on GPU {own}, but the {what} is on GPU {other}");
        Err(Error::new(ErrorKind::WrongDevice, text))
    }
}

/// An input and an output on the device, and the size of the output, which its block may exceed.
type Buffers<T> = ([T; 2], usize);

impl LoadedPlan {
    fn verdict(&self, failure: Option<(usize, Cause)>) -> Result<(), Error> {
        failure.map_or(Ok(()), |(at, cause)| Err(Error::failure(at, &self.failures[at], cause)))
    }

    /// `buffers` are the inputs and the outputs on the device, if they are not the host's.
    fn enqueue(&self, resident: &Resident, buffers: Option<Buffers<Address>>) -> Result<(), Error> {
        let (driver, stream) = (resident.gpu.enter()?, resident.stream.as_raw());
        let at = |block: &Range<usize>| resident.arena() + block.start as Address;
        let copy = |to, from, bytes| match bytes {
            0 => Ok(()),
            // SAFETY: one end is a block of the arena, and the other a buffer of the same type.
            _ => unsafe { driver.copy(to, from, bytes, stream) },
        };
        let run = |recording: &Recording| self.verdict(recording.submit(resident, driver)?);
        let Some(([input, output], bytes)) = buffers else { return run(&self.hosted) };
        copy(at(&self.inputs), input, self.inputs.len())?;
        run(&self.bare)?;
        copy(output, at(&self.outputs), bytes)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        _ = self.settle();
    }
}

impl core::fmt::Debug for Network {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "a network on {:?}", self.resident.gpu)
    }
}
