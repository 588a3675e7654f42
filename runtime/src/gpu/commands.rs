//! A stretch of a schedule as calls of the driver's, recorded into a graph or kept as a list.

use core::ffi::CStr;
use core::ops::Range;
use std::boxed::Box;
use std::sync::Arc;
use std::vec::Vec;

use hardwire_program::{Argument, Block, Launch, Schedule, Step};

use super::driver::{Address, Driver, Handle};
use super::launch::{Call, Grid, Parameter, tensor_map};
use super::record::Extras;
use super::resident::Resident;
use super::resources::Owned;
use super::route::{Route, Routes};
use super::{Error, ErrorKind, Staged, Stream};

/// Something that a schedule needs done.
pub(super) enum Work {
    /// Copies these bytes of the block of inputs.
    Upload(Range<usize>),
    /// The same on the second stream, once all the work before it is done.
    UploadAside(Range<usize>),
    /// Waits for the copy on the second stream that has this number, and so for all before it.
    Join(usize),
    Launch(usize),
    Stamp(usize),
    Flag(usize),
    ToHost(&'static Staged),
    FromHost(&'static Staged),
    Download(Range<usize>),
    DownloadAside(Range<usize>),
}

pub(super) enum Commands {
    Graph(Owned),
    List(Vec<Command>),
}

/// The host's addresses lie in the pinned block.
pub(super) enum Command {
    Kernel(Call),
    Upload { device: Address, host: Address, bytes: usize },
    Download { device: Address, host: Address, bytes: usize },
    Aside { copy: Box<Command>, stream: Stream, ready: Owned, done: Arc<Owned> },
    Join(Arc<Owned>),
}

impl Command {
    /// # Safety
    /// As for [`Commands::submit`].
    unsafe fn submit(&self, driver: &Driver, stream: Handle) -> Result<(), Error> {
        // SAFETY: the verifier found every argument within the arena and the weights, and the pinned
        // blocks are as large as any schedule's.
        unsafe {
            match *self {
                Self::Kernel(ref call) => call.submit(driver, stream),
                Self::Upload { device, host, bytes } => {
                    driver.upload(device, host as *const u8, bytes, stream)
                }
                Self::Download { device, host, bytes } => {
                    driver.download(host as *mut u8, device, bytes, stream)
                }
                Self::Aside { ref copy, stream: ref aside, ref ready, ref done } => {
                    let aside = aside.as_raw();
                    driver.record_event(ready.handle, stream)?;
                    driver.await_event(aside, ready.handle, 0)?;
                    copy.submit(driver, aside)?;
                    driver.record_event(done.handle, aside)
                }
                Self::Join(ref done) => driver.await_event(stream, done.handle, 0),
            }
        }
    }
}

impl Commands {
    pub fn new(
        resident: &Resident,
        schedule: &Schedule,
        routes: &Routes,
        extras: Extras,
        work: &[Work],
    ) -> Result<Self, Error> {
        let driver = resident.gpu.enter()?;
        let (kernel_ahead, signals) = (false, Vec::new());
        let mut writer =
            Writer { resident, driver, schedule, routes, extras, kernel_ahead, signals };
        let list = Self::List(work.iter().map(|it| writer.command(it)).collect::<Result<_, _>>()?);
        if work.is_empty() || !resident.gpu.uses_graphs() {
            return Ok(list);
        }
        // SAFETY: the commands were just made for this instance and its stream.
        let submit = || unsafe { list.submit(driver, resident.stream.as_raw()) };
        Owned::replay(&resident.stream.0, submit).map(Self::Graph)
    }

    /// # Safety
    /// The stream is live, and so is the instance that these were made for.
    pub unsafe fn submit(&self, driver: &Driver, stream: Handle) -> Result<(), Error> {
        // SAFETY: by the contract, all that the commands touch is live.
        unsafe {
            match self {
                Self::Graph(graph) => driver.replay(graph.handle, stream),
                Self::List(commands) => {
                    commands.iter().try_for_each(|it| it.submit(driver, stream))
                }
            }
        }
    }
}

struct Writer<'a> {
    resident: &'a Resident,
    driver: &'a Driver,
    schedule: &'a Schedule,
    routes: &'a Routes,
    extras: Extras,
    kernel_ahead: bool,
    /// The end of each copy on the second stream.
    signals: Vec<Arc<Owned>>,
}

impl Writer<'_> {
    /// Up to this size, a kernel moves a port sooner than a copy engine can start to.
    const SMALL_PORT: usize = 1 << 20;
    /// The support kernels' workgroup size.
    const THREADS: u32 = 256;

