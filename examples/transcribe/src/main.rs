//! Writes down what is said in a WAV file, with Whisper.

mod audio;
mod decoding;
mod mel;
mod whisper;

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use decoding::Listener;
use tokenizers::DecodeOptions;

/// Writes down what is said in a WAV file.
#[derive(Parser)]
struct Arguments {
    /// A WAV file of any length, rate and channels
    recording: PathBuf,
    /// The language that is spoken, such as `en` [default: detected at the start]
    #[arg(short, long)]
    language: Option<String>,
    /// Writes it down in English
    #[arg(long)]
    translate: bool,
    /// Prints a line of JSON for each window, with its times and tokens
    #[arg(long)]
    json: bool,
}

fn read(path: &Path) -> Result<Vec<f32>> {
    let samples =
        File::open(path).map_err(Into::into).and_then(|it| audio::read(BufReader::new(it)));
    samples.with_context(|| path.display().to_string())
}

fn run(Arguments { recording, language, translate, json }: Arguments) -> Result<()> {
    let mut listener = Listener::new(language.as_deref(), translate)?;
    let samples = read(&recording)?;
    let tokenizer =
        tokenizers::from_str(include_str!(concat!(env!("TRANSCRIBE_MODEL"), "/tokenizer.json")));
    let tokenizer = tokenizer.map_err(|error| anyhow!(error))?;

    let (bar, mut done) = (shell::progress(samples.len()), 0);
    for window in audio::windows(&samples) {
        let started = Instant::now();
        let ids = listener.hear(window)?;
        let seconds = started.elapsed().as_secs_f64();
        let text =
            tokenizer.decode(&ids, &DecodeOptions::default()).map_err(|error| anyhow!(error))?;
        let (text, [start, end]) =
            (text.trim(), [done, done + window.len()].map(|at| at as f64 / audio::RATE as f64));
        if json {
            let line = serde_json::json!({"start": start, "end": end, "text": text, "ids": ids, "seconds": seconds});
            bar.suspend(|| shell::print(line))?;
        } else if !text.is_empty() {
            bar.suspend(|| shell::print(text))?;
        }
        done += window.len();
        bar.set_position(done as u64);
    }
    Ok(())
}

fn main() -> ExitCode {
    shell::finish(run(Arguments::parse()))
}

/// The recording is that of the `vad` example. Each part leaves its caches to the next.
#[test]
fn the_tokens_are_those_of_transformers() {
    let samples = read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../vad/downloads/speech.wav"));
    let (samples, mut listener) = (samples.unwrap(), Listener::new(None, false).unwrap());
    let cases: Vec<(usize, usize, Option<String>, Vec<u32>)> =
        serde_json::from_str(include_str!("../expected.json")).unwrap();
    for (start, end, language, expected) in cases {
        if language.is_some() {
            listener = Listener::new(language.as_deref(), false).unwrap();
        }
        let part = &samples[start * audio::RATE..end * audio::RATE];
        assert_eq!(listener.hear(part).unwrap(), expected, "from {start} s");
    }
    assert!(listener.hear(&[0.0; audio::RATE]).unwrap().is_empty());
}
