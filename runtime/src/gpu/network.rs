//! A model on a GPU, and the ways to run it.

use std::sync::Arc;
use std::vec::Vec;

use hardwire_program::{Program, Schedule};

use super::driver::Address;
use super::record::{Extras, Recording};
use super::resident::{Constants, Resident};
use super::resources::Owned;
use super::route::LARGE_PORT;
use super::{Build, DeviceBuffer, Error, ErrorKind, Gpu, Pending, Stream};
use crate::{Cause, Engine, Layout, Observer};

struct Recordings {
    /// With the copies to and from the host.
    hosted: Recording,
    /// With only the latter, if the inputs are large enough to be sent on their own.
    sent: Option<Recording>,
    /// Without them.
    bare: Recording,
    /// One step at a time, once an observer has asked.
    stepwise: Option<Recording>,
}

/// A model that is loaded on a GPU, with its ports as bytes. A generated `Model` gives them types.
pub struct Network {
    /// By schedule.
    recordings: Vec<Recordings>,
    pub(super) resident: Resident,
    /// Set while a run may be in flight, with its schedule and the buffers that it uses. A
    /// [`Pending`] can be leaked, so its borrows alone would not keep them alive.
    in_flight: Option<(usize, [Option<Arc<Owned>>; 2])>,
    /// Whether the next run's inputs are in the arena already.
    has_inputs: bool,
}

/// An input and an output on the device, and the size of the output, which its block may exceed.
type Buffers<'a> = ([&'a Arc<Owned>; 2], usize);

impl Network {
    /// Checks that the model fits the GPU, uploads the weights and records each schedule's graphs.
    pub fn load(gpu: &Gpu, build: &Build) -> Result<Self, Error> {
        gpu.admit(build)?;
        let stream = Stream::new(gpu)?;
        let constants = Constants::load(&stream, build)?;
        Self::new(stream, constants.into())
    }

    /// Another instance over the same weights and kernels, with its own stream, arena and states.
    pub fn another(&self) -> Result<Self, Error> {
        Self::new(Stream::new(self.gpu())?, self.resident.constants.clone())
    }

    fn new(stream: Stream, constants: Arc<Constants>) -> Result<Self, Error> {
        let resident = Resident::new(stream, constants)?;
        let record = |schedule: usize| {
            let record = |extras| Recording::new(&resident, schedule, extras);
            let (hosted, bare) = (record(Extras::Ports)?, record(Extras::None)?);
            let is_large = resident.program().schedules()[schedule].inputs.bytes >= LARGE_PORT;
            let is_sent = is_large && resident.gpu.in_place()? != Some(true);
            let sent = is_sent.then(|| record(Extras::Outputs)).transpose()?;
            Ok(Recordings { hosted, sent, bare, stepwise: None })
        };
        let recordings = (0..resident.program().schedules().len()).map(record);
        let recordings = recordings.collect::<Result<_, Error>>()?;
        let mut network = Self { recordings, resident, in_flight: None, has_inputs: false };
        network.reset().map(|()| network)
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

    /// Starts a schedule on its block of inputs. One with branches or loops returns after the last.
    ///
    /// # Safety
    /// The schedule's block of outputs starts with an `O`.
    pub unsafe fn submit<O>(&mut self, schedule: usize) -> Result<Pending<'_, O>, Error> {
        self.start(schedule, None)?;
        // SAFETY: by the contract the outputs of the schedule just started begin with an `O`.
        Ok(unsafe { Pending::new(self) })
    }

