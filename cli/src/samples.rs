//! A folder of samples, to calibrate a model on or to measure its accuracy.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hardwire_compiler::import::foreign::{self, Role};
use hardwire_compiler::import::{Dim, convert_exactly};
use hardwire_compiler::{Error, Graph, Result, Tensor, TensorType, files};

use crate::args::ImportArgs;
use crate::data_set::{DataSet, tensor_stem};
use crate::model::Model;
use crate::tensors::slots::Slots;
use crate::tensors::tensor_file::{self, Array};
use crate::tensors::{self, Inputs};
use crate::terminal::{self, listed};

const LAYOUT: &str = "put a .npy, .npz or .pb file in it for each sample; for a model of several \
    inputs, an .npz with an array for each, or a folder with NAME.npy or input_K.npy for each";

/// Each file or folder in order of name, with its tensors. One may hold a stack of samples.
pub struct Samples(Vec<(PathBuf, Inputs)>);

impl Samples {
    /// Reads every sample of a folder, or of one file. There is at least one.
    pub fn read(data: &Path, model: &Model, import: &ImportArgs) -> Result<Self> {
        let [all, names] = model.input_names(import)?;
        let mut samples = Vec::new();
        for path in if data.is_file() { vec![data.to_owned()] } else { listing(data)? } {
            let found = match path.is_dir() {
                true => vec![match by_name(&path, &names)? {
                    Some(inputs) => inputs,
                    None => {
                        let mut stored = DataSet { path: path.clone() }.inputs(&all, &names)?;
                        model.convert_inputs(&mut stored).map(|_| stored)?
                    }
                }],
                false => in_file(&path, &names)?,
            };
            samples.extend(found.into_iter().map(|inputs| (path.clone(), inputs)));
        }
        Ok(Self(samples))
    }

    /// The first sample of each input whose shape the model's file leaves open.
    pub fn first(&self, model: &Model) -> Result<Inputs> {
        let mut first = Inputs::new();
        for input in model.inputs()? {
            let is_fixed = |dims: &Vec<Dim>| dims.iter().all(|dim| matches!(dim, Dim::Fixed(_)));
            let is_open = !input.shape.as_ref().is_some_and(is_fixed);
            let Some(tensor) = self.0[0].1.get(&input.name).filter(|_| is_open) else { continue };
            let is_stack = input.shape.is_some_and(|dims| dims.len() + 1 == tensor.shape().len());
            let one = || tensor.narrowed(0, 0..1).reshaped(&tensor.shape()[1..]);
            let has_one = is_stack && tensor.shape()[0] > 0;
            first.insert(input.name, if has_one { one() } else { tensor.clone() });
        }
        Ok(first)
    }

    /// The inputs of each run, in the graph's order.
    pub fn arguments(&self, graph: &Graph) -> Result<Vec<Vec<Tensor>>> {
        let mut runs = Vec::new();
        for (path, inputs) in &self.0 {
            self.check_constants(graph, inputs).map_err(|error| error.at(path.display()))?;
            let mut stacks = Vec::new();
            for port in graph.inputs() {
                let place = format!("{}: input `{}`", path.display(), port.name);
                let tensor = inputs.get(&port.name).ok_or_else(|| Error::new("it is not given"));
                let stack = tensor.and_then(|tensor| unstack(tensor, graph.ty(port.value)));
                stacks.push(stack.map_err(|error| error.at(place))?);
            }
            let count = stacks.first().map_or(1, Vec::len);
            if stacks.iter().any(|stack| stack.len() != count) {
                let error = Error::new("its inputs hold different numbers of samples");
                return Err(error.at(path.display()));
            }
            runs.extend(
                (0..count).map(|at| stacks.iter().map(|stack| stack[at].clone()).collect()),
            );
        }
        Ok(runs)
    }

    /// An input that a shape depends on is fixed at its first value, so no other may follow.
    fn check_constants(&self, graph: &Graph, inputs: &Inputs) -> Result<()> {
        let is_port = |name: &String| graph.inputs().iter().any(|port| port.name == *name);
        let differs =
            |name: &&String| !is_port(name) && inputs.get(*name) != self.0[0].1.get(*name);
        inputs.keys().find(differs).map_or(Ok(()), |name| {
            let message =
                format!("input `{name}` decides a shape, and differs from the first sample's");
            Err(Error::new(message).with_help("use samples that agree on it"))
        })
    }
}

