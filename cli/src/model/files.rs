//! Model files, each of which is one entry of a model.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hardwire_compiler::entries::{self, Entry, FORWARD};
use hardwire_compiler::import::{
    DeclaredInput, Dim, FrontEnd, Growth, Imported, ModelFile, PortFormats, start_at,
};
use hardwire_compiler::sizes::{self, Interface};
use hardwire_compiler::{Error, Graph, Options, Result, Tensor};

use super::{Source, Stage, scopes};
use crate::args::{ImportArgs, Shape};
use crate::tensors::Inputs;

/// A model file that has been read.
pub struct File {
    /// The name of its entry.
    pub entry: String,
    /// Whether that is its own, and not the one of a model that names none.
    pub is_named: bool,
    /// Whether the entry is one of several signatures of the file.
    pub is_signature: bool,
    pub front: &'static FrontEnd,
    pub model: Box<dyn ModelFile>,
    /// The formats that `--port` has given it.
    pub ports: PortFormats,
}

impl File {
    /// The file as one entry, or as one for each of its signatures if it has several. A name that
    /// it is given must then be one of theirs.
    pub fn open(path: &Path, entry: Option<String>) -> Result<Vec<Self>> {
        let (front, is_named) = (FrontEnd::of(path)?, entry.is_some());
        let model = front.open(path)?;
        let signatures = model.signatures();
        if signatures.len() < 2 {
            let entry = entry.unwrap_or_else(|| FORWARD.to_owned());
            let (is_signature, ports) = (false, PortFormats::default());
            return Ok(vec![Self { entry, is_named, is_signature, front, model, ports }]);
        }
        let chosen = entry.filter(|name| *name != default_entry(path) || signatures.contains(name));
        let select = |entry: String| {
            let mut model = front.open(path)?;
            model.select(&entry).map(|()| Self {
                entry,
                is_named: true,
                is_signature: true,
                front,
                model,
                ports: PortFormats::default(),
            })
        };
        chosen.map_or(signatures, |name| vec![name]).into_iter().map(select).collect()
    }
}

/// Makes each file start where `--inputs` says.
pub fn start(files: Vec<File>, args: &ImportArgs) -> Result<Vec<File>> {
    if args.starts.is_empty() {
        return Ok(files);
    }
    let options = scopes::divide(args, &files)?;
    let start = |(file, own): (File, ImportArgs)| match &own.starts[..] {
        [] => Ok(file),
        starts => {
            Ok(File { model: start_at(file.model, starts, &own.options(&Inputs::new())?)?, ..file })
        }
    };
    files.into_iter().zip(options).map(start).collect()
}

/// Gives each file the ports that `--port` asks for.
pub fn convert(files: Vec<File>, args: &ImportArgs) -> Result<Vec<File>> {
    if args.ports.is_empty() {
        return Ok(files);
    }
    let options = scopes::divide(args, &files)?;
    let convert = |(mut file, own): (File, ImportArgs)| {
        own.ports.into_iter().try_for_each(|(name, it)| file.ports.set(name.as_deref(), it))?;
        Ok(File { model: file.ports.around(file.model), ..file })
    };
    files.into_iter().zip(options).map(convert).collect()
}

/// Splits `ENTRY=FILE`, unless a file has that whole name.
pub fn split_entry(argument: &Path) -> (Option<String>, PathBuf) {
    let is_name = |name: &str| !name.is_empty() && !name.contains(std::path::is_separator);
    match argument.to_str().and_then(|text| text.split_once('=')) {
        Some((name, file)) if is_name(name) && !argument.exists() => {
            (Some(name.into()), file.into())
        }
        _ => (None, argument.to_owned()),
    }
}

/// One file, at the sizes of its inputs and at each that `--dim` lists.
struct Import {
    graph: Graph,
    sized: (Vec<Graph>, Interface),
    files: Vec<PathBuf>,
}

/// Imports each file, and joins their states.
pub fn source(files: &[File], args: &ImportArgs, stages: &[Stage]) -> Result<Source> {
    let mut options = Vec::from_iter(scopes::divide(args, files)?.into_iter().enumerate());
    let growing = options.iter().map(|(index, own)| growing(&*files[*index].model, own));
    let growing = growing.collect::<Result<Vec<_>>>()?.concat();
    options.iter_mut().for_each(|(_, own)| own.growing.clone_from(&growing));
    // A file that makes a state tells those which read it what shape it has.
    options.sort_by_key(|(_, own)| (!own.held.is_empty(), own.stored.is_empty()));
    let (mut imports, mut shapes, none) = (BTreeMap::new(), BTreeMap::new(), Inputs::new());
    for (index, mut own) in options {
        let model = &*files[index].model;
        for input in model.inputs()? {
            let is_state =
                own.held.contains(&input.name) || own.state.iter().any(|it| it.0 == input.name);
            if let Some(shape) =
                shapes.get(&input.name).filter(|_| is_state && is_open(&input, &own))
            {
                own.shape.push((input.name, Shape(Vec::clone(shape))));
            }
        }
        let stage = stages.iter().find(|stage| stage.entry == index);
        let import = import(model, &own, stage.map_or(&none, |stage| &stage.inputs))?;
        let states = import.graph.states().iter();
        shapes.extend(states.map(|state| (state.name.clone(), state.initial.shape().to_vec())));
        imports.insert(index, import);
    }
    let (mut graphs, mut all, mut read) = (Vec::new(), Vec::new(), Vec::new());
    let (mut exact, mut single) = (Vec::new(), Vec::new());
    for (index, Import { graph, sized: (own, interface), files: paths }) in imports {
        let (name, first) = (files[index].entry.clone(), graphs.len());
        graphs.extend(own);
        single.push(Entry {
            name: name.clone(),
            graphs: index..index + 1,
            interface: Interface::default(),
        });
        all.push(Entry { name, graphs: first..graphs.len(), interface });
        exact.push(graph);
        read.extend(paths);
    }
    let states = entries::states(&graphs, &all, |_, _| false).map_err(|clash| clash.error)?;
    entries::share(&mut graphs, &all, &states)?;
    entries::share(&mut exact, &single, &states)?;
    let stages = stages.iter().map(|stage| exact[stage.entry].clone()).collect();
    Ok(Source { stages, graphs, entries: all, options: Options::default(), files: read })
}

