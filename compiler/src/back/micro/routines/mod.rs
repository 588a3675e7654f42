//! The machine code of each kind of layer, with its sizes as constants.
//!
//! A step is a list of calls in the weights, which [`dispatcher`] follows. It leaves each call's
//! arguments in the frame that all routines share, and a routine may overwrite every register.
//! Addresses are arguments, so layers of one shape share a routine.

mod depthwise;
mod finish;
mod gather;
mod map;
mod product;
mod rescale;
mod softmax;
mod sums;
mod terms;
mod vector_terms;
mod walk;

use hardwire_kernels::targets::Instructions;

use super::asm::*;
use super::filter::Combine;
use super::layer::Work;
use crate::ir::DType;

/// What the code is made for.
#[derive(Clone, Copy)]
pub(super) struct Style {
    pub instructions: Instructions,
    /// The most copies of an inner loop's body.
    pub unroll: usize,
}

/// A routine, and the constants that its calls name by index.
pub(super) struct Routine {
    pub asm: Asm,
    pub constants: Vec<Vec<u8>>,
}

/// What a layer needs besides its tensors, in bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    pub scratch: usize,
    /// What it reads past the end of its input, and ignores.
    pub overrun: usize,
    /// Whether it has read all of a window before it writes any of that window's results.
    pub copies_windows: bool,
}

const BASES: Slot = Slot(0);
const NEXT_CALL: Slot = Slot(1);
const CODE: Slot = Slot(2);
const RETURN: Slot = Slot(3);
/// An argument's lowest bits choose the address that the rest is added to.
pub(super) const BASE_BITS: u32 = 2;
/// A call's first word has the number of its arguments in these bits, and its routine above them.
pub(super) const COUNT_BITS: u32 = 8;
/// What [`block_move`] moves at a time.
pub(super) const BLOCK: usize = 16;

const fn argument(index: usize) -> Slot {
    Slot(RETURN.0 + 1 + index)
}

pub(super) fn needs(work: &Work, instructions: Instructions) -> Needs {
    match work {
        Work::Filter(filter) if filter.combine == Combine::Product => {
            product::needs(filter, instructions)
        }
        Work::Filter(filter) => depthwise::needs(filter),
        Work::Map(_) | Work::Softmax(_) => Needs::default(),
    }
}

pub(super) fn of(work: &Work, style: Style) -> Routine {
    match work {
        Work::Filter(filter) if filter.combine == Combine::Product => {
            product::routine(filter, style)
        }
        Work::Filter(filter) => depthwise::routine(filter, style),
        Work::Map(it) => map::routine(it, style),
        Work::Softmax(it) => softmax::routine(it, style),
    }
}

/// A routine with this many arguments.
fn routine(style: Style, arguments: usize, body: impl FnOnce(&mut Asm)) -> Asm {
    let mut asm = Asm::new(style.instructions, argument(arguments).0);
    asm.put(RETURN, LINK);
    body(&mut asm);
    asm.get(R0, RETURN);
    asm.jump_to(R0, false);
    asm
}

/// Takes `[from, to, blocks]`, and goes from the last block down if it moves `upward`.
pub(super) fn block_move(style: Style, upward: bool) -> Asm {
    const WORDS: &[Reg] = &[R3, R4, R5, R6];
    routine(style, 3, |asm| {
        [R0, R1, R2].into_iter().enumerate().for_each(|(at, to)| asm.get(to, argument(at)));
        let top = asm.here();
        asm.load_words(WORDS, R0);
        asm.store_words(WORDS, R1);
        if upward {
            [R0, R1].into_iter().for_each(|pointer| asm.apply(Op::Sub, pointer, 2 * BLOCK));
        }
        asm.count_down(R2, top);
    })
}

/// A C function of the four bases, the first call and the address of the routines. The calls end
/// with a word of 0. Also gives the stack that it takes, with a frame of `slots`.
pub(super) fn dispatcher(instructions: Instructions, slots: usize) -> (Vec<u8>, usize) {
    let mut asm = Asm::new(instructions, slots);
    let stack = asm.enter(slots);
    asm.put(BASES, R0);
    asm.put(CODE, R2);
    let (next, done) = (asm.here(), asm.label());
    asm.load_next(DType::I32, R2, R1, 4);
    asm.branch(R2, Test::Equal, 0, done);
    asm.op(Op::And, R3, R2, (1 << COUNT_BITS) - 1);
    asm.address_of(R4, argument(0));
    asm.get(R0, BASES);
    let each = asm.here();
    asm.load_next(DType::I32, R5, R1, 4);
    asm.op(Op::And, R6, R5, (1 << BASE_BITS) - 1);
    asm.apply(Op::Left, R6, 2);
    asm.load(DType::I32, R6, R0, R6);
    asm.apply(Op::Right, R5, BASE_BITS as i32);
    asm.add(R5, R6);
    asm.store_next(DType::I32, R5, R4, 4);
    asm.count_down(R3, each);
    asm.put(NEXT_CALL, R1);
    asm.apply(Op::RightUnsigned, R2, COUNT_BITS as i32);
    asm.get(R0, CODE);
    asm.add(R2, R0);
    asm.jump_to(R2, true);
    asm.get(R1, NEXT_CALL);
    asm.jump(next);
    asm.place(done);
    asm.leave(slots);
    (asm.finish(), stack)
}

/// Hands out registers, and then words of the frame.
struct Places(Vec<Reg>);

impl Places {
    fn take(&mut self, asm: &mut Asm) -> Place {
        if self.0.is_empty() { asm.slot().into() } else { self.0.remove(0).into() }
    }
}

fn pad_to_words(bytes: &mut Vec<u8>) {
    bytes.resize(bytes.len().next_multiple_of(4), 0);
}
