//! The scalar unit's integer instructions.

use super::integer::{bit_field, first_bit_unlike_sign, or_none};
use super::{Action, action, unknown, vector};
use crate::Result;
use crate::chip::Family;
use crate::isa::text::{Place, Text};
use crate::isa::wave::EXEC;

/// What an instruction leaves in SCC.
#[derive(Clone, Copy)]
enum Scc {
    Kept,
    NonZero,
    Is(bool),
}

use Scc::{Is, Kept, NonZero};

/// A function of two operands, zero-extended, and of SCC.
type Function = fn(u64, u64, bool) -> (u64, Scc);

pub fn decode(text: &mut Text<'_>, family: Family) -> Result<Action> {
    let name = &text.name[2..];
    if name.contains("k_") && !name.starts_with("pack") && !name.ends_with("f32") {
        let immediate = text.operands.last_mut().ok_or("too few operands")?;
        if let (Place::Literal(bits), true) = (immediate.place, name.ends_with("i32")) {
            immediate.place = Place::Integer((bits as i16).into());
        }
    }
    // These are the vector unit's operations, on one value.
    if name.starts_with("cmp") || name.contains("_f32") || name.contains("_f16") {
        return vector::decode_uniform(text, family);
    }
    let name = name.replace("_co_ci", "c").replace("_co_", "_").replace("_nc_", "_");
    let words = if name.ends_with("64") { 2 } else { 1 };
    match name.split_once("_saveexec") {
        Some((logic, _)) => save_exec(text, bitwise(logic).map_or_else(unknown, Ok)?, words),
        None if name.starts_with("bitcmp") => compare_bit(text, name.starts_with("bitcmp1"), words),
        None => compute(text, &name, words),
    }
}

fn compute(text: &Text<'_>, name: &str, words: usize) -> Result<Action> {
    let stem = name.rsplit_once('_').map_or(name, |(stem, _)| stem);
    let function = bitwise(stem).or_else(|| arithmetic(name)).or_else(|| bits(name));
    let function = function.map_or_else(unknown, Ok)?;
    let to = text.place(0)?;
    let (a, b) = match stem {
        "addk" | "mulk" | "bitset0" | "bitset1" | "cmov" | "cmovk" => (to, text.place(1)?),
        _ => (text.place(1)?, text.place(2).unwrap_or(Place::Nowhere)),
    };
    let counts = ["bcnt", "ff1", "flbit", "ctz", "clz"].iter().any(|stem| name.starts_with(stem));
    let takes_amount = ["lshl", "lshr", "ashr", "bfe", "bitset0", "bitset1"].contains(&stem);
    let result_words = if counts { 1 } else { words };
    let b_words = if takes_amount { 1 } else { words };
    action(move |wave| {
        let (value, scc) = function(wave.read(a, words), wave.read(b, b_words), wave.scc);
        wave.write(to, result_words, value);
        wave.scc = match scc {
            Kept => wave.scc,
            NonZero => value << (64 - 32 * result_words) != 0,
            Is(scc) => scc,
        };
    })
}

fn save_exec(text: &Text<'_>, logic: Function, words: usize) -> Result<Action> {
    let (to, from, exec) = (text.place(0)?, text.place(1)?, Place::Scalar(EXEC));
    action(move |wave| {
        let old = wave.read(exec, words);
        wave.write(exec, words, logic(wave.read(from, words), old, false).0);
        wave.write(to, words, old);
        wave.scc = wave.read(exec, words) != 0;
    })
}

fn compare_bit(text: &Text<'_>, wanted: bool, words: usize) -> Result<Action> {
    let (value, bit) = (text.place(0)?, text.place(1)?);
    action(move |wave| {
        let bit = wave.read(bit, 1) % (32 * words as u64);
        wave.scc = (wave.read(value, words) >> bit & 1 == 1) == wanted;
    })
}

/// The operations that are the same for either width.
fn bitwise(stem: &str) -> Option<Function> {
    Some(match stem {
        "mov" | "movk" => |a, _, _| (a, Kept),
        "cmov" | "cmovk" => |old, new, scc| (if scc { new } else { old }, Kept),
        "cselect" => |a, b, scc| (if scc { a } else { b }, Kept),
        "not" => |a, _, _| (!a, NonZero),
        "and" => |a, b, _| (a & b, NonZero),
        "or" => |a, b, _| (a | b, NonZero),
        "xor" => |a, b, _| (a ^ b, NonZero),
        "nand" => |a, b, _| (!(a & b), NonZero),
        "nor" => |a, b, _| (!(a | b), NonZero),
        "xnor" => |a, b, _| (!(a ^ b), NonZero),
        "andn1" | "and_not0" => |a, b, _| (!a & b, NonZero),
        "andn2" | "and_not1" => |a, b, _| (a & !b, NonZero),
        "orn1" | "or_not0" => |a, b, _| (!a | b, NonZero),
        "orn2" | "or_not1" => |a, b, _| (a | !b, NonZero),
        _ => return None,
    })
}

fn signed(word: u64) -> i64 {
    (word as i32).into()
}

fn with_carry(value: u64) -> (u64, Scc) {
    (value, Is(value >> 32 != 0))
}

fn with_overflow(value: i64) -> (u64, Scc) {
    (value as u64, Is(i32::try_from(value).is_err()))
}

