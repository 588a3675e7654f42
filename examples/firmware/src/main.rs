//! MLPerf Tiny's keyword spotter, DS-CNN, in int8. Its weights are seeded, not trained.
//!
//! The weights stay in flash and the arena is in `.bss`. There is no allocator.
#![cfg_attr(any(target_os = "none", target_family = "wasm"), no_std, no_main)]

mod board;

#[hardwire::model(
    weights = random(1),
    target = ["cortex-m4", "rv32im"],
    precision = i8,
    ranges = "keyword.ranges",
    max_ram = "10 KiB",
    max_flash = "40 KiB",
    self_test = true
)]
mod keyword {
    fn forward(w: Weights, features: Tensor<f32, 1, 1, 49, 10>) -> Tensor<f32, 1, 12> {
        let mut x = features.conv(w.stem, 64, kernel = [10, 4], stride = 2, pad = [5, 1]).relu();
        for block in 0..4 {
            x = x.conv(w.depthwise[block], 64, kernel = 3, pad = 1, groups = 64).relu();
            x = x.conv(w.pointwise[block], 64, kernel = 1).relu();
        }
        x.mean([2, 3]).linear(w.head, 12).softmax()
    }
}

static MODEL: hardwire::Static<keyword::Model> = hardwire::Static::new();

/// Prints the bits of each score for three seeded inputs. Gives the exit status.
fn listen() -> u8 {
    let Some(model) = MODEL.take() else { return 1 };
    if model.self_test().is_err() {
        board::write(b"the self-test failed\n");
        return 1;
    }
    for seed in 0..3 {
        // A microphone's features would be written here, straight into the arena.
        let scores = model.run_with(|features| features.fill_random(seed));
        board::write_bits(scores.as_slice());
    }
    0
}

#[cfg(not(any(target_os = "none", target_family = "wasm")))]
fn main() -> std::process::ExitCode {
    listen().into()
}