    /// Starts a schedule on buffers that are already on the device.
    ///
    /// # Safety
    /// The schedule's block of inputs is an `I`, and its block of outputs starts with an `O`.
    pub unsafe fn submit_on_device<'a, I, O>(
        &'a mut self,
        schedule: usize,
        input: &'a DeviceBuffer<I>,
        output: &'a mut DeviceBuffer<O>,
    ) -> Result<Pending<'a, ()>, Error> {
        self.check_owner(&input.memory, "input")?;
        self.check_owner(&output.memory, "output")?;
        self.start(schedule, Some(([&input.memory, &output.memory], size_of::<O>())))?;
        // SAFETY: any address holds a `()`.
        Ok(unsafe { Pending::new(self) })
    }

    /// Waits for the run in flight, if there is one, and says whether it failed.
    pub(super) fn settle(&mut self) -> Result<(), Error> {
        let Some((schedule, _buffers)) = self.in_flight.take() else { return Ok(()) };
        self.resident.wait()?;
        // SAFETY: the device is idle.
        self.verdict(schedule, unsafe { self.resident.take_failure() }?)
    }

    /// If it fails, it leaves nothing in flight.
    fn start(&mut self, schedule: usize, buffers: Option<Buffers<'_>>) -> Result<(), Error> {
        self.settle()?;
        let kept = buffers.map_or([None, None], |(both, _)| both.map(|x| Some(x.clone())));
        self.in_flight = Some((schedule, kept));
        let has_inputs = core::mem::take(&mut self.has_inputs);
        self.enqueue(schedule, has_inputs, buffers).or_else(|error| {
            let aside = self.resident.aside.wait();
            self.settle().and(aside)?;
            Err(error)
        })
    }

    fn enqueue(
        &self,
        schedule: usize,
        has_inputs: bool,
        buffers: Option<Buffers<'_>>,
    ) -> Result<(), Error> {
        let (resident, Recordings { hosted, sent, bare, .. }) =
            (&self.resident, &self.recordings[schedule]);
        let (driver, stream) = (resident.gpu.enter()?, resident.stream.as_raw());
        let run =
            |recording: &Recording| self.verdict(schedule, recording.submit(resident, driver)?);
        let Some(([input, output], bytes)) = buffers else {
            return run(sent.as_ref().filter(|_| has_inputs).unwrap_or(hosted));
        };
        let copy = |to, from, bytes| match bytes {
            0 => Ok(()),
            // SAFETY: one end is a block of the arena, and the other a buffer of the same type.
            _ => unsafe { driver.copy(to, from, bytes, stream) },
        };
        let Schedule { inputs, outputs, .. } = self.program().schedules()[schedule];
        copy(resident.arena() + inputs.offset as Address, input.address(), inputs.bytes)?;
        run(bare)?;
        copy(output.address(), resident.arena() + outputs.offset as Address, bytes)
    }

    fn verdict(&self, schedule: usize, failure: Option<(usize, Cause)>) -> Result<(), Error> {
        let (program, Some((at, cause))) = (self.program(), failure) else { return Ok(()) };
        let text = program.text(program.list(program.schedules()[schedule].failures)[at]);
        Err(Error::failure(at, text, cause))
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

impl Engine for Network {
    type Error = Error;

    fn program(&self) -> Program<'static> {
        self.resident.program()
    }

    fn inputs(&mut self, schedule: usize) -> &mut [u8] {
        // If waiting fails, the device has stopped.
        _ = self.settle();
        self.has_inputs = false;
        let bytes = self.program().schedules()[schedule].inputs.bytes;
        // SAFETY: the pinned block is as long as any schedule's and initialised, and the device is idle.
        unsafe { core::slice::from_raw_parts_mut(self.resident.inputs(), bytes) }
    }

    fn outputs(&mut self, schedule: usize) -> &mut [u8] {
        _ = self.settle();
        let bytes = self.program().schedules()[schedule].outputs.bytes;
        // SAFETY: the pinned outputs are as long as any schedule's and initialised, and the device
        // is idle.
        unsafe { core::slice::from_raw_parts_mut(self.resident.outputs(), bytes) }
    }

    /// The driver moves each part on while it copies the next, and does not copy pinned memory.
    unsafe fn send(
        &mut self,
        layout: &Layout<'_>,
        offset: usize,
        bytes: *const [u8],
    ) -> Result<bool, Error> {
        if !layout.is_whole() || self.recordings[layout.index()].sent.is_none() {
            return Ok(false);
        }
        // As in `inputs`, the failure of a run that was leaked is nobody's.
        _ = self.settle();
        let (resident, block) = (&self.resident, self.program().schedules()[layout.index()].inputs);
        let (to, stream) =
            (resident.arena() + (block.offset + offset) as Address, &resident.stream);
        if !bytes.is_empty() {
            // SAFETY: by the contract both ends are that long, and the copy ends before this returns.
            unsafe {
                resident.gpu.enter()?.upload(to, bytes.cast(), bytes.len(), stream.as_raw())
            }?;
        }
        stream.wait()?;
        self.has_inputs = true;
        Ok(true)
    }

    /// With an observer it waits for each step, and its first call records them one by one.
    fn execute(&mut self, schedule: usize, observer: Observer<'_>) -> Result<(), Error> {
        if observer.is_none() {
            return self.start(schedule, None).and_then(|()| self.settle());
        }
        self.settle()?;
        let resident = &self.resident;
        let recording = match &mut self.recordings[schedule].stepwise {
            Some(recording) => recording,
            absent => absent.insert(Recording::new(resident, schedule, Extras::Stepwise)?),
        };
        let outcome = recording.submit_observed(resident, resident.gpu.enter()?, observer);
        resident.wait()?;
        self.verdict(schedule, outcome?)
    }

    fn reset(&mut self) -> Result<(), Error> {
        let (resident, contents) = (&self.resident, self.program().contents());
        let (driver, stream) = (resident.gpu.enter()?, resident.stream.as_raw());
        let first =
            contents.initial_state.get().map(|offset| resident.weights() + offset as Address);
        // SAFETY: the verifier found the states in the arena, and their first values in the weights.
        unsafe {
            match (first, contents.state_bytes) {
                (_, 0) => return Ok(()),
                (Some(values), bytes) => driver.copy(resident.arena(), values, bytes, stream)?,
                (None, bytes) => driver.fill(resident.arena(), 0, bytes, stream)?,
            }
        }
        resident.wait()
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
