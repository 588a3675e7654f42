//! The settings and the list of tensors that start a GGUF file.

use std::collections::BTreeMap;

use crate::error::refusal;
use crate::import::shards::cut_off;
use crate::limits::MAX_RANK;
use crate::names::quoted;
use crate::{Error, Result};

/// What a file says about one tensor.
#[derive(Clone, Debug)]
pub(super) struct Listing {
    /// With the slowest axis first, which is the opposite of the file's order.
    pub shape: Vec<usize>,
    pub kind: u32,
    /// From the start of the data.
    pub offset: usize,
}

#[derive(Default)]
pub(super) struct Header {
    /// The settings that are whole numbers.
    pub numbers: BTreeMap<String, u64>,
    pub architecture: String,
    pub tensors: Vec<(String, Listing)>,
    pub alignment: usize,
    /// Where the data starts.
    pub data: usize,
}

pub(super) fn corrupt(evidence: String) -> Error {
    refusal(format!("the GGUF header is corrupt: {evidence}"), "download or convert it again")
}

impl Header {
    pub fn read(file: &[u8]) -> Result<Self> {
        let (mut reader, mut header) = (Reader { file, at: 0 }, Self::default());
        if reader.take(4)? != b"GGUF" {
            return Err(refusal("this is not a GGUF file", "download or convert it again"));
        }
        match reader.number(4)? as u32 {
            2 | 3 => {}
            version if matches!(version.swap_bytes(), 2 | 3) => {
                let help = "convert it with `gguf-convert-endian FILE little`";
                return Err(refusal("this GGUF file is big-endian", help));
            }
            version => {
                let message = format!("this is version {version} of GGUF, and 2 and 3 are read");
                return Err(refusal(message, "download or convert it again"));
            }
        }
        let (tensors, settings) = (reader.number(8)?, reader.number(8)?);
        for _ in 0..settings {
            let (key, kind) = (reader.name()?, reader.number(4)?);
            match kind {
                STRING if key == "general.architecture" => header.architecture = reader.name()?,
                0..=5 | 10 | 11 => _ = header.numbers.insert(key, reader.number(size(kind)?)?),
                _ => reader.skip(kind, 1)?,
            }
        }
        for _ in 0..tensors {
            let name = reader.name()?;
            let listing = reader.listing().map_err(|error| error.at(quoted(&name)))?;
            header.tensors.push((name, listing));
        }
        let alignment = header.numbers.get("general.alignment").map_or(32, |&it| it);
        if !alignment.is_power_of_two() || alignment > 1 << 30 {
            return Err(corrupt(format!("it aligns its tensors to {alignment} bytes")));
        }
        header.alignment = alignment as usize;
        header.data = reader.at.next_multiple_of(header.alignment);
        Ok(header)
    }
}

const STRING: u64 = 8;
const ARRAY: u64 = 9;

/// The bytes of a setting that is one number.
fn size(kind: u64) -> Result<usize> {
    match kind {
        0 | 1 | 7 => Ok(1),
        2 | 3 => Ok(2),
        4..=6 => Ok(4),
        10..=12 => Ok(8),
        _ => Err(corrupt(format!("a setting has the unknown type {kind}"))),
    }
}

/// Every read takes some bytes or fails, so no count in a file can outlast the file.
struct Reader<'a> {
    file: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        let Some(taken) = self.file[self.at..].get(..count) else {
            return Err(cut_off(format!("its header runs past its {} bytes", self.file.len())));
        };
        self.at += count;
        Ok(taken)
    }

    fn number(&mut self, size: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        bytes[..size].copy_from_slice(self.take(size)?);
        Ok(u64::from_le_bytes(bytes))
    }

    fn length(&mut self) -> Result<usize> {
        Ok(usize::try_from(self.number(8)?).unwrap_or(usize::MAX))
    }

    fn text(&mut self) -> Result<&'a [u8]> {
        self.length().and_then(|length| self.take(length))
    }

    fn name(&mut self) -> Result<String> {
        /// The format's own bound on a key.
        const LONGEST: usize = u16::MAX as usize;
        let at = self.at;
        let name = Some(self.text()?).filter(|name| name.len() <= LONGEST);
        let name = name.and_then(|name| str::from_utf8(name).ok());
        name.map(str::to_owned).ok_or_else(|| corrupt(format!("there is no name at byte {at}")))
    }

    /// Passes this many values, with any arrays within them.
    fn skip(&mut self, mut kind: u64, mut count: usize) -> Result<()> {
        let mut arrays: usize = 0;
        loop {
            match kind {
                STRING => (0..count).try_for_each(|_| self.text().map(drop))?,
                ARRAY => arrays = arrays.saturating_add(count),
                _ => _ = self.take(count.saturating_mul(size(kind)?))?,
            }
            let Some(left) = arrays.checked_sub(1) else { return Ok(()) };
            (arrays, kind, count) = (left, self.number(4)?, self.length()?);
        }
    }

    fn listing(&mut self) -> Result<Listing> {
        let rank = self.number(4)?;
        if rank > MAX_RANK as u64 {
            return Err(corrupt(format!("it has {rank} dimensions")));
        }
        let mut shape = (0..rank).map(|_| self.length()).collect::<Result<Vec<_>>>()?;
        shape.reverse();
        Ok(Listing { shape, kind: self.number(4)? as u32, offset: self.length()? })
    }
}
