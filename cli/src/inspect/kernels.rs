//! The compiled kernel of each step of a GPU plan, as `inspect` shows it.

use std::collections::HashMap;
use std::path::Path;

use hardwire_compiler::files::write_atomically;
use hardwire_compiler::{Compiled, Error, Plan, Result, saved};
use hardwire_kernels::hip::{Object, objects};
use hardwire_program::Step;
use serde_json::Value;

use crate::inspect::usage::Usage;
use crate::terminal::{self, bytes, table};

/// By step. There are none for a CPU, and none for a step that the host takes.
#[derive(Default)]
pub struct Kernels(Vec<Option<(Vec<u8>, Usage)>>);

impl Kernels {
    /// Those of one plan. Unless they are to be written to a folder, a compiler is optional.
    pub fn of(compiled: &Compiled, plan: usize, folder: Option<&Path>) -> Result<Self> {
        match (Self::compile(compiled, plan), folder) {
            (Err(error), None) => {
                terminal::note(&format!("registers and shared memory are not shown: {error}"));
                Ok(Self::default())
            }
            (Ok(kernels), Some(folder)) => kernels.write(folder).map(|()| kernels),
            (kernels, _) => kernels,
        }
    }

    fn compile(compiled: &Compiled, plan: usize) -> Result<Self> {
        let (program, [bundle, _]) = (compiled.program(), saved::bundles(compiled)?);
        let objects: HashMap<u64, &[u8]> = objects(&bundle).collect();
        let kernel = |step: &Step| {
            let &Step::Launch { launch } = step else { return None };
            let launch = program.one(launch);
            let object = Object::of(objects.get(&(launch.kernel.get() as u64))?).code;
            let mut usage = Usage::of(object)?;
            usage.shared_bytes += launch.shared_bytes as u64;
            Some((object.to_vec(), usage))
        };
        let steps = program.list(program.schedules()[plan].steps).iter();
        Ok(Self(steps.filter(|_| compiled.target.gpu().is_some()).map(kernel).collect()))
    }

    fn each(&self) -> impl Iterator<Item = (usize, &(Vec<u8>, Usage))> {
        self.0.iter().enumerate().filter_map(|(step, kernel)| Some((step, kernel.as_ref()?)))
    }

    /// Writes `step_N.elf` for each, which the vendors' disassemblers read.
    fn write(&self, folder: &Path) -> Result<()> {
        if self.0.is_empty() {
            let error = Error::new("there are no GPU kernels to write");
            return Err(error.with_help("name a GPU with --target"));
        }
        std::fs::create_dir_all(folder)
            .map_err(|error| Error::new(format!("cannot create {}: {error}", folder.display())))?;
        self.each().try_for_each(|(step, (object, _))| {
            write_atomically(&folder.join(format!("step_{step}.elf")), object)
        })
    }

    /// A table to follow the schedule's, or nothing.
    pub fn report(&self, plan: &Plan) -> String {
        let Some((_, (_, first))) = self.each().next() else { return String::new() };
        let shared = if first.scalar_registers.is_some() { "LDS" } else { "shared" };
        let head = ["step", "kernel", "registers", "scalar", "spilled", shared, "scratch"];
        let count = |count: Option<u64>| count.map_or("-".into(), |count| count.to_string());
        let rows = self.each().map(|(step, (_, usage))| {
            [
                step.to_string(),
                plan.steps[step].kernel.clone(),
                usage.registers.to_string(),
                count(usage.scalar_registers),
                count(usage.spilled_registers),
                bytes(usage.shared_bytes),
                bytes(usage.scratch_bytes),
            ]
        });
        "\n".to_owned() + &table(b"><>>>>>", std::iter::once(head.map(String::from)).chain(rows))
    }

    /// Adds to each of the steps in a report.
    pub fn add_to(&self, steps: &mut Value) {
        for (step, (_, usage)) in self.each() {
            let step = &mut steps[step];
            step["registers"] = usage.registers.into();
            step["scalar_registers"] = usage.scalar_registers.into();
            step["spilled_registers"] = usage.spilled_registers.into();
            step["shared_bytes"] = usage.shared_bytes.into();
            step["scratch_bytes"] = usage.scratch_bytes.into();
        }
    }
}
