//! Each line of the catalogue of CPU kernels gets a model, and its answer is checked.

use std::collections::BTreeSet;

use hardwire_compiler::reference::{F32_TOLERANCE, Reference};
use hardwire_compiler::{Instance, Isa, compile};
use hardwire_kernels::cpu::KERNELS;
use hardwire_kernels::targets::Processor;

use crate::emulator;
use crate::gallery::rooms;

#[test]
fn every_kernel_is_called_and_agrees_with_the_evaluator() {
    let mut called = BTreeSet::new();
    for isa in Processor::ALL.iter().map(|processor| Isa::named(processor.name)) {
        for room in rooms(isa) {
            let compiled = compile(&room.graph, &room.options).unwrap();
            let (program, known) = (compiled.program(), called.len());
            called.extend(program.list(program.contents().kernels).iter().copied());
            let found = match called.len() > known {
                true if emulator::runs(isa) => {
                    emulator::run(&compiled, &room.options, &room.inputs)
                }
                true if isa.is_present() => {
                    Instance::new(&compiled).unwrap().run(&room.inputs).unwrap()
                }
                _ => continue,
            };
            let allowed = Reference::new(&room.graph, &room.options).unwrap().run(&room.inputs);
            for (allowance, found) in allowed.unwrap().iter().zip(&found) {
                let share = allowance.share(found, F32_TOLERANCE);
                assert!(share <= 1.0, "{} is off by {share} allowances", room.name);
            }
        }
    }
    let missing = KERNELS.iter().filter(|kernel| !called.contains(&kernel.id));
    let missing = Vec::from_iter(missing.map(ToString::to_string));
    assert!(missing.is_empty(), "no model of exhibits.rs calls {missing:?}");
}
