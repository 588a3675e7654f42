//! A matrix unit in plain Rust, so that its kernels can be tested on other processors.

use core::array::from_fn;
use core::mem::transmute;

use half::bf16;

use super::depthwise::Unzip;
use super::{Lines, Operands, Sums, Unit};
use crate::cpu::isa::array::Array;

type V = Array<16>;

#[derive(Clone, Copy)]
pub struct Emulated {
    height: usize,
    sums: [[Sums; 16]; 2],
    /// What the tiles of rows, and of weights, were loaded from.
    loaded: [Option<Operands>; 2],
}

fn words(numbers: [V; 2]) -> [u32; 32] {
    // SAFETY: both are 32 words, any of which is valid.
    unsafe { transmute(numbers) }
}

fn line(halves: [u16; 32]) -> V {
    // SAFETY: both are 64 bytes, any of which are valid.
    unsafe { transmute(halves) }
}

fn number(half: u16) -> f32 {
    f32::from_bits(u32::from(half) << 16)
}

impl Lines for Emulated {
    type V = V;

    #[inline(never)]
    fn outline<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    unsafe fn load_bytes(from: *const u8, count: usize) -> V {
        let mut halves = [0u16; 32];
        // SAFETY: by the contract `from` has that many bytes.
        unsafe { from.copy_to_nonoverlapping(halves.as_mut_ptr().cast(), count.min(64)) };
        line(halves)
    }

    unsafe fn store_bytes(line: V, to: *mut u8, count: usize) {
        // SAFETY: by the contract `to` has that many bytes.
        unsafe { to.copy_from_nonoverlapping((&raw const line).cast(), count.min(64)) }
    }

    fn narrow(numbers: [V; 2]) -> V {
        line(words(numbers).map(|word| bf16::from_f32_const(f32::from_bits(word)).to_bits()))
    }

    fn widen(line: V) -> [V; 2] {
        // SAFETY: each pair of types is as many bytes, any of which are valid.
        unsafe { transmute(transmute::<V, [u16; 32]>(line).map(number)) }
    }

    fn high_halves(numbers: [V; 2]) -> V {
        line(words(numbers).map(|word| (word >> 16) as u16))
    }

    fn truncate(numbers: V) -> V {
        Self::widen(Self::high_halves([numbers; 2]))[0]
    }
}

impl Unzip for Emulated {
    fn unzip(line: V) -> [V; 2] {
        [Array(line.0.map(|pair| number(pair.to_bits() as u16))), Self::truncate(line)]
    }
}

impl Unit for Emulated {
    fn new() -> Self {
        Self { height: 0, sums: [[[0; _]; _]; _], loaded: [None; 2] }
    }

    unsafe fn shape(&mut self, height: usize) {
        assert!((1..=16).contains(&height));
        self.height = height;
    }

    unsafe fn start(&mut self, first: Option<*const u8>) {
        // SAFETY: by the contract it has a row of sums.
        let first = first.map_or([0; _], |first| unsafe { first.cast::<Sums>().read_unaligned() });
        self.sums = [[first; _]; _];
    }

    #[inline(never)]
    unsafe fn accumulate<const CODES: bool>(
        &mut self,
        operands: Operands,
        is_new: [bool; 2],
        mut between: impl FnMut(),
    ) {
        self.loaded = from_fn(|side| if is_new[side] { Some(operands) } else { self.loaded[side] });
        let [Some(Operands { rows, stride, .. }), Some(Operands { weights, .. })] = self.loaded
        else {
            unreachable!("the first step loads both sides")
        };
        // SAFETY: by the contract there are two whole tiles of weights.
        let weights = unsafe { &*weights.cast::<[[[[u8; 4]; 16]; 16]; 2]>() };
        let halves =
            |[a, b, c, d]: [u8; 4]| [[a, b], [c, d]].map(|x| number(u16::from_le_bytes(x)));
        for (sums, tile) in self.sums.iter_mut().zip(rows) {
            between();
            for (row, sums) in (0..).zip(&mut sums[..self.height]) {
                // SAFETY: by the contract the tile has this row.
                let row = unsafe { *tile.offset(row * stride).cast::<[[u8; 4]; 16]>() };
                for (sums, weights) in sums.as_chunks_mut::<16>().0.iter_mut().zip(weights) {
                    let (mut whole, mut real) = ([0i32; 16], [[0f32; 16]; 2]);
                    for (a, weights) in row.into_iter().zip(weights) {
                        for (column, &b) in weights.iter().enumerate() {
                            if CODES {
                                let term = |at: usize| i32::from(a[at]) * i32::from(b[at] as i8);
                                whole[column] += term(0) + term(1) + term(2) + term(3);
                            } else {
                                real[0][column] += halves(a)[0] * halves(b)[0];
                                real[1][column] += halves(a)[1] * halves(b)[1];
                            }
                        }
                    }
                    for (at, sum) in sums.iter_mut().enumerate() {
                        *sum = match CODES {
                            true => sum.wrapping_add_signed(whole[at]),
                            false => (f32::from_bits(*sum) + (real[0][at] + real[1][at])).to_bits(),
                        };
                    }
                }
            }
        }
    }

    unsafe fn store<const TILE: usize>(&mut self, to: *mut Sums) {
        for (row, sums) in self.sums[TILE / 2][..self.height].iter().enumerate() {
            // SAFETY: by the contract `to` has room for the rows of a tile.
            unsafe { *to.add(row).cast::<[u32; 16]>().add(TILE % 2) = sums.as_chunks().0[TILE % 2] }
        }
    }
}
