//! Reads text aloud into a WAV file, with a Piper voice.

mod phonemes;
mod text;
mod voice;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use hound::{SampleFormat, WavSpec, WavWriter};
use voice::Voice;

/// Reads text aloud into a WAV file.
#[derive(Parser)]
struct Arguments {
    /// What to say, or `-` to take it from the standard input
    #[arg(required = true)]
    text: Vec<String>,
    /// The file to write
    #[arg(short, long, default_value = "speech.wav")]
    output: PathBuf,
    /// From 0.5, which is slow, to 2
    #[arg(short, long, default_value_t = 1.0)]
    speed: f32,
    /// Leaves out the random variation in tone and timing
    #[arg(long)]
    plain: bool,
}

fn run(Arguments { text, output, speed, plain }: Arguments) -> Result<()> {
    /// A WAV file counts its bytes in 32 bits.
    const MOST_SAMPLES: usize = (u32::MAX / 2 - 64) as usize;
    ensure!((0.5..=2.0).contains(&speed), "--speed is from 0.5 to 2, not {speed}");
    let text = match text.join(" ") {
        text if text == "-" => {
            std::io::read_to_string(std::io::stdin()).context("the standard input")?
        }
        text => text,
    };
    let (sentences, mut voice) = (text::sentences(&text), Voice::new(speed, plain)?);
    let (language, rate) = (voice.language().to_owned(), voice.rate());
    let (bar, mut spent) = (shell::progress(sentences.len()), Duration::ZERO);
    let samples = shell::write_whole(&output, |file| {
        let spec = WavSpec {
            channels: 1,
            sample_rate: rate,
            bits_per_sample: 16,
            sample_format: SampleFormat::Int,
        };
        let mut wav = WavWriter::new(file, spec)?;
        for sentence in bar.wrap_iter(sentences.iter()) {
            let (phonemes, started) = (phonemes::of(sentence, &language)?, Instant::now());
            if phonemes.is_empty() {
                continue;
            }
            // Sentences are a fifth of a second apart.
            let mut sound = vec![0.0; if wav.len() > 0 { rate as usize / 5 } else { 0 }];
            voice.say(&phonemes, &mut sound)?;
            spent += started.elapsed();
            let fits = wav.len() as usize + sound.len() <= MOST_SAMPLES;
            ensure!(fits, "a WAV file holds only 4 GB; divide the text");
            for sample in sound {
                wav.write_sample((sample * 32767.0).round() as i16)?;
            }
        }
        let samples = wav.len();
        ensure!(samples > 0, "the text has nothing to pronounce");
        Ok(wav.finalize().map(|()| samples)?)
    })?;
    bar.finish_and_clear();
    let seconds = samples as f32 / rate as f32;
    eprintln!("wrote {}: {seconds:.1} s of speech, made in {spent:.1?}", output.display());
    Ok(())
}

fn main() -> ExitCode {
    shell::finish(run(Arguments::parse()))
}

#[test]
fn the_phonemes_and_the_sound_are_those_of_piper() {
    let expected: Vec<(String, usize, Vec<f32>)> =
        serde_json::from_str(include_str!("../expected.json")).unwrap();
    let (sentences, mut voice) =
        (text::sentences(include_str!("../sample.txt")), Voice::new(1.0, true).unwrap());
    assert_eq!(sentences.len(), expected.len());
    for (sentence, (spelt, length, some)) in sentences.iter().zip(expected) {
        let phonemes = phonemes::of(sentence, voice.language()).unwrap();
        assert_eq!(String::from_iter(&phonemes), spelt);
        let mut sound = Vec::new();
        voice.say(&phonemes, &mut sound).unwrap();
        assert_eq!(sound.len(), length);
        for (found, expected) in sound.iter().step_by(997).zip(some) {
            assert!((found - expected).abs() < 1e-3, "{found} is not {expected}");
        }
    }
}

#[test]
fn a_sentence_that_outlasts_the_capacity_is_said_in_pieces() {
    const CAPACITY: usize = 1536 * 256;
    let (mut voice, mut sound) = (Voice::new(0.5, true).unwrap(), Vec::new());
    voice.say(&Vec::from_iter("fˈaɪv, ".repeat(26).chars()), &mut sound).unwrap();
    assert!(sound.len() > CAPACITY, "{}", sound.len());
}
