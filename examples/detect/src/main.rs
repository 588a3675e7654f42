//! Finds the objects in a photograph, and draws their boxes on a copy.

mod detr;
mod draw;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbImage};

/// Finds the objects in a photograph, and draws their boxes on a copy.
#[derive(Parser)]
struct Arguments {
    /// A JPEG or PNG file
    photograph: PathBuf,
    /// The copy, as .jpg or .png [default: NAME.boxes.jpg in this folder]
    #[arg(short, long)]
    output: Option<PathBuf>,
    /// The score that an object must pass, from 0 to 1
    #[arg(short, long, default_value_t = 0.9)]
    threshold: f32,
}

struct Object {
    name: String,
    class: usize,
    score: f32,
    /// Left, top, right and bottom, in pixels.
    corners: [u32; 4],
}

fn read_upright(path: &Path) -> Result<RgbImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut photograph = DynamicImage::from_decoder(decoder)?;
    photograph.apply_orientation(orientation);
    Ok(photograph.into_rgb8())
}

fn find(photograph: &RgbImage, threshold: f32) -> Result<Vec<Object>> {
    let size = [photograph.width(), photograph.height()].map(|side| side as f32);
    let scale = detr::SIDE as f32 / size[0].max(size[1]);
    let [width, height] = size.map(|side| (side * scale).round().max(1.0) as u32);
    let scaled = imageops::resize(photograph, width, height, FilterType::Triangle);

    let mut net = detr::Model::try_boxed()?;
    let found = net.run_with(|input| {
        let lines = input.pixels.as_mut_slice().chunks_mut(3 * detr::SIDE);
        for (line, pixels) in lines.zip(scaled.chunks(3 * width as usize)) {
            line[..pixels.len()].copy_from_slice(pixels);
        }
        input.size.as_mut_slice().copy_from_slice(&[width.into(), height.into()]);
    });

    let config: serde_json::Value =
        serde_json::from_str(include_str!(concat!(env!("DETECT_MODEL"), "/config.json")))?;
    let count = found.scores.as_slice().partition_point(|&score| score > threshold);
    let object = |at: usize| {
        let class = found.classes[at] as usize;
        let name = config["id2label"][class.to_string()].as_str().unwrap_or("?").to_owned();
        let corner =
            |i: usize| (found.corners[[at, i]].clamp(0.0, 1.0) * size[i % 2]).round() as u32;
        Object { name, class, score: found.scores[at], corners: [0, 1, 2, 3].map(corner) }
    };
    Ok((0..count).map(object).collect())
}

fn run(Arguments { photograph: path, output, threshold }: Arguments) -> Result<()> {
    ensure!((0.0..=1.0).contains(&threshold), "--threshold is from 0 to 1, not {threshold}");
    let mut picture = read_upright(&path).with_context(|| path.display().to_string())?;
    let beside = || Path::new(path.file_name().unwrap_or_default()).with_extension("boxes.jpg");
    let output = output.unwrap_or_else(beside);
    let format = ImageFormat::from_path(&output).ok().filter(ImageFormat::writing_enabled);
    let format = format.with_context(|| format!("{}: end it in .jpg or .png", output.display()))?;

    let objects = find(&picture, threshold)?;
    // The best is drawn last, on top.
    objects.iter().rev().for_each(|object| draw::mark(&mut picture, object));
    shell::write_whole(&output, |file| Ok(picture.write_to(file, format)?))?;
    for Object { name, score, corners: [left, top, right, bottom], .. } in &objects {
        shell::print(format!(
            "{:5.1}%  {name}  ({left}, {top}) to ({right}, {bottom})",
            100.0 * score
        ))?;
    }
    eprintln!("drew {} on {}", objects.len(), output.display());
    Ok(())
}

fn main() -> ExitCode {
    shell::finish(run(Arguments::parse()))
}

/// The tolerances allow for another JPEG decoder and another resampler.
#[test]
fn the_sample_has_the_objects_that_transformers_finds() {
    let cat = Path::new(env!("CARGO_MANIFEST_DIR")).join("../resnet/cat.jpg");
    let found = find(&read_upright(&cat).unwrap(), 0.9).unwrap();
    let expected: Vec<(String, f32, [f32; 4])> =
        serde_json::from_str(include_str!("../expected.json")).unwrap();
    assert_eq!(found.len(), expected.len());
    for (found, (name, score, corners)) in found.iter().zip(expected) {
        assert!(
            found.name == name && (found.score - score).abs() < 0.002,
            "{name}: {}",
            found.score
        );
        let is_near = |at: usize| (found.corners[at] as f32 - corners[at]).abs() < 2.0;
        assert!((0..4).all(is_near), "{:?} is not {corners:?}", found.corners);
    }
}
