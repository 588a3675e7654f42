//! NEON's products of 16-bit factors in place of a matrix unit: `bfmmla` on `bf16`, and `fmlal` on
//! `f16`. Both sum in `f32`.
//!
//! Their instructions are not `pure`, so loads stay in their places and sums in their registers.

use core::arch::aarch64::*;
use core::arch::asm;
use core::array::from_fn;
use core::mem::transmute;

use super::{Lines, Operands, Sums, Unit, Vector};
use crate::cpu::isa::bundle::Bundle;
use crate::cpu::isa::few;
use crate::cpu::isa::neon::Quad;
use crate::params::Tiling;

type Quads = Bundle<Quad>;

/// The sums of a row of the upper tile and the same of the lower, in 16 columns. With `bfmmla` each
/// register has two columns of both. With `fmlal` the upper row's come first.
type Pair = [Quad; 8];

/// The sums lie in the first-level cache, and up to three pairs at a time in registers.
#[derive(Clone, Copy)]
pub struct Halves<const BF16: bool> {
    height: usize,
    /// For each half of the columns.
    sums: [[Pair; Tiling::HEIGHT]; 2],
}

impl<const BF16: bool> Lines for Halves<BF16> {
    type V = Quads;

    #[inline(always)]
    fn outline<R>(body: impl FnOnce() -> R) -> R {
        Quads::outline(body)
    }

    #[inline(always)]
    unsafe fn load_bytes(from: *const u8, count: usize) -> Quads {
        // SAFETY: each register takes only what `count` leaves for it.
        unsafe {
            if count >= Tiling::SLICE {
                return Quads::load(from.cast());
            }
            Bundle(from_fn(|at| match count.saturating_sub(16 * at) {
                0 => Quad::splat(0.0),
                16.. => Quad::load(from.add(16 * at).cast()),
                left => Quad(vreinterpretq_f32_u8(few::load(from.add(16 * at), left))),
            }))
        }
    }

    #[inline(always)]
    unsafe fn store_bytes(line: Quads, to: *mut u8, count: usize) {
        // SAFETY: each register gives only what `count` leaves for it.
        unsafe {
            if count >= Tiling::SLICE {
                return line.store(to.cast());
            }
            for (at, quad) in line.0.into_iter().enumerate() {
                match count.saturating_sub(16 * at) {
                    0 => {}
                    16.. => quad.store(to.add(16 * at).cast()),
                    left => few::store(vreinterpretq_u8_f32(quad.0), to.add(16 * at), left),
                }
            }
        }
    }

    #[inline(always)]
    fn narrow(numbers: [Quads; 2]) -> Quads {
        Bundle(from_fn(|at| {
            let ([low, high], both) =
                (numbers[at / 2].0.as_chunks::<2>().0[at % 2], &mut Quad::splat(0.0));
            macro_rules! convert {
                ($($line:literal),*) => {
                    // SAFETY: `Machine::new` found the instructions of the set that names this type.
                    unsafe {
                        asm!(
                            $($line),*, out(vreg) both.0, in(vreg) low.0, in(vreg) high.0,
                            options(pure, nomem, nostack),
                        )
                    }
                };
            }
            match BF16 {
                true => convert!(
                    ".arch_extension bf16",
                    "bfcvtn {0:v}.4h, {1:v}.4s",
                    "bfcvtn2 {0:v}.8h, {2:v}.4s"
                ),
                false => convert!("fcvtn {0:v}.4h, {1:v}.4s", "fcvtn2 {0:v}.8h, {2:v}.4s"),
            }
            *both
        }))
    }

    #[inline(always)]
    fn widen(line: Quads) -> [Quads; 2] {
        [0, Quads::LANES].map(|first| {
            let halves = (&raw const line).cast::<u16>().wrapping_add(first);
            // SAFETY: the line has twice as many halves as a vector has lanes.
            unsafe {
                if BF16 { Quads::load_bf16(halves.cast()) } else { Quads::load_f16(halves.cast()) }
            }
        })
    }

    #[inline(always)]
    fn high_halves(numbers: [Quads; 2]) -> Quads {
        // SAFETY: each pair of types is as many bytes, any of which are valid.
        unsafe {
            transmute(transmute::<[Quads; 2], [u32; 32]>(numbers).map(|bits| (bits >> 16) as u16))
        }
    }

    #[inline(always)]
    fn truncate(numbers: Quads) -> Quads {
        Halves::<true>::widen(Self::high_halves([numbers; 2]))[0]
    }
}

/// Adds one slice of `PAIRS` rows of each tile, times one tile of weights in groups of four.
///
/// # Safety
/// The processor has BF16. The rows have a slice, and `weights` a tile.
#[target_feature(enable = "bf16")]
unsafe fn add_squares<const PAIRS: usize>(
    place: &mut [Pair; PAIRS],
    (tiles, stride): ([*const u8; 2], isize),
    mut weights: *const [Quad; 2],
) {
    // SAFETY: each turn reads a quarter of the slice, and a quarter of the tile.
    unsafe {
        let (mut sums, mut at) = (*place, 0);
        while at < Tiling::SLICE as isize {
            let mut groups = [[Quad::splat(0.0); PAIRS]; 2];
            for pair in 0..PAIRS {
                let row =
                    |tile: *const u8| Quad::load(tile.offset(pair as isize * stride + at).cast());
                let [first, second] = &mut groups;
                asm!(
                    "zip2 {second:v}.2d, {upper:v}.2d, {lower:v}.2d",
                    "zip1 {upper:v}.2d, {upper:v}.2d, {lower:v}.2d",
                    upper = inout(vreg) row(tiles[0]).0 => first[pair].0,
                    lower = in(vreg) row(tiles[1]).0, second = out(vreg) second[pair].0,
                    options(readonly, nostack, preserves_flags),
                );
            }
            for group in groups {
                for first in (0..8).step_by(2) {
                    for (column, weights) in (first..).zip(weights.read_unaligned()) {
                        for (sums, rows) in sums.iter_mut().zip(group) {
                            asm!(
                                "bfmmla {:v}.4s, {:v}.8h, {:v}.8h",
                                inout(vreg) sums[column].0, in(vreg) rows.0, in(vreg) weights.0,
                                options(readonly, nostack, preserves_flags),
                            );
                        }
                    }
                    weights = weights.add(1);
                }
            }
            at = Quad::opaque(at + 16);
        }
        *place = sums;
    }
}

