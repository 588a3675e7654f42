//! The power-on check: that the weights are intact, and that a known input gives the known answer.

use core::fmt;

use hardwire_kernels::DType;

use crate::{Port, Program, SelfTest};

/// Why a self-test failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SelfTestError {
    /// The weights are not those that were built.
    Weights,
    /// The model could not start here, or its run ended with an error.
    Run,
    /// The answer is wrong, first at this element of this output.
    Answer {
        /// The index of the output.
        output: usize,
        /// The position in it, in row-major order.
        element: usize,
    },
    /// The scores from which the answer was chosen are wrong.
    Scores,
}

impl fmt::Display for SelfTestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the self-test failed: ")?;
        match self {
            Self::Weights => f.write_str("the weights have changed since the build"),
            Self::Run => f.write_str("the model could not run"),
            Self::Scores => f.write_str("the scores behind the answer are wrong"),
            Self::Answer { output, element } => {
                write!(f, "element {element} of output {output} is wrong")
            }
        }
    }
}

impl core::error::Error for SelfTestError {}

impl SelfTest {
    /// Checks the program's weights.
    pub fn check_weights(&self, program: Program<'_>) -> Result<(), SelfTestError> {
        // The optimiser must not work this out from the bytes that it was given to embed.
        let found = checksum(core::hint::black_box(program.image().weights));
        if found == self.checksum.get() as u32 { Ok(()) } else { Err(SelfTestError::Weights) }
    }

    /// Fills the block of inputs.
    pub fn prepare(&self, program: Program<'_>, inputs: &mut [u8]) {
        inputs.copy_from_slice(&program.image().weights[self.input..][..inputs.len()]);
    }

    /// Checks a schedule's outputs after a run from the first state. It takes only integer compares.
    pub fn judge(
        &self,
        program: Program<'_>,
        schedule: usize,
        outputs: &[u8],
    ) -> Result<(), SelfTestError> {
        let weights = program.image().weights;
        let first_wrong = |offset: usize, dtype: DType, count: usize| {
            (0..count).find(|element| {
                let at = offset + element * dtype.size();
                let [low, high] = self.bounds.map(|block| rank(dtype, &weights[block + at..]));
                !(low..=high).contains(&rank(dtype, &outputs[at..]))
            })
        };
        let ports = program.list(program.schedules()[schedule].outputs.ports);
        for (output, (port, &count)) in ports.iter().zip(program.list(self.elements)).enumerate() {
            let &Port { offset, dtype, .. } = port;
            if let Some(element) = first_wrong(offset, dtype.get(), count) {
                return Err(SelfTestError::Answer { output, element });
            }
        }
        let wrong = first_wrong(self.scores[0], DType::F32, self.scores[1]);
        wrong.map_or(Ok(()), |_| Err(SelfTestError::Scores))
    }
}

/// A number that orders elements as their values do. NaNs lie beyond the infinities.
pub fn rank(dtype: DType, bytes: &[u8]) -> u64 {
    const SIGN: u64 = 1 << 63;
    let bits =
        bytes[..dtype.size()].iter().fold(0, |bits, &byte| bits >> 8 | u64::from(byte) << 56);
    match (dtype.is_float(), dtype.is_signed()) {
        (true, _) if bits & SIGN != 0 => !bits,
        (true, _) | (_, true) => bits ^ SIGN,
        _ => bits,
    }
}

/// Changes whenever one aligned word of four bytes does. Saved plans hold it, so it is fixed.
///
/// It needs no table, and is a plain loop because a macro runs it unoptimised.
pub fn checksum(bytes: &[u8]) -> u32 {
    let mix = |sum: u32, word: u32| (sum ^ word).wrapping_mul(0x9e37_79b1).rotate_left(13);
    let (words, rest) = bytes.as_chunks();
    let (mut sum, mut at) = (bytes.len() as u32, 0);
    while at < words.len() {
        sum = mix(sum, u32::from_le_bytes(words[at]));
        at += 1;
    }
    rest.iter().fold(sum, |sum, &byte| mix(sum, byte.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_follow_values() {
        let floats =
            [-f32::NAN, f32::NEG_INFINITY, -2.0, -1e-40, 0.0, 1.5, f32::INFINITY, f32::NAN];
        assert!(floats.map(|x| rank(DType::F32, &x.to_le_bytes())).is_sorted_by(|a, b| a < b));
        let signed = [i16::MIN, -256, -1, 0, 255, 256, i16::MAX];
        assert!(signed.map(|x| rank(DType::I16, &x.to_le_bytes())).is_sorted_by(|a, b| a < b));
        assert!([0, 127, 128, 255].map(|x| rank(DType::U8, &[x])).is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn every_flipped_bit_changes_the_checksum() {
        for bit in 0..8 * 43 {
            let mut bytes = [0; 43];
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert_ne!(checksum(&bytes), checksum(&[0; 43]));
        }
    }
}
