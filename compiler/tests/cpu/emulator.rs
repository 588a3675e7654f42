//! Runs NEON plans on another architecture's machine, through the loader's `pipe` example.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use hardwire_compiler::{Compiled, Isa, Options, Tensor, saved};

/// Names the command, with its arguments after spaces.
const VARIABLE: &str = "HARDWIRE_NEON_RUNNER";

/// An emulator takes long to start and to translate the kernels, so each is used again.
static IDLE: Mutex<Vec<Child>> = Mutex::new(Vec::new());

pub fn runs(isa: Isa) -> bool {
    isa.architecture == Isa::named("neon").architecture
        && !isa.is_present()
        && std::env::var_os(VARIABLE).is_some()
}

fn start() -> Child {
    let line = std::env::var(VARIABLE).unwrap();
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
}

pub fn run(compiled: &Compiled, options: &Options, inputs: &[Tensor]) -> Vec<Tensor> {
    let mut emulator = IDLE.lock().unwrap().pop().unwrap_or_else(start);
    let plan = saved::document(compiled, options).unwrap().to_binary().concat();
    let requests = emulator.stdin.as_mut().unwrap();
    for message in [plan.into()].into_iter().chain(inputs.iter().map(Tensor::to_bytes)) {
        requests.write_all(&(message.len() as u32).to_le_bytes()).unwrap();
        requests.write_all(&message).unwrap();
    }
    let replies = emulator.stdout.as_mut().unwrap();
    let receive = |port: &hardwire_compiler::plan::Port| {
        let mut length = [0; 4];
        replies.read_exact(&mut length).expect("the emulator has stopped");
        let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
        replies.read_exact(&mut bytes).unwrap();
        Tensor::from_bytes(port.ty.clone(), bytes).unwrap()
    };
    let outputs = compiled.plans[0].outputs.ports.iter().map(receive).collect();
    IDLE.lock().unwrap().push(emulator);
    outputs
}

#[test]
fn neon_is_among_the_tested() {
    if !crate::support::isas().any(|isa| isa == Isa::named("neon")) {
        assert!(std::env::var_os("CI").is_none(), "{VARIABLE} is not set");
        _ = writeln!(std::io::stderr(), "skipped: NEON needs {VARIABLE}, which ./test sets");
    }
}
