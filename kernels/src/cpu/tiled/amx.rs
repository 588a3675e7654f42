//! Intel's tile registers, for which Rust has no stable intrinsics.

use core::arch::asm;

use super::avx512::OnAvx512;
use super::{Operands, Sums, Unit};
use crate::targets::TileConfiguration;

/// Tiles 0 to 3 hold the sums, 4 and 5 the rows, and 6 and 7 the weights.
#[derive(Clone, Copy)]
pub struct Amx {
    height: usize,
}

impl OnAvx512 for Amx {}

/// Instructions that only read memory, if they touch it at all.
macro_rules! tiles {
    ($($arguments:tt)*) => { asm!($($arguments)*, options(nostack, readonly, preserves_flags)) };
}

impl Unit for Amx {
    #[inline(always)]
    fn new() -> Self {
        Self { height: 0 }
    }

    #[inline(always)]
    unsafe fn shape(&mut self, height: usize) {
        if core::mem::replace(&mut self.height, height) == height {
            return;
        }
        let (bytes, rows) =
            (0x0040_0040_0040_0040, 0x1010 << 48 | (0x0101_0101_0101 * height as u64));
        let (wanted, mut current) =
            (TileConfiguration([1, 0, bytes, bytes, 0, 0, rows, 0]), TileConfiguration([0; _]));
        // SAFETY: `Machine::new` found AMX, which accepts this shape by the contract. Compiled code
        // never uses the tile registers.
        unsafe {
            // Loading a configuration takes many times as long as comparing it.
            asm!("sttilecfg [{}]", in(reg) &mut current, options(nostack, preserves_flags));
            if current != wanted {
                tiles!("ldtilecfg [{}]", in(reg) &wanted);
            }
        }
    }

    #[inline(always)]
    unsafe fn start(&mut self, first: Option<*const u8>) {
        // SAFETY: with a stride of 0 the tiles read only the 32 sums that the contract gives.
        unsafe {
            match first {
                None => tiles!("tilezero tmm0", "tilezero tmm1", "tilezero tmm2", "tilezero tmm3"),
                Some(first) => tiles!(
                    "tileloadd tmm0, [{first} + {stride}]",
                    "tileloadd tmm1, [{first} + {stride} + 64]",
                    "tileloadd tmm2, [{first} + {stride}]",
                    "tileloadd tmm3, [{first} + {stride} + 64]",
                    first = in(reg) first, stride = in(reg) 0usize
                ),
            }
        }
    }

    #[inline(always)]
    unsafe fn accumulate<const CODES: bool>(
        &mut self,
        operands: Operands,
        is_new: [bool; 2],
        mut between: impl FnMut(),
    ) {
        let Operands { rows, stride, weights, near } = operands;
        macro_rules! load {
            ($tile:literal, $side:literal, $from:expr, $stride:expr) => {
                match (is_new[$side], near[$side]) {
                    (false, _) => {}
                    (true, true) => tiles!(concat!("tileloadd ", $tile, ", [{} + {}]"), in(reg) $from, in(reg) $stride),
                    (true, false) => tiles!(concat!("tileloaddt1 ", $tile, ", [{} + {}]"), in(reg) $from, in(reg) $stride),
                }
            };
        }
        macro_rules! multiply {
            ($tiles:literal) => {
                match CODES {
                    true => tiles!(concat!("tdpbusd ", $tiles)),
                    false => tiles!(concat!("tdpbf16ps ", $tiles)),
                }
                between();
            };
        }
        // SAFETY: `shape` configured the tiles, which the contract finds in the operands.
        unsafe {
            load!("tmm6", 1, weights, 64usize);
            load!("tmm4", 0, rows[0], stride);
            multiply!("tmm0, tmm4, tmm6");
            if !is_new[0] {
                multiply!("tmm2, tmm5, tmm6");
            }
            load!("tmm7", 1, weights.add(1024), 64usize);
            multiply!("tmm1, tmm4, tmm7");
            load!("tmm5", 0, rows[1], stride);
            if is_new[0] {
                multiply!("tmm2, tmm5, tmm6");
            }
            multiply!("tmm3, tmm5, tmm7");
        }
    }

    #[inline(always)]
    unsafe fn store<const TILE: usize>(&mut self, to: *mut Sums) {
        // SAFETY: by the contract `to` has room for a tile's rows of 32 sums.
        unsafe {
            asm!(
                "tilestored [{to} + {width} + {column}], tmm{tile}",
                to = in(reg) to, width = in(reg) size_of::<Sums>(),
                column = const TILE % 2 * 64, tile = const TILE,
                options(nostack, preserves_flags),
            );
        }
    }
}
