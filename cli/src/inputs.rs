//! The tensors that a model is run on: from the command line, from a folder, or made up.

use std::collections::BTreeMap;
use std::path::Path;

use hardwire_compiler::import::onnx;
use hardwire_compiler::{Error, Result, Tensor, TensorType, files};

use crate::args::ImportArgs;
use crate::data_set::DataSet;
use crate::model::Model;
use crate::npy;
use crate::terminal::{listed, plural};

/// Tensors by the name of the input that each is for.
pub type Inputs = BTreeMap<String, Tensor>;

/// The `--input` option.
#[derive(clap::Args)]
pub struct InputArgs {
    /// A .npy or .pb file for each input, in the model's order unless named [default: a folder's first data set]
    #[arg(long = "input", value_name = "[NAME=]FILE", num_args = 1..)]
    files: Vec<String>,
}

impl InputArgs {
    /// The given files, or else a folder's stored inputs, or else nothing.
    pub fn read(&self, model: &Model, import: &ImportArgs) -> Result<Inputs> {
        let mut names = model.input_names()?;
        if self.files.is_empty() {
            let stored = model.folder().map(DataSet::all_in).transpose()?.unwrap_or_default();
            return stored.first().map_or(Ok(Inputs::new()), |set| set.inputs(&names, import));
        }
        names.retain(|name| !import.supplies(name));
        let help = format!("the model takes {}: {}", plural(names.len(), "input"), listed(&names));
        let refuse = |message: String| Error::new(message).with_help(&help);

        let (mut inputs, mut unnamed) = (Inputs::new(), Vec::new());
        for argument in &self.files {
            match (split_name(argument, &names), argument.split_once('=')) {
                (Some((name, _)), _) if inputs.contains_key(name) => {
                    return Err(refuse(format!("input `{name}` is given twice")));
                }
                (Some((name, file)), _) => {
                    _ = inputs.insert(name.into(), read_file(file.as_ref())?)
                }
                (None, Some((name, _))) if !Path::new(argument).exists() => {
                    return Err(refuse(format!("there is no input `{name}`")));
                }
                (None, _) => unnamed.push(argument),
            }
        }
        names.retain(|name| !inputs.contains_key(name));
        if let Some(extra) = unnamed.get(names.len()) {
            return Err(refuse(format!("no input is left for {extra}")));
        }
        if let Some(missing) = names.get(unnamed.len()) {
            return Err(refuse(format!("input `{missing}` is not given")));
        }
        for (name, file) in names.into_iter().zip(unnamed) {
            inputs.insert(name, read_file(file.as_ref())?);
        }
        Ok(inputs)
    }
}

/// Splits `NAME=FILE` after the longest of `names` that fits, since either part may hold a `=`.
fn split_name<'a>(argument: &'a str, names: &[String]) -> Option<(&'a str, &'a str)> {
    let splits = argument.rmatch_indices('=').map(|(at, _)| (&argument[..at], &argument[at + 1..]));
    splits.into_iter().find(|(name, _)| names.iter().any(|known| known == name))
}

/// Reads a `.npy` file or an ONNX `TensorProto`.
pub fn read_file(path: &Path) -> Result<Tensor> {
    read_named(path).map(|(_, tensor)| tensor)
}

/// [`read_file`], with the name that the file gives the tensor, which may be empty.
pub fn read_named(path: &Path) -> Result<(String, Tensor)> {
    let file = files::map(path)?;
    let read = if file.starts_with(npy::MAGIC) || path.extension().is_some_and(|it| it == "npy") {
        npy::decode(&file).map(|tensor| (String::new(), tensor))
    } else {
        let help = "a tensor is read from a .npy file, or a .pb file with an ONNX TensorProto";
        onnx::read_tensor(file).map_err(|error| error.with_help(help))
    };
    read.map_err(|error| error.at(path.display()))
}

/// An input to time a model on: floats spread over -1 to 1, or ones, which suit masks and indices.
pub fn synthetic(ty: &TensorType) -> Tensor {
    if !ty.dtype.is_float() {
        return Tensor::splat(ty.dtype, &ty.shape, 1);
    }
    let spread = |at: usize| (at as f64 * std::f64::consts::SQRT_2).fract() * 2.0 - 1.0;
    Tensor::from_scalars(ty.dtype, &ty.shape, (1..=ty.elements()).map(spread))
}
