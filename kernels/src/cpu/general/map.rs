//! Elementwise programs on any types.

use core::cell::Cell;
use core::hint::select_unpredictable;
use core::mem::MaybeUninit;
use core::ops::Range;

use super::{Context, Number};
use crate::cpu::context::blocks;
use crate::cpu::walk::walk;
use crate::fixed::{self, Rounding};
use crate::params::{Instruction, Map, Opcode, Strided};
use crate::{BinaryOp, DType, UnaryOp};

/// One strip of values. An instruction's result may be in the register of an argument.
type Register<const FLOATS: bool> = [Cell<Number<FLOATS>>];

/// Runs `$body` with `$name` as a constant if it is one of these, so that its loop tests nothing.
/// A small core has no flash for the copies.
macro_rules! with_constant {
    ($name:ident = $value:expr, isize: $($number:literal)* => $body:expr) => {
        match $value {
            $($number if cfg!(target_pointer_width = "64") => {
                let $name = $number;
                $body
            })*
            $name => $body,
        }
    };
    ($name:ident = $value:expr, $ty:ident: $($variant:ident)* => $body:expr) => {
        match $value {
            $($ty::$variant if cfg!(target_pointer_width = "64") => {
                #[allow(non_upper_case_globals)]
                const $name: $ty = $ty::$variant;
                $body
            })*
            $name => $body,
        }
    };
}

macro_rules! with_common_type {
    ($name:ident = $value:expr => $body:expr) => {
        with_constant!($name = $value, DType: Bool U32 I32 I64 F32 => $body)
    };
}

/// Runs a [`Map`].
///
/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn map(context: &Context<'_>, program: &Map) {
    // SAFETY: the contract is the same.
    unsafe { run::<true>(context, program, &mut [MaybeUninit::uninit(); Map::REGISTER_BYTES / 8]) }
}

/// Runs a [`Map`] of integers and `bool`s.
///
/// # Safety
/// See [`Context`].
pub unsafe fn integer_map(context: &Context<'_>, program: &Map) {
    let room = &mut [MaybeUninit::uninit(); Map::FEW_REGISTER_BYTES / 8];
    // SAFETY: the contract is the same.
    unsafe { run::<false>(context, program, room) }
}

/// # Safety
/// See [`Context`].
#[inline(always)]
unsafe fn run<const FLOATS: bool>(
    context: &Context<'_>,
    program: &Map,
    room: &mut [MaybeUninit<Number<FLOATS>>],
) {
    let operands = context.table.list(program.operands);
    let instructions = context.table.list(program.instructions);
    // A loop's counter takes less time than clearing all of the registers would.
    let used = instructions.iter().map(|instruction| instruction.target + 1).max().unwrap_or(0);
    let registers = &mut room[..used * program.strip];
    registers.fill(MaybeUninit::new(Number(0)));
    // SAFETY: they have just been filled.
    let registers = Cell::from_mut(unsafe { registers.assume_init_mut() }).as_slice_of_cells();
    for strip in blocks(context.share(program.elements), program.strip) {
        let register = |index: usize| &registers[index * program.strip..][..strip.len()];
        let mut result = &registers[..0];
        for instruction in instructions {
            result = register(instruction.target);
            if instruction.opcode.get() != Opcode::Load {
                compute(instruction, result, |at| register(instruction.arguments[at]));
                continue;
            }
            let operand = &operands[instruction.arguments[0]];
            with_constant!(dtype = operand.dtype.get(), DType: Bool U8 U32 I32 I64 F32 F64 => {
                // SAFETY: `Map::check` gives the operand `elements` elements, and the strip is
                // among them.
                let load = |to: &Cell<_>, from: *mut u8| to.set(unsafe { Number::load(dtype, from) });
                elements(context, (operand, dtype), strip.clone(), result, load);
            });
        }
        with_common_type!(dtype = program.output.dtype.get() => {
            // SAFETY: `Map::check` gives the output `elements` elements, and these are this part's.
            let store = |from: &Cell<Number<FLOATS>>, to| unsafe { from.get().store(dtype, to) };
            elements(context, (&program.output, dtype), strip.clone(), result, store);
        });
    }
}

