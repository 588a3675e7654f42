//! A Piper voice: its network, and the settings that come with it.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::Value;

use crate::phonemes::pieces;

const CONFIG: &str = include_str!(concat!(env!("SPEAK_VOICE"), ".json"));
/// Each takes two ids, and three more frame them.
const MOST_PHONEMES: usize = 190;

/// `input_lengths` masks the padding of the ids.
///
/// The network decides how long each phoneme lasts, so its output has a capacity and a length.
#[hardwire::model(onnx = "$SPEAK_VOICE", IDS = [192, 384], pad = [IDS], capacity = 1536)]
mod piper {
    fn forward(
        input: Tensor<i64, 1, IDS>,
        input_lengths: Tensor<i64, 1>,
        scales: Tensor<f32, 3>,
    ) -> Tensor;
}

pub struct Voice {
    net: Box<piper::Model>,
    config: Value,
    ids: HashMap<char, Vec<i64>>,
    /// The noise in the tone, the length of a phoneme, and the noise in that.
    scales: [f32; 3],
}

impl Voice {
    pub fn new(speed: f32, plain: bool) -> Result<Self> {
        let mut config: Value = serde_json::from_str(CONFIG)?;
        let ids = serde_json::from_value(config["phoneme_id_map"].take())?;
        let mut setting = |name| serde_json::from_value::<f32>(config["inference"][name].take());
        let noise = if plain { 0.0 } else { 1.0 };
        let scales = [
            noise * setting("noise_scale")?,
            setting("length_scale")? / speed,
            noise * setting("noise_w")?,
        ];
        Ok(Self { net: piper::Model::try_boxed()?, config, ids, scales })
    }

    /// As espeak-ng names it.
    pub fn language(&self) -> &str {
        self.config["espeak"]["voice"].as_str().unwrap_or("en-us")
    }

    pub fn rate(&self) -> u32 {
        self.config["audio"]["sample_rate"].as_u64().unwrap_or(22_050) as u32
    }

    /// Appends the samples, from -1 to 1. What is too long for one run is said in pieces.
    pub fn say(&mut self, phonemes: &[char], sound: &mut Vec<f32>) -> Result<()> {
        // As in Piper, a phoneme that the voice lacks is left out.
        let known = ['^'].iter().chain(phonemes).filter(|it| self.ids.contains_key(it));
        let spaced = known.flat_map(|it| [it, &'_']).chain(&['$']);
        let ids = Vec::from_iter(spaced.flat_map(|it| self.ids.get(it)).flatten().copied());
        match self.net.run_slices([ids.len()], &ids, &[ids.len() as i64], &self.scales) {
            Ok((samples, length)) => sound.extend(&samples[..length[0] as usize]),
            // There are too many ids, or they last too long.
            Err(_) if phonemes.len() > 1 => {
                let most = (phonemes.len() * 2 / 3).min(MOST_PHONEMES);
                pieces(phonemes, most).try_for_each(|piece| self.say(piece, sound))?;
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}
