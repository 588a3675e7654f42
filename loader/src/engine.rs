//! A plan on the executor of its target, with its ports as blocks of bytes.

use hardwire_kernels::cpu::{self as kernels, InstructionSet, Kernel};
use hardwire_runtime::cpu::{Hooks, Pool, Schedule, Step, Stop};
use hardwire_runtime::gpu::{self, Description, Gpu, Network};

use crate::error::{Result, error};
use crate::memory::Memory;
use crate::steps::{Action, Steps};
use crate::{Error, Plan};

/// The CPU kernels that a program links.
#[derive(Clone, Copy, Debug)]
pub struct Catalogue {
    pub instruction_set: fn(&str) -> Option<InstructionSet>,
    /// By its module and its name.
    pub kernel: fn(&str, &str) -> Option<Kernel>,
}

impl Catalogue {
    pub const ALL: Self =
        Self { instruction_set: kernels::instruction_set, kernel: kernels::kernel };

    /// Finds each step's kernel, and checks that this processor can run it.
    pub(crate) fn link<'a>(&self, target: &str, actions: &'a [Action]) -> Result<Linked<'a>> {
        let present = |set: &InstructionSet| (set.is_present)();
        let lacks = |name: &str| {
            error!(
                WrongTarget,
                "the plan needs {name:?}, which this processor lacks; build it for another \
                 `--target`, such as `portable`"
            )
        };
        let isa = (self.instruction_set)(target).filter(present).ok_or_else(|| lacks(target))?;
        let link = |action: &'a Action| {
            Ok(match *action {
                Action::Call { ref module, ref kernel, parts, ref words } => {
                    if (self.instruction_set)(module).is_some_and(|set| !present(&set)) {
                        return Err(lacks(module));
                    }
                    let unknown = || Error::unknown(format_args!("the kernel {module}::{kernel}"));
                    Step::Kernel((self.kernel)(module, kernel).ok_or_else(unknown)?, words, parts)
                }
                Action::Check(ref check) => Step::Check(check),
                Action::Label => Step::Label,
                Action::Jump { to } => Step::Jump { to },
                Action::JumpUnless { flag, to } => Step::JumpUnless { flag, to },
                Action::FailIf { flag, failure } => Step::FailIf { flag, failure },
            })
        };
        Ok(Linked { isa, steps: actions.iter().map(link).collect::<Result<_>>()? })
    }
}

pub(crate) struct Linked<'a> {
    isa: InstructionSet,
    steps: Vec<Step<'a>>,
}

/// Each method takes the plan that the engine was made for, which outlives it.
pub(crate) enum Engine {
    Cpu { linked: Linked<'static>, arena: Memory, pool: Pool },
    Gpu(Box<Network>),
}

impl Engine {
    /// A CPU plan calls `arena`, and a GPU plan `gpu`.
    ///
    /// # Safety
    /// As for [`crate::Instance::new`]. The plan outlives the engine, and the arena has its size.
    pub unsafe fn new(
        plan: &Plan,
        catalogue: &Catalogue,
        arena: impl FnOnce() -> Result<Memory>,
        gpu: impl FnOnce() -> Result<Gpu, gpu::Error>,
    ) -> Result<Self> {
        let (manifest, steps, [weights, objects, support]) = plan.parts();
        match steps {
            Steps::Cpu(actions) => {
                // SAFETY: the plan outlives the engine, and never changes.
                let actions: &'static [Action] = unsafe { &*std::ptr::from_ref(&actions[..]) };
                let linked = catalogue.link(plan.target(), actions)?;
                let parts = |action: &Action| match *action {
                    Action::Call { parts, .. } => parts,
                    _ => 1,
                };
                let pool = Pool::new(actions.iter().map(parts).max().unwrap_or(1))
                    .map_err(|error| error!(Resources, "cannot start a thread: {error}"))?;
                let mut engine = Self::Cpu { linked, arena: arena()?, pool };
                engine.reset(plan).map(|()| engine)
            }
            Steps::Gpu(steps, arguments) => {
                let failures: Vec<&str> = manifest.failures.iter().map(String::as_str).collect();
                let (inputs, outputs) = (manifest.inputs.range(), manifest.outputs.range());
                let model = Description {
                    architecture: &manifest.target,
                    objects,
                    support,
                    weights,
                    arena_bytes: manifest.arena_bytes,
                    state_bytes: manifest.state_bytes,
                    initial_state: manifest.initial_state,
                    plans: &[gpu::Plan {
                        steps,
                        arguments,
                        inputs,
                        outputs,
                        failures: &failures,
                        host_calls: &[],
                    }],
                };
                // SAFETY: the caller vouches for the plan.
                Ok(Self::Gpu(Box::new(unsafe { Network::load(&gpu()?, &model) }?)))
            }
        }
    }

    pub fn inputs(&mut self, plan: &Plan) -> &mut [u8] {
        match self {
            Self::Cpu { arena, .. } => &mut arena.bytes_mut()[plan.0.manifest.inputs.range()],
            Self::Gpu(network) => network.inputs(0),
        }
    }

    /// Gives the block of outputs.
    pub fn run(&mut self, plan: &Plan) -> Result<&[u8]> {
        let (linked, arena, pool) = match self {
            Self::Cpu { linked, arena, pool } => (linked, arena.bytes_mut(), pool),
            Self::Gpu(network) => return Ok(network.run(0)?),
        };
        let schedule = Schedule { isa: linked.isa, steps: &linked.steps };
        let (manifest, weights) = (&plan.0.manifest, plan.0.weights.bytes().as_ptr());
        // SAFETY: the processor was checked, and the steps were verified against this memory.
        match unsafe { pool.run(&schedule, arena.as_mut_ptr(), weights, Hooks::default()) } {
            Ok(()) => Ok(&arena[manifest.outputs.range()]),
            Err(Stop::Failure(at, cause)) => {
                Err(error!(Failed, "{}{cause}", manifest.failures[at]))
            }
            Err(Stop::Custom(_)) => unreachable!("a plan has no custom steps"),
        }
    }

    pub fn reset(&mut self, plan: &Plan) -> Result<()> {
        let (manifest, weights) = (&plan.0.manifest, plan.0.weights.bytes());
        let states = match self {
            Self::Cpu { arena, .. } => &mut arena.bytes_mut()[..manifest.state_bytes],
            Self::Gpu(network) => return Ok(network.reset()?),
        };
        match manifest.initial_state {
            Some(offset) => states.copy_from_slice(&weights[offset..][..states.len()]),
            None => states.fill(0),
        }
        Ok(())
    }
}
