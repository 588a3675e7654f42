//! Running compiled models on NVIDIA and AMD GPUs, whose drivers are loaded at run time.

mod attributes;
mod buffer;
mod commands;
mod device;
mod driver;
mod error;
mod host;
mod launch;
mod library;
#[cfg(feature = "hip-sys")]
mod linked;
mod measure;
mod network;
mod pending;
mod record;
mod resident;
mod resources;
mod settings;
mod stream;

use core::ops::Range;

pub use attributes::{Attributes, ComputeMode};
pub use buffer::{DeviceBuffer, DeviceData};
pub use device::Gpu;
pub use driver::Vendor;
pub use error::{Error, ErrorKind};
#[doc(hidden)]
pub use hardwire_kernels::hip::{Argument, Launch, Step, Sweep, Tiles};
pub use host::OnDevice;
#[doc(hidden)]
pub use host::{HostCall, Staged};
pub use network::Network;
pub use pending::Pending;
pub use settings::{BankSize, CachePreference, Settings, Wait};
pub use stream::Stream;

/// Everything that the compiler decided about a model.
#[derive(Clone, Copy, Debug)]
pub struct Description<'a> {
    /// The architecture that the kernels are compiled for, such as `sm_90`.
    pub architecture: &'a str,
    /// The bundle of the model's kernels.
    pub objects: &'a [u8],
    /// The bundle of the kernels that no model changes. Without them, the driver copies the ports.
    pub support: &'a [u8],
    /// The packed weights.
    pub weights: &'a [u8],
    /// The size of the arena that the plans share.
    pub arena_bytes: usize,
    /// The size of the states, which start the arena.
    pub state_bytes: usize,
    /// Where in the weights the states' first values are, or `None` if they are all zero.
    pub initial_state: Option<usize>,
    /// One plan for each set of input sizes.
    pub plans: &'a [Plan<'a>],
}

/// A fixed schedule of kernels.
#[derive(Clone, Debug)]
pub struct Plan<'a> {
    /// The steps, in order.
    pub steps: &'a [Step],
    /// The arguments of every launch.
    pub arguments: &'a [Argument],
    /// The bytes of the arena that hold the inputs.
    pub inputs: Range<usize>,
    /// The bytes of the arena that hold the outputs.
    pub outputs: Range<usize>,
    /// The message of each way that a run can fail.
    pub failures: &'a [&'a str],
    /// The user's own functions that it calls.
    pub host_calls: &'a [HostCall],
}
