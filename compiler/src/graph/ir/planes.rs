//! Blocks whose codes, scales and zeros are each an array of their own.

use std::any::Any;

use bytes::Bytes;

use super::blocks::{Line, LineSource, in_each_byte, word_at};
use super::{BlockFormat, Blocks, DType, Shift, Tensor};

/// Small integers in lines.
pub(crate) struct Plane {
    /// `[lines, bytes]`. Each byte is filled from its low end.
    pub bytes: Tensor,
    /// The integers in a byte: 1, 2 or 4.
    pub per_byte: usize,
}

/// The zero of each block.
pub(crate) enum Zeros {
    All(u8),
    /// Stored as the codes are.
    Codes(Plane),
    /// `[lines, blocks]`.
    Floats(Tensor),
}

/// `(codes - zeros) * scales`.
pub(crate) struct Planes {
    pub codes: Plane,
    /// What a code or a zero is: an integer type of 8 bits or fewer.
    pub dtype: DType,
    /// `[lines, blocks]`.
    pub scales: Tensor,
    pub zeros: Zeros,
    pub depth: usize,
    pub block: usize,
}

impl Planes {
    /// The same weights as blocks, if kernels can take them and the shapes agree.
    pub fn into_blocks(self) -> Option<Blocks> {
        let Self { codes, dtype, scales, zeros, depth, block } = self;
        let &[lines, count] = scales.shape() else { return None };
        let fits = |plane: &Plane, length: usize| matches!(*plane.bytes.shape(), [own, bytes] if own == lines && bytes * plane.per_byte >= length);
        let is_float = |x: &Tensor| matches!(x.dtype(), DType::F32 | DType::F16 | DType::BF16);
        let zeros_fit = match &zeros {
            Zeros::All(_) => true,
            Zeros::Codes(plane) => fits(plane, count),
            Zeros::Floats(zeros) => zeros.shape() == scales.shape() && is_float(zeros),
        };
        // One block may be of any length.
        let block = if block >= depth { depth.next_multiple_of(32) } else { block };
        let suits = dtype.is_integer() && dtype.bits() <= 8 && is_float(&scales);
        let is_whole = lines * depth > 0 && block > 0 && count == depth.div_ceil(block);
        if !(suits && is_whole && block.is_multiple_of(8) && fits(&codes, depth) && zeros_fit) {
            return None;
        }
        // Codes of 8 bits become signed, and shorter ones unsigned.
        let bits = dtype.bits().max(4);
        let flip = if dtype.is_signed() == (bits == 8) { 0 } else { 1 << (dtype.bits() - 1) };
        let reader = |Plane { bytes, per_byte }, length| {
            let mask = u8::MAX >> (8 - dtype.bits());
            // A transposed plane is read as it lies.
            let is_transposed = per_byte == 1 && !Tensor::is_dense(&bytes);
            let (stored, steps) = match is_transposed {
                true => (bytes.transposed(&[1, 0]).to_bytes(), [1, lines]),
                false => (bytes.to_bytes(), [bytes.shape()[1], 1]),
            };
            Integers { bytes: stored, steps, per_byte, length, mask, flip }
        };
        let halves = (!matches!(zeros, Zeros::Floats(_))).then(|| as_halves(&scales)).flatten();
        let scales = halves.unwrap_or_else(|| scales.cast(DType::F32));
        let (shift, zeros, offsets) = match zeros {
            Zeros::All(zero) => {
                let zero = zero & u8::MAX >> (8 - dtype.bits());
                (Shift::Fixed((zero ^ flip) as i8), None, Bytes::new())
            }
            Zeros::Codes(plane) => (Shift::Zero, Some(reader(plane, count)), Bytes::new()),
            Zeros::Floats(zeros) => {
                let moved = f64::from(flip as i8);
                let pairs = zeros.scalars().zip(scales.scalars());
                let offsets = pairs.map(|(zero, scale)| -(zero.to_f64() + moved) * scale.to_f64());
                (
                    Shift::Offset,
                    None,
                    Tensor::from_scalars(DType::F32, &[lines, count], offsets).to_bytes(),
                )
            }
        };
        let format = BlockFormat { bits, used_bits: bits, block, scales: scales.dtype(), shift };
        let source =
            Source { codes: reader(codes, depth), scales: scales.to_bytes(), zeros, offsets };
        Some(Blocks::new(format, [lines, depth], source))
    }
}

