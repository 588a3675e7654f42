//! A Piper voice: its network, and the settings that come with it.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::Value;

const CONFIG: &str = include_str!(concat!(env!("SPEAK_VOICE"), ".json"));
/// The most `IDS`.
const MOST_IDS: usize = 384;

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

    /// How many it can say at once. Slow speech fills the capacity sooner.
    pub fn most_phonemes(&self) -> usize {
        (((MOST_IDS - 3) / 2) as f32 / self.scales[1].max(1.0)) as usize
    }

    /// The samples, from -1 to 1. As in Piper, a phoneme that the voice lacks is left out.
    pub fn say(&mut self, phonemes: &[char]) -> Result<&[f32]> {
        let known = ['^'].iter().chain(phonemes).filter(|it| self.ids.contains_key(it));
        let spaced = known.flat_map(|it| [it, &'_']).chain(&['$']);
        let ids = Vec::from_iter(spaced.flat_map(|it| self.ids.get(it)).flatten().copied());
        let (sound, length) =
            self.net.run_slices([ids.len()], &ids, &[ids.len() as i64], &self.scales)?;
        Ok(&sound[..length[0] as usize])
    }
}
