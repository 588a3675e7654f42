//! The weights of `random(seed)`.
//!
//! Their values never change: a file of ranges is accepted only for the weights that it came from.

use crate::Result;
use crate::ir::{Tensor, TensorType};

/// Seeded values are uniform within `radius` of `centre`.
#[derive(Clone, Copy)]
pub(super) struct Spread {
    pub centre: f32,
    pub radius: f32,
}

impl Spread {
    /// For a shift.
    pub const SMALL: Self = Self { centre: 0.0, radius: 0.1 };
    /// For a factor or a variance.
    pub const NEAR_ONE: Self = Self { centre: 1.0, radius: 0.1 };
    /// For a table.
    pub const UNIT: Self = Self { centre: 0.0, radius: 1.0 };

    /// Keeps the variance of a sum of this many products at that of its inputs.
    pub fn of_product(terms: usize) -> Self {
        Self { centre: 0.0, radius: (3.0 / terms.max(1) as f32).sqrt() }
    }
}

/// Depends only on the seed and the name, so adding a layer leaves the others as they were.
pub(super) fn random(seed: u64, name: &str, ty: TensorType, spread: Spread) -> Result<Tensor> {
    const MULTIPLIER: u64 = 6_364_136_223_846_793_005;
    let mut state = first_state(&[&seed.to_le_bytes(), name.as_bytes()].concat());
    let (step, lowest) = (spread.radius / (1 << 23) as f32, spread.centre - spread.radius);
    let mut bytes = vec![0; ty.bytes()];
    // Macros are built without optimisation, where a pattern costs less than an iterator's calls.
    let mut rest = bytes.as_chunks_mut::<4>().0;
    while let [element, others @ ..] = rest {
        state = state.wrapping_mul(MULTIPLIER).wrapping_add(1);
        *element = (lowest + (state >> 40) as f32 * step).to_le_bytes();
        rest = others;
    }
    Tensor::from_bytes(ty, bytes)
}

/// Stirs a key of any length into a state of the generator.
fn first_state(key: &[u8]) -> u64 {
    const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
    let (words, tail) = key.as_chunks();
    let tail = tail.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let stir = |state: u64, word: &[u8; 8]| {
        let state = (state ^ u64::from_le_bytes(*word)).wrapping_mul(MULTIPLIER);
        state ^ state >> 29
    };
    let start = tail ^ (key.len() as u64).wrapping_mul(MULTIPLIER);
    words.iter().fold(start, stir).wrapping_mul(MULTIPLIER)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;

    #[test]
    fn a_seed_gives_the_values_of_the_first_release() {
        let ty = TensorType::new(DType::F32, [3]);
        let made = random(7, "encoder.layer.3.weight", ty, Spread::UNIT).unwrap();
        assert_eq!(made, Tensor::new(&[3], &[-0.6288372f32, -0.017804623, 0.23055184]));
    }
}
