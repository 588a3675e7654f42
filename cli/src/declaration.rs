//! Models that are declared in Rust: reading one, and writing one for a model file.

use std::path::{Path, PathBuf};

use hardwire_compiler::declared::{self, Declared};
use hardwire_compiler::import::{Dim, ImportOptions, Imported};
use hardwire_compiler::{Error, Graph, Options, Result};

use crate::args::ImportArgs;
use crate::inputs::Inputs;
use crate::model::{Format, Model, file_in};
use crate::terminal;

/// A `#[hardwire::model]` module in a source file.
pub struct Declaration {
    file: PathBuf,
    declared: Declared,
}

impl Declaration {
    /// Reads `FILE.rs` or `FILE.rs::NAME`, if the path has either form.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let (file, name) = match path.to_str().and_then(|text| text.rsplit_once(".rs::")) {
            Some((stem, name)) => (format!("{stem}.rs").into(), Some(name)),
            None if path.extension().is_some_and(|it| it == "rs") => (path.to_owned(), None),
            None => return Ok(None),
        };
        Ok(Some(Self { declared: declared::load(&file, name)?, file }))
    }

    /// The graph at the least of its preferred sizes.
    pub fn graph(&self) -> &Graph {
        &self.declared.graphs[0]
    }

    /// The graph at the sizes that `--dim` and the inputs give, and the attribute's options.
    pub fn at_one_size(&self, import: &ImportArgs, inputs: &Inputs) -> Result<(Graph, Options)> {
        if *import != (ImportArgs { dim: import.dim.clone(), ..ImportArgs::default() }) {
            let error = Error::new("of the importing options, a declaration takes only --dim");
            return Err(error
                .with_help("write the others in its attribute")
                .at(self.file.display()));
        }
        let mut sizes = self.declared.sizes_of(inputs);
        sizes.extend(import.dim.iter().cloned());
        let mut declared = match sizes.is_empty() {
            true => self.declared.clone(),
            false => declared::load_with(&self.file, Some(&self.declared.name), &sizes)?,
        };
        Ok((declared.graphs.swap_remove(0), declared.options))
    }
}

/// The declaration that imports a model file as the command line does.
pub fn importing(
    model: &Model,
    path: &Path,
    import: &ImportArgs,
    inputs: &Inputs,
) -> Result<String> {
    let file = if path.is_dir() { file_in(path)? } else { path.to_owned() };
    let (key, imported, options) = self::import(model, path, import, inputs)?;
    let name = path.file_stem().map_or("net".into(), |stem| stem.to_string_lossy());
    let source = format!("{key} = {:?}", file.to_string_lossy());
    Ok(declared::signature(&imported.graph, &name, &source, &options))
}

/// Imports a model file for a declaration, whose setting for that format comes first.
pub fn import(
    model: &Model,
    path: &Path,
    import: &ImportArgs,
    inputs: &Inputs,
) -> Result<(&'static str, Imported, ImportOptions)> {
    let mut options = import.options(inputs)?;
    if options.default_dim.is_none() && leaves_sizes_open(model, &options)? {
        terminal::note("open dimensions are written as 1; --shape and --dim give other sizes");
        options.default_dim = Some(1);
    }
    let (key, imported) = match &model.format {
        Format::Onnx(model) => ("onnx", model.import(&options)?),
        Format::TensorFlow(model) => ("tf", model.import(&options)?),
        _ => return Err(Error::new("this needs an ONNX or a TensorFlow file").at(path.display())),
    };
    Ok((key, imported, options))
}

fn leaves_sizes_open(model: &Model, options: &ImportOptions) -> Result<bool> {
    let is_open = |dim: &Dim| match dim {
        Dim::Fixed(_) => false,
        Dim::Named(name) => !options.dims.contains_key(name),
        Dim::Unknown => true,
    };
    let is_given = |name| options.shapes.contains_key(name) || options.samples.contains_key(name);
    let inputs = model.file_inputs()?;
    Ok(inputs
        .iter()
        .any(|input| !is_given(&input.name) && input.shape.iter().flatten().any(is_open)))
}
