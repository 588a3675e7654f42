//! The build script of a crate with GPU models, and what it leaves for the macro.

use std::path::{Path, PathBuf};

use super::compile_for;
use crate::back::gpu;
use crate::declared::source::{self, Conditions};
use crate::declared::{Declaration, refusal};
use crate::files::write_atomically;
use crate::{Compiled, Error, Result, Target};

/// Finds the crate's models, and compiles their GPU kernels. Call it from `build.rs`.
///
/// It reads the Rust files of the crate, so it sees no model that another macro writes. A fault
/// in a model, or a missing GPU compiler, is left for `#[hardwire::model]` to report in its place.
///
/// # Panics
/// Outside a build script, or if Cargo's output folder cannot be written.
pub fn build_script() {
    let root = std::env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from);
    let (root, folder) = root.zip(folder()).expect("`build_script` must be called from build.rs");
    if let Err(error) = std::fs::create_dir_all(&folder) {
        panic!("cannot create {}: {error}", folder.display());
    }
    for variable in gpu::TOOLCHAIN_VARIABLES.iter().chain(&["DOCS_RS"]) {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    let mut kept = Vec::new();
    for file in rust_files(&root) {
        let text = std::fs::read_to_string(&file).unwrap_or_default();
        let found = source::declarations(&text, Conditions::OfBuild).unwrap_or_default();
        for (arguments, module) in found.iter().filter(|_| std::env::var_os("DOCS_RS").is_none()) {
            if let Ok(declaration) = Declaration::parse(arguments.clone(), module) {
                kept.extend(build(&declaration, &root, &folder));
            }
        }
    }
    for entry in std::fs::read_dir(&folder).into_iter().flatten().flatten() {
        if !kept.contains(&entry.path()) {
            // This spares the cache, which is a folder.
            _ = std::fs::remove_file(entry.path());
        }
    }
}

/// Compiles one model's kernels, and gives the files that hold them or say why there are none.
fn build(declaration: &Declaration, root: &Path, folder: &Path) -> Vec<PathBuf> {
    let targets = declaration.settings.targets.iter().map(|(target, _)| target.clone());
    let targets: Vec<Target> = targets.filter(|target| matches!(target, Target::Gpu(_))).collect();
    let Some(first) = targets.first() else { return Vec::new() };
    let Ok(declared) = declaration.run(root, first.clone()) else { return try_again(folder) };
    declared.files.iter().for_each(|file| watch(file));
    declared.variables.iter().for_each(|name| println!("cargo::rerun-if-env-changed={name}"));
    let mut files = Vec::new();
    for target in targets {
        let Ok(compiled) = compile_for(&declared, target, None) else { continue };
        files.push(compiled.build_objects(folder).unwrap_or_else(|error| {
            let path = folder.join(compiled.objects_name()).with_extension("error");
            write_atomically(&path, error.to_string().as_bytes()).unwrap_or_else(|e| panic!("{e}"));
            try_again(folder);
            path
        }));
    }
    files
}

/// Compiles the kernels of a model that the script itself goes on to print.
pub(super) fn build_now(compiled: &Compiled) -> Result<()> {
    let folder = folder().filter(|_| std::env::var_os("DOCS_RS").is_none());
    folder.map_or(Ok(()), |folder| compiled.build_objects(&folder).map(drop))
}

/// Has Cargo run the script at the next build too: a file or a compiler may be there by then.
fn try_again(folder: &Path) -> Vec<PathBuf> {
    watch(&folder.join("absent"));
    Vec::new()
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

/// The crate's Rust files, without those of crates inside it. Cargo is told to watch them.
fn rust_files(root: &Path) -> Vec<PathBuf> {
    const USUAL: [&str; 4] = ["src", "examples", "tests", "benches"];
    let (mut pending, mut files) = (vec![root.to_owned()], Vec::new());
    while let Some(folder) = pending.pop() {
        for entry in std::fs::read_dir(&folder).into_iter().flatten().flatten() {
            let path = entry.path();
            let is_foreign = entry.file_name().to_string_lossy().starts_with('.')
                || ["CACHEDIR.TAG", "pyvenv.cfg"].iter().any(|marker| path.join(marker).exists())
                || source::is_package(&path);
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) && !is_foreign {
                pending.push(path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                files.push(path);
            }
        }
    }
    files.sort();
    // A folder is watched for the files that are yet to be written.
    let folders = USUAL.map(|name| root.join(name)).into_iter().filter(|folder| folder.is_dir());
    folders.chain(files.iter().cloned()).for_each(|path| watch(&path));
    files
}

/// Where the script and the macro meet. Cargo gives both the same `OUT_DIR`.
fn folder() -> Option<PathBuf> {
    std::env::var_os("OUT_DIR").map(|folder| Path::new(&folder).join("hardwire"))
}

/// The kernels that the script compiled for a model. Their file is named after their sources.
pub(super) fn objects(compiled: &Compiled) -> Result<Vec<u8>> {
    let Some(folder) = folder().filter(|folder| folder.is_dir()) else {
        return Err(refusal(
            "a model for a GPU needs a build script, which compiles its kernels",
            "add `hardwire-compiler` to `[build-dependencies]`, from the same place as `hardwire`, \
             and put this in build.rs: `fn main() { hardwire_compiler::build_script(); }`",
        ));
    };
    let path = folder.join(compiled.objects_name());
    if let Ok(reason) = std::fs::read_to_string(path.with_extension("error")) {
        return Err(Error::new(reason));
    }
    std::fs::read(path).map_err(|_| {
        refusal(
            "the build script did not compile this model's kernels",
            "write the module out in a file of this crate, not in a macro or a doctest, and use \
             one version of `hardwire` and `hardwire-compiler`",
        )
    })
}
