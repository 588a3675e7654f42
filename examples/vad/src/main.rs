//! Marks the speech in a 16 kHz WAV file, frame by frame, with silero-vad.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

/// The model keeps its recurrent state from one run to the next.
#[hardwire::model(onnx = "downloads/silero_vad.onnx", bind(sr = 16000))]
mod vad {
    fn forward(
        #[name = "input"] audio: Tensor<f32, 1, 576>,
        #[next = "stateN"] state: State<f32, 2, 1, 128>,
    ) -> Tensor<f32, 1, 1>;
}

const RATE: u32 = 16_000;
/// A run takes the last `CONTEXT` samples of one frame, then the `FRAME` samples of the next.
const CONTEXT: usize = 64;
const FRAME: usize = 512;
const FRAME_SECONDS: f32 = FRAME as f32 / RATE as f32;
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/downloads/speech.wav");

/// The samples of a recording, from -1 to 1, with its channels mixed.
fn read_wav(path: &Path) -> Result<Vec<f32>, Box<dyn Error>> {
    let mut reader = hound::WavReader::open(path)?;
    let hound::WavSpec { channels, sample_rate, bits_per_sample, sample_format } = reader.spec();
    if sample_rate != RATE {
        let remedy = format!("convert it with `ffmpeg -i IN.wav -ar {RATE} OUT.wav`");
        return Err(format!("it is sampled at {sample_rate} Hz; {remedy}").into());
    }
    let step = 0.5f32.powi(i32::from(bits_per_sample) - 1);
    let samples: Result<Vec<f32>, _> = match sample_format {
        hound::SampleFormat::Float => reader.samples().collect(),
        hound::SampleFormat::Int => {
            reader.samples().map(|it| it.map(|x: i32| x as f32 * step)).collect()
        }
    };
    let mix = |instant: &[f32]| instant.iter().sum::<f32>() / f32::from(channels);
    Ok(samples?.chunks(channels.into()).map(mix).collect())
}

/// The probability of speech in each frame of one recording.
fn listen(net: &mut vad::Model, samples: &[f32]) -> Vec<f32> {
    net.reset();
    let mut window = vad::Input::zeros();
    let hear = |frame: &[f32]| {
        let audio = window.as_mut_slice();
        audio.copy_within(FRAME.., 0);
        audio[CONTEXT..].fill(0.0);
        audio[CONTEXT..][..frame.len()].copy_from_slice(frame);
        net.run(&window).as_slice()[0]
    };
    samples.chunks(FRAME).map(hear).collect()
}

fn run() -> Result<(), Box<dyn Error>> {
    const FRAMES_IN_A_LINE: usize = 100;
    let path = PathBuf::from(std::env::args_os().nth(1).unwrap_or(SAMPLE.into()));
    let samples = read_wav(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    let mut net = vad::Model::try_boxed()?;
    let started = Instant::now();
    let speech: Vec<bool> = listen(&mut net, &samples).iter().map(|&it| it >= 0.5).collect();
    let time = started.elapsed() / speech.len().max(1) as u32;

    for (line, frames) in speech.chunks(FRAMES_IN_A_LINE).enumerate() {
        let marks: String = frames.iter().map(|&spoken| if spoken { '#' } else { '.' }).collect();
        println!("{:6.1} s  {marks}", (line * FRAMES_IN_A_LINE) as f32 * FRAME_SECONDS);
    }
    let spoken = speech.iter().filter(|&&spoken| spoken).count();
    println!("speech (#) in {spoken} of {} frames of 32 ms; {time:.1?} for a frame", speech.len());
    Ok(())
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

#[test]
fn a_whole_recording_matches_the_makers_package_again_after_a_reset() {
    let (expected, _) = include_bytes!("../expected.bin").as_chunks();
    let (mut net, samples) = (vad::Model::boxed(), read_wav(Path::new(SAMPLE)).unwrap());
    let found = listen(&mut net, &samples);
    assert_eq!(found.len(), expected.len());
    for (frame, (found, &expected)) in found.iter().zip(expected).enumerate() {
        let expected = f32::from_le_bytes(expected);
        assert!((found - expected).abs() < 1e-4, "frame {frame}: {found} is not {expected}");
    }
    assert_eq!(listen(&mut net, &samples), found);
}
