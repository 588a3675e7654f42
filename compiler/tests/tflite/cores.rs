//! The same cases as machine code.

use std::process::Command;

use hardwire_compiler::{Emulator, Isa, Options, Target, compile};

use crate::{CASES, check, difference, import, runs};

#[test]
fn a_microcontrollers_twin_gives_what_litert_does() {
    CASES.iter().for_each(|paths| check(paths, Some(Target::Cpu(Isa::named("cortex-m4")))));
}

#[test]
fn so_does_its_machine_code() {
    let is_here = |program: &&str| Command::new(program).arg("--version").output().is_ok();
    if !["qemu-system-arm", "qemu-system-riscv32"].iter().all(is_here) {
        return assert!(std::env::var_os("CI").is_none(), "QEMU is not installed");
    }
    let Some(paths) = &*CASES else { return };
    let mut cores = ["cortex-m4", "cortex-m55", "cortex-m0plus", "rv32im"].into_iter().cycle();
    let (mut options, mut emulated) = (Options::default(), 0);
    for (path, core) in paths.iter().zip(&mut cores) {
        options.target = Target::Cpu(Isa::named(core));
        let compiled = compile(&import(path).unwrap(), &options).unwrap();
        if !compiled.plans[0].steps.iter().all(|step| step.kernel.starts_with("core::")) {
            continue;
        }
        let (inputs, expected): (Vec<_>, Vec<_>) =
            runs(path).into_iter().map(|[x, y]| (x, y)).unzip();
        let found =
            Emulator::new(&compiled, 0).and_then(|it| it.run(None, &inputs)).unwrap().outputs;
        for (found, expected) in found.iter().flatten().zip(expected.iter().flatten()) {
            assert_eq!(difference(found, expected), None, "{path:?} on {core}");
        }
        emulated += 1;
    }
    assert!(emulated >= 10, "only {emulated} cases are all machine code");
}
