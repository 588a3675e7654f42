//! A plan that is ready to run.

use std::fmt;

use hardwire_runtime::gpu::{Gpu, Wait};

use crate::engine::{Catalogue, Engine};
use crate::error::{Result, ensure, error};
use crate::memory::Memory;
use crate::{Input, Outputs, Plan};

/// A plan with an arena, states and threads of its own. A run that succeeds allocates nothing.
pub struct Instance {
    /// It borrows from the plan, so it is dropped first.
    engine: Engine,
    plan: Plan,
}

impl Instance {
    /// Checks that this processor, or else the first GPU, can run the plan, and loads it there.
    ///
    /// # Safety
    /// `hardwire build` wrote the plan. Its checksum and the loader's checks catch accidents, not
    /// forgeries: a plan is a program, and one for a GPU holds machine code. Trust it as far as you
    /// would a shared library from the same place.
    pub unsafe fn new(plan: &Plan) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::with(plan, &Catalogue::ALL, || Memory::zeroed(plan.arena_bytes())) }
    }

    /// The same on a GPU of your choice. A plan for a processor still runs on this one.
    ///
    /// # Safety
    /// As for [`Self::new`].
    pub unsafe fn on_gpu(plan: &Plan, gpu: &Gpu) -> Result<Self> {
        let arena = || Memory::zeroed(plan.arena_bytes());
        // SAFETY: the caller's promise, and the instance keeps the plan.
        let engine = unsafe { Engine::new(plan, &Catalogue::ALL, arena, || Ok(gpu.clone())) }?;
        Ok(Self { engine, plan: plan.clone() })
    }

    /// # Safety
    /// As for [`Self::new`], and the arena has the plan's size.
    pub(crate) unsafe fn with(
        plan: &Plan,
        catalogue: &Catalogue,
        arena: impl FnOnce() -> Result<Memory>,
    ) -> Result<Self> {
        // SAFETY: the caller's promise, and the instance keeps the plan.
        let engine = unsafe { Engine::new(plan, catalogue, arena, || Gpu::open(0, Wait::Auto)) }?;
        Ok(Self { engine, plan: plan.clone() })
    }

    /// The plan that it runs.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Runs once on a slice for each input, in the plan's order.
    pub fn run(&mut self, inputs: &[Input<'_>]) -> Result<Outputs<'_>> {
        self.run_on(inputs.iter().copied())
    }

    pub(crate) fn run_on<'a>(
        &mut self,
        inputs: impl ExactSizeIterator<Item = Input<'a>>,
    ) -> Result<Outputs<'_>> {
        let (ports, block) = (self.plan.inputs(), self.engine.inputs(&self.plan));
        let (needed, given) = (ports.len(), inputs.len());
        ensure!(needed == given, Argument, "the model takes {needed} inputs, not {given}");
        for (port, input) in ports.iter().zip(inputs) {
            block[port.place.clone()].copy_from_slice(input.bytes_for(port)?);
        }
        Ok(Outputs { ports: self.plan.outputs(), block: self.engine.run(&self.plan)? })
    }

    /// Gives the states their first values.
    pub fn reset(&mut self) -> Result<()> {
        self.engine.reset(&self.plan)
    }

    /// Checks the weights in host memory, runs the input that `--self-test` stored, and compares
    /// the answer with the reference. It leaves the states reset.
    pub fn self_test(&mut self) -> Result<()> {
        let Self { engine, plan } = self;
        let lacking = || error!(Argument, "the plan has no self-test; build it with `--self-test`");
        let (test, weights) = (plan.self_test().ok_or_else(lacking)?, plan.0.weights.bytes());
        let failed = |error| error!(SelfTest, "{error}");
        engine.reset(plan)?;
        test.prepare(weights, engine.inputs(plan)).map_err(failed)?;
        let verdict = match engine.run(plan) {
            Ok(outputs) => test.judge(weights, outputs).map_err(failed),
            Err(error) => Err(error!(SelfTest, "the self-test failed: {error}")),
        };
        let reset = engine.reset(plan);
        verdict.and(reset)
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Instance").field(&self.plan).finish()
    }
}
