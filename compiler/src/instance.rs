//! Running a compiled model in this process.

use std::time::Duration;

use crate::error::ensure;
use crate::ir::{DType, Scalar, Tensor};
use crate::plan::{Compiled, Plan};
use crate::{Error, Result};

/// What a back end does to run one plan, on the executor that a built binary uses.
pub(crate) trait Engine {
    /// Sets the block of inputs for the runs that follow.
    fn set_inputs(&mut self, block: &[u8]) -> Result<()>;
    /// Runs once, as a user's `run` does, with its copies. Returns the block of outputs.
    fn run(&mut self) -> Result<&[u8]>;
    /// Times single runs. A GPU times replays on resident inputs, by device events.
    fn time(&mut self, runs: usize) -> Result<Vec<Duration>>;
    /// The typical time of each of the plan's steps, inside the whole schedule.
    fn profile(&mut self, runs: usize) -> Result<Vec<Duration>>;
    /// Gives the states their first values.
    fn reset(&mut self) -> Result<()>;
}

/// A plan with its arena, ready to run.
pub struct Instance<'a> {
    plan: &'a Plan,
    engine: Box<dyn Engine + 'a>,
}

impl<'a> Instance<'a> {
    /// Loads the first plan of a model, on this processor or on the first GPU.
    pub fn new(compiled: &'a Compiled) -> Result<Self> {
        Self::of_plan(compiled, 0)
    }

    /// Loads one of a model's plans.
    pub fn of_plan(compiled: &'a Compiled, index: usize) -> Result<Self> {
        let missing = || Error::new(format!("the model has no plan {index}"));
        let plan = compiled.plans.get(index).ok_or_else(missing)?;
        if compiled.seals()[index] != plan.seal {
            let error =
                Error::new("the model's weights or plan were changed after it was compiled");
            return Err(error.with_help("compile it again"));
        }
        let engine = match &plan.code {
            crate::plan::Code::Cpu(code) => crate::cpu::engine(compiled, plan, code)?,
            crate::plan::Code::Gpu(code) => crate::gpu::engine(compiled, plan, code)?,
        };
        Ok(Self { plan, engine })
    }

    /// Runs once. Stacked outputs come back trimmed to their true length.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.set_inputs(inputs)?;
        let block = self.engine.run()?;
        let mut outputs: Vec<Tensor> = Vec::new();
        for port in &self.plan.outputs.ports {
            let bytes = block[port.offset..][..port.ty.bytes()].to_vec();
            let tensor = Tensor::from_bytes(port.ty.clone(), bytes)?;
            match port.length_of {
                None => outputs.push(tensor),
                Some(stacked) => {
                    let rows = tensor.cast(DType::U32).as_splat().map_or(0, Scalar::to_i64);
                    let rows = outputs[stacked].shape()[0].min(rows as usize);
                    outputs[stacked] = outputs[stacked].narrowed(0, 0..rows);
                }
            }
        }
        Ok(outputs)
    }

    /// Sets the inputs for [`Self::rerun`], [`Self::time`] and [`Self::profile`].
    pub fn set_inputs(&mut self, inputs: &[Tensor]) -> Result<()> {
        let ports = &self.plan.inputs.ports;
        let (needed, given) = (ports.len(), inputs.len());
        ensure!(needed == given, "the model takes {needed} inputs, but was given {given}");
        let mut block = vec![0; self.plan.inputs.block.len()];
        for (port, input) in ports.iter().zip(inputs) {
            let given = input.ty();
            ensure!(
                given == port.ty,
                "input `{}` is {}, but was given {given}",
                port.name,
                port.ty
            );
            block[port.offset..][..given.bytes()].copy_from_slice(&input.to_bytes());
        }
        self.engine.set_inputs(&block)
    }

    /// Runs once on the last inputs, with the copies to and from a GPU.
    pub fn rerun(&mut self) -> Result<()> {
        self.engine.run().map(drop)
    }

    /// Times single runs. On a GPU these are replays on resident inputs, timed by device events.
    pub fn time(&mut self, runs: usize) -> Result<Vec<Duration>> {
        self.engine.time(runs)
    }

    /// The typical time of each of the plan's steps over this many runs.
    pub fn profile(&mut self, runs: usize) -> Result<Vec<Duration>> {
        self.engine.profile(runs)
    }

    /// Gives the states their first values.
    pub fn reset(&mut self) -> Result<()> {
        self.engine.reset()
    }
}
