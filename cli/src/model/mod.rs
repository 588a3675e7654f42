//! Finding a model from its path, and making a graph of it.

pub mod declaration;
mod files;
mod network;
pub mod saved;
mod scopes;

use std::path::{Path, PathBuf};

use hardwire_compiler::entries::{self, Entry};
use hardwire_compiler::import::foreign::{self, Role};
use hardwire_compiler::import::{DeclaredInput, FRONT_ENDS, PortFormat};
use hardwire_compiler::{DType, Error, Graph, Options, Result, Tensor};

use self::declaration::Declaration;
use self::files::File;
pub use self::network::Network;
use crate::args::{CompileArgs, EntryArgs, ImportArgs};
use crate::data_set::is_named;
use crate::tensors::Inputs;
use crate::terminal::listed;

/// A model that has been read, and whose shapes may still be open.
pub struct Model {
    /// As the user gave them.
    paths: Vec<PathBuf>,
    format: Format,
    /// The entries that are run, in order. The command is about the last.
    chosen: Vec<usize>,
}

/// The kinds of model file.
enum Format {
    Files(Vec<File>),
    Saved(hardwire_loader::Plan),
    Rust(Box<Declaration>),
}

/// One entry that is run, and the tensors that it has been given, by its own names for them.
pub struct Stage {
    pub entry: usize,
    pub inputs: Inputs,
}

impl Model {
    /// Reads a model, for a command that runs it and so must be told which of several entries.
    pub fn open(paths: &[PathBuf], entry: &EntryArgs, import: &ImportArgs) -> Result<Self> {
        let model = Self::open_whole(paths, entry, import)?;
        if let (names @ [_, _, ..], []) = (&model.entries()[..], &entry.names[..]) {
            let error = Error::new(format!("the model has the entries {}", listed(names)));
            return Err(error.at(model.name()).with_help("choose one with --entry NAME"));
        }
        Ok(model)
    }

    /// Reads model files, the one in a folder, a saved plan or the declaration `FILE.rs::NAME`.
    /// Unless others are chosen, its first entry is.
    pub fn open_whole(paths: &[PathBuf], entry: &EntryArgs, import: &ImportArgs) -> Result<Self> {
        let (mut read, mut other) = (Vec::new(), None);
        for argument in paths {
            let (name, path) = files::split_entry(argument);
            let name = name.or_else(|| (paths.len() > 1).then(|| files::default_entry(&path)));
            let file = if path.is_dir() { file_in(&path)? } else { path };
            other = match Declaration::open(&file)? {
                Some(declaration) => Some(Format::Rust(declaration.into())),
                None => saved::open(&file)?.map(Format::Saved),
            };
            match other {
                None => read.extend(File::open(&file, name)?),
                Some(_) if name.is_none() => {}
                Some(_) => {
                    let error =
                        Error::new("only a model file, such as an ONNX one, can be an entry");
                    return Err(error.at(file.display()).with_help("give this one by itself"));
                }
            }
        }
        files::check_names(&read)?;
        let prepared = || files::convert(files::start(read, import)?, import).map(Format::Files);
        let format = other.map_or_else(prepared, Ok)?;
        let mut model = Self { paths: paths.to_vec(), format, chosen: Vec::new() };
        for name in &entry.names {
            let index = entries::find(name, model.entries().iter().map(String::as_str));
            let index = index.map_err(|error| error.at(model.name()))?;
            if model.chosen.contains(&index) {
                return Err(Error::new(format!("--entry names `{name}` twice")));
            }
            model.chosen.push(index);
        }
        model.chosen.extend(entry.names.is_empty().then_some(0));
        Ok(model)
    }

    /// Its paths.
    pub fn name(&self) -> String {
        Vec::from_iter(self.paths.iter().map(|path| path.display().to_string())).join(" ")
    }

    /// The name of each of its entries.
    pub fn entries(&self) -> Vec<String> {
        match &self.format {
            Format::Files(files) => files.iter().map(|file| file.entry.clone()).collect(),
            Format::Saved(plan) => plan.entries().iter().map(|it| it.name.clone()).collect(),
            Format::Rust(declaration) => {
                declaration.entries().iter().map(|it| it.name.clone()).collect()
            }
        }
    }

    /// Each chosen entry, with what comes before the names of its inputs.
    fn prefixes(&self) -> Vec<(usize, String)> {
        let (names, last) = (self.entries(), self.chosen[self.chosen.len() - 1]);
        let prefix = |at: usize| if at == last { String::new() } else { format!("{}:", names[at]) };
        self.chosen.iter().map(|&at| (at, prefix(at))).collect()
    }

    /// The folder that it was given as, if it was.
    pub fn folder(&self) -> Option<&Path> {
        Some(self.paths[0].as_path()).filter(|path| self.paths.len() == 1 && path.is_dir())
    }

    /// The chosen entry, if it is one of several signatures of a single file.
    pub fn signature(&self) -> Option<&str> {
        let Format::Files(files) = &self.format else { return None };
        let file = &files[self.chosen[0]];
        (self.paths.len() == 1 && file.is_signature).then_some(&file.entry)
    }

    /// Whether it is a saved plan.
    pub fn is_saved(&self) -> bool {
        matches!(self.format, Format::Saved(_))
    }

    fn inputs_of(&self, entry: usize) -> Result<Vec<DeclaredInput>> {
        match &self.format {
            Format::Files(files) => files[entry].model.inputs(),
            Format::Saved(plan) => Ok(saved::inputs(&plan.entries()[entry])),
            Format::Rust(declaration) => Ok(declaration.inputs(entry)),
        }
    }

    /// The inputs of the chosen entries, in order, as the model declares them.
    pub fn inputs(&self) -> Result<Vec<DeclaredInput>> {
        self.inputs_where(|_, _| true)
    }

