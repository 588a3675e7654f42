//! Elementwise programs on values that an `f32` holds exactly. A `bool` is 0 or 1.
//!
//! Each instruction runs over a whole strip in the first-level cache before the next is decoded.

mod opcodes;

use core::mem::MaybeUninit;
use core::ops::Range;

use half::{bf16, f16};

use self::opcodes::compute;
use super::{Context, Vector, codes, each_vector, halves, load_up_to, store_up_to};
use crate::DType;
use crate::cpu::context::blocks;
use crate::cpu::walk::{Stretch, walk};
use crate::params::{Map, Opcode, Strided};

/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn map<V: Vector>(context: &Context<'_>, program: &Map) {
    let mut registers = Registers([MaybeUninit::uninit(); _]);
    for strip in blocks(context.share(program.elements), program.strip) {
        // SAFETY: `Map::check` fits a strip for each register into `REGISTER_BYTES`, and gives the
        // output `elements` elements, of which these are this part's share.
        unsafe { run::<V>(context, program, strip, registers.0.as_mut_ptr().cast()) }
    }
}

#[repr(align(64))]
struct Registers([MaybeUninit<f32>; Map::REGISTER_BYTES / size_of::<f32>()]);

/// Where a register's vectors are. One that is the same everywhere has a stride of 0.
#[derive(Clone, Copy)]
struct Source {
    next: *const f32,
    stride: usize,
}

impl Source {
    /// # Safety
    /// The strip has another vector.
    #[inline(always)]
    unsafe fn take<V: Vector>(&mut self) -> V {
        // SAFETY: `next` has a vector by the contract: the strip's next, or a literal's only one.
        let value = unsafe { V::load(self.next) };
        self.next = self.next.wrapping_add(self.stride);
        value
    }
}

/// # Safety
/// This part writes the strip, and `registers` has room for each that the program names.
#[inline(always)]
unsafe fn run<V: Vector>(
    context: &Context<'_>,
    program: &Map,
    strip: Range<usize>,
    registers: *mut f32,
) {
    let instructions = context.table.list(program.instructions);
    let operands = context.table.list(program.operands);
    let vectors = strip.len().div_ceil(V::LANES);
    let mut sources = [MaybeUninit::<Source>::uninit(); Map::MAX_REGISTERS];
    let direct = in_place::<V>(context, &program.output, &strip);
    let mut result = Source { next: registers, stride: 0 };
    // SAFETY: `Map::check` lets an instruction read only registers that earlier ones have set,
    // gives each operand `elements` elements, and makes a register whole vectors.
    unsafe {
        for (index, instruction) in instructions.iter().enumerate() {
            let own = registers.add(instruction.target * program.strip);
            let target = direct.filter(|_| index + 1 == instructions.len()).unwrap_or(own);
            result = match instruction.opcode.get() {
                Opcode::Load => {
                    load::<V>(context, &operands[instruction.arguments[0]], strip.clone(), own)
                }
                Opcode::Literal => {
                    V::splat(f32::from_bits(instruction.literal() as u32)).store(own);
                    Source { next: own, stride: 0 }
                }
                opcode => {
                    let [a, mut b, mut c] = instruction.arguments;
                    if matches!(opcode, Opcode::Quantise | Opcode::Dequantise) {
                        (b, c) = (a, a);
                    }
                    let arguments = [sources[a], sources[b], sources[c]].map(|x| x.assume_init());
                    compute::<V>(instruction, program.fast_math.get(), arguments, target, vectors);
                    Source { next: target, stride: V::LANES }
                }
            };
            sources[instruction.target].write(result);
        }
        if direct != Some(result.next.cast_mut()) {
            store::<V>(context, &program.output, strip, result);
        }
    }
}

/// The strip's own address, if it is whole vectors of adjacent `f32`.
#[inline(always)]
fn in_place<V: Vector>(
    context: &Context<'_>,
    tensor: &Strided,
    strip: &Range<usize>,
) -> Option<*mut f32> {
    let first = walk(context.table.list(tensor.axes), strip.clone()).next()?;
    let whole = first.count == strip.len() && first.count.is_multiple_of(V::LANES);
    (whole && first.stride == 1 && tensor.dtype.get() == DType::F32)
        .then_some(context.pointer::<f32>(tensor.address).wrapping_offset(first.position))
}

