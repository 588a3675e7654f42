//! The CPU executor: a fixed list of steps over one arena.

#[cfg(feature = "std")]
mod claims;
mod inline;
mod machine;
#[cfg(feature = "std")]
mod pages;
#[cfg(feature = "std")]
mod pinning;
#[cfg(feature = "std")]
mod pool;
mod routines;
mod threads;
mod tiles;
#[cfg(feature = "std")]
mod topology;

#[doc(hidden)]
pub use inline::{Builds, Inline};
#[doc(hidden)]
pub use machine::{Build, CustomCall, Direct, Machine};
#[cfg(feature = "std")]
pub use pool::{Idle, Pool, PoolOptions};
#[doc(hidden)]
pub use routines::{FastRam, Routines, Turn};
#[cfg(feature = "std")]
#[doc(hidden)]
pub use threads::Pooled;
#[doc(hidden)]
pub use threads::{Alone, Threads};
#[cfg(feature = "std")]
pub use topology::best_cores;
