//! The one blob that holds every packed constant.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};

use crate::ir::{DType, Layout, Tensor};

/// The weights of a model, with equal entries stored once.
pub(crate) struct Weights {
    bytes: Vec<u8>,
    align: usize,
    /// The offsets of the entries with each length and fingerprint.
    entries: HashMap<(usize, u64), Vec<usize>>,
}

impl Weights {
    /// An empty blob, whose entries will start at multiples of `align`.
    pub fn new(align: usize) -> Self {
        Self { bytes: Vec::new(), align, entries: HashMap::new() }
    }

    /// Adds `length` zero bytes for `fill` to write, and returns their offset.
    pub fn add_with(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> usize {
        let mut entry = vec![0; length];
        fill(&mut entry);
        self.add_bytes(&entry)
    }

    /// Adds these bytes, and returns their offset.
    pub fn add_bytes(&mut self, entry: &[u8]) -> usize {
        let twins = self.entries.entry((entry.len(), fingerprint(entry))).or_default();
        if let Some(&offset) = twins.iter().find(|&&at| self.bytes[at..].starts_with(entry)) {
            return offset;
        }
        let offset = self.bytes.len().next_multiple_of(self.align);
        self.bytes.resize(offset, 0);
        self.bytes.extend_from_slice(entry);
        twins.push(offset);
        offset
    }

    /// Adds a tensor as `dtype`, without its repeats. Returns its offset, and its layout from there.
    pub fn add_tensor(&mut self, tensor: &Tensor, dtype: DType) -> (usize, Layout) {
        let distinct = tensor.unbroadcast();
        let offset = self.add_bytes(&distinct.cast(dtype).to_bytes());
        (offset, Layout::dense(distinct.shape()).broadcast(tensor.shape()))
    }

    /// The bytes so far.
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

/// A hash of some samples: hashing every byte would be slow in an unoptimised macro.
fn fingerprint(entry: &[u8]) -> u64 {
    const SAMPLES: usize = 16;
    const SAMPLE_BYTES: usize = 32;
    let mut hasher = DefaultHasher::new();
    for part in entry.chunks(entry.len().div_ceil(SAMPLES).max(SAMPLE_BYTES)) {
        hasher.write(&part[..part.len().min(SAMPLE_BYTES)]);
    }
    hasher.finish()
}
