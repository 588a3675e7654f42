//! AArch64, with or without the dot product.

use core::arch::aarch64::*;
use core::arch::asm;
use core::mem::transmute;

use super::{Lanes, read_few, write_few};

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
                _ => Self::load(read_few::<16>(from, 4 * count).as_ptr()),
            }
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn store_first(self, to: *mut u8, count: usize) {
        // SAFETY: it writes at most `count` lanes, which `to` has by the contract.
        unsafe {
            match count {
                4.. => self.store(to),
                _ => write_few(transmute::<int32x4_t, [u8; 16]>(self.0), to, 4 * count),
            }
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load_codes(from: *const u8, count: usize) -> Self {
        // SAFETY: it reads at most `count` bytes, which `from` has by the contract.
        unsafe {
            let bytes: [u8; 4] = if count >= 4 { *from.cast() } else { read_few(from, count) };
            let bytes = vreinterpret_s8_u32(vdup_n_u32(u32::from_le_bytes(bytes)));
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
        let vector = |at: usize| vectors[at.min(N - 1)].0;
        // SAFETY: it writes at most `count` bytes, which `to` has by the contract.
        unsafe {
            let low = vqmovn_high_s32(vqmovn_s32(vector(0)), vector(1));
            let high = vqmovn_high_s32(vqmovn_s32(vector(2)), vector(3));
            let bytes = transmute::<int8x16_t, [u8; 16]>(vqmovn_high_s16(vqmovn_s16(low), high));
            match count >= 4 * N {
                true => to.copy_from_nonoverlapping(bytes.as_ptr(), 4 * N),
                false => write_few(bytes, to, count),
            }
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn interleave(rows: [*const u8; 4], zero: u8, to: *mut u8, count: usize) {
        for at in (0..count).step_by(16) {
            // SAFETY: only the first `count` bytes of a row are touched, and `to` has the room.
            unsafe {
                let mut x = [vdupq_n_u8(zero); 4];
                for (x, row) in x.iter_mut().zip(rows) {
                    match (row.is_null(), count - at) {
                        (true, _) => {}
                        (false, 16..) => *x = vld1q_u8(row.add(at)),
                        (false, left) => *x = vld1q_u8(read_few::<16>(row.add(at), left).as_ptr()),
                    }
                }
                vst4q_u8(to.add(4 * at), uint8x16x4_t(x[0], x[1], x[2], x[3]));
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
    fn nibbles(self) -> [Self; 2] {
        // SAFETY: `Machine::new` found the instructions of the set that names this type.
        unsafe {
            [Self(vshrq_n_s32::<28>(vshlq_n_s32::<28>(self.0))), Self(vshrq_n_s32::<4>(self.0))]
        }
    }
}
