//! Models that are declared in Rust: reading one, and writing one for a model file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hardwire_compiler::declared::{self, Declared};
use hardwire_compiler::entries::Entry;
use hardwire_compiler::import::{DeclaredInput, Dim, ImportOptions, Imported};
use hardwire_compiler::ir::Input;
use hardwire_compiler::sizes::is_length;
use hardwire_compiler::{Error, Graph, Options, Precision, Result, files};

use crate::args::{CodeArgs, CompileArgs, ImportArgs};
use crate::model::{Format, Model, Source, Stage, file_in};
use crate::tensors::Inputs;
use crate::terminal;

/// A `#[hardwire::model]` module in a source file.
pub struct Declaration {
    file: PathBuf,
    declared: Declared,
}

impl Declaration {
    /// Reads `FILE.rs` or `FILE.rs::NAME`, if the path has either form.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let is_rust = |file: &Path| files::has_extension(file, &["rs"]);
        let (file, name) = match path.to_str().and_then(|text| text.rsplit_once("::")) {
            Some((file, name)) if is_rust(file.as_ref()) => (file.into(), Some(name)),
            _ if is_rust(path) => (path.to_owned(), None),
            _ => return Ok(None),
        };
        Ok(Some(Self { declared: declared::load(&file, name)?, file }))
    }

    pub fn entries(&self) -> &[Entry] {
        &self.declared.entries
    }

    /// An entry's graph at the least of its preferred sizes.
    pub fn graph(&self, entry: usize) -> &Graph {
        &self.declared.graphs[self.entries()[entry].graphs.start]
    }

    /// The inputs of that graph.
    pub fn inputs(&self, entry: usize) -> Vec<DeclaredInput> {
        let graph = self.graph(entry);
        let declare = |port: &Input| DeclaredInput {
            name: port.name.clone(),
            dtype: graph.dtype(port.value),
            shape: Some(graph.shape(port.value).iter().copied().map(Dim::Fixed).collect()),
        };
        graph.inputs().iter().filter(|port| !is_length(&port.name)).map(declare).collect()
    }

    /// The model as a crate would have it, and its graphs at the sizes that `--dim` and the inputs
    /// give. A `--dim` that it does not allow, or any size if it `is_pinned`, replaces its own.
    pub fn source(&self, import: &ImportArgs, stages: &[Stage], is_pinned: bool) -> Result<Source> {
        let refuse = |message, help| Error::new(message).with_help(help).at(self.file.display());
        let has_one_size = import.dim.iter().all(|(_, sizes)| !sizes.is_open());
        if *import != (ImportArgs { dim: import.dim.clone(), ..ImportArgs::default() })
            || !has_one_size
        {
            let message = "of the importing options, a declaration takes only --dim NAME=N";
            return Err(refuse(message.to_owned(), "write the others in its attribute".to_owned()));
        }
        let load = |sizes: &BTreeMap<String, usize>| match sizes.is_empty() {
            true => Ok(self.declared.clone()),
            false => declared::load_with(&self.file, Some(&self.declared.name), sizes),
        };
        let allows = |name: &str, size| {
            !is_pinned && self.entries().iter().any(|it| it.interface.allows(name, size))
        };
        let given: BTreeMap<_, _> =
            import.dim.iter().map(|(name, it)| (name.clone(), it.all[0])).collect();
        let mut all = Vec::new();
        for stage in stages {
            let mut sizes = self.declared.sizes_for(stage.entry, &stage.inputs);
            sizes.retain(|name, _| !given.contains_key(name));
            if let Some((name, size)) =
                sizes.iter().find(|(name, size)| !is_pinned && !allows(name, **size))
            {
                let message = format!("the built model refuses the size {size} for `{name}`");
                let help = format!("--dim {name}={size} compiles another that takes it");
                return Err(refuse(message, help));
            }
            sizes.extend(given.clone());
            all.push(sizes);
        }
        let mut replaced: BTreeMap<_, _> = all.iter().flat_map(BTreeMap::clone).collect();
        replaced.retain(|name, size| !allows(name, *size));
        let Declared { graphs, entries, options, mut files, .. } = load(&replaced)?;
        let graph = |(stage, sizes): (&Stage, &BTreeMap<_, _>)| {
            if *sizes == replaced {
                return Ok(graphs[entries[stage.entry].graphs.start].clone());
            }
            load(sizes).map(|mut it| it.graphs.swap_remove(it.entries[stage.entry].graphs.start))
        };
        let stages = stages.iter().zip(&all).map(graph).collect::<Result<_>>()?;
        files.push(self.file.clone());
        Ok(Source { stages, graphs, entries, options, files })
    }
}

/// The declaration that imports a model file as the command line does.
pub fn importing(
    model: &Model,
    path: &Path,
    CompileArgs { code, import }: &CompileArgs,
    inputs: &Inputs,
) -> Result<String> {
    let file = if path.is_dir() { file_in(path)? } else { path.to_owned() };
    let (key, imported, options) = self::import(model, path, import, inputs)?;
    let name = path.file_stem().map_or("net".into(), |stem| stem.to_string_lossy());
    let settings = settings(code, &code.apply(Options::default())?, |_, file| file.to_owned())?;
    let source = format!("{key} = {:?}{}{settings}", file.to_string_lossy(), ports(model, import));
    Ok(declared::signature(&imported.graph, &name, &source, &options))
}

