//! GGML's types of block, as lines of [`Blocks`].
//!
//! A file stores each line in runs of 32 or 256 weights, whose bits lie in one or two planes.

use std::any::Any;

use bytes::Bytes;

use crate::ir::blocks::{Line, LineSource, in_each_byte, word_at};
use crate::ir::{BlockFormat, Blocks, DType, Shift};

/// One type of block.
pub(super) struct Packing {
    /// The weights of a run, and its bytes.
    pub weights: usize,
    pub bytes: usize,
    /// The weights that share a scale.
    block: usize,
    shift: Shift,
    /// The low bits of a code, and any high ones.
    low: Plane,
    high: Option<Plane>,
    /// Whether a code is an index into [`LEVELS`].
    is_index: bool,
    /// Where its `f16` scale lies. Any offset follows. In a run of many blocks they are factors.
    halves: usize,
    /// The small scale and offset of a block, in a run of many.
    small: Option<SmallNumbers>,
}

type SmallNumbers = fn(&[u8], usize) -> [u8; 2];

/// Some bits of each code.
#[derive(Clone, Copy)]
struct Plane {
    start: usize,
    bits: usize,
    /// So many codes fill the lowest bits of as many bytes, and the next ones the bits above them.
    stride: usize,
}

impl Plane {
    const fn new(start: usize, bits: usize, stride: usize) -> Self {
        Self { start, bits, stride }
    }

    /// The byte and the bit at which a code starts.
    fn place(self, code: usize) -> [usize; 2] {
        let (layer, layers) = (code / self.stride, 8 / self.bits);
        [self.start + layer / layers * self.stride + code % self.stride, layer % layers * self.bits]
    }
}

/// What the codes of the non-linear types stand for.
const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

const Q4_0: Packing = Packing {
    weights: 32,
    bytes: 18,
    block: 32,
    shift: Shift::Fixed(8),
    low: Plane::new(2, 4, 16),
    high: None,
    is_index: false,
    halves: 0,
    small: None,
};
const Q4_1: Packing =
    Packing { bytes: 20, shift: Shift::Offset, low: Plane::new(4, 4, 16), ..Q4_0 };
const Q5_0: Packing = Packing {
    bytes: 22,
    shift: Shift::Fixed(16),
    low: Plane::new(6, 4, 16),
    high: Some(Plane::new(2, 1, 1)),
    ..Q4_0
};
const Q5_1: Packing =
    Packing { bytes: 24, low: Plane::new(8, 4, 16), high: Some(Plane::new(4, 1, 1)), ..Q4_1 };
const Q8_0: Packing =
    Packing { bytes: 34, shift: Shift::Fixed(0), low: Plane::new(2, 8, 32), ..Q4_0 };
const IQ4_NL: Packing = Packing { shift: Shift::Fixed(0), is_index: true, ..Q4_0 };

const Q4_K: Packing = Packing {
    weights: 256,
    bytes: 144,
    low: Plane::new(16, 4, 32),
    small: Some(|run, block| {
        let [scale, least] = match block {
            0..4 => [run[4 + block] & 63, run[8 + block] & 63],
            _ => [
                run[8 + block] & 15 | run[block] >> 6 << 4,
                run[8 + block] >> 4 | run[4 + block] >> 6 << 4,
            ],
        };
        [scale, least.wrapping_neg()]
    }),
    ..Q4_1
};
const Q5_K: Packing =
    Packing { bytes: 176, low: Plane::new(48, 4, 32), high: Some(Plane::new(16, 1, 32)), ..Q4_K };
const Q2_K: Packing = Packing {
    bytes: 84,
    block: 16,
    low: Plane::new(16, 2, 32),
    halves: 80,
    small: Some(|run, block| [run[block] & 15, (run[block] >> 4).wrapping_neg()]),
    ..Q4_K
};
const Q3_K: Packing = Packing {
    bytes: 110,
    shift: Shift::Fixed(4),
    low: Plane::new(32, 2, 32),
    high: Some(Plane::new(0, 1, 32)),
    halves: 108,
    small: Some(|run, block| {
        let low = run[96 + block % 8] >> (block / 8 * 4) & 15;
        [(low | (run[104 + block % 4] >> (block / 4 * 2) & 3) << 4).wrapping_sub(32), 0]
    }),
    ..Q2_K
};
const Q6_K: Packing = Packing {
    bytes: 210,
    shift: Shift::Fixed(32),
    low: Plane::new(0, 4, 64),
    high: Some(Plane::new(128, 2, 32)),
    halves: 208,
    small: Some(|run, block| [run[192 + block], 0]),
    ..Q2_K
};
const IQ4_XS: Packing = Packing {
    weights: 256,
    bytes: 136,
    low: Plane::new(8, 4, 16),
    small: Some(|run, block| {
        let low = run[4 + block / 2] >> (block % 2 * 4) & 15;
        [(low | (run[2 + block / 4] >> (block % 4 * 2) & 3) << 4).wrapping_sub(32), 0]
    }),
    ..IQ4_NL
};

