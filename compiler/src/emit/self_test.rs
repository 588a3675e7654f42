//! The `self_test` method of a model that asks for one.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use crate::Compiled;
use crate::self_test::SelfTest;

/// The method of the model that runs on a processor.
pub(super) fn on_cpu(builds: &[Compiled]) -> Option<TokenStream> {
    let start = quote! {
        self.0.start(&__PROGRAM).map_err(|_| hw::SelfTestError::Run)?;
        let index = self.0.build(&__PROGRAM);
        let weights = __PROGRAM.builds[index].weights;
    };
    method(builds, start, quote!(self.reset();))
}

/// The method of the model that runs on a GPU.
pub(super) fn on_gpu(builds: &[Compiled]) -> Option<TokenStream> {
    let reset = quote!(self.reset().map_err(|_| hw::SelfTestError::Run)?;);
    let start = quote! {
        #reset
        let index = __BUILDS.iter().take_while(|it| it.architecture != self.target()).count();
        let weights = self.build.weights;
    };
    method(builds, start, reset)
}

/// The method of the model that is one or the other.
pub(super) fn on_either() -> TokenStream {
    let signature = signature();
    quote!(#signature {
        match self {
            Self::Gpu(model) => model.self_test(),
            Self::Cpu(model) => model.self_test(),
        }
    })
}

fn signature() -> TokenStream {
    quote! {
        /// Checks the weights against their checksum, runs a seeded input, and compares the answer
        /// with the one that was worked out in the build. It leaves the states reset.
        pub fn self_test(&mut self) -> Result<(), hw::SelfTestError>
    }
}

/// `start` resets the states, and names the `index` of the build in use and its `weights`.
fn method(builds: &[Compiled], start: TokenStream, reset: TokenStream) -> Option<TokenStream> {
    let tests = builds.iter().map(|build| build.self_test.as_ref().map(literal));
    let (tests, signature) = (tests.collect::<Option<Vec<_>>>()?, signature());
    let input_bytes = builds[0].plans[0].inputs.block.len();
    let output_bytes = builds.iter().map(|build| build.plans[0].outputs.block.len());
    let output_bytes = quote!([#(#output_bytes),*][index]);
    Some(quote! {
        #signature {
            static TESTS: &[hw::kernels::self_test::SelfTest<'static>] = &[#(#tests),*];
            #start
            let inputs = unsafe { ::core::slice::from_raw_parts_mut(self.__inputs(0), #input_bytes) };
            TESTS[index].prepare(weights, inputs)?;
            let verdict = match unsafe { self.__run(0, None) } {
                Ok(start) => TESTS[index]
                    .judge(weights, unsafe { ::core::slice::from_raw_parts(start, #output_bytes) }),
                Err(_) => Err(hw::SelfTestError::Run),
            };
            #reset
            verdict
        }
    })
}

fn literal(test: &SelfTest) -> TokenStream {
    let SelfTest { checksum, input, bounds: [low, high], outputs, scores } = test;
    let outputs = outputs.iter().map(|(offset, dtype, elements)| {
        let dtype = format_ident!("{}", format!("{dtype:?}"));
        quote!((#offset, hw::kernels::DType::#dtype, #elements))
    });
    quote!(hw::kernels::self_test::SelfTest {
        checksum: #checksum,
        input: #input,
        bounds: [#low, #high],
        outputs: &[#(#outputs),*],
        scores: [#(#scores),*],
    })
}
