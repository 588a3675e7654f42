//! The Rust type of a model's inputs, or of its outputs.

use proc_macro2::{Ident, Literal, TokenStream};
use quote::{format_ident, quote};

use crate::declared::{documented, identifier};
use crate::error::refusal;
use crate::graph::sizes::{Extent, Interface};
use crate::ir::{DType, TensorType};
use crate::schedule::records as plan;
use crate::{Plan, Result};

/// The dimensions of `hardwire::Tensor`.
const TYPE_RANK: usize = 6;

/// The inputs or the outputs.
pub(super) struct Block<'a> {
    name: Ident,
    /// Its place in each plan.
    pub places: Vec<&'a plan::Ports>,
    pub fields: Vec<Field>,
    is_input: bool,
    interface: &'a Interface,
    /// Each const parameter: its name, and the first port and axis that it sizes.
    parameters: Vec<(Ident, usize, usize)>,
}

pub(super) struct Field {
    pub name: Ident,
    pub dtype: DType,
    /// The const parameter that sizes each axis, if it varies.
    parameters: Vec<Option<Ident>>,
}

impl<'a> Block<'a> {
    pub fn new(is_input: bool, plans: &'a [Plan], interface: &'a Interface) -> Result<Self> {
        let places: Vec<_> =
            plans.iter().map(|it| if is_input { &it.inputs } else { &it.outputs }).collect();
        let (mut fields, mut taken) = (Vec::new(), Vec::new());
        let mut parameters: Vec<(usize, (Ident, usize, usize))> = Vec::new();
        for (at, port) in places[0].ports.iter().enumerate() {
            let extents = interface.extents(is_input, at);
            if extents.len() > TYPE_RANK && extents.iter().any(|extent| *extent != Extent::Fixed) {
                let message =
                    format!("`{}` has over {TYPE_RANK} dimensions, and one is open", port.name);
                return Err(refusal(message, "reshape it in the body of `forward`"));
            }
            let field = identifier(&port.name, &taken);
            let parameter = |(axis, extent): (usize, &Extent)| {
                let (order, name) = match *extent {
                    Extent::Fixed => return None,
                    Extent::Dimension(index) => (index, interface.dimensions[index].name.clone()),
                    Extent::Derived => {
                        (usize::MAX, format!("{}_AXIS_{axis}", field.to_uppercase()))
                    }
                };
                let name = format_ident!("{name}");
                if parameters.iter().all(|(_, (known, ..))| *known != name) {
                    parameters.push((order, (name.clone(), at, axis)));
                }
                Some(name)
            };
            let parameters = extents.iter().enumerate().map(parameter).collect();
            let name = format_ident!("{field}");
            fields.push(Field { name, dtype: port.ty.dtype, parameters });
            taken.push(field);
        }
        parameters.sort_by_key(|&(order, _)| order);
        let parameters = parameters.into_iter().map(|(_, parameter)| parameter).collect();
        let name = if is_input { format_ident!("Input") } else { format_ident!("Output") };
        Ok(Self { name, places, fields, is_input, interface, parameters })
    }

