//! Finding a decoder's caches by the names that exporters give them.

use super::{DeclaredInput, ImportOptions};
use crate::Error;
use crate::error::refusal;

const PAST: &str = "past_key_values.";

impl ImportOptions {
    /// Makes a state of each cache among these ports of a file, and says whether there are any.
    ///
    /// `past_key_values.X` or `pastX` is fed by `present.X` or `presentX`. A file with only one of
    /// `past_key_values.X` and `present.X` reads or writes that state, for another entry.
    pub fn pair_caches(&mut self, inputs: &[DeclaredInput], outputs: &[String]) -> bool {
        let mut found = false;
        for DeclaredInput { name, .. } in inputs {
            let rests =
                ["past_key_values", "past"].into_iter().flat_map(|it| name.strip_prefix(it));
            let mut names = rests.map(|rest| format!("present{rest}"));
            match names.find(|next| outputs.contains(next)) {
                Some(next) => _ = self.feedback.entry(name.clone()).or_insert(next),
                None if name.starts_with(PAST) => _ = self.held.insert(name.clone()),
                None => continue,
            }
            found = true;
        }
        self.held.retain(|name| !self.feedback.contains_key(name));
        for output in outputs.iter().filter(|&it| self.feedback.values().all(|next| next != it)) {
            if let Some(rest) = output.strip_prefix("present.") {
                self.stored.insert(format!("{PAST}{rest}"), output.clone());
                found = true;
            }
        }
        found
    }
}

/// The error for a model in which [`ImportOptions::pair_caches`] finds none.
#[doc(hidden)]
pub fn no_caches() -> Error {
    let help =
        "pair each input with its output, by `--state INPUT=OUTPUT` or `#[next = \"OUTPUT\"]`";
    refusal(
        "no port is named like a cache, such as `past_key_values.0.key` or `present.0.key`",
        help,
    )
}
