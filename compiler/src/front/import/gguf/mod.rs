//! Named tensors in llama.cpp's GGUF format. Quantised ones stay packed.

mod aliases;
mod header;
mod packings;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use self::aliases::Alias;
use self::header::{Header, Listing, corrupt};
use self::packings::{Storage, storage};
use super::foreign::{self, Role};
use super::shards::{self, cut_off, mixed};
use crate::error::{bail, refusal};
use crate::ir::{DType, Tensor, TensorType};
use crate::names::quoted;
use crate::{Result, files};

/// The tensors of a GGUF file, whole or split. Their bytes stay where they are.
#[derive(Clone, Debug, Default)]
pub struct Gguf {
    entries: BTreeMap<String, (Listing, Bytes)>,
    aliases: BTreeMap<String, Alias>,
    files: Vec<PathBuf>,
}

impl Gguf {
    /// Whether the file starts as one does, or else is named as one.
    pub fn claims(path: &Path) -> bool {
        match files::map(path).ok().as_ref().and_then(|bytes| foreign::signed_as_gguf(bytes)) {
            Some(is_gguf) => is_gguf,
            None => files::has_extension(path, &["gguf"]) && !path.is_dir(),
        }
    }

    /// Maps a file, or all the parts of a split one, and checks the headers.
    pub fn open(path: &Path) -> Result<Self> {
        let (mut all, mut headers) = (Self::default(), Vec::new());
        for file in shards::with_fellows(path)? {
            let explained = |error: crate::Error| {
                foreign::explain(&file, Role::Weights, error.at(file.display()))
            };
            headers.push(all.add(files::map(&file)?).map_err(explained)?);
            all.files.push(file);
        }
        all.complete(&headers).map_err(|error| error.at(path.display()))
    }

    /// Checks the header of a file's contents.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self> {
        let mut all = Self::default();
        let header = all.add(bytes.into())?;
        all.complete(&[header])
    }

    /// Takes the tensors of one file.
    fn add(&mut self, file: Bytes) -> Result<Header> {
        let (mut header, mut end) = (Header::read(&file)?, 0);
        header.tensors.sort_by_key(|(_, listing)| listing.offset);
        for (name, listing) in &header.tensors {
            let length = stored_bytes(listing).map_err(|error| error.at(quoted(name)))?;
            if listing.offset < end && length > 0 || listing.offset % header.alignment != 0 {
                return Err(corrupt(format!(
                    "{} cannot start at {}",
                    quoted(name),
                    listing.offset
                )));
            }
            end = end.max(listing.offset.saturating_add(length));
            let (needed, found) = (header.data.saturating_add(end), file.len());
            if needed > found {
                let name = quoted(name);
                return Err(cut_off(format!(
                    "{name} ends at byte {needed}, but {found} are there"
                )));
            }
            let bytes = file.slice(header.data + listing.offset..).slice(..length);
            if self.entries.insert(name.clone(), (listing.clone(), bytes)).is_some() {
                return Err(corrupt(format!("{} is listed twice", quoted(name))));
            }
        }
        Ok(header)
    }

    /// Checks that these are all the parts. The first has the settings.
    fn complete(mut self, headers: &[Header]) -> Result<Self> {
        let first = &headers[0];
        let stated = |key: &str| first.numbers.get(key).map(|&it| it as usize);
        if let Some(parts) = stated("split.count").filter(|&parts| parts > headers.len()) {
            let help = "put them in one folder, with names such as `model-00001-of-00003.gguf`";
            return Err(refusal(format!("this is one of {parts} parts"), help));
        }
        let found = self.entries.len();
        if let Some(count) = stated("split.tensors.count").filter(|&count| count != found) {
            return Err(mixed(format!("its parts hold {found} tensors, and not {count}")));
        }
        let aliases = self.entries.keys().filter_map(|name| aliases::of(name, first));
        self.aliases = aliases.filter(|(old, _)| !self.entries.contains_key(old)).collect();
        Ok(self)
    }

    /// Every file that was read, so that a build can track them.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Every tensor's name in the file, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// The names that tensors had in their Hugging Face checkpoint, each with that in the file.
    pub fn aliases(&self) -> impl Iterator<Item = (&str, &str)> {
        self.aliases.iter().map(|(old, alias)| (old.as_str(), alias.stored.as_str()))
    }

    /// The tensor of this name. Under an [alias](Self::aliases), its rows are in their old order.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let alias = self.aliases.get(name);
        let Some((listing, bytes)) = self.entries.get(alias.map_or(name, |it| &it.stored)) else {
            bail!("there is no tensor {}", quoted(name))
        };
        let tensor = read(listing, bytes.clone(), alias.and_then(|alias| alias.interleaved));
        tensor.map_err(|error| error.at(quoted(name)))
    }
}

/// Nothing, for a type that is not read.
fn stored_bytes(Listing { shape, kind, .. }: &Listing) -> Result<usize> {
    let ty = TensorType::new(DType::U8, &shape[..]);
    ty.check()?;
    Ok(match storage(*kind) {
        Some((_, Storage::Plain(dtype))) => ty.elements() * dtype.size(),
        Some((name, Storage::Packed(packing))) => {
            let (depth, run) = (shape.last().map_or(1, |&it| it), packing.weights);
            if depth % run != 0 {
                return Err(corrupt(format!("{name} has blocks of {run}, and a row has {depth}")));
            }
            ty.elements() / run * packing.bytes
        }
        _ => 0,
    })
}

fn read(
    Listing { shape, kind, .. }: &Listing,
    bytes: Bytes,
    heads: Option<usize>,
) -> Result<Tensor> {
    let order = |rows: usize| match heads {
        None => Ok(Vec::from_iter(0..rows)),
        Some(heads) => aliases::original_order(rows, heads)
            .ok_or_else(|| corrupt(format!("its {rows} rows are not those of {heads} heads"))),
    };
    let is_empty = shape.contains(&0);
    match storage(*kind) {
        Some((_, Storage::Packed(_))) if is_empty => Ok(Tensor::splat(DType::F32, shape, 0)),
        Some((_, Storage::Packed(packing))) => {
            TensorType::new(DType::F32, &shape[..]).check()?;
            let (&depth, leading) = shape.split_last().expect("it has whole blocks");
            let blocks = packing.blocks(bytes, order(leading.iter().product())?, depth);
            Ok(Tensor::packed(blocks).reshaped(shape))
        }
        Some((_, Storage::Plain(dtype))) => {
            let bytes = match shape.first().filter(|_| heads.is_some() && !is_empty) {
                Some(&rows) => {
                    let lines = Vec::from_iter(bytes.chunks(bytes.len() / rows));
                    Vec::from_iter(order(rows)?.into_iter().map(|row| lines[row])).concat().into()
                }
                None => bytes,
            };
            Tensor::from_bytes(TensorType::new(dtype, &shape[..]), bytes)
        }
        other => {
            let name = other.map_or(format!("number {kind}"), |(name, _)| name.to_owned());
            let help = "use a file of Q4_0, Q8_0 or a K type, as `llama-quantize` makes";
            Err(refusal(format!("its type is {name}, which is not read"), help))
        }
    }
}
