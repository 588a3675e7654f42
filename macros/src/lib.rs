//! Hardwire's model attribute. Use it through the `hardwire` crate.

use proc_macro::TokenStream;
use quote::quote;

/// Compiles the network that a module declares, and puts a `Model` that runs it in its place.
#[proc_macro_attribute]
pub fn model(arguments: TokenStream, module: TokenStream) -> TokenStream {
    let [arguments, module] = [arguments, module].map(proc_macro2::TokenStream::from);
    // A macro cannot see the target. The facade can, and adds its facts on the way to `compile`.
    let facade = hardwire_compiler::emit::facade();
    quote!(#facade::__with_platform! { (#arguments) #module }).into()
}

#[doc(hidden)]
#[proc_macro]
pub fn compile(input: TokenStream) -> TokenStream {
    hardwire_compiler::emit::expand(input.into()).into()
}