/// # Safety
/// The strip lies in the operand, and `own` has room for it in whole vectors.
#[inline(always)]
unsafe fn load<V: Vector>(
    context: &Context<'_>,
    operand: &Strided,
    strip: Range<usize>,
    own: *mut f32,
) -> Source {
    if let Some(next) = in_place::<V>(context, operand, &strip) {
        return Source { next, stride: V::LANES };
    }
    let base = context.pointer::<u8>(operand.address);
    // SAFETY: `walk` gives only positions of the operand, and no arm reads a wider type than it
    // has. The stretches add up to the strip, for which `own` has room.
    unsafe {
        V::splat(0.0).store(own.add((strip.len() - 1) / V::LANES * V::LANES));
        for Stretch { position, stride, done, count } in
            walk(context.table.list(operand.axes), strip)
        {
            let to = own.add(done);
            macro_rules! convert {
                ($x:ident: $type:ty => $value:expr) => {
                    for at in 0..count {
                        let $x = *base.cast::<$type>().offset(position + at as isize * stride);
                        *to.add(at) = $value;
                    }
                };
            }
            match (operand.dtype.get(), stride) {
                (DType::F32, 0) => {
                    let value = V::splat(*base.cast::<f32>().offset(position));
                    each_vector!(count, |at, lanes| { store_up_to(value, to.add(at), lanes) });
                }
                (DType::F32, 1) => each_vector!(count, |at, lanes| {
                    let from = base.cast::<f32>().offset(position).add(at);
                    store_up_to(load_up_to::<V>(from, lanes), to.add(at), lanes);
                }),
                (DType::F32, _) => convert!(x: f32 => x),
                (dtype @ (DType::F16 | DType::BF16), 1) if count.is_multiple_of(V::LANES) => {
                    halves::widen::<V>(dtype, base.offset(2 * position), to, count);
                }
                // A mask often has one flag for each row.
                (DType::Bool, 0) => {
                    let value = V::splat((*base.offset(position)).min(1).into());
                    each_vector!(count, |at, lanes| { store_up_to(value, to.add(at), lanes) });
                }
                (DType::Bool, 1) => {
                    (0..count).for_each(|at| {
                        *to.add(at) = (*base.offset(position).add(at)).min(1).into()
                    });
                }
                (DType::F16, _) => convert!(x: f16 => x.to_f32_const()),
                (DType::BF16, _) => convert!(x: bf16 => x.to_f32_const()),
                (DType::Bool, _) => convert!(x: u8 => x.min(1).into()),
                (DType::I8, _) => convert!(x: i8 => x.into()),
                (DType::I32, _) => convert!(x: i32 => x as f32),
                _ => convert!(x: u8 => x.into()),
            }
        }
    }
    Source { next: own, stride: V::LANES }
}

/// # Safety
/// This part writes the strip of the output, and `result` holds it.
#[inline(always)]
unsafe fn store<V: Vector>(
    context: &Context<'_>,
    output: &Strided,
    strip: Range<usize>,
    result: Source,
) {
    let (base, spread) = (context.pointer::<u8>(output.address), result.stride / V::LANES);
    for Stretch { position, stride, done, count } in walk(context.table.list(output.axes), strip) {
        // SAFETY: `walk` gives only positions of the output, and no arm writes a wider type than it
        // has. `result` has the whole strip, or one vector if `spread` is 0.
        unsafe {
            let from = result.next.add(done * spread);
            macro_rules! convert {
                ($x:ident => $value:expr => $type:ty) => {
                    for at in 0..count {
                        let $x = *from.add(at * spread);
                        *base.cast::<$type>().offset(position + at as isize * stride) = $value;
                    }
                };
            }
            match output.dtype.get() {
                DType::F32 if stride == 1 => each_vector!(count, |at, lanes| {
                    let to = base.cast::<f32>().offset(position).add(at);
                    store_up_to(load_up_to::<V>(from.add(at * spread), lanes), to, lanes);
                }),
                DType::F32 => convert!(x => x => f32),
                DType::F16 => convert!(x => f16::from_f32_const(x) => f16),
                DType::BF16 => convert!(x => bf16::from_f32_const(x) => bf16),
                _ if (stride, spread) == (1, 1) => {
                    (0..count)
                        .for_each(|at| *base.offset(position).add(at) = codes::byte(*from.add(at)));
                }
                _ => convert!(x => codes::byte(x) => u8),
            }
        }
    }
}
