//! The `Model` that runs on a GPU.

use proc_macro2::TokenStream;
use quote::quote;

use super::methods::Methods;
use super::ports::Ports;
use super::running::{self, Typed};
use super::{Model, blob, build_script, custom, program, summary};
use crate::Compiled;
use crate::declared::spanned;

pub(super) fn model(
    model: &Model,
    entries: &[Ports],
    name: TokenStream,
) -> syn::Result<TokenStream> {
    let (mut items, mut builds) = (TokenStream::new(), Vec::new());
    for build in &model.gpus {
        let target = &build.target;
        let objects = blob::embed(model, &format!("objects_{target}"), &objects(model, build)?)?;
        let ((weights, program), bundle) = (program::program(model, build)?, objects.bytes);
        items.extend([objects.items, weights]);
        let calls = build.code.custom_calls.iter().map(|call| custom::beside_gpu(model, call));
        builds.push(quote!(unsafe {
            const CUSTOM: &[hw::gpu::HostCall] = &[#(#calls),*];
            hw::gpu::Build::new(#program, [#bundle, hw::SUPPORT_KERNELS], CUSTOM)
        }));
    }
    let methods = running::gpu_methods(entries);
    let in_place = entries.iter().map(running::in_place);
    let (schedule, submissions) =
        (summary::schedules(model, &model.gpus[0]), entries.iter().map(submissions));
    Ok(quote! {
        #items
        static __GPUS: &[hw::gpu::Build] = &[#(#builds),*];

        /// The network on a GPU, with its weights, its arena and a recorded graph of its kernels.
        ///
        #[doc = #schedule]
        pub struct #name {
            network: hw::gpu::Network,
        }

        impl #name {
            /// Checks the GPU's architecture, uploads the weights and records the graph.
            pub fn load(gpu: &hw::gpu::Gpu) -> Result<Self, hw::gpu::Error> {
                Ok(Self { network: hw::gpu::Network::load(gpu, gpu.choose(__GPUS)?)? })
            }

            /// A second instance over the same weights, with its own stream, arena and states.
            pub fn another(&self) -> Result<Self, hw::gpu::Error> {
                Ok(Self { network: self.network.another()? })
            }

            #methods
            #(#in_place)*
            #(#submissions)*

            /// Gives the states their first values.
            pub fn reset(&mut self) -> Result<(), hw::gpu::Error> {
                self.network.reset()
            }

            /// The architecture of its GPU.
            pub fn target(&self) -> &'static str {
                self.network.program().target()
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

            fn __start(&mut self) -> Result<(), hw::Error> {
                Ok(())
            }

            fn __engine(&mut self) -> &mut hw::gpu::Network {
                &mut self.network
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
    let Typed { parameter, generics, input, output, start, .. } = &typed;
    let load = typed.send();
    let exact = ports.is_padded().then(|| quote!(layout.check_exact()?;));
    let buffers = quote! {
        input: &'a hw::gpu::DeviceBuffer<#input>,
        output: &'a mut hw::gpu::DeviceBuffer<#output>
    };
    let borrowing = quote!(<'a, #parameter>);
    let Methods { submit, on_device, submit_on_device, .. } = &ports.methods;
    let starts = format!("Starts [`Self::{on_device}`], and returns while the GPU works.");
    let from_host = quote! {
        /// Starts a run, and returns while the GPU works. The result's `wait` gives the answer.
        pub fn #submit #generics(
            &mut self,
            input: &#input,
        ) -> Result<hw::gpu::Pending<'_, #output>, hw::gpu::Error> {
            #start
            #exact
            #load
            unsafe { engine.submit(plan) }
        }
    };
    // The caller's buffer has no room for the true sizes.
    if ports.entry.interface.bounds() > 0 {
        return from_host;
    }
    quote! {
        #from_host

        /// Runs on tensors that are already on the GPU, and leaves the answer there.
        pub fn #on_device #borrowing(&'a mut self, #buffers) -> Result<(), hw::gpu::Error> {
            self.#submit_on_device(input, output)?.wait().map(|_| ())
        }

        #[doc = #starts]
        pub fn #submit_on_device #borrowing(
            &'a mut self,
            #buffers,
        ) -> Result<hw::gpu::Pending<'a, ()>, hw::gpu::Error> {
            #start
            #exact
            unsafe { engine.submit_on_device(plan, input, output) }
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
