//! What each instruction of a map does to a strip.

use half::{bf16, f16};

use super::Source;
use crate::cpu::float::{Bundle, Vector, codes, math};
use crate::params::{Instruction, Opcode};
use crate::{BinaryOp, DType, UnaryOp};

/// # Safety
/// The arguments and the target each hold this many vectors.
#[inline(always)]
pub(super) unsafe fn compute<V: Vector>(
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
