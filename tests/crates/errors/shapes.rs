#[hardwire::model(weights = random(1))]
mod net {
    fn forward(w: Weights, image: Tensor<f32, 1, 8, 16, 16>) -> Tensor<f32, 1, 10> {
        let mut x = image;
        for (i, stride) in [(1, 1), (2, 2), (3, 2)] {
            x = block(w["layer{i}"], x, stride);
        }
        let _check: Tensor<f32, 1, 16, 16, 8> = image;
        x.mean([2, 3]).linear(w.fc, 10)
    }

    fn block(w: Weights, x: Tensor, stride: usize) -> Tensor {
        let y = x.conv(w.conv1, 8, kernel = 3, stride, pad = 1);
        (x + y).relu()
    }
}

#[hardwire::model(N = [1, 2])]
mod returns {
    pub const WIDTH: usize = 4;

    fn forward(a: Tensor<f32, N, WIDTH>, b: Tensor<f32, 4, 3>) -> Tensor<f32, N, 4> {
        a.matmul(b)
    }
}

fn classify(net: &mut net::Model, image: &net::Input) -> usize {
    net.run(image).argmax()
}

fn main() {
    hardwire::const_assert!(net::ARENA_BYTES < 1000);
    classify(&mut net::Model::boxed(), &net::Input::zeros());
    let input: returns::Input<2> = returns::Input { a: Default::default(), b: Default::default() };
    println!("{:?} {}", returns::Model::boxed().run(&input), returns::WIDTH + 1);
}
