//! Products of `bf16` on Intel's tile registers, for which Rust has no stable intrinsics.

use core::arch::asm;
use core::arch::x86_64::{__m512i, _mm512_cvtne2ps_pbh, _mm512_storeu_si512};

use half::bf16;

use super::avx512::Zmm;
use crate::cpu::float::matrix::Tiles;
use crate::targets::TileConfiguration;

/// Tiles 0 to 3 hold the sums, 4 and 5 the rows, and 6 and 7 the weights.
pub struct Registers;

/// Palette 1, with eight tiles of 16 rows of 64 bytes.
static WHOLE_TILES: TileConfiguration = {
    let (bytes, rows) = (0x0040_0040_0040_0040, 0x1010_1010_1010_1010);
    TileConfiguration([1, 0, bytes, bytes, 0, 0, rows, 0])
};

/// Instructions that only read memory, if they touch it at all.
macro_rules! tiles {
    ($($arguments:tt)*) => { asm!($($arguments)*, options(nostack, readonly, preserves_flags)) };
}

impl Tiles<Zmm> for Registers {
    #[inline(always)]
    fn ready(body: impl FnOnce(&mut Self)) {
        #[target_feature(enable = "avx512f,avx512bf16")]
        fn enabled(body: impl FnOnce(&mut Registers)) {
            body(&mut Registers);
        }
        let mut current = TileConfiguration([0; _]);
        // SAFETY: only kernels of the `amx_bf16` set name this type, and `Machine::new` found its
        // instructions. Compiled code never uses the tile registers.
        unsafe {
            // Loading a configuration takes many times as long as comparing it.
            asm!("sttilecfg [{}]", in(reg) &mut current, options(nostack, preserves_flags));
            if current != WHOLE_TILES {
                tiles!("ldtilecfg [{}]", in(reg) &WHOLE_TILES);
            }
            enabled(body);
        }
    }

    #[inline(always)]
    unsafe fn store_narrow([low, high]: [Zmm; 2], to: *mut bf16) {
        // SAFETY: `to` has room for these 64 bytes by the contract, and this runs inside `ready`.
        unsafe {
            let narrow = _mm512_cvtne2ps_pbh(high.0, low.0);
            _mm512_storeu_si512(
                to.cast(),
                core::mem::transmute::<core::arch::x86_64::__m512bh, __m512i>(narrow),
            );
        }
    }

    #[inline(always)]
    fn clear(&mut self) {
        // SAFETY: only `ready` lends this value, once it has configured the tiles.
        unsafe { tiles!("tilezero tmm0", "tilezero tmm1", "tilezero tmm2", "tilezero tmm3") }
    }

    #[inline(always)]
    unsafe fn accumulate(
        &mut self,
        a: *const bf16,
        stride: isize,
        b: *const bf16,
        [lower, right]: [bool; 2],
    ) {
        // SAFETY: `ready` configured tiles of 16 rows of 64 bytes, which the contract finds in `a`
        // and `b`.
        unsafe {
            tiles!(
                "tileloadd tmm6, [{b} + {width}]",
                "tileloaddt1 tmm4, [{a} + {stride}]",
                "tdpbf16ps tmm0, tmm4, tmm6",
                a = in(reg) a, stride = in(reg) stride, b = in(reg) b, width = in(reg) 128usize
            );
            if right {
                tiles!("tileloadd tmm7, [{} + {} + 64]", "tdpbf16ps tmm1, tmm4, tmm7", in(reg) b, in(reg) 128usize);
            }
            if lower {
                let a = a.byte_offset(16 * stride);
                tiles!("tileloaddt1 tmm5, [{} + {}]", "tdpbf16ps tmm2, tmm5, tmm6", in(reg) a, in(reg) stride);
            }
            if lower && right {
                tiles!("tdpbf16ps tmm3, tmm5, tmm7");
            }
        }
    }

    #[inline(always)]
    unsafe fn finish(&mut self, to: *mut f32) {
        // SAFETY: the four tiles make a square of 32 rows of 128 bytes, for which `to` has room.
        unsafe {
            asm!(
                "tilestored [{to} + {width}], tmm0",
                "tilestored [{to} + {width} + 64], tmm1",
                "tilestored [{to} + {width} + 2048], tmm2",
                "tilestored [{to} + {width} + 2112], tmm3",
                to = in(reg) to, width = in(reg) 128usize, options(nostack, preserves_flags),
            );
        }
    }
}

/// The same kernels with their tiles in memory, so that they can be tested on other processors.
#[cfg(feature = "emulated")]
pub mod emulated {
    use half::bf16;

    use super::{Tiles, Zmm};
    use crate::cpu::isa::Vector;

    pub struct Emulated([[f32; 32]; 32]);

    impl Tiles<Zmm> for Emulated {
        #[inline(always)]
        fn ready(body: impl FnOnce(&mut Self)) {
            Zmm::outline(
                #[inline(always)]
                || body(&mut Self([[0.0; 32]; 32])),
            );
        }

        #[inline(always)]
        unsafe fn store_narrow(vectors: [Zmm; 2], to: *mut bf16) {
            // SAFETY: two vectors are 32 floats, and by the contract `to` has room for as many.
            unsafe {
                *to.cast() =
                    core::mem::transmute::<[Zmm; 2], [f32; 32]>(vectors).map(bf16::from_f32_const)
            }
        }

        fn clear(&mut self) {
            self.0 = [[0.0; 32]; 32];
        }

        unsafe fn accumulate(
            &mut self,
            a: *const bf16,
            stride: isize,
            b: *const bf16,
            more: [bool; 2],
        ) {
            let [rows, columns] = more.map(|more| if more { 32 } else { 16 });
            for (row, sums) in (0..).zip(&mut self.0[..rows]) {
                for (column, sum) in sums[..columns].iter_mut().enumerate() {
                    for at in 0..32 {
                        // SAFETY: by the contract `a` has these rows, and `b` 32 of a panel's
                        // depth.
                        let (a, b) = unsafe {
                            (
                                *a.byte_offset(row * stride).add(at),
                                *b.add(at / 2 * 64 + 2 * column + at % 2),
                            )
                        };
                        *sum += a.to_f32_const() * b.to_f32_const();
                    }
                }
            }
        }

        unsafe fn finish(&mut self, to: *mut f32) {
            // SAFETY: `to` has room for a square by the contract, and the sums are one.
            unsafe { *to.cast() = self.0 }
        }
    }
}
