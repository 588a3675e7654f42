//! Errors that point at the user's tokens.

use quote::ToTokens;

use crate::Error;
pub(crate) use crate::error::refusal;
pub(super) use crate::names::{listed, nearest, suggestion, unknown};

/// `error`, shown at `tokens`. A macro has one string for each span, so the help is part of it.
pub(crate) fn spanned(tokens: &dyn ToTokens, error: &Error) -> syn::Error {
    syn::Error::new_spanned(tokens, error)
}

/// Gathers errors, so that one build reports them all.
#[derive(Default)]
pub(super) struct Problems(Vec<syn::Error>);

impl Problems {
    /// Adds an error, unless its place has one: a loop meets the same fault on every pass.
    pub fn add(&mut self, error: syn::Error) {
        let place = |error: &syn::Error| (error.span().start(), error.span().end());
        if self.0.iter().all(|known| place(known) != place(&error)) {
            self.0.push(error);
        }
    }

    /// Keeps the error of `result`, if it has one.
    pub fn check(&mut self, result: syn::Result<()>) {
        if let Err(error) = result {
            self.add(error);
        }
    }

    pub fn finish(self) -> syn::Result<()> {
        let combined = self.0.into_iter().reduce(|mut all, error| {
            all.combine(error);
            all
        });
        combined.map_or(Ok(()), Err)
    }
}
