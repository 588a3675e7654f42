//! What a GPU says about itself, and whether a schedule fits it.

use std::format;
use std::vec::Vec;

use hardwire_kernels::targets::Gpu as Record;
use hardwire_program::{Launch, Step};

use super::{Build, Error, ErrorKind, Gpu, Vendor};

/// Who may use a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ComputeMode {
    /// Any number of processes.
    Shared,
    /// One process at a time.
    Exclusive,
    /// None.
    Prohibited,
}

/// A GPU's limits, sizes and place in the machine.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attributes {
    /// The most threads in a workgroup, or block.
    pub max_threads_per_block: u32,
    /// The largest workgroup along x, y and z.
    pub max_block_size: [u32; 3],
    /// The most workgroups along x, y and z.
    pub max_grid_size: [u32; 3],
    /// The most shared memory that a workgroup can ask for.
    pub shared_bytes_per_block: u32,
    /// The memory for constants.
    pub constant_bytes: u32,
    /// The threads that run in step.
    pub warp_size: u32,
    /// The most 32-bit registers that a workgroup can have.
    pub registers_per_block: u32,
    /// The peak clock of the multiprocessors.
    pub clock_khz: u32,
    /// The peak clock of the memory.
    pub memory_clock_khz: u32,
    /// The width of the memory bus.
    pub memory_bus_bits: u32,
    /// The size of the device's memory.
    pub memory_bytes: usize,
    /// The multiprocessors, which AMD calls compute units or workgroup processors.
    pub multiprocessors: u32,
    /// The most threads that one multiprocessor holds.
    pub threads_per_multiprocessor: u32,
    /// The shared memory of one multiprocessor.
    pub shared_bytes_per_multiprocessor: u32,
    /// Who may use it.
    pub compute_mode: ComputeMode,
    /// The major and the minor version of its architecture.
    pub compute_capability: [u32; 2],
    /// The size of the L2 cache.
    pub l2_bytes: u32,
    /// Whether kernels of different streams can run at once.
    pub concurrent_kernels: bool,
    /// Its PCI domain, bus and device.
    pub pci: [u32; 3],
    /// Whether it is one of several GPUs on a board.
    pub multi_gpu_board: bool,
    /// Whether it shares the host's memory.
    pub integrated: bool,
    /// Whether a whole grid can wait at a barrier.
    pub cooperative_launch: bool,
    /// Whether grids on several GPUs can.
    pub cooperative_multi_device_launch: bool,
}

/// An attribute's `CUdevice_attribute`, and its `hipDeviceAttribute_t`.
type Attribute = (i32, i32);

const THREADS_PER_BLOCK: Attribute = (1, 56);
const GRID_WIDTH: Attribute = (5, 29);
const SHARED_BYTES_PER_BLOCK: Attribute = (97, 74);

impl Gpu {
    fn attribute(&self, (nvidia, amd): Attribute) -> Result<u32, Error> {
        let (driver, mut value) = (self.enter()?, 0);
        // SAFETY: the device exists, and the pointer is to a local.
        unsafe {
            driver.attribute(
                &mut value,
                super::driver::pick(driver.vendor, nvidia, amd),
                self.ordinal(),
            )
        }?;
        // ROCm gives some limits of 2^32 - 1 in this signed integer.
        Ok(value.cast_unsigned())
    }

    pub(super) fn is_integrated(&self) -> Result<bool, Error> {
        self.attribute((18, 16)).map(|value| value != 0)
    }

