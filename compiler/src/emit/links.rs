//! Lets an editor show the documentation of each operation that a declaration calls.

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::ItemMod;
use syn::visit::{self, Visit};

use crate::declared::is_operation;

/// A use of each name's entry in the vocabulary, at the user's own token.
pub(super) fn to_vocabulary(root: &TokenStream, module: &ItemMod) -> TokenStream {
    #[derive(Default)]
    struct Names(Vec<Ident>);

    impl Visit<'_> for Names {
        fn visit_expr_method_call(&mut self, call: &syn::ExprMethodCall) {
            self.0.push(call.method.clone());
            visit::visit_expr_method_call(self, call);
        }

        fn visit_expr_call(&mut self, call: &syn::ExprCall) {
            if let syn::Expr::Path(function) = &*call.func {
                self.0.extend(function.path.get_ident().cloned());
            }
            visit::visit_expr_call(self, call);
        }
    }

    let mut names = Names::default();
    names.visit_item_mod(module);
    let names = names.0.into_iter().filter(|name| is_operation(&name.to_string()));
    quote!(fn __link_names() { #(let _ = #root::vocabulary::#names;)* })
}