/// How a tensor's elements are stored.
pub(super) enum Storage {
    Plain(DType),
    Packed(&'static Packing),
    Unread,
}

/// The type of this number, and its name.
pub(super) fn storage(kind: u32) -> Option<(&'static str, Storage)> {
    use Storage::*;
    Some(match kind {
        0 => ("F32", Plain(DType::F32)),
        1 => ("F16", Plain(DType::F16)),
        2 => ("Q4_0", Packed(&Q4_0)),
        3 => ("Q4_1", Packed(&Q4_1)),
        6 => ("Q5_0", Packed(&Q5_0)),
        7 => ("Q5_1", Packed(&Q5_1)),
        8 => ("Q8_0", Packed(&Q8_0)),
        9 => ("Q8_1", Unread),
        10 => ("Q2_K", Packed(&Q2_K)),
        11 => ("Q3_K", Packed(&Q3_K)),
        12 => ("Q4_K", Packed(&Q4_K)),
        13 => ("Q5_K", Packed(&Q5_K)),
        14 => ("Q6_K", Packed(&Q6_K)),
        15 => ("Q8_K", Unread),
        16 => ("IQ2_XXS", Unread),
        17 => ("IQ2_XS", Unread),
        18 => ("IQ3_XXS", Unread),
        19 => ("IQ1_S", Unread),
        20 => ("IQ4_NL", Packed(&IQ4_NL)),
        21 => ("IQ3_S", Unread),
        22 => ("IQ2_S", Unread),
        23 => ("IQ4_XS", Packed(&IQ4_XS)),
        24 => ("I8", Plain(DType::I8)),
        25 => ("I16", Plain(DType::I16)),
        26 => ("I32", Plain(DType::I32)),
        27 => ("I64", Plain(DType::I64)),
        28 => ("F64", Plain(DType::F64)),
        29 => ("IQ1_M", Unread),
        30 => ("BF16", Plain(DType::BF16)),
        34 => ("TQ1_0", Unread),
        35 => ("TQ2_0", Unread),
        39 => ("MXFP4", Unread),
        40 => ("NVFP4", Unread),
        _ => return None,
    })
}

impl Packing {
    /// The matrix whose lines are these of the `bytes`, in this order. Each has whole runs.
    pub fn blocks(&'static self, bytes: Bytes, order: Vec<usize>, depth: usize) -> Blocks {
        let high = self.high.unwrap_or(self.low);
        let places = (0..self.weights).step_by(8).map(|at| [self.low.place(at), high.place(at)]);
        let stored = self.low.bits + self.high.map_or(0, |plane| plane.bits);
        let used_bits = if self.is_index { 8 } else { stored.max(4) };
        let format = BlockFormat {
            bits: used_bits.next_multiple_of(4),
            used_bits,
            block: self.block,
            scales: if self.small.is_some() { DType::I8 } else { DType::F16 },
            shift: self.shift,
        };
        let (shape, length) = ([order.len(), depth], depth / self.weights * self.bytes);
        let source = Source { packing: self, bytes, length, order, places: places.collect() };
        Blocks::new(format, shape, source)
    }

    /// This touches every weight, and so takes eight at once and avoids calls: see `ir/copy.rs`.
    fn read_codes(&self, run: &[u8], places: &[[[usize; 2]; 2]], words: &mut [u64]) {
        let mask = |plane: Plane| in_each_byte(u8::MAX >> (8 - plane.bits));
        let (low_mask, mut at, count) = (mask(self.low), 0, places.len());
        let high_mask = self.high.map_or(0, mask);
        while at < count {
            let [low, high] = places[at];
            let mut word = word_at(run, low[0]) >> low[1] & low_mask;
            match self.high {
                None => {}
                // Each of a byte's bits goes to a byte of its own.
                Some(Plane { stride: 1, .. }) => {
                    let own = in_each_byte(run[high[0]]) & 0x8040_2010_0804_0201;
                    word |= ((own + 0x7f7f_7f7f_7f7f_7f7f) >> 7 & high_mask) << self.low.bits;
                }
                Some(_) => word |= (word_at(run, high[0]) >> high[1] & high_mask) << self.low.bits,
            }
            let mut bit = 0;
            while self.is_index && bit < 64 {
                let index = word >> bit & 15;
                word ^= (index ^ LEVELS[index as usize] as u8 as u64) << bit;
                bit += 8;
            }
            words[at] = word;
            at += 1;
        }
    }
}

struct Source {
    packing: &'static Packing,
    bytes: Bytes,
    /// The bytes of a line.
    length: usize,
    order: Vec<usize>,
    /// Where every eighth code of a run lies in each plane.
    places: Vec<[[usize; 2]; 2]>,
}

impl LineSource for Source {
    fn is_copy_of(&self, other: &dyn Any) -> bool {
        other.downcast_ref().is_some_and(|other: &Self| {
            let is_mapped_alike = std::ptr::eq(&self.bytes[..], &other.bytes[..]);
            is_mapped_alike
                && std::ptr::eq(self.packing, other.packing)
                && self.order == other.order
        })
    }

    fn read(&self, index: usize, Line { codes, scales, shifts, factors }: &mut Line) {
        let (packing, places) = (self.packing, &self.places[..]);
        let (scales, shifts, factors) = (&mut scales[..], &mut shifts[..], &mut factors[..]);
        let (blocks, has_offsets) = (packing.weights / packing.block, !shifts.is_empty());
        let runs =
            self.bytes[self.order[index] * self.length..][..self.length].chunks(packing.bytes);
        for (at, (run, words)) in runs.zip(codes.chunks_mut(places.len())).enumerate() {
            packing.read_codes(run, places, words);
            let half = packing.halves;
            let Some(small) = packing.small else {
                (scales[2 * at], scales[2 * at + 1]) = (run[half], run[half + 1]);
                if has_offsets {
                    (shifts[2 * at], shifts[2 * at + 1]) = (run[half + 2], run[half + 3]);
                }
                continue;
            };
            let size = if has_offsets { 4 } else { 2 };
            factors[4 * at..][..size].copy_from_slice(&run[half..][..size]);
            for block in 0..blocks {
                let [scale, offset] = small(run, block);
                scales[at * blocks + block] = scale;
                if has_offsets {
                    shifts[at * blocks + block] = offset;
                }
            }
        }
    }
}
