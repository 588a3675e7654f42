//! AArch64, with or without the dot product.

use core::arch::aarch64::*;
use core::arch::asm;

use super::Lanes;
use crate::cpu::isa::few;

#[derive(Clone, Copy)]
pub struct Quad<const DOT: bool>(pub int32x4_t);

/// # Safety
/// The processor has the dot product.
#[inline]
#[target_feature(enable = "dotprod")]
unsafe fn sdot(mut sums: int32x4_t, codes: int32x4_t, weights: int32x4_t) -> int32x4_t {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sums, in(vreg) codes, in(vreg) weights,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// Adds `zero` to the lanes of up to four vectors, and saturates them to bytes.
#[cfg_attr(not(unoptimised), inline(always))]
fn narrow<const DOT: bool, const N: usize>(vectors: [Quad<DOT>; N], zero: i8) -> int8x16_t {
    let vector = |at: usize| vectors[at.min(N - 1)].0;
    // SAFETY: `Machine::new` found the instructions of the set that names this type.
    unsafe {
        let half = |at: usize| {
            let words = vqmovn_high_s32(vqmovn_s32(vector(at)), vector(at + 1));
            vqaddq_s16(words, vdupq_n_s16(zero.into()))
        };
        let low = vqmovn_s16(half(0));
        if N > 2 { vqmovn_high_s16(low, half(2)) } else { vcombine_s8(low, low) }
    }
}

/// Stores the first `count` bytes of those that `N` vectors gave.
///
/// # Safety
/// `to` has that many.
#[cfg_attr(not(unoptimised), inline(always))]
unsafe fn store_bytes<const N: usize>(bytes: int8x16_t, to: *mut u8, count: usize) {
    // SAFETY: it writes at most `count` bytes, which `to` has by the contract.
    unsafe {
        match count >= 4 * N {
            true => to.copy_from_nonoverlapping((&raw const bytes).cast(), 4 * N),
            false => few::store(vreinterpretq_u8_s8(bytes), to, count),
        }
    }
}

/// Stores the bytes of four vectors in turn. Most cores take longer over `st4`.
///
/// # Safety
/// `to` has room for them.
#[cfg_attr(not(unoptimised), inline(always))]
unsafe fn store_interleaved([a, b, c, d]: [uint8x16_t; 4], to: *mut u8) {
    // SAFETY: it writes four vectors, which `to` has by the contract.
    unsafe {
        let (uint8x16x2_t(ac_low, ac_high), uint8x16x2_t(bd_low, bd_high)) =
            (vzipq_u8(a, c), vzipq_u8(b, d));
        let mut all = [vzipq_u8(ac_low, bd_low), vzipq_u8(ac_high, bd_high)];
        // This keeps the optimiser from making an `st4` of it.
        for uint8x16x2_t(low, high) in &mut all {
            asm!(
                "// {:v} {:v}",
                inout(vreg) * low,
                inout(vreg) * high,
                options(pure, nomem, nostack, preserves_flags)
            );
        }
        to.cast::<[uint8x16x2_t; 2]>().write_unaligned(all);
    }
}

macro_rules! floats {
    ($function:path: $($argument:ident),*) => {
        vreinterpretq_s32_f32($function($(vreinterpretq_f32_s32($argument)),*))
    };
}

impl<const DOT: bool> Lanes for Quad<DOT> {
    const LANES: usize = 4;
    const GROUP: usize = 4;
    type Code = i8;

    #[inline(always)]
    fn outline<R>(body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        fn with_dot<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[inline(never)]
        fn plain<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        if !DOT {
            return plain(body);
        }
        // Optimisers ignore `inline(never)` beside `target_feature`, but cannot see through this.
        let with_dot: unsafe fn(_) -> R = core::hint::black_box(with_dot);
        // SAFETY: `Machine::new` found the instructions of the set that names this type.
        unsafe { with_dot(body) }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn splat(bits: i32) -> Self {
        // SAFETY: `Machine::new` found the instructions of the set that names this type.
        Self(unsafe { vdupq_n_s32(bits) })
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: it reads one vector, which `from` has by the contract, at any alignment.
        Self(unsafe { vreinterpretq_s32_u8(vld1q_u8(from)) })
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: it writes one vector, which `to` has by the contract, at any alignment.
        unsafe { vst1q_u8(to, vreinterpretq_u8_s32(self.0)) }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load_first(from: *const u8, count: usize) -> Self {
        // SAFETY: it reads at most `count` lanes, which `from` has by the contract.
        unsafe {
            match count {
                4.. => Self::load(from),
                _ => Self(vreinterpretq_s32_u8(few::load(from, 4 * count))),
            }
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn store_first(self, to: *mut u8, count: usize) {
        // SAFETY: it writes at most `count` lanes, which `to` has by the contract.
        unsafe {
            match count {
                4.. => self.store(to),
                _ => few::store(vreinterpretq_u8_s32(self.0), to, 4 * count),
            }
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load_codes(from: *const u8, count: usize) -> Self {
        // SAFETY: it reads at most `count` bytes, which `from` has by the contract.
        unsafe {
            let bytes = match count {
                4.. => vreinterpret_s8_u32(vdup_n_u32(from.cast::<u32>().read_unaligned())),
                _ => vreinterpret_s8_u8(vget_low_u8(few::load(from, count))),
            };
            Self(vmovl_s16(vget_low_s16(vmovl_s8(bytes))))
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load_signed(from: *const u8) -> Self {
        // SAFETY: it reads a byte for each lane, which `from` has by the contract.
        unsafe { Self::load_codes(from, 4) }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn store_codes<const N: usize>(vectors: [Self; N], to: *mut u8, count: usize) {
        // SAFETY: the contract is the same.
        unsafe { store_bytes::<N>(narrow(vectors, 0), to, count) }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn store_clamped<const N: usize>(
        vectors: [Self; N],
        [zero, low, high]: [i8; 3],
        to: *mut u8,
        count: usize,
    ) {
        // SAFETY: the contract is the same, and `Machine::new` found NEON.
        unsafe {
            let bytes = vmaxq_s8(narrow(vectors, zero), vdupq_n_s8(low));
            store_bytes::<N>(vminq_s8(bytes, vdupq_n_s8(high)), to, count);
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn interleave(rows: [*const u8; 4], zero: u8, to: *mut u8, count: usize) {
        let zeros = [zero; 16];
        let steps = rows.map(|row| if row.is_null() { 0 } else { 16 });
        let (mut rows, mut to) =
            (rows.map(|row| if row.is_null() { zeros.as_ptr() } else { row }), to);
        // SAFETY: only the first `count` bytes of a row are touched, and `to` has the room.
        unsafe {
            for _ in 0..count / 16 {
                store_interleaved(rows.map(|row| vld1q_u8(row)), to);
                rows = core::array::from_fn(|at| rows[at].add(steps[at]));
                to = to.add(64);
            }
            if !count.is_multiple_of(16) {
                store_interleaved(rows.map(|row| few::load(row, count % 16)), to);
            }
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn dot(self, Self(codes): Self, Self(weights): Self) -> Self {
        // SAFETY: `Machine::new` found the instructions of the set that names this type.
        unsafe {
            if DOT {
                return Self(sdot(self.0, codes, weights));
            }
            let (a, b) = (vreinterpretq_s8_s32(codes), vreinterpretq_s8_s32(weights));
            let low = vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)));
            Self(vaddq_s32(self.0, vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(a, b)))))
        }
    }

    intrinsics! {
        add(a, b) = vaddq_s32(a, b);
        sub(a, b) = vsubq_s32(a, b);
        and(a, b) = vandq_s32(a, b);
        min(a, b) = vminq_s32(a, b);
        max(a, b) = vmaxq_s32(a, b);
        shift_left(a, counts) = vshlq_s32(a, counts);
        shift_right(a, counts) = vshlq_s32(a, vnegq_s32(counts));
        low_product(a, b) = vmulq_s32(a, b);
        high_product(a, b, c) = {
            let low = vmlal_s32(vmovl_s32(vget_low_s32(c)), vget_low_s32(a), vget_low_s32(b));
            vshrn_high_n_s64::<31>(vshrn_n_s64::<31>(low), vmlal_high_s32(vmovl_high_s32(c), a, b))
        };
        to_floats(a) = vreinterpretq_s32_f32(vcvtq_f32_s32(a));
        to_integers(a) = vcvtnq_s32_f32(vreinterpretq_f32_s32(a));
        round(a) = floats!(vrndnq_f32: a);
        mul(a, b) = floats!(vmulq_f32: a, b);
        mul_add(a, b, c) = floats!(vfmaq_f32: c, a, b);
        at_least(a, bound) = floats!(vmaxq_f32: a, bound);
        at_most(a, bound) = floats!(vminq_f32: a, bound);
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn look_up(bytes: *mut u8, count: usize, table: *const u8) {
        // SAFETY: by the contract the table has four quarters, and `bytes` has `count`.
        unsafe {
            let quarters = [0, 64, 128, 192].map(|at| vld1q_u8_x4(table.add(at)));
            let entries = |mut indices: uint8x16_t| {
                let mut found = vqtbl4q_u8(quarters[0], indices);
                for &quarter in &quarters[1..] {
                    indices = vsubq_u8(indices, vdupq_n_u8(64));
                    found = vqtbx4q_u8(found, quarter, indices);
                }
                found
            };
            for at in (0..count / 16).map(|vector| bytes.add(16 * vector)) {
                vst1q_u8(at, entries(vld1q_u8(at)));
            }
            let (rest, count) = (bytes.add(count / 16 * 16), count % 16);
            few::store(entries(few::load(rest, count)), rest, count);
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn nibbles(self) -> [Self; 2] {
        // SAFETY: `Machine::new` found the instructions of the set that names this type.
        unsafe {
            [Self(vshrq_n_s32::<28>(vshlq_n_s32::<28>(self.0))), Self(vshrq_n_s32::<4>(self.0))]
        }
    }
}