/// The states of a file that have a bounded dimension.
fn growing(model: &dyn ModelFile, args: &ImportArgs) -> Result<Vec<(String, Growth)>> {
    let growth = |(axis, dim): (usize, &Dim)| {
        let mut bounded = args.dim.iter().filter(|(_, sizes)| sizes.is_bound);
        let (name, sizes) = bounded.find(|(name, _)| *dim == Dim::Named(name.clone()))?;
        Some(Growth { axis, dimension: name.clone(), bound: sizes.all[0] })
    };
    let cache = |DeclaredInput { name, shape, .. }| {
        let growth = shape?.iter().enumerate().find_map(growth)?;
        args.state.iter().any(|(state, _)| *state == name).then_some((name, growth))
    };
    Ok(model.inputs()?.into_iter().filter_map(cache).collect())
}

/// Whether neither the file nor an option gives all of an input's sizes.
fn is_open(input: &DeclaredInput, args: &ImportArgs) -> bool {
    let is_known = |dim: &Dim| match dim {
        Dim::Fixed(_) => true,
        Dim::Named(name) => args.dim.iter().any(|it| it.0 == *name),
        Dim::Unknown => false,
    };
    args.shape.iter().all(|it| it.0 != input.name)
        && !input.shape.as_ref().is_some_and(|dims| dims.iter().all(is_known))
}

fn import(model: &dyn ModelFile, args: &ImportArgs, inputs: &Inputs) -> Result<Import> {
    let (mut open, mut options) = (args.open()?, args.options(inputs)?);
    // The model keeps the length of a cache itself.
    open.retain(|it| args.growing.iter().all(|(_, growth)| growth.dimension != it.name));
    let bounded = options.bounded.clone();
    options.bounded.retain(|name| open.iter().all(|it| it.name != *name));
    if !inputs.is_empty() {
        options.dims.retain(|name, _| open.iter().all(|it| it.name != *name));
    }
    let Imported { graph, files, .. } = model.import(&options, None)?;
    if open.is_empty() {
        return Ok(Import { sized: (vec![graph.clone()], Interface::default()), graph, files });
    }
    for input in model.inputs()? {
        let shape = options.samples.get(&input.name).map_or(&[][..], Tensor::shape);
        for (dim, &size) in input.shape.iter().flatten().zip(shape) {
            let Dim::Named(name) = dim else { continue };
            options.dims.entry(name.clone()).or_insert(size);
        }
    }
    options.samples.clear();
    options.bounded = bounded;
    let names = Vec::from_iter(open.iter().map(|it| it.name.clone()));
    let mut make = |sizes: &[usize]| {
        options.dims.extend(names.iter().cloned().zip(sizes.iter().copied()));
        model.import(&options, None).map(|imported| imported.graph)
    };
    sizes::fit_rungs(&mut open, |sizes| make(sizes).is_ok());
    let all = sizes::combinations(open.iter().map(|it| &it.sizes[..]))?;
    let graphs = all.iter().map(|sizes| make(sizes)).collect::<Result<Vec<_>>>()?;
    let interface = Interface::of(&open, &graphs, &mut make, |_, error| error)?;
    Ok(Import { graph, sized: (graphs, interface), files })
}

/// The name of the entry that a file is, where none is given.
pub fn default_entry(path: &Path) -> String {
    let name = if path.is_dir() { path.file_name() } else { path.file_stem() };
    name.unwrap_or_default().to_string_lossy().into_owned()
}

/// Refuses two files of one name.
pub fn check_names(files: &[File]) -> Result<()> {
    let repeats = |&at: &usize| files[..at].iter().any(|other| other.entry == files[at].entry);
    (0..files.len()).find(repeats).map_or(Ok(()), |at| {
        let error = Error::new(format!("two entries are named `{}`", files[at].entry));
        Err(error.with_help("name each, as in encode=encoder/model.onnx"))
    })
}
