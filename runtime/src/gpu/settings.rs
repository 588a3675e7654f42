//! What the user chooses when opening a GPU.

use std::vec::Vec;

use super::driver::Driver;
use super::{Error, ErrorKind, Vendor};

/// How a thread waits for the GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wait {
    /// As the driver sees fit.
    #[default]
    Auto = 0,
    /// In a busy loop, for the least latency.
    Spin = 1,
    /// In a loop that lets other threads run. AMD's driver spins instead.
    Yield = 2,
    /// Asleep.
    Block = 4,
}

/// How a multiprocessor divides its memory between the L1 cache and shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CachePreference {
    /// As the driver sees fit.
    None = 0,
    /// More shared memory.
    Shared = 1,
    /// More cache.
    L1 = 2,
    /// As much of each.
    Equal = 3,
}

/// The width of a bank of shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BankSize {
    /// As the driver sees fit.
    Default = 0,
    /// Four bytes.
    FourBytes = 1,
    /// Eight bytes.
    EightBytes = 2,
}

/// How to set up a GPU. They apply to the whole process, and `None` leaves one as it is.
///
/// A [`Wait`] alone converts to these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// How a thread waits for the GPU.
    pub wait: Wait,
    /// Asks that kernels may reach pinned host memory. Both vendors allow that regardless.
    pub map_host_memory: bool,
    /// Asks that threads' local memory never shrinks. Both vendors' current drivers ignore it.
    pub keep_local_memory: bool,
    /// AMD ignores it. On NVIDIA, a model's own kernels always ask for the most shared memory.
    pub cache: Option<CachePreference>,
    /// AMD ignores it, and so does NVIDIA on every GPU since Kepler.
    pub bank_size: Option<BankSize>,
    /// The size of the heap for `malloc` inside kernels. ROCm 5.2 cannot set it.
    pub heap_bytes: Option<usize>,
    /// Whether the models that are loaded on this `Gpu` replay a recorded graph, which is faster,
    /// or launch each kernel. `None` follows the variable `HARDWIRE_GRAPHS`, which is `on` or
    /// `off`. Without that they do, except on ROCm 7.2, whose replays are reported to read stale data.
    pub graphs: Option<bool>,
    /// Whether those models' kernels read and write the ports in the host's memory, with no copy.
    /// `None` follows the variable `HARDWIRE_IN_PLACE`, which is `on` or `off`. Without that they do
    /// on a GPU that shares the host's memory, and on any other only for small outputs.
    pub in_place: Option<bool>,
}

impl From<Wait> for Settings {
    fn from(wait: Wait) -> Self {
        Self { wait, ..Self::default() }
    }
}

const SWITCH: [(&str, bool); 2] = [("on", true), ("off", false)];

/// Both vendors' number for the limit of the heap.
const HEAP_LIMIT: u32 = 2;

impl Settings {
    pub(super) fn flags(&self, vendor: Vendor) -> u32 {
        const MAP_HOST: u32 = 0x8;
        const RESIZE_LOCAL_TO_MAX: u32 = 0x10;
        // NVIDIA's primary context always maps host memory, and does not take the flag.
        let map_host = self.map_host_memory && vendor == Vendor::Amd;
        self.wait as u32
            | if map_host { MAP_HOST } else { 0 }
            | if self.keep_local_memory { RESIZE_LOCAL_TO_MAX } else { 0 }
    }

    pub(super) fn uses_graphs(&self, driver: &Driver) -> Result<bool, Error> {
        /// HIP's version is `major * 10_000_000 + minor * 100_000 + patch`.
        const DOUBTED: core::ops::Range<i32> = 70_200_000..70_300_000;
        let asked = variable("HARDWIRE_GRAPHS", &SWITCH)?;
        let mut version = 0;
        // SAFETY: the pointer is to a local.
        unsafe { driver.version(&mut version) }?;
        let is_doubted = driver.vendor == Vendor::Amd && DOUBTED.contains(&version);
        Ok(self.graphs.or(asked).unwrap_or(!is_doubted))
    }

    pub(super) fn in_place(&self) -> Result<Option<bool>, Error> {
        Ok(self.in_place.or(variable("HARDWIRE_IN_PLACE", &SWITCH)?))
    }

    /// Applies all but the flags to the calling thread's device.
    pub(super) fn apply(&self, driver: &Driver) -> Result<(), Error> {
        type SetLimit = unsafe extern "C" fn(u32, usize) -> i32;
        // SAFETY: none takes a pointer, and the signature is the one in both vendors' headers.
        unsafe {
            self.cache.map_or(Ok(()), |cache| driver.set_cache_preference(cache as u32))?;
            self.bank_size.map_or(Ok(()), |size| driver.set_bank_size(size as u32))?;
            let Some(bytes) = self.heap_bytes else { return Ok(()) };
            let name = super::driver::pick(driver.vendor, "cuCtxSetLimit", "hipDeviceSetLimit");
            match driver.lookup::<SetLimit>(name)?(HEAP_LIMIT, bytes) {
                0 => Ok(()),
                code => Err(driver.refusal(name, code)),
            }
        }
    }
}

/// What an environment variable chooses, unless it is unset or empty.
pub(super) fn variable<T: Copy>(name: &str, choices: &[(&str, T)]) -> Result<Option<T>, Error> {
    let Some(value) = std::env::var_os(name).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    let found = choices.iter().find(|(word, _)| value.eq_ignore_ascii_case(word));
    found.map(|&(_, choice)| Some(choice)).ok_or_else(|| {
        let words = choices.iter().map(|&(word, _)| word).collect::<Vec<_>>().join(", ");
        let text = format_args!("{name} is {value:?}, but must be one of {words}");
        Error::at_length(ErrorKind::Environment, text)
    })
}

pub(super) fn heap_bytes(driver: &Driver) -> Result<usize, Error> {
    let mut bytes = 0;
    // SAFETY: the pointer is to a local.
    unsafe { driver.limit(&mut bytes, HEAP_LIMIT) }.map(|()| bytes)
}
