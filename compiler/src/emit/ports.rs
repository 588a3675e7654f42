//! The types `Input` and `Output`, and the sizes that they can have.

use proc_macro2::{Ident, Literal, TokenStream};
use quote::{format_ident, quote};

use super::names::{documented, identifier};
use super::{Model, optional};
use crate::declared::{Dimension, Extent, Interface, refusal};
use crate::ir::{DType, TensorType};
use crate::plan::{self, Plan};
use crate::{Result, Tensor};

/// The dimensions of `hardwire::Tensor`.
const TYPE_RANK: usize = 6;
/// Beyond this many combinations of sizes, only those with a schedule of their own get a type.
const MAX_TYPED_SIZES: usize = 512;

/// A model's ports.
pub(super) struct Ports<'a> {
    model: &'a Model<'a>,
    pub inputs: Block<'a>,
    pub outputs: Block<'a>,
}

/// The inputs or the outputs.
pub(super) struct Block<'a> {
    name: Ident,
    /// Its place in each plan.
    places: Vec<&'a plan::Ports>,
    pub fields: Vec<Field>,
    /// Each const parameter: its name, and the first port and axis that it sizes.
    parameters: Vec<(Ident, usize, usize)>,
}

pub(super) struct Field {
    pub name: Ident,
    pub dtype: DType,
    extents: Vec<Extent>,
    /// The const parameter that sizes each axis, if it varies.
    parameters: Vec<Option<Ident>>,
}

impl<'a> Ports<'a> {
    pub fn new(model: &'a Model) -> Result<Self> {
        let (plans, interface) = (&model.first().plans, &model.declared.interface);
        let block = |name, place: fn(&Plan) -> &plan::Ports, extents| {
            Block::new(name, plans.iter().map(place).collect(), extents, &interface.dimensions)
        };
        let inputs = block("Input", |plan| &plan.inputs, &interface.inputs)?;
        let outputs = block("Output", |plan| &plan.outputs, &interface.outputs)?;
        Ok(Self { model, inputs, outputs })
    }

    pub fn dimensions(&self) -> &[Dimension] {
        &self.model.declared.interface.dimensions
    }

    /// Whether a run must go through the tables of `__INTERFACE`.
    pub fn needs_tables(&self) -> bool {
        let place = self.inputs.places[0];
        let has_gaps =
            place.ports.iter().map(|port| port.ty.bytes()).sum::<usize>() < place.block.len();
        has_gaps || !self.dimensions().is_empty()
    }

