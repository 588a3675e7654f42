#[hardwire::model(weights = "net.safetensors")]
mod misspelt {
    fn forward(w: Weights, x: Tensor<f32, 1, 1, 3, 3>) -> Tensor<f32, 1, 10> {
        x.conv(w.layer1.conv_1, 4, kernel = 3).flatten().linear(w.fc, 10)
    }
}

#[hardwire::model(weights = "net.safetensors")]
mod misshapen {
    fn forward(w: Weights, x: Tensor<f32, 1, 1, 3, 3>) -> Tensor<f32, 1, 12> {
        x.conv(w.layer1.conv1, 4, kernel = 3).flatten().linear(w.fc, 12)
    }
}

#[hardwire::model(weights = "net.safetensors")]
mod forgotten {
    fn forward(w: Weights, x: Tensor<f32, 1, 1, 3, 3>) -> Tensor<f32, 1, 4> {
        x.conv(w.layer1.conv1, 4, kernel = 3).flatten()
    }
}

fn main() {}
