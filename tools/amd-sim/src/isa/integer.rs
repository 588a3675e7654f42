//! The vector unit's integer operations.

use super::lane::{Lane, Operation, binary, comparison, ternary, unary};
use crate::isa::wave::join;

/// `name` has neither its `v_` nor the `_nc` that RDNA gives to additions without a carry.
pub fn operation(name: &str) -> Option<Operation> {
    (logic(name).or_else(|| shift(name)).or_else(|| sum(name)).or_else(|| product(name))).or_else(
        || match name.rsplit_once('_')? {
            (stem, "u16") => order::<u16>(stem),
            (stem, "i16") => order::<i16>(stem),
            (stem, "u32") => order::<u32>(stem),
            (stem, "i32") => order::<i32>(stem),
            (stem, "u64") => comparison(stem.strip_prefix("cmp_")?, |x: u64| x),
            (stem, "i64") => comparison(stem.strip_prefix("cmp_")?, |x: i64| x),
            _ => None,
        },
    )
}

/// The operation that the `clamp` modifier makes of an addition or a subtraction.
pub fn saturating(name: &str) -> Option<Operation> {
    Some(match name {
        "add_u32" => binary(u32::saturating_add),
        "sub_u32" => binary(u32::saturating_sub),
        "subrev_u32" => binary(|a: u32, b: u32| b.saturating_sub(a)),
        "add_i32" => binary(i32::saturating_add),
        "sub_i32" => binary(i32::saturating_sub),
        "add_u16" => binary(u16::saturating_add),
        "sub_u16" => binary(u16::saturating_sub),
        "add_i16" => binary(i16::saturating_add),
        "sub_i16" => binary(i16::saturating_sub),
        _ => return None,
    })
}

/// `v_bitop3`: any function of three bits, given as its truth table.
pub fn truth_table(name: &str, table: u8) -> Option<Operation> {
    let apply = move |a: u32, b: u32, c: u32| {
        let pick = |x: u32, set| if set != 0 { x } else { !x };
        let term = |row| pick(a, row & 4) & pick(b, row & 2) & pick(c, row & 1);
        (0..8).fold(0, |bits, row| bits | if table >> row & 1 != 0 { term(row) } else { 0 })
    };
    match name {
        "bitop3_b32" => Some(ternary(apply)),
        "bitop3_b16" => {
            Some(ternary(move |a: u16, b: u16, c: u16| apply(a.into(), b.into(), c.into()) as u16))
        }
        _ => None,
    }
}

/// A count of bits, or all ones if the search reached `width` and found nothing.
pub fn or_none(count: u32, width: u32) -> u32 {
    if count == width { u32::MAX } else { count }
}

pub fn first_bit_unlike_sign(x: i32) -> u32 {
    or_none((x ^ x >> 31).leading_zeros(), 32)
}

#[inline(always)]
pub fn bit_field(value: u64, at: u32, width: u32, signed: bool) -> u64 {
    let spare = 64 - width.min(64);
    match (width, signed) {
        (0, _) => 0,
        (_, true) => ((value as i64 >> at) << spare >> spare) as u64,
        (_, false) => (value >> at) << spare >> spare,
    }
}

fn permute_bytes(high: u32, low: u32, selectors: u32) -> u32 {
    let bytes = join(low, high).to_le_bytes();
    u32::from_le_bytes(selectors.to_le_bytes().map(|selector| match usize::from(selector) {
        at @ 0..8 => bytes[at],
        at @ 8..12 => (bytes[2 * (at - 8) + 1] as i8 >> 7) as u8,
        12 => 0,
        _ => 0xff,
    }))
}

