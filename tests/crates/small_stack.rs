//! Runs each family of kernels, unoptimised, on a thread with 256 KiB of stack.

#[hardwire::model(weights = random(1), target = ["avx512", "avx2", "neon"])]
mod net {
    fn forward(w: Weights, image: Tensor<f32, 1, 3, 512, 512>) -> Tensor<f32, 1, 10> {
        let x = image.conv(w.stem, 32, kernel = 4, stride = 16).relu().max_pool(2);
        let x = x.conv(w.wide, 32, kernel = 3, pad = 1).gelu();
        let x = x.conv(w.depthwise, 32, kernel = 3, stride = 2, pad = 1, groups = 32).silu();
        let x = x.flatten(2).transpose(1, 2).layer_norm(w.norm);
        attention(x, x, x, heads = 2).mean(1).linear(w.fc, 10).softmax()
    }
}

hardwire::const_assert!(net::ARENA_BYTES > 3 << 20);

fn main() {
    let run = || {
        let mut image = net::Input::boxed();
        image.fill_random(1);
        net::Model::boxed().run(&image).as_slice().iter().sum::<f32>()
    };
    let thread = std::thread::Builder::new().stack_size(256 << 10).spawn(run).unwrap();
    println!("{:.3}", thread.join().unwrap());
}
