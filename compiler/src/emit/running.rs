//! The methods that run a model, which are the same on every target.
//!
//! Each target's `Model` supplies `__engine()`, and `__start()` to check that it can.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::block::element;
use super::methods::Methods;
use super::ports::Ports;
use crate::DType;

/// How a method names the `Input` that it is called with.
pub(super) struct Typed {
    /// The method's generic parameter, with its bound, if it has one.
    pub parameter: TokenStream,
    /// The same between angle brackets.
    pub generics: TokenStream,
    pub input: TokenStream,
    pub output: TokenStream,
    /// Statements that name the `engine`, its `plan` for the input and, if it has any use, its `layout`.
    pub start: TokenStream,
    /// One that moves the input from the start of the block to its ports.
    unpack: Option<TokenStream>,
    /// An expression for the layout.
    layout: TokenStream,
}

impl Typed {
    /// With one size the methods are not generic, which keeps their type errors clear.
    pub fn new(ports: &Ports) -> Self {
        let unpack = ports.needs_layout().then(|| quote!(layout.unpack(engine.inputs(plan));));
        let (entry, first) = (ports.index, ports.entry.graphs.start);
        let (parameter, input, output, choice) = match ports.dimensions() {
            [] => {
                let layout = unpack
                    .as_ref()
                    .map(|_| quote!(let layout = hw::Layout::of(engine.program(), #first);));
                let [input, output] = [quote!(Input), quote!(Output)].map(|name| ports.path(name));
                (quote!(), input, output, quote!(let plan = #first; #layout))
            }
            _ => {
                let choice = quote! {
                    let Ok(layout) = hw::Layout::choose(engine.program(), #entry, I::SIZES) else { ::core::unreachable!() };
                    let plan = layout.index();
                };
                let bound = ports.path(quote!(AnyInput));
                (quote!(I: #bound), quote!(I), quote!(I::Output), choice)
            }
        };
        let start = quote!(#[allow(unused_mut)] let mut engine = self.__engine(); #choice);
        let generics = if parameter.is_empty() { quote!() } else { quote!(<#parameter>) };
        let layout = match unpack {
            Some(_) => quote!(layout),
            None => quote!(hw::Layout::of(engine.program(), plan)),
        };
        Self { parameter, generics, input, output, start, unpack, layout }
    }

    /// Statements that put `input` into the block of inputs.
    pub fn load(&self) -> TokenStream {
        let Self { input, unpack, .. } = self;
        quote! {
            unsafe { engine.inputs(plan).as_mut_ptr().cast::<#input>().copy_from_nonoverlapping(input, 1) };
            #unpack
        }
    }

    /// The same for a model that may be on a GPU, which can take `input` from where it is.
    pub fn send(&self) -> TokenStream {
        let (load, Self { input, layout, .. }) = (self.load(), self);
        quote! {
            let (whole, bytes) = (#layout, ::core::mem::size_of::<#input>());
            let bytes = ::core::ptr::slice_from_raw_parts(::core::ptr::from_ref(input).cast(), bytes);
            if !unsafe { engine.send(&whole, 0, bytes) }? { #load }
        }
    }
}

/// The methods of each entry, and `self_test` where it applies. `error` is the type of the engine's
/// error, and `can_fail` says whether an entry can return one.
pub(super) fn methods(
    entries: &[Ports],
    error: TokenStream,
    can_fail: impl Fn(&Ports) -> bool,
) -> TokenStream {
    let running =
        |ports| Running { ports, error: error.clone(), fallible: can_fail(ports), sends: false };
    with_self_test(entries, entries.iter().map(|ports| running(ports).methods()))
}

/// The same for a model that may be on a GPU.
pub(super) fn gpu_methods(entries: &[Ports]) -> TokenStream {
    with_self_test(entries, entries.iter().map(|ports| Running::on_gpu(ports).methods()))
}

fn with_self_test(entries: &[Ports], methods: impl Iterator<Item = TokenStream>) -> TokenStream {
    let self_test = entries[0].model.declared.options.self_test.then(|| {
        quote! {
            /// Checks the weights against their checksum, runs a seeded input, and compares the
            /// answer with the one that was worked out in the build. It leaves the states reset.
            pub fn self_test(&mut self) -> Result<(), hw::SelfTestError> {
                self.__start().map_err(|_| hw::SelfTestError::Run)?;
                self.__engine().self_test()
            }
        }
    });
    quote!(#(#methods)* #self_test)
}

/// An entry's `run_in_place`, on a GPU.
pub(super) fn in_place(ports: &Ports) -> TokenStream {
    Running::on_gpu(ports).run_in_place()
}

/// What the methods of one entry have in common.
struct Running<'a> {
    ports: &'a Ports<'a>,
    /// The type of the engine's error.
    error: TokenStream,
    /// Whether a run can return one.
    fallible: bool,
    /// Whether the engine may take inputs from where they are.
    sends: bool,
}

impl<'a> Running<'a> {
    fn on_gpu(ports: &'a Ports<'a>) -> Self {
        Self { ports, error: quote!(hw::gpu::Error), fallible: true, sends: true }
    }

    /// `run`, `run_with`, `run_observed` and, where it applies, `run_slices`.
    fn methods(&self) -> TokenStream {
        let typed = Typed::new(self.ports);
        let Typed { generics, input, output, start, unpack, .. } = &typed;
        let (error, load) = (&self.error, typed.load());
        let give = if self.sends { typed.send() } else { typed.load() };
        let result =
            if self.fallible { quote!(Result<&#output, #error>) } else { quote!(&#output) };
        let (finish, observed) =
            (self.finish(quote!(None)), self.finish(quote!(Some(&mut report))));
        let slices = (!self.ports.dimensions().is_empty()).then(|| self.run_slices());
        let Methods { run, with, observed: run_observed, .. } = &self.ports.methods;
        let (docs, subject) =
            (&self.ports.docs, self.ports.module.map_or("the model", |_| "this entry"));
        let once = format!(
            "Runs {subject} once. It allocates nothing, and the answer lasts until the next run."
        );
        let filled =
            format!("[`Self::{run}`] on what `fill` writes, which saves a buffer and a copy.");
        let watched =
            format!("[`Self::{run}`], which calls `observer` on this thread after each step.");
        let takes_nothing = self.ports.module.is_some() && self.ports.inputs.fields.is_empty();
        let (parameter, nothing) = match takes_nothing {
            true => (quote!(), quote!(let input = &#input::zeros();)),
            false => (quote!(input: &#input), quote!()),
        };
        quote! {
            #(#docs)*
            ///
            #[doc = #once]
            pub fn #run #generics(&mut self, #parameter) -> #result {
                #nothing
                #start
                #give
                #finish
            }

            #[doc = #filled]
            ///
            /// Each element starts as zero.
            pub fn #with #generics(&mut self, fill: impl FnOnce(&mut #input)) -> #result {
                #start
                let block = engine.inputs(plan);
                block.fill(0);
                fill(unsafe { &mut *block.as_mut_ptr().cast() });
                #unpack
                #finish
            }

            #[doc = #watched]
            pub fn #run_observed #generics(
                &mut self,
                input: &#input,
                mut observer: impl FnMut(hw::Observed),
            ) -> #result {
                #start
                let steps = __steps(engine.program().target(), plan);
                let mut report = |at: usize| observer(hw::Observed::new(at, steps[at]));
                #load
                #observed
            }

            #slices
        }
    }

    /// `run_with` for a GPU, whose block of inputs never holds anything else.
    fn run_in_place(&self) -> TokenStream {
        let Typed { generics, input, output, start, unpack, .. } = Typed::new(self.ports);
        let (Methods { with, in_place, .. }, error) = (&self.ports.methods, &self.error);
        let docs = format!("[`Self::{with}`] without its zeros: `fill` must write every element.");
        // Another entry or size may have left bytes that are no `bool`.
        let has_flags = self.ports.inputs.fields.iter().any(|field| field.dtype == DType::Bool);
        let (clear, finish) =
            (has_flags.then(|| quote!(block.fill(0);)), self.finish(quote!(None)));
        quote! {
            #[doc = #docs]
            ///
            /// It writes the memory that the GPU reads, so the host copies nothing.
            pub fn #in_place #generics(
                &mut self,
                fill: impl FnOnce(&mut #input),
            ) -> Result<&#output, #error> {
                #start
                let block = engine.inputs(plan);
                #clear
                fill(unsafe { &mut *block.as_mut_ptr().cast() });
                #unpack
                #finish
            }
        }
    }

    /// Statements that run a plan whose inputs are in place, and give the result.
    fn finish(&self, observer: TokenStream) -> TokenStream {
        let (run, pack) = match self.ports.is_padded() {
            true => {
                (quote!(engine.run(&layout, #observer)), quote!(layout.pack(engine.outputs(plan));))
            }
            false => (quote!(engine.execute(plan, #observer)), quote!()),
        };
        let outputs = quote!(unsafe { &*engine.outputs(plan).as_ptr().cast() });
        match self.fallible {
            true => quote!(#run?; #pack Ok(#outputs)),
            false => quote!(let Ok(()) = #run else { ::core::unreachable!() }; #pack #outputs),
        }
    }

    fn run_slices(&self) -> TokenStream {
        let (inputs, outputs) = (&self.ports.inputs.fields, &self.ports.outputs.fields);
        let (error, dimensions) = (&self.error, self.ports.dimensions());
        let order: Vec<String> = dimensions.iter().map(|x| format!("`{}`", x.name)).collect();
        let order =
            format!("`sizes` holds {}. Each slice is in row-major order.", order.join(", then "));
        let (count, entry, name) = (dimensions.len(), self.ports.index, &self.ports.methods.slices);
        let reserved = ["sizes", "plan", "layout", "engine", "block"];
        let names =
            inputs.iter().map(|field| match reserved.iter().any(|name| field.name == name) {
                true => format_ident!("{}_", field.name),
                false => field.name.clone(),
            });
        let names: Vec<_> = names.collect();
        let (taken, positions) = (inputs.iter().map(|field| element(field.dtype)), 0..inputs.len());
        let (given, results) = (outputs.iter().map(|field| element(field.dtype)), 0..outputs.len());
        quote! {
            /// Runs at sizes that are known only now, and gives a slice for each output.
            ///
            #[doc = #order]
            #[allow(unused_parens)]
            pub fn #name(
                &mut self,
                sizes: [usize; #count],
                #(#names: &[#taken]),*
            ) -> Result<(#(&[#given]),*), #error> {
                #[allow(unused_mut)]
                let mut engine = self.__engine();
                let layout = hw::Layout::choose(engine.program(), #entry, &sizes)?;
                #(engine.write(&layout, #positions, hw::as_bytes(#names))?;)*
                engine.run(&layout, None)?;
                let block = engine.outputs(layout.index());
                Ok((#(unsafe { hw::from_bytes(layout.read(block, #results)) }),*))
            }
        }
    }
}
