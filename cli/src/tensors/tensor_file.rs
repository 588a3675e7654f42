//! Files of tensors: NumPy's `.npy` and `.npz`, and ONNX's `TensorProto`.

use std::io::{Cursor, Read};
use std::path::Path;

use bytes::Bytes;
use hardwire_compiler::import::foreign::{self, Role};
use hardwire_compiler::import::onnx;
use hardwire_compiler::limits::MAX_TENSOR_BYTES;
use hardwire_compiler::{Error, Result, Tensor, files};
use zip::ZipArchive;

use crate::tensors::npy;
use crate::terminal::{self, listed, plural};

/// What the names of such files end in.
pub const EXTENSIONS: &[&str] = &["npy", "npz", "pb"];

/// One tensor of a file.
pub struct Array {
    /// The name that is stored with it, which may be empty.
    pub name: String,
    /// Its file, and in an archive its name too.
    pub place: String,
    /// Whether it is in an archive.
    pub is_member: bool,
    /// An archive may also hold what is no tensor, which matters only if it is used.
    pub tensor: Result<Tensor>,
}

impl Array {
    /// The K of `arr_K`, which `numpy.savez` calls an array that it is given no name for.
    pub fn position(&self) -> Option<usize> {
        self.name.strip_prefix("arr_")?.parse().ok()
    }
}

/// The tensors of a file. There is at least one.
pub fn read(path: &Path) -> Result<Vec<Array>> {
    let (file, place) = (files::map(path)?, path.display().to_string());
    let only = |(name, tensor)| {
        vec![Array { name, place: place.clone(), is_member: false, tensor: Ok(tensor) }]
    };
    let arrays = if file.starts_with(b"PK") {
        unpack(file, &place)
    } else if file.starts_with(npy::MAGIC) || files::has_extension(path, &["npy"]) {
        first_array(&file, &place).map(|tensor| only((String::new(), tensor)))
    } else {
        let help =
            "a tensor is read from a .npy or .npz file, or a .pb file with an ONNX TensorProto";
        onnx::read_tensor(file).map(only).map_err(|error| error.with_help(help))
    };
    arrays.map_err(|error| foreign::explain(path, Role::Tensor, error.at(&place)))
}

/// A file's only tensor, or else the one that is named after `port`.
pub fn read_one(path: &Path, port: &str) -> Result<Array> {
    let mut arrays = read(path)?;
    let named = arrays.iter().position(|array| array.name == port);
    let Some(at) = named.or((arrays.len() == 1).then_some(0)) else {
        let names: Vec<String> = arrays.into_iter().map(|array| array.name).collect();
        let error = Error::new(format!("it has no array `{port}`")).at(path.display());
        return Err(error.with_help(format!("its arrays are {}", listed(&names))));
    };
    Ok(arrays.swap_remove(at))
}

/// Whether a file's name or its first bytes say that it holds tensors.
pub fn is_one(path: &Path) -> bool {
    let is_array = || files::map(path).is_ok_and(|file| file.starts_with(npy::MAGIC));
    !path.is_dir() && files::has_extension(path, EXTENSIONS)
        || path.extension().is_none() && is_array()
}

/// NumPy also stops after the first array.
fn first_array(file: &Bytes, place: &str) -> Result<Tensor> {
    let (tensor, rest) = npy::decode(file)?;
    if rest > 0 {
        terminal::warn(&format!(
            "{place}: its array is read, and not the {} after it",
            plural(rest, "byte")
        ));
    }
    Ok(tensor)
}

/// The `.npy` files in a ZIP archive, those without a name first and in order.
fn unpack(file: Bytes, place: &str) -> Result<Vec<Array>> {
    let damaged = |error: &dyn std::error::Error| {
        Error::new(format!("the archive cannot be unpacked: {error}"))
            .with_help("write it again with `numpy.savez` or `numpy.savez_compressed`")
    };
    let mut archive = ZipArchive::new(Cursor::new(file)).map_err(|error| damaged(&error))?;
    let mut arrays = Vec::new();
    for at in 0..archive.len() {
        let mut member = archive.by_index(at).map_err(|error| damaged(&error))?;
        let name = member.name().map_err(|error| damaged(&error))?;
        let Some(name) = name.strip_suffix(".npy").map(String::from) else { continue };
        let (place, size, mut bytes) = (format!("{place}: `{name}`"), member.size(), Vec::new());
        let tensor = if size > MAX_TENSOR_BYTES as u64 {
            Err(Error::new(format!("it is over the limit of {} GiB", MAX_TENSOR_BYTES >> 30)))
        } else {
            member.read_to_end(&mut bytes).map_err(|error| damaged(&error))?;
            first_array(&bytes.into(), &place)
        };
        arrays.push(Array {
            name,
            is_member: true,
            tensor: tensor.map_err(|error| error.at(&place)),
            place,
        });
    }
    arrays.sort_by_key(|array| array.position().unwrap_or(usize::MAX));
    if arrays.is_empty() {
        return Err(Error::new("the archive holds no array"));
    }
    Ok(arrays)
}
