//! The matrix cores: CDNA's MFMA and RDNA's WMMA, which add A times B to C in 32 bits.
//!
//! Lane `l` holds part of row `l % SIDE` of A, and of the same column of B and of C. The groups of
//! `SIDE` lanes divide the summed dimension between them, and the rows of C.

use super::element::Element;
use super::{Action, checked, unknown, vectorised};
use crate::Result;
use crate::chip::{Chip, Family};
use crate::isa::text::{Place, Text};
use crate::isa::wave::Wave;

struct Product {
    family: Family,
    elements: [Element; 2],
    depth: usize,
    result: usize,
    factors: [usize; 2],
    addend: Place,
}

/// The side, the depth and the factors' type in a mnemonic such as `v_mfma_f32_16x16x32_f16`.
fn parse(name: &str) -> Option<(usize, usize, &str)> {
    let (shape, rest) = name.splitn(4, '_').nth(3)?.rsplit_once('x')?;
    // gfx90a and the later chips spell the same instruction with and without an underscore.
    let (depth, element) = rest.split_at(rest.find(|letter: char| !letter.is_ascii_digit())?);
    let element = element.trim_start_matches('_').trim_end_matches("_1k");
    let (side, depth) = (shape.split_once('x')?.0.parse().ok()?, depth.parse().ok()?);
    // The shallower forms compute several blocks at once.
    let least_terms = if element == "f32" { 64 } else { 256 };
    (matches!(side, 16 | 32) && side * depth >= least_terms).then_some((side, depth, element))
}

pub fn decode(text: &mut Text<'_>, chip: &Chip) -> Result<Action> {
    let Some((side, depth, name)) = parse(text.name) else { return unknown() };
    let elements = match name {
        "iu8" => {
            let [a, b, ..] = text.take_list("neg_lo", 0);
            [a, b].map(|signed| Element::named(if signed == 1 { "i8" } else { "u8" }, chip))
        }
        _ => <[&str; 2]>::from(name.split_once('_').unwrap_or((name, name)))
            .map(|name| Element::named(name, chip)),
    };
    let [Some(a), Some(b)] = elements else { return unknown() };
    if !text.name[6..].starts_with(if a.is_integer() { "_i32" } else { "_f32" }) {
        return unknown();
    }
    let (result, factors) = (text.vector(0)?, [text.vector(1)?, text.vector(2)?]);
    let (family, addend) = (chip.family, text.place(3)?);
    let product = Product { family, elements: [a, b], depth, result, factors, addend };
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
            let words = self.depth * self.elements[0].bytes() / 4;
            wave.vectors[first..first + words].iter().all(|row| row[..16] == row[16..32])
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

    #[inline(always)]
    fn run<const SIDE: usize>(&self, wave: &mut Wave) {
        let groups = if self.family == Family::Rdna3 { 1 } else { wave.lanes / SIDE };
        // The integer products of one instruction sum to less than 2^24, so `f32` holds them too.
        let mut sums = [[0.0; SIDE]; SIDE];
        for at in 0..self.depth / groups {
            let a = self.elements[0].unpack(&wave.vectors[self.factors[0]..], at);
            let b = self.elements[1].unpack(&wave.vectors[self.factors[1]..], at);
            let (a, b) = (a.as_chunks::<SIDE>().0, b.as_chunks::<SIDE>().0);
            for (a, b) in a.iter().zip(b).take(groups) {
                for (sums, a) in sums.iter_mut().zip(a) {
                    sums.iter_mut().zip(b).for_each(|(sum, &b)| *sum = a.mul_add(b, *sum));
                }
            }
        }
        let mut results = [[0; SIDE]; SIDE];
        for (row, (words, sums)) in results.iter_mut().zip(&sums).enumerate() {
            let (register, group) = self.locate::<SIDE>(row);
            *words = match self.addend {
                Place::Vector(at) => wave.vectors[at + register].as_chunks().0[group],
                constant => [wave.read(constant, 1) as u32; SIDE],
            };
            let lanes = words.iter_mut().zip(sums);
            if self.elements[0].is_integer() {
                lanes.for_each(|(word, &sum)| *word = word.wrapping_add_signed(sum as i32));
            } else {
                lanes.for_each(|(word, sum)| *word = (f32::from_bits(*word) + sum).to_bits());
            }
        }
        for (row, words) in results.into_iter().enumerate() {
            let (register, group) = self.locate::<SIDE>(row);
            wave.vectors[self.result + register].as_chunks_mut().0[group] = words;
        }
    }
}
