//! The struct that each CPU kernel takes.

use hardwire_kernels::params::{self, Access, Footprint, Form, Parameters, Table};

use crate::coherence::{Call, Coherent, Verdict};

/// What the loader knows about a kernel's parameters.
#[derive(Clone, Copy)]
pub struct Signature {
    /// The name of their struct.
    pub name: &'static str,
    /// Their layout.
    pub form: Form,
    /// Reports the memory that a table of this form makes the kernel touch.
    pub touch: fn(Table<'_>, &mut dyn FnMut(Access)),
    pub(crate) check: fn(&Call<'_>) -> Verdict,
}

impl Signature {
    fn of<P: Parameters + Coherent + 'static>() -> Self {
        Self {
            name: std::any::type_name::<P>().rsplit("::").next().unwrap_or_default(),
            form: P::FORM,
            check: |call| call.table.parameters::<P>().check(call),
            touch: |table, report| table.parameters::<P>().touch(&mut Footprint { table, report }),
        }
    }

    /// A kernel's name is its family, and perhaps `_` and a size.
    pub fn find(module: &str, kernel: &str) -> Option<Self> {
        let sized = |(_, size): &(_, &str)| size.starts_with(|first: char| first.is_ascii_digit());
        let family = kernel.rsplit_once('_').filter(sized).map_or(kernel, |(family, _)| family);
        Some(match (module, family) {
            (_, "affine") => Self::of::<params::Affine>(),
            (_, "attention") => Self::of::<params::Attention>(),
            (_, "chain") => Self::of::<params::Chain>(),
            (_, "code_depthwise" | "code_depthwise_with_floats") => {
                Self::of::<params::CodeDepthwise>()
            }
            (_, "code_pool") => Self::of::<params::CodePool>(),
            _ if family.starts_with("code_product") => Self::of::<params::CodeProduct>(),
            (_, "planes") => Self::of::<params::Planes>(),
            (_, "rescale" | "rescale_with_floats") => Self::of::<params::Rescale>(),
            (_, "copy") => Self::of::<params::Transfer>(),
            (_, "depthwise" | "pool" | "sliding") => Self::of::<params::Sliding>(),
            (_, "gather") => Self::of::<params::Gather>(),
            (_, "map") => Self::of::<params::Program>(),
            (_, "matmul") => Self::of::<params::MatMul>(),
            (_, "norm") => Self::of::<params::Norm>(),
            (_, "product" | "matrix_vector") => Self::of::<params::Product>(),
            (_, "reduce") => Self::of::<params::Reduce>(),
            (_, "scan") => Self::of::<params::Scan>(),
            (_, "scatter") => Self::of::<params::Scatter>(),
            (_, "softmax") => Self::of::<params::Softmax>(),
            (_, "sort") => Self::of::<params::Sort>(),
            (_, "transpose") => Self::of::<params::Transposition>(),
            (_, "winograd") => Self::of::<params::Winograd>(),
            _ => return None,
        })
    }
}
