//! Eight-bit codes in an elementwise program, which holds each as the float of the same value.

use super::{Vector, math};
use crate::DType;
use crate::params::Instruction;

/// Floats of this size are whole numbers, with the integer in their lowest bits.
const ROUNDER: f32 = 12_582_912.0;

/// The byte of a code of either sign.
#[inline(always)]
pub fn byte(code: f32) -> u8 {
    (code + ROUNDER).to_bits() as u8
}

#[inline(always)]
fn least(instruction: &Instruction) -> f32 {
    if instruction.dtype.get() == DType::I8 { -128.0 } else { 0.0 }
}

#[inline(always)]
pub fn quantise<V: Vector>(instruction: &Instruction, x: V) -> V {
    let (factor, zero) = instruction.grid();
    let low = least(instruction) - zero;
    let units = x.mul(V::splat(factor)).at_least(V::splat(low)).at_most(V::splat(low + 255.0));
    units.add(V::splat(ROUNDER)).sub(V::splat(ROUNDER - zero))
}

#[inline(always)]
pub fn dequantise<V: Vector>(instruction: &Instruction, code: V) -> V {
    let (factor, zero) = instruction.grid();
    code.sub(V::splat(zero)).mul(V::splat(factor))
}

/// Toward zero and saturating, with NaN giving 0.
#[inline(always)]
pub fn cast<V: Vector>(instruction: &Instruction, x: V) -> V {
    let (zero, low) = (V::splat(0.0), least(instruction));
    let x = x.if_equal(x, x, zero).at_least(V::splat(low)).at_most(V::splat(low + 255.0));
    let size = math::floor(x.abs());
    x.if_less(zero, zero.sub(size), size)
}
