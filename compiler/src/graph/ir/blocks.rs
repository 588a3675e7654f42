//! Weights of a few bits with a scale for each block, which stay as their file has them.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use half::f16;
use hardwire_kernels::params;

use super::DType;

/// What the codes of a block mean. A weight is `(code - zero) * scale + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BlockFormat {
    /// 4 for unsigned codes, or 8 for signed ones.
    pub bits: usize,
    /// The same, or else 5 or 6 if no code of 8 bits is negative or needs more.
    pub used_bits: usize,
    /// The weights in a block: whole [steps](params::Blocks::STEP).
    pub block: usize,
    /// The type of the scales and the offsets: `f32`, `f16`, or `i8` with [`Line::factors`].
    pub scales: DType,
    pub shift: Shift,
}

/// What a block has besides its scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shift {
    /// Nothing: this is the zero of all.
    Fixed(i8),
    /// A zero, as an `i8`.
    Zero,
    /// An offset.
    Offset,
}

impl BlockFormat {
    /// The bytes of a block's shift.
    pub fn shift_bytes(&self) -> usize {
        match self.shift {
            Shift::Fixed(_) => 0,
            Shift::Zero => 1,
            Shift::Offset => self.scales.size(),
        }
    }

    /// The scale, the zero and the offset of one block of a line.
    pub fn parameters(&self, line: &Line, index: usize) -> [f32; 3] {
        let half = |bytes: &[u8], at: usize| f16::from_le_bytes(bytes.as_chunks().0[at]).to_f32();
        let number = |bytes: &[u8], factor: usize| match self.scales {
            DType::F32 => f32::from_le_bytes(bytes.as_chunks().0[index]),
            DType::F16 => half(bytes, index),
            _ => {
                let run = index * self.block / params::Blocks::RUN;
                f32::from(bytes[index] as i8) * half(&line.factors, 2 * run + factor)
            }
        };
        let (zero, offset) = match self.shift {
            Shift::Fixed(zero) => (f32::from(zero), -0.0),
            Shift::Zero => (f32::from(line.shifts[index] as i8), -0.0),
            Shift::Offset => (0.0, number(&line.shifts, 1)),
        };
        [number(&line.scales, 0), zero, offset]
    }
}

/// The weights that go into one sum, padded to whole blocks. Numbers are little-endian.
#[derive(PartialEq)]
pub(crate) struct Line {
    /// A byte for each weight, eight to a word.
    pub codes: Vec<u64>,
    pub scales: Vec<u8>,
    pub shifts: Vec<u8>,
    /// With `i8` scales: for each [run](params::Blocks::RUN), the `f16` factors of its scales and of
    /// its offsets.
    pub factors: Vec<u8>,
}

/// Lines in the layout of some file.
pub(crate) trait LineSource: Any + Send + Sync {
    /// Fills in one. What pads it may be left alone.
    fn read(&self, index: usize, line: &mut Line);
    /// Whether the other has the same bytes in the same layout.
    fn is_copy_of(&self, other: &dyn Any) -> bool;
}

/// A matrix of `[lines, depth]`, with blocks along each line.
#[derive(Clone)]
pub(crate) struct Blocks {
    pub format: BlockFormat,
    pub depth: usize,
    /// If a product may round its other factor to 8 bits, the most elements that share a scale.
    pub rounding: Option<usize>,
    parts: Vec<(Arc<dyn LineSource>, Range<usize>)>,
}

impl Blocks {
    pub fn new(
        format: BlockFormat,
        [lines, depth]: [usize; 2],
        source: impl LineSource + 'static,
    ) -> Self {
        Self { format, depth, rounding: None, parts: vec![(Arc::new(source), 0..lines)] }
    }

    pub fn lines(&self) -> usize {
        self.parts.iter().map(|(_, lines)| lines.len()).sum()
    }

    /// The blocks in a line.
    pub fn count(&self) -> usize {
        self.depth.div_ceil(self.format.block)
    }

    /// The bytes that a kernel reads.
    pub fn bytes(&self) -> usize {
        let Line { codes, scales, shifts, factors } = self.blank_line();
        self.lines()
            * (codes.len() * self.format.bits + scales.len() + shifts.len() + factors.len())
    }

    /// Room for [`Self::read`].
    pub fn blank_line(&self) -> Line {
        let (format, count) = (self.format, self.count());
        let runs = self.depth.div_ceil(params::Blocks::RUN);
        Line {
            codes: vec![0; count * format.block / 8],
            scales: vec![0; count * format.scales.size()],
            shifts: vec![0; count * format.shift_bytes()],
            factors: vec![0; if format.scales == DType::I8 { 4 * runs } else { 0 }],
        }
    }

