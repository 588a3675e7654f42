//! An assembler for the cores, with the same few operations on each.
//!
//! It writes machine code itself, so that a build needs no assembler for the core, and the code's
//! size is known when the budgets are checked. An operation that a core lacks becomes several
//! instructions, which may overwrite [`SPARE`] and the flags.

mod dsp;
mod flow;
mod helium;
mod riscv;
#[cfg(feature = "run")]
mod system;
mod thumb;

use hardwire_kernels::targets::Instructions;

pub(super) use self::dsp::Half;
pub(super) use self::flow::Test;
pub(super) use self::helium::{Lanes, Q, VectorOp};
use crate::ir::DType;

/// A register. ARMv6-M can only move and add those over 7.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Reg(pub u8);

pub(super) const R0: Reg = Reg(0);
pub(super) const R1: Reg = Reg(1);
pub(super) const R2: Reg = Reg(2);
pub(super) const R3: Reg = Reg(3);
pub(super) const R4: Reg = Reg(4);
pub(super) const R5: Reg = Reg(5);
pub(super) const R6: Reg = Reg(6);
/// It holds a number that does not fit its instruction.
pub(super) const SPARE: Reg = Reg(7);
const STACK: Reg = Reg(13);
/// Where a call leaves the address to return to.
pub(super) const LINK: Reg = Reg(14);

/// A word of the stack frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot(pub usize);

/// Where a variable lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Reg(Reg),
    Slot(Slot),
}

/// The second operand of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Reg(Reg),
    Number(i32),
}

macro_rules! conversions {
    ($($from:ty => $to:ty: $convert:expr;)*) => {$(
        impl From<$from> for $to {
            fn from(value: $from) -> Self {
                $convert(value)
            }
        }
    )*};
}

conversions! {
    Reg => Place: Place::Reg;
    Slot => Place: Place::Slot;
    Reg => Source: Source::Reg;
    i32 => Source: Source::Number;
    isize => Source: |number| Source::Number(number as i32);
    usize => Source: |number| Source::Number(number as i32);
}

/// An operation on words, which wraps. A shift is by less than 32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Op {
    Add,
    Sub,
    Mul,
    And,
    Or,
    Xor,
    Left,
    /// It copies the sign.
    Right,
    RightUnsigned,
}

/// One routine in the making.
pub(super) struct Asm {
    pub instructions: Instructions,
    /// The words of the frame that are taken.
    pub slots: usize,
    code: Vec<u8>,
    flow: flow::Flow,
}

impl Asm {
    pub fn new(instructions: Instructions, slots: usize) -> Self {
        Self { instructions, slots, code: Vec::new(), flow: flow::Flow::default() }
    }

    pub fn is_riscv(&self) -> bool {
        self.instructions == Instructions::RiscV
    }

    /// Whether it has Thumb-2 and the DSP extension.
    pub fn has_dsp(&self) -> bool {
        matches!(self.instructions, Instructions::Dsp | Instructions::Helium)
    }

