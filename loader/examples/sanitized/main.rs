//! Runs plans in the ways that let a sanitizer see most. `.ci/sanitize` builds it.
//!
//! Each argument is a plan, whose inputs are the files `PLAN.0`, `PLAN.1` and so on.

mod islands;

use std::any::Any;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use hardwire_loader::{Input, Instance, Plan};
use hardwire_program::Step;

struct Sanitizers;

impl islands::Watch for Sanitizers {
    fn place(&self, bytes: &[u8]) -> (*mut u8, Box<dyn Any>) {
        islands::on_heap(bytes)
    }

    /// The pool takes back the parts that a worker is late for, which would hide a race by chance.
    fn share(&self, parts: usize, run: impl Fn(usize) + Sync) {
        let run = &run;
        thread::scope(|scope| {
            (1..parts).for_each(|part| _ = scope.spawn(move || run(part)));
            run(0);
        });
    }
}

fn run(path: &Path) -> Result<(), Box<dyn Error>> {
    let plan = Plan::open(path)?;
    let read = |index: usize| fs::read(path.with_extension(index.to_string()));
    let files: Vec<Vec<u8>> = (0..plan.inputs().len()).map(read).collect::<Result<_, _>>()?;
    let inputs: Vec<Input<'_>> = files.iter().map(|bytes| Input::from_bytes(bytes)).collect();
    // SAFETY: the plan comes from the test that started this program.
    let mut instance = unsafe { Instance::new(&plan) }?;
    let program = plan.document().program.get();
    if !program.contents().self_test.is_empty() {
        instance.self_test()?;
    }
    // The second run finds the arena and the pool as the first left them.
    instance.run(&inputs)?;
    instance.run(&inputs)?;

    let (schedule, mut arena) = (&program.schedules()[0], vec![0; plan.arena_bytes()]);
    if !program.list(schedule.steps).iter().any(|step| matches!(step, Step::Label)) {
        for (port, bytes) in program.list(schedule.inputs.ports).iter().zip(&files) {
            arena[schedule.inputs.offset + port.offset..][..bytes.len()].copy_from_slice(bytes);
        }
        islands::run(program, &mut arena, &Sanitizers);
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    env::args_os().skip(1).try_for_each(|path| run(&PathBuf::from(path)))
}
