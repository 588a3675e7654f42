//! Floats of 8 bits and fewer, as the OCP and ONNX specifications define them.

use crate::DType;

/// How a small float spends its bits, which are a sign, an exponent and a fraction.
#[derive(Clone, Copy)]
pub struct Format {
    sign: u8,
    fraction_bits: u32,
    bias: i32,
    /// The code of the greatest finite value.
    largest: u8,
    specials: Specials,
}

#[derive(Clone, Copy)]
enum Specials {
    /// After the largest value come infinity, and then NaNs.
    Ieee,
    /// After the largest value comes NaN.
    Finite,
    /// NaN takes the place of minus zero.
    UnsignedZero,
    /// Every code is a number.
    None,
    /// Only an exponent: no sign and no zero, with NaN last.
    PowerOfTwo,
}

impl Format {
    /// The format of a float type of 8 bits or fewer.
    pub const fn of(dtype: DType) -> Option<Self> {
        let (sign, fraction_bits, bias, largest, specials) = match dtype {
            DType::F8E4M3FN => (0x80, 3, 7, 0x7e, Specials::Finite),
            DType::F8E4M3FNUZ => (0x80, 3, 8, 0x7f, Specials::UnsignedZero),
            DType::F8E5M2 => (0x80, 2, 15, 0x7b, Specials::Ieee),
            DType::F8E5M2FNUZ => (0x80, 2, 16, 0x7f, Specials::UnsignedZero),
            DType::F8E8M0 => (0, 0, 127, 0xfe, Specials::PowerOfTwo),
            DType::F4E2M1 => (0x08, 1, 1, 0x07, Specials::None),
            _ => return None,
        };
        Some(Self { sign, fraction_bits, bias, largest, specials })
    }

    /// The greatest finite value.
    pub const fn largest(self) -> f64 {
        self.decode(self.largest)
    }

    /// The value of a code.
    pub const fn decode(self, code: u8) -> f64 {
        let magnitude = code & self.sign.wrapping_sub(1);
        let value = match self.specials {
            Specials::UnsignedZero if code == self.sign => f64::NAN,
            Specials::Ieee if magnitude == self.largest + 1 => f64::INFINITY,
            _ if magnitude > self.largest => f64::NAN,
            Specials::PowerOfTwo => power_of_two(code as i32 - self.bias),
            _ => {
                let binade = (magnitude >> self.fraction_bits).saturating_sub(1);
                let steps = magnitude - (binade << self.fraction_bits);
                steps as f64 * self.step(binade as i32)
            }
        };
        if code & self.sign == 0 { value } else { -value }
    }

    /// The nearest code, with ties to even. Past the largest value that is infinity where the
    /// format has one, else NaN, else the largest value.
    pub const fn encode(self, value: f64) -> u8 {
        /// Beyond every format, but small enough to scale.
        const HUGE: f64 = power_of_two(130);
        let sign = if value.is_sign_negative() { self.sign } else { 0 };
        let magnitude = value.abs().min(HUGE);
        let code = if let Specials::PowerOfTwo = self.specials {
            let nearest = exponent(f64::from_bits(magnitude.to_bits() + (1 << 51))) + self.bias;
            if nearest < 0 { 0 } else { nearest as u64 }
        } else {
            let above = exponent(magnitude) + self.bias - 1;
            let binade = if above < 0 { 0 } else { above };
            // The sum's last place is one step, so the addition does the rounding.
            let lift = self.step(binade) * power_of_two(52);
            ((binade as u64) << self.fraction_bits) + (magnitude + lift).to_bits() - lift.to_bits()
        };
        let overflows = code > self.largest as u64;
        match self.specials {
            Specials::Ieee if value.is_nan() => sign | 0x7e,
            Specials::None if value.is_nan() => sign ^ self.sign,
            Specials::None if overflows => sign | self.largest,
            Specials::UnsignedZero if overflows => self.sign,
            Specials::UnsignedZero if code == 0 => 0,
            Specials::PowerOfTwo if value <= 0.0 => self.largest + 1,
            _ if overflows => sign | (self.largest + 1),
            _ => sign | code as u8,
        }
    }

    /// The distance between neighbours in a binade. The subnormal numbers share binade 0.
    const fn step(self, binade: i32) -> f64 {
        power_of_two(binade + 1 - self.bias - self.fraction_bits as i32)
    }
}

const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

const fn exponent(magnitude: f64) -> i32 {
    (magnitude.to_bits() >> 52) as i32 - 1023
}

macro_rules! floats {
    ($($(#[$doc:meta])* $name:ident: $dtype:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        #[expect(non_camel_case_types, reason = "named like f32")]
        pub struct $name(u8);

        impl $name {
            const FORMAT: Format = Format::of(DType::$dtype).unwrap();
            /// The greatest finite value.
            pub const MAX: Self = Self(Self::FORMAT.largest);

            /// The number with this encoding.
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// The encoding.
            pub const fn to_bits(self) -> u8 {
                self.0
            }

            /// The nearest number, with ties to even. It does not saturate: clamp first for that.
            pub const fn from_f32(value: f32) -> Self {
                Self(Self::FORMAT.encode(value as f64))
            }

            /// The exact value.
            pub const fn to_f32(self) -> f32 {
                Self::FORMAT.decode(self.0) as f32
            }
        }

        impl From<$name> for f32 {
            fn from(value: $name) -> Self {
                value.to_f32()
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<core::cmp::Ordering> {
                self.to_f32().partial_cmp(&other.to_f32())
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                self.to_f32().fmt(f)
            }
        }
    )*};
}

floats! {
    /// An 8-bit float up to 448, without infinity: the fp8 of NVIDIA and of AMD's newest GPUs.
    f8e4m3fn: F8E4M3FN,
    /// An 8-bit float up to 240, without infinity or minus zero: the fp8 of AMD's MI300.
    f8e4m3fnuz: F8E4M3FNUZ,
    /// An 8-bit float up to 57,344: the upper byte of an `f16`.
    f8e5m2: F8E5M2,
    /// An 8-bit float up to 57,344, without infinity or minus zero.
    f8e5m2fnuz: F8E5M2FNUZ
}
