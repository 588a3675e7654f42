//! Multiplying by a fraction, and rounding as [`crate::ir::Rescale`] does.

use crate::back::micro::asm::*;
use crate::ir::{DType, Rescale, Rounding};

/// What is known about a rescale's numbers. Each `true` but the last costs instructions.
#[derive(Clone, Copy)]
pub(super) struct Scaling {
    pub rescale: Rescale,
    /// Whether the product may be below 0, and not be clamped away.
    pub keeps_negatives: bool,
    /// Whether a shift to the right that is in a register may be 0. It never is for `Once`.
    pub may_not_shift: bool,
    /// Whether every multiplier is at least 2^30.
    pub is_normal: bool,
}

/// `x * multiplier / 2^31`, to the nearest or else downward, from twice the multiplier, unsigned.
/// ARMv6-M overwrites `R5` and `R6`.
pub(super) fn high_product(asm: &mut Asm, x: Reg, doubled: Reg, rounds: bool, is_normal: bool) {
    if asm.has_dsp() {
        // The instruction takes the top bit for a sign, which leaves the result short by `x`.
        if !is_normal {
            asm.with_sign(Op::And, SPARE, x, doubled);
        }
        asm.smmla(rounds, x, [x, doubled], if is_normal { x } else { SPARE });
    } else if !asm.is_riscv() {
        product_of_halves(asm, x, doubled, rounds);
    } else if rounds {
        asm.op(Op::Mul, SPARE, x, doubled);
        asm.apply(Op::RightUnsigned, SPARE, 31);
        asm.mulhsu(x, x, doubled);
        asm.add(x, SPARE);
    } else {
        asm.mulhsu(x, x, doubled);
    }
}

/// The middle sum just fits a signed word, because `y` is even.
fn product_of_halves(asm: &mut Asm, x: Reg, y: Reg, rounds: bool) {
    let (low, middle) = (R5, R6);
    asm.uxth(low, x);
    asm.apply(Op::Right, x, 16);
    asm.uxth(middle, y);
    asm.op(Op::Mul, SPARE, low, middle);
    asm.apply(Op::RightUnsigned, SPARE, 16);
    asm.apply(Op::Mul, middle, x);
    asm.add(middle, SPARE);
    asm.op(Op::RightUnsigned, SPARE, y, 16);
    asm.apply(Op::Mul, low, SPARE);
    asm.apply(Op::Mul, x, SPARE);
    asm.uxth(SPARE, low);
    asm.add(middle, SPARE);
    asm.apply(Op::RightUnsigned, low, 16);
    asm.add(x, low);
    asm.shift_into_carry(middle, 16.into());
    if rounds { asm.add_with_carry(x, middle.into()) } else { asm.add(x, middle) }
}

/// `x / 2^by + zero`, with ties upward.
pub(super) fn rounded_shift(asm: &mut Asm, x: Reg, by: Source, zero: i32, may_not_shift: bool) {
    if by == Source::Number(0) {
        asm.add(x, zero);
    } else if asm.is_riscv() {
        asm.op(Op::Left, SPARE, x, 1);
        asm.apply(Op::Right, SPARE, by);
        asm.apply(Op::And, SPARE, 1);
        asm.apply(Op::Right, x, by);
        asm.add(x, SPARE);
        asm.add(x, zero);
    } else {
        let zero = asm.carry_addend(zero);
        if may_not_shift {
            asm.clear_carry();
        }
        asm.shift_into_carry(x, by);
        asm.add_with_carry(x, zero);
    }
}

impl Scaling {
    /// Whether the product is rounded, and whether a tie of the shift goes away from 0.
    fn roundings(&self, shifts: bool) -> (bool, bool) {
        let is_twice = self.rescale.rounding == Rounding::Twice;
        (is_twice || !shifts, is_twice && shifts && self.keeps_negatives)
    }

    /// All of a rescale from its product to its zero.
    pub fn scale(&self, asm: &mut Asm, x: Reg, doubled: Reg, right: Source) {
        let (rounds, ties_away) = self.roundings(right != Source::Number(0));
        high_product(asm, x, doubled, rounds, self.is_normal);
        match right {
            _ if !ties_away => {}
            Source::Reg(right) if self.may_not_shift => {
                asm.negate(SPARE, right);
                asm.apply(Op::And, SPARE, x);
                asm.with_sign(Op::Add, x, x, SPARE);
            }
            _ => asm.with_sign(Op::Add, x, x, x),
        }
        rounded_shift(asm, x, right, self.rescale.zero, self.may_not_shift);
    }

    /// The same but for the zero, on a vector with a multiplier and a negated shift for each lane.
    pub fn scale_lanes(&self, asm: &mut Asm, x: Q, [multipliers, shifts, unused]: [Q; 3]) {
        let (rounds, ties_away) = self.roundings(true);
        asm.vector(VectorOp::HighProduct { rounds }, x, x, multipliers);
        if ties_away {
            if self.may_not_shift {
                asm.vector(VectorOp::And, unused, x, shifts);
            }
            asm.vector_shift(unused, if self.may_not_shift { unused } else { x }, -31, false);
            asm.vector(VectorOp::Add, x, x, unused);
        }
        asm.vector(VectorOp::Shift { rounds: true }, x, x, shifts);
    }

    /// The same with one multiplier and one shift for all.
    pub fn scale_vector(&self, asm: &mut Asm, x: Q, multiplier: Reg, right: i32, unused: Q) {
        let (rounds, ties_away) = self.roundings(right > 0);
        asm.vector_with(VectorOp::HighProduct { rounds }, x, x, multiplier, unused);
        if ties_away {
            asm.vector_shift(unused, x, -31, false);
            asm.vector(VectorOp::Add, x, x, unused);
        }
        if right > 0 {
            asm.vector_shift(x, x, -right, true);
        }
    }

    pub fn clamp(&self, asm: &mut Asm, x: Reg) {
        let Rescale { low, high, .. } = self.rescale;
        let is_full = |dtype: &DType| {
            let full = Rescale::to(*dtype, Rounding::Once);
            (full.low, full.high) == (low, high) && asm.has_dsp()
        };
        if let Some(dtype) = [DType::I8, DType::I16].into_iter().find(is_full) {
            return asm.ssat(x, 8 * dtype.size() as u32);
        }
        if low > i32::MIN {
            asm.limit(x, Test::Less, low);
        }
        if high < i32::MAX {
            asm.limit(x, Test::Greater, high);
        }
    }
}
