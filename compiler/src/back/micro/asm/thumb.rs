//! The encodings of Thumb. One of 16 bits is taken where there is one; ARMv6-M has no others.

use hardwire_kernels::targets::Instructions;

use super::flow::Condition;
use super::{Access, Asm, Op, R4, R5, R6, Reg, SPARE, STACK, Source, bits};

fn are_low(registers: &[Reg]) -> bool {
    registers.iter().all(|&register| register <= SPARE)
}

/// The twelve bits that stand for a number in an instruction of Thumb-2, if any do.
pub(super) fn modified(number: i32) -> Option<u32> {
    let (number, byte) = (number as u32, number as u32 & 0xff);
    let rotated = |by: u32| {
        let byte = number.rotate_left(by);
        (0x80..=0xff).contains(&byte).then_some(by << 7 | byte & 0x7f)
    };
    match number {
        0..=0xff => Some(number),
        _ if number == byte * 0x0001_0001 => Some(0x100 | byte),
        _ => (8..32).find_map(rotated),
    }
}

impl Asm {
    pub(super) fn narrow(&mut self, half: u32) {
        self.raw(&(half as u16).to_le_bytes());
    }

    pub(super) fn wide(&mut self, first: u32, second: u32) {
        assert!(self.has_dsp(), "ARMv6-M has no instruction {first:04x} {second:04x}");
        self.narrow(first);
        self.narrow(second);
    }

    /// An instruction with twelve bits of a number spread over it.
    pub(super) fn with_number(&mut self, first: u32, to: Reg, number: u32) {
        self.wide(
            first | number >> 11 << 10,
            (number >> 8 & 7) << 12 | bits(to) << 8 | number & 0xff,
        );
    }

    /// An instruction on registers, whose last is shifted. `kind` 0 is to the left.
    pub(super) fn with_shift(&mut self, first: u32, to: Reg, y: Reg, kind: u32, by: u32) {
        self.wide(first, by >> 2 << 12 | bits(to) << 8 | (by & 3) << 6 | kind << 4 | bits(y));
    }

    pub(super) fn thumb_set(&mut self, to: Reg, from: Source) {
        let number = match from {
            Source::Reg(from) => {
                return self.narrow(0x4600 | bits(to) >> 3 << 7 | bits(from) << 3 | bits(to) & 7);
            }
            Source::Number(number) => number,
        };
        match (modified(number), modified(!number)) {
            _ if are_low(&[to]) && (0..256).contains(&number) => {
                self.narrow(0x2000 | bits(to) << 8 | number as u32)
            }
            _ if !self.has_dsp() => self.build_number(to, number),
            (Some(number), _) => self.with_number(0xf04f, to, number),
            (_, Some(inverse)) => self.with_number(0xf06f, to, inverse),
            _ => {
                let [low, high] = [number as u32 & 0xffff, number as u32 >> 16];
                self.with_number(0xf240 | low >> 12, to, low & 0xfff);
                if high > 0 {
                    self.with_number(0xf2c0 | high >> 12, to, high & 0xfff);
                }
            }
        }
    }

    /// Makes a number of over 8 bits a byte at a time.
    fn build_number(&mut self, to: Reg, number: i32) {
        let zeros = number.trailing_zeros() as i32;
        if !are_low(&[to]) {
            self.set(SPARE, number);
            self.set(to, SPARE);
        } else if number < 0 && zeros < 24 {
            self.set(to, !number);
            self.narrow(0x43c0 | bits(to) << 3 | bits(to));
        } else if zeros > 0 {
            self.set(to, (number as u32 >> zeros) as i32);
            self.apply(Op::Left, to, zeros);
        } else {
            self.set(to, number & !0xff);
            self.add(to, number & 0xff);
        }
    }

