//! The CPU executor: a fixed list of steps over one arena.

#[doc(hidden)]
pub mod machine;
#[cfg(feature = "std")]
pub mod pages;
#[cfg(feature = "std")]
mod pinning;
#[cfg(feature = "std")]
mod pool;
mod tiles;

use core::fmt;

use hardwire_kernels::cpu::{Context, InstructionSet, Kernel};
use hardwire_kernels::params::Table;
use hardwire_kernels::{Check, DType};
#[cfg(feature = "std")]
pub use pool::{Idle, Pool, PoolOptions};

use self::tiles::BorrowedTiles;
use crate::Cause;

/// One entry of a schedule. Flags are byte offsets in the arena, and jumps go to a step's index.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub enum Step<'a> {
    /// A kernel, its parameters, and the number of parts that its work is divided into.
    Kernel(Kernel, &'a [isize], usize),
    Label,
    Jump {
        to: usize,
    },
    JumpUnless {
        flag: usize,
        to: usize,
    },
    FailIf {
        flag: usize,
        failure: usize,
    },
    Check(&'a Check),
    /// A call of the user's own code.
    Custom {
        call: usize,
    },
}

/// The steps of one plan.
#[derive(Clone, Copy, Debug)]
pub struct Schedule<'a> {
    #[doc(hidden)]
    pub isa: InstructionSet,
    #[doc(hidden)]
    pub steps: &'a [Step<'a>],
}

/// What a run calls back, always on the thread that started it.
#[derive(Default)]
pub struct Hooks<'a> {
    /// Takes the index of each step once it has run.
    pub observer: Option<&'a mut dyn FnMut(usize)>,
    /// Runs the custom call with this index, and says whether it succeeded.
    pub custom: Option<&'a mut dyn FnMut(usize) -> bool>,
}

/// Why a run ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The plan's failure with this index.
    Failure(usize, Cause),
    /// The custom call with this index failed.
    Custom(usize),
}

/// The processor lacks the instructions that a model was compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unsupported {
    target: &'static str,
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the model was compiled for {}, which this processor lacks; \
             the target `portable` runs anywhere",
            self.target
        )
    }
}

impl core::error::Error for Unsupported {}

impl Schedule<'_> {
    /// Checks that this processor has the instructions that the kernels use.
    pub fn check(&self) -> Result<(), Unsupported> {
        if (self.isa.is_present)() { Ok(()) } else { Err(Unsupported { target: self.isa.name }) }
    }

    /// Runs every step on this thread. The bits are those that a pool gives.
    ///
    /// # Safety
    /// The compiler made the schedule, and [`Self::check`] has passed. `weights` are the plan's.
    /// `arena` has the plan's size, is initialised, and is not otherwise in use. Both are aligned
    /// to 64 bytes.
    pub unsafe fn run(
        &self,
        arena: *mut u8,
        weights: *const u8,
        hooks: Hooks<'_>,
    ) -> Result<(), Stop> {
        let in_turn = |kernel: Kernel, mut context: Context<'_>| {
            while context.part < context.parts {
                // SAFETY: the compiler verified the step against such an arena and weights.
                unsafe { kernel(&context) };
                context.part += 1;
            }
        };
        // SAFETY: the caller's promise.
        unsafe { self.execute(arena, weights, hooks, in_turn) }
    }

    /// Follows the steps, and has `launch` run all the parts of each kernel, from part 0.
    ///
    /// # Safety
    /// As for [`Self::run`].
    unsafe fn execute(
        &self,
        arena: *mut u8,
        weights: *const u8,
        mut hooks: Hooks<'_>,
        mut launch: impl FnMut(Kernel, Context<'_>),
    ) -> Result<(), Stop> {
        // SAFETY: the compiler verified that each flag lies in the arena.
        let holds = |flag: usize| unsafe { *arena.add(flag) != 0 };
        // SAFETY: the processor has the instructions.
        let mut tiles = unsafe { BorrowedTiles::new(&self.isa) };
        let mut index = 0;
        while index < self.steps.len() {
            let mut next = index + 1;
            match self.steps[index] {
                Step::Kernel(kernel, words, parts) => {
                    // SAFETY: the compiler took the words from this kernel's parameters.
                    let table = unsafe { Table::new(words) };
                    launch(kernel, Context { arena, weights, table, part: 0, parts });
                }
                Step::Jump { to } => next = to,
                Step::JumpUnless { flag, to } if !holds(flag) => next = to,
                Step::FailIf { flag, failure } if holds(flag) => {
                    return Err(Stop::Failure(failure, Cause::Loop));
                }
                Step::Check(check) => {
                    // SAFETY: the compiler verified that the elements lie in the arena.
                    match unsafe { check.offender(arena) } {
                        None => {}
                        Some(_) if check.dtype == DType::Bool => {
                            return Err(Stop::Failure(check.failure, Cause::Requirement));
                        }
                        Some(index) => {
                            return Err(Stop::Failure(check.failure, Cause::Index(index)));
                        }
                    }
                }
                Step::Custom { call } => {
                    let succeeded =
                        hooks.custom.as_mut().is_some_and(|custom| tiles.lend(|| custom(call)));
                    succeeded.then_some(()).ok_or(Stop::Custom(call))?;
                }
                Step::Label | Step::JumpUnless { .. } | Step::FailIf { .. } => {}
            }
            if let Some(observer) = &mut hooks.observer {
                tiles.lend(|| observer(index));
            }
            index = next;
        }
        Ok(())
    }
}
