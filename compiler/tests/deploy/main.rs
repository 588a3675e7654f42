//! What a model needs in the field: budgets, self-tests, saved plans and endurance.

mod bare;
mod budget;
mod catalogue;
#[path = "../../../tests/counting/mod.rs"]
mod counting;
mod damage;
#[path = "../cpu/emulator.rs"]
mod emulator;
mod endurance;
mod entries;
mod exhibits;
mod fuzz;
mod gallery;
mod guards;
#[path = "../../../loader/examples/sanitized/islands.rs"]
mod islands;
mod loading;
mod memory;
mod opened;
mod rules;
mod self_test;
mod sizes;
mod stored;
#[expect(dead_code, reason = "the kernel tests use the rest")]
#[path = "../cpu/support.rs"]
mod support;
#[path = "../cpu/trees.rs"]
mod trees;

use hardwire_compiler::{Graph, Options, Tensor, compile, saved};
use hardwire_loader::document::Document;
use hardwire_loader::{Input, Instance, Plan};

/// The contents of a saved plan.
fn document(graph: &Graph, options: &Options) -> Document {
    saved::document(&compile(graph, options).unwrap(), options).unwrap()
}

/// Its binary file.
fn file(graph: &Graph, options: &Options) -> Vec<u8> {
    document(graph, options).to_binary().concat()
}

fn instance(file: &[u8]) -> Instance {
    // SAFETY: the compiler wrote it.
    unsafe { Instance::new(&Plan::from_bytes(file).unwrap()) }.unwrap()
}

/// The bytes of each output.
fn run(instance: &mut Instance, inputs: &[Tensor]) -> Vec<Vec<u8>> {
    let count = instance.plan().outputs().iter().filter(|port| port.length_of.is_none()).count();
    let inputs: Vec<_> = inputs.iter().map(Tensor::to_bytes).collect();
    let inputs: Vec<_> = inputs.iter().map(|bytes| Input::from_bytes(bytes)).collect();
    let outputs = instance.run(&inputs).unwrap();
    (0..count).map(|index| outputs.bytes(index).unwrap().to_vec()).collect()
}

/// The same from the compiler's own instance.
fn run_unsaved(graph: &Graph, options: &Options, inputs: &[Tensor]) -> Vec<Vec<u8>> {
    let compiled = compile(graph, options).unwrap();
    let outputs = hardwire_compiler::Instance::new(&compiled).unwrap().run(inputs).unwrap();
    outputs.iter().map(|output| output.to_bytes().to_vec()).collect()
}

/// A seeded number below `end`.
fn draw(state: &mut u64, end: usize) -> usize {
    *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    (*state >> 33) as usize % end
}