/// The same numbers in `f16`, if it has them all. It has the scales that come from 16-bit weights,
/// and they are a fifth of what a product reads.
fn as_halves(scales: &Tensor) -> Option<Tensor> {
    let halves = scales.cast(DType::F16);
    let is_exact = || halves.cast(scales.dtype()).to_bytes() == scales.to_bytes();
    (scales.dtype() == DType::F16 || is_exact()).then_some(halves)
}

#[derive(PartialEq)]
struct Source {
    codes: Integers,
    scales: Bytes,
    zeros: Option<Integers>,
    offsets: Bytes,
}

impl LineSource for Source {
    fn is_copy_of(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn read(&self, index: usize, line: &mut Line) {
        let own =
            |all: &[u8], to: &mut [u8]| to.copy_from_slice(&all[index * to.len()..][..to.len()]);
        self.codes.read_words(index, &mut line.codes);
        own(&self.scales, &mut line.scales);
        match &self.zeros {
            Some(zeros) => {
                line.shifts.iter_mut().zip(0..).for_each(|(zero, at)| *zero = zeros.get(index, at));
            }
            None => own(&self.offsets, &mut line.shifts),
        }
    }
}

#[derive(PartialEq)]
struct Integers {
    bytes: Bytes,
    /// From one line to the next, and from one byte of a line to the next.
    steps: [usize; 2],
    per_byte: usize,
    length: usize,
    /// The bits of an integer, and the one that changes its sign.
    mask: u8,
    flip: u8,
}

impl Integers {
    fn get(&self, line: usize, at: usize) -> u8 {
        let byte = self.bytes[line * self.steps[0] + at / self.per_byte * self.steps[1]];
        byte >> (at % self.per_byte * 8 / self.per_byte) & self.mask ^ self.flip
    }

    /// This touches every weight, and so takes eight at once where it can: see `copy.rs`.
    fn read_words(&self, line: usize, words: &mut [u64]) {
        let (bytes, start) = (&self.bytes[..], line * self.steps[0]);
        let (mask, flip, mut at) = (in_each_byte(self.mask), in_each_byte(self.flip), 0);
        let size = 8 / self.per_byte;
        let whole = match self.steps[1] {
            1 => (self.length / 8).min((bytes.len() - start).saturating_sub(8 - size) / size),
            _ => 0,
        };
        while at < whole {
            let mut word = word_at(bytes, start + at * size);
            if size == 4 {
                word = word & 0xffff | (word & 0xffff_0000) << 16;
                word = (word | word << 8) & 0x00ff_00ff_00ff_00ff;
                word |= word << 4;
            } else if size == 2 {
                word = word & 0xff | (word & 0xff00) << 24;
                word = (word | word << 12) & 0x000f_000f_000f_000f;
                word |= word << 6;
            }
            words[at] = word & mask ^ flip;
            at += 1;
        }
        words[whole..].fill(0);
        at *= 8;
        while at < self.length {
            words[at / 8] |= (self.get(line, at) as u64) << (at % 8 * 8);
            at += 1;
        }
    }
}

impl Tensor {
    /// The `f32` matrix `(codes - zeros) * scales`, which stays packed. Each `block` of integer codes
    /// along a row has one scale and one zero, which is a float or a code, or else 0.
    ///
    /// Gives `None` if the shapes disagree, or the blocks are no multiple of 8.
    pub fn from_blocks(
        codes: &Self,
        scales: &Self,
        zeros: Option<&Self>,
        block: usize,
    ) -> Option<Self> {
        let (&[_, depth], dtype) = (codes.shape(), codes.dtype()) else { return None };
        let plane = |codes: &Self| Plane { bytes: codes.clone(), per_byte: 1 };
        let zeros = match zeros {
            None => Zeros::All(0),
            Some(zeros) if zeros.dtype() == dtype => Zeros::Codes(plane(zeros)),
            Some(zeros) => Zeros::Floats(zeros.clone()),
        };
        let planes =
            Planes { codes: plane(codes), dtype, scales: scales.clone(), zeros, depth, block };
        planes.into_blocks().map(Self::packed)
    }
}
