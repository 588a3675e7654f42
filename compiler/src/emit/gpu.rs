//! The `Model` that runs on a GPU.

use proc_macro2::TokenStream;
use quote::quote;

use super::ports::Ports;
use super::running::{Running, Typed};
use super::{Model, blob, build_script, custom, self_test, summary};
use crate::Compiled;
use crate::declared::spanned;

pub(super) fn model(model: &Model, ports: &Ports, name: TokenStream) -> syn::Result<TokenStream> {
    let (mut items, mut builds) = (TokenStream::new(), Vec::new());
    for build in &model.gpus {
        let target = &build.target;
        let objects = blob::embed(model, &format!("objects_{target}"), &objects(model, build)?)?;
        let weights = blob::weights(model, build)?;
        items.extend([objects.items, weights.items]);
        let calls =
            |plan| crate::gpu::host_calls(plan).iter().map(|x| custom::beside_gpu(model, x));
        let calls: Vec<Vec<_>> = build.plans.iter().map(|plan| calls(plan).collect()).collect();
        let (runtime, support) = (quote!(hw::gpu), quote!(hw::SUPPORT_KERNELS));
        builds.push(crate::gpu::description(
            build,
            &runtime,
            &weights.bytes,
            &objects.bytes,
            &support,
            &calls,
        ));
    }
    let methods = Running { ports, error: quote!(hw::gpu::Error), fallible: true }.methods();
    let steps = summary::steps(&model.gpus);
    let self_test = self_test::on_gpu(&model.gpus);
    let (schedule, submissions) = (summary::schedule(&model.gpus[0]), submissions(ports));
    Ok(quote! {
        #items
        static __BUILDS: &[hw::gpu::Description<'static>] = &[#(#builds),*];

        /// The network on a GPU, with its weights, its arena and a recorded graph of its kernels.
        ///
        #[doc = #schedule]
        pub struct #name {
            network: hw::gpu::Network,
            build: &'static hw::gpu::Description<'static>,
        }

        impl #name {
            /// Checks the GPU's architecture, uploads the weights and records the graph.
            pub fn load(gpu: &hw::gpu::Gpu) -> Result<Self, hw::gpu::Error> {
                let build = gpu.choose(__BUILDS)?;
                Ok(Self { network: unsafe { hw::gpu::Network::load(gpu, build) }?, build })
            }

            /// A second instance over the same weights, with its own stream, arena and states.
            pub fn another(&self) -> Result<Self, hw::gpu::Error> {
                Ok(Self { network: unsafe { self.network.another(self.build) }?, build: self.build })
            }

            #methods
            #submissions
            #self_test

            /// Gives the states their first values.
            pub fn reset(&mut self) -> Result<(), hw::gpu::Error> {
                self.network.reset()
            }

            /// The architecture of its GPU.
            pub fn target(&self) -> &'static str {
                self.build.architecture
            }

            /// The GPU that it is on.
            pub fn gpu(&self) -> &hw::gpu::Gpu {
                self.network.gpu()
            }

            /// The stream that its runs go on.
            pub fn stream(&self) -> &hw::gpu::Stream {
                self.network.stream()
            }

            /// Puts all later runs on another stream of the same GPU.
            pub fn set_stream(&mut self, stream: &hw::gpu::Stream) -> Result<(), hw::gpu::Error> {
                self.network.set_stream(stream)
            }

            fn __inputs(&mut self, plan: usize) -> *mut u8 {
                self.network.inputs(plan).as_mut_ptr()
            }

            fn __steps(&mut self, plan: usize) -> &'static [[&'static str; 3]] {
                (#steps)[__BUILDS.iter().take_while(|it| it.architecture != self.target()).count()][plan]
            }

            unsafe fn __run(
                &mut self,
                plan: usize,
                observer: Option<&mut dyn FnMut(usize)>,
            ) -> Result<*mut u8, hw::gpu::Error> {
                match observer {
                    Some(observer) => unsafe { self.network.run_observed(self.build, plan, observer) }?,
                    None => _ = self.network.run(plan)?,
                }
                Ok(self.network.outputs(plan).as_mut_ptr())
            }
        }

        impl ::core::fmt::Debug for #name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                ::core::fmt::Debug::fmt(&self.network, f)
            }
        }
    })
}

/// The ways to run that leave the host free, or the tensors on the device. They do not pad.
fn submissions(ports: &Ports) -> TokenStream {
    let typed = Typed::new(ports);
    let Typed { generics, input, output, plan, sizes } = &typed;
    let load = typed.load(ports);
    let is_padded = ports.dimensions().iter().any(|dimension| dimension.padded_from.is_some());
    let exact = is_padded.then(|| quote!(__INTERFACE.layouts[#plan].check_exact(#sizes)?;));
    let buffers = quote! {
        input: &'a hw::gpu::DeviceBuffer<#input>,
        output: &'a mut hw::gpu::DeviceBuffer<#output>
    };
    let borrowing = if generics.is_empty() { quote!(<'a>) } else { quote!(<'a, I: AnyInput>) };
    quote! {
        /// Starts a run, and returns while the GPU works. The result's `wait` gives the answer.
        pub fn submit #generics(
            &mut self,
            input: &#input,
        ) -> Result<hw::gpu::Pending<'_, #output>, hw::gpu::Error> {
            #exact
            #load
            unsafe { self.network.submit(#plan) }
        }

        /// Runs on tensors that are already on the GPU, and leaves the answer there.
        pub fn run_on_device #borrowing(&'a mut self, #buffers) -> Result<(), hw::gpu::Error> {
            self.submit_on_device(input, output)?.wait().map(|_| ())
        }

        /// Starts [`Self::run_on_device`], and returns while the GPU works.
        pub fn submit_on_device #borrowing(
            &'a mut self,
            #buffers,
        ) -> Result<hw::gpu::Pending<'a, ()>, hw::gpu::Error> {
            #exact
            unsafe { self.network.submit_on_device(#plan, input, output) }
        }
    }
}

/// The kernels that the build script compiled. An editor and docs.rs do without them.
fn objects(model: &Model, build: &Compiled) -> syn::Result<Vec<u8>> {
    if blob::is_editor() || std::env::var_os("DOCS_RS").is_some() {
        return Ok(Vec::new());
    }
    let mut targets = model.declaration.settings.targets.iter();
    let written = targets.find(|(target, _)| *target == build.target);
    let located =
        |error| written.map_or_else(|| model.error(&error), |(_, at)| spanned(at, &error));
    build_script::objects(build).map_err(located)
}
