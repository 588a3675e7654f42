//! The encodings of RV32IM. Only registers that a caller saves are used.

use super::flow::Condition;
use super::{Access, Asm, LINK, Op, Reg, SPARE, STACK, Source, Test};
use crate::ir::DType;

const ZERO: u32 = 0;

/// `a0` to `a7`, `t0` to `t4`, `sp`, `ra`, `t5` and `t6`.
pub(super) fn number(register: Reg) -> u32 {
    [10, 11, 12, 13, 14, 15, 16, 17, 5, 6, 7, 28, 29, 2, 1, 30, 31][usize::from(register.0)]
}

fn is_small(number: i32) -> bool {
    (-2048..2048).contains(&number)
}

impl Asm {
    pub(super) fn word(&mut self, word: u32) {
        self.raw(&word.to_le_bytes());
    }

    fn on_registers(&mut self, [kind, variant]: [u32; 2], to: Reg, x: u32, y: u32) {
        self.word(variant << 25 | y << 20 | x << 15 | kind << 12 | number(to) << 7 | 0x33);
    }

    pub(super) fn on_number(&mut self, opcode: u32, kind: u32, to: u32, x: u32, y: i32) {
        self.word((y as u32) << 20 | x << 15 | kind << 12 | to << 7 | opcode);
    }

    pub(super) fn riscv_set(&mut self, to: Reg, from: Source) {
        match from {
            Source::Reg(from) => self.on_number(0x13, 0, number(to), number(from), 0),
            Source::Number(from) if is_small(from) => {
                self.on_number(0x13, 0, number(to), ZERO, from)
            }
            Source::Number(from) => {
                let low = from << 20 >> 20;
                self.word(from.wrapping_sub(low) as u32 | number(to) << 7 | 0x37);
                self.add(to, low);
            }
        }
    }

    pub(super) fn riscv_op(&mut self, op: Op, to: Reg, x: Reg, y: Source) {
        let code @ [kind, variant] = match op {
            Op::Add => [0, 0],
            Op::Sub => [0, 0x20],
            Op::Mul => [0, 1],
            Op::Left => [1, 0],
            Op::Xor => [4, 0],
            Op::RightUnsigned => [5, 0],
            Op::Right => [5, 0x20],
            Op::Or => [6, 0],
            Op::And => [7, 0],
        };
        match y {
            Source::Number(y) if is_small(y) && op != Op::Mul => {
                self.on_number(0x13, kind, number(to), number(x), y | (variant as i32) << 5)
            }
            _ => {
                assert!(x != SPARE || matches!(y, Source::Reg(_)), "the spare register is taken");
                let y = self.held(y);
                self.on_registers(code, to, number(x), number(y));
            }
        }
    }

    pub(super) fn riscv_negate(&mut self, to: Reg, x: Reg) {
        self.on_registers([0, 0x20], to, ZERO, number(x));
    }

    /// The upper word of the product of a signed `x` and an unsigned `y`.
    pub fn mulhsu(&mut self, to: Reg, x: Reg, y: Reg) {
        self.on_registers([2, 1], to, number(x), number(y));
    }

    pub(super) fn riscv_access(&mut self, access: Access, value: Reg, base: Reg, offset: Source) {
        let (base, offset) = match offset {
            Source::Number(offset) if is_small(offset) => (number(base), offset),
            _ => {
                self.op(Op::Add, SPARE, base, offset);
                (number(SPARE), 0)
            }
        };
        let (size, loads, extends) = access.parts();
        if loads {
            let kind = size | u32::from(size < 2 && !extends) << 2;
            return self.on_number(0x03, kind, number(value), base, offset);
        }
        self.on_number(0x23, size, offset as u32 & 31, base, offset & !31 | number(value) as i32);
    }

    pub(super) fn riscv_compare(&mut self, x: Reg, y: Source) -> [u32; 2] {
        [number(x), if y == Source::Number(0) { ZERO } else { number(self.held(y)) }]
    }

    pub(super) fn riscv_branch(&mut self, condition: Option<Condition>, distance: i32) {
        let field = |shift: u32, width: u32| (distance >> shift) as u32 & ((1 << width) - 1);
        let Some((test, [x, y])) = condition else {
            let high = field(20, 1) << 31 | field(1, 10) << 21;
            return self.word(high | field(11, 1) << 20 | field(12, 8) << 12 | 0x6f);
        };
        if !(-4096..4096).contains(&distance) {
            self.riscv_branch(Some((test.opposite(), [x, y])), 8);
            return self.riscv_branch(None, distance - 4);
        }
        let (kind, x, y) = match test {
            Test::Equal => (0, x, y),
            Test::Unequal => (1, x, y),
            Test::Less => (4, x, y),
            Test::NotLess => (5, x, y),
            Test::Greater => (4, y, x),
            Test::NotGreater => (5, y, x),
            Test::Below => (6, x, y),
            Test::NotBelow => (7, x, y),
        };
        let offset = field(12, 1) << 31 | field(5, 6) << 25 | field(1, 4) << 8 | field(11, 1) << 7;
        self.word(offset | y << 20 | x << 15 | kind << 12 | 0x63);
    }

    pub(super) fn riscv_jump_to(&mut self, address: Reg, links: bool) {
        self.on_number(0x67, 0, if links { number(LINK) } else { ZERO }, number(address), 0);
    }

    /// Opens a frame, or closes it and returns. Gives its size.
    pub(super) fn riscv_frame(&mut self, slots: usize, opens: bool) -> usize {
        let bytes = (4 * slots + 4).next_multiple_of(16);
        if opens {
            self.apply(Op::Sub, STACK, bytes);
            self.store(DType::I32, LINK, STACK, 4 * slots);
        } else {
            self.load(DType::I32, LINK, STACK, 4 * slots);
            self.add(STACK, bytes);
            self.jump_to(LINK, false);
        }
        bytes
    }
}
