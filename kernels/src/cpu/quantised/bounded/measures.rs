//! Sums of squares in 16 bits. They are negative, since 128 is no signed byte, and halved to fit.

use core::arch::x86_64::*;

/// Four fields of 16 bits, for runs of 2, 4 and 8 steps in a chunk and of 16 from an even one. Each
/// is at least half of the sum of squares in any lane, or else is `i16::MAX`.
pub(super) type Measures = u64;

/// Minus half of the squares of each pair of bytes, rounded away from 0.
#[target_feature(enable = "avx2")]
#[inline]
pub(super) fn half_squares(sizes: __m256i) -> __m256i {
    let zero = _mm256_setzero_si256();
    _mm256_maddubs_epi16(sizes, _mm256_sub_epi8(zero, _mm256_avg_epu8(sizes, zero)))
}

/// The size of the least lane of each kind of run.
#[target_feature(enable = "avx2")]
#[inline]
pub(super) fn greatest([twos, fours, eights, sixteens]: [__m256i; 4]) -> Measures {
    macro_rules! least {
        ($low:ident, $high:ident, $a:expr, $b:expr) => {
            _mm256_min_epi16($low($a, $b), $high($a, $b))
        };
    }
    let short = least!(_mm256_unpacklo_epi16, _mm256_unpackhi_epi16, twos, fours);
    let long = least!(_mm256_unpacklo_epi16, _mm256_unpackhi_epi16, eights, sixteens);
    let all = least!(_mm256_unpacklo_epi32, _mm256_unpackhi_epi32, short, long);
    let all = _mm_min_epi16(_mm256_castsi256_si128(all), _mm256_extracti128_si256::<1>(all));
    let all = _mm_min_epi16(all, _mm_unpackhi_epi64(all, all));
    _mm_cvtsi128_si64(_mm_subs_epi16(_mm_setzero_si128(), all)) as u64
}