    /// # Panics
    /// If there is no such line.
    pub fn read(&self, mut index: usize, line: &mut Line) {
        for (source, lines) in &self.parts {
            match index.checked_sub(lines.end - lines.start) {
                Some(later) => index = later,
                None => return source.read(lines.start + index, line),
            }
        }
        panic!("a view outruns its blocks");
    }

    /// Only these lines.
    pub fn narrowed(&self, Range { mut start, mut end }: Range<usize>) -> Self {
        let mut parts = Vec::new();
        for (source, lines) in &self.parts {
            let kept = lines.start + start..lines.end.min(lines.start + end);
            parts.extend((!kept.is_empty()).then(|| (source.clone(), kept)));
            [start, end] = [start, end].map(|bound| bound.saturating_sub(lines.len()));
        }
        Self { parts, ..*self }
    }

    /// The lines of them all, if they are alike.
    pub fn joined(all: &[Self]) -> Option<Self> {
        let first = all.first()?;
        let parts = all.iter().flat_map(|it| it.parts.clone()).collect();
        all.iter().all(|it| it.is_like(first)).then_some(Self { parts, ..*first })
    }

    /// Whether both come from the same stored lines, which is quicker to see than equality.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        let mut pairs = self.parts.iter().zip(&other.parts);
        (self.format, self.depth, self.parts.len())
            == (other.format, other.depth, other.parts.len())
            && pairs.all(|((a, ours), (b, theirs))| {
                ours == theirs && (Arc::ptr_eq(a, b) || a.is_copy_of(&**b))
            })
    }

    fn is_like(&self, other: &Self) -> bool {
        (self.format, self.depth, self.rounding) == (other.format, other.depth, other.rounding)
    }

    /// A magnitude that no weight exceeds, which takes no look at the codes.
    pub fn bound(&self) -> f32 {
        let (mut line, mut bound) = (self.blank_line(), 0f32);
        for index in 0..self.lines() {
            self.read(index, &mut line);
            for block in 0..self.count() {
                let [scale, zero, offset] = self.format.parameters(&line, block);
                bound = bound.max((128.0 + zero.abs()) * scale.abs() + offset.abs());
            }
        }
        bound
    }

    /// Some lines as dense `f32`.
    pub fn decoded(&self, lines: Range<usize>) -> Vec<u8> {
        let (mut line, mut bytes) = (self.blank_line(), vec![0; 4 * lines.len() * self.depth]);
        for (index, weights) in lines.zip(bytes.as_chunks_mut().0.chunks_mut(self.depth)) {
            self.read(index, &mut line);
            self.decode(&line, weights);
        }
        bytes
    }

    fn decode(&self, line: &Line, weights: &mut [[u8; 4]]) {
        let (block, codes) = (self.format.block, &line.codes[..]);
        for index in 0..self.count() {
            let (mut at, end) = (index * block, self.depth.min((index + 1) * block));
            let [scale, zero, offset] = self.format.parameters(line, index);
            // This touches every weight, and so avoids calls: see `copy.rs`.
            while at < end {
                let code = (codes[at / 8] >> (at % 8 * 8)) as i8 as f32;
                weights[at] = ((code - zero) * scale + offset).to_le_bytes();
                at += 1;
            }
        }
    }
}

/// Equal blocks have the same codes and parameters, and not only the same weights.
impl PartialEq for Blocks {
    fn eq(&self, other: &Self) -> bool {
        let (mut ours, mut theirs) = (self.blank_line(), other.blank_line());
        let agree = |index| {
            self.read(index, &mut ours);
            other.read(index, &mut theirs);
            ours == theirs
        };
        self.is_like(other)
            && self.lines() == other.lines()
            && (self.is_copy_of(other) || (0..self.lines()).all(agree))
    }
}

/// Eight bytes from `at` on, as one word.
pub(crate) fn word_at(bytes: &[u8], at: usize) -> u64 {
    #[repr(C, packed)]
    struct Unaligned(u64);
    assert!(at + 8 <= bytes.len(), "a line outruns its storage");
    // SAFETY: the bytes were just found to be there. Unoptimised, a slice of them takes many calls.
    u64::from_le(unsafe {
        (*((bytes as *const [u8] as *const u8 as usize + at) as *const Unaligned)).0
    })
}

/// This byte in each place of a word.
pub(crate) const fn in_each_byte(byte: u8) -> u64 {
    byte as u64 * 0x0101_0101_0101_0101
}
