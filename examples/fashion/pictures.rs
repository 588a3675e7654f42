//! The first 300 test pictures of Fashion-MNIST (Zalando Research, MIT licence), and the report.

use std::error::Error;
use std::io::Write;
use std::time::Instant;

use hardwire::Tensor;

type Image = Tensor<f32, 1, 1, 28, 28>;
type Scores = Tensor<f32, 1, 10>;

const CLASSES: [&str; 10] = [
    "T-shirt/top",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle boot",
];

/// Each picture, and its true class. A record is the class, then one byte for each pixel.
fn pictures() -> impl Iterator<Item = (Image, usize)> {
    include_bytes!("pictures.bin").chunks_exact(1 + 28 * 28).map(|record| {
        (Image::from_fn(|pixel| f32::from(record[1 + pixel]) / 255.0), record[0].into())
    })
}

/// Prints what `network` makes of each picture, then its accuracy and its latency.
pub fn classify_all(
    mut network: impl FnMut(&Image) -> Result<Scores, Box<dyn Error>>,
) -> Result<(), Box<dyn Error>> {
    let (mut report, mut times, mut right) = (Vec::new(), Vec::new(), 0);
    for (number, (image, truth)) in pictures().enumerate() {
        let started = Instant::now();
        let scores = network(&image)?;
        times.push(started.elapsed());

        let class = scores.argmax();
        let percent = 100.0 * scores.as_slice()[class];
        write!(report, "picture {number:3}: {:11} {percent:3.0}%", CLASSES[class])?;
        if class == truth {
            right += 1;
        } else {
            write!(report, "  wrong: its label is {}", CLASSES[truth])?;
        }
        writeln!(report)?;
    }
    times.sort();
    let (count, median) = (times.len(), times[times.len() / 2]);
    writeln!(report, "accuracy: {right} of {count} ({:.1}%)", 100.0 * right as f32 / count as f32)?;
    writeln!(report, "latency: {median:.1?} for a picture (median), {:.1?} at best", times[0])?;
    Ok(std::io::stdout().write_all(&report)?)
}

/// Compares every score with the one that train.py stored.
#[cfg(test)]
pub fn assert_matches_pytorch(mut network: impl FnMut(&Image) -> Scores) {
    let (expected, _) = include_bytes!("pytorch-scores.bin").as_chunks();
    let found: Vec<f32> =
        pictures().flat_map(|(image, _)| network(&image).as_slice().to_vec()).collect();
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.into_iter().zip(expected.iter().copied().map(f32::from_le_bytes))
    {
        assert!((found - expected).abs() < 1e-4, "{found} is not {expected}");
    }
}
