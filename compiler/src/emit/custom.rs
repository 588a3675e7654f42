//! Calls of the user's own operators, which rustc checks against their declared types.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;

use super::Model;
use super::ports::tensor;
use crate::cpu::CustomCall;
use crate::declared::refusal;
use crate::ir::{Custom, TensorType};

/// A function that calls an operator on its tensors, given the memory that their offsets are in.
pub(super) fn on_host(model: &Model, call: &CustomCall) -> syn::Result<TokenStream> {
    let op = &call.op;
    let path = op.function.as_ref().ok_or_else(|| {
        let message = format!("the custom operator `{}` has no function for a processor", op.name);
        model
            .declaration
            .module
            .error_at(&op.name, &refusal(message, "add `cpu = crate::function`"))
    })?;
    let arguments = arguments(call, |(offset, ty), is_written, is_new| {
        let ty = tensor(ty, &[]);
        let pointer = quote!(memory.add(#offset).cast::<#ty>());
        match (is_written, is_new) {
            (false, _) => quote!(&*#pointer),
            (true, false) => quote!(&mut *#pointer),
            (true, true) => quote!({ #pointer.write_bytes(0, 1); &mut *#pointer }),
        }
    });
    let body = invocation(model, op, path, &arguments);
    Ok(quote!({
        unsafe fn call(memory: *mut u8) -> Result<(), hw::Error> { #body }
        call
    }))
}

/// The operands and then the results. `argument` learns whether each is written, and is new.
///
/// An aliased operand is the first result too, and appears only in its own place.
fn arguments(
    call: &CustomCall,
    argument: impl Fn(&(usize, TensorType), bool, bool) -> TokenStream,
) -> Vec<TokenStream> {
    let alias = call.op.alias;
    let inputs =
        call.inputs.iter().enumerate().map(|(at, x)| argument(x, alias == Some(at), false));
    let results = call.results.iter().skip(alias.iter().count()).map(|x| argument(x, true, true));
    inputs.chain(results).collect()
}

/// The call itself is safe code, at the user's path, so that a misfit is reported there.
fn invocation(model: &Model, op: &Custom, path: &str, arguments: &[TokenStream]) -> TokenStream {
    let path = &model.declaration.module.custom_paths()[path];
    let span: Span = path.clone().into_iter().last().span();
    let names: Vec<_> =
        (0..arguments.len()).map(|at| format_ident!("tensor_{at}", span = span)).collect();
    let failed = format!("the custom operator `{}` failed: ", op.name);
    let call = match op.fallible {
        false => quote_spanned!(span=> let () = #path(#(#names),*); Ok(())),
        true => quote_spanned! {span=>
            Result::map_err(#path(#(#names),*), |reason| hw::Error::custom(#failed, &reason))
        },
    };
    quote!(#(let #names = unsafe { #arguments };)* #call)
}
