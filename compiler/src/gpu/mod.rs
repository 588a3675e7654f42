//! The GPU back end.

use crate::plan::Selection;
use crate::schedule::Schedule;
use crate::weights::Weights;
use crate::{Error, Options, Result};

/// The steps, as the GPU executor takes them.
#[derive(Debug)]
pub struct Code {}

/// Chooses a kernel for each task, packs its constants and places its buffers.
pub(crate) fn select(_: Schedule, _: &Options, _: &mut Weights) -> Result<Selection> {
    Err(Error::new("there are no GPU kernels"))
}

/// Loads a plan to run in this process.
#[cfg(feature = "run")]
pub(crate) fn engine<'a>(
    _: &'a crate::Compiled,
    _: &'a crate::Plan,
    _: &'a Code,
) -> Result<Box<dyn crate::instance::Engine + 'a>> {
    Err(Error::new("there is no executor"))
}
