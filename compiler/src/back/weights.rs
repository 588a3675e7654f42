//! The one blob that holds every packed constant.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};

use bytes::Bytes;
use hardwire_kernels::params;
use hardwire_program::ALIGN;

use crate::ir::{Blocks, DType, Layout, Tensor};

/// What lies where in a blob.
#[derive(Clone, Debug, Default)]
pub(crate) struct Index {
    /// The offsets of the entries with each length and fingerprint.
    entries: HashMap<(usize, u64), Vec<usize>>,
    /// The length of each entry that only an earlier build has, by its offset.
    foreign: HashMap<usize, usize>,
}

impl Index {
    /// The bytes that only earlier builds read.
    pub fn foreign_bytes(&self) -> usize {
        self.foreign.values().sum()
    }
}

/// The weights of a model, with equal entries stored once.
pub(crate) struct Weights {
    /// The weights start at `start`, which is aligned.
    memory: Vec<u8>,
    start: usize,
    align: usize,
    pub index: Index,
    /// Each matrix in blocks that a CPU has been given, and where its panels lie.
    pub panels: Vec<(Blocks, params::Blocks)>,
    /// The same for a GPU, with the type of the scales there and the offset.
    pub pieces: Vec<(Blocks, DType, usize)>,
}

impl Weights {
    /// An empty blob, whose entries will start at multiples of `align`.
    pub fn new(align: usize) -> Self {
        let (memory, index, panels, pieces) = Default::default();
        Self { memory, start: 0, align, index, panels, pieces }
    }

    /// Starts an empty blob with that of another build, so that it holds the weights of both.
    pub fn follow(&mut self, earlier: &[u8], Index { entries, .. }: &Index) {
        self.grow(earlier.len());
        self.memory[self.start..].copy_from_slice(earlier);
        let all = entries
            .iter()
            .flat_map(|(&(length, _), offsets)| offsets.iter().map(move |&at| (at, length)));
        self.index =
            Index { entries: entries.clone(), foreign: all.filter(|it| it.1 > 0).collect() };
    }

    /// Adds `length` zero bytes for `fill` to write in place, and returns their offset.
    pub fn add_with(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> usize {
        let (end, offset) = (self.len(), self.len().next_multiple_of(self.align));
        self.grow(offset + length);
        let (earlier, entry) = self.memory[self.start..].split_at_mut(offset);
        fill(entry);
        let twins = self.index.entries.entry((length, fingerprint(entry))).or_default();
        if let Some(&twin) = twins.iter().find(|&&at| earlier[at..].starts_with(entry)) {
            self.memory.truncate(self.start + end);
            if length > 0 {
                self.index.foreign.remove(&twin);
            }
            return twin;
        }
        *twins.push_mut(offset)
    }

    fn grow(&mut self, length: usize) {
        let old = self.start..self.memory.len();
        self.memory.reserve(ALIGN + length - old.len());
        self.start = self.memory.as_ptr().addr().wrapping_neg() % ALIGN;
        if self.start != old.start {
            self.memory.resize(ALIGN + old.len(), 0);
            self.memory.copy_within(old.clone(), self.start);
            self.memory.truncate(self.start + old.len());
        }
        // SAFETY: there is room for the bytes, and they are written first. Unoptimised, `resize` is slow.
        unsafe {
            self.memory.as_mut_ptr().add(self.memory.len()).write_bytes(0, length - old.len());
            self.memory.set_len(self.start + length);
        }
    }

    /// Adds these bytes, and returns their offset.
    pub fn add_bytes(&mut self, entry: &[u8]) -> usize {
        self.add_with(entry.len(), |place| place.copy_from_slice(entry))
    }

    /// Adds a tensor as `dtype`, without its repeats. Returns its offset, and its layout from there.
    pub fn add_tensor(&mut self, tensor: &Tensor, dtype: DType) -> (usize, Layout) {
        let distinct = tensor.unbroadcast();
        let (dense, bytes) = (Layout::dense(distinct.shape()), distinct.elements() * dtype.size());
        let offset = self.add_with(bytes, |place| distinct.copy_into(dtype, place, &dense));
        (offset, dense.broadcast(tensor.shape()))
    }

    /// The bytes so far.
    pub fn len(&self) -> usize {
        self.bytes().len()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.memory[self.start..]
    }

    pub fn into_bytes(self) -> Bytes {
        Bytes::from(self.memory).slice(self.start..)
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
