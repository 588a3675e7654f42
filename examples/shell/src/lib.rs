//! What the examples that are commands share: their output, their files and their end.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Reports an error. A reader that stops early, as `head` does, is none.
pub fn finish(result: Result<()>) -> ExitCode {
    let is_closed = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match result {
        Err(error) if !error.downcast_ref().is_some_and(is_closed) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// `println!`, without its panic.
pub fn print(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}

/// A bar that shows only on a terminal, and vanishes when it is dropped.
pub fn progress(length: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{bar:40} {percent}%, {eta} left").expect("it is valid");
    ProgressBar::new(length as u64).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Replaces the file once `write` has succeeded, and otherwise leaves it as it was.
pub fn write_whole<T>(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<T>,
) -> Result<T> {
    let failure = || format!("cannot write {}", path.display());
    let folder = path.parent().unwrap_or(path);
    // Made like this, it has the usual permissions.
    let partial = tempfile::Builder::new().make_in(folder, |path| File::create_new(path));
    let partial = partial.with_context(failure)?;
    let mut file = BufWriter::new(partial.as_file());
    let result = write(&mut file)?;
    file.into_inner()
        .map_err(|it| it.into_error())
        .and_then(File::sync_all)
        .with_context(failure)?;
    partial.persist(path).map_err(|it| it.error).with_context(failure)?;
    Ok(result)
}

#[test]
fn a_write_that_fails_leaves_the_old_file_and_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    write_whole(&path, |file| Ok(file.write_all(b"old")?)).unwrap();
    let failed = write_whole::<()>(&path, |file| {
        file.write_all(b"new").and_then(|()| file.flush())?;
        anyhow::bail!("stop")
    });
    assert_eq!(failed.unwrap_err().to_string(), "stop");
    assert_eq!(std::fs::read(&path).unwrap(), b"old");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}