    pub fn items(&self) -> TokenStream {
        let inputs = self.inputs.definition("What a run takes.", &self.model.platform.root);
        let outputs = self.outputs.definition("What a run gives.", &self.model.platform.root);
        let checks = (0..self.inputs.places.len()).flat_map(|plan| {
            [&self.inputs, &self.outputs].map(|block| block.check(plan, &self.sizes_of(plan)))
        });
        let tables = self.needs_tables().then(|| self.tables());
        let any_input = (!self.dimensions().is_empty()).then(|| self.any_input());
        quote!(#inputs #outputs #(#checks)* #tables #any_input)
    }

    fn sizes_of(&self, plan: usize) -> Vec<usize> {
        self.dimensions().iter().map(|dimension| dimension.sizes[plan]).collect()
    }

    /// The trait that gives each allowed `Input` its schedule and its `Output`.
    fn any_input(&self) -> TokenStream {
        let (dimensions, plans) = (self.dimensions(), self.inputs.places.len());
        let count = dimensions.iter().fold(1, |count, x| allowed(x).count().saturating_mul(count));
        let mut combinations: Vec<Vec<usize>> =
            (0..plans).map(|plan| self.sizes_of(plan)).collect();
        if count <= MAX_TYPED_SIZES {
            combinations = dimensions.iter().fold(vec![Vec::new()], |known, dimension| {
                let longer = |size| known.iter().map(move |start| [start, &[size][..]].concat());
                allowed(dimension).flat_map(longer).collect()
            });
        }
        let implementations = combinations.iter().map(|sizes| {
            let holds = |&plan: &usize| self.sizes_of(plan).iter().zip(sizes).all(|(a, b)| a >= b);
            let plan = (0..plans).find(holds).expect("the last plan is the largest");
            let [input, output] = [&self.inputs, &self.outputs].map(|block| block.at(plan, sizes));
            quote!(unsafe impl AnyInput for #input {
                type Output = #output;
                const PLAN: usize = #plan;
                const SIZES: &'static [usize] = &[#(#sizes),*];
            })
        });
        let described: Vec<String> = dimensions.iter().map(describe).collect();
        let message = format!("`{}` was not compiled for `{{Self}}`", self.model.declared.name);
        let mut note = format!("{}; the attribute sets the sizes", described.join(", and "));
        if count > MAX_TYPED_SIZES {
            note += ". Of so many, only those that it lists have a type: call `run_slices`";
        }
        let summary = format!("An [`Input`] that the model can run: {}.", described.join(", and "));
        quote! {
            #[doc = #summary]
            ///
            /// # Safety
            /// Only the macro implements it.
            #[diagnostic::on_unimplemented(message = #message, label = "another size", note = #note)]
            pub unsafe trait AnyInput: ::core::marker::Sized + 'static {
                /// The [`Output`] of the same sizes.
                type Output: 'static;
                #[doc(hidden)]
                const PLAN: usize;
                #[doc(hidden)]
                const SIZES: &'static [usize];
            }
            #(#[diagnostic::do_not_recommend] #implementations)*
        }
    }

    fn tables(&self) -> TokenStream {
        let dimensions = self.dimensions().iter().map(|dimension| {
            let refusal = format!("{}, but was given ", describe(dimension));
            let padded_from = optional(dimension.padded_from);
            quote!(hw::ports::Dimension { refusal: #refusal, padded_from: #padded_from })
        });
        let interface = &self.model.declared.interface;
        let layouts = (0..self.inputs.places.len()).map(|plan| {
            let sizes = self.sizes_of(plan);
            let [inputs, outputs] = [&self.inputs, &self.outputs].map(|x| x.table(plan, interface));
            quote!(hw::ports::Layout { sizes: &[#(#sizes),*], inputs: #inputs, outputs: #outputs })
        });
        quote! {
            static __INTERFACE: hw::ports::Interface =
                hw::ports::Interface { dimensions: &[#(#dimensions),*], layouts: &[#(#layouts),*] };
        }
    }
}

/// Every size that a dimension can have, ascending.
fn allowed(dimension: &Dimension) -> Box<dyn Iterator<Item = usize>> {
    let sizes = std::collections::BTreeSet::from_iter(dimension.sizes.iter().copied());
    match dimension.padded_from.zip(sizes.last()) {
        Some((least, &greatest)) => Box::new(least..=greatest),
        None => Box::new(sizes.into_iter()),
    }
}

fn describe(dimension: &Dimension) -> String {
    let name = &dimension.name;
    match dimension.padded_from.zip(dimension.sizes.last()) {
        Some((least, greatest)) => format!("`{name}` can be {least} to {greatest}"),
        None => {
            let sizes: Vec<String> = allowed(dimension).map(|size| size.to_string()).collect();
            format!("`{name}` can be {}", sizes.join(" or "))
        }
    }
}

impl<'a> Block<'a> {
    fn new(
        name: &str,
        places: Vec<&'a plan::Ports>,
        extents: &[Vec<Extent>],
        dimensions: &[Dimension],
    ) -> Result<Self> {
        let (mut fields, mut taken) = (Vec::new(), Vec::new());
        let mut parameters: Vec<(usize, (Ident, usize, usize))> = Vec::new();
        for (at, port) in places[0].ports.iter().enumerate() {
            let extents = extents.get(at).cloned().unwrap_or_default();
            if extents.len() > TYPE_RANK && extents.iter().any(|extent| *extent != Extent::Fixed) {
                let message =
                    format!("`{}` has over {TYPE_RANK} dimensions, and one is open", port.name);
                return Err(refusal(message, "reshape it in the body of `forward`"));
            }
            let field = identifier(&port.name, &taken);
            let parameter = |(axis, extent): (usize, &Extent)| {
                let (order, name) = match *extent {
                    Extent::Fixed => return None,
                    Extent::Dimension(index) => (index, dimensions[index].name.clone()),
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
            fields.push(Field { name, dtype: port.ty.dtype, extents, parameters });
            taken.push(field);
        }
        parameters.sort_by_key(|&(order, _)| order);
        let parameters = parameters.into_iter().map(|(_, parameter)| parameter).collect();
        Ok(Self { name: format_ident!("{name}"), places, fields, parameters })
    }

    /// The type that a plan takes or gives at these sizes.
    fn at(&self, plan: usize, sizes: &[usize]) -> TokenStream {
        let arguments = self.parameters.iter().map(|&(_, port, axis)| {
            Literal::usize_unsuffixed(match self.fields[port].extents[axis] {
                Extent::Dimension(index) => sizes[index],
                _ => self.places[plan].ports[port].ty.shape[axis],
            })
        });
        let name = &self.name;
        quote!(#name<#(#arguments),*>)
    }

    /// An alias for one tensor, or else a struct.
    fn definition(&self, summary: &str, root: &TokenStream) -> TokenStream {
        let (name, ports) = (&self.name, &self.places[0].ports);
        let parameters: Vec<&Ident> = self.parameters.iter().map(|(name, ..)| name).collect();
        let generics = quote!(<#(const #parameters: usize),*>);
        let types = ports.iter().zip(&self.fields).map(|(port, x)| tensor(&port.ty, &x.parameters));
        let types: Vec<TokenStream> = types.collect();
        if let [only] = &types[..] {
            return quote!(#[doc = #summary] #[allow(non_upper_case_globals)] pub type #name #generics = #only;);
        }
        let docs = ports.iter().map(|port| match port.length_of {
            Some(stacked) => format!("How many rows of `{}` are real.", self.fields[stacked].name),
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
    fn check(&self, plan: usize, sizes: &[usize]) -> TokenStream {
        let (ty, place) = (self.at(plan, sizes), self.places[plan]);
        let bytes = place.block.len();
        let offsets = self.fields.iter().zip(&place.ports).skip(1).map(|(field, port)| {
            let (name, offset) = (&field.name, port.offset);
            quote!(hw::const_assert_eq!(::core::mem::offset_of!(#ty, #name), #offset);)
        });
        quote!(hw::const_assert_eq!(::core::mem::size_of::<#ty>(), #bytes); #(#offsets)*)
    }

    fn table(&self, plan: usize, interface: &Interface) -> TokenStream {
        let ports = self.fields.iter().zip(&self.places[plan].ports).map(|(field, port)| {
            let zero = || vec![0; field.dtype.size()];
            let fill = interface.fills.get(&port.name).filter(|_| self.name == "Input");
            let fill = fill.map_or_else(zero, |fill: &Tensor| fill.to_bytes().to_vec());
            let axes = port.ty.shape.iter().zip(&field.extents).map(|(size, extent)| {
                let dimension =
                    optional(if let Extent::Dimension(at) = extent { Some(at) } else { None });
                quote!((#size, #dimension))
            });
            let name = field.name.to_string();
            quote!(hw::ports::Port { name: #name, fill: &[#(#fill),*], axes: &[#(#axes),*] })
        });
        quote!(&[#(#ports),*])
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
