//! AVX-512 beside a matrix unit, and its dot products of `bf16` in place of one.

use core::arch::x86_64::*;
use core::mem::transmute;

use super::depthwise::Unzip;
use super::{Lines, Operands, Sums, Unit, Vector};
use crate::cpu::isa::avx512::Zmm;
use crate::params::Tiling;

/// A unit on a processor that has AVX-512 with VNNI and BF16.
pub trait OnAvx512: Copy {}

/// Implements methods of [`Lines`] by intrinsics.
macro_rules! lines {
    ($(fn $name:ident($argument:ident: $from:ty) -> $to:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name($argument: $from) -> $to {
            // SAFETY: `Machine::new` found the instructions of the set that names this type.
            unsafe { $body }
        }
    )*};
}

#[inline(always)]
fn first(count: usize) -> u64 {
    // SAFETY: `Machine::new` found the instructions of the set that names this type.
    unsafe { _bzhi_u64(u64::MAX, count.min(64) as u32) }
}

impl<T: OnAvx512> Lines for T {
    type V = Zmm;

    outline!("avx512f,avx512bw,avx512vl,avx512vnni,avx512bf16,bmi2");

    #[inline(always)]
    unsafe fn load_bytes(from: *const u8, count: usize) -> Zmm {
        // SAFETY: it reads at most `count` bytes, which `from` has by the contract.
        unsafe { Zmm(_mm512_castsi512_ps(_mm512_maskz_loadu_epi8(first(count), from.cast()))) }
    }

    #[inline(always)]
    unsafe fn store_bytes(line: Zmm, to: *mut u8, count: usize) {
        // SAFETY: it writes at most `count` bytes, which `to` has by the contract.
        unsafe { _mm512_mask_storeu_epi8(to.cast(), first(count), _mm512_castps_si512(line.0)) }
    }

    lines! {
        fn narrow(x: [Zmm; 2]) -> Zmm {
            Zmm(transmute::<__m512bh, __m512>(_mm512_cvtne2ps_pbh(x[1].0, x[0].0)))
        }

        fn widen(line: Zmm) -> [Zmm; 2] {
            // Unpacking works within 128 bits.
            let order = _mm512_setr_epi64(0, 4, 1, 5, 2, 6, 3, 7);
            let line = _mm512_permutexvar_epi64(order, _mm512_castps_si512(line.0));
            // Were it known to be 0, the optimiser would merge each pair into one slower shuffle.
            let zero = _mm512_set1_epi32(Zmm::opaque(0) as i32);
            [
                Zmm(_mm512_castsi512_ps(_mm512_unpacklo_epi16(zero, line))),
                Zmm(_mm512_castsi512_ps(_mm512_unpackhi_epi16(zero, line))),
            ]
        }

        fn high_halves(x: [Zmm; 2]) -> Zmm {
            const ODD: [u16; 32] = {
                let (mut all, mut at) = ([0; 32], 0);
                while at < 32 {
                    all[at] = 2 * at as u16 + 1;
                    at += 1;
                }
                all
            };
            let (low, high) = (_mm512_castps_si512(x[0].0), _mm512_castps_si512(x[1].0));
            let order = transmute::<[u16; 32], __m512i>(ODD);
            Zmm(_mm512_castsi512_ps(_mm512_permutex2var_epi16(low, order, high)))
        }

        fn truncate(x: Zmm) -> Zmm {
            let bits = _mm512_and_si512(_mm512_castps_si512(x.0), _mm512_set1_epi32(-1 << 16));
            Zmm(_mm512_castsi512_ps(bits))
        }
    }
}

impl<T: OnAvx512> Unzip for T {
    lines! {
        fn unzip(line: Zmm) -> [Zmm; 2] {
            let even = _mm512_slli_epi32::<16>(_mm512_castps_si512(line.0));
            [Zmm(_mm512_castsi512_ps(even)), Self::truncate(line)]
        }
    }
}

