//! The attribute's options reach the kernels, and the command's compiler gives the same bits.

use hardwire::{Idle, PoolOptions};
use hardwire_compiler::{Instance, Tensor, compile, declared};

#[hardwire::model(weights = random(1))]
mod plain {
    fn forward(w: Weights, image: Tensor<f32, 1, 16, 24, 24>) -> Tensor<f32, 1, 256> {
        let x = image.conv(w.conv, 32, kernel = 3).gelu().max_pool(2).flatten(2).transpose(1, 2);
        attention(x, x, x, heads = 2).layer_norm(w.norm)[(.., ..16)].flatten().linear(w.fc, 256)
    }
}

#[hardwire::model(weights = random(1), threads = 2, fast_math, target = ["portable", "avx2", "avx512", "neon"])]
mod fast {
    fn forward(w: Weights, image: Tensor<f32, 1, 16, 24, 24>) -> Tensor<f32, 1, 256> {
        let x = image.conv(w.conv, 32, kernel = 3).gelu().max_pool(2).flatten(2).transpose(1, 2);
        attention(x, x, x, heads = 2).layer_norm(w.norm)[(.., ..16)].flatten().linear(w.fc, 256)
    }
}

#[hardwire::model(weights = random(1), precision = f16, keep = ["conv"], target = "portable")]
mod half {
    fn forward(w: Weights, image: Tensor<f32, 1, 16, 24, 24>) -> Tensor<f32, 1, 256> {
        let x = image.conv(w.conv, 32, kernel = 3).gelu().max_pool(2).flatten(2).transpose(1, 2);
        attention(x, x, x, heads = 2).layer_norm(w.norm)[(.., ..16)].flatten().linear(w.fc, 256)
    }
}

fn load(name: &str) -> declared::Declared {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/models/options.rs");
    declared::load(file.as_ref(), Some(name)).unwrap()
}

#[test]
fn the_macro_and_the_command_give_the_same_bits() {
    let image = plain::Input::random(1);
    let options = PoolOptions { idle: Idle::Spin, ..PoolOptions::default() };
    let answers = [
        ("plain", plain::Model::boxed().run(&image).clone()),
        ("fast", fast::Model::try_boxed_with(options).unwrap().run(&image).clone()),
        ("half", half::Model::boxed().run(&image).clone()),
    ];
    for (name, found) in &answers {
        let model = load(name);
        let compiled = compile(&model.graphs[0], &model.options).unwrap();
        let inputs = [Tensor::new(&[1, 16, 24, 24], image.as_slice())];
        let expected = Instance::new(&compiled).unwrap().run(&inputs).unwrap();
        assert_eq!(
            Tensor::new(&[1, 256], found.as_slice()).to_bytes(),
            expected[0].to_bytes(),
            "{name}"
        );
        let exact = answers[0].1.as_slice();
        assert!(found.as_slice().iter().zip(exact).all(|(a, b)| (a - b).abs() < 2e-2), "{name}");
    }
    assert_ne!(answers[2].1, answers[0].1);
    assert!(load("fast").options.fast_math && load("fast").options.threads == 2);
}

#[test]
fn the_fastest_target_that_the_processor_has_is_chosen() {
    assert_eq!(fast::Model::boxed().target(), load("fast").options.target.to_string());
    assert_eq!(half::Model::boxed().target(), "portable");
}

#[hardwire::model(weights = random(1))]
mod observed {
    fn forward(w: Weights, x: Tensor<f32, 24, 48>) -> Tensor<f32, 24, 16> {
        x.linear(w.first, 48).relu().linear(w.second, 16)
    }
}

#[test]
fn an_observer_sees_each_step_of_the_schedule() {
    let (mut net, x, mut seen) = (observed::Model::boxed(), observed::Input::random(1), Vec::new());
    let output = net.run_observed(&x, |step| seen.push((step.index, step.name))).clone();
    assert_eq!(seen, [(0, "first"), (1, "second")]);
    assert_eq!(net.run(&x), &output);
    assert_eq!((observed::STEPS, observed::Model::MACS), (2, 24 * 48 * (48 + 16)));
}
