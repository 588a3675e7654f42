//! The matrix cores: CDNA's MFMA and RDNA's WMMA, which add A times B to C in `f32`.
//!
//! Lane `l` holds part of row `l % SIDE` of A, and of the same column of B and of C. The groups of
//! `SIDE` lanes divide the summed dimension between them, and the rows of C.

use super::lane::Half;
use super::{Action, checked, unknown, vectorised};
use crate::Result;
use crate::chip::Family;
use crate::text::{Place, Text};
use crate::wave::{Row, Wave};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Element {
    F32,
    F16,
    Bf16,
}

struct Product {
    family: Family,
    element: Element,
    depth: usize,
    result: usize,
    factors: [usize; 2],
    addend: Place,
}

pub fn decode(text: &Text<'_>, family: Family) -> Result<Action> {
    use Element::{Bf16, F16, F32};
    // gfx90a and the later chips spell the same instruction with and without an underscore.
    let (side, depth, element) = match text.name.replace('_', "").trim_end_matches("1k") {
        "vmfmaf3216x16x4f32" => (16, 4, F32),
        "vmfmaf3232x32x2f32" => (32, 2, F32),
        "vmfmaf3216x16x16f16" | "vwmmaf3216x16x16f16" => (16, 16, F16),
        "vmfmaf3216x16x16bf16" | "vwmmaf3216x16x16bf16" => (16, 16, Bf16),
        "vmfmaf3216x16x32f16" => (16, 32, F16),
        "vmfmaf3216x16x32bf16" => (16, 32, Bf16),
        "vmfmaf3232x32x8f16" => (32, 8, F16),
        "vmfmaf3232x32x8bf16" => (32, 8, Bf16),
        _ => return unknown(),
    };
    let (result, factors) = (text.vector(0)?, [text.vector(1)?, text.vector(2)?]);
    let product = Product { family, element, depth, result, factors, addend: text.place(3)? };
    checked(move |wave, _| {
        product.check(wave)?;
        vectorised(|| if side == 16 { product.run::<16>(wave) } else { product.run::<32>(wave) });
        Ok(())
    })
}

impl Product {
    fn check(&self, wave: &Wave) -> Result<()> {
        if self.family != Family::Cdna && wave.lanes != 32 {
            return Err("the simulator has WMMA only for waves of 32".into());
        }
        if wave.exec() != wave.every_lane() {
            return Err("a matrix instruction needs every lane to be active".into());
        }
        let repeated = |&first: &usize| {
            wave.vectors[first..first + 8].iter().all(|row| row[..16] == row[16..32])
        };
        if self.family == Family::Rdna3 && !self.factors.iter().all(repeated) {
            return Err("on RDNA 3, lanes 16 to 31 must repeat the factors of lanes 0 to 15".into());
        }
        Ok(())
    }

    /// The register of C that holds a row, and the group of lanes in it.
    #[inline(always)]
    fn locate<const SIDE: usize>(&self, row: usize) -> (usize, usize) {
        match self.family {
            Family::Cdna => (row / 4 / (64 / SIDE) * 4 + row % 4, row / 4 % (64 / SIDE)),
            Family::Rdna3 => (row / 2, row % 2),
            Family::Rdna4 => (row % 8, row / 8),
        }
    }

    /// The `at`th element that each lane holds of a factor.
    #[inline(always)]
    fn unpack(&self, registers: &[Row], at: usize) -> [f32; 64] {
        let mut values = [0.0; 64];
        let (row, shift) = match self.element {
            Element::F32 => (&registers[at], 0),
            _ => (&registers[at / 2], at % 2 * 16),
        };
        let lanes = values.iter_mut().zip(row);
        match self.element {
            Element::F32 => lanes.for_each(|(x, &word)| *x = f32::from_bits(word)),
            Element::F16 => lanes.for_each(|(x, word)| *x = Half((word >> shift) as u16).to_f32()),
            Element::Bf16 => lanes.for_each(|(x, word)| *x = f32::from_bits(word >> shift << 16)),
        }
        values
    }

    #[inline(always)]
    fn run<const SIDE: usize>(&self, wave: &mut Wave) {
        let groups = if self.family == Family::Rdna3 { 1 } else { wave.lanes / SIDE };
        let mut sums = [[0.0; SIDE]; SIDE];
        for (row, sums) in sums.iter_mut().enumerate() {
            let (register, group) = self.locate::<SIDE>(row);
            *sums = match self.addend {
                Place::Vector(at) => wave.vectors[at + register].as_chunks().0[group],
                constant => [wave.read(constant, 1) as u32; SIDE],
            }
            .map(f32::from_bits);
        }
        for at in 0..self.depth / groups {
            let a = self.unpack(&wave.vectors[self.factors[0]..], at);
            let b = self.unpack(&wave.vectors[self.factors[1]..], at);
            let (a, b) = (a.as_chunks::<SIDE>().0, b.as_chunks::<SIDE>().0);
            for (a, b) in a.iter().zip(b).take(groups) {
                for (sums, a) in sums.iter_mut().zip(a) {
                    sums.iter_mut().zip(b).for_each(|(sum, &b)| *sum = a.mul_add(b, *sum));
                }
            }
        }
        for (row, sums) in sums.iter().enumerate() {
            let (register, group) = self.locate::<SIDE>(row);
            wave.vectors[self.result + register].as_chunks_mut().0[group] = sums.map(f32::to_bits);
        }
    }
}