    /// The registers over [`SPARE`] that a routine may use.
    pub fn high_registers(&self) -> &'static [Reg] {
        const ALL: &[Reg] = &[Reg(8), Reg(9), Reg(10), Reg(11), Reg(12), LINK, Reg(15), Reg(16)];
        match self.instructions {
            // Its far jump is a call.
            Instructions::Thumb => &ALL[..5],
            Instructions::Dsp | Instructions::Helium => &ALL[..6],
            Instructions::RiscV => ALL,
        }
    }

    /// Whether every operation takes this register.
    pub fn is_general(&self, register: Reg) -> bool {
        register <= SPARE || self.instructions != Instructions::Thumb
    }

    pub fn slot(&mut self) -> Slot {
        self.slots += 1;
        Slot(self.slots - 1)
    }

    pub fn set(&mut self, to: Reg, from: impl Into<Source>) {
        match from.into() {
            Source::Reg(from) if from == to => {}
            from if self.is_riscv() => self.riscv_set(to, from),
            from => self.thumb_set(to, from),
        }
    }

    /// The register that holds a source: its own, or [`SPARE`].
    fn held(&mut self, source: Source) -> Reg {
        match source {
            Source::Reg(register) => register,
            Source::Number(_) => {
                self.set(SPARE, source);
                SPARE
            }
        }
    }

    pub fn op(&mut self, op: Op, to: Reg, x: Reg, y: impl Into<Source>) {
        match (op, y.into()) {
            (Op::Sub, Source::Number(y)) => self.op(Op::Add, to, x, y.wrapping_neg()),
            (Op::Mul, Source::Number(y)) if y.count_ones() == 1 => {
                self.op(Op::Left, to, x, y.trailing_zeros() as i32)
            }
            (_, Source::Number(0)) if !matches!(op, Op::Mul | Op::And) => self.set(to, x),
            (_, y) if self.is_riscv() => self.riscv_op(op, to, x, y),
            (_, y) => self.thumb_op(op, to, x, y),
        }
    }

    /// Changes a register by an operation.
    pub fn apply(&mut self, op: Op, x: Reg, y: impl Into<Source>) {
        self.op(op, x, x, y);
    }

    pub fn add(&mut self, x: Reg, y: impl Into<Source>) {
        self.op(Op::Add, x, x, y);
    }

    pub fn negate(&mut self, to: Reg, x: Reg) {
        if self.is_riscv() { self.riscv_negate(to, x) } else { self.thumb_negate(to, x) }
    }

    /// Loads an integer, and extends it to a word.
    pub fn load(&mut self, dtype: DType, to: Reg, base: Reg, offset: impl Into<Source>) {
        self.access(Access::Load(dtype), to, base, offset.into());
    }

    pub fn store(&mut self, dtype: DType, from: Reg, base: Reg, offset: impl Into<Source>) {
        self.access(Access::Store(dtype.size()), from, base, offset.into());
    }

    fn access(&mut self, access: Access, value: Reg, base: Reg, offset: Source) {
        match self.is_riscv() {
            true => self.riscv_access(access, value, base, offset),
            false => self.thumb_access(access, value, base, offset),
        }
    }

    /// Loads an integer, and then moves the pointer on.
    pub fn load_next(&mut self, dtype: DType, to: Reg, pointer: Reg, step: isize) {
        self.access_next(Access::Load(dtype), to, pointer, step);
    }

    pub fn store_next(&mut self, dtype: DType, from: Reg, pointer: Reg, step: isize) {
        self.access_next(Access::Store(dtype.size()), from, pointer, step);
    }

    fn access_next(&mut self, access: Access, value: Reg, pointer: Reg, step: isize) {
        if self.has_dsp() && (1..256).contains(&step.abs()) {
            return self.thumb_access_next(access, value, pointer, step);
        }
        self.access(access, value, pointer, Source::Number(0));
        self.add(pointer, step);
    }

    /// Loads aligned words into ascending registers, and moves the pointer past them.
    pub fn load_words(&mut self, to: &[Reg], pointer: Reg) {
        self.access_words(Access::Load(DType::I32), to, pointer);
    }

    pub fn store_words(&mut self, from: &[Reg], pointer: Reg) {
        self.access_words(Access::Store(4), from, pointer);
    }

    fn access_words(&mut self, access: Access, values: &[Reg], pointer: Reg) {
        if !self.is_riscv() && values.len() > 1 {
            return self.thumb_access_words(access, values, pointer);
        }
        for (at, &value) in values.iter().enumerate().skip(1) {
            self.access(access, value, pointer, (4 * at).into());
        }
        self.access_next(access, values[0], pointer, 4 * values.len() as isize);
    }

    /// Copies a variable to a register.
    pub fn get(&mut self, to: Reg, from: impl Into<Place>) {
        match from.into() {
            Place::Reg(from) => self.set(to, from),
            Place::Slot(Slot(at)) if self.is_general(to) => {
                self.load(DType::I32, to, STACK, 4 * at)
            }
            from => {
                self.get(SPARE, from);
                self.set(to, SPARE);
            }
        }
    }

    pub fn put(&mut self, to: impl Into<Place>, from: impl Into<Source>) {
        match (to.into(), from.into()) {
            (Place::Reg(to), from) => self.set(to, from),
            (Place::Slot(Slot(at)), Source::Reg(from)) if self.is_general(from) => {
                self.store(DType::I32, from, STACK, 4 * at)
            }
            (to, from) => {
                self.set(SPARE, from);
                self.put(to, SPARE);
            }
        }
    }

    /// The register to work on a variable in: its own if that is general, or else `other`.
    pub fn register_for(&self, place: Place, other: Reg) -> Reg {
        match place {
            Place::Reg(own) if self.is_general(own) => own,
            _ => other,
        }
    }

    /// The same, with the variable's value in it.
    pub fn fetch(&mut self, place: impl Into<Place>, other: Reg) -> Reg {
        let place = place.into();
        let register = self.register_for(place, other);
        self.get(register, place);
        register
    }

    /// Adds to a variable, through `other` if it must. Gives a register with the sum.
    pub fn advance(&mut self, place: impl Into<Place>, by: impl Into<Source>, other: Reg) -> Reg {
        let place = place.into();
        let register = self.fetch(place, other);
        self.add(register, by);
        self.put(place, register);
        register
    }

    pub fn address_of(&mut self, to: Reg, Slot(at): Slot) {
        self.set(to, STACK);
        self.add(to, 4 * at);
    }

    /// Starts a function of the C ABI, with a frame of this many words. Gives its bytes of stack.
    pub fn enter(&mut self, slots: usize) -> usize {
        if self.is_riscv() { self.riscv_frame(slots, true) } else { self.thumb_enter(slots) }
    }

    pub fn leave(&mut self, slots: usize) {
        if self.is_riscv() { _ = self.riscv_frame(slots, false) } else { self.thumb_leave(slots) }
    }

    /// Goes to an address, and with `links` leaves the next one in [`LINK`].
    pub fn jump_to(&mut self, address: Reg, links: bool) {
        match self.is_riscv() {
            true => self.riscv_jump_to(address, links),
            false => self.narrow(0x4700 | u32::from(links) << 7 | bits(address) << 3),
        }
    }

    /// What the address of code has added, to be jumped to.
    pub fn mode_bit(instructions: Instructions) -> usize {
        usize::from(instructions != Instructions::RiscV)
    }

    /// Adds instructions that are already encoded.
    pub fn raw(&mut self, bytes: &[u8]) {
        self.code.extend(bytes);
    }
}

#[derive(Clone, Copy)]
enum Access {
    Load(DType),
    /// Of this many bytes.
    Store(usize),
}

impl Access {
    /// The logarithm of its size, whether it loads, and whether it extends the sign.
    fn parts(self) -> (u32, bool, bool) {
        match self {
            Self::Load(dtype) => {
                (dtype.size().ilog2(), true, dtype.is_signed() && dtype.size() < 4)
            }
            Self::Store(size) => (size.ilog2(), false, false),
        }
    }
}

/// A register's number in a Thumb instruction.
fn bits(register: Reg) -> u32 {
    register.0.into()
}
