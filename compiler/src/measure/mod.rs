//! What needs a model to run on this machine: calibrating, tuning, and a quick reference.

mod accuracy;
mod calibrate;
mod detach;
mod emulator;
mod histogram;
mod search;
mod trial;

pub use accuracy::{Accuracy, LayerError};
pub use calibrate::calibrate;
pub use emulator::{Emulated, Emulator};
pub use search::{Gain, Mode, Progress, Report, Tuner};

use crate::options::precision;
use crate::passes::quantise;
use crate::reference::{Engine, Reference};
use crate::{Graph, Instance, Options, Result, Tensor, compile};

impl Reference {
    /// The model as `options` lower it. Large operations run on this processor's `f32` kernels; no
    /// kernel of a lower precision takes part.
    pub fn new(graph: &Graph, options: &Options) -> Result<Self> {
        let graph = precision::mark_kept(graph, options)?;
        let graph = quantise::prepare(&graph, options, &mut Vec::new())?;
        Ok(Self::of_prepared(graph, options, Engine(Some(run_each))))
    }
}

fn run_each(
    graph: &Graph,
    sets: &mut dyn Iterator<Item = Vec<Tensor>>,
) -> Result<Vec<Vec<Tensor>>> {
    let compiled = compile(graph, &Options { optimise: false, ..Options::default() })?;
    let mut instance = Instance::new(&compiled)?;
    sets.map(|inputs| instance.run(&inputs)).collect()
}
