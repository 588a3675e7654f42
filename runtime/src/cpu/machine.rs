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
    /// If every step is machine code: what makes the custom call with an index.
    direct: Option<unsafe fn(*mut u8, usize)>,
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
        Self { program, probe, functions, custom, direct: None }
    }

    /// # Safety
    /// Every step is a custom call, and `call` makes the one with its index on an arena.
    pub const unsafe fn direct(self, call: unsafe fn(*mut u8, usize)) -> Self {
        Self { direct: Some(call), ..self }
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

impl Machine<'_> {
    /// Its frame is large, so a direct build must not have to make room for it.
    #[inline(never)]
    fn follow(&mut self, schedule: usize, mut observer: Observer<'_>) -> Result<(), Error> {
        let &Build { program, ref probe, functions, custom, .. } = self.build;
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
                        Context { arena, weights, table, part: 0, parts, claims: None },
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

    #[inline]
    fn call_directly(&mut self, schedule: usize, mut observer: Observer<'_>) {
        let &Build { program, direct, .. } = self.build;
        for (index, step) in program.list(program.schedules()[schedule].steps).iter().enumerate() {
            if let (&Step::Custom { call }, Some(direct)) = (step, direct) {
                // SAFETY: `Build::direct` was promised that this makes the step's call, and `new`
                // checked the arena.
                unsafe { direct(self.arena.as_mut_ptr(), call) };
            }
            if let Some(observer) = &mut observer {
                observer(index);
            }
        }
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

    #[inline]
    fn execute(&mut self, schedule: usize, observer: Observer<'_>) -> Result<(), Error> {
        if self.build.direct.is_none() {
            return self.follow(schedule, observer);
        }
        self.call_directly(schedule, observer);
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

/// The machine of a [`Build::direct`]. It links no other kind of step, and has no error to make
/// room for on the stack.
pub struct Direct<'a>(pub Machine<'a>);

impl Engine for Direct<'_> {
    type Error = Error;

    #[inline]
    fn program(&self) -> Program<'static> {
        self.0.program()
    }

    #[inline]
    fn inputs(&mut self, schedule: usize) -> &mut [u8] {
        self.0.inputs(schedule)
    }

    #[inline]
    fn outputs(&mut self, schedule: usize) -> &mut [u8] {
        self.0.outputs(schedule)
    }

    #[inline(always)]
    fn execute(&mut self, schedule: usize, observer: Observer<'_>) -> Result<(), Error> {
        self.0.call_directly(schedule, observer);
        Ok(())
    }

    #[inline]
    fn reset(&mut self) -> Result<(), Error> {
        self.0.reset()
    }
}
