//! Classifies 300 pictures from Fashion-MNIST: `cargo run --release -p fashion`.

mod pictures;

#[hardwire::model(weights = "weights.safetensors")]
mod fashion {
    fn forward(w: Weights, image: Tensor<f32, 1, 1, 28, 28>) -> Tensor<f32, 1, 10> {
        let x = image.conv(w.conv1, 16, kernel = 3, pad = 1).batch_norm(w.bn1).relu().max_pool(2);
        let x = x.conv(w.conv2, 32, kernel = 3, pad = 1).batch_norm(w.bn2).relu().max_pool(2);
        x.flatten().linear(w.fc, 10).softmax()
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut net = fashion::Model::try_boxed()?;
    pictures::classify_all(|image| Ok(net.run(image).clone()))
}

#[test]
fn scores_match_pytorch() {
    let mut net = fashion::Model::boxed();
    pictures::assert_matches_pytorch(|image| net.run(image).clone());
}
