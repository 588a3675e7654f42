//! Named tensors in the safetensors format.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use safetensors::tensor::{Dtype, Metadata, TensorInfo};

use super::foreign::{self, Role};
use super::shards::{Checkpoint, cut_off, mixed, require};
use crate::error::{bail, ensure};
use crate::ir::{DType, Tensor, TensorType};
use crate::names::quoted;
use crate::{Error, Result, files};

/// The format's own bound on the size of a header.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The tensors of a checkpoint, in one file or in shards. Their bytes stay where they are.
#[derive(Clone, Debug, Default)]
pub struct Safetensors {
    /// Each tensor, with the data of its file.
    entries: BTreeMap<String, (TensorInfo, Bytes)>,
    files: Vec<PathBuf>,
}

impl Safetensors {
    /// Maps a checkpoint and checks its headers.
    ///
    /// `path` is its one file, its folder, its index or any of its shards.
    pub fn open(path: &Path) -> Result<Self> {
        let explained = |path, error| foreign::explain(path, Role::Weights, error);
        let Checkpoint { index, shards, homes } =
            Checkpoint::find(path).map_err(|error| explained(path, error))?;
        let mut all = Self::default();
        for file in &shards {
            require(file, path)?;
            let shard = Self::from_bytes(files::map(file)?);
            let shard = shard.map_err(|error| explained(file, error.at(file.display())))?;
            let is_elsewhere = |name: &String| homes.get(name).is_some_and(|home| home != file);
            for (name, entry) in shard.entries.into_iter().filter(|(name, _)| !is_elsewhere(name)) {
                if all.contains(&name) {
                    let error = mixed(format!("{} is in another shard too", quoted(&name)));
                    return Err(error.at(file.display()));
                }
                all.entries.insert(name, entry);
            }
        }
        if let Some((name, home)) = homes.iter().find(|(name, _)| !all.contains(name)) {
            let error = mixed(format!("it lacks {}, which the index lists", quoted(name)));
            return Err(error.at(home.display()));
        }
        Ok(Self { files: index.into_iter().chain(shards).collect(), ..all })
    }

    /// Checks the header of a file's contents.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self> {
        let bytes = bytes.into();
        let (header, data) = split(&bytes)?;
        let metadata: Metadata = serde_json::from_slice(header)
            .map_err(|error| Error::new(format!("the safetensors header is corrupt: {error}")))?;
        let (needed, found) = (metadata.data_len(), data.len());
        if found < needed {
            return Err(cut_off(format!("its tensors take {needed} bytes, but {found} are there")));
        }
        ensure!(found == needed, "{} stray bytes follow the last tensor", found - needed);
        let data = bytes.slice_ref(data);
        let entry = |(name, info): (String, &TensorInfo)| (name, (info.clone(), data.clone()));
        Ok(Self { entries: metadata.tensors().into_iter().map(entry).collect(), files: Vec::new() })
    }

    /// Every file that was read, so that a build can track them.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Every tensor's name, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// Whether there is a tensor of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    /// The tensor of this name.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let Some((info, data)) = self.entries.get(name) else {
            bail!("there is no tensor `{name}`")
        };
        let Some(dtype) = element_type(info.dtype) else {
            let error = format!("`{name}` has the element type {}, which is not read", info.dtype);
            return Err(Error::new(error).with_help("save it as f32, f16 or bf16"));
        };
        let (start, end) = info.data_offsets;
        ensure!(start <= end && end <= data.len(), "`{name}` lies outside the file");
        Tensor::from_bytes(TensorType::new(dtype, &info.shape[..]), data.slice(start..end))
            .map_err(|error| error.at(format!("`{name}`")))
    }
}

/// The header's text, and the bytes after it.
fn split(bytes: &[u8]) -> Result<(&[u8], &[u8])> {
    let Some((length, rest)) = bytes.split_first_chunk() else {
        return Err(cut_off(format!("it has only {} bytes", bytes.len())));
    };
    let length = u64::from_le_bytes(*length);
    if length > MAX_HEADER_BYTES || rest.trim_ascii_start().first().is_some_and(|&c| c != b'{') {
        let help =
            "PyTorch writes one with `safetensors.torch.save_file(model.state_dict(), path)`";
        return Err(Error::new("this is not a safetensors file").with_help(help));
    }
    rest.split_at_checked(length as usize).ok_or_else(|| {
        cut_off(format!("its header takes {length} bytes, but {} are there", rest.len()))
    })
}

fn element_type(dtype: Dtype) -> Option<DType> {
    match dtype {
        Dtype::F8_E4M3 => Some(DType::F8E4M3FN),
        _ => DType::from_name(&dtype.to_string().to_lowercase().replace('_', "")),
    }
}
