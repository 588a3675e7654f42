//! Runs a plan in this process, on the kernels and the executor that a binary links.

use std::ops::Range;
use std::time::{Duration, Instant};

use hardwire_kernels::cpu::{self as kernels, InstructionSet};
use hardwire_runtime::cpu::{Hooks, Pool, Schedule, Step, Stop, pages};
use memmap2::MmapMut;

use super::code::{Action, Code};
use crate::instance::Engine;
use crate::{ByteSize, Compiled, Error, Plan, Result};

/// Loads a plan to run in this process.
pub(crate) fn engine<'a>(
    compiled: &'a Compiled,
    plan: &'a Plan,
    code: &'a Code,
) -> Result<Box<dyn Engine + 'a>> {
    if let Some(call) = code.custom_calls.first() {
        return Err(call.needs_its_program());
    }
    let name = code.isa.name();
    let absent = InstructionSet::new(name, || false);
    let isa = kernels::instruction_set(name).unwrap_or(absent);
    Schedule { isa, steps: &[] }.check().map_err(|error| Error::new(error.to_string()))?;
    let steps: Vec<Step<'a>> = code.actions.iter().map(step).collect();
    let parts = |step: &Step<'_>| if let Step::Kernel(_, _, parts) = *step { parts } else { 1 };
    let pool = Pool::new(steps.iter().map(parts).max().unwrap_or(1))
        .map_err(|error| Error::new(format!("cannot start the model's threads: {error}")))?;
    let mut weights = Aligned::zeroed(compiled.weights.len(), "weights")?;
    weights.bytes().copy_from_slice(&compiled.weights);
    let arena = Aligned::zeroed(plan.arena_bytes, "arena")?;
    let inputs = Aligned::zeroed(plan.inputs.block.len(), "inputs")?;
    let mut engine = CpuEngine { plan, isa, steps, pool, weights, arena, inputs };
    engine.reset()?;
    Ok(Box::new(engine))
}

fn step(action: &Action) -> Step<'_> {
    match *action {
        Action::Kernel { ref kernel, ref words, parts } => {
            let function = kernels::kernel(kernel.module, &kernel.name);
            Step::Kernel(function.expect("each chosen kernel exists"), words, parts)
        }
        Action::Label => Step::Label,
        Action::Jump { to } => Step::Jump { to },
        Action::JumpUnless { flag, to } => Step::JumpUnless { flag, to },
        Action::FailIf { flag, failure } => Step::FailIf { flag, failure },
        Action::Check(ref check) => Step::Check(check),
        Action::Custom { call } => Step::Custom { call },
    }
}

/// Bytes that start at a multiple of [`Compiled::ALIGN`]. The weights have to be copied here in any
/// case, so many of them go on huge pages where the system has those.
struct Aligned {
    memory: MmapMut,
    used: Range<usize>,
}

impl Aligned {
    fn zeroed(length: usize, purpose: &str) -> Result<Self> {
        let lacking = |_| {
            let size = ByteSize(length);
            Error::new(format!("out of memory: cannot allocate {size} for the model's {purpose}"))
                .with_help("free some memory, raise the limit, or use a smaller model or input")
        };
        let align = pages::alignment(length, Compiled::ALIGN);
        let memory = MmapMut::map_anon(length.next_multiple_of(align) + align).map_err(lacking)?;
        _ = pages::prefer_huge(memory.as_ptr_range());
        let start = memory.as_ptr().addr().next_multiple_of(align) - memory.as_ptr().addr();
        Ok(Self { memory, used: start..start + length })
    }

    fn bytes(&mut self) -> &mut [u8] {
        &mut self.memory[self.used.clone()]
    }
}

struct CpuEngine<'a> {
    plan: &'a Plan,
    isa: InstructionSet,
    steps: Vec<Step<'a>>,
    pool: Pool,
    weights: Aligned,
    arena: Aligned,
    inputs: Aligned,
}

impl CpuEngine<'_> {
    fn load_inputs(&mut self) {
        self.arena.bytes()[self.plan.inputs.block.clone()].copy_from_slice(self.inputs.bytes());
    }

    fn execute(&mut self, hooks: Hooks<'_>) -> Result<()> {
        let schedule = Schedule { isa: self.isa, steps: &self.steps };
        let (arena, weights) = (self.arena.bytes().as_mut_ptr(), self.weights.bytes().as_ptr());
        // SAFETY: the processor was checked, and the arena and weights are the plan's.
        match unsafe { self.pool.run(&schedule, arena, weights, hooks) } {
            Ok(()) => Ok(()),
            Err(Stop::Failure(index, cause)) => {
                Err(Error::new(format!("{}{cause}", self.plan.failures[index])))
            }
            Err(Stop::Custom(_)) => unreachable!("custom operators were refused"),
        }
    }
}

impl Engine for CpuEngine<'_> {
    fn set_inputs(&mut self, block: &[u8]) -> Result<()> {
        self.inputs.bytes().copy_from_slice(block);
        Ok(())
    }

    fn run(&mut self) -> Result<&[u8]> {
        self.load_inputs();
        self.execute(Hooks::default())?;
        Ok(&self.arena.bytes()[self.plan.outputs.block.clone()])
    }

    fn time(&mut self, runs: usize) -> Result<Vec<Duration>> {
        let time = |_| {
            let start = Instant::now();
            self.run().map(|_| start.elapsed())
        };
        (0..runs).map(time).collect()
    }

    fn profile(&mut self, runs: usize) -> Result<Vec<Duration>> {
        let mut samples = vec![vec![Duration::ZERO; runs.max(1)]; self.steps.len()];
        #[expect(clippy::needless_range_loop, reason = "it indexes each step's samples")]
        for run in 0..runs {
            self.load_inputs();
            let mut last = Instant::now();
            let mut observer = |step: usize| {
                let now = Instant::now();
                samples[step][run] += now - std::mem::replace(&mut last, now);
            };
            self.execute(Hooks { observer: Some(&mut observer), custom: None })?;
        }
        // Other work only ever adds time, so the lower quartile is steadier than the median.
        let typical = |mut times: Vec<Duration>| *times.select_nth_unstable(runs / 4).1;
        Ok(samples.into_iter().map(typical).collect())
    }

    fn reset(&mut self) -> Result<()> {
        let states = &mut self.arena.bytes()[self.plan.states.block.clone()];
        match self.plan.initial_state {
            Some(offset) => states.copy_from_slice(&self.weights.bytes()[offset..][..states.len()]),
            None => states.fill(0),
        }
        Ok(())
    }
}