    /// The type that a plan takes or gives at these sizes.
    pub fn at(&self, plan: usize, sizes: &[usize]) -> TokenStream {
        let arguments = self.parameters.iter().map(|&(_, port, axis)| {
            let padded = self.places[plan].ports[port].ty.shape[axis];
            let stairs = self.interface.staircase(self.is_input, [plan, port, axis], padded);
            Literal::usize_unsuffixed(
                stairs.map_or(padded, |it| it.size(padded, sizes[it.dimension])),
            )
        });
        let name = &self.name;
        quote!(#name<#(#arguments),*>)
    }

    /// An alias for one tensor, or else a struct.
    pub fn definition(&self, summary: &str, root: &TokenStream) -> TokenStream {
        let (name, ports) = (&self.name, &self.places[0].ports);
        let parameters: Vec<&Ident> = self.parameters.iter().map(|(name, ..)| name).collect();
        let generics = quote!(<#(const #parameters: usize),*>);
        let types = ports.iter().zip(&self.fields).map(|(port, x)| tensor(&port.ty, &x.parameters));
        let types: Vec<TokenStream> = types.collect();
        if let [only] = &types[..] {
            return quote!(#[doc = #summary] #[allow(non_upper_case_globals)] pub type #name #generics = #only;);
        }
        let docs = ports.iter().map(|port| match port.length_of {
            Some(at) => {
                format!("The true size of axis {} of `{}`.", port.length_axis, self.fields[at].name)
            }
            None => format!("The port \"{}\".", documented(&port.name)),
        });
        let fields: Vec<&Ident> = self.fields.iter().map(|field| &field.name).collect();
        let (this, offsets) = (quote!(#name<#(#parameters),*>), 0..fields.len() as u64);
        quote! {
            #[doc = #summary]
            #[derive(Clone, Debug, Default, PartialEq)]
            #[repr(C)]
            pub struct #name #generics { #(#[doc = #docs] pub #fields: #types),* }

            impl #generics #this {
                /// Zeros.
                pub const fn zeros() -> Self { Self { #(#fields: hw::Tensor::zeros()),* } }
                #root::__if_std! {
                    /// Zeros, made in place on the heap.
                    pub fn boxed() -> hw::Box<Self> { hw::zeroed_box() }
                }
                /// Seeded values.
                pub fn random(seed: u64) -> Self {
                    let mut tensors = Self::zeros();
                    tensors.fill_random(seed);
                    tensors
                }
                /// Writes seeded values, with the next seed for each next tensor.
                pub fn fill_random(&mut self, seed: u64) {
                    let _ = seed;
                    #(self.#fields.fill_random(seed.wrapping_add(#offsets));)*
                }
            }

            unsafe impl #generics hw::Zeroed for #this {}
            #root::__if_gpu! { unsafe impl #generics hw::gpu::DeviceData for #this {} }
        }
    }

    /// Has rustc confirm that the type lies as the plan expects.
    pub fn check(&self, plan: usize, sizes: &[usize]) -> TokenStream {
        let (ty, place) = (self.at(plan, sizes), self.places[plan]);
        let bytes = place.bytes();
        let offsets = self.fields.iter().zip(&place.ports).skip(1).map(|(field, port)| {
            let (name, offset) = (&field.name, port.offset);
            quote!(hw::const_assert_eq!(::core::mem::offset_of!(#ty, #name), #offset);)
        });
        quote!(hw::const_assert_eq!(::core::mem::size_of::<#ty>(), #bytes); #(#offsets)*)
    }
}

/// An element type in Rust. One that has no type there is a byte that holds its code.
pub(super) fn element(dtype: DType) -> TokenStream {
    use DType::*;
    let name = format_ident!("{}", dtype.name());
    match dtype {
        F16 | BF16 | F8E4M3FN | F8E4M3FNUZ | F8E5M2 | F8E5M2FNUZ => quote!(hw::#name),
        _ if dtype.is_narrow() => quote!(u8),
        _ => quote!(#name),
    }
}

/// A tensor's type in Rust. Past six dimensions, the first ones are joined.
pub(super) fn tensor(ty: &TensorType, parameters: &[Option<Ident>]) -> TokenStream {
    let mut shape = ty.shape.clone();
    while shape.len() > TYPE_RANK {
        shape[1] *= shape[0];
        shape.remove(0);
    }
    let sizes = shape.into_iter().map(Literal::usize_unsuffixed).enumerate().map(|(axis, size)| {
        parameters.get(axis).and_then(Option::as_ref).map_or(quote!(#size), |name| quote!(#name))
    });
    let element = element(ty.dtype);
    quote!(hw::Tensor<#element #(, #sizes)*>)
}
