//! One error that lists everything in a model that cannot be compiled.

use std::collections::HashSet;
use std::fmt::Write;

use crate::Error;

/// The way out for a node that cannot be compiled, where there is no better one.
pub(crate) const CUT_OR_REPLACE: &str =
    "end the model earlier with `outputs`, or supply a custom operator";

/// Lists each fault once, and gives each remedy after the last of a run of faults that share it.
pub(crate) fn report(mut faults: Vec<Error>) -> Error {
    let mut seen = HashSet::new();
    faults.retain(|fault| seen.insert(fault.message().to_owned()));
    if let [only] = &faults[..] {
        return only.clone();
    }
    let mut message = format!("{} parts of the model cannot be compiled:", faults.len());
    let runs: Vec<&[Error]> = faults.chunk_by(|a, b| a.help() == b.help()).collect();
    for run in &runs {
        for fault in *run {
            _ = write!(message, "\n  {}", fault.message());
        }
        match run[0].help() {
            Some(help) if runs.len() == 1 => return Error::new(message).with_help(help),
            Some(help) => _ = write!(message, "\n    help: {help}"),
            None => {}
        }
    }
    Error::new(message)
}
