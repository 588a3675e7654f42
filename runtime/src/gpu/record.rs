//! Turning a plan into graphs, and running them.
//!
//! A plan without control steps is one graph. Otherwise each stretch of launches is a graph, and
//! the host reads a flag between them.

use std::vec::Vec;

use super::driver::{Address, Driver};
use super::launch::{Call, Parameter, tensor_map};
use super::resident::Resident;
use super::resources::Owned;
use super::{Argument, Error, ErrorKind, HostCall, Launch, Plan, Staged, Step};

/// What a recording does besides the plan's own kernels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extras {
    None,
    /// Brings the inputs from the host, and takes the outputs back.
    Ports,
    /// [`Self::Ports`], with each step in a graph of its own.
    Stepwise,
    /// Leaves here the time at which each step starts, and at which the last ends.
    Stamps(Address),
}

/// A stretch of launches, and the control step after it.
struct Segment {
    first: usize,
    replay: Option<Owned>,
    end: Option<Step>,
    host: Option<HostCall>,
}

/// A plan, ready to replay.
pub(super) struct Recording(Vec<Segment>);

impl Recording {
    /// # Safety
    /// The plan is one of those that `resident` was loaded for.
    pub unsafe fn new(resident: &Resident, plan: &Plan<'_>, extras: Extras) -> Result<Self, Error> {
        let mut segments = Vec::new();
        let mut first = 0;
        let has_ports = matches!(extras, Extras::Ports | Extras::Stepwise);
        while let Some(rest) = plan.steps.get(first..) {
            let launches = rest.iter().take_while(|step| matches!(step, Step::Launch(_))).count();
            // A launch by itself is its segment's end too.
            let (last, end_at) = match launches {
                1.. if extras == Extras::Stepwise => (first + 1, first),
                _ => (first + launches, first + launches),
            };
            let end = plan.steps.get(end_at).copied();
            let mut recorder =
                Recorder { resident, driver: resident.gpu.enter()?, kernel_ahead: false };
            let mut work = Vec::new();
            if has_ports && first == 0 && !plan.inputs.is_empty() {
                work.push(Work::Upload);
            }
            let host_at = |step: Option<usize>| match plan.steps.get(step?) {
                Some(&Step::Host { call }) => Some(plan.host_calls[call]),
                _ => None,
            };
            let (before, host) = (host_at(first.checked_sub(1)), host_at(Some(end_at)));
            work.extend(before.iter().flat_map(|call| call.results).map(Work::FromHost));
            work.extend((first..last).map(Work::Launch));
            if matches!(extras, Extras::Stamps(_)) && last > first {
                work.push(Work::Stamp(last));
            }
            work.extend(host.iter().flat_map(|call| call.operands).map(Work::ToHost));
            match end {
                Some(Step::JumpUnless { flag, .. } | Step::FailIf { flag, .. }) => {
                    work.push(Work::Flag(flag));
                }
                None if has_ports && !plan.outputs.is_empty() => {
                    work.push(Work::Download);
                }
                _ => {}
            }
            // SAFETY: the caller vouches for the plan.
            let submit = || work.iter().try_for_each(|w| unsafe { recorder.put(w, plan, extras) });
            let replay = (!work.is_empty()).then(|| Owned::replay(&resident.stream.0, submit));
            segments.push(Segment { first, replay: replay.transpose()?, end, host });
            first = end_at + 1;
        }
        Ok(Self(segments))
    }

    /// Starts a run, and stays only as long as it has decisions to take. Gives its failure, if any.
    pub fn submit(&self, resident: &Resident, driver: &Driver) -> Result<Option<usize>, Error> {
        self.submit_observed(resident, driver, None)
    }

    /// [`Self::submit`], which waits for each segment and gives its first step to an observer.
    pub fn submit_observed(
        &self,
        resident: &Resident,
        driver: &Driver,
        mut observer: Option<&mut dyn FnMut(usize)>,
    ) -> Result<Option<usize>, Error> {
        let stream = resident.stream.as_raw();
        let flag = || {
            // SAFETY: the stream is live, and once it is idle nothing else touches the flag.
            unsafe { driver.synchronize(stream).map(|()| resident.flag().read_volatile() != 0) }
        };
        let after = |label: usize| self.0.partition_point(|segment| segment.first <= label);
        let mut at = 0;
        while let Some(segment) = self.0.get(at) {
            if let Some(replay) = &segment.replay {
                // SAFETY: the graph touches only what `resident` keeps alive.
                unsafe { driver.replay(replay.handle, stream) }?;
            }
            if let Some(call) = &segment.host {
                // SAFETY: the call is the plan's, and its operands are on their way.
                unsafe { call.make(resident) }?;
            }
            at = match segment.end {
                Some(Step::Jump { to }) => after(to),
                Some(Step::JumpUnless { to, .. }) if !flag()? => after(to),
                Some(Step::FailIf { failure, .. }) if flag()? => return Ok(Some(failure)),
                _ => at + 1,
            };
            if let Some(observer) = observer.as_mut().filter(|_| segment.end.is_some()) {
                resident.wait()?;
                observer(segment.first);
                resident.gpu.enter()?;
            }
        }
        Ok(None)
    }
}