/// Imports a model file for a declaration, whose setting for that format comes first.
pub fn import(
    model: &Model,
    path: &Path,
    import: &ImportArgs,
    inputs: &Inputs,
) -> Result<(&'static str, Imported, ImportOptions)> {
    if !import.open()?.is_empty() {
        let error = Error::new("several sizes of a dimension are not written to a declaration");
        return Err(error.with_help("give one, and list the others in the attribute afterwards"));
    }
    let file = match &model.format {
        Format::Files(files) if model.signature().is_some() => &files[model.chosen[0]],
        Format::Files(files) if !files[0].is_named => &files[0],
        _ => {
            return Err(Error::new("this needs a model file, such as an ONNX one, by itself")
                .at(path.display()));
        }
    };
    let mut options =
        super::scopes::divide(import, std::slice::from_ref(file))?[0].options(inputs)?;
    let guesses = options.default_dim.is_none();
    options.default_dim = options.default_dim.or(Some(1));
    let (key, imported) = (file.front.key, file.model.import(&options, None)?);
    let open = made_one(model, &options, &imported.graph)?;
    if guesses && !open.is_empty() {
        let open = open.join(", ");
        terminal::warn(&format!(
            "open dimensions are written as 1: {open}\nhelp: --shape and --dim give other sizes"
        ));
    }
    Ok((key, imported, options))
}

/// Each dimension that the file leaves open and that no option or input gave a size.
fn made_one(model: &Model, options: &ImportOptions, graph: &Graph) -> Result<Vec<String>> {
    let is_given = |name| options.shapes.contains_key(name) || options.samples.contains_key(name);
    let inputs = graph.inputs().iter().map(|input| (&input.name, input.value));
    let ports: Vec<_> =
        inputs.chain(graph.states().iter().map(|it| (&it.name, it.value))).collect();
    let (declared, mut open) = (model.inputs()?, Vec::new());
    for DeclaredInput { name, shape, .. } in declared.iter().filter(|it| !is_given(&it.name)) {
        let port = ports.iter().find(|(port, _)| *port == name);
        for (axis, dim) in shape.iter().flatten().enumerate() {
            open.push(match dim {
                // Its namesake in another input may have had a size.
                _ if port.is_some_and(|&(_, value)| graph.shape(value)[axis] != 1) => continue,
                Dim::Named(dim) if !options.dims.contains_key(dim) => {
                    format!("`{dim}` of `{name}`")
                }
                Dim::Unknown => format!("axis {axis} of `{name}`"),
                _ => continue,
            });
        }
    }
    Ok(open)
}

/// The settings for the file's signature, `--inputs` and `--port`, each after a comma. The function
/// that is declared has the plain types.
pub fn ports(model: &Model, import: &ImportArgs) -> String {
    let signature = model.signature().map(|name| format!(", signature = {name:?}"));
    let names = Vec::from_iter(import.starts.iter().map(|(name, _)| name));
    let formats =
        import.ports.iter().filter_map(|(name, it)| Some(format!("{:?} = {it}", name.as_ref()?)));
    let formats = Vec::from_iter(formats).join(", ");
    let starts = (!names.is_empty()).then(|| format!(", inputs = {names:?}"));
    let formats = (!formats.is_empty()).then(|| format!(", ports({formats})"));
    [signature, starts, formats].into_iter().flatten().collect()
}

/// The rest of the attribute, with a comma before each setting.
///
/// `place` gets a file's usual name in a crate and its path now, and gives the path to write.
pub fn settings(
    code: &CodeArgs,
    options: &Options,
    mut place: impl FnMut(&str, &Path) -> PathBuf,
) -> Result<String> {
    if !options.optimise || !options.config.is_empty() {
        let error = Error::new("--config and --no-optimise are not written to a declaration");
        return Err(error.with_help("add `config(..)` to the attribute afterwards"));
    }
    let mut text = String::new();
    let mut set = |is_given: bool, name: &str, value: String| {
        text.extend(is_given.then(|| format!(", {name} = {value}")));
    };
    let only: Vec<&str> = options.only.iter().map(|kind| kind.name()).collect();
    set(code.target.is_some(), "target", format!("{:?}", options.target.to_string()));
    set(options.threads > 1, "threads", options.threads.to_string());
    set(options.precision != Precision::F32, "precision", options.precision.to_string());
    set(!only.is_empty(), "only", format!("[{}]", only.join(", ")));
    set(!options.keep.is_empty(), "keep", format!("{:?}", options.keep));
    for (name, size) in [
        ("max_ram", options.max_ram),
        ("max_flash", options.max_flash),
        ("fast_ram", options.fast_ram),
    ] {
        set(size.is_some(), name, size.map_or(0, |size| size.0).to_string());
    }
    set(options.fast_math, "fast_math", "true".into());
    set(options.self_test, "self_test", "true".into());
    set(options.require_tuning, "require_tuning", "true".into());
    for (name, copy, file) in
        [("tuning", "tuning.toml", &code.tuning), ("ranges", "model.ranges", &code.ranges)]
    {
        if let Some(file) = file {
            set(true, name, format!("{:?}", place(copy, file).to_string_lossy()));
        }
    }
    Ok(text)
}
