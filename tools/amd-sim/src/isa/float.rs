//! The vector unit's floating-point operations.
//!
//! Most are done in `f64` and then rounded, which for sums and products gives the correctly
//! rounded `f32` or `f16`. The hardware's approximate functions are exact here.

use std::f64::consts::TAU;

use super::divide;
use super::lane::{Half, Lane, Operation, binary, comparison, ternary, unary};

pub trait Real: Lane {
    const BITS: u32;
    const FRACTION_BITS: u32;
    /// The exponent field of the number 1.
    const BIAS: i32 = (1 << (Self::BITS - Self::FRACTION_BITS - 2)) - 1;

    fn wide(self) -> f64;
    fn round(value: f64) -> Self;

    fn fused(self, b: Self, c: Self) -> Self {
        Self::round(self.wide().mul_add(b.wide(), c.wide()))
    }

    /// The exponent field, with its bias.
    fn exponent(self) -> i32 {
        (self.bits() >> Self::FRACTION_BITS) as i32 & (2 * Self::BIAS + 1)
    }
}

impl Real for Half {
    const BITS: u32 = 16;
    const FRACTION_BITS: u32 = 10;
    fn wide(self) -> f64 {
        self.to_f32().into()
    }
    fn round(value: f64) -> Self {
        Self::from_f32(value as f32)
    }
}

impl Real for f32 {
    const BITS: u32 = 32;
    const FRACTION_BITS: u32 = 23;
    fn wide(self) -> f64 {
        self.into()
    }
    fn round(value: f64) -> Self {
        value as f32
    }
    #[inline(always)]
    fn fused(self, b: Self, c: Self) -> Self {
        self.mul_add(b, c)
    }
}

impl Real for f64 {
    const BITS: u32 = 64;
    const FRACTION_BITS: u32 = 52;
    fn wide(self) -> f64 {
        self
    }
    fn round(value: f64) -> Self {
        value
    }
}

/// `name` has neither its `v_` nor the `_num` that RDNA 4 gives to the old minimum and maximum.
pub fn operation(name: &str) -> Option<Operation> {
    conversion(name).or_else(|| special(name)).or_else(|| match name.rsplit_once('_')? {
        (stem, "f16") => of_type::<Half>(stem),
        (stem, "f32") => of_type::<f32>(stem),
        (stem, "f64") => of_type::<f64>(stem),
        _ => None,
    })
}

fn of_type<T: Real>(stem: &str) -> Option<Operation> {
    (arithmetic::<T>(stem).or_else(|| order::<T>(stem)).or_else(|| approximate::<T>(stem)))
        .or_else(|| divide::operation::<T>(stem))
}

