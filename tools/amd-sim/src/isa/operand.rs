//! The sources and the destination of a vector instruction, with their modifiers.

use super::cross_lane::Shuffle;
use super::lane::{Half, Pair, Type};
use crate::isa::text::{Operand, Place};
use crate::isa::wave::{Wave, join};

/// Some of the bits of a word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Field {
    pub at: u32,
    pub bits: u32,
}

impl Field {
    pub const WORD: Self = Self { at: 0, bits: 32 };

    pub fn half(which: u32) -> Self {
        Self { at: 16 * which, bits: 16 }
    }

    /// One of SDWA's selections, such as `BYTE_2`.
    pub fn parse(name: &str) -> Option<Self> {
        match name.split_once('_') {
            Some(("BYTE", which)) => Some(Self { at: 8 * which.parse::<u32>().ok()?, bits: 8 }),
            Some(("WORD", which)) => which.parse().ok().map(Self::half),
            _ => (name == "DWORD").then_some(Self::WORD),
        }
    }
}

/// The steps apply in the order of the fields.
pub struct Source {
    pub place: Place,
    pub kind: Type,
    pub shuffle: Option<Box<Shuffle>>,
    pub field: Field,
    pub sign_extend: bool,
    /// Whether it is an `f16` that the operation takes as an `f32`.
    pub widen: bool,
    pub absolute: bool,
    pub negate: bool,
}

impl Source {
    pub fn new(operand: Operand, kind: Type) -> Self {
        let place = match (operand.place, kind) {
            (Place::Float(x), Type::F16) => Place::Literal(Half::from_f32(x as f32).0.into()),
            (Place::Literal(bits @ ..=0xffff_ffff), Type::F64) => Place::Literal(bits << 32),
            (Place::Literal(bits @ ..=0xffff_ffff), Type::I64) => {
                Place::Integer((bits as i32).into())
            }
            (place, _) => place,
        };
        let field = if operand.half == Some(1) { Field::half(1) } else { Field::WORD };
        let Operand { sign_extend, absolute, negate, .. } = operand;
        Self { place, kind, shuffle: None, field, sign_extend, widen: false, absolute, negate }
    }

    /// The value in each lane. `spare` holds it unless it is a vector register as it stands.
    #[inline(always)]
    pub fn fetch<'a>(&self, wave: &'a Wave, spare: &'a mut Pair) -> &'a Pair {
        let modified = self.shuffle.is_some()
            || self.field != Field::WORD
            || self.widen | self.absolute | self.negate;
        match (self.place, self.kind) {
            (_, Type::Absent) => return spare,
            (Place::Vector(at), kind) => {
                let pair = wave.vectors[at..].first_chunk().expect("each register has a next");
                if !modified {
                    return pair;
                }
                spare[..kind.words()].copy_from_slice(&pair[..kind.words()]);
            }
            (place, Type::Mask) => {
                let mask = wave.mask(place);
                for (half, lanes) in spare[0].as_chunks_mut::<32>().0.iter_mut().enumerate() {
                    let bits = (mask >> (32 * half)) as u32;
                    *lanes = std::array::from_fn(|lane| bits & 1 << lane);
                }
            }
            (place, kind) => {
                let value = wave.read(place, kind.words());
                spare[0] = [value as u32; 64];
                if kind.words() == 2 {
                    spare[1] = [(value >> 32) as u32; 64];
                }
            }
        }
        if modified {
            self.modify(wave, spare);
        }
        spare
    }

    #[inline(always)]
    fn modify(&self, wave: &Wave, pair: &mut Pair) {
        if let Some(shuffle) = &self.shuffle {
            pair[..self.kind.words()].iter_mut().for_each(|row| shuffle.apply(row, wave.exec()));
        }
        let row = &mut pair[self.kind.words() - 1];
        let (up, down) = (32 - self.field.bits - self.field.at, 32 - self.field.bits);
        if self.sign_extend {
            row.iter_mut().for_each(|word| *word = ((*word << up) as i32 >> down) as u32);
        } else if self.field != Field::WORD {
            row.iter_mut().for_each(|word| *word = *word << up >> down);
        }
        if self.widen {
            row.iter_mut().for_each(|word| *word = Half(*word as u16).to_f32().to_bits());
        }
        let sign = if self.kind.is_short() { 1 << 15 } else { 1 << 31 };
        let (clear, flip) = (u32::from(self.absolute) * sign, u32::from(self.negate) * sign);
        row.iter_mut().for_each(|word| *word = (*word & !clear) ^ flip);
    }
}

pub struct Destination {
    pub place: Place,
    pub kind: Type,
    pub field: Field,
    /// Whether the bits outside the field stay. Otherwise they are cleared.
    pub preserve: bool,
    /// Whether a floating-point result is held to the range from 0 to 1.
    pub clamp: bool,
}

impl Destination {
    pub fn whole(place: Place, kind: Type) -> Self {
        Self { place, kind, field: Field::WORD, preserve: false, clamp: false }
    }

    #[inline(always)]
    pub fn store(&self, wave: &mut Wave, values: &mut Pair, mask: u64) {
        if self.clamp {
            clamp(values, self.kind);
        }
        let Place::Vector(register) = self.place else {
            return wave.write(self.place, self.kind.words(), join(values[0][0], values[1][0]));
        };
        if self.field != Field::WORD {
            let field = u32::MAX >> (32 - self.field.bits) << self.field.at;
            let kept = if self.preserve { !field } else { 0 };
            for (new, old) in values[0].iter_mut().zip(&wave.vectors[register]) {
                *new = *new << self.field.at & field | old & kept;
            }
        }
        for (word, row) in values[..self.kind.words()].iter().enumerate() {
            wave.put(register + word, row, mask);
        }
    }
}

/// What is not a number becomes zero.
fn clamp([low, high]: &mut Pair, kind: Type) {
    let unit = |x: f64| if x > 0.0 { x.min(1.0) } else { 0.0 };
    for (low, high) in low.iter_mut().zip(high) {
        let bits: u64 = match kind {
            Type::F16 => Half::from_f32(unit(Half(*low as u16).to_f32().into()) as f32).0.into(),
            Type::F32 => (unit(f32::from_bits(*low).into()) as f32).to_bits().into(),
            _ => unit(f64::from_bits(join(*low, *high))).to_bits(),
        };
        (*low, *high) = (bits as u32, (bits >> 32) as u32);
    }
}
