//! A folder of samples, to calibrate a model on or to measure its accuracy.

use std::path::{Path, PathBuf};

use hardwire_compiler::import::Dim;
use hardwire_compiler::{Error, Graph, Result, Tensor, TensorType};

use crate::args::ImportArgs;
use crate::data_set::DataSet;
use crate::inputs::{Inputs, read_file};
use crate::model::Model;
use crate::terminal::listed;

const LAYOUT: &str = "put a .npy or .pb file in it for each sample; for a model of several inputs, \
    a folder for each sample, with NAME.npy or input_K.npy for each input";

/// Each file or folder in order of name, with its tensors. One may hold a stack of samples.
pub struct Samples(Vec<(PathBuf, Inputs)>);

impl Samples {
    /// Reads every sample. There is at least one.
    pub fn read(folder: &Path, model: &Model, import: &ImportArgs) -> Result<Self> {
        let all = model.input_names()?;
        let names: Vec<String> =
            all.iter().filter(|name| !import.supplies(name)).cloned().collect();
        let failed = |error| Error::new(format!("cannot read {}: {error}", folder.display()));
        let entries = folder.read_dir().map_err(failed)?.map(|entry| Ok(entry?.path()));
        let mut paths = entries.collect::<Result<Vec<_>, _>>().map_err(failed)?;
        // Numbers in names count up, since a model with state sees the samples in this order.
        paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
        let mut samples = Vec::new();
        for path in paths {
            let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes()[0] == b'.');
            let inputs = match &names[..] {
                _ if is_hidden => continue,
                _ if path.is_dir() => match by_name(&path, &names)? {
                    Some(inputs) => inputs,
                    None => DataSet { path: path.clone() }.inputs(&all, import)?,
                },
                _ if path.extension().is_none_or(|it| it != "npy" && it != "pb") => continue,
                [name] => Inputs::from([(name.clone(), read_file(&path)?)]),
                _ => {
                    let message = format!("one file cannot hold the inputs {}", listed(&names));
                    return Err(Error::new(message).at(path.display()).with_help(LAYOUT));
                }
            };
            samples.push((path, inputs));
        }
        if samples.is_empty() {
            let error = Error::new("this folder has no samples");
            return Err(error.at(folder.display()).with_help(LAYOUT));
        }
        Ok(Self(samples))
    }

    /// The first sample of each input whose shape the model's file leaves open.
    pub fn first(&self, model: &Model) -> Result<Inputs> {
        let mut first = Inputs::new();
        for input in model.file_inputs()? {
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
}

/// The files of a folder that are named after the inputs, if it has one for each.
fn by_name(folder: &Path, names: &[String]) -> Result<Option<Inputs>> {
    let file = |name: &String| {
        let mut files = ["npy", "pb"].map(|kind| folder.join(format!("{name}.{kind}"))).into_iter();
        Some((name.clone(), files.find(|file| file.parent() == Some(folder) && file.is_file())?))
    };
    let files: Option<Vec<_>> = names.iter().map(file).collect();
    let read = |(name, file): (String, PathBuf)| Ok((name, read_file(&file)?));
    files.map(|files| files.into_iter().map(read).collect()).transpose()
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
    if tensor.dtype() != ty.dtype {
        return Err(Error::new(format!("the model takes {ty}, not {}", tensor.ty())));
    }
    if let Some(at) = tensor.scalars().position(|value| value.to_f64().is_nan()) {
        return Err(Error::new(format!("element {at} is NaN")));
    }
    let Some(rows) = rows else { return Ok(vec![tensor.clone()]) };
    let sample = |first: usize| tensor.narrowed(0, first..first + rows).reshaped(wanted);
    Ok((0..shape[0]).step_by(rows).map(sample).collect())
}
