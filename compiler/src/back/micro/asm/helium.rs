//! The encodings of Helium's integer vectors.

use super::{Asm, Reg, SPARE, bits};
use crate::ir::DType;

/// One of the eight vector registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::back::micro) struct Q(pub u32);

/// The width of a vector's lanes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::back::micro) enum Lanes {
    Bytes = 0,
    Halves = 1,
    Words = 2,
}

/// An operation on two vectors of signed words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::back::micro) enum VectorOp {
    Add,
    Sub,
    Mul,
    And,
    Min,
    Max,
    /// The same on bytes.
    MaxOfBytes,
    /// `x * y / 2^31`, to the nearest or else downward.
    HighProduct {
        rounds: bool,
    },
    /// To the left, or to the right for a negative `y`.
    Shift {
        rounds: bool,
    },
    /// The words that are the products of the even halves, or of the odd ones.
    LongProduct {
        odd: bool,
    },
}

impl Asm {
    pub fn vector(&mut self, op: VectorOp, Q(to): Q, Q(x): Q, Q(y): Q) {
        let (first, second) = match op {
            VectorOp::Add => (0xef20, 0x0840),
            VectorOp::Sub => (0xff20, 0x0840),
            VectorOp::Mul => (0xef20, 0x0950),
            VectorOp::And => (0xef00, 0x0150),
            VectorOp::Min => (0xef20, 0x0650),
            VectorOp::Max => (0xef20, 0x0640),
            VectorOp::MaxOfBytes => (0xef00, 0x0640),
            VectorOp::HighProduct { rounds } => (0xef20 | u32::from(rounds) << 12, 0x0b40),
            VectorOp::Shift { rounds } => (0xef20, 0x0440 | u32::from(rounds) << 8),
            VectorOp::LongProduct { odd } => (0xee11, 0x0e00 | u32::from(odd) << 12),
        };
        let (x, y) = if matches!(op, VectorOp::Shift { .. }) { (y, x) } else { (x, y) };
        self.wide(first | x << 1, second | to << 13 | y << 1);
    }

    /// The same with one word for every lane, by way of `unused` if it must.
    pub fn vector_with(&mut self, op: VectorOp, to: Q, x: Q, y: Reg, unused: Q) {
        let (first, second) = match op {
            VectorOp::Add => (0xee21, 0x0f40),
            VectorOp::HighProduct { rounds } => (0xee21 | u32::from(rounds) << 12, 0x0e60),
            _ => {
                self.vdup(unused, y);
                return self.vector(op, to, x, unused);
            }
        };
        self.wide(first | x.0 << 1, second | to.0 << 13 | bits(y));
    }

    /// Shifts words to the left, or to the right if `by` is negative.
    pub fn vector_shift(&mut self, Q(to): Q, Q(x): Q, by: i32, rounds: bool) {
        let kind = if by < 0 { 0x0050 | u32::from(rounds) << 9 } else { 0x0550 };
        self.wide(0xefa0 | by as u32 & 31, kind | to << 13 | x << 1);
    }

    pub fn vdup(&mut self, Q(to): Q, word: Reg) {
        self.wide(0xeea0 | to << 1, 0x0b10 | bits(word) << 12);
    }

    pub fn fill_vector(&mut self, to: Q, word: i32) {
        self.set(SPARE, word);
        self.vdup(to, SPARE);
    }

    pub fn vector_of(&mut self, Q(to): Q, words: &[Reg]) {
        for odd in 0..2 {
            let (first, second) = (bits(words[odd]), bits(words[odd + 2]));
            self.wide(0xec10 | second, 0x0f00 | to << 13 | (odd as u32) << 4 | first);
        }
    }

    /// Puts the lower half of each word of `odd` in the upper half of that of `even`.
    pub fn interleave(&mut self, Q(even): Q, Q(odd): Q) {
        self.wide(0xfe35, 0x1e81 | even << 13 | odd << 1);
    }

    /// The dot product of bytes or halves, into an even register.
    pub fn vmladav(&mut self, lanes: Lanes, sum: Reg, [Q(x), Q(y)]: [Q; 2], adds: bool) {
        assert!(sum.0.is_multiple_of(2), "the register is odd");
        let flags = u32::from(lanes == Lanes::Bytes) << 8 | u32::from(adds) << 5;
        self.wide(0xeef0 | x << 1, 0x0e00 | bits(sum) << 12 | flags | y << 1);
    }

    /// Loads a lane from each element, and moves the pointer past them if it `advances`.
    pub fn load_vector(&mut self, dtype: DType, lanes: Lanes, to: Q, pointer: Reg, advances: bool) {
        let is_unsigned = !dtype.is_signed() && dtype.size() < 1 << lanes as u32;
        let kind = 0x10 | u32::from(is_unsigned) << 12;
        self.access_vector(kind, dtype, lanes, to, pointer, advances);
    }

    pub fn store_vector(
        &mut self,
        dtype: DType,
        lanes: Lanes,
        from: Q,
        pointer: Reg,
        advances: bool,
    ) {
        self.access_vector(0, dtype, lanes, from, pointer, advances);
    }

    fn access_vector(
        &mut self,
        kind: u32,
        dtype: DType,
        lanes: Lanes,
        q: Q,
        base: Reg,
        advances: bool,
    ) {
        let (size, lanes) = (dtype.size().ilog2(), lanes as u32);
        assert!(size == lanes || base <= SPARE, "a widening pointer is in a low register");
        let (mode, step) = if advances { (0xeca0, 16 >> lanes) } else { (0xed80, 0) };
        let (narrow, whole) = if size == lanes { (0, 0x1000) } else { (size << 3, 0) };
        self.wide(
            mode | kind | narrow | bits(base),
            0x0e00 | q.0 << 13 | whole | lanes << 7 | step,
        );
    }
}
