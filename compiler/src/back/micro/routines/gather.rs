//! Copying a window to scratch space.
//!
//! Vectors keep each window in a row of its own. The other methods interleave the windows of a
//! block, an element or a pair at a time, so that one pointer reads them all.

use super::product::{Method, Tile};
use super::walk::{CORNER, SCRATCH};
use crate::back::micro::asm::*;
use crate::ir::DType;

const FROM: Reg = R3;
const TO: Reg = R2;
/// The top bit of a code.
const FLIP: Reg = R5;

impl Tile<'_> {
    /// What the copy adds to each code. ARMv6-M loads unsigned ones in half the instructions.
    pub fn shift_of_codes(&self) -> i32 {
        if self.method == Method::Scalars && self.pixels > 1 {
            1 << (8 * self.size() - 1)
        } else {
            0
        }
    }

    pub fn unsigned_type(&self) -> DType {
        if self.size() == 1 { DType::U8 } else { DType::U16 }
    }

    /// Copies the current window to `row`, and moves that to the place of the next.
    pub fn gather(&self, asm: &mut Asm, row: Reg, unroll: usize) {
        let (run, has_table) = (self.windows.channels, self.windows.table_bytes() > 0);
        let (corner, table) = (if has_table { R0 } else { FROM }, R1);
        asm.get(corner, CORNER);
        asm.set(TO, row);
        if has_table {
            asm.get(table, SCRATCH);
        }
        if self.method == Method::Scalars {
            asm.set(FLIP, self.shift_of_codes());
        }
        let each =
            if self.widens_words() || self.method == Method::Vectors { self.step() } else { 1 };
        // A loop must leave a pair as full as it found it.
        let in_pairs = usize::from(self.method == Method::Pairs && each == 1);
        let (items, mut copied) = (run.div_ceil(each), 0);
        let sizes = [1 + in_pairs * (run % 2), (unroll / items).max(1)];
        asm.repeat(asm.high_registers()[0], self.windows.taps(), sizes, |asm, taps| {
            for _ in 0..taps {
                if has_table {
                    asm.load_next(DType::I32, FROM, table, 4);
                    asm.add(FROM, corner);
                }
                asm.repeat(R6, items, [1 + in_pairs, unroll], |asm, count| {
                    self.copy(asm, count, copied);
                    copied += count;
                });
                asm.apply(Op::Sub, TO, (items * each - run) * self.size());
            }
        });
        let step = match self.method {
            Method::Scalars => self.size(),
            Method::Pairs => 4,
            Method::Vectors => self.depth() * self.size(),
        };
        asm.advance(row, step, R0);
    }

    /// Copies `count` elements, words or vectors, after `copied` of them.
    fn copy(&self, asm: &mut Asm, count: usize, copied: usize) {
        let (size, pair_pitch) = (self.size(), 4 * self.pixels as isize);
        for at in 0..count {
            match self.method {
                Method::Scalars => {
                    asm.load(self.unsigned_type(), R4, FROM, at * size);
                    asm.apply(Op::Xor, R4, FLIP);
                    asm.store(self.unsigned_type(), R4, TO, at * size * self.pixels);
                }
                Method::Pairs if self.widens_words() => {
                    asm.load_next(DType::I32, R4, FROM, 4);
                    for odd in [false, true] {
                        asm.sxtb16(R5, R4, odd, None);
                        asm.store_next(DType::I32, R5, TO, pair_pitch);
                    }
                }
                Method::Pairs => {
                    let step = if (copied + at).is_multiple_of(2) { 2 } else { pair_pitch - 2 };
                    asm.load_next(self.windows.dtype, R4, FROM, size as isize);
                    asm.store_next(DType::I16, R4, TO, step);
                }
                Method::Vectors => {
                    asm.load_vector(DType::I8, Lanes::Bytes, Q(0), FROM, true);
                    asm.store_vector(DType::I8, Lanes::Bytes, Q(0), TO, true);
                }
            }
        }
        if self.method == Method::Scalars {
            asm.add(FROM, count * size);
            asm.add(TO, count * size * self.pixels);
        }
    }
}
