//! AArch64 with NEON.

use core::arch::aarch64::*;
use core::arch::asm;

use super::by_lane::by_lane;
use super::{Vector, add_broadcast_products, few};

#[derive(Clone, Copy)]
pub struct Quad(pub float32x4_t);

impl Vector for Quad {
    const LANES: usize = 4;
    /// Each row takes a register besides its sums, so three vectors leave room for seven.
    const TILES: &[usize] = &[8, 8, 7, 6];
    const UNROLL: usize = 4;

    #[inline(never)]
    fn outline<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        // SAFETY: `Machine::new` found the instructions of the set that names this type.
        Self(unsafe { vdupq_n_f32(value) })
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: it reads one vector, which `from` has by the contract, at any alignment.
        Self(unsafe { vld1q_f32(from) })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: it writes one vector, which `to` has by the contract, at any alignment.
        unsafe { vst1q_f32(to, self.0) }
    }

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        // SAFETY: it reads at most `count` lanes, which `from` has by the contract.
        unsafe { Self(vreinterpretq_f32_u8(few::load(from.cast(), 4 * count))) }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        // SAFETY: it writes at most `count` lanes, which `to` has by the contract.
        unsafe { few::store(vreinterpretq_u8_f32(self.0), to.cast(), 4 * count) }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const half::f16) -> Self {
        // SAFETY: it reads `LANES` halves, which `from` has by the contract.
        unsafe {
            let (narrow, wide) = (vld1_u16(from.cast()), &mut vdupq_n_f32(0.0));
            asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) *wide, in(vreg) narrow, options(pure, nomem, nostack));
            Self(*wide)
        }
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const half::bf16) -> Self {
        // SAFETY: it reads `LANES` halves, which `from` has by the contract.
        unsafe { Self(vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from.cast())))) }
    }

    intrinsics! {
        add(a, b) = vaddq_f32(a, b);
        sub(a, b) = vsubq_f32(a, b);
        mul(a, b) = vmulq_f32(a, b);
        div(a, b) = vdivq_f32(a, b);
        mul_add(a, b, c) = vfmaq_f32(c, a, b);
        sqrt(a) = vsqrtq_f32(a);
        abs(a) = vabsq_f32(a);
        at_least(a, bound) = vmaxq_f32(a, bound);
        at_most(a, bound) = vminq_f32(a, bound);
        if_less(a, b, c, d) = vbslq_f32(vcltq_f32(a, b), c, d);
        if_equal(a, b, c, d) = vbslq_f32(vceqq_f32(a, b), c, d);
        high_bits_as_number(a) =
            vcvtq_f32_u32(vshrq_n_u32::<23>(vreinterpretq_u32_f32(a)));
        low_bits_as_exponent(a) = vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(a)));
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> [Self; 2] {
        // SAFETY: `Machine::new` found the instructions of the set that names this type.
        unsafe { [Self(vzip1q_f32(self.0, other.0)), Self(vzip2q_f32(self.0, other.0))] }
    }

    #[inline(always)]
    fn fold(mut self, merge: impl Fn(Self, Self) -> Self) -> f32 {
        // SAFETY: `Machine::new` found the instructions of the set that names this type.
        unsafe {
            self = merge(self, Self(vextq_f32::<2>(self.0, self.0)));
            vgetq_lane_f32::<0>(merge(self, Self(vrev64q_f32(self.0))).0)
        }
    }

    #[inline(always)]
    unsafe fn add_products<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[Self; VECTORS]; ROWS],
        (rows, at): (&[*const f32; ROWS], isize),
        (b, stride): (*const f32, usize),
        turns: usize,
    ) {
        // SAFETY: by the contract each row has `turns` elements from `at`, and `b` their weights.
        unsafe {
            if turns != Self::LANES {
                return add_broadcast_products(sums, (rows, at), (b, stride), turns);
            }
            by_lane!(
                "fmla {:v}.4s, {:v}.4s, {:v}.s[{}]",
                Self::load,
                sums,
                |row| rows[row].wrapping_offset(at),
                b
            );
        }
    }

    #[inline(always)]
    fn opaque(mut number: isize) -> isize {
        // SAFETY: it has no instructions.
        unsafe { asm!("// {}", inout(reg) number, options(pure, nomem, nostack, preserves_flags)) };
        number
    }

    #[inline(always)]
    fn prefetch(line: *const f32) {
        // SAFETY: a prefetch never faults.
        unsafe {
            asm!("prfm pldl2keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags))
        }
    }

    #[inline(always)]
    fn prefetch_near(line: *const f32) {
        // SAFETY: a prefetch never faults.
        unsafe {
            asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags))
        }
    }
}
