//! A stretch of a schedule as calls of the driver's, recorded into a graph or kept as a list.

use core::ffi::CStr;
use std::vec::Vec;

use hardwire_program::{Argument, Launch, Schedule, Step};

use super::driver::{Address, Driver, Handle};
use super::launch::{Call, Grid, Parameter, tensor_map};
use super::record::Extras;
use super::resident::Resident;
use super::resources::Owned;
use super::{Error, ErrorKind, Staged};

/// Something that a schedule needs done.
pub(super) enum Work {
    Upload,
    Launch(usize),
    Stamp(usize),
    Flag(usize),
    ToHost(&'static Staged),
    FromHost(&'static Staged),
    Download,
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
}

impl Commands {
    pub fn new(
        resident: &Resident,
        schedule: &Schedule,
        extras: Extras,
        work: &[Work],
    ) -> Result<Self, Error> {
        let driver = resident.gpu.enter()?;
        let mut writer = Writer { resident, driver, schedule, extras, kernel_ahead: false };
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
        // SAFETY: the verifier found every argument within the arena and the weights, and the pinned
        // blocks are as large as any schedule's.
        unsafe {
            let submit = |command: &Command| match *command {
                Command::Kernel(ref call) => call.submit(driver, stream),
                Command::Upload { device, host, bytes } => {
                    driver.upload(device, host as *const u8, bytes, stream)
                }
                Command::Download { device, host, bytes } => {
                    driver.download(host as *mut u8, device, bytes, stream)
                }
            };
            match self {
                Self::Graph(graph) => driver.replay(graph.handle, stream),
                Self::List(commands) => commands.iter().try_for_each(submit),
            }
        }
    }
}

struct Writer<'a> {
    resident: &'a Resident,
    driver: &'a Driver,
    schedule: &'a Schedule,
    extras: Extras,
    kernel_ahead: bool,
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
        Ok(match *work {
            Work::Launch(step) => match resident.program().list(schedule.steps)[step] {
                Step::Launch { launch } => {
                    self.launch(resident.program().one(launch), stamp(step))?
                }
                _ => unreachable!("a segment holds only launches"),
            },
            Work::Stamp(step) => self.support(c"stamp", 1, &[stamp(step)])?,
            Work::Upload => {
                let (device, host) = (arena(schedule.inputs.offset), resident.inputs() as Address);
                match schedule.inputs.bytes {
                    bytes if small(bytes) => self.copy(device, host, bytes)?,
                    bytes => Command::Upload { device, host, bytes },
                }
            }
            Work::Download => {
                let (device, host) =
                    (arena(schedule.outputs.offset), resident.outputs() as Address);
                match schedule.outputs.bytes {
                    bytes if small(bytes) => self.copy(host, device, bytes)?,
                    bytes => Command::Download { device, host, bytes },
                }
            }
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
        })
    }

    fn launch(&mut self, launch: &Launch, stamp: Address) -> Result<Command, Error> {
        let &Launch { kernel, blocks, threads, cluster, shared_bytes, arguments } = launch;
        let Self { resident, driver, .. } = *self;
        let parameter = |argument: &Argument| match *argument {
            Argument::Arena { offset } => Ok((resident.arena() + offset as Address).into()),
            Argument::Weights { offset } => Ok((resident.weights() + offset as Address).into()),
            Argument::Alarm => Ok(resident.alarm().into()),
            Argument::Report { failure } => Ok((resident.report(failure) as Address).into()),
            Argument::Tiles { tiles } => tensor_map(driver, resident.arena(), tiles),
        };
        let arguments = resident.program().list(arguments).iter();
        let parameters = arguments.map(parameter).chain([Ok(stamp.into())]);
        let module = resident.constants.modules.get(&(kernel.get() as u64));
        let module = module.ok_or_else(|| missing("a kernel"))?;
        let [blocks, threads, cluster, shared_bytes] =
            [blocks, threads, cluster, shared_bytes].map(|count| count as u32);
        let grid = Grid { blocks, threads, cluster, shared_bytes };
        self.kernel(
            module,
            hardwire_kernels::hip::ENTRY,
            grid,
            parameters.collect::<Result<_, _>>()?,
        )
    }

    /// Copies whole words of 16 bytes, for which both kinds of block have room.
    fn copy(&mut self, to: Address, from: Address, bytes: usize) -> Result<Command, Error> {
        let words = bytes.div_ceil(16) as u32;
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
