//! The `fashion` example on a GPU. For an AMD MI300, change the target to `gfx942`.

#[path = "../../fashion/pictures.rs"]
mod pictures;

use std::error::Error;
use std::process::ExitCode;

use hardwire::{Gpu, Wait};

#[hardwire::model(weights = "../fashion/weights.safetensors", target = "sm_90")]
mod fashion {
    fn forward(w: Weights, image: Tensor<f32, 1, 1, 28, 28>) -> Tensor<f32, 1, 10> {
        let x = image.conv(w.conv1, 16, kernel = 3, pad = 1).batch_norm(w.bn1).relu().max_pool(2);
        let x = x.conv(w.conv2, 32, kernel = 3, pad = 1).batch_norm(w.bn2).relu().max_pool(2);
        x.flatten().linear(w.fc, 10).softmax()
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let gpu = Gpu::open(0, Wait::Spin)?;
    let mut net = fashion::Model::load(&gpu)?;
    pictures::classify_all(|image| Ok(net.run(image)?.clone()))
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

#[test]
#[ignore = "needs a GPU"]
fn scores_match_pytorch() {
    let gpu = Gpu::open(0, Wait::Spin).unwrap();
    let mut net = fashion::Model::load(&gpu).unwrap();
    pictures::assert_matches_pytorch(|image| net.run(image).unwrap().clone());
}