fn choose(first: bool, a: u64, b: u64) -> (u64, Scc) {
    (if first { a } else { b }, Is(first))
}

fn arithmetic(name: &str) -> Option<Function> {
    Some(match name {
        "add_u32" => |a, b, _| with_carry(a + b),
        "addc_u32" => |a, b, carry| with_carry(a + b + u64::from(carry)),
        "sub_u32" => |a, b, _| with_carry(a.wrapping_sub(b)),
        "subb_u32" | "subc_u32" => |a, b, borrow| with_carry(a.wrapping_sub(b + u64::from(borrow))),
        "add_i32" | "addk_i32" => |a, b, _| with_overflow(signed(a) + signed(b)),
        "sub_i32" => |a, b, _| with_overflow(signed(a) - signed(b)),
        "add_u64" => |a, b, _| (a.wrapping_add(b), Kept),
        "sub_u64" => |a, b, _| (a.wrapping_sub(b), Kept),
        "lshl1_add_u32" => |a, b, _| with_carry((a << 1) + b),
        "lshl2_add_u32" => |a, b, _| with_carry((a << 2) + b),
        "lshl3_add_u32" => |a, b, _| with_carry((a << 3) + b),
        "lshl4_add_u32" => |a, b, _| with_carry((a << 4) + b),
        "mul_i32" | "mulk_i32" | "mul_u64" => |a, b, _| (a.wrapping_mul(b), Kept),
        "mul_hi_u32" => |a, b, _| ((a * b) >> 32, Kept),
        "mul_hi_i32" => |a, b, _| (((signed(a) * signed(b)) >> 32) as u64, Kept),
        "min_u32" => |a, b, _| choose(a < b, a, b),
        "max_u32" => |a, b, _| choose(a >= b, a, b),
        "min_i32" => |a, b, _| choose(signed(a) < signed(b), a, b),
        "max_i32" => |a, b, _| choose(signed(a) >= signed(b), a, b),
        "abs_i32" => |a, _, _| (signed(a).unsigned_abs(), NonZero),
        "absdiff_i32" => |a, b, _| (signed(a.wrapping_sub(b)).unsigned_abs(), NonZero),
        _ => return None,
    })
}

fn bits(name: &str) -> Option<Function> {
    fn field(value: u64, at: u64, control: u64, signed: bool) -> (u64, Scc) {
        (bit_field(value, at as u32, (control >> 16 & 127) as u32, signed), NonZero)
    }
    Some(match name {
        "lshl_b32" => |a, b, _| (a << (b & 31), NonZero),
        "lshl_b64" => |a, b, _| (a << (b & 63), NonZero),
        "lshr_b32" => |a, b, _| (a >> (b & 31), NonZero),
        "lshr_b64" => |a, b, _| (a >> (b & 63), NonZero),
        "ashr_i32" => |a, b, _| ((signed(a) >> (b & 31)) as u64, NonZero),
        "ashr_i64" => |a, b, _| ((a as i64 >> (b & 63)) as u64, NonZero),
        "bfe_u32" => |a, b, _| field(a, b & 31, b, false),
        "bfe_i32" => |a, b, _| field(signed(a) as u64, b & 31, b, true),
        "bfe_u64" => |a, b, _| field(a, b & 63, b, false),
        "bfe_i64" => |a, b, _| field(a, b & 63, b, true),
        "bfm_b32" => |a, b, _| (((1 << (a & 31)) - 1) << (b & 31), Kept),
        "bfm_b64" => |a, b, _| (((1 << (a & 63)) - 1) << (b & 63), Kept),
        "bitset0_b32" => |a, b, _| (a & !(1 << (b & 31)), Kept),
        "bitset1_b32" => |a, b, _| (a | 1 << (b & 31), Kept),
        "brev_b32" => |a, _, _| (a.reverse_bits() >> 32, Kept),
        "brev_b64" => |a, _, _| (a.reverse_bits(), Kept),
        "sext_i32_i8" => |a, _, _| (a as i8 as u64, Kept),
        "sext_i32_i16" => |a, _, _| (a as i16 as u64, Kept),
        "bcnt1_i32_b32" | "bcnt1_i32_b64" => |a, _, _| (a.count_ones().into(), NonZero),
        "ff1_i32_b32" | "ff1_i32_b64" | "ctz_i32_b32" | "ctz_i32_b64" => {
            |a, _, _| (or_none(a.trailing_zeros(), 64).into(), Kept)
        }
        "flbit_i32_b32" | "clz_i32_u32" => {
            |a, _, _| (or_none((a as u32).leading_zeros(), 32).into(), Kept)
        }
        "flbit_i32_b64" | "clz_i32_u64" => |a, _, _| (or_none(a.leading_zeros(), 64).into(), Kept),
        "flbit_i32" | "cls_i32" => |a, _, _| (first_bit_unlike_sign(a as i32).into(), Kept),
        "pack_ll_b32_b16" => |a, b, _| (a & 0xffff | b << 16, Kept),
        "pack_lh_b32_b16" => |a, b, _| (a & 0xffff | b & 0xffff_0000, Kept),
        "pack_hl_b32_b16" => |a, b, _| (a >> 16 | b << 16, Kept),
        "pack_hh_b32_b16" => |a, b, _| (a >> 16 | b & 0xffff_0000, Kept),
        _ => return None,
    })
}
