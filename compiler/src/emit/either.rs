//! The `Model` that runs on a GPU where there is one, and otherwise on the processor.

use proc_macro2::TokenStream;
use quote::quote;

use super::ports::Ports;
use super::{Model, cpu, gpu, running};

pub(super) fn model(model: &Model, entries: &[Ports]) -> syn::Result<TokenStream> {
    let on_cpu = cpu::model(model, entries, quote!(CpuModel))?;
    let on_gpu = gpu::model(model, entries, quote!(GpuModel))?;
    let methods = running::gpu_methods(entries);
    Ok(quote! {
        #on_cpu
        #on_gpu

        /// The network, on a GPU or on the processor.
        #[derive(Debug)]
        pub enum Model {
            /// On a GPU.
            Gpu(GpuModel),
            /// On the processor.
            Cpu(hw::Box<CpuModel>),
        }

        impl Model {
            /// Loads the model on the first GPU that it was compiled for, or else on the processor.
            pub fn open(wait: hw::gpu::Wait) -> Result<Self, hw::gpu::Error> {
                match hw::gpu::Gpu::first_for(__GPUS, wait)? {
                    Some(gpu) => Self::load(&gpu),
                    None => Ok(Self::Cpu(CpuModel::try_boxed()?)),
                }
            }

            /// Loads the model on this GPU, or on the processor if it was not compiled for it.
            pub fn load(gpu: &hw::gpu::Gpu) -> Result<Self, hw::gpu::Error> {
                match gpu.choose(__GPUS) {
                    Ok(_) => GpuModel::load(gpu).map(Self::Gpu),
                    Err(_) => Ok(Self::Cpu(CpuModel::try_boxed()?)),
                }
            }

            #methods

            /// Gives the states their first values.
            pub fn reset(&mut self) -> Result<(), hw::gpu::Error> {
                self.__engine().reset()
            }

            /// The GPU architecture or the instruction set that it runs on.
            pub fn target(&self) -> &'static str {
                match self {
                    Self::Gpu(model) => model.target(),
                    Self::Cpu(model) => model.target(),
                }
            }

            fn __start(&mut self) -> Result<(), hw::Error> {
                Ok(())
            }

            fn __engine(&mut self) -> hw::gpu::Either<'_> {
                match self {
                    Self::Gpu(model) => hw::gpu::Either::Gpu(model.__engine()),
                    Self::Cpu(model) => hw::gpu::Either::Cpu(model.__engine()),
                }
            }
        }
    })
}
