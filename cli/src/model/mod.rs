//! Finding a model from its path, and making a graph of it.

pub mod declaration;
mod network;
pub mod saved;

use std::path::{Path, PathBuf};

use hardwire_compiler::import::foreign::{self, Role};
use hardwire_compiler::import::{DeclaredInput, FRONT_ENDS, FrontEnd, Imported, ModelFile};
use hardwire_compiler::sizes::{self, Interface};
use hardwire_compiler::{Error, Graph, Options, Result, files};

use self::declaration::Declaration;
pub use self::network::Network;
use crate::args::{CompileArgs, ImportArgs};
use crate::data_set::is_named;
use crate::tensors::Inputs;

/// A model that has been read, and whose shapes may still be open.
pub struct Model {
    /// As the user gave it.
    path: PathBuf,
    /// Its contents.
    pub format: Format,
}

/// The kinds of model file.
pub enum Format {
    File(&'static FrontEnd, Box<dyn ModelFile>),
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
        } else {
            let front = FrontEnd::of(&file)?;
            Format::File(front, front.open(&file)?)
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
            Format::File(_, model) => model.inputs(),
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
            Format::File(_, model) => model.output_names(),
            Format::Saved(plan) => saved::outputs(plan).map(|port| port.name.clone()).collect(),
            Format::Rust(declaration) => {
                declaration.graph().outputs().iter().map(|port| port.name.clone()).collect()
            }
        }
    }

    /// Fixes its shapes from the command line and from the tensors that it will be run on.
    pub fn network(&self, args: &CompileArgs, inputs: &Inputs) -> Result<Network> {
        self.network_with(args, inputs, false)
    }

    /// The same, where a size that is given replaces a declaration's own if it `is_pinned`.
    pub fn network_with(
        &self,
        args: &CompileArgs,
        inputs: &Inputs,
        is_pinned: bool,
    ) -> Result<Network> {
        let Source { graph, sized, options, files } = match &self.format {
            Format::File(_, model) => imported(&**model, &args.import, inputs)?,
            Format::Saved(_) => return Err(saved::is_compiled().at(self.path.display())),
            Format::Rust(declaration) => declaration.source(&args.import, inputs, is_pinned)?,
        };
        let (name, options) = (self.path.display().to_string(), args.code.apply(options)?);
        Ok(Network { name, graph, sized, options, files, saved: None })
    }

    /// [`Self::network`] for a command that needs only the plan, and so takes a saved one too.
    pub fn runnable(&self, args: &CompileArgs, inputs: &Inputs) -> Result<Network> {
        let Format::Saved(plan) = &self.format else { return self.network(args, inputs) };
        saved::network(&self.path, plan, args, inputs)
            .map_err(|error| error.at(self.path.display()))
    }
}

/// What a model gives a [`Network`].
pub struct Source {
    pub graph: Graph,
    pub sized: Option<(Vec<Graph>, Interface)>,
    pub options: Options,
    pub files: Vec<PathBuf>,
}

/// Imports a file at the sizes of the inputs, and at each that `--dim` lists.
fn imported(model: &dyn ModelFile, args: &ImportArgs, inputs: &Inputs) -> Result<Source> {
    let (open, mut options) = (args.open()?, args.options(inputs)?);
    if !inputs.is_empty() {
        options.dims.retain(|name, _| open.iter().all(|it| it.name != *name));
    }
    let Imported { graph, files, .. } = model.import(&options, None)?;
    let mut source = Source { graph, sized: None, options: Options::default(), files };
    if !open.is_empty() {
        options.samples.clear();
        let mut make = |sizes: &[usize]| {
            options.dims.extend(open.iter().map(|it| it.name.clone()).zip(sizes.iter().copied()));
            model.import(&options, None).map(|imported| imported.graph)
        };
        let all = sizes::combinations(open.iter().map(|it| &it.sizes[..]))?;
        let graphs = all.iter().map(|sizes| make(sizes)).collect::<Result<Vec<_>>>()?;
        let interface = Interface::of(&open, &graphs, &mut make, |_, error| error)?;
        source.sized = Some((graphs, interface));
    }
    Ok(source)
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
        foreign::explain(folder, Role::Model(&FRONT_ENDS[0]), error)
    })
}