    /// Asks the driver about this GPU.
    pub fn attributes(&self) -> Result<Attributes, Error> {
        let get = |attribute| self.attribute(attribute);
        let has = |attribute| get(attribute).map(|value| value != 0);
        let mut memory_bytes = 0;
        // SAFETY: the device exists, and the pointer is to a local.
        unsafe { self.enter()?.total_memory(&mut memory_bytes, self.ordinal()) }?;
        Ok(Attributes {
            max_threads_per_block: get(THREADS_PER_BLOCK)?,
            max_block_size: [get((2, 26))?, get((3, 27))?, get((4, 28))?],
            max_grid_size: [get(GRID_WIDTH)?, get((6, 30))?, get((7, 31))?],
            shared_bytes_per_block: get(SHARED_BYTES_PER_BLOCK)?,
            constant_bytes: get((9, 83))?,
            warp_size: get((10, 87))?,
            registers_per_block: get((12, 71))?,
            clock_khz: get((13, 5))?,
            memory_clock_khz: get((36, 60))?,
            memory_bus_bits: get((37, 59))?,
            memory_bytes,
            multiprocessors: get((16, 63))?,
            threads_per_multiprocessor: get((39, 57))?,
            shared_bytes_per_multiprocessor: get((81, 10_002))?,
            compute_mode: match get((20, 6))? {
                0 => ComputeMode::Shared,
                2 => ComputeMode::Prohibited,
                _ => ComputeMode::Exclusive,
            },
            compute_capability: [get((75, 23))?, get((76, 61))?],
            l2_bytes: get((38, 19))?,
            concurrent_kernels: has((31, 8))?,
            pci: [get((50, 69))?, get((33, 67))?, get((34, 68))?],
            multi_gpu_board: has((84, 17))?,
            integrated: self.is_integrated()?,
            cooperative_launch: has((95, 10))?,
            cooperative_multi_device_launch: has((96, 11))?,
        })
    }

    /// The target that suits this GPU best: its own, or else the nearest whose code it can run.
    pub fn target(&self) -> Option<&'static str> {
        Record::nearest(self.architecture(), Record::ALL).map(|record| record.name)
    }

    /// Which of a model's builds suits this GPU best.
    #[doc(hidden)]
    pub fn choose<'a>(&self, builds: &'a [Build]) -> Result<&'a Build, Error> {
        self.nearest(builds.iter().map(|build| build.program.target())).map(|at| &builds[at])
    }

    /// The position of the target that suits this GPU best.
    #[doc(hidden)]
    pub fn nearest<'a>(&self, built: impl IntoIterator<Item = &'a str>) -> Result<usize, Error> {
        let (found, built) = (self.architecture(), Vec::from_iter(built));
        let nearest = Record::nearest(found, built.iter().filter_map(|name| Record::named(name)));
        nearest.and_then(|it| built.iter().position(|name| *name == it.name)).ok_or_else(|| {
            let remedy = match self.target() {
                Some(target) => format!("build it for {target}"),
                None => "no target runs on this GPU".into(),
            };
            let built = built.join(", ");
            let text =
                format_args!("this GPU is {found}, but the model is built for {built}: {remedy}");
            Error::at_length(ErrorKind::WrongArchitecture, text)
        })
    }

    /// Checks a model's architecture and each of its launches against this GPU.
    pub(super) fn admit(&self, build: &Build) -> Result<(), Error> {
        self.choose(core::slice::from_ref(build))?;
        let most_threads = self.attribute(THREADS_PER_BLOCK)?;
        let most_shared = self.attribute(SHARED_BYTES_PER_BLOCK)?;
        let widest_grid = self.attribute(GRID_WIDTH)?;
        let program = build.program;
        let steps = program.schedules().iter().map(|schedule| program.list(schedule.steps));
        for (at, step) in steps.flat_map(|steps| steps.iter().enumerate()) {
            let &Step::Launch { launch } = step else { continue };
            let &Launch { blocks, threads, shared_bytes, .. } = program.one(launch);
            let [blocks, threads, shared_bytes] =
                [blocks, threads, shared_bytes].map(|it| it as u32);
            // AMD counts a grid in threads, and in 32 bits.
            let countable = match self.vendor() {
                Vendor::Amd => u32::MAX / threads,
                Vendor::Nvidia => u32::MAX,
            };
            let needs = [
                (threads, most_threads, "threads in a workgroup"),
                (shared_bytes, most_shared, "bytes of shared memory"),
                (blocks, widest_grid.min(countable), "workgroups"),
            ];
            if let Some((needed, limit, what)) = needs.into_iter().find(|need| need.0 > need.1) {
                let text =
                    format_args!("step {at} needs {needed} {what}, but this GPU has {limit}");
                return Err(Error::new(ErrorKind::BeyondLimits, text));
            }
        }
        Ok(())
    }
}
