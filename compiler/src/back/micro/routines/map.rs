//! The loops of an elementwise program.

use hardwire_kernels::targets::Instructions;

use super::terms::Terms;
use super::{Places, Routine, Style, argument};
use crate::back::micro::asm::*;
use crate::back::micro::map::{Data, Map};

/// It takes the rows, a pointer to each stream, and any table.
pub(super) fn routine(map: &Map, style: Style) -> Routine {
    let count = map.streams.len();
    let asm = super::routine(style, count + 2, |asm| {
        let low = if style.instructions == Instructions::Thumb {
            &[R3, R4][..]
        } else {
            &[R3, R4, R5, R6]
        };
        let mut places = Places([low, asm.high_registers()].concat());
        // Some registers are left for the values.
        let most = places.0.len() - 4;
        let pointer = |at: usize| {
            let first = argument(1 + at);
            let place = if at < most { places.take(asm) } else { first.into() };
            if let Place::Reg(register) = place {
                asm.get(register, first);
            }
            place
        };
        let pointers = Vec::from_iter((0..count).map(pointer));
        let counter = places.take(asm);
        let mut terms = Terms::new(asm, map, pointers, argument(1 + count), places);
        let row = asm.here();
        walk(asm, map, &mut terms, counter, 0);
        asm.count_down(argument(0), row);
    });
    let constants = map.streams.iter().map(|stream| match &stream.data {
        Data::Constant(bytes) => bytes.to_vec(),
        Data::Buffer(_) => Vec::new(),
    });
    Routine { asm, constants: constants.chain(map.table()).collect() }
}

/// Does one index of an axis, and moves the pointers to the next.
fn walk(asm: &mut Asm, map: &Map, terms: &mut Terms<'_>, counter: Place, axis: usize) {
    let size = map.shape()[axis + 1];
    if axis + 2 < map.shape().len() {
        let own = asm.slot();
        asm.repeat(own, size, [1, 1], |asm, _| walk(asm, map, terms, counter, axis + 1));
    } else {
        let vectors = if terms.suit_vectors(asm) { size / 4 } else { 0 };
        asm.repeat(counter, vectors, [1, 1], |asm, _| terms.in_vectors(asm));
        asm.repeat(counter, size - 4 * vectors, [1, 1], |asm, _| terms.in_scalars(asm));
    }
    for (stream, &pointer) in map.streams.iter().zip(&terms.pointers) {
        let rest = stream.step(axis) - size as isize * stream.step(axis + 1);
        if rest != 0 {
            asm.advance(pointer, rest, R0);
        }
    }
}
