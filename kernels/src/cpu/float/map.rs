//! Elementwise programs on values that an `f32` holds exactly. A `bool` is 0 or 1.
//!
//! Each instruction runs over a whole strip in the first-level cache before the next is decoded.

use core::mem::MaybeUninit;
use core::ops::Range;

use half::{bf16, f16};

use super::{Bundle, Context, Vector, codes, each_vector, halves, load_up_to, math, store_up_to};
use crate::cpu::context::blocks;
use crate::cpu::walk::{Stretch, walk};
use crate::params::{Instruction, Map, Opcode, Strided};
use crate::{BinaryOp, DType, UnaryOp};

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

/// # Safety
/// The arguments and the target each hold this many vectors.
#[inline(always)]
unsafe fn compute<V: Vector>(
    instruction: &Instruction,
    fast: bool,
    [mut a, mut b, mut c]: [Source; 3],
    target: *mut f32,
    vectors: usize,
) {
    // No store can change a copy, so what is read from it stays in registers.
    let decoded = *instruction;
    let (zero, one, minus_one) = (V::splat(0.0), V::splat(1.0), V::splat(-1.0));
    // SAFETY: no arm takes more than `vectors` from an argument, or stores more in the target.
    unsafe {
        macro_rules! each {
            ($($source:ident),* => $value:expr) => {
                for vector in 0..vectors {
                    $(let $source = $source.take::<V>();)*
                    V::store($value, target.add(vector * V::LANES));
                }
            };
        }
        macro_rules! bundled {
            ($x:ident => $value:expr) => {{
                let bundled = Bundle::<V>::covers(vectors * a.stride);
                for at in (0..bundled).step_by(Bundle::<V>::LANES) {
                    let $x = Bundle::<V>::load(a.next.add(at));
                    $value.store(target.add(at));
                }
                a.next = a.next.add(bundled);
                for vector in bundled / V::LANES..vectors {
                    let $x = a.take::<V>();
                    $value.store(target.add(vector * V::LANES));
                }
            }};
        }
        macro_rules! approximate {
            ($function:ident) => {
                match fast {
                    true => bundled!(x => math::$function::<_, true>(x)),
                    false => bundled!(x => math::$function::<_, false>(x)),
                }
            };
        }
        match (instruction.opcode.get(), instruction.unary.get(), instruction.binary.get()) {
            (Opcode::Unary, UnaryOp::Neg, _) => each!(a => a.mul(minus_one)),
            (Opcode::Unary, UnaryOp::Abs, _) => each!(a => a.abs()),
            (Opcode::Unary, UnaryOp::Sign, _) => {
                each!(a => a.if_less(zero, minus_one, zero.if_less(a, one, a.abs())));
            }
            (Opcode::Unary, UnaryOp::Not, _) => each!(a => one.sub(a)),
            (Opcode::Unary, UnaryOp::Floor, _) => each!(a => math::floor(a)),
            (Opcode::Unary, UnaryOp::Ceil, _) => {
                each!(a => math::floor(a.mul(minus_one)).mul(minus_one));
            }
            (Opcode::Unary, UnaryOp::Round, _) => each!(a => math::round(a)),
            (Opcode::Unary, UnaryOp::Sqrt, _) => each!(a => a.sqrt()),
            (Opcode::Unary, UnaryOp::Erf, _) => bundled!(x => math::erf(x)),
            (Opcode::Unary, UnaryOp::Expm1, _) => each!(a => math::expm1(a)),
            (Opcode::Unary, UnaryOp::Log, _) => bundled!(x => math::log(x)),
            (Opcode::Unary, UnaryOp::Log1p, _) => bundled!(x => math::log1p(x)),
            (Opcode::Unary, op @ (UnaryOp::Sin | UnaryOp::Cos), _) if V::FAVOURS_SPEED => {
                let angles = a;
                bundled!(x => math::wave(x, op == UnaryOp::Cos));
                mend_wide_angles::<V>(op, angles, target, vectors);
            }
            (Opcode::Unary, UnaryOp::Exp, _) => approximate!(exp),
            (Opcode::Unary, UnaryOp::Tanh, _) => approximate!(tanh),
            (Opcode::Unary, UnaryOp::Sigmoid, _) => approximate!(sigmoid),
            (Opcode::Unary, UnaryOp::Gelu, _) => approximate!(gelu),
            (Opcode::Unary, UnaryOp::GeluTanh, _) => approximate!(gelu_tanh),
            (Opcode::Binary, _, BinaryOp::Add) => each!(a, b => a.add(b)),
            (Opcode::Binary, _, BinaryOp::Sub) => each!(a, b => a.sub(b)),
            (Opcode::Binary, _, BinaryOp::Mul | BinaryOp::And) => each!(a, b => a.mul(b)),
            (Opcode::Binary, _, BinaryOp::Div) => each!(a, b => a.div(b)),
            (Opcode::Binary, _, BinaryOp::Min) => each!(a, b => math::min(a, b)),
            (Opcode::Binary, _, BinaryOp::Max | BinaryOp::Or) => each!(a, b => math::max(a, b)),
            (Opcode::Binary, _, BinaryOp::Xor) => each!(a, b => a.sub(b).abs()),
            (Opcode::Binary, _, BinaryOp::Eq) => each!(a, b => a.if_equal(b, one, zero)),
            (Opcode::Binary, _, BinaryOp::Lt) => each!(a, b => a.if_less(b, one, zero)),
            (Opcode::Binary, _, BinaryOp::Le) => {
                each!(a, b => a.if_less(b, one, a.if_equal(b, one, zero)));
            }
            (Opcode::Quantise, ..) => each!(a => codes::quantise(&decoded, a)),
            (Opcode::Dequantise, ..) => each!(a => codes::dequantise(&decoded, a)),
            (Opcode::Cast, ..) if instruction.dtype.get().is_integer() => {
                each!(a => codes::cast(&decoded, a))
            }
            (Opcode::Select, ..) => each!(a, b, c => a.if_equal(zero, c, b)),
            (Opcode::Cast, ..) if instruction.dtype.get() == DType::F32 => each!(a => a),
            _ => by_lane(instruction, [a, b], target, vectors * V::LANES),
        }
    }
}

