//! x86-64 with AVX2, whose byte products can saturate, so that codes are multiplied in 16 bits
//! unless it has AVX-VNNI too.

use core::arch::asm;
use core::arch::x86_64::*;
use core::mem::transmute;

use super::{Lanes, read_few, write_few};

#[derive(Clone, Copy)]
pub struct Ymm<const VNNI: bool = false>(pub __m256i);

/// Keeps the optimiser from regrouping sums or hoisting loads, which would spill registers.
#[target_feature(enable = "avx2")]
#[inline]
pub fn pinned(mut words: __m256i) -> __m256i {
    // SAFETY: it is a comment.
    unsafe { asm!("/* {} */", inout(ymm_reg) words, options(nostack, preserves_flags)) };
    words
}

macro_rules! floats {
    ($function:path: $($argument:ident),*) => {
        _mm256_castps_si256($function($(_mm256_castsi256_ps($argument)),*))
    };
}

impl<const VNNI: bool> Lanes for Ymm<VNNI> {
    const LANES: usize = 8;
    const GROUP: usize = if VNNI { 4 } else { 2 };
    type Code = u8;

    #[inline(always)]
    fn outline<R>(body: impl FnOnce() -> R) -> R {
        mod plain {
            outline!(pub "avx2,fma");
        }
        mod with_vnni {
            outline!(pub "avx2,fma,avxvnni");
        }
        if const { VNNI } { with_vnni::outline(body) } else { plain::outline(body) }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn splat(bits: i32) -> Self {
        // SAFETY: `Machine::new` found the instructions of the set that names this type.
        Self(unsafe { _mm256_set1_epi32(bits) })
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: it reads one vector, which `from` has by the contract, at any alignment.
        Self(unsafe { _mm256_loadu_si256(from.cast()) })
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: it writes one vector, which `to` has by the contract, at any alignment.
        unsafe { _mm256_storeu_si256(to.cast(), self.0) }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load_first(from: *const u8, count: usize) -> Self {
        // SAFETY: it reads at most `count` lanes, which `from` has by the contract.
        unsafe {
            match count {
                8.. => Self::load(from),
                _ => Self::load(read_few::<32>(from, 4 * count).as_ptr()),
            }
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn store_first(self, to: *mut u8, count: usize) {
        // SAFETY: it writes at most `count` lanes, which `to` has by the contract.
        unsafe {
            match count {
                8.. => self.store(to),
                _ => write_few(transmute::<__m256i, [u8; 32]>(self.0), to, 4 * count),
            }
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load_codes(from: *const u8, count: usize) -> Self {
        // SAFETY: it reads at most `count` bytes, which `from` has by the contract.
        unsafe {
            let bytes = if count >= 8 { *from.cast() } else { read_few(from, count) };
            Self(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(i64::from_le_bytes(bytes))))
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load_signed(from: *const u8) -> Self {
        // SAFETY: it reads a byte for each lane, which `from` has by the contract.
        Self(unsafe { _mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast())) })
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load_weights(from: *const u8) -> Self {
        // SAFETY: it reads a group of bytes for each lane, which `from` has by the contract.
        unsafe {
            if VNNI {
                Self::load(from)
            } else {
                Self(_mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast())))
            }
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn store_codes<const N: usize>(vectors: [Self; N], to: *mut u8, count: usize) {
        let vector = |at: usize| vectors[at.min(N - 1)].0;
        // SAFETY: it writes at most `count` bytes, which `to` has by the contract.
        unsafe {
            let low = _mm256_packs_epi32(vector(0), vector(1));
            let high = if N > 2 { _mm256_packs_epi32(vector(2), vector(3)) } else { low };
            let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
            let codes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(low, high), order);
            let bytes = transmute::<__m256i, [u8; 32]>(codes);
            match count >= 8 * N {
                true => to.copy_from_nonoverlapping(bytes.as_ptr(), 8 * N),
                false => write_few(bytes, to, count),
            }
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn interleave(rows: [*const u8; 4], zero: u8, to: *mut u8, count: usize) {
        for at in (0..count).step_by(16) {
            // SAFETY: only the first `count` bytes of a row are touched, and `to` has the room.
            unsafe {
                let mut x = [_mm_set1_epi8(zero as i8); 4];
                for (x, row) in x[..Self::GROUP].iter_mut().zip(rows) {
                    match (row.is_null(), count - at) {
                        (true, _) => {}
                        (false, 16..) => *x = _mm_loadu_si128(row.add(at).cast()),
                        (false, left) => {
                            *x = transmute::<[u8; 16], __m128i>(read_few(row.add(at), left))
                        }
                    }
                }
                let lower = [_mm_unpacklo_epi8(x[0], x[1]), _mm_unpacklo_epi8(x[2], x[3])];
                let upper = [_mm_unpackhi_epi8(x[0], x[1]), _mm_unpackhi_epi8(x[2], x[3])];
                for (half, [a, b]) in [lower, upper].into_iter().enumerate() {
                    let lanes = match VNNI {
                        true => {
                            _mm256_setr_m128i(_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b))
                        }
                        false => _mm256_cvtepu8_epi16(a),
                    };
                    Self(lanes).store(to.add(4 * at + 32 * half));
                }
            }
        }
    }

    intrinsics! {
        dot(sums, codes, weights) = match VNNI {
            true => _mm256_dpbusd_avx_epi32(sums, codes, weights),
            false => _mm256_add_epi32(sums, _mm256_madd_epi16(codes, weights)),
        };
        add(a, b) = _mm256_add_epi32(a, b);
        sub(a, b) = _mm256_sub_epi32(a, b);
        and(a, b) = _mm256_and_si256(a, b);
        min(a, b) = _mm256_min_epi32(a, b);
        max(a, b) = _mm256_max_epi32(a, b);
        shift_left(a, counts) = _mm256_sllv_epi32(a, counts);
        shift_right(a, counts) = _mm256_srav_epi32(a, counts);
        low_product(a, b) = _mm256_mullo_epi32(a, b);
        high_product(a, b, c) = {
            let even = _mm256_srli_epi64::<32>(_mm256_slli_epi64::<32>(c));
            let even = _mm256_add_epi64(_mm256_mul_epi32(a, b), even);
            let odd = _mm256_mul_epi32(_mm256_srli_epi64::<32>(a), _mm256_srli_epi64::<32>(b));
            let odd = _mm256_add_epi64(odd, _mm256_srli_epi64::<32>(c));
            _mm256_blend_epi32::<0xaa>(_mm256_srli_epi64::<31>(even), _mm256_slli_epi64::<1>(odd))
        };
        to_floats(a) = _mm256_castps_si256(_mm256_cvtepi32_ps(a));
        to_integers(a) = _mm256_cvtps_epi32(_mm256_castsi256_ps(a));
        round(a) = floats!(_mm256_round_ps::<8>: a);
        mul(a, b) = floats!(_mm256_mul_ps: a, b);
        mul_add(a, b, c) = floats!(_mm256_fmadd_ps: a, b, c);
        at_least(a, bound) = floats!(_mm256_max_ps: bound, a);
        at_most(a, bound) = floats!(_mm256_min_ps: bound, a);
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn nibbles(self) -> [Self; 2] {
        // SAFETY: `Machine::new` found the instructions of the set that names this type.
        unsafe {
            let low = _mm256_srai_epi32::<28>(_mm256_slli_epi32::<28>(self.0));
            [Self(low), Self(_mm256_srai_epi32::<4>(self.0))]
        }
    }

    /// Each sixteen entries are one shuffle, which gives 0 for a negative index. A byte meets the
    /// rows of its half up to its own, so each row is stored as its change from the one before.
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn look_up(bytes: *mut u8, count: usize, table: *const u8) {
        // SAFETY: by the contract the table has sixteen rows, and `bytes` has `count`.
        unsafe {
            let row = |at: usize| table.add(16 * at).cast::<__m128i>();
            let mut changes = [_mm256_setzero_si256(); 16];
            for (at, change) in changes.iter_mut().enumerate() {
                let before =
                    if at % 8 == 0 { _mm_setzero_si128() } else { _mm_loadu_si128(row(at - 1)) };
                *change =
                    _mm256_broadcastsi128_si256(_mm_xor_si128(_mm_loadu_si128(row(at)), before));
            }
            for at in 0..count / 32 {
                let codes = Self::load(bytes.add(32 * at)).0;
                let mut index = _mm256_and_si256(codes, _mm256_set1_epi8(127));
                let mut halves = [_mm256_setzero_si256(); 2];
                for row in 0..8 {
                    for (half, found) in halves.iter_mut().enumerate() {
                        let change = _mm256_shuffle_epi8(changes[8 * half + row], index);
                        *found = _mm256_xor_si256(*found, change);
                    }
                    index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
                }
                Self(_mm256_blendv_epi8(halves[0], halves[1], codes)).store(bytes.add(32 * at));
            }
            for at in count / 32 * 32..count {
                *bytes.add(at) = *table.add(usize::from(*bytes.add(at)));
            }
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn prefetch(line: *const u8) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(line.cast()) }
    }
}
