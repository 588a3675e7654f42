//! Steps, between their saved form and the executors'. Each is checked as it is read.

use hardwire_kernels::hip::{self, Launch, Sweep, Tiles};
use hardwire_kernels::params::{Access, Table};
use hardwire_kernels::{Check, DType};

use crate::Error;
use crate::coherence::Call;
use crate::error::{Result, ensure, error};
use crate::format::{Argument, Manifest, Step};
use crate::parameters::{lay_out, name_fields};
use crate::signatures::Signature;

/// The most threads that the compiler divides a step between.
const MAX_PARTS: usize = 256;

/// A verified schedule.
#[derive(Clone, Debug)]
pub enum Steps {
    Cpu(Vec<Action>),
    Gpu(Vec<hip::Step>, Vec<hip::Argument>),
}

/// A CPU step, with its kernel still by name.
#[derive(Clone, Debug)]
pub enum Action {
    Call { module: String, kernel: String, parts: usize, words: Vec<isize> },
    Label,
    Jump { to: usize },
    JumpUnless { flag: usize, to: usize },
    FailIf { flag: usize, failure: usize },
    Check(Check),
}

/// Saves the call of a CPU kernel.
pub fn save_kernel_step(module: &str, kernel: &str, words: &[isize], parts: usize) -> Result<Step> {
    let form = Signature::find(module, kernel).map(|signature| signature.form);
    let parameters = form.and_then(|form| name_fields(&form, words));
    let parameters =
        parameters.ok_or_else(|| Error::unknown(format_args!("{module}::{kernel}")))?;
    Ok(Step::Call { module: module.to_owned(), kernel: kernel.to_owned(), parts, parameters })
}

/// Saves a GPU step, given the arguments of the whole plan.
pub fn save_gpu_step(step: &hip::Step, all: &[hip::Argument]) -> Result<Step> {
    let save = |argument: &hip::Argument| match *argument {
        hip::Argument::Arena(offset) => Argument::Arena(offset),
        hip::Argument::Weights(offset) => Argument::Weights(offset),
        hip::Argument::Alarm => Argument::Alarm,
        hip::Argument::Report(failure) => Argument::Report(failure),
        hip::Argument::Tiles(Tiles { offset, sizes, strides, rows, window }) => {
            let window = window.map(|Sweep { start, end, stride }| (start, end, stride));
            Argument::Tiles { offset, sizes, strides, rows, window }
        }
    };
    Ok(match *step {
        hip::Step::Launch(launch) => {
            let Launch { kernel, blocks, threads, cluster, shared_bytes, .. } = launch;
            let arguments = all[launch.first_argument..][..launch.arguments].iter().map(save);
            let (kernel, arguments) = (format!("{kernel:016x}"), arguments.collect());
            Step::Launch { kernel, blocks, threads, cluster, shared_bytes, arguments }
        }
        hip::Step::Host { .. } => {
            return Err(Error::unknown(format_args!("a custom operator in Rust")));
        }
        hip::Step::Label => Step::Label,
        hip::Step::Jump { to } => Step::Jump { to },
        hip::Step::JumpUnless { flag, to } => Step::JumpUnless { flag, to },
        hip::Step::FailIf { flag, failure } => Step::FailIf { flag, failure },
    })
}

/// What steps must stay within.
pub(crate) struct Bounds<'a> {
    pub manifest: &'a Manifest,
    pub weights: &'a [u8],
    pub objects: &'a [u8],
}