    fn command(&mut self, work: &Work) -> Result<Command, Error> {
        let Self { resident, schedule, extras, .. } = *self;
        let arena = |offset: usize| resident.arena() + offset as Address;
        let staging = |offset: usize| resident.staging() as Address + offset as Address;
        let stamp = |step: usize| match extras {
            Extras::Stamps(stamps) => stamps + 8 * step as Address,
            _ => 0,
        };
        let small = |bytes| resident.constants.support.is_some() && bytes <= Self::SMALL_PORT;
        let inputs = [arena(schedule.inputs.offset), resident.inputs() as Address];
        let outputs = [arena(schedule.outputs.offset), resident.outputs() as Address];
        let upload = |bytes: &Range<usize>| {
            let [device, host] = inputs.map(|block| block + bytes.start as Address);
            Command::Upload { device, host, bytes: bytes.len() }
        };
        let download = |bytes: &Range<usize>| {
            let [device, host] = outputs.map(|block| block + bytes.start as Address);
            Command::Download { device, host, bytes: bytes.len() }
        };
        let command = match *work {
            Work::Launch(step) => match resident.program().list(schedule.steps)[step] {
                Step::Launch { launch } => {
                    self.launch(step, resident.program().one(launch), stamp(step))?
                }
                _ => unreachable!("a segment holds only launches"),
            },
            Work::Stamp(step) => self.support(c"stamp", 1, &[stamp(step)])?,
            Work::Upload(ref bytes) if small(bytes.len()) => self.copy(inputs, bytes)?,
            Work::Upload(ref bytes) => upload(bytes),
            Work::UploadAside(ref bytes) => self.aside(upload(bytes))?,
            Work::Download(ref bytes) if small(bytes.len()) => {
                self.copy([outputs[1], outputs[0]], bytes)?
            }
            Work::Download(ref bytes) => download(bytes),
            Work::DownloadAside(ref bytes) => self.aside(download(bytes))?,
            Work::Join(copy) => Command::Join(self.signals[copy].clone()),
            Work::ToHost(&Staged { device, host, bytes }) => {
                Command::Download { device: arena(device), host: staging(host), bytes }
            }
            Work::FromHost(&Staged { device, host, bytes }) => {
                Command::Upload { device: arena(device), host: staging(host), bytes }
            }
            Work::Flag(flag) => Command::Download {
                device: arena(flag),
                host: resident.flag() as Address,
                bytes: 1,
            },
        };
        // Only a kernel that follows nothing but another may overlap it.
        self.kernel_ahead &= matches!(command, Command::Kernel(_) | Command::Aside { .. });
        Ok(command)
    }

    /// A copy engine does it, since a kernel would take multiprocessors from the model's.
    fn aside(&mut self, copy: Command) -> Result<Command, Error> {
        let Resident { gpu, aside, .. } = self.resident;
        let (ready, done) = (Owned::signal(gpu)?, Arc::new(Owned::signal(gpu)?));
        self.signals.push(done.clone());
        Ok(Command::Aside { copy: copy.into(), stream: aside.clone(), ready, done })
    }

    /// Where a step finds this byte of the arena: there, or among the host's ports.
    fn address(&self, step: usize, offset: usize) -> Address {
        let Self { resident, schedule, routes, .. } = *self;
        let on_host = |block: &Block, route: &Route, host: *mut u8| {
            let is_there = route.in_place_from? <= step && block.range().contains(&offset);
            is_there.then(|| host as Address + (offset - block.offset) as Address)
        };
        on_host(&schedule.inputs, &routes.inputs, resident.inputs())
            .or_else(|| on_host(&schedule.outputs, &routes.outputs, resident.outputs()))
            .unwrap_or(resident.arena() + offset as Address)
    }

    fn launch(&mut self, step: usize, launch: &Launch, stamp: Address) -> Result<Command, Error> {
        let &Launch { kernel, blocks, threads, cluster, shared_bytes, arguments } = launch;
        let Self { resident, driver, .. } = *self;
        let parameter = |argument: &Argument| match *argument {
            Argument::Arena { offset } => Ok(self.address(step, offset).into()),
            Argument::Weights { offset } => Ok((resident.weights() + offset as Address).into()),
            Argument::Alarm => Ok(resident.alarm().into()),
            Argument::Report { failure } => Ok((resident.report(failure) as Address).into()),
            Argument::Tiles { tiles } => {
                tensor_map(driver, self.address(step, tiles.offset), tiles)
            }
        };
        let arguments = resident.program().list(arguments).iter();
        let parameters = arguments.map(parameter).chain([Ok(stamp.into())]);
        let parameters = parameters.collect::<Result<_, _>>()?;
        let module = resident.constants.modules.get(&(kernel.get() as u64));
        let module = module.ok_or_else(|| missing("a kernel"))?;
        let [blocks, threads, cluster, shared_bytes] =
            [blocks, threads, cluster, shared_bytes].map(|count| count as u32);
        let grid = Grid { blocks, threads, cluster, shared_bytes };
        self.kernel(module, hardwire_kernels::hip::ENTRY, grid, parameters)
    }

    /// Copies whole words of 16 bytes, for which both kinds of block have room. A neighbour's bytes
    /// that come along are the same as its own copy brings.
    fn copy(&mut self, blocks: [Address; 2], bytes: &Range<usize>) -> Result<Command, Error> {
        let (first, end) = (bytes.start / 16, bytes.end.div_ceil(16));
        let ([to, from], words) =
            (blocks.map(|it| it + 16 * first as Address), (end - first) as u32);
        self.support(c"copy", words.div_ceil(Self::THREADS), &[to, from, words.into()])
    }

    fn support(&mut self, name: &CStr, blocks: u32, words: &[u64]) -> Result<Command, Error> {
        let module = self.resident.constants.support.as_ref();
        let module = module.ok_or_else(|| missing("a support kernel"))?;
        let grid = Grid { blocks, threads: Self::THREADS, cluster: 1, shared_bytes: 0 };
        self.kernel(module, name, grid, words.iter().map(|&word| word.into()).collect())
    }

    fn kernel(
        &mut self,
        module: &Owned,
        name: &CStr,
        grid: Grid,
        parameters: Vec<Parameter>,
    ) -> Result<Command, Error> {
        let overlaps = core::mem::replace(&mut self.kernel_ahead, self.resident.constants.overlaps);
        // SAFETY: the function is of a module that is loaded.
        unsafe { Call::new(self.driver, module.function(name)?, grid, overlaps, parameters) }
            .map(Command::Kernel)
    }
}

fn missing(what: &str) -> Error {
    Error::new(ErrorKind::MissingKernel, format_args!("the model lacks {what}: build it again"))
}
