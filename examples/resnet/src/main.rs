//! Names what is in each JPEG on the command line, with ResNet-18 on timm's weights.

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader, ImageResult};

#[cfg_attr(not(feature = "gpu"), hardwire::model(weights = "downloads/resnet18.safetensors"))]
#[cfg_attr(
    feature = "sm_90",
    hardwire::model(weights = "downloads/resnet18.safetensors", target = "sm_90")
)]
#[cfg_attr(
    feature = "gfx942",
    hardwire::model(weights = "downloads/resnet18.safetensors", target = "gfx942")
)]
mod resnet {
    fn forward(w: Weights, image: Tensor<f32, 1, 3, 224, 224>) -> Tensor<f32, 1, 1000> {
        let mut x = image.conv(w.conv1, 64, kernel = 7, stride = 2, pad = 3);
        x = x.batch_norm(w.bn1).relu().max_pool(3, stride = 2, pad = 1);
        for (i, width, stride) in [(1, 64, 1), (2, 128, 2), (3, 256, 2), (4, 512, 2)] {
            x = block(w["layer{i}"][0], x, width, stride);
            x = block(w["layer{i}"][1], x, width, 1);
        }
        x.mean([2, 3]).linear(w.fc, 1000)
    }

    fn block(w: Weights, mut x: Tensor, width: usize, stride: usize) -> Tensor {
        let y = x.conv(w.conv1, width, kernel = 3, stride, pad = 1).batch_norm(w.bn1).relu();
        let y = y.conv(w.conv2, width, kernel = 3, pad = 1).batch_norm(w.bn2);
        if stride != 1 {
            x = x.conv(w.downsample[0], width, kernel = 1, stride).batch_norm(w.downsample[1]);
        }
        (x + y).relu()
    }
}

const CLASSES: &str = include_str!("../downloads/classes.txt");
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/cat.jpg");

/// Prepares a photograph as timm does for these weights: upright, scaled, cropped and normalised.
fn read_photograph(path: &Path) -> ImageResult<Box<resnet::Input>> {
    const SIDE: usize = 224;
    const SCALED: u32 = 235;
    const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
    const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut photograph = DynamicImage::from_decoder(decoder)?;
    photograph.apply_orientation(orientation);
    let square = photograph.resize_to_fill(SCALED, SCALED, FilterType::CatmullRom).into_rgb8();

    let (mut input, margin) = (resnet::Input::boxed(), (SCALED - SIDE as u32).div_ceil(2));
    for (at, value) in input.as_mut_slice().iter_mut().enumerate() {
        let (channel, y, x) = (at / (SIDE * SIDE), at / SIDE % SIDE, at % SIDE);
        let level = square[(x as u32 + margin, y as u32 + margin)][channel];
        *value = (f32::from(level) / 255.0 - MEAN[channel]) / DEVIATION[channel];
    }
    Ok(input)
}

/// The five likeliest classes, with their probabilities.
fn likeliest(scores: &resnet::Output) -> Vec<(f32, &'static str)> {
    let scores = scores.as_slice();
    let mut ranked: Vec<(f32, &str)> = scores.iter().copied().zip(CLASSES.lines()).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let weight = |score: f32| (score - ranked[0].0).exp();
    let total: f32 = scores.iter().copied().map(weight).sum();
    ranked[..5].iter().map(|&(score, class)| (weight(score) / total, class)).collect()
}

fn run() -> Result<(), Box<dyn Error>> {
    #[cfg(feature = "gpu")]
    let mut net = resnet::Model::load(&hardwire::Gpu::open(0, hardwire::Wait::Spin)?)?;
    #[cfg(not(feature = "gpu"))]
    let mut net = resnet::Model::try_boxed()?;

    let mut paths: Vec<_> = std::env::args_os().skip(1).collect();
    if paths.is_empty() {
        paths.push(SAMPLE.into());
    }
    for path in paths.iter().map(Path::new) {
        let image =
            read_photograph(path).map_err(|error| format!("{}: {error}", path.display()))?;
        let started = Instant::now();
        let scores = net.run(&image);
        #[cfg(feature = "gpu")]
        let scores = scores?;
        println!("{} ({:.1?})", path.display(), started.elapsed());
        for (probability, class) in likeliest(scores) {
            println!("{:6.1}%  {class}", 100.0 * probability);
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// The tolerance allows for another JPEG decoder and another resampler.
#[cfg(not(feature = "gpu"))]
#[test]
fn the_sample_gets_the_classes_that_timm_gives_it() {
    let image = read_photograph(Path::new(SAMPLE)).unwrap();
    let found = likeliest(resnet::Model::boxed().run(&image));
    for line in include_str!("../expected.txt").lines() {
        let (probability, class) = line.split_once(' ').unwrap();
        let (ours, _) = found.iter().find(|(_, name)| *name == class).expect(class);
        assert!((ours - probability.parse::<f32>().unwrap()).abs() < 0.02, "{found:?}");
    }
}