impl Bounds<'_> {
    pub fn read_steps(&self) -> Result<Steps> {
        let on_gpu = ["sm_", "gfx"].iter().any(|vendor| self.manifest.target.starts_with(vendor));
        let (mut actions, mut launches, mut arguments) = (Vec::new(), Vec::new(), Vec::new());
        for (index, step) in self.manifest.steps.iter().enumerate() {
            let read = self.check_control(step).and_then(|()| match on_gpu {
                true => self.gpu_step(step, &mut arguments).map(|step| launches.push(step)),
                false => self.cpu_step(step).map(|step| actions.push(step)),
            });
            read.map_err(|error| error.at(format_args!("step {index}")))?;
        }
        Ok(if on_gpu { Steps::Gpu(launches, arguments) } else { Steps::Cpu(actions) })
    }

    fn check_control(&self, step: &Step) -> Result<()> {
        let Manifest { steps, arena_bytes, failures, .. } = self.manifest;
        if let Step::Jump { to } | Step::JumpUnless { to, .. } = *step {
            ensure!(matches!(steps.get(to), Some(Step::Label)), Damaged, "step {to} is no label");
        }
        if let Step::JumpUnless { flag, .. } | Step::FailIf { flag, .. } = *step {
            ensure!(flag < *arena_bytes, Damaged, "its flag lies outside the arena");
        }
        if let Step::FailIf { failure, .. } | Step::Check { failure, .. } = *step {
            ensure!(failure < failures.len(), Damaged, "there is no failure {failure}");
        }
        Ok(())
    }

    fn cpu_step(&self, step: &Step) -> Result<Action> {
        Ok(match *step {
            Step::Call { ref module, ref kernel, parts, ref parameters } => {
                ensure!((1..=MAX_PARTS).contains(&parts), Damaged, "it cannot have {parts} parts");
                let unknown = || Error::unknown(format_args!("the kernel {module:?} {kernel:?}"));
                let signature = Signature::find(module, kernel).ok_or_else(unknown)?;
                let words = lay_out(&signature.form, parameters)?;
                // SAFETY: the words were just laid out in the signature's form.
                let table = unsafe { Table::new(&words) };
                let mut verdict = Ok(());
                (signature.touch)(table, &mut |access| {
                    verdict = verdict.clone().and_then(|()| self.check_access(&access));
                });
                verdict?;
                let (weights, held) = (self.weights, [false; 2]);
                (signature.check)(&Call { table, module, kernel, parts, weights, held }).map_err(
                    |rule| error!(Damaged, "the parameters of {kernel} break a rule: {rule}"),
                )?;
                Action::Call { module: module.clone(), kernel: kernel.clone(), parts, words }
            }
            Step::Check { start, ref dtype, count, range, failure } => {
                let known = [DType::Bool, DType::I32, DType::I64];
                let unknown = || Error::unknown(format_args!("a check of {dtype:?}"));
                let dtype = known.into_iter().find(|it| it.name() == dtype).ok_or_else(unknown)?;
                let end =
                    count.checked_mul(dtype.size()).and_then(|bytes| bytes.checked_add(start));
                let inside = end.is_some_and(|end| end <= self.manifest.arena_bytes);
                let aligned = start.is_multiple_of(dtype.size());
                ensure!(inside && aligned, Damaged, "what it checks does not lie in the arena");
                Action::Check(Check { start, dtype, count, range, failure })
            }
            Step::Launch { .. } => return Err(error!(Damaged, "a CPU cannot run a GPU kernel")),
            Step::Label => Action::Label,
            Step::Jump { to } => Action::Jump { to },
            Step::JumpUnless { flag, to } => Action::JumpUnless { flag, to },
            Step::FailIf { flag, failure } => Action::FailIf { flag, failure },
        })
    }

    fn check_access(&self, Access { in_arena, bytes, writes }: &Access) -> Result<()> {
        ensure!(*in_arena || !writes, Damaged, "it would write to the weights");
        let (place, size) = match in_arena {
            true => ("arena", self.manifest.arena_bytes),
            false => ("weights", self.weights.len()),
        };
        let inside = bytes.start >= 0 && bytes.end <= size as isize;
        ensure!(inside, Damaged, "it would touch bytes {bytes:?} of {size} in the {place}");
        Ok(())
    }

    fn gpu_step(&self, step: &Step, all: &mut Vec<hip::Argument>) -> Result<hip::Step> {
        Ok(match *step {
            Step::Launch { ref kernel, blocks, threads, cluster, shared_bytes, ref arguments } => {
                let key = u64::from_str_radix(kernel, 16).ok();
                let key = key.filter(|&key| hip::objects(self.objects).any(|it| it.0 == key));
                let kernel = key.ok_or_else(|| error!(Damaged, "its kernel's code is missing"))?;
                let sound = blocks > 0 && (1..=1024).contains(&threads) && cluster > 0;
                ensure!(sound, Damaged, "its grid is faulty");
                let first_argument = all.len();
                for argument in arguments {
                    all.push(self.gpu_argument(argument)?);
                }
                hip::Step::Launch(Launch {
                    kernel,
                    blocks,
                    threads,
                    cluster,
                    shared_bytes,
                    first_argument,
                    arguments: arguments.len(),
                })
            }
            Step::Call { .. } | Step::Check { .. } => {
                return Err(error!(Damaged, "a GPU cannot run a CPU kernel"));
            }
            Step::Label => hip::Step::Label,
            Step::Jump { to } => hip::Step::Jump { to },
            Step::JumpUnless { flag, to } => hip::Step::JumpUnless { flag, to },
            Step::FailIf { flag, failure } => hip::Step::FailIf { flag, failure },
        })
    }

    fn gpu_argument(&self, argument: &Argument) -> Result<hip::Argument> {
        let arena_bytes = self.manifest.arena_bytes;
        let (inside, argument) = match *argument {
            Argument::Arena(at) => (at <= arena_bytes, hip::Argument::Arena(at)),
            Argument::Weights(at) => (at <= self.weights.len(), hip::Argument::Weights(at)),
            Argument::Alarm => (true, hip::Argument::Alarm),
            Argument::Report(at) => (at < self.manifest.failures.len(), hip::Argument::Report(at)),
            Argument::Tiles { offset, sizes, strides, rows, window } => {
                let last_row =
                    sizes[1..].iter().zip(strides).try_fold(offset as u64, |at, axis| {
                        at.checked_add(axis.0.checked_sub(1)?.checked_mul(axis.1)?)
                    });
                let end = last_row.and_then(|at| at.checked_add(sizes[0]));
                let window = window.map(|(start, end, stride)| Sweep { start, end, stride });
                let tiles = Tiles { offset, sizes, strides, rows, window };
                (end.is_some_and(|end| end <= arena_bytes as u64), hip::Argument::Tiles(tiles))
            }
        };
        ensure!(inside, Damaged, "an argument lies outside the arena and the weights");
        Ok(argument)
    }
}
