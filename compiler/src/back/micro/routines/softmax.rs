//! The softmax of codes, with the arithmetic of [`crate::ir::Op::CodeSoftmax`].

use super::rescale::{high_product, rounded_shift};
use super::{Routine, Style, argument};
use crate::back::micro::asm::*;
use crate::back::micro::layer::Softmax;
use crate::ir::{DType, Scalar};

const ROWS: Slot = argument(0);
const INPUT: Slot = argument(1);
const OUTPUT: Slot = argument(2);
const TABLE: Slot = argument(3);
/// The whole bits of the sum of a row's exponentials.
const SUM_BITS: i32 = 12;

pub(super) fn routine(softmax: &Softmax, style: Style) -> Routine {
    let Softmax { length, dtype, output_type, ref exponentials, .. } = *softmax;
    let bits = 8 * output_type.size() as i32;
    let asm = super::routine(style, 4, |asm| {
        let (greatest, counter) = (asm.high_registers()[0], asm.high_registers()[1]);
        let each_code = |asm: &mut Asm, body: &dyn Fn(&mut Asm)| {
            asm.get(R4, INPUT);
            asm.repeat(counter, length, [1, 1], |asm, _| {
                asm.load_next(dtype, R0, R4, 1);
                body(asm);
            });
        };
        let exponential = |asm: &mut Asm| {
            asm.set(R3, greatest);
            asm.op(Op::Sub, R0, R3, R0);
            asm.limit(R0, Test::Greater, exponentials.len() / 4 - 1);
            asm.apply(Op::Left, R0, 2);
            asm.get(R3, TABLE);
            asm.load(DType::I32, R0, R3, R0);
        };
        let row = asm.here();
        asm.set(greatest, -128);
        each_code(asm, &|asm| asm.limit(greatest, Test::Less, R0));
        asm.set(R1, 0);
        each_code(asm, &|asm| {
            exponential(asm);
            rounded_shift(asm, R0, SUM_BITS.into(), 0, false);
            asm.add(R1, R0);
        });
        normalise(asm, bits);
        reciprocal(asm);
        asm.when(R2, Test::Greater, 31, |asm| {
            asm.set(R1, 0);
            asm.set(R2, 31);
        });
        each_code(asm, &|asm| {
            exponential(asm);
            high_product(asm, R0, R1, true, false);
            rounded_shift(asm, R0, R2.into(), Scalar::lowest(output_type).to_i64() as i32, false);
            asm.limit(R0, Test::Greater, Scalar::highest(output_type).to_i64() as i32);
            asm.get(R3, OUTPUT);
            asm.store_next(output_type, R0, R3, output_type.size() as isize);
            asm.put(OUTPUT, R3);
        });
        asm.put(INPUT, R4);
        asm.count_down(ROWS, row);
    });
    Routine { asm, constants: vec![exponentials.to_vec()] }
}

/// Shifts the sum in `R1` until it has one leading zero, and leaves the outputs' shift in `R2`.
fn normalise(asm: &mut Asm, bits: i32) {
    asm.limit(R1, Test::Less, 1);
    asm.set(R2, SUM_BITS + 30 - bits);
    let top = asm.here();
    asm.when(R1, Test::Less, 1 << 30, |asm| {
        asm.apply(Op::Left, R1, 1);
        asm.apply(Op::Sub, R2, 1);
        asm.jump(top);
    });
    asm.limit(R2, Test::Less, 31 - bits);
}

/// Replaces `x` in `R1` by `1 / 2x`, doubled as a multiplier is, after three of Newton's steps.
fn reciprocal(asm: &mut Asm) {
    let (doubled, estimate) = (R1, R3);
    asm.apply(Op::Left, doubled, 1);
    // The estimate has two whole bits, and starts as `48 / 17 - 32 / 17 * x`.
    asm.set(estimate, -1_010_580_540);
    high_product(asm, estimate, doubled, true, true);
    asm.add(estimate, 1_515_870_810);
    asm.repeat(asm.high_registers()[1], 3, [1, 1], |asm, _| {
        asm.set(R0, estimate);
        high_product(asm, R0, doubled, true, true);
        asm.negate(R0, R0);
        asm.add(R0, 1 << 29);
        asm.op(Op::Left, R4, estimate, 1);
        high_product(asm, R0, R4, true, false);
        asm.apply(Op::Left, R0, 2);
        asm.add(estimate, R0);
    });
    asm.op(Op::Left, R1, estimate, 1);
    asm.when(R1, Test::Less, 0, |asm| asm.set(R1, i32::MAX));
    asm.apply(Op::Left, R1, 1);
}
