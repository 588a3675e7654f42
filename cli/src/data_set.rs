//! The ONNX test-data layout: `test_data_set_N/{input,output}_K.pb` beside a model.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use hardwire_compiler::{Error, Result, Tensor, files};

use crate::tensors::Inputs;
use crate::tensors::slots::Slots;
use crate::tensors::tensor_file;
use crate::terminal;

/// A folder of inputs, with the outputs that they must give.
pub struct DataSet {
    /// The `test_data_set_N` folder.
    pub path: PathBuf,
}

impl DataSet {
    /// The data sets of a model's folder, in numerical order.
    pub fn all_in(folder: &Path) -> Result<Vec<Self>> {
        let found = numbered(folder, "test_data_set_", |path| path.file_name())?;
        Ok(found.into_iter().map(|(_, path)| Self { path }).collect())
    }

    /// A tensor for each of the model's inputs that is `taken` by a run.
    pub fn inputs(&self, names: &[String], taken: &[String]) -> Result<Inputs> {
        let stored = self.read("input", names)?;
        let needed = names.iter().zip(stored).filter(|(name, _)| taken.contains(name));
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
    /// `inputs.npz` and `outputs.npz` hold several.
    fn read(&self, kind: &str, ports: &[String]) -> Result<Vec<Option<Tensor>>> {
        let (mut slots, mut arrays) = (Slots::new(kind, ports), Vec::new());
        for (number, path) in numbered(&self.path, &format!("{kind}_"), tensor_stem)? {
            let port = ports.get(number).map_or("", String::as_str);
            arrays.push((number, tensor_file::read_one(&path, port)?));
        }
        let named = arrays.iter().filter_map(|(_, array)| slots.port(&array.name));
        let by_name = BTreeSet::from_iter(named).len() == arrays.len();
        for (number, array) in arrays {
            slots.number(slots.port(&array.name).filter(|_| by_name).unwrap_or(number), array)?;
        }
        let archives = [format!("{kind}.npz"), format!("{kind}s.npz")];
        for path in files::entries(&self.path)? {
            if archives.iter().any(|name| is_named(&path, name)) {
                slots.add(&path, tensor_file::read(&path)?)?;
            }
        }
        slots.finish()
    }
}

/// Whether a file has this name, in any letter case.
pub fn is_named(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name))
}

/// The name of a file of tensors, without its extension.
pub fn tensor_stem(path: &Path) -> Option<&OsStr> {
    path.file_stem().filter(|_| tensor_file::is_one(path))
}

/// The entries of a folder whose `stem` is `prefix` and a number, with their numbers.
fn numbered(
    folder: &Path,
    prefix: &str,
    stem: fn(&Path) -> Option<&OsStr>,
) -> Result<Vec<(usize, PathBuf)>> {
    let rest = |name: Option<&OsStr>| {
        Some(name?.to_str()?.to_ascii_lowercase().strip_prefix(prefix)?.to_owned())
    };
    let mut found = Vec::new();
    for path in files::entries(folder)? {
        let has_number = |rest: String| rest.starts_with(|first: char| first.is_ascii_digit());
        if let Some(number) = rest(stem(&path)).and_then(|rest| rest.parse().ok()) {
            found.push((number, path));
        } else if rest(path.file_name()).is_some_and(has_number) {
            terminal::warn(&format!(
                "{} is not read: its name does not fit the layout",
                path.display()
            ));
        }
    }
    found.sort();
    Ok(found)
}
