//! Errors that point at the user's tokens.

use quote::ToTokens;

use crate::Error;

/// `error`, shown at `tokens`. A macro has one string for each span, so the help is part of it.
pub(crate) fn spanned(tokens: &dyn ToTokens, error: &Error) -> syn::Error {
    syn::Error::new_spanned(tokens, error)
}

/// An error with a remedy.
pub(crate) fn refusal(message: impl Into<String>, help: impl Into<String>) -> Error {
    Error::new(message).with_help(help)
}

/// The candidate that `name` is most likely a misspelling of.
pub(crate) fn suggest<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let name = name.to_lowercase();
    let distance = |other: &str| strsim::osa_distance(&name, &other.to_lowercase());
    let nearest = candidates.into_iter().map(|other| (distance(other), other)).min()?;
    (nearest.0 <= (name.len() / 3).clamp(1, 4)).then_some(nearest.1)
}

/// An error for a name that is not among `known`, with the nearest one or else all of them.
pub(super) fn unknown(message: String, name: &str, known: &[&str]) -> Error {
    match suggest(name, known.iter().copied()) {
        Some(nearest) => refusal(message, format!("did you mean `{nearest}`?")),
        None if known.is_empty() => Error::new(message),
        None => refusal(message, format!("the choices are {}", listed(known))),
    }
}

/// The first few names, quoted.
pub(super) fn listed(names: &[impl AsRef<str>]) -> String {
    const MOST_SHOWN: usize = 24;
    let shown = names.iter().take(MOST_SHOWN).map(|name| format!("`{}`", name.as_ref()));
    let rest = (names.len() > MOST_SHOWN).then(|| format!("{} more", names.len() - MOST_SHOWN));
    let mut parts: Vec<String> = shown.chain(rest).collect();
    match parts.pop() {
        Some(last) if parts.is_empty() => last,
        Some(last) => format!("{} and {last}", parts.join(", ")),
        None => "none".to_owned(),
    }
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
