//! Intel's tile registers, for which Rust has no stable intrinsics.

use core::arch::asm;

use crate::cpu::quantised::matrix::{Shape, Tiles};

/// Tiles 0 to 3 hold the sums, 4 and 5 the rows, and 6 and 7 the weights.
pub struct Registers {
    width: usize,
}

#[repr(C, align(64))]
struct Configuration {
    palette: u8,
    reserved: [u8; 15],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

impl Tiles for Registers {
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn new(Shape { rows, depth, width }: Shape) -> Self {
        let mut tiles =
            Configuration { palette: 1, reserved: [0; _], row_bytes: [0; _], rows: [0; _] };
        tiles.row_bytes[..8].fill(64);
        tiles.row_bytes[4..6].fill(depth as u16);
        tiles.rows[..6].fill(rows as u8);
        tiles.rows[6..8].fill((depth / 4) as u8);
        let mut current = core::mem::MaybeUninit::<Configuration>::uninit();
        // SAFETY: by the contract the processor has AMX and accepts this shape. `sttilecfg` fills
        // `current`, and compiled code never uses the tile registers.
        unsafe {
            // Loading a configuration takes many times as long as comparing it.
            asm!("sttilecfg [{}]", in(reg) current.as_mut_ptr(), options(nostack, preserves_flags));
            if *current.as_ptr().cast::<[u64; 8]>() != *(&raw const tiles).cast::<[u64; 8]>() {
                asm!("ldtilecfg [{}]", in(reg) &tiles, options(nostack, readonly, preserves_flags));
            }
        }
        Self { width }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn start(&mut self, sums: *const u8) {
        // SAFETY: with a stride of 0 the tiles read only the 32 sums that the contract gives.
        unsafe {
            asm!(
                "tileloadd tmm0, [{sums} + {stride}]",
                "tileloadd tmm1, [{sums} + {stride} + 64]",
                "tileloadd tmm2, [{sums} + {stride}]",
                "tileloadd tmm3, [{sums} + {stride} + 64]",
                sums = in(reg) sums, stride = in(reg) 0usize,
                options(nostack, readonly, preserves_flags),
            );
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn accumulate(
        &mut self,
        [upper, lower]: [*const u8; 2],
        stride: isize,
        weights: *const u8,
    ) {
        // SAFETY: `new` configured the tiles for the rows and the depth that the contract gives.
        unsafe {
            asm!(
                "tileloadd tmm6, [{weights} + {width}]",
                "tileloaddt1 tmm4, [{upper} + {stride}]",
                "tdpbusd tmm0, tmm4, tmm6",
                "tileloadd tmm7, [{weights} + {width} + 64]",
                "tdpbusd tmm1, tmm4, tmm7",
                "tileloaddt1 tmm5, [{lower} + {stride}]",
                "tdpbusd tmm2, tmm5, tmm6",
                "tdpbusd tmm3, tmm5, tmm7",
                upper = in(reg) upper, lower = in(reg) lower, stride = in(reg) stride,
                weights = in(reg) weights, width = in(reg) self.width,
                options(nostack, readonly, preserves_flags),
            );
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn finish(&mut self, [upper, lower]: [*mut u8; 2]) {
        // SAFETY: `new` configured the tiles for the rows of 32 sums that each address has room
        // for.
        unsafe {
            asm!(
                "tilestored [{upper} + {width}], tmm0",
                "tilestored [{upper} + {width} + 64], tmm1",
                "tilestored [{lower} + {width}], tmm2",
                "tilestored [{lower} + {width} + 64], tmm3",
                upper = in(reg) upper, lower = in(reg) lower, width = in(reg) self.width,
                options(nostack, preserves_flags),
            );
        }
    }
}

/// The AMX kernel with its tiles in memory, so that it can be tested on other processors.
#[cfg(feature = "emulated")]
pub mod emulated {
    use super::super::vnni::Zmm;
    use crate::cpu::quantised::Lanes;
    use crate::cpu::quantised::matrix::{Shape, Tiles};

    pub struct Emulated {
        shape: Shape,
        sums: [[[Zmm; 2]; 16]; 2],
    }

    impl Tiles for Emulated {
        #[cfg_attr(not(unoptimised), inline(always))]
        unsafe fn new(shape: Shape) -> Self {
            assert!(
                (1..=16).contains(&shape.rows)
                    && shape.depth <= 64
                    && shape.depth.is_multiple_of(4)
            );
            Self { shape, sums: [[[Zmm::splat(0); 2]; 16]; 2] }
        }

        #[cfg_attr(not(unoptimised), inline(always))]
        unsafe fn start(&mut self, sums: *const u8) {
            // SAFETY: two vectors are the 32 sums that the contract gives.
            self.sums = [[unsafe { sums.cast::<[Zmm; 2]>().read_unaligned() }; 16]; 2];
        }

        #[cfg_attr(not(unoptimised), inline(always))]
        unsafe fn accumulate(&mut self, tiles: [*const u8; 2], stride: isize, weights: *const u8) {
            for (sums, tile) in self.sums.iter_mut().zip(tiles) {
                for (row, sums) in sums[..self.shape.rows].iter_mut().enumerate() {
                    for at in 0..self.shape.depth / 2 {
                        // SAFETY: the row and the group are within the shape, as the contract's
                        // tiles are.
                        unsafe {
                            let codes =
                                tile.offset(row as isize * stride).cast::<i32>().add(at / 2);
                            let weights =
                                Zmm::load(weights.add(at / 2 * self.shape.width + at % 2 * 64));
                            sums[at % 2] =
                                sums[at % 2].dot(Zmm::splat(codes.read_unaligned()), weights);
                        }
                    }
                }
            }
        }

        #[cfg_attr(not(unoptimised), inline(always))]
        unsafe fn finish(&mut self, to: [*mut u8; 2]) {
            for (sums, to) in self.sums.iter().zip(to) {
                for (row, &sums) in sums[..self.shape.rows].iter().enumerate() {
                    // SAFETY: by the contract `to` has room for 32 sums in each row of the shape.
                    unsafe {
                        to.add(row * self.shape.width).cast::<[Zmm; 2]>().write_unaligned(sums)
                    }
                }
            }
        }
    }
}
