//! What a generated CPU model holds: its arena, its threads, and the build that it chose.

use core::cell::Cell;

use super::{Hooks, Schedule, Stop};
use crate::{Error, ErrorKind, Zeroed};

/// A model as it was compiled for one instruction set.
#[derive(Debug)]
pub struct Build {
    /// The packed weights, aligned to 64 bytes.
    pub weights: &'static [u8],
    /// One for each set of sizes.
    pub plans: &'static [Plan],
    /// Where in the weights the states' first values are, or `None` if they are all zero.
    pub initial_state: Option<usize>,
}

/// One schedule.
#[derive(Debug)]
pub struct Plan {
    /// The steps.
    pub schedule: Schedule<'static>,
    /// The offset of the inputs in the arena.
    pub inputs: usize,
    /// The offset of the outputs.
    pub outputs: usize,
    /// The message of each way that a run can fail.
    pub failures: &'static [&'static str],
    /// The user's operators.
    pub custom: &'static [CustomCall],
}

/// Calls one custom operator on its tensors in an arena.
pub type CustomCall = unsafe fn(*mut u8) -> Result<(), Error>;

/// All that the compiler decided about a model.
#[derive(Debug)]
pub struct Program {
    /// The fastest first.
    pub builds: &'static [Build],
    /// The size of the states, which start the arena.
    pub state_bytes: usize,
    /// The threads that the steps are divided between.
    pub threads: usize,
    /// The message for a processor that can run none of the builds.
    pub unsupported: &'static str,
}

/// One step of a schedule, as `run_observed` reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Observed {
    /// Its place in the schedule.
    pub index: usize,
    /// The layer that it runs.
    pub name: &'static str,
    /// The kernel's name.
    pub kernel: &'static str,
    /// The kernel's settings.
    pub config: &'static str,
}

impl Observed {
    #[doc(hidden)]
    pub fn new(index: usize, [name, kernel, config]: [&'static str; 3]) -> Self {
        Self { index, name, kernel, config }
    }
}

/// Who runs the parts of each step.
pub trait Threads: Zeroed {
    /// No thread has been started.
    const NONE: Self;

    /// Starts the threads, unless they are running.
    fn start(&mut self, count: usize) -> Result<(), Error>;

    /// # Safety
    /// As for [`Schedule::run`].
    unsafe fn run(
        &mut self,
        schedule: &Schedule<'_>,
        arena: *mut u8,
        weights: *const u8,
        hooks: Hooks<'_>,
    ) -> Result<(), Stop> {
        // SAFETY: the caller's promise.
        unsafe { schedule.run(arena, weights, hooks) }
    }
}

/// The calling thread does everything.
#[derive(Debug)]
pub struct Alone;

// SAFETY: it has no bytes.
unsafe impl Zeroed for Alone {}

impl Threads for Alone {
    const NONE: Self = Self;

    fn start(&mut self, _: usize) -> Result<(), Error> {
        Ok(())
    }
}

/// A model's memory. Every method must be given the same [`Program`], as the compiler made it.
#[repr(C, align(64))]
pub struct Machine<const BYTES: usize, T> {
    arena: [u8; BYTES],
    /// One more than the index of the build in use, or zero before the start.
    build: u8,
    /// The threads.
    pub threads: T,
}

// SAFETY: zeros are what `new` gives.
unsafe impl<const BYTES: usize, T: Threads> Zeroed for Machine<BYTES, T> {}

impl<const BYTES: usize, T: Threads> Machine<BYTES, T> {
    /// A machine that has not started.
    pub const NEW: Self = Self { arena: [0; BYTES], build: 0, threads: T::NONE };

    /// Chooses the fastest build that this processor has, starts the threads and sets the states.
    pub fn start(&mut self, program: &Program) -> Result<(), Error> {
        let build =
            program.choose().ok_or(Error::new(ErrorKind::Unsupported, program.unsupported))?;
        self.threads.start(program.threads)?;
        self.build = build as u8 + 1;
        self.reset(program);
        Ok(())
    }

    /// The index of the build in use. It starts a machine that was made in a constant.
    #[inline]
    pub fn build(&mut self, program: &Program) -> usize {
        if self.build == 0
            && let Err(error) = self.start(program)
        {
            refuse(&error);
        }
        usize::from(self.build - 1)
    }

    /// The name of the instruction set that is in use, or that will be.
    pub fn target(&self, program: &Program) -> &'static str {
        program.builds[program.choose().unwrap_or_default()].plans[0].schedule.isa.name
    }

