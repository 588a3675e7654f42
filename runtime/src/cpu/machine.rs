//! Follows a program's steps on this processor.

use hardwire_kernels::DType;
use hardwire_kernels::cpu::{Context, Function};
use hardwire_kernels::targets::Probe;
use hardwire_kernels::words::Table;
use hardwire_program::{ALIGN, Program, Step};

use super::Threads;
use super::tiles::BorrowedTiles;
use crate::{Cause, Engine, Error, Observer};

/// Calls one custom operator on its tensors in an arena.
pub type CustomCall = unsafe fn(*mut u8) -> Result<(), Error>;

/// A program for a processor, linked to its code.
#[derive(Clone, Copy, Debug)]
pub struct Build {
    program: Program<'static>,
    probe: Probe,
    functions: &'static [Function],
    custom: &'static [CustomCall],
}

impl Build {
    /// # Safety
    /// `probe` is that of the program's target, and `functions` are those of its kernels, in order.
    /// Each custom call was generated for the step that names it. Whatever is not truly `'static`
    /// outlives every machine that runs the build, and every error that one returns.
    pub const unsafe fn new(
        program: Program<'static>,
        probe: Probe,
        functions: &'static [Function],
        custom: &'static [CustomCall],
    ) -> Self {
        Self { program, probe, functions, custom }
    }

    /// What it runs.
    #[inline]
    pub fn program(&self) -> Program<'static> {
        self.program
    }

    /// Whether this processor has the instructions that its kernels use.
    #[inline]
    pub fn is_supported(&self) -> bool {
        (self.probe.is_present)()
    }
}

/// A build with an arena and threads to run it on.
pub struct Machine<'a> {
    build: &'a Build,
    arena: &'a mut [u8],
    threads: &'a mut dyn Threads,
}

impl<'a> Machine<'a> {
    /// `None` if this processor lacks the instructions, or the arena is too short or misaligned.
    #[inline]
    pub fn new(
        build: &'a Build,
        arena: &'a mut [u8],
        threads: &'a mut dyn Threads,
    ) -> Option<Self> {
        let suits = arena.len() >= build.program.contents().arena_bytes
            && arena.as_ptr().addr().is_multiple_of(ALIGN);
        (suits && build.is_supported()).then_some(Self { build, arena, threads })
    }

    /// Moves the weights and the arena to huge pages. The weights stay writable unless they
    /// `are_constant`, since an allocator may want them back.
    #[cfg(feature = "std")]
    pub fn use_huge_pages(&mut self, are_constant: bool) -> Result<(), Error> {
        let failed = Error::new(crate::ErrorKind::HugePages, "cannot use huge pages: ");
        // SAFETY: no step writes the weights, as the verifier established, and they are only shared.
        let moved =
            unsafe { super::pages::move_to_huge(self.build.program.image().weights, are_constant) };
        moved
            .and_then(|()| super::pages::prefer_huge(self.arena.as_ptr_range()))
            .map_err(|error| failed.with(&error))
    }
}

impl Engine for Machine<'_> {
    type Error = Error;

    #[inline]
    fn program(&self) -> Program<'static> {
        self.build.program
    }

    #[inline]
    fn inputs(&mut self, schedule: usize) -> &mut [u8] {
        &mut self.arena[self.build.program.schedules()[schedule].inputs.range()]
    }

    #[inline]
    fn outputs(&mut self, schedule: usize) -> &mut [u8] {
        &mut self.arena[self.build.program.schedules()[schedule].outputs.range()]
    }

    fn execute(&mut self, schedule: usize, mut observer: Observer<'_>) -> Result<(), Error> {
        let &Build { program, ref probe, functions, custom } = self.build;
        let (schedule, arena) = (&program.schedules()[schedule], &mut *self.arena);
        let fail = |failure: usize, cause| {
            Err(Error::failure(program.text(program.list(schedule.failures)[failure]), cause))
        };
        // SAFETY: `new` found that the processor has the instructions.
        let mut tiles = unsafe { BorrowedTiles::new(probe) };
        let mut index = 0;
        while let Some(&step) = program.list(schedule.steps).get(index) {
            let mut next = index + 1;
            match step {
                // SAFETY: the verifier inspected these words and applied this kernel's rule, for these
                // weights and an arena of this size. `new` checked the arena and the processor.
                Step::Call { kernel, parts, parameters } => unsafe {
                    let (arena, weights) = (arena.as_mut_ptr(), program.image().weights.as_ptr());
                    let table = Table::new(program.list(parameters));
                    self.threads.share(
                        functions[kernel],
                        Context { arena, weights, table, part: 0, parts },
                    );
                },
                Step::Check { check } => {
                    let check = program.one(check);
                    match check.offender(arena) {
                        Some(_) if check.dtype.get() == DType::Bool => {
                            return fail(check.failure, Cause::Requirement);
                        }
                        Some(index) => return fail(check.failure, Cause::Index(index)),
                        None => {}
                    }
                }
                Step::Custom { call } => {
                    // SAFETY: `Build::new` was promised that the call is this step's, and so suits this arena.
                    tiles.lend(|| unsafe { custom[call](arena.as_mut_ptr()) })?
                }
                Step::Jump { to } => next = to,
                Step::JumpUnless { flag, to } if arena[flag] == 0 => next = to,
                Step::FailIf { flag, failure } if arena[flag] != 0 => {
                    return fail(failure, Cause::Loop);
                }
                // The verifier allows no launch in a program for a processor.
                Step::Label
                | Step::JumpUnless { .. }
                | Step::FailIf { .. }
                | Step::Launch { .. } => {}
            }
            if let Some(observer) = &mut observer {
                tiles.lend(|| observer(index));
            }
            index = next;
        }
        Ok(())
    }

    fn reset(&mut self) -> Result<(), Error> {
        let (contents, weights) =
            (self.build.program.contents(), self.build.program.image().weights);
        let states = &mut self.arena[..contents.state_bytes];
        match contents.initial_state.get() {
            Some(offset) => states.copy_from_slice(&weights[offset..][..states.len()]),
            None => states.fill(0),
        }
        Ok(())
    }
}
