//! The README's model in int8, on all of Fashion-MNIST's test pictures.

use std::io::Write;
use std::process::Command;

use hardwire::Tensor;

/// Where Debian's `dataset-fashion-mnist` puts them.
const FOLDER: &str = "/usr/share/datasets/fashion-mnist";
/// What the same weights get right in PyTorch, in `f32`.
const RIGHT_IN_PYTORCH: usize = 9145;

// The ranges are from the first 500 training pictures.
#[hardwire::model(
    weights = "examples/fashion/weights.safetensors",
    precision = i8,
    ranges = "tests/models/fixtures/fashion.ranges"
)]
mod fashion {
    fn forward(w: Weights, image: Tensor<f32, 1, 1, 28, 28>) -> Tensor<f32, 1, 10> {
        let x = image.conv(w.conv1, 16, kernel = 3, pad = 1).batch_norm(w.bn1).relu().max_pool(2);
        let x = x.conv(w.conv2, 32, kernel = 3, pad = 1).batch_norm(w.bn2).relu().max_pool(2);
        x.flatten().linear(w.fc, 10).softmax()
    }
}

/// The elements of an IDX file with this many dimensions.
fn read(name: &str, rank: usize) -> Option<Vec<u8>> {
    let mut output =
        Command::new("gzip").arg("-dc").arg(format!("{FOLDER}/{name}")).output().ok()?;
    output.status.success().then(|| output.stdout.split_off(4 + 4 * rank))
}

#[test]
fn int8_loses_at_most_half_a_point() {
    let files = read("t10k-images-idx3-ubyte.gz", 3).zip(read("t10k-labels-idx1-ubyte.gz", 1));
    let Some((pictures, labels)) = files else {
        let why = "dataset-fashion-mnist is not installed";
        assert!(std::env::var_os("CI").is_none(), "{why}");
        _ = writeln!(std::io::stderr(), "skipped: {why}");
        return;
    };
    let mut net = fashion::Model::boxed();
    let is_right = |&(pixels, &label): &(&[u8], &u8)| {
        net.run(&Tensor::from_fn(|at| f32::from(pixels[at]) / 255.0)).argmax() == usize::from(label)
    };
    let right = pictures.chunks(28 * 28).zip(&labels).filter(is_right).count();
    println!("{right} of {} right in int8", labels.len());
    assert!(labels.len() == 10_000 && right + 50 >= RIGHT_IN_PYTORCH, "{right} are right");
}
