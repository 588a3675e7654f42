//! x86-64 with AVX-512's byte instructions and VNNI.

use core::arch::x86_64::*;

use super::Lanes;

#[derive(Clone, Copy)]
pub struct Zmm(__m512i);

/// The mask of the first `count` of 64 elements, or of fewer.
#[cfg_attr(not(unoptimised), inline(always))]
fn first(count: usize) -> u64 {
    // SAFETY: `Machine::new` found the instructions of the set that names this type.
    unsafe { _bzhi_u64(u64::MAX, count.min(64) as u32) }
}

/// Transposes a square of four by four lanes. Packing and unpacking work within 128 bits, and this
/// puts what they give or take in order.
#[cfg_attr(not(unoptimised), inline(always))]
fn transposed(x: __m512i) -> __m512i {
    // SAFETY: `Machine::new` found the instructions of the set that names this type.
    unsafe {
        let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
        _mm512_permutexvar_epi32(order, x)
    }
}

macro_rules! floats {
    ($function:path: $($argument:ident),*) => {
        _mm512_castps_si512($function($(_mm512_castsi512_ps($argument)),*))
    };
}

impl Lanes for Zmm {
    const LANES: usize = 16;
    const GROUP: usize = 4;
    type Code = u8;

    outline!("avx512f,avx512bw,avx512vl,avx512vnni,bmi2");

