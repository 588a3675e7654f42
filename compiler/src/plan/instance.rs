//! Running a compiled model in this process, on the machine that a built binary uses.

use std::cell::Cell;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use hardwire_runtime::gpu::{self, Either, Gpu, Wait};
use hardwire_runtime::{Engine, Layout, Observer};

use crate::error::ensure;
use crate::graph::entries;
use crate::ir::{Scalar, Tensor, TensorType};
use crate::plan::saved::{self, plain};
use crate::{Compiled, Error, Result};

/// A model with its arena, ready to run.
pub struct Instance<'a> {
    compiled: &'a Compiled,
    loaded: hardwire_loader::Instance,
    entry: usize,
    /// The plan of the last inputs, and the size of each open dimension in them.
    plan: usize,
    sizes: Vec<usize>,
    inputs: Vec<bytes::Bytes>,
}

impl<'a> Instance<'a> {
    /// Loads a model, on this processor or on the first GPU, to run its first plan.
    pub fn new(compiled: &'a Compiled) -> Result<Self> {
        Self::of_plan(compiled, 0)
    }

    /// Loads a model to run one of its plans. With open dimensions, the inputs choose the plan.
    pub fn of_plan(compiled: &'a Compiled, plan: usize) -> Result<Self> {
        // Opening a GPU takes a large part of a second, so it stays open.
        static GPU: OnceLock<Result<Gpu, gpu::Error>> = OnceLock::new();
        let compiled = compiled.portable();
        let (program, built) = (compiled.program(), compiled.program().target());
        let schedule = program.schedules().get(plan);
        let schedule =
            schedule.ok_or_else(|| Error::new(format!("the model has no plan {plan}")))?;
        if let Some(name) = compiled.code.custom_calls.first().map(|call| &call.op.name) {
            let message = format!(
                "the custom operator `{name}` can run only in the program that declares it"
            );
            return Err(Error::new(message));
        }
        let gpu =
            compiled.target.gpu().map(|_| GPU.get_or_init(|| Gpu::open(0, Wait::Spin)).as_ref());
        let gpu = gpu.transpose().map_err(plain)?;
        gpu.map(|gpu| gpu.nearest([built])).transpose().map_err(|error| plain(&error))?;
        let saved = saved::loadable(compiled)?;
        // SAFETY: this compiler made the plan, or the user gave it to be run.
        let loaded = unsafe {
            match gpu {
                Some(gpu) => hardwire_loader::Instance::on_gpu(&saved, gpu),
                None => hardwire_loader::Instance::new(&saved),
            }
        };
        let (loaded, sizes) = (loaded.map_err(plain)?, program.list(schedule.sizes).to_vec());
        let entry = program.entries().take_while(|it| it.schedules[1] <= plan).count();
        Ok(Self { compiled, loaded, entry, plan, sizes, inputs: Vec::new() })
    }

    /// Chooses the entry that the runs which follow take. The states stay as they are.
    pub fn select(&mut self, entry: &str) -> Result<()> {
        let program = self.compiled.program();
        self.entry = entries::find(entry, program.entry_names())?;
        self.plan = program.entry(self.entry).schedules[0];
        self.sizes = program.list(program.schedules()[self.plan].sizes).to_vec();
        self.inputs.clear();
        Ok(())
    }

    fn engine(&mut self) -> Result<(Either<'_>, Layout<'_>)> {
        // SAFETY: every error is turned into text, and no layout outlasts this borrow.
        let engine = unsafe { self.loaded.engine() };
        let layout = match self.sizes[..] {
            [] => Layout::of(engine.program(), self.plan),
            _ => Layout::choose(engine.program(), self.entry, &self.sizes).map_err(plain)?,
        };
        Ok((engine, layout))
    }