    fn inputs_where(&self, keep: impl Fn(usize, &str) -> bool) -> Result<Vec<DeclaredInput>> {
        let mut all = Vec::new();
        for (entry, prefix) in self.prefixes() {
            let kept = self.inputs_of(entry)?.into_iter().filter(|it| keep(entry, &it.name));
            all.extend(kept.map(|it| DeclaredInput { name: format!("{prefix}{}", it.name), ..it }));
        }
        Ok(all)
    }

    /// The names of all those, and of the ones that a run takes, which are neither bound nor states.
    pub fn input_names(&self, import: &ImportArgs) -> Result<[Vec<String>; 2]> {
        let options = match &self.format {
            Format::Files(files) => scopes::divide(import, files)?,
            _ => vec![import.clone(); self.entries().len()],
        };
        let taken = self.inputs_where(|entry, name| !options[entry].supplies(name))?;
        Ok([self.inputs()?, taken].map(|all| all.into_iter().map(|input| input.name).collect()))
    }

    /// The names of the last chosen entry's own outputs, in order.
    pub fn output_names(&self) -> Vec<String> {
        let entry = self.chosen[self.chosen.len() - 1];
        match &self.format {
            Format::Files(files) => files[entry].model.output_names(),
            Format::Saved(plan) => {
                saved::outputs(&plan.entries()[entry]).map(|it| it.name.clone()).collect()
            }
            Format::Rust(declaration) => {
                declaration.graph(entry).outputs().iter().map(|port| port.name.clone()).collect()
            }
        }
    }

    /// Converts what a data set stores for the file's own inputs to what its ports hold.
    /// Says whether that changed no value.
    pub fn convert_inputs(&self, stored: &mut Inputs) -> Result<bool> {
        let mut is_exact = true;
        for (entry, prefix) in self.prefixes() {
            for DeclaredInput { name, dtype, .. } in self.inputs_of(entry)? {
                if let Some(tensor) = stored.get_mut(&format!("{prefix}{name}")) {
                    is_exact &= self.convert(entry, (&name, dtype), tensor)?;
                }
            }
        }
        Ok(is_exact)
    }

    /// The same for an output of the last chosen entry.
    pub fn convert_output(&self, port: (&str, DType), stored: &mut Tensor) -> Result<()> {
        self.convert(self.chosen[self.chosen.len() - 1], port, stored).map(drop)
    }

    fn convert(
        &self,
        entry: usize,
        (port, dtype): (&str, DType),
        stored: &mut Tensor,
    ) -> Result<bool> {
        let format = match (&self.format, stored.dtype(), dtype) {
            (Format::Files(files), own, _) => files[entry].ports.of(port, own).cloned(),
            // A plan or a declaration shows only the type.
            (_, DType::F32, DType::F16 | DType::BF16) => Some(PortFormat::new(dtype)?),
            _ => None,
        };
        let Some(format) = format.filter(|_| stored.dtype().is_float()) else { return Ok(true) };
        let converted = format.of_tensor(stored);
        let is_exact;
        (*stored, is_exact) = converted.map_err(|error| error.at(format_args!("`{port}`")))?;
        Ok(is_exact)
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
        let stages = self.stages(inputs)?;
        let mut source = match &self.format {
            Format::Files(files) => files::source(files, &args.import, &stages)?,
            Format::Saved(_) => return Err(saved::is_compiled().at(self.name())),
            Format::Rust(declaration) => declaration.source(&args.import, &stages, is_pinned)?,
        };
        source.options = args.code.apply(source.options)?;
        Network::new(self, source, None)
    }

    /// [`Self::network`] for a command that needs only the plan, and so takes a saved one too.
    pub fn runnable(&self, args: &CompileArgs, inputs: &Inputs) -> Result<Network> {
        let Format::Saved(plan) = &self.format else { return self.network(args, inputs) };
        let source = saved::source(&self.paths[0], plan, args, &self.stages(inputs)?);
        Network::new(self, source.map_err(|error| error.at(self.name()))?, Some(plan.clone()))
    }

    fn stages(&self, inputs: &Inputs) -> Result<Vec<Stage>> {
        let stage = |(entry, prefix): (usize, String)| {
            let given = |DeclaredInput { name, .. }| {
                let tensor = inputs.get(&format!("{prefix}{name}"))?;
                Some((name, tensor.clone()))
            };
            Ok(Stage {
                entry,
                inputs: self.inputs_of(entry)?.into_iter().filter_map(given).collect(),
            })
        };
        self.prefixes().into_iter().map(stage).collect()
    }
}

/// What a model gives a [`Network`].
pub struct Source {
    /// The graph of each [`Stage`], at the sizes that it will be run on.
    pub stages: Vec<Graph>,
    /// What is compiled, which the entries divide. A saved plan has neither.
    pub graphs: Vec<Graph>,
    pub entries: Vec<Entry>,
    pub options: Options,
    pub files: Vec<PathBuf>,
}

/// The model file of a folder.
pub fn file_in(folder: &Path) -> Result<PathBuf> {
    let paths = hardwire_compiler::files::entries(folder)?;
    let named = |name| {
        let any_case = || paths.iter().find(|path| is_named(path, name)).cloned();
        Some(folder.join(name)).filter(|path| path.exists()).or_else(any_case)
    };
    ["model.onnx", "model.pb", "saved_model.pb", "model.tflite"]
        .into_iter()
        .find_map(named)
        .ok_or_else(|| {
            let error = Error::new("this folder has no model.onnx, model.pb or model.tflite");
            let error = error.at(folder.display()).with_help("name the model's file");
            foreign::explain(folder, Role::Model(&FRONT_ENDS[0]), error)
        })
}
