//! The types of the matrix cores' factors.

use super::lane::Half;
use crate::chip::Chip;
use crate::isa::wave::Row;

pub enum Element {
    F32,
    /// Magnitudes below `least` count as zero.
    F16 {
        least: f32,
    },
    Bf16 {
        least: f32,
    },
    /// The value of each code.
    Byte {
        values: Box<[f32; 256]>,
        integer: bool,
    },
}

impl Element {
    /// By its name in a mnemonic.
    pub fn named(name: &str, chip: &Chip) -> Option<Self> {
        // gfx90a flushes 16-bit subnormal factors, and gfx942 has 8-bit floats of its own.
        let least = |normal: f32| if chip.name == "gfx90a" { normal } else { 0.0 };
        let unsigned_zero = chip.name == "gfx942";
        let byte = |integer, value: &dyn Fn(u8) -> f32| Self::Byte {
            values: Box::new(std::array::from_fn(|code| value(code as u8))),
            integer,
        };
        Some(match name {
            "f32" => Self::F32,
            "f16" => Self::F16 { least: least(half::f16::MIN_POSITIVE.to_f32()) },
            "bf16" => Self::Bf16 { least: least(f32::MIN_POSITIVE) },
            "i8" => byte(true, &|code| code.cast_signed().into()),
            "u8" => byte(true, &f32::from),
            "fp8" => byte(false, &|code| small_float(code, 3, unsigned_zero)),
            "bf8" => byte(false, &|code| small_float(code, 2, unsigned_zero)),
            _ => return None,
        })
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 { .. } | Self::Bf16 { .. } => 2,
            Self::Byte { .. } => 1,
        }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::Byte { integer: true, .. })
    }

    /// The `at`th element that each lane holds.
    #[inline(always)]
    pub fn unpack(&self, registers: &[Row], at: usize) -> [f32; 64] {
        let (mut values, byte) = ([0.0; 64], at * self.bytes());
        let words = registers[byte / 4].iter().map(|word| word >> (byte % 4 * 8));
        let lanes = values.iter_mut().zip(words);
        let flushed = |x: f32, least: f32| if x.abs() < least { 0.0 } else { x };
        match *self {
            Self::F32 => lanes.for_each(|(x, word)| *x = f32::from_bits(word)),
            Self::F16 { least } => {
                lanes.for_each(|(x, word)| *x = flushed(Half(word as u16).to_f32(), least));
            }
            Self::Bf16 { least } => {
                lanes.for_each(|(x, word)| *x = flushed(f32::from_bits(word << 16), least));
            }
            Self::Byte { ref values, .. } => {
                lanes.for_each(|(x, word)| *x = values[word as u8 as usize]);
            }
        }
        values
    }
}

/// With an unsigned zero, the bias is one greater and 0x80 is the only special code. Otherwise
/// these are the Open Compute Project's E4M3 and E5M2.
fn small_float(code: u8, fraction_bits: i32, unsigned_zero: bool) -> f32 {
    let bias = (1 << (6 - fraction_bits)) - 1 + i32::from(unsigned_zero);
    let (magnitude, one) = (i32::from(code & 0x7f), 1 << fraction_bits);
    let (exponent, fraction) = (magnitude / one, magnitude % one);
    let size = match (unsigned_zero, fraction_bits, magnitude) {
        (true, _, 0) if code != 0 => f32::NAN,
        (false, 2, 0x7c) => f32::INFINITY,
        (false, 2, 0x7d..) | (false, 3, 0x7f) => f32::NAN,
        _ if exponent == 0 => libm::ldexpf(fraction as f32, 1 - bias - fraction_bits),
        _ => libm::ldexpf((one + fraction) as f32, exponent - bias - fraction_bits),
    };
    if code >= 0x80 { -size } else { size }
}