enum Work {
    Upload,
    Launch(usize),
    Stamp(usize),
    Flag(usize),
    ToHost(&'static Staged),
    FromHost(&'static Staged),
    Download,
}

struct Recorder<'a> {
    resident: &'a Resident,
    driver: &'a Driver,
    kernel_ahead: bool,
}

impl Recorder<'_> {
    /// Up to this size, a kernel moves a port sooner than a copy engine can start to.
    const SMALL_PORT: usize = 1 << 20;
    /// The support kernels' workgroup size.
    const THREADS: u32 = 256;

    /// # Safety
    /// As for [`Recording::new`].
    unsafe fn put(&mut self, work: &Work, plan: &Plan<'_>, extras: Extras) -> Result<(), Error> {
        let Self { resident, driver, .. } = *self;
        let stream = resident.stream.as_raw();
        let arena = |offset: usize| resident.arena() + offset as Address;
        let stamp = |step: usize| match extras {
            Extras::Stamps(stamps) => stamps + 8 * step as Address,
            _ => 0,
        };
        let small = |bytes| resident.constants.support.is_some() && bytes <= Self::SMALL_PORT;
        let (inputs, input_bytes) = (arena(plan.inputs.start), plan.inputs.len());
        let (outputs, output_bytes) = (arena(plan.outputs.start), plan.outputs.len());
        // SAFETY: the compiler keeps every step within the arena and the weights, and the pinned
        // blocks are as large as any plan's.
        unsafe {
            match *work {
                Work::Launch(step) => match &plan.steps[step] {
                    Step::Launch(launch) => self.launch(launch, plan, stamp(step)),
                    _ => unreachable!("a segment holds only launches"),
                },
                Work::Stamp(step) => self.support(c"stamp", 1, &[stamp(step)]),
                Work::Upload if small(input_bytes) => {
                    self.copy(inputs, resident.inputs() as Address, input_bytes)
                }
                Work::Upload => driver.upload(inputs, resident.inputs(), input_bytes, stream),
                Work::Download if small(output_bytes) => {
                    self.copy(resident.outputs() as Address, outputs, output_bytes)
                }
                Work::Download => {
                    driver.download(resident.outputs(), outputs, output_bytes, stream)
                }
                Work::ToHost(&Staged { device, host, bytes }) => {
                    driver.download(resident.staging().add(host), arena(device), bytes, stream)
                }
                Work::FromHost(&Staged { device, host, bytes }) => {
                    driver.upload(arena(device), resident.staging().add(host), bytes, stream)
                }
                Work::Flag(flag) => driver.download(resident.flag(), arena(flag), 1, stream),
            }
        }
    }

    unsafe fn launch(
        &mut self,
        launch: &Launch,
        plan: &Plan<'_>,
        stamp: Address,
    ) -> Result<(), Error> {
        let &Launch { kernel, blocks, threads, cluster, shared_bytes, .. } = launch;
        let (resident, driver) = (self.resident, self.driver);
        let parameter = |argument: &Argument| match argument {
            Argument::Arena(offset) => Ok((resident.arena() + *offset as Address).into()),
            Argument::Weights(offset) => Ok((resident.weights() + *offset as Address).into()),
            Argument::Tiles(tiles) => tensor_map(driver, resident.arena(), tiles),
        };
        let arguments = plan.arguments[launch.first_argument..][..launch.arguments].iter();
        let parameters = arguments.map(parameter).chain([Ok(stamp.into())]);
        let mut parameters = parameters.collect::<Result<Vec<Parameter>, Error>>()?;
        let module = resident.constants.modules.get(&kernel).ok_or_else(|| missing("a kernel"))?;
        let function = module.function(hardwire_kernels::hip::ENTRY)?;
        let overlaps = core::mem::replace(&mut self.kernel_ahead, true);
        let call = Call { function, blocks, threads, cluster, shared_bytes, overlaps };
        // SAFETY: the compiler made the arguments for this kernel.
        unsafe { call.submit(driver, resident.stream.as_raw(), &mut parameters) }
    }

    /// Copies whole words of 16 bytes, for which both kinds of block have room.
    unsafe fn copy(&mut self, to: Address, from: Address, bytes: usize) -> Result<(), Error> {
        let words = bytes.div_ceil(16) as u32;
        // SAFETY: the caller vouches for both blocks.
        unsafe { self.support(c"copy", words.div_ceil(Self::THREADS), &[to, from, words.into()]) }
    }

    unsafe fn support(
        &mut self,
        name: &core::ffi::CStr,
        blocks: u32,
        words: &[u64],
    ) -> Result<(), Error> {
        let module =
            self.resident.constants.support.as_ref().ok_or_else(|| missing("a support kernel"))?;
        let (function, threads) = (module.function(name)?, Self::THREADS);
        let overlaps = core::mem::replace(&mut self.kernel_ahead, true);
        let call = Call { function, blocks, threads, cluster: 1, shared_bytes: 0, overlaps };
        let mut parameters: Vec<Parameter> = words.iter().map(|&word| word.into()).collect();
        // SAFETY: the caller gives this kernel's parameters.
        unsafe { call.submit(self.driver, self.resident.stream.as_raw(), &mut parameters) }
    }
}

fn missing(what: &str) -> Error {
    Error::new(ErrorKind::MissingKernel, format_args!("the model lacks {what}: build it again"))
}
