//! Greedy decoding, by the rules in the model's `generation_config.json`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::{mel, whisper};

#[derive(Deserialize)]
struct Rules {
    decoder_start_token_id: u32,
    no_timestamps_token_id: u32,
    eos_token_id: u32,
    lang_to_id: BTreeMap<String, u32>,
    task_to_id: BTreeMap<String, u32>,
    suppress_tokens: Vec<u32>,
    begin_suppress_tokens: Vec<u32>,
}

pub struct Listener {
    net: Box<whisper::Model>,
    rules: Rules,
    /// Its token, once it is known.
    language: Option<u32>,
    task: u32,
}

impl Listener {
    pub fn new(language: Option<&str>, translate: bool) -> Result<Self> {
        let rules: Rules = serde_json::from_str(include_str!(concat!(
            env!("TRANSCRIBE_MODEL"),
            "/generation_config.json"
        )))?;
        let token = |code: &str| {
            let found = rules.lang_to_id.get(&format!("<|{}|>", code.to_lowercase()));
            let known =
                Vec::from_iter(rules.lang_to_id.keys().map(|it| it.trim_matches(['<', '|', '>'])));
            found
                .copied()
                .with_context(|| format!("`{code}` is none of the languages {}", known.join(" ")))
        };
        let language = language.map(token).transpose()?;
        let task = rules.task_to_id[if translate { "translate" } else { "transcribe" }];
        Ok(Self { net: whisper::Model::try_boxed()?, rules, language, task })
    }

    /// The tokens of the text in one window.
    pub fn hear(&mut self, samples: &[f32]) -> Result<Vec<u32>> {
        /// Under -80 dB. Whisper would make up a word for it.
        const SILENCE: f32 = 1e-4;
        let (Self { net, rules, language, task }, mut ids) = (self, Vec::new());
        if samples.iter().all(|sample| sample.abs() < SILENCE) {
            return Ok(ids);
        }
        net.encode_with(|features| mel::spectrogram(samples, features.as_mut_slice()));
        let input = |id: u32| hardwire::Tensor::splat(id.into());
        let scores = net.start(&input(rules.decoder_start_token_id))?.as_slice();
        let language =
            *language.get_or_insert_with(|| best(scores, rules.lang_to_id.values().copied()));
        for id in [language, *task] {
            net.step(&input(id))?;
        }
        let (mut last, mut scores) = (rules.no_timestamps_token_id, Vec::new());
        while ids.len() + 4 < whisper::POSITIONS {
            net.step(&input(last))?.as_slice().clone_into(&mut scores);
            let at_first = rules.begin_suppress_tokens.iter().filter(|_| ids.is_empty());
            for &id in rules.suppress_tokens.iter().chain(at_first) {
                scores[id as usize] = f32::NEG_INFINITY;
            }
            // What follows the end of the text in the vocabulary is no text.
            last = best(&scores, 0..=rules.eos_token_id);
            if last == rules.eos_token_id {
                break;
            }
            ids.push(last);
        }
        Ok(ids)
    }
}

/// The first of these tokens that has the greatest score.
fn best(scores: &[f32], ids: impl Iterator<Item = u32>) -> u32 {
    let better = |best: (u32, f32), id: u32| match scores[id as usize] {
        score if score > best.1 => (id, score),
        _ => best,
    };
    ids.fold((0, f32::NEG_INFINITY), better).0
}
