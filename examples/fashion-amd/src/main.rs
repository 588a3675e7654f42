//! The `fashion` example as one binary for six AMD GPUs, which picks its kernels when it loads.

#[path = "../../fashion/pictures.rs"]
mod pictures;

use std::error::Error;
use std::process::ExitCode;

use hardwire::{Gpu, Wait};

#[hardwire::model(
    weights = "../fashion/weights.safetensors",
    target = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1151", "gfx1201"]
)]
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

/// Takes turns between the ways to run.
#[test]
fn scores_match_pytorch() -> Result<(), hardwire::gpu::Error> {
    use std::io::Write;

    use hardwire::gpu::{DeviceBuffer, ErrorKind, Stream};

    let mut first = match Gpu::open(0, Wait::Spin).and_then(|gpu| fashion::Model::load(&gpu)) {
        Err(error)
            if std::env::var_os("AMD_SIM_GPU").is_none()
                && [ErrorKind::NoDriver, ErrorKind::NoDevice, ErrorKind::WrongArchitecture]
                    .contains(&error.kind()) =>
        {
            _ = writeln!(std::io::stderr(), "skipped: {error}");
            return Ok(());
        }
        loaded => loaded?,
    };
    let (gpu, mut second, mut turn) = (first.gpu().clone(), first.another()?, 0);
    second.set_stream(&Stream::new(&gpu)?)?;
    let (mut input, mut output) = (DeviceBuffer::zeros(&gpu)?, DeviceBuffer::zeros(&gpu)?);
    let mut classify = |image: &fashion::Input| {
        turn = (turn + 1) % 3;
        match turn {
            0 => first.run(image).cloned(),
            1 => second.submit(image)?.wait().cloned(),
            _ => {
                let mut scores = fashion::Output::from_fn(|_| f32::NAN);
                input.upload(image)?;
                first.run_on_device(&input, &mut output)?;
                output.download(&mut scores).map(|()| scores)
            }
        }
    };
    pictures::assert_matches_pytorch(|image| classify(image).unwrap());
    Ok(())
}
