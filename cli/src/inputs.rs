//! The tensors that a model is run on: from the command line, or from a folder.

use std::path::Path;

use hardwire_compiler::Result;

use crate::args::ImportArgs;
use crate::data_set::DataSet;
use crate::model::Model;
use crate::tensors::slots::Slots;
use crate::tensors::tensor_file;
use crate::tensors::{Inputs, every};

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
        let [all, names] = model.input_names(import)?;
        if self.files.is_empty() {
            let stored = model.folder().map(DataSet::all_in).transpose()?.unwrap_or_default();
            let mut inputs =
                stored.first().map_or(Ok(Inputs::new()), |it| it.inputs(&all, &names))?;
            return model.convert_inputs(&mut inputs).map(|_| inputs);
        }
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

/// Splits `NAME=FILE` after the longest name of a port that fits, since either part may hold a `=`.
fn split_name<'a>(argument: &'a str, slots: &Slots) -> Option<(usize, &'a str)> {
    let mut signs = argument.rmatch_indices('=');
    signs.find_map(|(at, _)| Some((slots.port(&argument[..at])?, &argument[at + 1..])))
}
