//! The file of a declaration's weights, in either format.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::import::gguf::Gguf;
use crate::import::safetensors::Safetensors;
use crate::ir::Tensor;
use crate::{Result, files};

pub(super) struct Checkpoint {
    reader: Reader,
    /// Each name that a tensor answers to, and the one that it has in the file.
    names: BTreeMap<String, String>,
}

enum Reader {
    Safetensors(Safetensors),
    Gguf(Gguf),
}

impl Checkpoint {
    pub fn open(path: &Path) -> Result<Self> {
        let owned = |(name, stored): (&str, &str)| (name.to_owned(), stored.to_owned());
        let own = |name| (name, name);
        Ok(if Gguf::claims(path) {
            let file = Gguf::open(path)?;
            let names = file.names().map(own).chain(file.aliases()).map(owned).collect();
            Self { names, reader: Reader::Gguf(file) }
        } else {
            let file = Safetensors::open(path).map_err(|error| name_the_file(path, error))?;
            Self {
                names: file.names().map(own).map(owned).collect(),
                reader: Reader::Safetensors(file),
            }
        })
    }

    pub fn files(&self) -> &[PathBuf] {
        match &self.reader {
            Reader::Safetensors(file) => file.files(),
            Reader::Gguf(file) => file.files(),
        }
    }

    /// Every name that a tensor answers to, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.keys().map(String::as_str)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    /// The names of each tensor. The last is its alias, if it has one.
    pub fn tensors(&self) -> impl Iterator<Item = Vec<&str>> {
        let mut all: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (name, stored) in &self.names {
            let names = all.entry(stored).or_insert(vec![stored]);
            names.extend((name != stored).then_some(name.as_str()));
        }
        all.into_values()
    }

    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        match &self.reader {
            Reader::Safetensors(file) => file.tensor(name),
            Reader::Gguf(file) => file.tensor(name),
        }
    }
}

/// A folder of GGUF files usually holds one model in several precisions.
fn name_the_file(folder: &Path, error: crate::Error) -> crate::Error {
    let paths = files::entries(folder).unwrap_or_default();
    let any = |extension| paths.iter().find(|path| files::has_extension(path, &[extension]));
    match (any("gguf"), any("safetensors")) {
        (Some(file), None) => error.with_help(format!("name a file, such as {}", file.display())),
        _ => error,
    }
}
