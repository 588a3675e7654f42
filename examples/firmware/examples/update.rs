//! Firmware with no model of its own, which verifies and runs a saved plan.
//!
//! It reads `keyword.plan` from the host, where a product would have it in a slot of its flash.
#![no_std]
#![no_main]

#[path = "../src/board/mod.rs"]
mod board;

use hardwire::Tensor;
use hardwire_loader::bare::{Kernel, Model};
use semihosting::io::Read;

/// A plan may call any of these, and no other kernel is linked.
static KERNELS: &[Kernel] = hardwire_loader::kernels!["integer", "portable::softmax"];

#[repr(align(64))]
struct Slot([u8; 48 << 10]);

fn listen() -> u8 {
    let (mut slot, mut memory) = (Slot([0; _]), [0; 17 << 10]);
    let file = semihosting::fs::File::open(c"keyword.plan");
    let Ok(length) = file.and_then(|mut file| file.read(&mut slot.0)) else { return 1 };
    run(&slot.0[..length], &mut memory)
        .inspect_err(|error| semihosting::println!("{error}"))
        .is_err()
        .into()
}

fn run(plan: &[u8], memory: &mut [u8]) -> Result<(), hardwire_loader::Error> {
    // SAFETY: the test that starts this program wrote the plan. A product checks a signature first.
    let mut model = unsafe { Model::new(plan, KERNELS, memory) }?;
    model.self_test()?;
    for seed in 0..3 {
        let features = Tensor::<f32, 1, 1, 49, 10>::random(seed);
        board::write_bits(model.run(&[features.as_slice().into()])?.get(0)?);
    }
    Ok(())
}
