//! Reads a recording as Whisper wants it: one channel at 16 kHz, in windows of at most 30 s.

use std::io::Read;

use anyhow::{Result, ensure};
use hound::{SampleFormat, WavReader, WavSpec};
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler};

pub const RATE: usize = 16_000;
pub const WINDOW: usize = 30 * RATE;

/// The samples of a WAV file, from -1 to 1.
pub fn read(file: impl Read) -> Result<Vec<f32>> {
    let remedy = |error| anyhow::anyhow!("{error}; `ffmpeg -i IN OUT.wav` makes a plain WAV file");
    let mut reader = WavReader::new(file).map_err(remedy)?;
    let WavSpec { channels, sample_rate: rate, bits_per_sample, sample_format } = reader.spec();
    ensure!((1_000..=768_000).contains(&rate), "it claims {rate} Hz, but 1 to 768 kHz are read");
    let step = 0.5f32.powi(i32::from(bits_per_sample) - 1);
    let samples: Box<dyn Iterator<Item = _>> = match sample_format {
        SampleFormat::Float => Box::new(reader.samples()),
        SampleFormat::Int => Box::new(reader.samples().map(|it| it.map(|x: i32| x as f32 * step))),
    };
    let mut mixed = Vec::new();
    for (channel, sample) in (0..channels).cycle().zip(samples) {
        let share = sample.map_err(remedy)? / f32::from(channels);
        ensure!(share.is_finite(), "the sample at {} s is {share}", mixed.len() / rate as usize);
        match mixed.last_mut() {
            Some(sum) if channel > 0 => *sum += share,
            _ => mixed.push(share),
        }
    }
    if rate as usize == RATE || mixed.is_empty() {
        return Ok(mixed);
    }
    let mut resampler = Fft::new(rate as usize, RATE, 1024, 1, FixedSync::Both)?;
    let input = InterleavedSlice::new(&mixed, 1, mixed.len())?;
    Ok(resampler.process_all(&input, mixed.len(), None)?.take_data())
}

/// Each window but the last ends at its quietest moment after 20 s, so as not to cut a word.
pub fn windows(mut samples: &[f32]) -> impl Iterator<Item = &[f32]> {
    const PAUSE: usize = RATE / 5;
    std::iter::from_fn(move || {
        let loudness =
            |at: usize| samples[at - PAUSE / 2..][..PAUSE].iter().map(|x| x * x).sum::<f32>();
        // The last window gets a second at least, since Whisper invents words for less.
        let latest = (WINDOW - PAUSE / 2).min(samples.len().saturating_sub(RATE));
        let cuts = (20 * RATE..=latest).rev().step_by(PAUSE / 4).filter(|_| samples.len() > WINDOW);
        let quietest = cuts.map(|at| (loudness(at), at)).min_by(|a, b| a.0.total_cmp(&b.0));
        let window;
        (window, samples) = samples.split_at(quietest.map_or(samples.len(), |(_, at)| at));
        Some(window).filter(|window| !window.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use std::f32::consts::TAU;
    use std::io::Cursor;

    use super::*;

    /// A quarter of a second of 440 Hz, all in the first channel.
    fn tone(spec: WavSpec) -> Vec<u8> {
        let mut file = Cursor::new(Vec::new());
        let mut writer = hound::WavWriter::new(&mut file, spec).unwrap();
        for at in 0..spec.sample_rate / 4 {
            let level = 0.9 * (TAU * 440.0 * at as f32 / spec.sample_rate as f32).sin();
            for level in (0..spec.channels).map(|channel| if channel == 0 { level } else { 0.0 }) {
                let code = level * 2f32.powi(i32::from(spec.bits_per_sample) - 1);
                match spec.sample_format {
                    SampleFormat::Float => writer.write_sample(level).unwrap(),
                    SampleFormat::Int => writer.write_sample(code.round() as i32).unwrap(),
                }
            }
        }
        writer.finalize().unwrap();
        file.into_inner()
    }

    #[test]
    fn any_rate_depth_and_channels_give_the_same_tone() {
        use SampleFormat::{Float, Int};
        for (sample_rate, channels, bits_per_sample, sample_format) in
            [(16_000, 1, 16, Int), (8_000, 1, 8, Int), (44_100, 2, 24, Int), (48_000, 6, 32, Float)]
        {
            let file = tone(WavSpec { channels, sample_rate, bits_per_sample, sample_format });
            let samples = read(&file[..]).unwrap();
            assert_eq!(samples.len(), RATE / 4);
            // Projected on the tone, so that a delay of part of a sample does not count.
            let [sine, cosine] = [f32::sin, f32::cos].map(|wave| {
                let product = |at: usize| samples[at] * wave(TAU * 440.0 * at as f32 / RATE as f32);
                (400..3600).map(product).sum::<f32>() / 1600.0
            });
            let level = sine.hypot(cosine) * f32::from(channels);
            assert!((level - 0.9).abs() < 0.01, "{level} from {sample_rate} Hz");
            assert!(read(&file[..file.len() - 9]).unwrap_err().to_string().contains("ffmpeg"));
        }
    }

    #[test]
    fn windows_end_in_pauses_and_lose_nothing() {
        let mut samples = vec![0.5; 70 * RATE];
        for second in [10, 24, 50] {
            samples[second * RATE..][..RATE / 2].fill(0.0);
        }
        assert!(windows(&samples).map(|window| window.len() / RATE).eq([24, 26, 19]));
        assert_eq!(windows(&samples).map(<[f32]>::len).sum::<usize>(), samples.len());
        assert_eq!(windows(&samples[..WINDOW]).count(), 1);
        assert_eq!(windows(&[]).count(), 0);
    }
}
