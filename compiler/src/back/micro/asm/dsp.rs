//! The DSP extension, and the other instructions of Thumb that no other core has.

use super::thumb::modified;
use super::{Asm, Op, Reg, SPARE, Source, bits};

/// The half of a register that a multiplication takes.
#[derive(Clone, Copy)]
pub(in crate::back::micro) enum Half {
    Bottom = 0,
    Top = 3,
}

impl Asm {
    fn multiply_into(&mut self, kind: u32, variant: u32, [to, x, y, addend]: [Reg; 4]) {
        self.wide(kind | bits(x), bits(addend) << 12 | bits(to) << 8 | variant << 4 | bits(y));
    }

    /// Adds the products of both halves.
    pub fn smlad(&mut self, sum: Reg, x: Reg, y: Reg) {
        self.multiply_into(0xfb20, 0, [sum, x, y, sum]);
    }

    /// Adds the product of one half of each.
    pub fn smla(&mut self, half: Half, sum: Reg, x: Reg, y: Reg) {
        self.multiply_into(0xfb10, half as u32, [sum, x, y, sum]);
    }

    /// The upper word of a signed product, plus `addend`.
    pub fn smmla(&mut self, rounds: bool, to: Reg, [x, y]: [Reg; 2], addend: Reg) {
        self.multiply_into(0xfb50, rounds.into(), [to, x, y, addend]);
    }

    /// Widens bytes 0 and 2 of `x`, or with `odd` bytes 1 and 3, and adds any `offsets` to them.
    pub fn sxtb16(&mut self, to: Reg, x: Reg, odd: bool, offsets: Option<Reg>) {
        let second = 0xf080 | bits(to) << 8 | u32::from(odd) << 4 | bits(x);
        self.wide(0xfa20 | offsets.map_or(15, bits), second);
    }

    /// Keeps the greater of each pair of signed bytes.
    pub fn greater_bytes(&mut self, x: Reg, y: Reg, unused: Reg) {
        self.wide(0xfac0 | bits(x), 0xf000 | bits(unused) << 8 | bits(y));
        self.wide(0xfaa0 | bits(x), 0xf080 | bits(x) << 8 | bits(y));
    }

    /// Saturates to a signed integer of this width.
    pub fn ssat(&mut self, x: Reg, width: u32) {
        self.wide(0xf300 | bits(x), bits(x) << 8 | (width - 1));
    }

    /// `x op (y >> 31)`, for `Add` or `And`. On every core.
    pub fn with_sign(&mut self, op: Op, to: Reg, x: Reg, y: Reg) {
        if self.has_dsp() {
            return self.with_shift(
                if op == Op::Add { 0xeb00 } else { 0xea00 } | bits(x),
                to,
                y,
                2,
                31,
            );
        }
        self.op(Op::Right, SPARE, y, 31);
        self.op(op, to, x, SPARE);
    }

    /// The lower half, unsigned.
    pub fn uxth(&mut self, to: Reg, x: Reg) {
        self.narrow(0xb280 | bits(x) << 3 | bits(to));
    }

    /// Shifts to the right, and leaves the last bit to go as the carry. By 0, that stays as it is.
    pub fn shift_into_carry(&mut self, x: Reg, by: Source) {
        match by {
            _ if x <= SPARE && !matches!(by, Source::Reg(by) if by > SPARE) => {
                self.apply(Op::Right, x, by)
            }
            Source::Reg(by) => self.wide(0xfa50 | bits(x), 0xf000 | bits(x) << 8 | bits(by)),
            Source::Number(by) => self.with_shift(0xea5f, x, x, 2, by as u32),
        }
    }

    pub fn clear_carry(&mut self) {
        self.narrow(0x3000);
    }

    /// A source for [`Self::add_with_carry`], which may be [`SPARE`].
    pub fn carry_addend(&mut self, number: i32) -> Source {
        let fits = self.has_dsp() && modified(if number < 0 { !number } else { number }).is_some();
        if fits { number.into() } else { self.held(number.into()).into() }
    }

    pub fn add_with_carry(&mut self, x: Reg, y: Source) {
        match y {
            Source::Reg(y) if x <= SPARE => self.narrow(0x4140 | bits(y) << 3 | bits(x)),
            Source::Reg(y) => self.with_shift(0xeb40 | bits(x), x, y, 0, 0),
            Source::Number(y) => {
                let (first, y) = if y < 0 { (0xf160, !y) } else { (0xf140, y) };
                self.with_number(first | bits(x), x, modified(y).expect("it is a `carry_addend`"));
            }
        }
    }
}
