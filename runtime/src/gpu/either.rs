//! A program on whichever device it was loaded on.

use hardwire_program::Program;

use super::{Error, Network};
use crate::cpu::Machine;
use crate::{Engine, Layout, Observer};

/// The engine of a processor or of a GPU.
#[expect(missing_docs, reason = "each is a device")]
pub enum Either<'a> {
    Cpu(Machine<'a>),
    Gpu(&'a mut Network),
}

macro_rules! on_both {
    ($either:expr, $engine:ident => $call:expr) => {
        match $either {
            Either::Cpu($engine) => $call,
            Either::Gpu($engine) => $call,
        }
    };
}

impl Engine for Either<'_> {
    type Error = Error;

    fn program(&self) -> Program<'static> {
        on_both!(self, engine => engine.program())
    }

    fn inputs(&mut self, schedule: usize) -> &mut [u8] {
        on_both!(self, engine => engine.inputs(schedule))
    }

    fn outputs(&mut self, schedule: usize) -> &mut [u8] {
        on_both!(self, engine => engine.outputs(schedule))
    }

    fn execute(&mut self, schedule: usize, observer: Observer<'_>) -> Result<(), Error> {
        on_both!(self, engine => engine.execute(schedule, observer)?);
        Ok(())
    }

    unsafe fn send(
        &mut self,
        layout: &Layout<'_>,
        offset: usize,
        bytes: *const [u8],
    ) -> Result<bool, Error> {
        // SAFETY: the contract is the same.
        Ok(on_both!(self, engine => unsafe { engine.send(layout, offset, bytes) }?))
    }

    fn reset(&mut self) -> Result<(), Error> {
        on_both!(self, engine => engine.reset()?);
        Ok(())
    }
}