fn logic(name: &str) -> Option<Operation> {
    Some(match name {
        "mov_b32" | "accvgpr_read_b32" | "accvgpr_write_b32" | "accvgpr_mov_b32" => {
            unary(|a: u32| a)
        }
        "mov_b16" => unary(|a: u16| a),
        "mov_b64" => unary(|a: u64| a),
        "cndmask_b32" => ternary(|a: u32, b: u32, second: bool| if second { b } else { a }),
        "cndmask_b16" => ternary(|a: u16, b: u16, second: bool| if second { b } else { a }),
        "not_b32" => unary(|a: u32| !a),
        "not_b16" => unary(|a: u16| !a),
        "and_b32" => binary(|a: u32, b: u32| a & b),
        "and_b16" => binary(|a: u16, b: u16| a & b),
        "or_b32" => binary(|a: u32, b: u32| a | b),
        "or_b16" => binary(|a: u16, b: u16| a | b),
        "xor_b32" => binary(|a: u32, b: u32| a ^ b),
        "xor_b16" => binary(|a: u16, b: u16| a ^ b),
        "xnor_b32" => binary(|a: u32, b: u32| !(a ^ b)),
        "or3_b32" => ternary(|a: u32, b: u32, c: u32| a | b | c),
        "xor3_b32" => ternary(|a: u32, b: u32, c: u32| a ^ b ^ c),
        "and_or_b32" => ternary(|a: u32, b: u32, c: u32| a & b | c),
        "bfi_b32" => ternary(|mask: u32, a: u32, b: u32| mask & a | !mask & b),
        "bfrev_b32" => unary(u32::reverse_bits),
        "bcnt_u32_b32" => binary(|a: u32, b: u32| b.wrapping_add(a.count_ones())),
        "ffbh_u32" | "clz_i32_u32" => unary(|a: u32| or_none(a.leading_zeros(), 32)),
        "ffbl_b32" | "ctz_i32_b32" => unary(|a: u32| or_none(a.trailing_zeros(), 32)),
        "ffbh_i32" | "cls_i32" => unary(first_bit_unlike_sign),
        "perm_b32" => ternary(permute_bytes),
        "cvt_u32_u16" => unary(|a: u16| u32::from(a)),
        "cvt_i32_i16" => unary(|a: i16| i32::from(a)),
        "cvt_pk_u16_u32" => binary(|a: u32, b: u32| a.min(0xffff) | b.min(0xffff) << 16),
        "cvt_pk_i16_i32" => binary(|a: i32, b: i32| {
            a.clamp(-0x8000, 0x7fff) & 0xffff | b.clamp(-0x8000, 0x7fff) << 16
        }),
        _ => return None,
    })
}

/// Every shift takes its amount modulo the width, as Rust's wrapping shifts do.
fn shift(name: &str) -> Option<Operation> {
    Some(match name {
        "lshlrev_b16" => binary(|by: u16, a: u16| a.wrapping_shl(by.into())),
        "lshrrev_b16" => binary(|by: u16, a: u16| a.wrapping_shr(by.into())),
        "ashrrev_i16" => binary(|by: u16, a: i16| a.wrapping_shr(by.into())),
        "lshlrev_b32" => binary(|by: u32, a: u32| a.wrapping_shl(by)),
        "lshrrev_b32" => binary(|by: u32, a: u32| a.wrapping_shr(by)),
        "ashrrev_i32" => binary(|by: u32, a: i32| a.wrapping_shr(by)),
        "lshlrev_b64" => binary(|by: u32, a: u64| a.wrapping_shl(by)),
        "lshrrev_b64" => binary(|by: u32, a: u64| a.wrapping_shr(by)),
        "ashrrev_i64" => binary(|by: u32, a: i64| a.wrapping_shr(by)),
        "lshl_or_b32" => ternary(|a: u32, by: u32, c: u32| a.wrapping_shl(by) | c),
        "lshl_add_u32" => ternary(|a: u32, by: u32, c: u32| a.wrapping_shl(by).wrapping_add(c)),
        "lshl_add_u64" => ternary(|a: u64, by: u32, c: u64| (a << (by & 7)).wrapping_add(c)),
        "add_lshl_u32" => ternary(|a: u32, b: u32, by: u32| a.wrapping_add(b).wrapping_shl(by)),
        "alignbit_b32" => ternary(|a: u32, b: u32, by: u32| (join(b, a) >> (by & 31)) as u32),
        "alignbyte_b32" => ternary(|a: u32, b: u32, by: u32| (join(b, a) >> (8 * (by & 3))) as u32),
        "bfm_b32" => binary(|width: u32, at: u32| (1u32.wrapping_shl(width) - 1).wrapping_shl(at)),
        "bfe_u32" => ternary(|a: u32, at: u32, width: u32| {
            a.wrapping_shr(at) & (1u32.wrapping_shl(width) - 1)
        }),
        "bfe_i32" => ternary(|a: i32, at: u32, width: u32| {
            bit_field(a as u64, at & 31, width & 31, true) as u32
        }),
        _ => return None,
    })
}

