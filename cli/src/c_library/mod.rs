//! C libraries: a generated crate over `hardwire-loader`, built by cargo, and its header.

mod cargo;
mod header;

use std::path::{Path, PathBuf};

use hardwire_compiler::{Error, Result, files};
use hardwire_kernels::cpu::Kernel;
use hardwire_loader::Plan;

use crate::origin::OriginArgs;

/// How to build a library.
#[derive(clap::Args, Default, PartialEq)]
pub struct LibraryArgs {
    /// Build for this Rust target, such as aarch64-unknown-linux-gnu [default: this machine]
    #[arg(long, value_name = "TRIPLE")]
    triple: Option<String>,
    #[command(flatten)]
    origin: OriginArgs,
}

/// The given name, or else one made from the model's path.
pub fn name(given: Option<&str>, model: &Path) -> Result<String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let is_valid = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(is_allowed)
            && !name.eq_ignore_ascii_case("hardwire")
    };
    let Some(name) = given else {
        let file = model.file_name().unwrap_or_default().to_string_lossy();
        let stem = file.rsplit_once("::").map_or(file.split('.').next(), |(_, name)| Some(name));
        let name = stem.unwrap_or_default().replace(|c| !is_allowed(c), "_").to_lowercase();
        return Ok(if is_valid(&name) { name } else { format!("model_{name}") });
    };
    let help = "use a letter and then letters, digits and _, and not `hardwire`";
    let refusal = || Error::new(format!("a library cannot be named `{name}`")).with_help(help);
    is_valid(name).then(|| name.to_owned()).ok_or_else(refusal)
}

/// Builds a library that embeds `file`, and links only the kernels that its plan calls.
pub fn of_plan(
    name: &str,
    plan: &Plan,
    file: &[u8],
    folder: &Path,
    args: &LibraryArgs,
) -> Result<Vec<PathBuf>> {
    let program = plan.document().program.get();
    let kernels =
        program.list(program.contents().kernels).iter().filter_map(|&id| Kernel::find(id));
    let kernels = Vec::from_iter(kernels.map(|kernel| format!("\"{kernel}\""))).join(", ");
    let source =
        format!("hardwire_loader::export_embedded!({name:?}, \"model.plan\", {kernels});\n");
    let sources = [("lib.rs", source.as_bytes()), ("model.plan", file)];
    let libraries = cargo::build(name, &sources, args).map_err(|error| match &args.triple {
        Some(triple) => {
            let target = plan.target();
            error.with_help(format!("{triple} must be installed, and have `--target {target}`"))
        }
        None => error,
    })?;
    install(name, header::of_plan(name, plan), libraries, folder)
}

/// Builds the library that opens any plan.
pub fn of_loader(folder: &Path, args: &LibraryArgs) -> Result<Vec<PathBuf>> {
    let sources = [("lib.rs", &b"hardwire_loader::export_loader!();\n"[..])];
    install("hardwire", header::of_loader(), cargo::build("hardwire", &sources, args)?, folder)
}

/// Nothing is written until everything is built, and each file is replaced in one step.
fn install(
    name: &str,
    header: String,
    libraries: Vec<cargo::Library>,
    folder: &Path,
) -> Result<Vec<PathBuf>> {
    std::fs::create_dir_all(folder)
        .map_err(|error| Error::new(format!("cannot create {}: {error}", folder.display())))?;
    let write = |(file, contents): cargo::Library| {
        let path = folder.join(file);
        files::write_atomically(&path, &contents).map(|()| path)
    };
    libraries.into_iter().chain([(format!("{name}.h"), header.into())]).map(write).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_path_gives_a_c_identifier() {
        for (path, expected) in [
            ("zoo/ds-cnn", "ds_cnn"),
            ("Net.v2.onnx", "net"),
            ("src/main.rs::vad", "vad"),
            ("3d.onnx", "model_3d"),
            ("hardwire.plan", "model_hardwire"),
            (".", "model_"),
        ] {
            assert_eq!(name(None, Path::new(path)).unwrap(), expected);
        }
        assert!(name(Some("a\"; b"), Path::new("net.onnx")).is_err());
    }
}
