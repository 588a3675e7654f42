//! The GPU back end: one HIP kernel for each distinct layer, with its sizes as constants.

mod custom;
mod emit;
#[cfg(feature = "run")]
mod engine;
mod families;
mod finish;
mod fit;
mod flags;
mod instance;
mod machine;
mod objects;
mod output;
#[cfg(feature = "run")]
pub(crate) mod saved;
mod source;
mod toolchain;

use std::collections::{BTreeMap, HashMap};

pub use custom::host_calls;
pub use emit::description;
#[cfg(feature = "run")]
pub(crate) use engine::engine;
#[cfg(feature = "run")]
pub use engine::with_description;
use hardwire_kernels::hip::{Argument, Launch, Step};
use instance::Instance;
use machine::Machine;
pub use objects::{build_objects, find_toolchain, objects_name, support_objects};
use source::Source;
pub use toolchain::TOOLCHAIN_VARIABLES;

use crate::cpu::CustomCall;
use crate::memory::{self, Placement, Rules};
use crate::plan::{self, Choice, Selection};
use crate::schedule::{Control, Kind, Schedule, Task};
use crate::weights::Weights;
use crate::{Config, Options, Result};

/// The steps, as the GPU executor takes them, and the sources of their kernels.
#[derive(Debug, Default)]
pub struct Code {
    steps: Vec<Step>,
    arguments: Vec<Argument>,
    kernels: BTreeMap<u64, Source>,
    /// The uses of custom operators that the host runs.
    host_calls: Vec<CustomCall>,
    /// A saved plan has no sources, but its kernels and the support kernels, compiled.
    #[cfg(feature = "run")]
    bundles: Option<[Vec<u8>; 2]>,
}

impl Code {
    /// The whole HIP source of each distinct kernel.
    pub fn sources(&self) -> impl Iterator<Item = String> {
        self.kernels.values().map(Source::text)
    }
}

/// Chooses a kernel for each task, packs its constants and places its buffers.
pub(crate) fn select(
    mut schedule: Schedule,
    options: &Options,
    weights: &mut Weights,
) -> Result<Selection> {
    let machine = Machine::of(&options.target)?;
    flags::check(&options.config, &options.config, machine)?;
    let fittings = fit::fit(&mut schedule, options, machine)?;
    let placement = memory::place(&schedule, Rules { align: 256, keep_inputs: true });
    let labels = labels(&schedule);
    let (mut code, mut steps) = (Code::default(), Vec::new());
    let mut parts = BTreeMap::new();
    for (task, fitting) in schedule.tasks.iter().zip(&fittings) {
        if let Kind::Control(control) = task.kind {
            code.steps.push(control_step(control, task, &labels, &placement));
            let candidates = vec![Config::default()];
            steps.push(task.step("host", Choice { id: "control".into(), candidates, chosen: 0 }));
            continue;
        }
        if let Kind::Custom { op, results } = &task.kind {
            let call = CustomCall::new(task, op, results, &placement);
            steps.push(custom::add(&mut code, task, call, options)?);
            continue;
        }
        let mut instance =
            Instance::new(task, fitting, options, machine, &placement, weights, &mut parts)?;
        let kernel = families::instantiate(&mut instance)?;
        let (source, arguments) = instance.finish(&kernel);
        let launch = Launch {
            kernel: source.key(),
            blocks: u32::try_from(kernel.blocks).expect("tensors are too small to overflow a grid"),
            threads: kernel.threads as u32,
            cluster: kernel.cluster as u32,
            shared_bytes: kernel.shared_bytes as u32,
            first_argument: code.arguments.len(),
            arguments: arguments.len(),
        };
        code.kernels.insert(launch.kernel, source);
        code.arguments.extend(arguments);
        code.steps.push(Step::Launch(launch));
        steps.push(fitting.describe(task.step(kernel.function, kernel.choice)));
    }
    Ok(Selection { steps, placement, code: plan::Code::Gpu(code) })
}

/// The step of each label.
fn labels(schedule: &Schedule) -> HashMap<usize, usize> {
    let label = |(at, task): (usize, &Task)| match task.kind {
        Kind::Control(Control::Label(label)) => Some((label, at)),
        _ => None,
    };
    schedule.tasks.iter().enumerate().filter_map(label).collect()
}

fn control_step(
    control: Control,
    task: &Task,
    labels: &HashMap<usize, usize>,
    placement: &Placement,
) -> Step {
    let flag = || placement.address(task.inputs[0].as_view().expect("a flag is in a buffer"));
    match control {
        Control::Label(_) => Step::Label,
        Control::Jump(label) => Step::Jump { to: labels[&label] },
        Control::JumpUnless(label) => Step::JumpUnless { flag: flag(), to: labels[&label] },
        Control::FailIf(failure) => Step::FailIf { flag: flag(), failure },
    }
}

/// The code of a plan that was compiled for a GPU.
fn code_of(plan: &plan::Plan) -> &Code {
    match &plan.code {
        plan::Code::Gpu(code) => code,
        plan::Code::Cpu(_) => panic!("the plan was not compiled for a GPU"),
    }
}
