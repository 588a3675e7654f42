//! Finding a model from its path, and making a graph of it.

use std::path::{Path, PathBuf};

use hardwire_compiler::import::foreign::{self, Role};
use hardwire_compiler::import::{DeclaredInput, Imported, convert_exactly, onnx, tensorflow};
use hardwire_compiler::ir::Input;
use hardwire_compiler::{Compiled, Error, Graph, Options, Result, Target, Tensor, compile, files};

use crate::args::CompileArgs;
use crate::data_set::is_named;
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
        let explained = |role, error| foreign::explain(&file, role, error);
        let format = if let Some(declaration) = Declaration::open(&file)? {
            Format::Rust(declaration.into())
        } else if let Some(plan) = saved::open(&file)? {
            Format::Saved(plan)
        } else if is_tensorflow(&file)? {
            Format::TensorFlow(
                tensorflow::Model::open(&file).map_err(|it| explained(Role::GraphDef, it))?,
            )
        } else {
            Format::Onnx(onnx::Model::open(&file).map_err(|it| explained(Role::Onnx, it))?)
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
        let plain = |Imported { graph, files, .. }| (graph, Options::default(), files);
        let (graph, options, files) = match &self.format {
            Format::Onnx(model) => plain(model.import(&args.import.options(inputs)?)?),
            Format::TensorFlow(model) => plain(model.import(&args.import.options(inputs)?)?),
            Format::Saved(_) => return Err(saved::is_compiled().at(self.path.display())),
            Format::Rust(declaration) => declaration.at_one_size(&args.import, inputs)?,
        };
        let options = args.code.apply(options)?;
        Ok(Network { name: self.path.display().to_string(), graph, options, files, saved: None })
    }

    /// [`Self::network`] for a command that needs only the plan, and so takes a saved one too.
    pub fn runnable(&self, args: &CompileArgs, inputs: &Inputs) -> Result<Network> {
        let Format::Saved(plan) = &self.format else { return self.network(args, inputs) };
        saved::network(&self.path, plan, args).map_err(|error| error.at(self.path.display()))
    }
}

/// The model file of a folder.
pub fn file_in(folder: &Path) -> Result<PathBuf> {
    let paths = files::entries(folder)?;
    let named = |name| {
        let any_case = || paths.iter().find(|path| is_named(path, name)).cloned();
        Some(folder.join(name)).filter(|path| path.exists()).or_else(any_case)
    };
    ["model.onnx", "model.pb", "saved_model.pb"].into_iter().find_map(named).ok_or_else(|| {
        let error = Error::new("this folder has no model.onnx or model.pb");
        let error = error.at(folder.display()).with_help("name the model's file");
        foreign::explain(folder, Role::Onnx, error)
    })
}

/// Both formats are protocol buffers, and both are found in `.pb` files. An ONNX model opens with
/// its version number, and a GraphDef with a node.
fn is_tensorflow(file: &Path) -> Result<bool> {
    const FIRST_FIELD_AS_MESSAGE: u8 = 0x0a;
    Ok(!files::has_extension(file, &["onnx"])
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
    /// Every file that the graph was made from.
    pub files: Vec<PathBuf>,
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
        compiled.warnings.iter().for_each(|warning| terminal::warn(warning));
        Ok(compiled)
    }

    /// The inputs in the graph's order and element types, without those that became constants.
    pub fn arguments(&self, inputs: &Inputs) -> Result<Vec<Tensor>> {
        let find = |Input { name, value, .. }: &Input| {
            let missing = || Error::new(format!("input `{name}` is not given"));
            let given = inputs.get(name).ok_or_else(|| missing().with_help("add --input FILE"))?;
            let converted = convert_exactly(given, self.graph.dtype(*value));
            converted.map_err(|error| error.at(format_args!("input `{name}`")))
        };
        self.graph.inputs().iter().map(find).collect()
    }

    /// Refuses to let an option write to a file that the graph was made from.
    pub fn protect(&self, option: &str, path: &Path) -> Result<()> {
        let Ok(target) = path.canonicalize() else { return Ok(()) };
        if self.files.iter().any(|file| file.canonicalize().is_ok_and(|file| file == target)) {
            return Err(
                Error::new(format!("{option} would overwrite the model")).at(path.display())
            );
        }
        Ok(())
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
