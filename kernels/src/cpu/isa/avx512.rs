//! x86-64 with AVX-512F.

use core::arch::x86_64::*;

use super::Vector;

#[derive(Clone, Copy)]
pub struct Zmm(pub __m512);

/// The mask of the first `count` lanes.
#[inline(always)]
fn first(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

impl Vector for Zmm {
    const LANES: usize = 16;
    const TILES: &[usize] = crate::targets::sets::AVX512.tile_rows;

    outline!("avx512f");

    #[inline(always)]
    fn splat(value: f32) -> Self {
        // SAFETY: `Machine::new` found the instructions of the set that names this type.
        Self(unsafe { _mm512_set1_ps(value) })
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: it reads one vector, which `from` has by the contract, at any alignment.
        Self(unsafe { _mm512_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: it writes one vector, which `to` has by the contract, at any alignment.
        unsafe { _mm512_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        // SAFETY: it reads at most `count` lanes, which `from` has by the contract.
        unsafe { Self(_mm512_maskz_loadu_ps(first(count), from)) }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        // SAFETY: it writes at most `count` lanes, which `to` has by the contract.
        unsafe { _mm512_mask_storeu_ps(to, first(count), self.0) }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const half::f16) -> Self {
        // SAFETY: it reads `LANES` halves, which `from` has by the contract.
        unsafe { Self(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const half::bf16) -> Self {
        // SAFETY: it reads `LANES` halves, which `from` has by the contract.
        unsafe {
            let wide = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()));
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(wide)))
        }
    }

    intrinsics! {
        add(a, b) = _mm512_add_ps(a, b);
        sub(a, b) = _mm512_sub_ps(a, b);
        mul(a, b) = _mm512_mul_ps(a, b);
        div(a, b) = _mm512_div_ps(a, b);
        mul_add(a, b, c) = _mm512_fmadd_ps(a, b, c);
        sqrt(a) = _mm512_sqrt_ps(a);
        at_least(a, bound) = _mm512_max_ps(bound, a);
        at_most(a, bound) = _mm512_min_ps(bound, a);
        abs(a) = _mm512_abs_ps(a);
        if_less(a, b, c, d) = _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b), d, c);
        if_equal(a, b, c, d) = _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(a, b), d, c);
        high_bits_as_number(a) =
            _mm512_cvtepi32_ps(_mm512_srli_epi32::<23>(_mm512_castps_si512(a)));
        low_bits_as_exponent(a) =
            _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(a)));
    }

    /// Scaling by an infinite power gives 0 or infinity, although the remainder is then NaN.
    #[inline(always)]
    fn capped_power(self) -> Self {
        self
    }

    #[inline(always)]
    fn split_power(self) -> [Self; 2] {
        // SAFETY: `Machine::new` found the instructions of the set that names this type.
        let whole = Self(unsafe { _mm512_roundscale_ps::<_MM_FROUND_NO_EXC>(self.0) });
        [self.sub(whole), whole]
    }

    intrinsics! {
        times_power(a, whole) = _mm512_scalef_ps(a, whole);
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> [Self; 2] {
        // SAFETY: `Machine::new` found the instructions of the set that names this type.
        unsafe {
            let first = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let second = _mm512_add_epi32(first, _mm512_set1_epi32(8));
            [
                Self(_mm512_permutex2var_ps(self.0, first, other.0)),
                Self(_mm512_permutex2var_ps(self.0, second, other.0)),
            ]
        }
    }

    #[inline(always)]
    fn fold(mut self, merge: impl Fn(Self, Self) -> Self) -> f32 {
        // SAFETY: `Machine::new` found the instructions of the set that names this type.
        unsafe {
            self = merge(self, Self(_mm512_shuffle_f32x4::<0b01_00_11_10>(self.0, self.0)));
            self = merge(self, Self(_mm512_shuffle_f32x4::<0b10_11_00_01>(self.0, self.0)));
            self = merge(self, Self(_mm512_permute_ps::<0b01_00_11_10>(self.0)));
            _mm512_cvtss_f32(merge(self, Self(_mm512_permute_ps::<0b10_11_00_01>(self.0))).0)
        }
    }

    #[inline(always)]
    fn opaque(number: isize) -> isize {
        super::x86::opaque(number)
    }

    #[inline(always)]
    fn prefetch(line: *const f32) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(line.cast()) }
    }

    #[inline(always)]
    fn prefetch_to_write(line: *const f32) {
        super::x86::prefetch_to_write(line);
    }

    #[inline(always)]
    fn prefetch_near(line: *const f32) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line.cast()) }
    }
}
