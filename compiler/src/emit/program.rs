//! Prints a verified program, which a binary then links to its code.

use proc_macro2::{Literal, TokenStream};
use quote::quote;

use super::{Model, blob};
use crate::Compiled;

/// The items that hold a build's weights, and an unsafe constant expression for its `Program`.
pub(super) fn program(model: &Model, build: &Compiled) -> syn::Result<(TokenStream, TokenStream)> {
    let blob::Blob { items, bytes } = blob::weights(model, build)?;
    Ok((items, with_weights(build, &bytes)))
}

/// That expression, from one for the weights.
pub(super) fn with_weights(build: &Compiled, weights: &TokenStream) -> TokenStream {
    let image = build.program().image();
    let (words, text) =
        (image.words.iter().map(|&word| Literal::isize_unsuffixed(word)), image.text);
    quote!({
        const WORDS: &[isize] = &[#(#words),*];
        hw::program::Program::verified(hw::program::Image { words: WORDS, text: #text, weights: #weights })
    })
}
