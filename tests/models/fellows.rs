//! The targets of one binary share their weights.
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]

/// Its weights are too many for a literal. The second layer is small, so each target packs its own.
#[hardwire::model(weights = random(3), target = ["avx512", "avx2", "neondot", "neon"], self_test = true)]
mod several {
    fn forward(w: Weights, x: Tensor<f32, 24, 256>) -> Tensor<f32, 24, 20> {
        x.linear(w.wide, 384).relu().linear(w.head, 20)
    }
}

#[test]
fn the_weights_are_in_the_binary_once() {
    const ONCE: usize = 4 * 384 * (256 + 20);
    assert!((ONCE..ONCE * 3 / 2).contains(&std::hint::black_box(several::WEIGHT_BYTES)));
    several::Model::boxed().self_test().unwrap();
}
