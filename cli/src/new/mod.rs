//! `hardwire new`: a crate that builds and runs as it is.

use std::fs;
use std::path::{Path, PathBuf};

use hardwire_compiler::{Error, Options, Result, Target, compile, declared};

use crate::args::{CompileArgs, EntryArgs};
use crate::inputs::InputArgs;
use crate::model::Model;
use crate::model::declaration;
use crate::origin::OriginArgs;
use crate::{Status, terminal};

/// The command's arguments.
#[derive(clap::Args)]
pub struct Args {
    /// The crate's folder, which must be new or empty
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// An ONNX file, a TensorFlow GraphDef or a .tflite file, which is copied into the crate
    #[arg(long, value_name = "FILE")]
    model: PathBuf,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    origin: OriginArgs,
    #[command(flatten)]
    compile: CompileArgs,
}

/// A file of the crate: its path there, and its contents or the file to copy.
enum Entry {
    Text(&'static str, String),
    Copy(PathBuf, PathBuf),
}

/// Writes the crate. The model is compiled first, so a crate that is written will build.
pub fn new(args: &Args) -> Result<Status> {
    let folder = &args.folder;
    if folder.exists() && !folder.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
        let error = Error::new(format!("{} exists, and is not an empty folder", folder.display()));
        return Err(error.with_help("name another"));
    }
    let CompileArgs { code, import } = &args.compile;
    let model =
        Model::open_whole(std::slice::from_ref(&args.model), &EntryArgs::default(), import)?;
    let inputs = args.inputs.read(&model, import)?;
    let (key, imported, importing) = declaration::import(&model, &args.model, import, &inputs)?;
    let options = code.apply(Options::default())?;
    let compiled = compile(&imported.graph, &options).map_err(|e| e.at(args.model.display()))?;

    // The model comes first, and its external data keeps its place beside it.
    let beside = imported.files[0].parent().unwrap_or(Path::new(""));
    let place = |file: &PathBuf| Path::new("model").join(file.strip_prefix(beside).unwrap_or(file));
    let mut entries: Vec<Entry> =
        imported.files.iter().map(|file| Entry::Copy(place(file), file.clone())).collect();
    let path = place(&imported.files[0]);
    let path = path.to_str().ok_or_else(|| Error::new("the model's name must be UTF-8"))?;
    let settings = declaration::settings(code, &options, |copy, file| {
        entries.push(Entry::Copy(copy.into(), file.to_owned()));
        copy.into()
    })?;
    let source = format!("{key} = {path:?}{}{settings}", declaration::ports(&model, import));
    let declaration = declared::signature(&imported.graph, "net", &source, &importing);

    let on_gpu = matches!(options.target, Target::Gpu(_));
    let can_fail = on_gpu || !compiled.plans[0].failures.is_empty();
    entries.extend([
        Entry::Text("Cargo.toml", manifest(folder, &args.origin, on_gpu)?),
        Entry::Text("src/main.rs", program(&declaration, on_gpu, can_fail, options.self_test)),
        Entry::Text(".gitignore", "/target\n".into()),
    ]);
    if on_gpu {
        let script = "fn main() {\n    hardwire_compiler::build_script();\n}\n";
        entries.push(Entry::Text("build.rs", script.into()));
    }
    write(folder, &entries)
        .map_err(|error| Error::new(format!("cannot write {}: {error}", folder.display())))?;
    let made = format!("made {}; run `cargo run --release` in it", folder.display());
    terminal::print(&terminal::printable(&made))?;
    Ok(Status::Success)
}

fn manifest(folder: &Path, origin: &OriginArgs, on_gpu: bool) -> Result<String> {
    let (name, origin) = (package_name(folder), origin.find()?);
    let mut dependencies = format!("hardwire = {}", origin.dependency("")?);
    if on_gpu {
        dependencies.truncate(dependencies.len() - " }".len());
        dependencies += ", features = [\"gpu\"] }\n\n[build-dependencies]\nhardwire-compiler = ";
        dependencies += &origin.dependency("compiler")?;
    }
    Ok(format!(
        "[package]\nname = \"{name}\"\nversion = \"0.1.0\"\nedition = \"2024\"\n\n\
         [dependencies]\n{dependencies}\n\n\
         # The kernels are fast in a debug build too.\n\
         [profile.dev.package.hardwire-kernels]\nopt-level = 3\n\n\
         # Remove this to join a workspace around the folder.\n[workspace]\n"
    ))
}

/// The folder's name, as far as cargo allows.
fn package_name(folder: &Path) -> String {
    const RESERVED: [&str; 5] = ["build", "deps", "examples", "incremental", "hardwire"];
    let folder = std::path::absolute(folder).unwrap_or_default();
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    let is_usable =
        name.starts_with(|first: char| first.is_ascii_alphabetic()) && !RESERVED.contains(&&*name);
    if is_usable { name } else { format!("run-{name}") }
}

fn program(declaration: &str, on_gpu: bool, can_fail: bool, self_test: bool) -> String {
    let mut model = match on_gpu {
        true => "net::Model::load(&hardwire::Gpu::open(0, hardwire::Wait::Spin)?)?",
        false => "net::Model::try_boxed()?",
    }
    .to_owned();
    model.extend(self_test.then_some(";\n    model.self_test()?"));
    let run = if can_fail { "model.run(&input)?" } else { "model.run(&input)" };
    let template = include_str!("main.rs.txt").replace("$MODEL", &model).replace("$RUN", run);
    template.replace("$DECLARATION", declaration)
}

/// The crate appears whole or not at all.
fn write(folder: &Path, entries: &[Entry]) -> std::io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let exists = folder.exists();
    let home = folder.parent().filter(|_| !exists).unwrap_or(&folder);
    fs::create_dir_all(home)?;
    let scratch = tempfile::tempdir_in(home)?;
    let staged = scratch.path().join("crate");
    for entry in entries {
        let path = match entry {
            Entry::Text(path, _) => staged.join(path),
            Entry::Copy(path, _) => staged.join(path),
        };
        fs::create_dir_all(path.parent().unwrap_or(&staged))?;
        match entry {
            Entry::Text(_, text) => fs::write(path, text)?,
            Entry::Copy(_, from) => _ = fs::copy(from, path)?,
        }
    }
    if !exists {
        return fs::rename(staged, folder);
    }
    // The folder itself stays, since it may be a shell's current one.
    staged.read_dir()?.try_for_each(|entry| {
        entry.and_then(|entry| fs::rename(entry.path(), folder.join(entry.file_name())))
    })
}