fn map1<T: Real>(f: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Operation {
    unary(move |a: T| T::round(f(a.wide())))
}

fn map2<T: Real>(f: impl Fn(f64, f64) -> f64 + Send + Sync + 'static) -> Operation {
    binary(move |a: T, b: T| T::round(f(a.wide(), b.wide())))
}

fn arithmetic<T: Real>(stem: &str) -> Option<Operation> {
    Some(match stem {
        "add" => map2::<T>(|a, b| a + b),
        "sub" => map2::<T>(|a, b| a - b),
        "subrev" => map2::<T>(|a, b| b - a),
        "mul" => map2::<T>(|a, b| a * b),
        "fma" | "fmac" | "fmaak" | "fmamk" => ternary(T::fused),
        "floor" => map1::<T>(f64::floor),
        "ceil" => map1::<T>(f64::ceil),
        "trunc" => map1::<T>(f64::trunc),
        "rndne" => map1::<T>(f64::round_ties_even),
        "fract" => unary(|a: T| {
            let (fraction, one) = (T::round(a.wide() - a.wide().floor()), T::round(1.0));
            if fraction.wide() == 1.0 { T::from_bits(one.bits() - 1) } else { fraction }
        }),
        "ldexp" if T::BITS == 16 => binary(|a: T, by: i16| scale(a, by.into())),
        "ldexp" => binary(scale::<T>),
        "frexp_mant" => map1::<T>(|a| libm::frexp(a).0),
        "frexp_exp_i32" => unary(|a: T| libm::frexp(a.wide()).1),
        _ => return None,
    })
}

pub fn scale<T: Real>(value: T, by: i32) -> T {
    T::round(libm::ldexp(value.wide(), by))
}

/// These flush `f32` denormals, going in and coming out, whatever the mode.
fn approximate<T: Real>(stem: &str) -> Option<Operation> {
    let function: fn(f64) -> f64 = match stem {
        "rcp" | "rcp_iflag" => f64::recip,
        "rsq" => |a| a.sqrt().recip(),
        "sqrt" => f64::sqrt,
        "exp" => f64::exp2,
        "log" => f64::log2,
        "sin" => |turns| (turns.fract() * TAU).sin(),
        "cos" => |turns| (turns.fract() * TAU).cos(),
        _ => return None,
    };
    Some(unary(move |a: T| flush(T::round(function(flush(a).wide())))))
}

fn flush<T: Real>(value: T) -> T {
    if T::BITS == 32 && value.exponent() == 0 { T::round(value.wide() * 0.0) } else { value }
}

/// The lesser, or the one that is a number. Minus zero is less than zero.
#[inline(always)]
fn min(a: f64, b: f64) -> f64 {
    if (a < b) | b.is_nan() | (a == b) & a.is_sign_negative() { a } else { b }
}

#[inline(always)]
fn max(a: f64, b: f64) -> f64 {
    if (a > b) | b.is_nan() | (a == b) & a.is_sign_positive() { a } else { b }
}

#[inline(always)]
fn minimum(a: f64, b: f64) -> f64 {
    if a.is_nan() | b.is_nan() { f64::NAN } else { min(a, b) }
}

#[inline(always)]
fn maximum(a: f64, b: f64) -> f64 {
    if a.is_nan() | b.is_nan() { f64::NAN } else { max(a, b) }
}

fn median(a: f64, b: f64, c: f64) -> f64 {
    let any_nan = a.is_nan() || b.is_nan() || c.is_nan();
    if any_nan { min(min(a, b), c) } else { max(min(a, b), min(max(a, b), c)) }
}

fn order<T: Real>(stem: &str) -> Option<Operation> {
    let of_three: fn(f64, f64, f64) -> f64 = match stem {
        "min" => return Some(map2::<T>(min)),
        "max" => return Some(map2::<T>(max)),
        "minimum" => return Some(map2::<T>(minimum)),
        "maximum" => return Some(map2::<T>(maximum)),
        "cmp_class" => {
            return Some(binary(|a: T, classes: u32| ((), classes >> class(a) & 1 != 0)));
        }
        "min3" => |a, b, c| min(min(a, b), c),
        "max3" => |a, b, c| max(max(a, b), c),
        "minmax" => |a, b, c| max(min(a, b), c),
        "maxmin" => |a, b, c| min(max(a, b), c),
        "minimum3" => |a, b, c| minimum(minimum(a, b), c),
        "maximum3" => |a, b, c| maximum(maximum(a, b), c),
        "minimummaximum" => |a, b, c| maximum(minimum(a, b), c),
        "maximumminimum" => |a, b, c| minimum(maximum(a, b), c),
        "med3" => median,
        _ => return comparison(stem.strip_prefix("cmp_")?, T::wide),
    };
    Some(ternary(move |a: T, b: T, c: T| T::round(of_three(a.wide(), b.wide(), c.wide()))))
}

/// Signalling and quiet NaN, and then from minus infinity up to infinity.
fn class<T: Real>(value: T) -> u32 {
    let wide = value.wide();
    let from_zero = match value.exponent() {
        _ if wide.is_nan() => return (value.bits() >> (T::FRACTION_BITS - 1)) as u32 & 1,
        _ if wide.is_infinite() => 3,
        0 => u32::from(wide != 0.0),
        _ => 2,
    };
    if wide.is_sign_negative() { 5 - from_zero } else { 6 + from_zero }
}

/// To an integer they truncate and saturate, and give zero for NaN, as Rust's casts do.
fn conversion(name: &str) -> Option<Operation> {
    let pack = |low: u16, high: u16| u32::from(low) | u32::from(high) << 16;
    let brain = |x| half::bf16::from_f32_const(x).to_bits();
    Some(match name {
        "cvt_f32_i32" => unary(|a: i32| a as f32),
        "cvt_f32_u32" => unary(|a: u32| a as f32),
        "cvt_f64_i32" => unary(|a: i32| f64::from(a)),
        "cvt_f64_u32" => unary(|a: u32| f64::from(a)),
        "cvt_i32_f32" => unary(|a: f32| a as i32),
        "cvt_u32_f32" => unary(|a: f32| a as u32),
        "cvt_i32_f64" => unary(|a: f64| a as i32),
        "cvt_u32_f64" => unary(|a: f64| a as u32),
        "cvt_flr_i32_f32" | "cvt_floor_i32_f32" => unary(|a: f32| a.floor() as i32),
        "cvt_f32_f64" => unary(|a: f64| a as f32),
        "cvt_f64_f32" => unary(|a: f32| f64::from(a)),
        "cvt_f32_f16" => unary(Half::to_f32),
        "cvt_hi_f32_f16" => unary(|a: u32| Half((a >> 16) as u16).to_f32()),
        "cvt_f16_f32" => unary(Half::from_f32),
        "cvt_f16_i16" => unary(|a: i16| Half::from_f32(a.into())),
        "cvt_f16_u16" => unary(|a: u16| Half::from_f32(a.into())),
        "cvt_i16_f16" => unary(|a: Half| a.to_f32() as i16),
        "cvt_u16_f16" => unary(|a: Half| a.to_f32() as u16),
        "cvt_f32_bf16" => unary(|a: u16| u32::from(a) << 16),
        "cvt_pk_f16_f32" => binary(move |a, b| pack(Half::from_f32(a).0, Half::from_f32(b).0)),
        "cvt_pk_bf16_f32" => binary(move |a, b| pack(brain(a), brain(b))),
        "pack_b32_f16" => binary(move |a: Half, b: Half| pack(a.0, b.0)),
        _ => {
            let byte: u32 = name.strip_prefix("cvt_f32_ubyte")?.parse().ok()?;
            unary(move |a: u32| f32::from((a >> (8 * byte)) as u8))
        }
    })
}

fn special(name: &str) -> Option<Operation> {
    Some(match name {
        // Rounded twice, and without denormals.
        "mad_f32" | "mac_f32" | "madak_f32" | "madmk_f32" => {
            ternary(|a: f32, b: f32, c: f32| flush(flush(flush(a) * flush(b)) + flush(c)))
        }
        "fma_mix_f32" => ternary(f32::fused),
        "fma_mixlo_f16" | "fma_mixhi_f16" => {
            ternary(|a: f32, b, c| Half::from_f32(a.mul_add(b, c)))
        }
        _ => return None,
    })
}