fn sum(name: &str) -> Option<Operation> {
    Some(match name {
        "add_u16" | "add_i16" => binary(u16::wrapping_add),
        "sub_u16" | "sub_i16" => binary(u16::wrapping_sub),
        "subrev_u16" => binary(|a: u16, b: u16| b.wrapping_sub(a)),
        "add_u32" | "add_i32" => binary(u32::wrapping_add),
        "sub_u32" | "sub_i32" => binary(u32::wrapping_sub),
        "subrev_u32" => binary(|a: u32, b: u32| b.wrapping_sub(a)),
        "add3_u32" => ternary(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c)),
        "xad_u32" => ternary(|a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c)),
        "sad_u32" => ternary(|a: u32, b: u32, c: u32| a.abs_diff(b).wrapping_add(c)),
        "add_co_u32" => binary(|a: u32, b: u32| (a.wrapping_add(b), a.wrapping_add(b) < a)),
        "sub_co_u32" => binary(u32::overflowing_sub),
        "subrev_co_u32" => binary(|a: u32, b: u32| b.overflowing_sub(a)),
        "addc_co_u32" | "add_co_ci_u32" => ternary(|a: u32, b: u32, carry: bool| {
            let sum = a.wrapping_add(b).wrapping_add(carry.into());
            (sum, (sum < a) | carry & (sum == a))
        }),
        "subb_co_u32" | "sub_co_ci_u32" => ternary(u32::borrowing_sub),
        "subbrev_co_u32" | "subrev_co_ci_u32" => {
            ternary(|a: u32, b: u32, borrow: bool| b.borrowing_sub(a, borrow))
        }
        _ => return None,
    })
}

fn product(name: &str) -> Option<Operation> {
    let unsigned = |a: u32, b: u32| u64::from(a) * u64::from(b);
    let signed = |a: i32, b: i32| i64::from(a) * i64::from(b);
    let unsigned24 = move |a: u32, b: u32| unsigned(a << 8 >> 8, b << 8 >> 8);
    let signed24 = move |a: i32, b: i32| signed(a << 8 >> 8, b << 8 >> 8);
    Some(match name {
        "mul_lo_u16" => binary(u16::wrapping_mul),
        "mul_lo_u32" => binary(u32::wrapping_mul),
        "mul_hi_u32" => binary(move |a, b| (unsigned(a, b) >> 32) as u32),
        "mul_hi_i32" => binary(move |a, b| (signed(a, b) >> 32) as u32),
        "mul_u32_u24" => binary(move |a, b| unsigned24(a, b) as u32),
        "mul_i32_i24" => binary(move |a, b| signed24(a, b) as u32),
        "mul_hi_u32_u24" => binary(move |a, b| (unsigned24(a, b) >> 32) as u32),
        "mul_hi_i32_i24" => binary(move |a, b| (signed24(a, b) >> 32) as u32),
        "mad_u32_u24" => ternary(move |a, b, c: u32| c.wrapping_add(unsigned24(a, b) as u32)),
        "mad_i32_i24" => ternary(move |a, b, c: u32| c.wrapping_add(signed24(a, b) as u32)),
        "mad_u16" | "mad_i16" | "mad_legacy_u16" | "mad_legacy_i16" => {
            ternary(|a: u16, b: u16, c: u16| a.wrapping_mul(b).wrapping_add(c))
        }
        "mad_u32_u16" => ternary(|a: u16, b: u16, c: u32| c.wrapping_add(a as u32 * b as u32)),
        "mad_i32_i16" => ternary(|a: i16, b: i16, c: i32| c.wrapping_add(a as i32 * b as i32)),
        "mad_u64_u32" | "mad_co_u64_u32" => {
            ternary(move |a, b, c: u64| unsigned(a, b).overflowing_add(c))
        }
        "mad_i64_i32" | "mad_co_i64_i32" => ternary(move |a, b, c: i64| {
            let sum = i128::from(signed(a, b)) + i128::from(c);
            (sum as i64, sum < 0)
        }),
        "dot2_u32_u16" => dot::<16>(false),
        "dot2_i32_i16" | "dot2c_i32_i16" => dot::<16>(true),
        "dot4_u32_u8" => dot::<8>(false),
        "dot4_i32_i8" | "dot4c_i32_i8" => dot::<8>(true),
        _ => return None,
    })
}

fn dot<const BITS: u32>(signed: bool) -> Operation {
    ternary(move |a: u32, b: u32, total: u32| {
        let part = |x: u32, at: u32| bit_field(x.into(), at * BITS, BITS, signed) as u32;
        (0..32 / BITS)
            .fold(total, |sum, at| sum.wrapping_add(part(a, at).wrapping_mul(part(b, at))))
    })
}

fn order<T: Lane + Ord>(stem: &str) -> Option<Operation> {
    Some(match stem {
        "min" => binary(T::min),
        "max" => binary(T::max),
        "min3" => ternary(|a: T, b: T, c: T| a.min(b).min(c)),
        "max3" => ternary(|a: T, b: T, c: T| a.max(b).max(c)),
        "minmax" => ternary(|a: T, b: T, c: T| a.min(b).max(c)),
        "maxmin" => ternary(|a: T, b: T, c: T| a.max(b).min(c)),
        "med3" => ternary(|a: T, b: T, c: T| a.min(b).max(a.max(b).min(c))),
        _ => comparison(stem.strip_prefix("cmp_")?, |x: T| x)?,
    })
}
