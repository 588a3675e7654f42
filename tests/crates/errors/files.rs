#[hardwire::model(weights = "absent.safetensors")]
mod absent {
    fn forward(w: Weights, x: Tensor<f32, 1, 4>) -> Tensor<f32, 1, 10> {
        x.linear(w.fc, 10)
    }
}

#[hardwire::model(weights = "cut.safetensors")]
mod cut {
    fn forward(w: Weights, x: Tensor<f32, 1, 4>) -> Tensor<f32, 1, 10> {
        x.linear(w.fc, 10)
    }
}

#[hardwire::model(weights = "pointer.safetensors")]
mod pointer {
    fn forward(w: Weights, x: Tensor<f32, 1, 4>) -> Tensor<f32, 1, 10> {
        x.linear(w.fc, 10)
    }
}

#[hardwire::model(onnx = "cut.onnx")]
mod cut_onnx {}

#[hardwire::model(onnx = "open.onnx")]
mod open {}

#[hardwire::model(onnx = "vendor.onnx")]
mod unknown_operator {}

#[hardwire::model(onnx = "net.ort")]
mod another_format {}

#[hardwire::model(weights = "net-00001-of-00002.safetensors")]
mod one_shard {
    fn forward(w: Weights, x: Tensor<f32, 1, 4>) -> Tensor<f32, 1, 10> {
        x.linear(w.fc, 10)
    }
}

#[hardwire::model(onnx = "open.onnx")]
mod misspelt_input {
    fn forward(x: Tensor<f32, 2, 3>, scael: Tensor<f32, 3>);
}

fn main() {}