/// The same for weights in groups of one.
///
/// # Safety
/// The processor has FHM. The rows have a slice, and `weights` a tile.
#[target_feature(enable = "fhm")]
unsafe fn add_by_lane<const PAIRS: usize>(
    place: &mut [Pair; PAIRS],
    (tiles, stride): ([*const u8; 2], isize),
    mut weights: *const [Quad; 2],
) {
    // SAFETY: each turn reads a quarter of the slice, and a quarter of the tile.
    unsafe {
        let (mut sums, mut at) = (*place, 0);
        while at < Tiling::SLICE as isize {
            let rows: [[Quad; 2]; PAIRS] = from_fn(|pair| {
                tiles.map(|tile| Quad::load(tile.offset(pair as isize * stride + at).cast()))
            });
            macro_rules! lanes {
                ($($lane:literal)*) => {$(
                    for (half, weights) in weights.read_unaligned().into_iter().enumerate() {
                        for (sums, rows) in sums.iter_mut().zip(rows) {
                            for (tile, row) in rows.into_iter().enumerate() {
                                let [low, high] = &mut sums.as_chunks_mut::<2>().0[2 * tile + half];
                                asm!(
                                    "fmlal {0:v}.4s, {2:v}.4h, {3:v}.h[{4}]",
                                    "fmlal2 {1:v}.4s, {2:v}.4h, {3:v}.h[{4}]",
                                    inout(vreg) low.0, inout(vreg) high.0, in(vreg) weights.0,
                                    in(vreg_low16) row.0, const $lane, options(readonly, nostack),
                                );
                            }
                        }
                    }
                    weights = weights.add(1);
                )*};
            }
            lanes!(0 1 2 3 4 5 6 7);
            at = Quad::opaque(at + 16);
        }
        *place = sums;
    }
}

impl<const BF16: bool> Halves<BF16> {
    /// # Safety
    /// The operands are whole tiles, which have `PAIRS` rows from `first`.
    #[inline(always)]
    unsafe fn rows<const PAIRS: usize>(&mut self, operands: &Operands, first: usize) {
        let Operands { rows, stride, weights, .. } = *operands;
        let rows = (rows.map(|tile| tile.wrapping_offset(first as isize * stride)), stride);
        for (half, sums) in self.sums.iter_mut().enumerate() {
            // SAFETY: `Machine::new` found the instructions of the set that names this type. By the
            // contract the rows end by the height, and there are two tiles of weights.
            unsafe {
                let sums = &mut *sums.as_mut_ptr().add(first).cast::<[Pair; PAIRS]>();
                let weights = weights.add(half * Tiling::STEP / 2).cast();
                if BF16 {
                    add_squares(sums, rows, weights)
                } else {
                    add_by_lane(sums, rows, weights)
                }
            }
        }
    }
}

impl<const BF16: bool> Unit for Halves<BF16> {
    #[inline(always)]
    fn new() -> Self {
        Self { height: 0, sums: [[[Quad::splat(0.0); _]; _]; _] }
    }

    #[inline(always)]
    unsafe fn shape(&mut self, height: usize) {
        self.height = height;
    }

    #[inline(always)]
    unsafe fn start(&mut self, first: Option<*const u8>) {
        assert!(first.is_none(), "the catalogue gives it only floats");
        self.sums = Self::new().sums;
    }

    #[inline(always)]
    unsafe fn accumulate<const CODES: bool>(
        &mut self,
        operands: Operands,
        _: [bool; 2],
        mut between: impl FnMut(),
    ) {
        let mut first = 0;
        while first < self.height {
            // One pair alone would wait for its weights.
            let count = if self.height - first == 4 { 2 } else { (self.height - first).min(3) };
            // SAFETY: the rows end by the height, which the contract gives the operands.
            unsafe {
                match count {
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
        let is_lower = TILE >= 2;
        for (row, pair) in self.sums[TILE % 2].iter().enumerate().take(self.height) {
            // SAFETY: `Machine::new` found NEON, and by the contract `to` has room for the rows of a tile.
            unsafe {
                let own = from_fn(|at| {
                    let [left, right] = [pair[2 * at].0, pair[2 * at + 1].0];
                    match (BF16, is_lower) {
                        (false, _) => pair[4 * usize::from(is_lower) + at],
                        (_, false) => Quad(vcombine_f32(vget_low_f32(left), vget_low_f32(right))),
                        (_, true) => Quad(vcombine_f32(vget_high_f32(left), vget_high_f32(right))),
                    }
                });
                Bundle(own).store(to.add(row).cast::<Quads>().add(TILE % 2).cast());
            }
        }
    }
}
