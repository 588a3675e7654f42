//! Elementwise programs on any types.

use core::mem::MaybeUninit;
use core::ops::Range;

use super::{Context, Number};
use crate::cpu::context::blocks;
use crate::cpu::walk::walk;
use crate::params::{Map, Opcode, Strided};
use crate::{BinaryOp, DType};

/// Runs a [`Map`].
///
/// # Safety
/// See [`Context`].
pub unsafe fn map(context: &Context<'_>, program: &Map) {
    let operands = context.table.list(program.operands);
    let instructions = context.table.list(program.instructions);
    // A loop's counter takes less time than clearing all of the registers would.
    let used = instructions.iter().map(|instruction| instruction.target + 1).max().unwrap_or(0);
    let mut room = [MaybeUninit::uninit(); Map::REGISTER_BYTES / size_of::<Number>()];
    let registers = &mut room[..used * program.strip];
    registers.fill(MaybeUninit::new(Number(0)));
    // SAFETY: they have just been filled.
    let registers = unsafe { registers.assume_init_mut() };
    for strip in blocks(context.share(program.elements), program.strip) {
        let mut target = 0;
        for instruction in instructions {
            target = instruction.target * program.strip;
            let (dtype, source) = (instruction.dtype.get(), instruction.source.get());
            let [a, b, c] = instruction.arguments.map(|index| index.wrapping_mul(program.strip));
            let round = |result: Number| match dtype {
                DType::F16 | DType::BF16 | DType::F32 => f64::from(result.float() as f32).into(),
                _ => result,
            };
            macro_rules! each {
                ($at:pat => $value:expr) => {
                    for at in 0..strip.len() {
                        let $at = at;
                        registers[target + at] = $value;
                    }
                };
            }
            match instruction.opcode.get() {
                Opcode::Load => {
                    let operand = &operands[instruction.arguments[0]];
                    elements(context, operand, strip.clone(), |at, from| {
                        // SAFETY: `Map::check` gives the operand `elements` elements, and the strip
                        // is among them.
                        registers[target + at] = unsafe { Number::load(operand.dtype.get(), from) };
                    });
                }
                Opcode::Literal => each!(_ => Number(instruction.literal())),
                Opcode::Unary => {
                    each!(at => round(registers[a + at].unary(instruction.unary.get(), dtype)));
                }
                Opcode::Binary => {
                    // Positions, masks and hashes get loops in which nothing is left to decide.
                    macro_rules! loops {
                        ($($source:ident: $($op:ident)*;)*) => {
                            match (source, instruction.binary.get()) {
                                $($((DType::$source, BinaryOp::$op) => each!(at => {
                                    registers[a + at].binary(BinaryOp::$op, DType::$source, registers[b + at])
                                }),)*)*
                                (_, op) => each!(at => round(registers[a + at].binary(op, source, registers[b + at]))),
                            }
                        };
                    }
                    loops!(I64: Add Mul Lt; U32: Add Mul Xor Shr;);
                }
                Opcode::Quantise | Opcode::Dequantise => unreachable!("grids are spelled out"),
                Opcode::Select => {
                    each!(at => registers[at + if registers[a + at].0 == 0 { c } else { b }]);
                }
                Opcode::Cast => each!(at => registers[a + at].cast(source, dtype)),
            }
        }
        elements(context, &program.output, strip, |at, to| {
            // SAFETY: `Map::check` gives the output `elements` elements, and these are this part's.
            unsafe { registers[target + at].store(program.output.dtype.get(), to) }
        });
    }
}

/// Visits the address of each element in a range, with its position in the range.
fn elements(
    context: &Context<'_>,
    tensor: &Strided,
    range: Range<usize>,
    mut visit: impl FnMut(usize, *mut u8),
) {
    let (base, size) = (context.pointer::<u8>(tensor.address), tensor.dtype.get().size() as isize);
    for stretch in walk(context.table.list(tensor.axes), range) {
        for at in 0..stretch.count {
            let position = stretch.position + at as isize * stretch.stride;
            visit(stretch.done + at, base.wrapping_offset(position * size));
        }
    }
}
