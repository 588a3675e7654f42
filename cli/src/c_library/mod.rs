//! C libraries: a generated crate over `hardwire-loader`, built by cargo, and its header.

mod cargo;
mod firmware;
mod header;
mod seal;

use std::path::{Path, PathBuf};

use hardwire_compiler::{Compiled, Error, Result, files};
use hardwire_kernels::cpu::Kernel;
use hardwire_loader::Plan;

use crate::model::Network;
use crate::origin::OriginArgs;

/// How to build a library.
#[derive(clap::Args, Default, PartialEq)]
pub struct LibraryArgs {
    /// Build for this Rust target, such as aarch64-unknown-linux-gnu [default: a microcontroller's
    /// usual one, or else this machine]
    #[arg(long, value_name = "TRIPLE")]
    triple: Option<String>,
    #[command(flatten)]
    origin: OriginArgs,
}

/// What a library is called, and what it holds.
pub struct Described<'a> {
    pub name: &'a str,
    pub plan: &'a Plan,
    pub network: &'a Network,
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

/// Builds a model's library. `file` is its saved plan.
pub fn of_model(
    model: &Described<'_>,
    compiled: &Compiled,
    file: &[u8],
    folder: &Path,
    args: &LibraryArgs,
) -> Result<Vec<PathBuf>> {
    let (header, libraries, others) = match firmware::triple(&compiled.target, args)? {
        Some(triple) => {
            let (header, library) = firmware::build(model, compiled, triple, args)?;
            (header, vec![library], "")
        }
        None => (header::of_plan(model), embedding(model, file, args)?, SYSTEM_LIBRARIES),
    };
    install(model.name, [header, cmake(model.name, &libraries, others)], libraries, folder)
}

/// Libraries that embed `file`, and link only the kernels that its plan calls.
fn embedding(
    &Described { name, plan, .. }: &Described<'_>,
    file: &[u8],
    args: &LibraryArgs,
) -> Result<Vec<cargo::Library>> {
    let program = plan.document().program.get();
    let kernels =
        program.list(program.contents().kernels).iter().filter_map(|&id| Kernel::find(id));
    let kernels = Vec::from_iter(kernels.map(|kernel| format!("\"{kernel}\""))).join(", ");
    let source =
        format!("hardwire_loader::export_embedded!({name:?}, \"model.plan\", {kernels});\n");
    let sources = [("lib.rs", source.as_bytes()), ("model.plan", file)];
    cargo::build(name, &sources, None, args).map_err(|error| match &args.triple {
        Some(triple) => {
            let target = plan.target();
            error.with_help(format!("{triple} must be installed, and have `--target {target}`"))
        }
        None => error,
    })
}

/// Builds the library that opens any plan.
pub fn of_loader(folder: &Path, args: &LibraryArgs) -> Result<Vec<PathBuf>> {
    let sources = [("lib.rs", &b"hardwire_loader::export_loader!();\n"[..])];
    let libraries = cargo::build("hardwire", &sources, None, args)?;
    let texts = [header::of_loader(), cmake("hardwire", &libraries, SYSTEM_LIBRARIES)];
    install("hardwire", texts, libraries, folder)
}

const SYSTEM_LIBRARIES: &str = "$<$<PLATFORM_ID:Linux>:m;pthread;dl>";

/// What gives CMake the static library, which cargo lists first.
fn cmake(name: &str, libraries: &[cargo::Library], others: &str) -> String {
    let file = libraries.first().map_or("", |(file, _)| file);
    format!(
        "# include() this, and link hardwire::{name}.\n\
         if(NOT TARGET hardwire::{name})\n    \
             add_library(hardwire::{name} STATIC IMPORTED GLOBAL)\n    \
             set_target_properties(hardwire::{name} PROPERTIES\n        \
                 IMPORTED_LOCATION \"${{CMAKE_CURRENT_LIST_DIR}}/{file}\"\n        \
                 INTERFACE_INCLUDE_DIRECTORIES \"${{CMAKE_CURRENT_LIST_DIR}}\"\n        \
                 INTERFACE_LINK_LIBRARIES \"{others}\")\n\
         endif()\n"
    )
}

/// Nothing is written until everything is built, and each file is replaced in one step.
fn install(
    name: &str,
    [header, cmake]: [String; 2],
    libraries: Vec<cargo::Library>,
    folder: &Path,
) -> Result<Vec<PathBuf>> {
    std::fs::create_dir_all(folder)
        .map_err(|error| Error::new(format!("cannot create {}: {error}", folder.display())))?;
    let write = |(file, contents): cargo::Library| {
        let path = folder.join(file);
        files::write_atomically(&path, &contents).map(|()| path)
    };
    let texts = [(format!("{name}.h"), header.into()), (format!("{name}.cmake"), cmake.into())];
    libraries.into_iter().chain(texts).map(write).collect()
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
