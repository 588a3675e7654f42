//! What stands in for a model that has errors.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Item, ItemMod};

use super::summary::CONSTANTS;

/// The errors, and every name that the model would have had.
///
/// One error stands where a type should, which makes rustc pass over all uses of that type.
pub(super) fn items(module: &ItemMod, errors: syn::Error) -> TokenStream {
    let mut errors = errors.into_iter().map(|error| error.to_compile_error());
    let first = errors.next();
    let sizes: Vec<_> = (0..8).map(|at| format_ident!("SIZE_{at}")).collect();
    let sizes = quote!(#(const #sizes: usize = 0),*);
    let own = module.content.iter().flat_map(|(_, items)| items).filter_map(|item| match item {
        Item::Const(constant) => Some(constant.ident.clone()),
        _ => None,
    });
    let mut constants: Vec<_> = CONSTANTS.map(|name| format_ident!("{name}")).into();
    constants.extend(own);
    constants.sort();
    constants.dedup();
    quote! {
        pub type Model = #first;
        #(#errors)*
        pub type CpuModel = Model;
        pub type GpuModel = Model;
        pub type Input<#sizes> = Model;
        pub type Output<#sizes> = Model;
        pub trait AnyInput { type Output; }
        #(pub const #constants: Model = loop {};)*
    }
}
