//! The `hardwire` command: compiles and runs a model in this process, with no need for rustc.

mod allocator;
mod args;
mod bench;
mod build;
mod c_library;
mod calibrate;
mod data_set;
mod devices;
mod inputs;
mod inspect;
mod model;
mod new;
mod origin;
mod run;
mod samples;
mod tensors;
mod terminal;
mod tune;
mod verify;

use std::process::ExitCode;

use clap::Parser;

/// Inspects, runs, checks and times neural networks.
#[derive(Parser)]
#[command(name = "hardwire", version)]
#[command(after_help = "Exit status: 0 for success, 1 for a mismatch, 2 for bad input or use.")]
enum Command {
    /// Make a crate that builds and runs a model file
    New(new::Args),
    /// Show a model's ports, schedule, kernel settings and memory
    Inspect(inspect::Args),
    /// Run a model on tensors from files, and write its outputs
    Run(run::Args),
    /// Compare models with the outputs that are stored beside them
    Verify(verify::Args),
    /// Time a model, or count its instructions on a microcontroller in QEMU
    Bench(bench::Args),
    /// Save a model as a plan, or build a C library of it
    Build(build::Args),
    /// Build the C library that runs saved plans
    Loader(build::LoaderArgs),
    /// Find each kernel's fastest settings on this machine, and save them in a table
    Tune(tune::Args),
    /// Check, merge or split tuning tables
    Table(tune::TableArgs),
    /// Take the ranges of a model's activations from samples, for i8 and fp8
    Calibrate(calibrate::Args),
    /// Show what a lower precision costs on samples, layer by layer
    Accuracy(calibrate::AccuracyArgs),
    /// List the GPUs, with their attributes
    Devices(devices::Args),
}

/// How a command ended, from best to worst. The value is the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Success = 0,
    Mismatch = 1,
    BadInput = 2,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::New(args) => new::new(&args),
        Command::Inspect(args) => inspect::inspect(&args),
        Command::Run(args) => run::run(&args),
        Command::Verify(args) => verify::verify(&args),
        Command::Bench(args) => bench::bench(&args),
        Command::Build(args) => build::build(&args),
        Command::Loader(args) => build::loader(&args),
        Command::Tune(args) => tune::tune(&args),
        Command::Table(args) => tune::table(&args),
        Command::Calibrate(args) => calibrate::calibrate(&args),
        Command::Accuracy(args) => calibrate::accuracy(&args),
        Command::Devices(args) => devices::devices(&args),
    };
    let status = outcome.unwrap_or_else(|error| {
        terminal::report(&error);
        Status::BadInput
    });
    ExitCode::from(status as u8)
}
