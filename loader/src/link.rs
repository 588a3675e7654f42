//! Finds the code of a program for a processor.

use hardwire_kernels::cpu::{Function, Kernel};
use hardwire_kernels::targets::{Probe, Processor};
use hardwire_program::Program;

use crate::error::{Result, ensure, error};

/// The probe of a program's target, if this processor passes it, and the function of each kernel.
pub(crate) fn link(
    program: Program<'_>,
    kernels: &[Kernel],
) -> Result<(Probe, impl Iterator<Item = Function>)> {
    let (target, contents) = (program.target(), program.contents());
    ensure!(contents.custom_calls == 0, Damaged, "the plan calls a custom operator");
    let function = |&id: &usize| kernels.iter().find(|kernel| kernel.id == id)?.function;
    let functions = program.list(contents.kernels).iter().map(function);
    let suits =
        |it: &&Processor| (it.probe.is_present)() && functions.clone().all(|it| it.is_some());
    let processor = Processor::named(target).filter(suits).ok_or_else(|| {
        error!(
            WrongTarget,
            "the plan needs `{target}`, which this processor lacks; build it for another `--target`"
        )
    })?;
    Ok((processor.probe, functions.flatten()))
}
