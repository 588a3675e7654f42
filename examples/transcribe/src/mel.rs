//! Whisper's log-mel spectrogram.

use std::f32::consts::TAU;

use realfft::RealFftPlanner;

use crate::audio::{RATE, WINDOW};

const BANDS: usize = 80;
const FRAME: usize = 400;
const HOP: usize = 160;
const FRAMES: usize = WINDOW / HOP;

/// Fills `[BANDS, FRAMES]` from at most one window of samples, which silence completes.
pub fn spectrogram(samples: &[f32], features: &mut [f32]) {
    let (fourier, filters) = (RealFftPlanner::new().plan_fft_forward(FRAME), filters());
    let hann: [f32; FRAME] =
        std::array::from_fn(|at| 0.5 - 0.5 * (TAU * at as f32 / FRAME as f32).cos());
    let (mut frame, mut bins) = (fourier.make_input_vec(), fourier.make_output_vec());
    for time in 0..FRAMES {
        for (at, value) in frame.iter_mut().enumerate() {
            // The window is mirrored at both ends.
            let source = (time * HOP + at).abs_diff(FRAME / 2);
            *value = hann[at] * samples.get(source.min(2 * WINDOW - 2 - source)).unwrap_or(&0.0);
        }
        fourier.process(&mut frame, &mut bins).expect("the plan made both");
        for (band, filter) in filters.iter().enumerate() {
            let power: f32 =
                filter.iter().map(|&(bin, weight)| weight * bins[bin].norm_sqr()).sum();
            features[band * FRAMES + time] = power.max(1e-10).log10();
        }
    }
    let floor = features.iter().copied().fold(f32::MIN, f32::max) - 8.0;
    features.iter_mut().for_each(|level| *level = level.max(floor) / 4.0 + 1.0);
}

/// The bins and weights of triangles of equal area, evenly spaced on Slaney's scale.
fn filters() -> [Vec<(usize, f32)>; BANDS] {
    // The scale is linear up to 15 mels, which is 1 kHz, and logarithmic above.
    let step = 6.4f64.ln() / 27.0;
    let top = 15.0 + (RATE as f64 / 2000.0).ln() / step;
    let hertz = |edge: usize| match top * edge as f64 / (BANDS + 1) as f64 {
        mel @ ..15.0 => 1000.0 * mel / 15.0,
        mel => 1000.0 * (step * (mel - 15.0)).exp(),
    };
    std::array::from_fn(|band| {
        let [low, peak, high] = [band, band + 1, band + 2].map(hertz);
        let weighed = (0..=FRAME / 2).map(|bin| {
            let at = (bin * RATE / FRAME) as f64;
            let height = ((at - low) / (peak - low)).min((high - at) / (high - peak));
            (bin, (2.0 * height / (high - low)) as f32)
        });
        weighed.filter(|&(_, weight)| weight > 0.0).collect()
    })
}
