//! Calls of the user's own operators, which rustc checks against their declared types.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;

use super::Model;
use super::block::tensor;
use crate::back::draft::CustomCall;
use crate::declared::refusal;
use crate::ir::{Custom, TensorType};

/// A function that calls an operator on its tensors in a processor's arena.
pub(super) fn on_cpu(model: &Model, call: &CustomCall) -> syn::Result<TokenStream> {
    let op = &call.op;
    let path = op.function.as_ref().ok_or_else(|| {
        let message = format!("the custom operator `{}` has no function for a processor", op.name);
        let help = "add `cpu = crate::function`, or give the model only GPUs as its `target`";
        model.declaration.module.error_at(&op.name, &refusal(message, help))
    })?;
    let body = invocation(model, op, path, &arguments(call, reference));
    Ok(quote!({
        unsafe fn call(memory: *mut u8) -> Result<(), hw::Error> { #body }
        call
    }))
}

/// A `HostCall` in a GPU's schedule: of a function that takes the stream, or else of one that
/// works on copies of its tensors.
pub(super) fn beside_gpu(model: &Model, call: &CustomCall) -> TokenStream {
    let op = &call.op;
    let (mut operands, mut results) = (Vec::new(), Vec::new());
    let body = if let Some(launcher) = &op.launcher {
        let addresses = arguments(call, |(offset, ty), _, _| {
            let (ty, offset) = (tensor(ty, &[]), *offset as u64);
            quote!(hw::gpu::OnDevice::<#ty>::new(arena + #offset))
        });
        invocation(model, op, launcher, &[vec![quote!(stream)], addresses].concat())
    } else {
        let (mut staged, mut end) = (call.clone(), 0);
        let mut stage = |(offset, ty): &mut (usize, TensorType)| {
            let (device, host, bytes) = (std::mem::replace(offset, end), end, ty.bytes());
            end += bytes.next_multiple_of(hardwire_program::ALIGN);
            (bytes > 0)
                .then(|| quote!(hw::gpu::Staged { device: #device, host: #host, bytes: #bytes }))
        };
        operands.extend(staged.inputs.iter_mut().map(&mut stage));
        results.extend(op.alias.map(|at| operands[at].clone()));
        results.extend(staged.results.iter_mut().skip(op.alias.iter().count()).map(stage));
        let path = op.function.as_ref().expect("the back end checked that there is a function");
        invocation(model, op, path, &arguments(&staged, reference))
    };
    let [operands, results] = [operands, results].map(|all| all.into_iter().flatten());
    quote!(hw::gpu::HostCall {
        operands: &[#(#operands),*],
        results: &[#(#results),*],
        function: {
            #[allow(unused_variables)]
            unsafe fn call(memory: *mut u8, arena: u64, stream: &hw::gpu::Stream) -> Result<(), hw::Error> {
                #body
            }
            call
        },
    })
}

/// A reference to a tensor in `memory`. A new result starts as zeros.
fn reference((offset, ty): &(usize, TensorType), is_written: bool, is_new: bool) -> TokenStream {
    let ty = tensor(ty, &[]);
    let pointer = quote!(memory.add(#offset).cast::<#ty>());
    match (is_written, is_new) {
        (false, _) => quote!(&*#pointer),
        (true, false) => quote!(&mut *#pointer),
        (true, true) => quote!({ #pointer.write_bytes(0, 1); &mut *#pointer }),
    }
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
    let path = model.declaration.module.custom_paths().remove(path).unwrap_or_else(|| {
        let parsed = syn::parse_str::<syn::ExprPath>(path);
        parsed.map_or_else(syn::Error::into_compile_error, ToTokens::into_token_stream)
    });
    let span: Span = path.clone().into_iter().last().span();
    let names: Vec<_> =
        (0..arguments.len()).map(|at| format_ident!("tensor_{at}", span = span)).collect();
    let failed = format!("the custom operator `{}` failed: ", op.name);
    let call = match op.fallible {
        false => quote_spanned!(span=> let () = #path(#(#names),*); ::core::result::Result::Ok(())),
        true => quote_spanned! {span=>
            ::core::result::Result::map_err(#path(#(#names),*), |reason| __Error::custom(#failed, &reason))
        },
    };
    let imports = &model.declaration.module.imports;
    quote! {
        #(let #names = unsafe { #arguments };)*
        use hw::Error as __Error;
        { use super::*; { #(#imports)* #call } }
    }
}
