//! Building a generated crate into a static and a shared library.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use hardwire_compiler::{Error, Result, files};
use serde_json::Value;

use super::LibraryArgs;
use crate::origin::Origin;

/// A file's name and its contents.
pub(super) type Library = (String, Vec<u8>);

const HOSTED: &str = "crate-type = [\"staticlib\", \"cdylib\"]";
const BARE: &str = "crate-type = [\"staticlib\"]\n\n\
                    [profile.release]\nopt-level = \"s\"\nlto = true\ncodegen-units = 1";

/// Builds a crate of these sources, without `std` if it is for a `bare` Rust target. Dependencies
/// are kept in the cache for the next time.
pub(super) fn build(
    name: &str,
    sources: &[(&str, &[u8])],
    bare: Option<&str>,
    args: &LibraryArgs,
) -> Result<Vec<Library>> {
    let scratch;
    let root = match files::cache_folder() {
        Some(cache) => cache.join("c"),
        None => {
            scratch = tempfile::tempdir().map_err(|error| Error::new(error.to_string()))?;
            scratch.path().to_owned()
        }
    };
    let failed = |error| Error::new(format!("cannot build in {}: {error}", root.display()));
    fs::create_dir_all(&root).map_err(failed)?;
    // Builds take turns, so none reads another's sources or results. A killed one drops the lock.
    let lock = File::create(root.join("lock")).map_err(failed)?;
    lock.lock().map_err(failed)?;

    let origin = args.origin.find()?;
    let mut manifest = format!(
        "[package]\nname = \"hardwire-library\"\nedition = \"2024\"\n\n[workspace]\n\n\
         [lib]\nname = \"library\"\npath = \"lib.rs\"\n{}\n\n[dependencies]\n",
        if bare.is_some() { BARE } else { HOSTED }
    );
    for folder in ["kernels", "program", "runtime", "loader"] {
        let mut source = origin.source(folder)?;
        source.extend(bare.map(|_| ("default-features", false)));
        manifest += &format!("hardwire-{folder} = {source}\n");
    }
    for (file, contents) in sources.iter().chain([&("Cargo.toml", manifest.as_bytes())]) {
        files::write_atomically(&root.join(file), contents)?;
    }
    // A checkout's own versions of the dependencies are the tested ones.
    match &origin {
        Origin::Checkout(checkout) => {
            _ = fs::copy(checkout.join("Cargo.lock"), root.join("Cargo.lock"))
        }
        _ => _ = fs::remove_file(root.join("Cargo.lock")),
    }
    let built = run_cargo(&root, bare.or(args.triple.as_deref()), bare.is_some())?;
    let read = |path: &PathBuf| {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        Ok((file.replacen("library", name, 1), fs::read(path).map_err(failed)?))
    };
    built.iter().map(read).collect()
}

/// Gives the paths of the libraries.
fn run_cargo(root: &Path, triple: Option<&str>, is_bare: bool) -> Result<Vec<PathBuf>> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["build", "--release", "--message-format=json-render-diagnostics"]);
    // With `std`, panics must unwind to the boundary, whatever the user's own configuration says.
    let panic = if is_bare { "abort" } else { "unwind" };
    cargo.args(["--config", &format!("profile.release.panic='{panic}'")]);
    cargo.arg("--manifest-path").arg(root.join("Cargo.toml"));
    cargo.arg("--target-dir").arg(root.join("target"));
    cargo.args(triple.map(|triple| format!("--target={triple}")));
    let output = cargo.stderr(Stdio::inherit()).output().map_err(|error| {
        Error::new(format!("cannot run cargo: {error}"))
            .with_help("a C library needs Rust installed; a saved plan does not")
    })?;
    let lines = output.stdout.split(|&byte| byte == b'\n');
    let mut messages = lines.filter_map(|line| serde_json::from_slice::<Value>(line).ok());
    let artifact = messages.find(|message| {
        message["reason"] == "compiler-artifact" && message["target"]["name"] == "library"
    });
    let artifact = artifact.filter(|_| output.status.success());
    let artifact = artifact.ok_or_else(|| Error::new("cargo could not build the library"))?;
    let paths = artifact["filenames"].as_array().into_iter().flatten().filter_map(Value::as_str);
    Ok(paths.map(PathBuf::from).collect())
}
