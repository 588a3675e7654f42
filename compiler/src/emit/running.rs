//! The methods that run a model, which are the same on every target.
//!
//! Each target's `Model` supplies `__inputs(plan)` and `__run(plan, observer)`, which give the
//! addresses of the blocks of ports, and `__steps(plan)`, which describes the steps.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::block::element;
use super::ports::Ports;

/// How a method names the `Input` that it is called with.
pub(super) struct Typed {
    /// The method's generic parameters.
    pub generics: TokenStream,
    pub input: TokenStream,
    pub output: TokenStream,
    pub plan: TokenStream,
    pub sizes: TokenStream,
}

impl Typed {
    /// With one size the methods are not generic, which keeps their type errors clear.
    pub fn new(ports: &Ports) -> Self {
        let (generics, input, output, plan, sizes) = match ports.dimensions() {
            [] => (quote!(), quote!(Input), quote!(Output), quote!(0), quote!(&[])),
            _ => (
                quote!(<I: AnyInput>),
                quote!(I),
                quote!(I::Output),
                quote!(I::PLAN),
                quote!(I::SIZES),
            ),
        };
        Self { generics, input, output, plan, sizes }
    }

    /// Statements that put `input` into the block of inputs.
    pub fn load(&self, ports: &Ports) -> TokenStream {
        let Self { input, plan, .. } = self;
        let spread = self.spread(ports);
        quote! {
            let block = self.__inputs(#plan);
            unsafe { block.cast::<#input>().copy_from_nonoverlapping(input, 1) };
            #spread
        }
    }

    fn spread(&self, ports: &Ports) -> Option<TokenStream> {
        let Self { plan, sizes, .. } = self;
        ports
            .needs_tables()
            .then(|| quote!(unsafe { __INTERFACE.layouts[#plan].spread(block, #sizes) };))
    }
}

/// What the methods of one kind of model have in common.
pub(super) struct Running<'a> {
    pub ports: &'a Ports<'a>,
    /// The type of the error that `__run` returns.
    pub error: TokenStream,
    /// Whether `__run` can return one.
    pub fallible: bool,
}

impl Running<'_> {
    /// `run`, `run_with`, `run_observed` and, for open dimensions, `run_slices`.
    pub fn methods(&self) -> TokenStream {
        let typed = Typed::new(self.ports);
        let Typed { generics, input, plan, .. } = &typed;
        let (result, load) = (self.result(&typed), typed.load(self.ports));
        let (spread, finish) = (typed.spread(self.ports), self.finish(&typed, quote!(None)));
        let observed = self.finish(&typed, quote!(Some(&mut report)));
        let slices = (!self.ports.dimensions().is_empty()).then(|| self.run_slices());
        quote! {
            /// Runs the model once. It allocates nothing, and the answer lasts until the next run.
            pub fn run #generics(&mut self, input: &#input) -> #result {
                #load
                #finish
            }

            /// Runs the model on what `fill` writes, which saves a buffer and a copy.
            ///
            /// Each element starts as zero.
            pub fn run_with #generics(&mut self, fill: impl FnOnce(&mut #input)) -> #result {
                let block = self.__inputs(#plan);
                unsafe { block.cast::<#input>().write_bytes(0, 1) };
                fill(unsafe { &mut *block.cast() });
                #spread
                #finish
            }

            /// [`Self::run`], which calls `observer` on this thread after each step.
            pub fn run_observed #generics(
                &mut self,
                input: &#input,
                mut observer: impl FnMut(hw::machine::Observed),
            ) -> #result {
                let steps = self.__steps(#plan);
                let mut report = |at: usize| observer(hw::machine::Observed::new(at, steps[at]));
                #load
                #observed
            }

            #slices
        }
    }

    /// The type that a run returns.
    fn result(&self, Typed { output, .. }: &Typed) -> TokenStream {
        let error = &self.error;
        if self.fallible { quote!(Result<&#output, #error>) } else { quote!(&#output) }
    }

    /// Statements that run a plan whose inputs are in place, and give the result.
    fn finish(&self, Typed { plan, sizes, .. }: &Typed, observer: TokenStream) -> TokenStream {
        let is_padded = self.ports.dimensions().iter().any(|x| x.padded_from.is_some());
        let gather =
            is_padded.then(|| quote!(unsafe { __INTERFACE.layouts[#plan].gather(block, #sizes) };));
        let (run, outputs) =
            (quote!(self.__run(#plan, #observer)), quote!(unsafe { &*block.cast() }));
        match self.fallible {
            true => quote!(let block = unsafe { #run }?; #gather Ok(#outputs)),
            false => quote! {
                let Ok(block) = (unsafe { #run }) else { ::core::unreachable!() };
                #gather
                #outputs
            },
        }
    }

    fn run_slices(&self) -> TokenStream {
        let (inputs, outputs) = (&self.ports.inputs.fields, &self.ports.outputs.fields);
        let (error, dimensions) = (&self.error, self.ports.dimensions());
        let order: Vec<String> = dimensions.iter().map(|x| format!("`{}`", x.name)).collect();
        let order =
            format!("`sizes` holds {}. Each slice is in row-major order.", order.join(", then "));
        let count = dimensions.len();
        let reserved = ["sizes", "plan", "layout", "block"];
        let names =
            inputs.iter().map(|field| match reserved.iter().any(|name| field.name == name) {
                true => format_ident!("{}_", field.name),
                false => field.name.clone(),
            });
        let names: Vec<_> = names.collect();
        let (taken, positions) = (inputs.iter().map(|field| element(field.dtype)), 0..inputs.len());
        let (given, results) = (outputs.iter().map(|field| element(field.dtype)), 0..outputs.len());
        quote! {
            /// Runs the model at sizes that are known only now, and gives a slice for each output.
            ///
            #[doc = #order]
            #[allow(unused_parens)]
            pub fn run_slices(
                &mut self,
                sizes: [usize; #count],
                #(#names: &[#taken]),*
            ) -> Result<(#(&[#given]),*), #error> {
                let plan = __INTERFACE.plan(&sizes)?;
                let (layout, block) = (&__INTERFACE.layouts[plan], self.__inputs(plan));
                unsafe {
                    #(layout.write(block, &sizes, #positions, #names)?;)*
                    layout.spread(block, &sizes);
                    let block = self.__run(plan, None)?;
                    layout.gather(block, &sizes);
                    Ok((#(layout.read(block, &sizes, #results)),*))
                }
            }
        }
    }
}