    /// Runs once. Stacked outputs come back trimmed to their true length.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.set_inputs(inputs)?;
        self.rerun()?;
        let (mut engine, layout) = self.engine()?;
        let (block, mut outputs) = (engine.outputs(layout.index()), Vec::<Tensor>::new());
        for (index, port) in layout.outputs().iter().enumerate() {
            let ty = TensorType::new(port.dtype.get(), Vec::from_iter(layout.shape(port)));
            let tensor = Tensor::from_bytes(ty, layout.read(block, index).to_vec())?;
            match port.length_of.get().and_then(|stacked| outputs.get_mut(stacked)) {
                None => outputs.push(tensor),
                Some(stacked) => {
                    let length = tensor.as_splat().map_or(0, Scalar::to_i64);
                    *stacked = stacked.counted(port.length_axis, length);
                }
            }
        }
        Ok(outputs)
    }

    /// Sets the inputs for [`Self::rerun`], [`Self::time`] and [`Self::profile`].
    pub fn set_inputs(&mut self, inputs: &[Tensor]) -> Result<()> {
        self.inputs.clear();
        self.sizes =
            self.compiled.sizes_of(self.entry, &Vec::from_iter(inputs.iter().map(Tensor::shape)));
        let (_, layout) = self.engine()?;
        let (needed, given) = (layout.inputs().len(), inputs.len());
        ensure!(needed == given, "the model takes {needed} inputs, but was given {given}");
        for (port, input) in layout.inputs().iter().zip(inputs) {
            let (name, given) = (layout.name(port), input.ty());
            let ty = TensorType::new(port.dtype.get(), Vec::from_iter(layout.shape(port)));
            ensure!(given == ty, "input `{name}` is {ty}, but was given {given}");
        }
        self.plan = layout.index();
        self.inputs = inputs.iter().map(Tensor::to_bytes).collect();
        Ok(())
    }

    /// Runs once on the last inputs, as a user's `run` does, with its copies and its padding.
    pub fn rerun(&mut self) -> Result<()> {
        self.observe(&|| (), None)
    }

    fn observe(&mut self, loaded: &dyn Fn(), observer: Observer<'_>) -> Result<()> {
        let inputs = std::mem::take(&mut self.inputs);
        let outcome = self.engine().and_then(|(mut engine, layout)| {
            for (index, input) in inputs.iter().enumerate() {
                layout.write(engine.inputs(layout.index()), index, input).map_err(plain)?;
            }
            loaded();
            engine.run(&layout, observer).map_err(plain)
        });
        self.inputs = inputs;
        outcome
    }

    /// Times single runs. On a GPU these are replays on resident inputs, timed by device events.
    pub fn time(&mut self, runs: usize) -> Result<Vec<Duration>> {
        if let Some((network, plan)) = self.resident()? {
            return network.time(plan, runs).map_err(plain);
        }
        self.wall_times(runs)
    }

    /// Times single runs as a built model's caller sees them, who has written the inputs in place.
    pub fn wall_times(&mut self, runs: usize) -> Result<Vec<Duration>> {
        let on_gpu = self.resident()?.is_some();
        let time = |_| {
            let (mut engine, layout) = self.engine()?;
            let start = Cell::new(Instant::now());
            // A GPU leaves the host's inputs as they are, unless they are padded.
            if on_gpu && layout.is_exact() {
                engine.run(&layout, None).map_err(plain)?;
            } else {
                self.observe(&|| start.set(Instant::now()), None)?;
            }
            Ok(start.get().elapsed())
        };
        (0..runs).map(time).collect()
    }

    /// The typical time of each of the plan's steps over this many runs.
    pub fn profile(&mut self, runs: usize) -> Result<Vec<Duration>> {
        if let Some((network, plan)) = self.resident()? {
            return network.profile(plan, runs).map_err(plain);
        }
        let program = self.compiled.program();
        let mut samples =
            vec![Vec::new(); program.list(program.schedules()[self.plan].steps).len()];
        for run in 0..runs.max(1) {
            samples.iter_mut().for_each(|times| times.push(Duration::ZERO));
            let last = Cell::new(Instant::now());
            let mut observer = |step: usize| {
                let now = Instant::now();
                samples[step][run] += now - last.replace(now);
            };
            self.observe(&|| last.set(Instant::now()), Some(&mut observer))?;
        }
        // Other work only ever adds time, so the lower quartile is steadier than the median.
        let typical = |mut times: Vec<Duration>| *times.select_nth_unstable(runs / 4).1;
        Ok(samples.into_iter().map(typical).collect())
    }

    /// The GPU's network, if there is one, once it has the last inputs.
    fn resident(&mut self) -> Result<Option<(&mut gpu::Network, usize)>> {
        if self.compiled.target.gpu().is_some() {
            self.rerun()?;
        }
        let (Either::Gpu(network), layout) = self.engine()? else { return Ok(None) };
        Ok(Some((network, layout.index())))
    }

    /// Gives the states their first values.
    pub fn reset(&mut self) -> Result<()> {
        self.loaded.reset().map_err(plain)
    }

    /// Moves the weights and the arena to huge pages, as a built model's method of this name does.
    pub fn use_huge_pages(&mut self) -> Result<()> {
        self.loaded.use_huge_pages().map_err(plain)
    }
}
