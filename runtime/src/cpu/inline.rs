//! What a generated CPU model holds: its arena, its threads, and the build that it chose.

use super::{Build, Machine, Threads};
use crate::{Engine, Error, ErrorKind, Zeroed};

/// A model as it was compiled for each of its instruction sets.
#[derive(Debug)]
pub struct Builds {
    /// The fastest first.
    pub all: &'static [Build],
    /// The message for a processor that can run none of them.
    pub unsupported: &'static str,
}

impl Builds {
    fn choose(&self) -> Option<usize> {
        self.all.iter().position(Build::is_supported)
    }

    /// The name of the instruction set that this processor would use.
    pub fn target(&self) -> &'static str {
        self.all[self.choose().unwrap_or_default()].program().target()
    }
}

/// A model's memory.
#[repr(C, align(64))]
pub struct Inline<const BYTES: usize, T> {
    arena: [u8; BYTES],
    /// One more than the index of the build in use, or zero before the start.
    build: u8,
    /// The threads.
    pub threads: T,
}

// SAFETY: zeros are an arena that has not started, and threads.
unsafe impl<const BYTES: usize, T: Zeroed> Zeroed for Inline<BYTES, T> {}

impl<const BYTES: usize, T: Threads + Zeroed> Inline<BYTES, T> {
    /// One that has not started. Were it a constant, rustc would fill each arena as it compiled.
    #[inline(always)]
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        // SAFETY: the type is `Zeroed`.
        unsafe { core::mem::zeroed() }
    }

    /// Chooses the fastest build that this processor has, starts the threads and sets the states.
    pub fn start(&mut self, builds: &'static Builds) -> Result<(), Error> {
        let build =
            builds.choose().ok_or(Error::new(ErrorKind::Unsupported, builds.unsupported))?;
        self.threads.start(builds.all[build].program().contents().threads)?;
        self.build = build as u8 + 1;
        self.machine(builds).reset()
    }

    /// The machine that runs it. This starts a model that was made in a constant.
    #[inline]
    pub fn machine(&mut self, builds: &'static Builds) -> Machine<'_> {
        if self.build == 0
            && let Err(error) = self.start(builds)
        {
            refuse(&error);
        }
        let build = &builds.all[usize::from(self.build - 1)];
        let machine = Machine::new(build, &mut self.arena, &mut self.threads);
        machine.unwrap_or_else(|| refuse(&Error::new(ErrorKind::Unsupported, builds.unsupported)))
    }
}

/// Firmware is spared the code that formats a message.
#[cold]
fn refuse(error: &Error) -> ! {
    if cfg!(feature = "std") { panic!("{error}") } else { panic!("the model cannot start") }
}
