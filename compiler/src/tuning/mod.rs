//! Measured kernel choices: the table that a build reads, and the tuner that writes it.

mod file;
#[cfg(feature = "run")]
mod search;
mod table;
#[cfg(feature = "run")]
mod trial;

#[cfg(feature = "run")]
pub use search::{Gain, Mode, Progress, Report, Tuner};
pub(crate) use table::Entry;
pub use table::Table;