    #[cfg_attr(not(unoptimised), inline(always))]
    fn splat(bits: i32) -> Self {
        // SAFETY: `Machine::new` found the instructions of the set that names this type.
        Self(unsafe { _mm512_set1_epi32(bits) })
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: it reads one vector, which `from` has by the contract, at any alignment.
        Self(unsafe { _mm512_loadu_si512(from.cast()) })
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: it writes one vector, which `to` has by the contract, at any alignment.
        unsafe { _mm512_storeu_si512(to.cast(), self.0) }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load_first(from: *const u8, count: usize) -> Self {
        // SAFETY: it reads at most `count` lanes, which `from` has by the contract.
        Self(unsafe { _mm512_maskz_loadu_epi32(first(count) as u16, from.cast()) })
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn store_first(self, to: *mut u8, count: usize) {
        // SAFETY: it writes at most `count` lanes, which `to` has by the contract.
        unsafe { _mm512_mask_storeu_epi32(to.cast(), first(count) as u16, self.0) }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load_codes(from: *const u8, count: usize) -> Self {
        // SAFETY: it reads at most `count` bytes, which `from` has by the contract.
        Self(unsafe {
            _mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first(count) as u16, from.cast()))
        })
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load_signed(from: *const u8) -> Self {
        // SAFETY: it reads a byte for each lane, which `from` has by the contract.
        Self(unsafe { _mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast())) })
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn store_codes<const N: usize>(vectors: [Self; N], to: *mut u8, count: usize) {
        let (mask, vector) = (first(count.min(16 * N)), |at: usize| vectors[at.min(N - 1)].0);
        // SAFETY: it writes at most `count` bytes, which `to` has by the contract.
        unsafe {
            let low = _mm512_packs_epi32(vector(0), vector(1));
            let high = if N > 2 { _mm512_packs_epi32(vector(2), vector(3)) } else { low };
            let codes = transposed(_mm512_packus_epi16(low, high));
            match N {
                1 => _mm_mask_storeu_epi8(to.cast(), mask as u16, _mm512_castsi512_si128(codes)),
                2 => _mm256_mask_storeu_epi8(to.cast(), mask as u32, _mm512_castsi512_si256(codes)),
                _ => _mm512_mask_storeu_epi8(to.cast(), mask, codes),
            }
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn interleave(rows: [*const u8; 4], zero: u8, to: *mut u8, count: usize) {
        for at in (0..count).step_by(64) {
            // SAFETY: only the first `count` bytes of a row are touched, and `to` has the room.
            unsafe {
                let mut x = [_mm512_set1_epi8(zero as i8); 4];
                for (x, row) in x.iter_mut().zip(rows) {
                    if !row.is_null() {
                        *x = transposed(_mm512_maskz_loadu_epi8(
                            first(count - at),
                            row.add(at).cast(),
                        ));
                    }
                }
                let lows = [_mm512_unpacklo_epi8(x[0], x[1]), _mm512_unpacklo_epi8(x[2], x[3])];
                let highs = [_mm512_unpackhi_epi8(x[0], x[1]), _mm512_unpackhi_epi8(x[2], x[3])];
                for (half, [a, b]) in [lows, highs].into_iter().enumerate() {
                    Self(_mm512_unpacklo_epi16(a, b)).store(to.add(4 * at + 128 * half));
                    Self(_mm512_unpackhi_epi16(a, b)).store(to.add(4 * at + 128 * half + 64));
                }
            }
        }
    }

    intrinsics! {
        dot(sums, codes, weights) = _mm512_dpbusd_epi32(sums, codes, weights);
        add(a, b) = _mm512_add_epi32(a, b);
        sub(a, b) = _mm512_sub_epi32(a, b);
        and(a, b) = _mm512_and_si512(a, b);
        min(a, b) = _mm512_min_epi32(a, b);
        max(a, b) = _mm512_max_epi32(a, b);
        shift_left(a, counts) = _mm512_sllv_epi32(a, counts);
        shift_right(a, counts) = _mm512_srav_epi32(a, counts);
        low_product(a, b) = _mm512_mullo_epi32(a, b);
        high_product(a, b, c) = {
            let even = _mm512_srli_epi64::<32>(_mm512_slli_epi64::<32>(c));
            let even = _mm512_add_epi64(_mm512_mul_epi32(a, b), even);
            let odd = _mm512_mul_epi32(_mm512_srli_epi64::<32>(a), _mm512_srli_epi64::<32>(b));
            let odd = _mm512_add_epi64(odd, _mm512_srli_epi64::<32>(c));
            _mm512_mask_blend_epi32(0xaaaa, _mm512_srli_epi64::<31>(even), _mm512_slli_epi64::<1>(odd))
        };
        to_floats(a) = _mm512_castps_si512(_mm512_cvtepi32_ps(a));
        to_integers(a) = _mm512_cvtps_epi32(_mm512_castsi512_ps(a));
        round(a) = floats!(_mm512_roundscale_ps::<8>: a);
        mul(a, b) = floats!(_mm512_mul_ps: a, b);
        mul_add(a, b, c) = floats!(_mm512_fmadd_ps: a, b, c);
        at_least(a, bound) = floats!(_mm512_max_ps: bound, a);
        at_most(a, bound) = floats!(_mm512_min_ps: bound, a);
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn nibbles(self) -> [Self; 2] {
        // SAFETY: `Machine::new` found the instructions of the set that names this type.
        unsafe {
            let low = _mm512_srai_epi32::<28>(_mm512_slli_epi32::<28>(self.0));
            [Self(low), Self(_mm512_srai_epi32::<4>(self.0))]
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn look_up(bytes: *mut u8, count: usize, table: *const u8) {
        /// The entry for the low byte of each word, with another byte above it.
        #[cfg_attr(not(unoptimised), inline(always))]
        fn entries(table: &[__m512i; 4], x: __m512i) -> __m512i {
            // SAFETY: `Machine::new` found the instructions of the set that names this type.
            unsafe {
                let word = _mm512_srli_epi16::<1>(x);
                let pair = _mm512_mask_blend_epi16(
                    _mm512_test_epi16_mask(x, _mm512_set1_epi16(128)),
                    _mm512_permutex2var_epi16(table[0], word, table[1]),
                    _mm512_permutex2var_epi16(table[2], word, table[3]),
                );
                _mm512_mask_srli_epi16::<8>(
                    pair,
                    _mm512_test_epi16_mask(x, _mm512_set1_epi16(1)),
                    pair,
                )
            }
        }
        // SAFETY: masks end it at the `count` that `bytes` has, and four vectors are the table.
        unsafe {
            let table = table.cast::<[__m512i; 4]>().read_unaligned();
            for at in (0..count).step_by(64) {
                let x = _mm512_maskz_loadu_epi8(first(count - at), bytes.add(at).cast());
                let odd = _mm512_slli_epi16::<8>(entries(&table, _mm512_srli_epi16::<8>(x)));
                let both = _mm512_mask_blend_epi8(0xaaaa_aaaa_aaaa_aaaa, entries(&table, x), odd);
                _mm512_mask_storeu_epi8(bytes.add(at).cast(), first(count - at), both);
            }
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn prefetch(line: *const u8) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(line.cast()) }
    }
}