/// The samples of a folder, in the order in which a model with state sees them.
fn listing(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_sample = |path: &PathBuf| path.is_dir() || tensor_file::is_one(path);
    let (mut samples, strays): (Vec<_>, Vec<_>) =
        files::entries(folder)?.into_iter().partition(is_sample);
    let stem = |path: &PathBuf| {
        let stem = if path.is_dir() { path.file_name() } else { path.file_stem() };
        stem.unwrap_or_default().to_string_lossy().to_lowercase()
    };
    // Numbers in names count up.
    samples.sort_by_cached_key(|path| (stem(path).len(), stem(path)));

    // A file that is named like the samples, and has no twin among them, was meant as one.
    let base = |path: &PathBuf| stem(path).split('.').next().unwrap_or_default().to_owned();
    let series = |path: &PathBuf| base(path).replace(|c: char| c.is_ascii_digit(), "");
    let bases: BTreeSet<String> = samples.iter().map(base).collect();
    let all_series: BTreeSet<String> = samples.iter().map(series).collect();
    let is_lost =
        |path: &&PathBuf| all_series.contains(&series(path)) && !bases.contains(&base(path));
    if let Some(lost) = strays.iter().find(is_lost) {
        let error = Error::new("this is named like a sample, but is no .npy, .npz or .pb file");
        let error = error.with_help("rename it, or move it away").at(lost.display());
        return Err(foreign::explain(lost, Role::Tensor, error));
    }
    if samples.is_empty() {
        // The first of a folder of images says what to do with them all.
        let error = Error::new("no file is in a format that is read").with_help(LAYOUT);
        let error = match strays.first() {
            Some(first) => foreign::explain(first, Role::Tensor, error),
            None => Error::new("it is empty").with_help(LAYOUT),
        };
        return Err(error.at(format_args!("{}: this folder has no samples", folder.display())));
    }
    if !strays.is_empty() {
        let name = |path: &PathBuf| path.file_name().unwrap_or_default().display().to_string();
        let names: Vec<String> = strays.iter().map(name).collect();
        terminal::warn(&format!("{}: not read as samples: {}", folder.display(), listed(&names)));
    }
    Ok(samples)
}

/// A file holds the inputs of one sample. For a model of one input, each nameless array is a sample.
fn in_file(path: &Path, names: &[String]) -> Result<Vec<Inputs>> {
    let arrays = tensor_file::read(path)?;
    match names {
        [name] if arrays.iter().all(|array| array.position().is_some()) => {
            let sample = |array: Array| Ok(Inputs::from([(name.clone(), array.tensor?)]));
            arrays.into_iter().map(sample).collect()
        }
        [_, _, ..] if !arrays[0].is_member => {
            let message = format!("one tensor cannot be the inputs {}", listed(names));
            Err(Error::new(message).at(path.display()).with_help(LAYOUT))
        }
        _ => {
            let mut slots = Slots::new("input", names);
            slots.add(path, arrays)?;
            Ok(vec![
                tensors::every(names, slots.finish()?).map_err(|error| error.at(path.display()))?,
            ])
        }
    }
}

/// The files of a folder that are named after the inputs, if it has one for each.
fn by_name(folder: &Path, names: &[String]) -> Result<Option<Inputs>> {
    let (paths, mut slots) = (files::entries(folder)?, Slots::new("input", names));
    let port = |path: &PathBuf| slots.port(tensor_stem(path)?.to_str()?);
    let named: Vec<(usize, &PathBuf)> =
        paths.iter().filter_map(|path| Some((port(path)?, path))).collect();
    let is_numbered =
        |path: &PathBuf| tensor_stem(path).is_some_and(|stem| stem.eq_ignore_ascii_case("input_0"));
    if named.is_empty() || named.len() < names.len() && paths.iter().any(is_numbered) {
        return Ok(None);
    }
    for (port, path) in named {
        slots.name(port, tensor_file::read_one(path, &names[port])?)?;
    }
    tensors::every(names, slots.finish()?).map(Some).map_err(|error| error.at(folder.display()))
}

/// One sample, or several that are joined or stacked along the first dimension.
fn unstack(tensor: &Tensor, ty: &TensorType) -> Result<Vec<Tensor>> {
    let (shape, wanted) = (tensor.shape(), &ty.shape[..]);
    let rows = match (shape, wanted) {
        _ if shape == wanted => None,
        ([count, rest @ ..], _) if rest == wanted && *count > 0 => Some(1),
        ([count, rest @ ..], [rows, others @ ..])
            if rest == others && *count > 0 && count.is_multiple_of(*rows) =>
        {
            Some(*rows)
        }
        _ => return Err(Error::new(format!("the model takes {ty}, not {}", tensor.ty()))),
    };
    let tensor = convert_exactly(tensor, ty.dtype)?;
    if let Some(at) = tensor.scalars().position(|value| value.to_f64().is_nan()) {
        return Err(Error::new(format!("element {at} is NaN")));
    }
    let Some(rows) = rows else { return Ok(vec![tensor]) };
    let sample = |first: usize| tensor.narrowed(0, first..first + rows).reshaped(wanted);
    Ok((0..shape[0]).step_by(rows).map(sample).collect())
}
