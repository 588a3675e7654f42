//! The `Model` that runs on a processor.

use proc_macro2::TokenStream;
use quote::quote;

use super::ports::Ports;
use super::running::Running;
use super::{Model, blob, custom, optional, self_test, summary};
use crate::plan::{Code, Plan};
use crate::{Compiled, cpu};

pub(super) fn model(model: &Model, ports: &Ports, name: TokenStream) -> syn::Result<TokenStream> {
    let (program, threads) = (program(model)?, model.declared.options.threads);
    let arena_bytes = model.cpus.iter().map(Compiled::arena_bytes).max();
    let team = if threads > 1 { quote!(hw::machine::Pooled) } else { quote!(hw::machine::Alone) };
    let can_fail = |plan: &Plan| {
        !plan.failures.is_empty() || code(plan).custom_calls().iter().any(|call| call.op.fallible)
    };
    let fallible = model.cpus.iter().flat_map(|build| &build.plans).any(can_fail);
    let running = Running { ports, error: quote!(hw::Error), fallible };
    let (methods, steps) = (running.methods(), summary::steps(&model.cpus));
    let self_test = self_test::on_cpu(&model.cpus);
    let (root, boxed) = (&model.platform.root, boxed(threads));
    let (schedule, title) = (summary::schedule(&model.cpus[0]), model.declared.name.as_str());
    Ok(quote! {
        #program

        /// The network with its memory, which is inline. The weights are shared by all instances.
        ///
        #[doc = #schedule]
        #[repr(transparent)]
        pub struct #name(hw::machine::Machine<#arena_bytes, #team>);

        unsafe impl hw::Zeroed for #name {}

        impl #name {
            /// A model for a `static`, or a small one for the stack.
            ///
            /// Its first run checks the processor and starts any threads, and panics if it cannot.
            pub const fn new() -> Self {
                Self(hw::machine::Machine::NEW)
            }

            #root::__if_std! { #boxed }
            #methods
            #self_test

            /// Gives the states their first values.
            pub fn reset(&mut self) {
                self.0.reset(&__PROGRAM);
            }

            /// The name of the instruction set that it uses on this processor.
            pub fn target(&self) -> &'static str {
                self.0.target(&__PROGRAM)
            }

            fn __steps(&mut self, plan: usize) -> &'static [[&'static str; 3]] {
                (#steps)[self.0.build(&__PROGRAM)][plan]
            }

            #[inline]
            fn __inputs(&mut self, plan: usize) -> *mut u8 {
                self.0.inputs(&__PROGRAM, plan)
            }

            #[inline]
            unsafe fn __run(
                &mut self,
                plan: usize,
                observer: Option<&mut dyn FnMut(usize)>,
            ) -> Result<*mut u8, hw::Error> {
                unsafe { self.0.run(&__PROGRAM, plan, observer) }
            }
        }

        impl Default for #name {
            fn default() -> Self {
                Self::new()
            }
        }

        impl ::core::fmt::Debug for #name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                ::core::write!(f, "{} on {}", #title, self.target())
            }
        }
    })
}

fn boxed(threads: usize) -> TokenStream {
    let with_pool = (threads > 1).then(|| {
        quote! {
            /// [`Self::try_boxed`], with a choice of where the threads run and how they wait.
            pub fn try_boxed_with(options: hw::PoolOptions<'_>) -> Result<hw::Box<Self>, hw::Error> {
                let mut model = hw::try_zeroed_box::<Self>()?;
                model.0.threads.start_with(#threads, options)?;
                model.0.start(&__PROGRAM).map(|()| model)
            }
        }
    });
    quote! {
        /// A model that is made in place on the heap, with its threads started.
        ///
        /// # Panics
        /// Where [`Self::try_boxed`] gives an error.
        #[track_caller]
        pub fn boxed() -> hw::Box<Self> {
            match Self::try_boxed() {
                Ok(model) => model,
                Err(error) => ::core::panic!("{}", error),
            }
        }

        /// [`Self::boxed`], or an error if the processor lacks the instructions, memory runs
        /// out or a thread cannot start.
        pub fn try_boxed() -> Result<hw::Box<Self>, hw::Error> {
            let mut model = hw::try_zeroed_box::<Self>()?;
            model.0.start(&__PROGRAM).map(|()| model)
        }

        #with_pool

        /// Copies the weights to huge pages, which speeds up a model that outgrows the caches.
        ///
        /// Every instance in the process then uses the copy, so one call is enough. It needs
        /// Linux's transparent huge pages; after an error, the model works as before.
        pub fn use_huge_pages(&mut self) -> Result<(), hw::Error> {
            self.0.use_huge_pages(&__PROGRAM)
        }
    }
}

fn program(model: &Model) -> syn::Result<TokenStream> {
    let (mut items, mut builds) = (TokenStream::new(), Vec::new());
    for build in &model.cpus {
        let weights = blob::weights(model, build)?;
        items.extend(weights.items);
        let plans = build.plans.iter().map(|each| plan(model, each));
        let plans = plans.collect::<syn::Result<Vec<_>>>()?;
        let (weights, initial_state) = (weights.bytes, optional(build.plans[0].initial_state));
        builds.push(quote! {
            hw::machine::Build { weights: #weights, plans: &[#(#plans),*], initial_state: #initial_state }
        });
    }
    let (state_bytes, threads) =
        (model.cpus[0].plans[0].states.block.len(), model.declared.options.threads);
    let targets: Vec<String> = model.cpus.iter().map(|build| build.target.to_string()).collect();
    let unsupported = format!(
        "`{}` was compiled for {}, which this processor lacks; add \"portable\" to its `target`",
        model.declared.name,
        targets.join(" or "),
    );
    Ok(quote! {
        #items
        static __PROGRAM: hw::machine::Program = hw::machine::Program {
            builds: &[#(#builds),*],
            state_bytes: #state_bytes,
            threads: #threads,
            unsupported: #unsupported,
        };
    })
}

fn plan(model: &Model, plan: &Plan) -> syn::Result<TokenStream> {
    let root = &model.platform.root;
    let schedule = code(plan).tokens(&quote!(#root::__private));
    let calls = code(plan).custom_calls().iter().map(|call| custom::on_cpu(model, call));
    let calls = calls.collect::<syn::Result<Vec<_>>>()?;
    let (inputs, outputs, failures) =
        (plan.inputs.block.start, plan.outputs.block.start, &plan.failures);
    Ok(quote! {
        hw::machine::Plan {
            schedule: #schedule,
            inputs: #inputs,
            outputs: #outputs,
            failures: &[#(#failures),*],
            custom: &[#(#calls),*],
        }
    })
}

fn code(plan: &Plan) -> &cpu::Code {
    match &plan.code {
        Code::Cpu(code) => code,
        Code::Gpu(_) => unreachable!("the plan was compiled for a processor"),
    }
}
