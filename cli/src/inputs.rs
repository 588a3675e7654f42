//! The tensors that a model is run on: from the command line, from a folder, or made up.

use std::collections::BTreeMap;
use std::path::Path;

use hardwire_compiler::{Error, Result, Tensor, TensorType};

use crate::args::ImportArgs;
use crate::data_set::DataSet;
use crate::model::Model;
use crate::slots::{Slots, described};
use crate::tensor_file;

/// Tensors by the name of the input that each is for.
pub type Inputs = BTreeMap<String, Tensor>;

/// The `--input` option.
#[derive(clap::Args)]
pub struct InputArgs {
    /// A .npy or .pb file for each input, in the model's order unless named, or an .npz of several [default: a folder's first data set]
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
        let mut slots = Slots::new("input", &names);
        for argument in &self.files {
            match (split_name(argument, &slots), argument.split_once('=')) {
                (Some((port, file)), _) => {
                    slots.name(port, tensor_file::read_one(file.as_ref(), &names[port])?)?;
                }
                (None, Some((name, _))) if !Path::new(argument).exists() => {
                    return Err(slots.refusal(format!("there is no input `{name}`")));
                }
                (None, _) => slots.add(argument.as_ref(), tensor_file::read(argument.as_ref())?)?,
            }
        }
        every(&names, slots.finish()?)
    }
}

/// The tensors by name, unless an input has none.
pub fn every(names: &[String], tensors: Vec<Option<Tensor>>) -> Result<Inputs> {
    let missing = |name| {
        Error::new(format!("input `{name}` is not given")).with_help(described("input", names))
    };
    let named = |(name, tensor): (&String, Option<Tensor>)| {
        Ok((name.clone(), tensor.ok_or_else(|| missing(name.clone()))?))
    };
    names.iter().zip(tensors).map(named).collect()
}

/// Splits `NAME=FILE` after the longest name of a port that fits, since either part may hold a `=`.
fn split_name<'a>(argument: &'a str, slots: &Slots) -> Option<(usize, &'a str)> {
    let mut signs = argument.rmatch_indices('=');
    signs.find_map(|(at, _)| Some((slots.port(&argument[..at])?, &argument[at + 1..])))
}

/// An input to time a model on: floats spread over -1 to 1, or ones, which suit masks and indices.
pub fn synthetic(ty: &TensorType) -> Tensor {
    if !ty.dtype.is_float() {
        return Tensor::splat(ty.dtype, &ty.shape, 1);
    }
    let spread = |at: usize| (at as f64 * std::f64::consts::SQRT_2).fract() * 2.0 - 1.0;
    Tensor::from_scalars(ty.dtype, &ty.shape, (1..=ty.elements()).map(spread))
}