    /// Moves the weights in use, and the arena, to huge pages.
    #[cfg(feature = "std")]
    pub fn use_huge_pages(&mut self, program: &Program) -> Result<(), Error> {
        let weights = program.builds[self.build(program)].weights;
        let failed = Error::new(ErrorKind::HugePages, "cannot use huge pages: ");
        // SAFETY: nothing writes the weights, and they are not part of an allocation.
        let moved = unsafe { super::pages::move_to_huge(weights) };
        moved
            .and_then(|()| super::pages::prefer_huge(self.arena.as_ptr_range()))
            .map_err(|error| failed.with(&error))
    }

    /// Gives the states their first values.
    pub fn reset(&mut self, program: &Program) {
        let build = &program.builds[usize::from(self.build.saturating_sub(1))];
        let states = &mut self.arena[..program.state_bytes];
        match build.initial_state {
            Some(offset) => states.copy_from_slice(&build.weights[offset..][..states.len()]),
            None => states.fill(0),
        }
    }

    /// Where a plan's inputs go.
    #[inline]
    pub fn inputs(&mut self, program: &Program, plan: usize) -> *mut u8 {
        let offset = program.builds[self.build(program)].plans[plan].inputs;
        self.arena.as_mut_ptr().wrapping_add(offset)
    }

    /// Runs a plan, and gives its outputs.
    ///
    /// # Safety
    /// The program is the one whose arena has `BYTES`, and the plan's inputs are in place.
    pub unsafe fn run(
        &mut self,
        program: &Program,
        plan: usize,
        observer: Option<&mut dyn FnMut(usize)>,
    ) -> Result<*mut u8, Error> {
        let build = &program.builds[self.build(program)];
        let (plan, arena) = (&build.plans[plan], self.arena.as_mut_ptr());
        let failure = Cell::new(None);
        // SAFETY: the call was generated for this plan's arena.
        let mut custom = |call: usize| match unsafe { plan.custom[call](arena) } {
            Ok(()) => true,
            Err(error) => {
                failure.set(Some(error));
                false
            }
        };
        let observer = observer.map(|observer| observer as _);
        let hooks = Hooks { observer, custom: Some(&mut custom) };
        // SAFETY: `start` checked the processor, and the arena and the weights are the plan's.
        match unsafe { self.threads.run(&plan.schedule, arena, build.weights.as_ptr(), hooks) } {
            Ok(()) => Ok(arena.wrapping_add(plan.outputs)),
            Err(Stop::Failure(at, cause)) => Err(Error::failure(plan.failures[at], cause)),
            Err(Stop::Custom(_)) => {
                Err(failure.take().unwrap_or(Error::new(ErrorKind::Custom, "")))
            }
        }
    }
}

impl Program {
    fn choose(&self) -> Option<usize> {
        self.builds.iter().position(|build| build.plans[0].schedule.check().is_ok())
    }
}

/// Firmware is spared the code that formats a message.
#[cold]
fn refuse(error: &Error) -> ! {
    if cfg!(feature = "std") { panic!("{error}") } else { panic!("the model cannot start") }
}

#[cfg(feature = "std")]
pub use pooled::Pooled;

#[cfg(feature = "std")]
mod pooled {
    use std::boxed::Box;

    use super::{Error, ErrorKind, Hooks, Schedule, Stop, Threads, Zeroed};
    use crate::cpu::{Pool, PoolOptions};

    /// A pool shares the work with the calling thread.
    #[derive(Debug)]
    #[repr(transparent)]
    pub struct Pooled(Option<Box<Pool>>);

    // SAFETY: zero bytes are `None` of an optional box.
    unsafe impl Zeroed for Pooled {}

    impl Pooled {
        /// Starts the threads, in place of any that are running.
        pub fn start_with(&mut self, count: usize, options: PoolOptions<'_>) -> Result<(), Error> {
            let failed = Error::new(ErrorKind::Threads, "cannot start the model's threads: ");
            let pool = Pool::with_options(count, options).map_err(|error| failed.with(&error))?;
            self.0 = Some(Box::new(pool));
            Ok(())
        }
    }

    impl Threads for Pooled {
        const NONE: Self = Self(None);

        fn start(&mut self, count: usize) -> Result<(), Error> {
            if self.0.is_some() { Ok(()) } else { self.start_with(count, PoolOptions::default()) }
        }

        unsafe fn run(
            &mut self,
            schedule: &Schedule<'_>,
            arena: *mut u8,
            weights: *const u8,
            hooks: Hooks<'_>,
        ) -> Result<(), Stop> {
            let pool = self.0.as_mut().expect("a machine starts before it runs");
            // SAFETY: the caller's promise.
            unsafe { pool.run(schedule, arena, weights, hooks) }
        }
    }
}
