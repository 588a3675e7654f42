//! The steps of a CPU plan, and the Rust that holds them in a binary.

use std::sync::Arc;

use hardwire_kernels::Check;
use proc_macro2::{Literal, TokenStream};
use quote::{format_ident, quote};

use crate::Isa;
use crate::ir::{Custom, TensorType};
use crate::memory::Placement;
use crate::schedule::{Operand, Task, View};

/// The steps, as the CPU executor takes them.
#[derive(Debug)]
pub struct Code {
    pub(super) isa: Isa,
    pub(super) actions: Vec<Action>,
    pub(super) custom_calls: Vec<CustomCall>,
}

/// One use of a custom operator. Each tensor is dense, at a byte offset in the arena.
#[derive(Clone, Debug)]
pub struct CustomCall {
    pub op: Arc<Custom>,
    pub inputs: Vec<(usize, TensorType)>,
    pub results: Vec<(usize, TensorType)>,
}

impl CustomCall {
    pub(crate) fn new(
        task: &Task,
        op: &Arc<Custom>,
        results: &[View],
        placement: &Placement,
    ) -> Self {
        let place = |view: &View| (placement.address(view), view.ty());
        let inputs = task.inputs.iter().filter_map(Operand::as_view).map(place).collect();
        Self { op: op.clone(), inputs, results: results.iter().map(place).collect() }
    }

    /// The refusal to run it anywhere but in the user's binary.
    #[cfg(feature = "run")]
    pub(crate) fn needs_its_program(&self) -> crate::Error {
        let name = &self.op.name;
        crate::Error::new(format!(
            "the custom operator `{name}` can run only in the program that declares it"
        ))
    }
}

/// A function in `hardwire_kernels::cpu`.
#[derive(Clone, Debug)]
pub(super) struct KernelName {
    pub module: &'static str,
    pub name: String,
}

/// The executor's `Step`, with its kernel by name.
#[derive(Debug)]
pub(super) enum Action {
    Kernel { kernel: KernelName, words: Vec<isize>, parts: usize },
    Label,
    Jump { to: usize },
    JumpUnless { flag: usize, to: usize },
    FailIf { flag: usize, failure: usize },
    Check(Check),
    Custom { call: usize },
}

impl Code {
    pub(super) fn new(isa: Isa) -> Self {
        Self { isa, actions: Vec::new(), custom_calls: Vec::new() }
    }

    /// The calls that the executor's `custom` hook is asked for, by index.
    pub fn custom_calls(&self) -> &[CustomCall] {
        &self.custom_calls
    }

    /// The size of the steps and their parameters. `portable` is taken to mean 32-bit words.
    pub(crate) fn table_bytes(&self) -> usize {
        const STEP_WORDS: usize = 5;
        let words = self.actions.iter().map(|action| match action {
            Action::Kernel { words, .. } => STEP_WORDS + words.len(),
            _ => STEP_WORDS,
        });
        words.sum::<usize>() * if self.isa == Isa::Portable { 4 } else { 8 }
    }

    /// A constant `Schedule<'static>`. The crates are `#root::kernels` and `#root::runtime`.
    pub fn tokens(&self, root: &TokenStream) -> TokenStream {
        let isa = format_ident!("{}", self.isa.name());
        let steps = self.actions.iter().map(|action| match action {
            Action::Kernel { kernel: KernelName { module, name }, words, parts } => {
                let (module, name) = (format_ident!("{module}"), format_ident!("{name}"));
                let words = words.iter().map(|&word| Literal::isize_unsuffixed(word));
                quote!(Step::Kernel(kernels::#module::#name, &[#(#words),*], #parts))
            }
            Action::Label => quote!(Step::Label),
            Action::Jump { to } => quote!(Step::Jump { to: #to }),
            Action::JumpUnless { flag, to } => quote!(Step::JumpUnless { flag: #flag, to: #to }),
            Action::FailIf { flag, failure } => {
                quote!(Step::FailIf { flag: #flag, failure: #failure })
            }
            Action::Check(Check { start, dtype, count, range: [least, most], failure }) => {
                let dtype = format_ident!("{}", format!("{dtype:?}"));
                quote!(Step::Check(&#root::kernels::Check {
                    start: #start,
                    dtype: #root::kernels::DType::#dtype,
                    count: #count,
                    range: [#least, #most],
                    failure: #failure,
                }))
            }
            Action::Custom { call } => quote!(Step::Custom { call: #call }),
        });
        quote!({
            use #root::kernels::cpu as kernels;
            use #root::runtime::cpu::Step;
            const STEPS: &[Step<'static>] = &[#(#steps),*];
            #root::runtime::cpu::Schedule { isa: kernels::#isa::ISA, steps: STEPS }
        })
    }
}
