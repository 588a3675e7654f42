//! The `Model` that runs on a processor.

use hardwire_program::Step;
use proc_macro2::TokenStream;
use quote::quote;

use super::ports::Ports;
use super::{Model, blob, custom, firmware, program, running, summary};
use crate::Compiled;
use crate::graph::entries::Entry;

pub(super) fn model(
    model: &Model,
    entries: &[Ports],
    name: TokenStream,
) -> syn::Result<TokenStream> {
    let (builds, threads) = (builds(model)?, model.declared.options.threads);
    let arena_bytes = model.cpus.iter().map(Compiled::arena_bytes).max();
    let team = if threads > 1 { quote!(hw::cpu::Pooled) } else { quote!(hw::cpu::Alone) };
    let is_fallible = |ports: &Ports| model.cpus.iter().any(|build| can_fail(build, ports.entry));
    let methods = running::methods(entries, quote!(hw::Error), is_fallible);
    let (root, boxed) = (&model.platform.root, boxed(threads));
    let (schedule, title) =
        (summary::schedules(model, &model.cpus[0]), model.declared.name.as_str());
    let (engine, machine) = match (&model.cpus[..], &model.gpus[..]) {
        ([only], []) if only.is_direct() => {
            (quote!(Direct), quote!(hw::cpu::Direct(self.0.machine(&__CPUS))))
        }
        _ => (quote!(Machine), quote!(self.0.machine(&__CPUS))),
    };
    Ok(quote! {
        #builds

        /// The network with its memory, which is inline. The weights are shared by all instances.
        ///
        #[doc = #schedule]
        #[repr(transparent)]
        pub struct #name(hw::cpu::Inline<#arena_bytes, #team>);

        unsafe impl hw::Zeroed for #name {}

        impl #name {
            /// A model for a `static`, or a small one for the stack.
            ///
            /// Its first run checks the processor and starts any threads, and panics if it cannot.
            pub const fn new() -> Self {
                Self(hw::cpu::Inline::new())
            }

            #root::__if_std! { #boxed }
            #methods

            /// Gives the states their first values.
            pub fn reset(&mut self) {
                _ = self.__engine().reset();
            }

            /// The name of the instruction set that it uses on this processor.
            pub fn target(&self) -> &'static str {
                __CPUS.target()
            }

            fn __start(&mut self) -> Result<(), hw::Error> {
                self.0.start(&__CPUS)
            }

            #[inline]
            fn __engine(&mut self) -> hw::cpu::#engine<'_> {
                #machine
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

fn can_fail(build: &Compiled, entry: &Entry) -> bool {
    let program = build.program();
    let is_fallible = |step: &Step| matches!(*step, Step::Custom { call } if build.code.custom_calls[call].op.fallible);
    program.schedules()[entry.graphs.clone()].iter().any(|schedule| {
        !schedule.failures.is_empty() || program.list(schedule.steps).iter().any(is_fallible)
    })
}

fn boxed(threads: usize) -> TokenStream {
    let with_pool = (threads > 1).then(|| {
        quote! {
            /// [`Self::try_boxed`], with a choice of where the threads run and how they wait.
            pub fn try_boxed_with(options: hw::PoolOptions<'_>) -> Result<hw::Box<Self>, hw::Error> {
                let mut model = hw::try_zeroed_box::<Self>()?;
                model.0.threads.start_with(#threads, options)?;
                model.0.start(&__CPUS).map(|()| model)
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
            model.0.start(&__CPUS).map(|()| model)
        }

        #with_pool

        /// Copies the weights to huge pages, which speeds up a model that outgrows the caches.
        ///
        /// Every instance in the process then uses the copy, so one call is enough. It needs
        /// Linux's transparent huge pages; after an error, the model works as before.
        pub fn use_huge_pages(&mut self) -> Result<(), hw::Error> {
            self.0.machine(&__CPUS).use_huge_pages(true)
        }
    }
}

fn builds(model: &Model) -> syn::Result<TokenStream> {
    let (mut items, mut builds) = (TokenStream::new(), Vec::new());
    for build in &model.cpus {
        let weights = blob::weights(model, build)?;
        items.extend(weights.items);
        let own = build.code.custom_calls.iter().filter(|call| call.native.is_none());
        let calls = own.map(|call| custom::on_cpu(model, call)).collect::<syn::Result<_>>()?;
        builds.push(linked(build, &weights.bytes, calls));
    }
    let targets: Vec<String> = model.cpus.iter().map(|build| build.target.to_string()).collect();
    let unsupported = format!(
        "`{}` was compiled for {}, which this processor lacks; add \"portable\" to its `target`",
        model.declared.name,
        targets.join(" or "),
    );
    Ok(quote! {
        #items
        static __CPUS: hw::cpu::Builds = hw::cpu::Builds { all: &[#(#builds),*], unsupported: #unsupported };
    })
}

/// A constant expression for a `Build`, from those for its weights and the user's custom calls.
pub(super) fn linked(
    build: &Compiled,
    weights: &TokenStream,
    calls: Vec<TokenStream>,
) -> TokenStream {
    let (program, routines) =
        (program::with_weights(build, weights), firmware::routines(build, weights));
    let (target, kernels) =
        (build.target.name(), build.program().list(build.program().contents().kernels));
    let (mut calls, direct) = (calls.into_iter(), build.is_direct().then(|| quote!(.direct(step))));
    let all = build.code.custom_calls.iter().enumerate().filter(|_| direct.is_none());
    let calls = all.map(|(at, call)| match call.native {
        Some(_) => Some(quote!(|arena| Ok(unsafe { step(arena, #at) }))),
        None => calls.next(),
    });
    quote!(unsafe {
        #routines
        const PROBE: hw::Probe = hw::Processor::named(#target).unwrap().probe;
        const KERNELS: &[hw::Function] = &[#(hw::Kernel::find(#kernels).unwrap().function.unwrap()),*];
        const CUSTOM: &[hw::cpu::CustomCall] = &[#(#calls),*];
        hw::cpu::Build::new(#program, PROBE, KERNELS, CUSTOM) #direct
    })
}
