//! Packs constant codes into the panels that each kernel describes.
//!
//! The inner loops touch every weight, and so avoid calls: see `ir/copy.rs`.

use hardwire_kernels::params::CodeProduct;

use crate::ir::{DType, Tensor};

/// The right side of a product as `i8 [batch, column, depth]`.
pub(super) struct Columns {
    bytes: bytes::Bytes,
    pub shape: [usize; 3],
}

impl Columns {
    /// `codes` has those three dimensions, or more that make them up. `u8` loses 128.
    pub fn new(codes: &Tensor, shape: [usize; 3]) -> Self {
        let bytes = match codes.dtype() {
            DType::U8 => codes.to_bytes().iter().map(|byte| byte ^ 0x80).collect(),
            _ => codes.to_bytes(),
        };
        Self { bytes, shape }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The columns of each panel of each batch in turn. A batch's last panel may have fewer.
    pub fn panels(&self, width: usize) -> impl Iterator<Item = std::slice::Chunks<'_, u8>> {
        let [_, columns, depth] = self.shape;
        let batches = self.bytes.chunks(columns * depth);
        batches.flat_map(move |batch| {
            batch.chunks(width * depth).map(move |panel| panel.chunks(depth))
        })
    }

    /// The panels for dot products on groups of codes, with the depth padded to `depth`.
    pub fn for_dots(&self, zeros: [i32; 2], group: usize, width: usize, depth: usize) -> Vec<u8> {
        let mut packed = Vec::new();
        for columns in self.panels(width) {
            let start = packed.len();
            packed.resize(start + width * (4 + depth), 0);
            let (firsts, groups) = packed[start..].split_at_mut(4 * width);
            for (index, column) in columns.enumerate() {
                firsts[4 * index..][..4].copy_from_slice(&first_sum(column, zeros).to_le_bytes());
                spread(column, &mut groups[index * group..], group, width);
            }
        }
        packed
    }

    /// The panels for `f32` rows, where each column has one step.
    pub fn for_bytes(&self, width: usize) -> Vec<u8> {
        let mut packed = Vec::new();
        for columns in self.panels(width) {
            let start = packed.len();
            packed.resize(start + width * self.shape[2], 0);
            columns
                .enumerate()
                .for_each(|(at, column)| spread(column, &mut packed[start + at..], 1, width));
        }
        packed
    }

    /// The panels for `f32` rows and 4-bit codes. `steps` has the `f32` of each code.
    pub fn for_nibbles(&self, steps: &[u8], width: usize) -> Vec<u8> {
        const BLOCK: usize = CodeProduct::BLOCK;
        let depth = self.shape[2];
        let length = width * (4 * depth.div_ceil(BLOCK) + depth.div_ceil(2));
        let (mut packed, mut steps) = (Vec::new(), steps.chunks(4 * depth));
        for columns in self.panels(width) {
            let start = packed.len();
            packed.resize(start + length, 0);
            for (index, (column, steps)) in columns.zip(&mut steps).enumerate() {
                let blocks = packed[start..].chunks_mut(width * (4 + BLOCK / 2));
                for ((block, codes), steps) in
                    blocks.zip(column.chunks(BLOCK)).zip(steps.chunks(4 * BLOCK))
                {
                    block[4 * index..][..4].copy_from_slice(&steps[..4]);
                    let (mut at, count) = (0, codes.len());
                    while at < count {
                        block[(4 + at / 2) * width + index] |= (codes[at] & 15) << (at % 2 * 4);
                        at += 1;
                    }
                }
            }
        }
        packed
    }
}

/// What the zeros add to the plain sum of products in a column, but for the term of each row.
pub(super) fn first_sum(column: &[u8], [left, right]: [i32; 2]) -> i32 {
    let (mut sum, mut at, count) = (0i64, 0, if left == 0 { 0 } else { column.len() });
    while at < count {
        sum += column[at] as i8 as i64;
        at += 1;
    }
    (i64::from(left) * (count as i64 * i64::from(right) - sum)) as i32
}

/// Copies a column in groups that are `width` groups apart.
pub(super) fn spread(column: &[u8], to: &mut [u8], group: usize, width: usize) {
    let (mut at, mut start, mut within, count) = (0, 0, 0, column.len());
    while at < count {
        to[start + within] = column[at];
        (at, within) = (at + 1, within + 1);
        if within == group {
            (start, within) = (start + group * width, 0);
        }
    }
}