    pub(super) fn thumb_op(&mut self, op: Op, to: Reg, x: Reg, y: Source) {
        // Its number among the operations of 16 bits, and among those of 32 or the shifts.
        let (short, long) = match op {
            Op::Add => (0, 8),
            Op::Sub => (1, 13),
            Op::Mul => (13, 0),
            Op::And => (0, 0),
            Op::Or => (12, 2),
            Op::Xor => (1, 4),
            Op::Left => (2, 0),
            Op::RightUnsigned => (3, 1),
            Op::Right => (4, 2),
        };
        let shifts = matches!(op, Op::Left | Op::Right | Op::RightUnsigned);
        let y = match y {
            Source::Reg(y) => y,
            Source::Number(by) if shifts && are_low(&[to, x]) => {
                return self.narrow(long << 11 | (by as u32) << 6 | bits(x) << 3 | bits(to));
            }
            Source::Number(by) if shifts => return self.with_shift(0xea4f, to, x, long, by as u32),
            Source::Number(y) if op == Op::Add && self.add_number(to, x, y) => return,
            Source::Number(number) => match modified(number).filter(|_| op != Op::Mul) {
                Some(y) if self.has_dsp() => {
                    return self.with_number(0xf000 | long << 5 | bits(x), to, y);
                }
                _ => {
                    assert!(x != SPARE, "the spare register is taken");
                    self.held(y)
                }
            },
        };
        let commutes = !shifts && op != Op::Sub;
        let (x, y) = if commutes && to == y { (y, x) } else { (x, y) };
        match op {
            Op::Add if to == x => {
                self.narrow(0x4400 | bits(to) >> 3 << 7 | bits(y) << 3 | bits(to) & 7)
            }
            Op::Add | Op::Sub if are_low(&[to, x, y]) => {
                self.narrow(0x1800 | short << 9 | bits(y) << 6 | bits(x) << 3 | bits(to))
            }
            _ if to == x && are_low(&[x, y]) => {
                self.narrow(0x4000 | short << 6 | bits(y) << 3 | bits(to))
            }
            _ if !self.has_dsp() && to != x => {
                let work = if to == y { SPARE } else { to };
                self.set(work, x);
                self.apply(op, work, y);
                self.set(to, work);
            }
            Op::Mul => self.wide(0xfb00 | bits(x), 0xf000 | bits(to) << 8 | bits(y)),
            _ if shifts => {
                self.wide(0xfa00 | long << 5 | bits(x), 0xf000 | bits(to) << 8 | bits(y))
            }
            _ => self.with_shift(0xea00 | long << 5 | bits(x), to, y, 0, 0),
        }
    }

    /// Adds or subtracts a small number in one instruction, and says whether it could.
    fn add_number(&mut self, to: Reg, x: Reg, number: i32) -> bool {
        let (size, subtracts) = (number.unsigned_abs(), u32::from(number < 0));
        if size < 8 && are_low(&[to, x]) {
            self.narrow(0x1c00 | subtracts << 9 | size << 6 | bits(x) << 3 | bits(to));
        } else if size < 256 && to == x && are_low(&[x]) {
            self.narrow(0x3000 | subtracts << 11 | bits(to) << 8 | size);
        } else if size < 4096 && self.has_dsp() {
            self.with_number(0xf200 | (subtracts * 0xa0) | bits(x), to, size);
        } else {
            return false;
        }
        true
    }

    pub(super) fn thumb_negate(&mut self, to: Reg, x: Reg) {
        match are_low(&[to, x]) {
            true => self.narrow(0x4240 | bits(x) << 3 | bits(to)),
            false => self.with_number(0xf1c0 | bits(x), to, 0),
        }
    }

    /// Takes 1 from a register, and sets the flags.
    pub(super) fn thumb_decrement(&mut self, x: Reg) {
        match are_low(&[x]) {
            true => self.narrow(0x3801 | bits(x) << 8),
            false => self.with_number(0xf1b0 | bits(x), x, 1),
        }
    }

    pub(super) fn thumb_compare(&mut self, x: Reg, y: Source) -> [u32; 2] {
        let number = if let Source::Number(number) = y { Some(number) } else { None };
        let fitted = |sign: i32| modified(number?.wrapping_mul(sign)).filter(|_| self.has_dsp());
        match (number, fitted(1), fitted(-1)) {
            (Some(y @ 0..256), ..) if are_low(&[x]) => {
                self.narrow(0x2800 | bits(x) << 8 | y as u32)
            }
            (_, Some(y), _) => self.with_number(0xf1b0 | bits(x), Reg(15), y),
            (_, _, Some(y)) => self.with_number(0xf110 | bits(x), Reg(15), y),
            _ => {
                let y = self.held(y);
                let first = if are_low(&[x, y]) { 0x4280 } else { 0x4500 | bits(x) >> 3 << 7 };
                self.narrow(first | bits(y) << 3 | bits(x) & 7);
            }
        }
        [0; 2]
    }

    /// `distance` is from the start of the branch.
    pub(super) fn thumb_branch(&mut self, condition: Option<Condition>, distance: i32) {
        let offset = (distance - 4) >> 1;
        let field = |shift: u32, width: u32| (offset >> shift) as u32 & ((1 << width) - 1);
        match condition {
            Some((test, _)) if (-128..128).contains(&offset) => {
                self.narrow(0xd000 | (test as u32) << 8 | field(0, 8))
            }
            Some((test, _)) if self.has_dsp() => self.wide(
                0xf000 | field(19, 1) << 10 | (test as u32) << 6 | field(11, 6),
                0x8000 | field(17, 1) << 13 | field(18, 1) << 11 | field(0, 11),
            ),
            Some((test, _)) => {
                let is_far = !(-1024..1024).contains(&(offset - 1));
                self.narrow(0xd000 | (test.opposite() as u32) << 8 | u32::from(is_far));
                self.thumb_branch(None, distance - 2);
            }
            None if (-1024..1024).contains(&offset) => self.narrow(0xe000 | field(0, 11)),
            None => {
                self.narrow(0xf000 | field(11, 11));
                self.narrow(if self.has_dsp() { 0xb800 } else { 0xf800 } | field(0, 11));
            }
        }
    }

