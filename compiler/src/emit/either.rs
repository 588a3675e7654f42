//! The `Model` that runs on a GPU where there is one, and otherwise on the processor.

use proc_macro2::TokenStream;
use quote::quote;

use super::ports::Ports;
use super::running::Running;
use super::{Model, cpu, gpu, self_test};

pub(super) fn model(model: &Model, ports: &Ports) -> syn::Result<TokenStream> {
    let on_cpu = cpu::model(model, ports, quote!(CpuModel))?;
    let on_gpu = gpu::model(model, ports, quote!(GpuModel))?;
    let methods = Running { ports, error: quote!(hw::gpu::Error), fallible: true }.methods();
    let self_test = model.declared.options.self_test.then(self_test::on_either);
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
                match hw::gpu::Gpu::first_for(__BUILDS, wait)? {
                    Some(gpu) => Self::load(&gpu),
                    None => Ok(Self::Cpu(CpuModel::try_boxed()?)),
                }
            }

            /// Loads the model on this GPU, or on the processor if it was not compiled for it.
            pub fn load(gpu: &hw::gpu::Gpu) -> Result<Self, hw::gpu::Error> {
                match gpu.choose(__BUILDS) {
                    Ok(_) => GpuModel::load(gpu).map(Self::Gpu),
                    Err(_) => Ok(Self::Cpu(CpuModel::try_boxed()?)),
                }
            }

            #methods
            #self_test

            /// Gives the states their first values.
            pub fn reset(&mut self) -> Result<(), hw::gpu::Error> {
                match self {
                    Self::Gpu(model) => model.reset(),
                    Self::Cpu(model) => Ok(model.reset()),
                }
            }

            /// The GPU architecture or the instruction set that it runs on.
            pub fn target(&self) -> &'static str {
                match self {
                    Self::Gpu(model) => model.target(),
                    Self::Cpu(model) => model.target(),
                }
            }

            fn __inputs(&mut self, plan: usize) -> *mut u8 {
                match self {
                    Self::Gpu(model) => model.__inputs(plan),
                    Self::Cpu(model) => model.__inputs(plan),
                }
            }

            fn __steps(&mut self, plan: usize) -> &'static [[&'static str; 3]] {
                match self {
                    Self::Gpu(model) => model.__steps(plan),
                    Self::Cpu(model) => model.__steps(plan),
                }
            }

            unsafe fn __run(
                &mut self,
                plan: usize,
                observer: Option<&mut dyn FnMut(usize)>,
            ) -> Result<*mut u8, hw::gpu::Error> {
                match self {
                    Self::Gpu(model) => unsafe { model.__run(plan, observer) },
                    Self::Cpu(model) => Ok(unsafe { model.__run(plan, observer) }?),
                }
            }
        }
    })
}
