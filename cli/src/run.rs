//! `hardwire run`.

use std::path::PathBuf;

use hardwire_compiler::import::onnx;
use hardwire_compiler::{Error, Instance, Result, files};

use crate::args::{CompileArgs, ModelArgs};
use crate::inputs::InputArgs;
use crate::model::Model;
use crate::tensors::npy;
use crate::{Status, terminal};

/// The command's arguments.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    inputs: InputArgs,
    /// Where to write output_0, output_1 and so on
    #[arg(long, value_name = "DIR")]
    output_dir: PathBuf,
    /// The format of the outputs
    #[arg(long, default_value = "npy")]
    format: Format,
    #[command(flatten)]
    compile: CompileArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A NumPy array
    Npy,
    /// An ONNX `TensorProto`
    Pb,
}

/// Runs the model once, and writes its outputs. Nothing is written unless the run succeeds.
pub fn run(args: &Args) -> Result<Status> {
    let model = Model::open(&args.model.paths, &args.model.entry, &args.compile.import)?;
    let inputs = args.inputs.read(&model, &args.compile.import)?;
    let network = model.runnable(&args.compile, &inputs)?;
    let arguments = network.arguments(&inputs)?;
    let compiled = network.compile()?;
    let mut instance = Instance::new(&compiled)?;
    let arguments = network.lead_up(&mut instance, &arguments)?;
    let outputs = instance.run(arguments)?;

    let folder = &args.output_dir;
    std::fs::create_dir_all(folder)
        .map_err(|error| Error::new(format!("cannot create {}: {error}", folder.display())))?;
    let mut rows = Vec::new();
    for (index, (port, tensor)) in network.graph.outputs().iter().zip(&outputs).enumerate() {
        let (extension, contents) = match args.format {
            Format::Npy => ("npy", npy::encode(tensor)),
            Format::Pb => ("pb", onnx::write_tensor(&port.name, tensor)),
        };
        let path = folder.join(format!("output_{index}.{extension}"));
        files::write_atomically(&path, &contents)?;
        rows.push([path.display().to_string(), port.name.clone(), format!("{tensor:?}")]);
    }
    terminal::print(&terminal::table(b"<<<", rows))?;
    Ok(Status::Success)
}
