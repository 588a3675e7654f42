//! The whole text of one kernel, and its launch.

use std::fmt::Write;

use hardwire_kernels::hip::File;
use hardwire_kernels::words::Wide;
use hardwire_program::{Argument, Launch, Step};

use crate::back::draft::Draft;
use crate::files::fingerprint;

/// Joins shared files, with a prologue after the first, and then a body.
pub(super) fn text(files: &[&[File]], prologue: &str, body: &str) -> String {
    let mut text = String::new();
    for (at, File { name, text: file }) in files.iter().copied().flatten().enumerate() {
        _ = write!(text, "#line 1 \"{name}.hip\"\n{file}{}", if at == 0 { prologue } else { "" });
    }
    text + "#line 1 \"layer.hip\"\n" + body
}

/// The step that runs a kernel, whose key changes with its text and with nothing else.
pub(super) fn launch(
    draft: &mut Draft,
    source: String,
    [blocks, threads, cluster, shared_bytes]: [usize; 4],
    arguments: &[Argument],
) -> Step {
    let key = fingerprint(source.as_bytes());
    draft.code.sources.insert(key, source);
    let (kernel, arguments) = (Wide::new(key as i64), draft.assembler.list(arguments));
    let launch = Launch { kernel, blocks, threads, cluster, shared_bytes, arguments };
    Step::Launch { launch: draft.assembler.one(launch) }
}
