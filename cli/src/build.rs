//! `hardwire build` and `hardwire loader`.

use std::path::PathBuf;

use hardwire_compiler::{Error, Result, files, saved};
use hardwire_kernels::cpu::KERNELS;
use hardwire_loader::Plan;

use crate::args::{CompileArgs, ModelArgs};
use crate::c_library::{self, Described, LibraryArgs};
use crate::inputs::InputArgs;
use crate::model::Model;
use crate::{Status, terminal};

/// The arguments of `build`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The plan's file, or the C library's folder
    #[arg(long, value_name = "PATH")]
    out: PathBuf,
    /// What to write [default: json if PATH ends in .json, or else plan]
    #[arg(long)]
    emit: Option<Emit>,
    #[command(flatten)]
    inputs: InputArgs,
    /// The library's name, which starts each of its symbols [default: the model's]
    #[arg(long, help_heading = "C library")]
    name: Option<String>,
    #[command(flatten, next_help_heading = "C library")]
    library: LibraryArgs,
    #[command(flatten)]
    compile: CompileArgs,
}

/// The arguments of `loader`.
#[derive(clap::Args)]
pub struct LoaderArgs {
    /// The library's folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    library: LibraryArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Emit {
    /// A saved plan
    Plan,
    /// The same as JSON
    Json,
    /// A library, a header and a CMake file; this needs cargo
    C,
}

/// Saves the model as a plan, or as a library that holds one.
pub fn build(args: &Args) -> Result<Status> {
    let is_json = files::has_extension(&args.out, &["json"]);
    let emit = args.emit.unwrap_or(if is_json { Emit::Json } else { Emit::Plan });
    if emit != Emit::C && (args.name.is_some() || args.library != LibraryArgs::default()) {
        return Err(Error::new("an option for a C library is given").with_help("add --emit c"));
    }
    let model = Model::open_whole(&args.model.paths, &args.model.entry, &args.compile.import)?;
    let inputs = args.inputs.read(&model, &args.compile.import)?;
    if !args.model.entry.names.is_empty() && inputs.is_empty() {
        let error = Error::new("a plan holds every entry, and --entry only says whose --input is");
        return Err(error.with_help("leave it out"));
    }
    let network = match model.is_saved() {
        true => model.runnable(&args.compile, &inputs)?,
        false => model.network_with(&args.compile, &inputs, true)?,
    };
    if !model.is_saved() {
        network.protect("--out", &args.out)?;
    }
    let compiled = network.compile()?;
    let document =
        saved::document(&compiled, &network.options).map_err(|error| error.at(&network.name))?;
    let file =
        if emit == Emit::Json { vec![document.to_json().into()] } else { document.to_binary() };
    let written = if emit == Emit::C {
        let name = c_library::name(args.name.as_deref(), &args.model.paths[0])?;
        let plan = Plan::new(document, &KERNELS).map_err(saved::plain)?;
        let described = Described { name: &name, plan: &plan, network: &network };
        c_library::of_model(&described, &compiled, &file.concat(), &args.out, &args.library)?
    } else {
        if !std::ptr::eq(compiled.portable(), &compiled) {
            terminal::warn(
                "a plan holds no machine code, so it is slower and takes more RAM than a built model",
            );
        }
        files::write_pieces(&args.out, &file)?;
        vec![args.out.clone()]
    };
    list(&written)
}

/// Builds the C library that runs any saved plan.
pub fn loader(args: &LoaderArgs) -> Result<Status> {
    list(&c_library::of_loader(&args.out, &args.library)?)
}

fn list(written: &[PathBuf]) -> Result<Status> {
    let row = |path: &PathBuf| {
        [path.display().to_string(), terminal::bytes(path.metadata().map_or(0, |file| file.len()))]
    };
    terminal::print(&terminal::table(b"<>", written.iter().map(row)))?;
    Ok(Status::Success)
}