    pub(super) fn thumb_access(&mut self, access: Access, value: Reg, base: Reg, offset: Source) {
        let (size, loads, extends) = access.parts();
        let (first, low) = (first_half(access) | bits(base), bits(base) << 3 | bits(value));
        let is_low = are_low(&[value, base]);
        let index = match offset {
            Source::Reg(index) => index,
            Source::Number(number) => {
                let scaled = (number % (1 << size) == 0).then_some((number >> size) as u32);
                let kind = [0x7000, 0x8000, 0x6000][size as usize] | u32::from(loads) << 11;
                match scaled {
                    Some(at @ 0..256) if base == STACK && are_low(&[value]) => {
                        return self
                            .narrow(0x9000 | u32::from(loads) << 11 | bits(value) << 8 | at);
                    }
                    Some(at @ 0..32) if is_low && !(extends && self.has_dsp()) => {
                        self.narrow(kind | at << 6 | low);
                        if extends {
                            self.narrow(0xb240 ^ size << 6 | bits(value) << 3 | bits(value));
                        }
                        return;
                    }
                    _ if self.has_dsp() && (0..4096).contains(&number) => {
                        return self.wide(first | 0x80, bits(value) << 12 | number as u32);
                    }
                    _ => self.held(offset),
                }
            }
        };
        if !is_low || !are_low(&[index]) {
            return self.wide(first, bits(value) << 12 | bits(index));
        }
        let kind = if extends { 3 + 4 * size } else { 2 - size + 4 * u32::from(loads) };
        self.narrow(0x5000 | kind << 9 | bits(index) << 6 | low);
    }

    pub(super) fn thumb_access_next(&mut self, access: Access, value: Reg, base: Reg, step: isize) {
        let step = u32::from(step > 0) << 9 | step.unsigned_abs() as u32;
        self.wide(first_half(access) | bits(base), bits(value) << 12 | 0x900 | step);
    }

    pub(super) fn thumb_access_words(&mut self, access: Access, values: &[Reg], base: Reg) {
        assert!(values.is_sorted() && !values.contains(&base), "the registers are out of order");
        let (list, loads) =
            (values.iter().map(|it| 1 << it.0).sum::<u32>(), u32::from(access.parts().1));
        match are_low(values) && are_low(&[base]) {
            true => self.narrow(0xc000 | loads << 11 | bits(base) << 8 | list),
            false => self.wide(0xe8a0 | loads << 4 | bits(base), list),
        }
    }

    pub(super) fn thumb_enter(&mut self, slots: usize) -> usize {
        let has_vectors = self.instructions == Instructions::Helium;
        if self.has_dsp() {
            self.wide(0xe92d, 0x4ff0);
        } else {
            self.narrow(0xb5f0);
            (8..).zip([R4, R5, R6, SPARE]).for_each(|(high, low)| self.set(low, Reg(high)));
            self.narrow(0xb4f0);
        }
        if has_vectors {
            self.wide(0xed2d, 0x8b10);
        }
        self.move_stack(0xb080, slots);
        4 * (9 + (slots | 1)) + if has_vectors { 64 } else { 0 }
    }

    pub(super) fn thumb_leave(&mut self, slots: usize) {
        self.move_stack(0xb000, slots);
        if self.instructions == Instructions::Helium {
            self.wide(0xecbd, 0x8b10);
        }
        if self.has_dsp() {
            return self.wide(0xe8bd, 0x8ff0);
        }
        self.narrow(0xbcf0);
        (8..).zip([R4, R5, R6, SPARE]).for_each(|(high, low)| self.set(Reg(high), low));
        self.narrow(0xbdf0);
    }

    /// With the nine saved registers, an odd number of words keeps the stack aligned.
    fn move_stack(&mut self, instruction: u32, slots: usize) {
        let words = (slots | 1) as u32;
        (0..words).step_by(127).for_each(|done| self.narrow(instruction | (words - done).min(127)));
    }
}

/// The start of a load or a store of 32 bits.
fn first_half(access: Access) -> u32 {
    let (size, loads, extends) = access.parts();
    0xf800 | u32::from(extends) << 8 | size << 5 | u32::from(loads) << 4
}
