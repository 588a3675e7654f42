//! Running compiled models on NVIDIA and AMD GPUs, whose drivers are loaded at run time.

mod attributes;
mod buffer;
mod build;
mod commands;
mod device;
mod driver;
mod either;
mod error;
mod host;
mod launch;
mod library;
#[cfg(feature = "hip-sys")]
mod linked;
mod measure;
mod modules;
mod network;
mod pending;
mod record;
mod resident;
mod resources;
mod route;
mod settings;
mod stream;

pub use attributes::{Attributes, ComputeMode};
pub use buffer::{DeviceBuffer, DeviceData};
#[doc(hidden)]
pub use build::Build;
pub use device::Gpu;
#[doc(hidden)]
pub use either::Either;
pub use error::{Error, ErrorKind};
pub use hardwire_kernels::targets::Vendor;
pub use host::OnDevice;
#[doc(hidden)]
pub use host::{HostCall, Staged};
pub use network::Network;
pub use pending::Pending;
pub use settings::{BankSize, CachePreference, Settings, Wait};
pub use stream::Stream;
