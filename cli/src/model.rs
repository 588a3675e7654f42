//! Finding a model from its path, and making a graph of it.

use std::path::{Path, PathBuf};

use hardwire_compiler::import::{DeclaredInput, onnx, tensorflow};
use hardwire_compiler::{Compiled, Error, Graph, Options, Result, Target, Tensor, compile, files};

use crate::args::CompileArgs;
use crate::declaration::Declaration;
use crate::inputs::Inputs;
use crate::saved;
use crate::terminal::{self, plural};

/// A model that has been read, and whose shapes may still be open.
pub struct Model {
    /// As the user gave it.
    path: PathBuf,
    /// Its contents.
    pub format: Format,
}

/// The kinds of model file.
pub enum Format {
    Onnx(onnx::Model),
    TensorFlow(tensorflow::Model),
    Saved(hardwire_loader::Plan),
    Rust(Box<Declaration>),
}

impl Model {
    /// Reads a model file, the one in a folder, or the declaration `FILE.rs::NAME`.
    pub fn open(path: &Path) -> Result<Self> {
        let file = if path.is_dir() { file_in(path)? } else { path.to_owned() };
        let format = if let Some(declaration) = Declaration::open(&file)? {
            Format::Rust(declaration.into())
        } else if let Some(plan) = saved::open(&file)? {
            Format::Saved(plan)
        } else if is_tensorflow(&file)? {
            Format::TensorFlow(tensorflow::Model::open(&file)?)
        } else {
            Format::Onnx(onnx::Model::open(&file)?)
        };
        Ok(Self { path: path.to_owned(), format })
    }

    /// The folder that it was given as, if it was.
    pub fn folder(&self) -> Option<&Path> {
        Some(self.path.as_path()).filter(|path| path.is_dir())
    }

    /// Whether it is a saved plan.
    pub fn is_saved(&self) -> bool {
        matches!(self.format, Format::Saved(_))
    }

    /// The inputs that a model file declares. A Rust declaration leaves nothing open, and has none.
    pub fn file_inputs(&self) -> Result<Vec<DeclaredInput>> {
        match &self.format {
            Format::Onnx(model) => model.inputs(),
            Format::TensorFlow(model) => model.inputs(),
            Format::Saved(plan) => Ok(saved::inputs(plan)),
            Format::Rust(_) => Ok(Vec::new()),
        }
    }

    /// The names of its inputs, in order.
    pub fn input_names(&self) -> Result<Vec<String>> {
        if let Format::Rust(declaration) = &self.format {
            return Ok(declaration.graph().inputs().iter().map(|port| port.name.clone()).collect());
        }
        Ok(self.file_inputs()?.into_iter().map(|input| input.name).collect())
    }

    /// The names of its own outputs, in order.
    pub fn output_names(&self) -> Vec<String> {
        match &self.format {
            Format::Onnx(model) => model.output_names(),
            Format::TensorFlow(model) => model.output_names(),
            Format::Saved(plan) => saved::outputs(plan).map(|port| port.name.clone()).collect(),
            Format::Rust(declaration) => {
                declaration.graph().outputs().iter().map(|port| port.name.clone()).collect()
            }
        }
    }

    /// Fixes its shapes from the command line and from the tensors that it will be run on.
    pub fn network(&self, args: &CompileArgs, inputs: &Inputs) -> Result<Network> {
        let (graph, options) = match &self.format {
            Format::Onnx(model) => (model.import(&args.import.options(inputs)?)?.graph, None),
            Format::TensorFlow(model) => (model.import(&args.import.options(inputs)?)?.graph, None),
            Format::Saved(_) => return Err(saved::is_compiled().at(self.path.display())),
            Format::Rust(declaration) => {
                let (graph, options) = declaration.at_one_size(&args.import, inputs)?;
                (graph, Some(options))
            }
        };
        let options = args.code.apply(options.unwrap_or_default())?;
        Ok(Network { name: self.path.display().to_string(), graph, options, saved: None })
    }

    /// [`Self::network`] for a command that needs only the plan, and so takes a saved one too.
    pub fn runnable(&self, args: &CompileArgs, inputs: &Inputs) -> Result<Network> {
        let Format::Saved(plan) = &self.format else { return self.network(args, inputs) };
        let name = self.path.display().to_string();
        saved::network(name.clone(), plan, args).map_err(|error| error.at(name))
    }
}

/// The model file of a folder.
pub fn file_in(folder: &Path) -> Result<PathBuf> {
    let mut candidates =
        ["model.onnx", "model.pb", "saved_model.pb"].map(|name| folder.join(name)).into_iter();
    candidates.find(|file| file.exists()).ok_or_else(|| {
        Error::new("this folder has no model.onnx or model.pb")
            .at(folder.display())
            .with_help("name the model's file")
    })
}

/// Both formats are protocol buffers, and both are found in `.pb` files. An ONNX model opens with
/// its version number, and a GraphDef with a node.
fn is_tensorflow(file: &Path) -> Result<bool> {
    const FIRST_FIELD_AS_MESSAGE: u8 = 0x0a;
    Ok(file.extension().is_none_or(|extension| extension != "onnx")
        && (files::map(file)?.starts_with(&[FIRST_FIELD_AS_MESSAGE])
            || file.ends_with("saved_model.pb")))
}

/// A graph of fixed shapes, and how to compile it.
pub struct Network {
    /// The model's path.
    pub name: String,
    /// What it computes.
    pub graph: Graph,
    /// The target and the other choices.
    pub options: Options,
    /// The saved plan that stands for a compilation. The graph then has only the ports.
    pub saved: Option<hardwire_loader::Plan>,
}

impl Network {
    /// Compiles the graph, and shows any warnings.
    pub fn compile(&self) -> Result<Compiled> {
        let compiled = match &self.saved {
            Some(plan) => saved::restore(plan),
            None => compile(&self.graph, &self.options),
        };
        let compiled = compiled.map_err(|error| error.at(&self.name))?;
        compiled.warnings.iter().for_each(|warning| terminal::note(&format!("warning: {warning}")));
        Ok(compiled)
    }

    /// The inputs in the graph's order, without those that became constants.
    pub fn arguments(&self, inputs: &Inputs) -> Result<Vec<Tensor>> {
        let find = |name: &String| {
            let missing = || Error::new(format!("input `{name}` is not given"));
            inputs.get(name).cloned().ok_or_else(|| missing().with_help("add --input FILE"))
        };
        self.graph.inputs().iter().map(|port| find(&port.name)).collect()
    }

    /// The precision, as `--precision` spells it.
    pub fn precision(&self) -> String {
        self.options.precision.to_string()
    }

    /// The model and the target, in one line.
    pub fn title(&self) -> String {
        let Options { target, threads, .. } = &self.options;
        let title = format!("{} for {target}, {}", self.name, self.precision());
        match target {
            Target::Cpu(_) => format!("{title}, {}", plural(*threads, "thread")),
            _ => title,
        }
    }
}
