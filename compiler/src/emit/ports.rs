//! An entry's ports, and the sizes that they can have.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use syn::Attribute;

use super::Model;
use super::block::Block;
use super::methods::Methods;
use crate::Result;
use crate::graph::entries::{Entry, FORWARD};
use crate::graph::sizes::Dimension;

/// Beyond this many combinations of sizes, only those with a schedule of their own get a type.
const MAX_TYPED_SIZES: usize = 512;

/// The ports of one entry.
pub(super) struct Ports<'a> {
    pub model: &'a Model<'a>,
    pub entry: &'a Entry,
    /// The entry's index.
    pub index: usize,
    /// The module that holds its types, unless it is `forward`.
    pub module: Option<&'a Ident>,
    /// What the user wrote about it.
    pub docs: Vec<&'a Attribute>,
    pub methods: Methods,
    pub inputs: Block<'a>,
    pub outputs: Block<'a>,
}

impl<'a> Ports<'a> {
    pub fn new(model: &'a Model, index: usize) -> Result<Self> {
        let entry = &model.declared.entries[index];
        let (plans, interface) = (&model.first().plans[entry.graphs.clone()], &entry.interface);
        let (inputs, outputs) =
            (Block::new(true, plans, interface)?, Block::new(false, plans, interface)?);
        let heading = model.declaration.module.heading(&entry.name);
        let (module, docs) = heading.filter(|_| entry.name != FORWARD).unzip();
        let (docs, methods) = (docs.unwrap_or_default(), Methods::of(module));
        Ok(Self { model, entry, index, module, docs, methods, inputs, outputs })
    }

    /// The path of one of its types, from the model's module.
    pub fn path(&self, name: TokenStream) -> TokenStream {
        let module = self.module.iter();
        quote!(#(#module::)* #name)
    }

    pub fn dimensions(&self) -> &[Dimension] {
        &self.entry.interface.dimensions
    }

    /// Whether some sizes run on a larger schedule.
    pub fn is_padded(&self) -> bool {
        self.dimensions().iter().any(|dimension| dimension.padded_from.is_some())
    }

    /// Whether copying an `Input` may leave its tensors out of place, or bytes uninitialised.
    pub fn needs_layout(&self) -> bool {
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
        let any_input = (!self.dimensions().is_empty()).then(|| self.any_input());
        let scales = self.scales();
        let items = quote!(#inputs #outputs #(#checks)* #any_input #scales);
        let Some(module) = self.module else { return items };
        let summary = format!("The ports of [`Model::{}`].", self.entry.name);
        quote!(#[doc = #summary] pub mod #module { use super::hw; #items })
    }

    /// Constants that say what the integers of each quantised port stand for.
    fn scales(&self) -> TokenStream {
        let graph = &self.model.declared.graphs[self.entry.graphs.start];
        let inputs = Vec::from_iter(graph.inputs().iter().map(|it| it.value));
        let outputs = Vec::from_iter(graph.outputs().iter().map(|it| it.value));
        let mut items = TokenStream::new();
        for (side, block, values) in
            [("INPUT", &self.inputs, inputs), ("OUTPUT", &self.outputs, outputs)]
        {
            for (field, value) in block.fields.iter().zip(values) {
                let Some((scale, zero)) = graph.scale_of(value) else { continue };
                let port = match block.fields.len() {
                    1 => side.to_owned(),
                    _ => format!("{side}_{}", field.name.to_string().to_uppercase()),
                };
                let [scale_name, zero_name] =
                    ["SCALE", "ZERO_POINT"].map(|it| format_ident!("{port}_{it}"));
                items.extend(quote! {
                    /// What one step of the port's integers stands for.
                    pub const #scale_name: f32 = #scale;
                    /// The integer of the port that stands for 0.
                    pub const #zero_name: i32 = #zero;
                });
            }
        }
        items
    }

    fn sizes_of(&self, plan: usize) -> Vec<usize> {
        self.dimensions().iter().map(|dimension| dimension.sizes[plan]).collect()
    }

    /// The trait that gives each allowed `Input` its schedule and its `Output`.
    fn any_input(&self) -> TokenStream {
        let (dimensions, plans) = (self.dimensions(), self.inputs.places.len());
        let count = dimensions.iter().fold(1, |count, x| x.allowed().count().saturating_mul(count));
        let mut combinations: Vec<Vec<usize>> =
            (0..plans).map(|plan| self.sizes_of(plan)).collect();
        if count <= MAX_TYPED_SIZES {
            combinations = dimensions.iter().fold(vec![Vec::new()], |known, dimension| {
                let longer = |size| known.iter().map(move |start| [start, &[size][..]].concat());
                dimension.allowed().flat_map(longer).collect()
            });
        }
        let implementations = combinations.iter().map(|sizes| {
            let holds = |&plan: &usize| self.sizes_of(plan).iter().zip(sizes).all(|(a, b)| a >= b);
            let plan = (0..plans).find(holds).expect("the last plan is the largest");
            let [input, output] = [&self.inputs, &self.outputs].map(|block| block.at(plan, sizes));
            quote!(unsafe impl AnyInput for #input {
                type Output = #output;
                const SIZES: &'static [usize] = &[#(#sizes),*];
            })
        });
        let described: Vec<String> = dimensions.iter().map(Dimension::describe).collect();
        let message = format!("`{}` was not compiled for `{{Self}}`", self.model.declared.name);
        let mut note = format!("{}; the attribute sets the sizes", described.join(", and "));
        if count > MAX_TYPED_SIZES {
            let slices = &self.methods.slices;
            note += &format!(". Of so many, only those that it lists have a type: call `{slices}`");
        }
        let summary = format!("An [`Input`] that the model can run: {}.", described.join(", and "));
        quote! {
            #[doc = #summary]
            ///
            /// # Safety
            /// Only the macro implements it.
            #[diagnostic::on_unimplemented(message = #message, label = "another size", note = #note)]
            #[diagnostic::on_unimplemented(note = "for a `Box`, pass `&*input`")]
            pub unsafe trait AnyInput: ::core::marker::Sized + 'static {
                /// The [`Output`] of the same sizes.
                type Output: 'static;
                #[doc(hidden)]
                const SIZES: &'static [usize];
            }
            #(#[diagnostic::do_not_recommend] #implementations)*
        }
    }
}
