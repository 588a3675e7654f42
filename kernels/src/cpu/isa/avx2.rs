//! x86-64 with AVX2 and FMA.

use core::arch::x86_64::*;

use super::Vector;

#[derive(Clone, Copy)]
pub struct Ymm(pub __m256);

/// The mask of the first `count` lanes.
///
/// # Safety
/// `count` is at most 8.
#[inline(always)]
unsafe fn first(count: usize) -> __m256i {
    static RAMP: [i32; 16] = [-1, -1, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0];
    // SAFETY: the eight elements lie in the table.
    unsafe { _mm256_loadu_si256(RAMP.as_ptr().add(8 - count).cast()) }
}

impl Vector for Ymm {
    const LANES: usize = 8;
    const TILES: &[usize] = crate::targets::sets::AVX2.tile_rows;
    const READS_STRIPS: bool = crate::targets::sets::AVX2.reads_strips;
    const UNROLL: usize = 4;

    outline!("avx2,fma,f16c");

    #[inline(always)]
    fn splat(value: f32) -> Self {
        // SAFETY: `Machine::new` found the instructions of the set that names this type.
        Self(unsafe { _mm256_set1_ps(value) })
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: it reads one vector, which `from` has by the contract, at any alignment.
        Self(unsafe { _mm256_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: it writes one vector, which `to` has by the contract, at any alignment.
        unsafe { _mm256_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        // SAFETY: it reads at most `count` lanes, which `from` has by the contract.
        unsafe { Self(_mm256_maskload_ps(from, first(count))) }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        // SAFETY: it writes at most `count` lanes, which `to` has by the contract.
        unsafe { _mm256_maskstore_ps(to, first(count), self.0) }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const half::f16) -> Self {
        // SAFETY: it reads `LANES` halves, which `from` has by the contract.
        unsafe { Self(_mm256_cvtph_ps(_mm_loadu_si128(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const half::bf16) -> Self {
        // SAFETY: it reads `LANES` halves, which `from` has by the contract.
        unsafe {
            let wide = _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()));
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(wide)))
        }
    }

    intrinsics! {
        add(a, b) = _mm256_add_ps(a, b);
        sub(a, b) = _mm256_sub_ps(a, b);
        mul(a, b) = _mm256_mul_ps(a, b);
        div(a, b) = _mm256_div_ps(a, b);
        mul_add(a, b, c) = _mm256_fmadd_ps(a, b, c);
        sqrt(a) = _mm256_sqrt_ps(a);
        at_least(a, bound) = _mm256_max_ps(bound, a);
        at_most(a, bound) = _mm256_min_ps(bound, a);
        abs(a) = _mm256_andnot_ps(_mm256_set1_ps(-0.0), a);
        if_less(a, b, c, d) = _mm256_blendv_ps(d, c, _mm256_cmp_ps::<_CMP_LT_OQ>(a, b));
        if_equal(a, b, c, d) = _mm256_blendv_ps(d, c, _mm256_cmp_ps::<_CMP_EQ_OQ>(a, b));
        high_bits_as_number(a) =
            _mm256_cvtepi32_ps(_mm256_srli_epi32::<23>(_mm256_castps_si256(a)));
        low_bits_as_exponent(a) =
            _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(a)));
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> [Self; 2] {
        // SAFETY: `Machine::new` found the instructions of the set that names this type.
        unsafe {
            let (low, high) =
                (_mm256_unpacklo_ps(self.0, other.0), _mm256_unpackhi_ps(self.0, other.0));
            [
                Self(_mm256_permute2f128_ps::<0x20>(low, high)),
                Self(_mm256_permute2f128_ps::<0x31>(low, high)),
            ]
        }
    }

    #[inline(always)]
    fn fold(mut self, merge: impl Fn(Self, Self) -> Self) -> f32 {
        // SAFETY: `Machine::new` found the instructions of the set that names this type.
        unsafe {
            self = merge(self, Self(_mm256_permute2f128_ps::<1>(self.0, self.0)));
            self = merge(self, Self(_mm256_permute_ps::<0b01_00_11_10>(self.0)));
            _mm256_cvtss_f32(merge(self, Self(_mm256_permute_ps::<0b10_11_00_01>(self.0))).0)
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
