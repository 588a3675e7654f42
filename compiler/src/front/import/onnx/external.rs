//! Tensors that are stored in files beside the model.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;

use super::proto::Entry;
use crate::error::ensure;
use crate::import::ports::quoted;
use crate::{Error, Result, files};

/// The data files of one model, each mapped once.
pub(super) struct ExternalData<'a> {
    model: Option<&'a Path>,
    mapped: RefCell<BTreeMap<PathBuf, Bytes>>,
}

impl<'a> ExternalData<'a> {
    pub fn new(model: Option<&'a Path>) -> Self {
        Self { model, mapped: RefCell::default() }
    }

    /// The files that have been read.
    pub fn into_files(self) -> impl Iterator<Item = PathBuf> {
        self.mapped.into_inner().into_keys()
    }

    /// The `needed` bytes that a tensor's entries point to.
    pub fn read(&self, entries: &[Entry], needed: usize) -> Result<Bytes> {
        let entry = |key: &str| entries.iter().find(|entry| entry.key == key).map(|e| &e.value);
        let number = |key: &str, default: usize| {
            entry(key).map_or(Ok(default), |text| {
                text.parse()
                    .map_err(|_| Error::new(format!("{} is not a valid {key}", quoted(text))))
            })
        };
        let location = entry("location").ok_or_else(|| Error::new("its data has no location"))?;
        let (offset, length) = (number("offset", 0)?, number("length", needed)?);
        // Some writers give an unstated length as 0.
        let length = if length == 0 { needed } else { length };
        ensure!(length == needed, "it takes {needed} bytes, but its external data has {length}");
        let file = self.map(location)?;
        match offset.checked_add(length).filter(|&end| end <= file.len()) {
            Some(end) => Ok(file.slice(offset..end)),
            None => Err(Error::new(format!(
                "the external data {} is too short: it has {} bytes, and {length} are needed from byte {offset}",
                quoted(location),
                file.len()
            ))
            .with_help("download or export it again")),
        }
    }

    fn map(&self, location: &str) -> Result<Bytes> {
        let Some(model) = self.model else {
            return Err(Error::new(format!("its data is in the file {}", quoted(location)))
                .with_help("import the model by its path, so that files beside it can be found"));
        };
        let path =
            descent(location).map(|inside| model.parent().unwrap_or(Path::new("")).join(inside));
        if let Some(bytes) = path.as_ref().and_then(|path| self.mapped.borrow().get(path).cloned())
        {
            return Ok(bytes);
        }
        let Some(path) = path.filter(|path| !links_outside(path, model)) else {
            let location = quoted(location);
            return Err(Error::new(format!(
                "the external data {location} is outside the model's folder"
            ))
            .with_help("save the model again with its data beside it"));
        };
        let bytes = files::map(&path).map_err(|error| match error.help() {
            Some(_) => error,
            None => error.with_help("keep the model's data files beside it"),
        })?;
        self.mapped.borrow_mut().insert(path, bytes.clone());
        Ok(bytes)
    }
}

/// A location without its `.` and `..`, unless it leaves the folder that it starts in.
fn descent(location: &str) -> Option<PathBuf> {
    let mut path = PathBuf::new();
    for part in Path::new(location).components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::CurDir => {}
            Component::ParentDir if path.pop() => {}
            _ => return None,
        }
    }
    Some(path)
}

/// Whether `path` leads out of the model's folder. In a download cache the model is a link too,
/// and then the folder that it leads to also counts.
fn links_outside(path: &Path, model: &Path) -> bool {
    let Ok(real) = path.canonicalize() else { return false };
    let named = model.parent().map(|folder| Path::new(".").join(folder));
    let linked = model.canonicalize().ok().and_then(|model| model.parent().map(Path::to_owned));
    let mut folders = named.into_iter().chain(linked).filter_map(|path| path.canonicalize().ok());
    !folders.any(|folder| real.starts_with(folder))
}
