//! Running a plan on the first GPU, through the runtime that a built binary uses.

use std::sync::OnceLock;
use std::time::Duration;

use hardwire_runtime::gpu::{self, Description, Gpu, Network, Wait};

use super::machine::Machine;
use super::toolchain::Toolchain;
use super::{Code, code_of, objects};
use crate::files::cache_folder;
use crate::instance::Engine;
use crate::{Compiled, Error, Plan, Result};

struct Loaded<'a> {
    network: Network,
    plan: gpu::Plan<'a>,
    /// Whether the device has the inputs that were last set.
    uploaded: bool,
}

/// Compiles a plan's kernels, and loads it.
pub(crate) fn engine<'a>(
    compiled: &'a Compiled,
    plan: &'a Plan,
    code: &'a Code,
) -> Result<Box<dyn Engine + 'a>> {
    // Opening a GPU takes a large part of a second, so it stays open.
    static GPU: OnceLock<Result<Gpu, gpu::Error>> = OnceLock::new();
    let gpu = GPU.get_or_init(|| Gpu::open(0, Wait::Spin)).as_ref().map_err(plain)?;
    let machine = Machine::of(&compiled.target)?;
    if gpu.architecture() != machine.name {
        let (built, found) = (machine.name, gpu.architecture());
        return Err(Error::new(format!("this GPU is {found}, but the model is built for {built}")));
    }
    // SAFETY: this compiler made all of it.
    let network = with_description(compiled, plan, |model| unsafe { Network::load(gpu, model) })?;
    let network = network.map_err(|error| plain(&error))?;
    Ok(Box::new(Loaded { network, plan: steps(plan, code), uploaded: false }))
}

/// Compiles a plan's kernels, and lends it as the runtime takes it.
pub fn with_description<T>(
    compiled: &Compiled,
    plan: &Plan,
    borrower: impl FnOnce(&Description<'_>) -> T,
) -> Result<T> {
    let (machine, code) = (Machine::of(&compiled.target)?, code_of(plan));
    if let Some(call) = code.host_calls.first() {
        return Err(call.needs_its_program());
    }
    let compile = || -> Result<_> {
        let (toolchain, cache) = (Toolchain::find(machine)?, cache_folder());
        let objects = objects::bundle(&toolchain, objects::kernels([code]), cache.as_deref())?;
        Ok([objects, objects::support(&toolchain, machine, cache.as_deref())?])
    };
    let [objects, support] = code.bundles.clone().map_or_else(compile, Ok)?;
    let failures: Vec<&str> = plan.failures.iter().map(String::as_str).collect();
    Ok(borrower(&Description {
        architecture: machine.name,
        objects: &objects,
        support: &support,
        weights: &compiled.weights,
        arena_bytes: plan.arena_bytes,
        state_bytes: plan.states.block.len(),
        initial_state: plan.initial_state,
        plans: &[gpu::Plan { failures: &failures, ..steps(plan, code) }],
    }))
}

fn steps<'a>(plan: &Plan, code: &'a Code) -> gpu::Plan<'a> {
    gpu::Plan {
        steps: &code.steps,
        arguments: &code.arguments,
        inputs: plan.inputs.block.clone(),
        outputs: plan.outputs.block.clone(),
        failures: &[],
        host_calls: &[],
    }
}

fn plain(error: &gpu::Error) -> Error {
    Error::new(error.to_string())
}

impl Loaded<'_> {
    fn upload(&mut self) -> Result<()> {
        if self.uploaded { Ok(()) } else { self.run().map(drop) }
    }
}

impl Engine for Loaded<'_> {
    fn set_inputs(&mut self, block: &[u8]) -> Result<()> {
        self.network.inputs(0).copy_from_slice(block);
        self.uploaded = false;
        Ok(())
    }

    fn run(&mut self) -> Result<&[u8]> {
        let outputs = self.network.run(0).map_err(|error| plain(&error));
        self.uploaded = outputs.is_ok();
        outputs
    }

    fn time(&mut self, runs: usize) -> Result<Vec<Duration>> {
        self.upload()?;
        // SAFETY: the network was loaded with this plan.
        unsafe { self.network.time(&self.plan, runs) }.map_err(|error| plain(&error))
    }

    fn profile(&mut self, runs: usize) -> Result<Vec<Duration>> {
        self.upload()?;
        // SAFETY: the network was loaded with this plan.
        unsafe { self.network.profile(&self.plan, runs) }.map_err(|error| plain(&error))
    }

    fn reset(&mut self) -> Result<()> {
        self.network.reset().map_err(|error| plain(&error))
    }
}