/// The tiles lie in the first-level cache, and a few of their rows at a time in registers.
#[derive(Clone, Copy)]
pub struct Dots {
    height: usize,
    /// `[row, tile, half of the columns]`.
    sums: [[[Zmm; 2]; 2]; Tiling::HEIGHT],
}

impl OnAvx512 for Dots {}

impl Dots {
    /// # Safety
    /// The operands are whole tiles, which have `ROWS` rows from `first`.
    #[inline(always)]
    unsafe fn rows<const ROWS: usize>(&mut self, operands: &Operands, first: usize) {
        const GROUPS: usize = Tiling::SLICE / 4;
        // SAFETY: `Machine::new` found the instructions of the set that names this type. By the contract
        // each row has a pair of factors for each group, and the weights two vectors.
        unsafe {
            let place = self.sums.as_mut_ptr().add(first).cast::<[[[Zmm; 2]; 2]; ROWS]>();
            let (mut sums, mut group) = (place.read(), 0);
            while group < GROUPS {
                let left = operands.weights.add(group * Tiling::SLICE);
                let weights =
                    [Zmm::load(left.cast()), Zmm::load(left.add(Tiling::STEP / 2).cast())];
                for (row, sums) in sums.iter_mut().enumerate() {
                    for (sums, tile) in sums.iter_mut().zip(operands.rows) {
                        let row = tile.offset((first + row) as isize * operands.stride);
                        let pair = _mm512_set1_epi32(row.cast::<i32>().add(group).read_unaligned());
                        let pair = transmute::<__m512i, __m512bh>(pair);
                        for (sum, weights) in sums.iter_mut().zip(weights) {
                            let weights = transmute::<__m512, __m512bh>(weights.0);
                            sum.0 = _mm512_dpbf16_ps(sum.0, pair, weights);
                        }
                    }
                }
                group = Zmm::opaque(group as isize + 1) as usize;
            }
            place.write(sums);
        }
    }
}

impl Unit for Dots {
    #[inline(always)]
    fn new() -> Self {
        Self { height: 0, sums: [[[Zmm::splat(0.0); 2]; 2]; _] }
    }

    #[inline(always)]
    unsafe fn shape(&mut self, height: usize) {
        self.height = height;
    }

    #[inline(always)]
    unsafe fn start(&mut self, first: Option<*const u8>) {
        // SAFETY: by the contract it has two vectors of sums.
        let first = first.map(|first| unsafe { first.cast::<[Zmm; 2]>().read_unaligned() });
        self.sums = [[first.unwrap_or([Zmm::splat(0.0); 2]); 2]; _];
    }

    #[inline(always)]
    unsafe fn accumulate<const CODES: bool>(
        &mut self,
        operands: Operands,
        _: [bool; 2],
        mut between: impl FnMut(),
    ) {
        assert!(!CODES, "the catalogue gives it only floats");
        let mut first = 0;
        while first < self.height {
            // With fewer than three rows, each sum would wait for its last product.
            let count = match self.height - first {
                5 | 6 | 9 => 3,
                left => left.min(4),
            };
            // SAFETY: the rows end by the height, which the contract gives the operands.
            unsafe {
                match count {
                    4 => self.rows::<4>(&operands, first),
                    3 => self.rows::<3>(&operands, first),
                    2 => self.rows::<2>(&operands, first),
                    _ => self.rows::<1>(&operands, first),
                }
            }
            first += count;
        }
        between();
    }

    #[inline(always)]
    unsafe fn store<const TILE: usize>(&mut self, to: *mut Sums) {
        for (row, sums) in self.sums.iter().enumerate().take(self.height) {
            // SAFETY: by the contract `to` has room for the rows of a tile.
            unsafe {
                sums[TILE / 2][TILE % 2].store(to.add(row).cast::<Zmm>().add(TILE % 2).cast())
            }
        }
    }
}
