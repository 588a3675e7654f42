//! CPU steps in a saved plan.

use hardwire_kernels::Check;
use hardwire_loader::format::Step;
use hardwire_loader::internal::{self as loader, kernels, save_kernel_step};

use super::code::{Action, Code, KernelName};
use crate::{Error, Isa, Result};

pub(crate) fn save(code: &Code) -> Result<Vec<Step>> {
    let save = |action: &Action| {
        Ok(match *action {
            Action::Kernel { ref kernel, ref words, parts } => {
                save_kernel_step(kernel.module, &kernel.name, words, parts)
                    .map_err(crate::saved::plain)?
            }
            Action::Label => Step::Label,
            Action::Jump { to } => Step::Jump { to },
            Action::JumpUnless { flag, to } => Step::JumpUnless { flag, to },
            Action::FailIf { flag, failure } => Step::FailIf { flag, failure },
            Action::Check(Check { start, dtype, count, range, failure }) => {
                Step::Check { start, dtype: dtype.name().into(), count, range, failure }
            }
            Action::Custom { call } => {
                let name = &code.custom_calls[call].op.name;
                let error = Error::new(format!("the custom operator `{name}` cannot be saved"));
                return Err(error.with_help("it runs only in the program that declares it"));
            }
        })
    };
    code.actions.iter().map(save).collect()
}

pub(crate) fn restore(isa: Isa, actions: &[loader::Action]) -> Code {
    let restore = |action: &loader::Action| match *action {
        loader::Action::Call { ref module, ref kernel, parts, ref words } => {
            // The name of a module for another architecture is kept for the life of the process.
            let known = kernels::kernel_names().map(|it| it.0).find(|known| known == module);
            let module = known.unwrap_or_else(|| module.clone().leak());
            let kernel = KernelName { module, name: kernel.clone() };
            Action::Kernel { kernel, words: words.clone(), parts }
        }
        loader::Action::Check(check) => Action::Check(check),
        loader::Action::Label => Action::Label,
        loader::Action::Jump { to } => Action::Jump { to },
        loader::Action::JumpUnless { flag, to } => Action::JumpUnless { flag, to },
        loader::Action::FailIf { flag, failure } => Action::FailIf { flag, failure },
    };
    let mut code = Code::new(isa);
    code.actions = actions.iter().map(restore).collect();
    code
}