/// Works out again each sine or cosine whose argument [`math::wave`] does not take.
///
/// # Safety
/// The angles and the target each hold this many vectors, and lie apart.
#[inline(always)]
unsafe fn mend_wide_angles<V: Vector>(
    op: UnaryOp,
    angles: Source,
    target: *mut f32,
    vectors: usize,
) {
    let function = if op == UnaryOp::Cos { libm::cosf } else { libm::sinf };
    let (mut rest, mut widest, limit) = (angles, V::splat(0.0), V::splat(math::WIDEST_ANGLE));
    // SAFETY: neither loop goes past those vectors. A literal is read at its first element.
    unsafe {
        for _ in 0..vectors {
            let size = rest.take::<V>().abs();
            widest = widest.add(limit.if_less(size, limit, V::splat(0.0)));
        }
        for at in 0..if math::sum(widest) > 0.0 { vectors * V::LANES } else { 0 } {
            let angle = *angles.next.add(at * angles.stride.min(1));
            if angle.abs() > math::WIDEST_ANGLE {
                *target.add(at) = function(angle);
            }
        }
    }
}

/// The operations that have no vector form.
///
/// # Safety
/// The arguments and the target each hold this many elements.
#[inline(never)]
unsafe fn by_lane(instruction: &Instruction, [a, b]: [Source; 2], target: *mut f32, count: usize) {
    let function: fn(f32, f32) -> f32 = match (instruction.opcode.get(), instruction.unary.get()) {
        (Opcode::Binary, _) if instruction.binary.get() == BinaryOp::Rem => libm::fmodf,
        (Opcode::Binary, _) => libm::powf,
        (Opcode::Unary, UnaryOp::Sin) => |x, _| libm::sinf(x),
        (Opcode::Unary, UnaryOp::Cos) => |x, _| libm::cosf(x),
        (Opcode::Unary, UnaryOp::Tan) => |x, _| libm::tanf(x),
        (Opcode::Unary, UnaryOp::Asin) => |x, _| libm::asinf(x),
        (Opcode::Unary, UnaryOp::Acos) => |x, _| libm::acosf(x),
        (Opcode::Unary, _) => |x, _| libm::atanf(x),
        _ => match instruction.dtype.get() {
            DType::F16 => |x, _| f16::from_f32_const(x).to_f32_const(),
            DType::BF16 => |x, _| bf16::from_f32_const(x).to_f32_const(),
            _ => |x, _| u8::from(x != 0.0).into(),
        },
    };
    for at in 0..count {
        // SAFETY: by the contract each has `count` elements. A literal is read at its first.
        unsafe {
            let [a, b] = [a, b].map(|source| *source.next.add(at * source.stride.min(1)));
            *target.add(at) = function(a, b);
        }
    }
}
