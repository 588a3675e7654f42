//! One instruction, as `llvm-objdump` prints it.

use crate::Result;
use crate::isa::wave::{ACCUMULATORS, EXEC, FLAT_SCRATCH, M0, TTMP, VCC};
use crate::memory::{PRIVATE_APERTURE, SHARED_APERTURE};

/// Where an operand's value is.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Vector(usize),
    Scalar(usize),
    /// An inline integer, which is sign-extended.
    Integer(i64),
    /// An inline number, which takes the format that the instruction wants.
    Float(f64),
    /// Bits that follow the instruction.
    Literal(u64),
    /// `null` or `off`: it reads as zero, and ignores writes.
    Nowhere,
}

#[derive(Clone, Copy)]
pub struct Operand {
    pub place: Place,
    /// The half that RDNA's `.l` and `.h` name: 0 or 1.
    pub half: Option<u32>,
    pub negate: bool,
    pub absolute: bool,
    pub sign_extend: bool,
}

impl From<Place> for Operand {
    fn from(place: Place) -> Self {
        Self { place, half: None, negate: false, absolute: false, sign_extend: false }
    }
}

impl Operand {
    fn parse(word: &str) -> Option<Self> {
        let inside = |open, close| Self::parse(word.strip_prefix(open)?.strip_suffix(close)?);
        if let Some(place) = constant(word).or_else(|| register(word)) {
            Some(place.into())
        } else if let Some(inner) = inside("-", "").or_else(|| inside("neg(", ")")) {
            Some(Self { negate: true, ..inner })
        } else if let Some(inner) = inside("|", "|") {
            Some(Self { absolute: true, ..inner })
        } else if let Some(inner) = inside("sext(", ")") {
            Some(Self { sign_extend: true, ..inner })
        } else if let Some(inner) = inside("", ".l") {
            Some(Self { half: Some(0), ..inner })
        } else {
            inside("", ".h").map(|inner| Self { half: Some(1), ..inner })
        }
    }
}

fn constant(word: &str) -> Option<Place> {
    if !word.trim_start_matches('-').starts_with(|letter: char| letter.is_ascii_digit()) {
        None
    } else if let Some(digits) = word.strip_prefix("0x") {
        u64::from_str_radix(digits, 16).ok().map(Place::Literal)
    } else {
        integer(word).map(Place::Integer).or_else(|| word.parse().ok().map(Place::Float))
    }
}

fn integer(word: &str) -> Option<i64> {
    let (sign, digits) = word.strip_prefix('-').map_or((1, word), |digits| (-1, digits));
    let size = match digits.strip_prefix("0x") {
        Some(digits) => i64::from_str_radix(digits, 16),
        None => digits.parse(),
    };
    Some(sign * size.ok()?)
}

/// The first register of a name such as `v3` or `s[4:7]`.
fn register(word: &str) -> Option<Place> {
    let number = |prefix: &str| {
        let rest = word.strip_prefix(prefix)?;
        let first = rest.strip_prefix('[').and_then(|range| range.split(':').next());
        first.unwrap_or(rest).parse::<usize>().ok()
    };
    Some(match word {
        "vcc" | "vcc_lo" => Place::Scalar(VCC),
        "vcc_hi" => Place::Scalar(VCC + 1),
        "exec" | "exec_lo" => Place::Scalar(EXEC),
        "exec_hi" => Place::Scalar(EXEC + 1),
        "flat_scratch" | "flat_scratch_lo" => Place::Scalar(FLAT_SCRATCH),
        "flat_scratch_hi" => Place::Scalar(FLAT_SCRATCH + 1),
        "m0" => Place::Scalar(M0),
        "src_shared_base" => Place::Literal(SHARED_APERTURE),
        "src_private_base" => Place::Literal(PRIVATE_APERTURE),
        "null" | "off" => Place::Nowhere,
        _ => (number("v").map(Place::Vector))
            .or_else(|| number("s").map(Place::Scalar))
            .or_else(|| number("a").map(|at| Place::Vector(ACCUMULATORS + at)))
            .or_else(|| number("ttmp").map(|at| Place::Scalar(TTMP + at)))?,
    })
}

/// A decoder takes out each modifier that it honours, so that none is ignored by accident.
pub struct Text<'a> {
    /// The mnemonic, without the suffix that names its encoding.
    pub name: &'a str,
    pub operands: Vec<Operand>,
    modifiers: Vec<(&'a str, &'a str)>,
}

impl<'a> Text<'a> {
    pub fn parse(line: &'a str) -> Self {
        let mut words = line.split_whitespace().map(|word| word.trim_end_matches(','));
        let name = ["_dpp", "_sdwa", "_e32", "_e64"]
            .iter()
            .fold(words.next().unwrap_or(""), |name, suffix| name.trim_end_matches(suffix));
        let mut text = Self { name, operands: Vec::new(), modifiers: Vec::new() };
        for word in words {
            match Operand::parse(word) {
                Some(operand) => text.operands.push(operand),
                None => text.modifiers.push(word.split_once(':').unwrap_or((word, ""))),
            }
        }
        text
    }

    pub fn place(&self, at: usize) -> Result<Place> {
        Ok(self.operands.get(at).ok_or("too few operands")?.place)
    }

    /// The number of an operand that must be a vector register.
    pub fn vector(&self, at: usize) -> Result<usize> {
        match self.place(at)? {
            Place::Vector(register) => Ok(register),
            _ => Err(format!("operand {at} is not a vector register")),
        }
    }

    pub fn take(&mut self, key: &str) -> Option<&'a str> {
        let at = self.modifiers.iter().position(|modifier| modifier.0 == key)?;
        Some(self.modifiers.remove(at).1)
    }

    pub fn take_flag(&mut self, key: &str) -> bool {
        self.take(key).is_some()
    }

    /// A value that is not a number stays, for [`Self::finish`] to refuse.
    pub fn take_number(&mut self, key: &str) -> Option<i64> {
        let number = integer(self.modifiers.iter().find(|modifier| modifier.0 == key)?.1)?;
        self.take(key).map(|_| number)
    }

    /// A list such as `op_sel:[0,1]`, filled up with `default`.
    pub fn take_list(&mut self, key: &str, default: u32) -> [u32; 4] {
        let mut items = self.take(key).unwrap_or("").trim_matches(['[', ']']).split(',');
        std::array::from_fn(|_| items.next().and_then(|item| item.parse().ok()).unwrap_or(default))
    }

    pub fn finish(self) -> Result<()> {
        self.modifiers.first().map_or(Ok(()), |(key, _)| Err(format!("unknown modifier `{key}`")))
    }
}
