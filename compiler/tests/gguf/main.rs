//! GGUF files, against the answers of llama.cpp's `gguf` package: see `make_fixtures.py`.

#[path = "../cpu/emulator.rs"]
mod emulator;
mod files;
mod kernels;
#[expect(dead_code, reason = "the kernel tests use the rest")]
#[path = "../cpu/support.rs"]
mod support;

use hardwire_compiler::import::gguf::Gguf;

const TYPES: &[u8] = include_bytes!("types.gguf");

/// Each has a matrix of that name, and its values under `NAME.answer`.
const PACKED: [&str; 12] = [
    "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL",
    "IQ4_XS",
];

fn types() -> Gguf {
    Gguf::from_bytes(TYPES).unwrap()
}