/// Runs any instruction but a load.
#[cfg_attr(all(x86, not(unoptimised)), inline(always))]
fn compute<'a, const FLOATS: bool>(
    instruction: &Instruction,
    result: &Register<FLOATS>,
    argument: impl Fn(usize) -> &'a Register<FLOATS>,
) {
    let (dtype, source) = (instruction.dtype.get(), instruction.source.get());
    let rounds = FLOATS && matches!(dtype, DType::F16 | DType::BF16 | DType::F32);
    match instruction.opcode.get() {
        Opcode::Literal => {
            return result.iter().for_each(|to| to.set(Number(instruction.literal())));
        }
        Opcode::Unary => {
            let op = instruction.unary.get();
            let pairs = result.iter().zip(argument(0));
            match (op, dtype) {
                (UnaryOp::Not, DType::Bool) => {
                    pairs.for_each(|(to, x)| to.set(Number(x.get().0 ^ 1)))
                }
                _ => pairs.for_each(|(to, x)| to.set(x.get().unary(op, dtype))),
            }
        }
        Opcode::Binary => with_common_type!(source = source => {
            let all = result.iter().zip(argument(0)).zip(argument(1));
            with_constant!(op = instruction.binary.get(), BinaryOp: Add Sub Mul Min Max Eq Lt Le And Or Xor Shr => {
                all.for_each(|((to, a), b)| to.set(a.get().binary(op, source, b.get())));
            });
        }),
        Opcode::Select => {
            let all = result.iter().zip(argument(0)).zip(argument(1).iter().zip(argument(2)));
            return all.for_each(|((to, flag), (a, b))| {
                to.set(select_unpredictable(flag.get().0 == 0, b.get(), a.get()))
            });
        }
        Opcode::Cast => {
            let pairs = result.iter().zip(argument(0));
            return with_common_type!(source = source => with_common_type!(dtype = dtype => {
                pairs.for_each(|(to, x)| to.set(x.get().cast(source, dtype)));
            }));
        }
        opcode @ (Opcode::RescaleOnce | Opcode::RescaleTwice) => {
            let rounding =
                if opcode == Opcode::RescaleOnce { Rounding::Once } else { Rounding::Twice };
            let all = result.iter().zip(argument(0)).zip(argument(1).iter().zip(argument(2)));
            return all.for_each(|((to, x), (multiplier, shift))| {
                let (x, multiplier, shift) =
                    (x.get().0 as i64, multiplier.get().0 as i32, shift.get().0 as i32);
                to.set(Number(match dtype {
                    DType::I64 => fixed::rescale_wide(x, multiplier, shift) as u64,
                    _ => fixed::rescale(x as i32, multiplier, shift, rounding) as u64,
                }));
            });
        }
        Opcode::Load | Opcode::Quantise | Opcode::Dequantise => {
            unreachable!("grids are spelled out")
        }
    }
    if rounds {
        result.iter().for_each(|it| it.set(f64::from(it.get().float() as f32).into()));
    }
}

/// Visits each element of a register, with the address of its element in a range of a tensor.
#[inline(always)]
fn elements<const FLOATS: bool>(
    context: &Context<'_>,
    (tensor, dtype): (&Strided, DType),
    range: Range<usize>,
    register: &Register<FLOATS>,
    visit: impl Fn(&Cell<Number<FLOATS>>, *mut u8),
) {
    let (base, size) = (context.pointer::<u8>(tensor.address), dtype.size() as isize);
    for stretch in walk(context.table.list(tensor.axes), range) {
        let first = base.wrapping_offset(stretch.position * size);
        with_constant!(stride = stretch.stride, isize: 0 1 => {
            for (at, element) in register[stretch.done..][..stretch.count].iter().enumerate() {
                visit(element, first.wrapping_offset(at as isize * stride * size));
            }
        });
    }
}
