//! Named tensors in the safetensors format.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;
use safetensors::tensor::{Dtype, Metadata, TensorInfo};

use crate::error::{bail, ensure};
use crate::ir::{DType, Tensor, TensorType};
use crate::{Error, Result, files};

/// The format's own bound on the size of a header.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The tensors of one file. Their bytes stay where they are.
#[derive(Clone, Debug)]
pub struct Safetensors {
    entries: BTreeMap<String, TensorInfo>,
    data: Bytes,
}

impl Safetensors {
    /// Maps a file and checks its header.
    pub fn open(path: &Path) -> Result<Self> {
        Self::from_bytes(files::map(path)?).map_err(|error| error.at(path.display()))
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
        let entries = metadata.tensors().into_iter().map(|(name, info)| (name, info.clone()));
        Ok(Self { entries: entries.collect(), data: bytes.slice_ref(data) })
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
        let Some(info) = self.entries.get(name) else { bail!("there is no tensor `{name}`") };
        let Some(dtype) = element_type(info.dtype) else {
            let error = format!("`{name}` has the element type {}, which is not read", info.dtype);
            return Err(Error::new(error).with_help("save it as f32, f16 or bf16"));
        };
        let (start, end) = info.data_offsets;
        ensure!(start <= end && end <= self.data.len(), "`{name}` lies outside the file");
        Tensor::from_bytes(TensorType::new(dtype, &info.shape[..]), self.data.slice(start..end))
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

fn cut_off(evidence: String) -> Error {
    Error::new(format!("the file is cut off: {evidence}")).with_help("download or save it again")
}

fn element_type(dtype: Dtype) -> Option<DType> {
    DType::from_name(&dtype.to_string().to_lowercase())
}
