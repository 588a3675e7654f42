//! The ONNX test-data layout: `test_data_set_N/{input,output}_K.pb` beside a model.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hardwire_compiler::{Error, Result, Tensor};

use crate::args::ImportArgs;
use crate::inputs::{Inputs, read_named};
use crate::terminal::{listed, plural};

/// A folder of inputs, with the outputs that they must give.
pub struct DataSet {
    /// The `test_data_set_N` folder.
    pub path: PathBuf,
}

impl DataSet {
    /// The data sets of a model's folder, in numerical order.
    pub fn all_in(folder: &Path) -> Result<Vec<Self>> {
        let found = numbered(folder, "test_data_set_", &[""])?;
        Ok(found.into_iter().map(|(_, path)| Self { path }).collect())
    }

    /// A tensor for each of the model's inputs that the command line does not supply.
    pub fn inputs(&self, names: &[String], import: &ImportArgs) -> Result<Inputs> {
        let stored = self.read("input", names)?;
        let needed = names.iter().zip(stored).filter(|(name, _)| !import.supplies(name));
        needed
            .map(|(name, tensor)| {
                Ok((name.clone(), tensor.ok_or_else(|| self.lacks("input", name))?))
            })
            .collect()
    }

    /// A tensor for each of the model's outputs, or only for the `chosen` ones.
    pub fn outputs(&self, names: &[String], chosen: Option<&[String]>) -> Result<Vec<Tensor>> {
        let stored = self.read("output", names)?;
        let find = |at: usize, name: &String| {
            let at =
                if chosen.is_some() { names.iter().position(|it| it == name) } else { Some(at) };
            at.and_then(|at| stored[at].clone()).ok_or_else(|| self.lacks("output", name))
        };
        chosen.unwrap_or(names).iter().enumerate().map(|(at, name)| find(at, name)).collect()
    }

    fn lacks(&self, kind: &str, name: &str) -> Error {
        Error::new(format!("nothing is stored for {kind} `{name}`")).at(self.path.display())
    }

    /// What is stored for each of `ports`: by name if each file names its own, or else by number.
    fn read(&self, kind: &str, ports: &[String]) -> Result<Vec<Option<Tensor>>> {
        let files = numbered(&self.path, &format!("{kind}_"), &[".pb", ".npy"])?;
        let tensors = files.iter().map(|(_, path)| read_named(path)).collect::<Result<Vec<_>>>()?;
        let port_of = |(name, _): &(String, Tensor)| ports.iter().position(|port| port == name);
        let named: Vec<usize> = tensors.iter().filter_map(port_of).collect();
        let by_name = BTreeSet::from_iter(&named).len() == files.len();

        let mut slots = vec![None; ports.len()];
        for (at, ((number, path), (_, tensor))) in files.iter().zip(tensors).enumerate() {
            let Some(slot @ None) = slots.get_mut(if by_name { named[at] } else { *number }) else {
                let help =
                    format!("the model has {}: {}", plural(ports.len(), kind), listed(ports));
                let error = Error::new(format!("no {kind} is left for {}", path.display()));
                return Err(error.with_help(help));
            };
            *slot = Some(tensor);
        }
        Ok(slots)
    }
}

/// The entries of a folder that are named `prefix`, a number and a suffix, with their numbers.
fn numbered(folder: &Path, prefix: &str, suffixes: &[&str]) -> Result<Vec<(usize, PathBuf)>> {
    let failed = |error| Error::new(format!("cannot read {}: {error}", folder.display()));
    let number = |path: &Path| {
        let rest = path.file_name()?.to_str()?.strip_prefix(prefix)?;
        suffixes.iter().find_map(|suffix| rest.strip_suffix(suffix)?.parse().ok())
    };
    let mut found = Vec::new();
    for entry in folder.read_dir().map_err(failed)? {
        let path = entry.map_err(failed)?.path();
        found.extend(number(&path).map(|number| (number, path)));
    }
    found.sort();
    Ok(found)
}
