//! Runs a plan once, between two calls of `getppid`, for benches/compare_arm.py to count.
//!
//! The arguments are the plan and a file of bytes for each input. It prints the first output's bytes.

use std::error::Error;
use std::io::Write;

use hardwire_loader::{Input, Instance, Plan};

fn mark() {
    #[cfg(unix)]
    let _ = std::os::unix::process::parent_id();
}

fn main() -> Result<(), Box<dyn Error>> {
    let files: Vec<Vec<u8>> =
        std::env::args_os().skip(1).map(std::fs::read).collect::<Result<_, _>>()?;
    let (plan, inputs) = files.split_first().ok_or("usage: counted PLAN INPUT..")?;
    let plan = Plan::from_bytes(plan)?;
    let inputs: Vec<Input<'_>> = inputs.iter().map(|bytes| Input::from_bytes(bytes)).collect();
    // SAFETY: the plan comes from the script that started this program.
    let mut instance = unsafe { Instance::new(&plan) }?;
    mark();
    let outputs = instance.run(&inputs)?;
    mark();
    Ok(std::io::stdout().write_all(outputs.bytes(0)?)?)
}
