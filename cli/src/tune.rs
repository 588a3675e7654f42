//! `hardwire tune` and `hardwire table`.

use std::path::PathBuf;
use std::time::Duration;

use hardwire_compiler::tuning::{Gain, Mode, Progress, Report, Table, Tuner};
use hardwire_compiler::{Error, Result};

use crate::args::{CompileArgs, ModelArgs};
use crate::inputs::InputArgs;
use crate::model::Model;
use crate::tensors;
use crate::{Status, terminal};

/// The arguments of `tune`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// rapid, normal or exhaustive
    #[arg(long, default_value = "normal")]
    mode: Mode,
    /// Also tune the kernels that the table already has
    #[arg(long)]
    retune: bool,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    compile: CompileArgs,
}

/// Tunes the model's kernels on this machine, and saves the results as it goes.
pub fn tune(args: &Args) -> Result<Status> {
    let no_table =
        || Error::new("there is no file to save the results in").with_help("add --tuning FILE");
    let path = args.compile.code.tuning.as_ref().ok_or_else(no_table)?;
    let model = Model::open(&args.model.paths, &args.model.entry, &args.compile.import)?;
    let mut inputs = args.inputs.read(&model, &args.compile.import)?;
    // This creates the file, and shows at once if it cannot be written.
    Table::new().merge_into(path)?;
    let network = model.network(&args.compile, &inputs)?;
    if network.options.target.core().is_some() {
        let error = Error::new(format!(
            "times on this machine say nothing about {}",
            network.options.target
        ));
        return Err(error.with_help(
            "its machine code has no settings; `hardwire bench` counts its instructions",
        ));
    }
    for port in network.graph.inputs() {
        inputs
            .entry(port.name.clone())
            .or_insert_with(|| tensors::synthetic(network.graph.ty(port.value)));
    }
    let mut tuner = Tuner::new(args.mode);
    (tuner.retune, tuner.save_to) = (args.retune, Some(path.clone()));
    terminal::note(&format!("tuning {}", network.title()));
    let show = |Progress { done, total, left, .. }| {
        terminal::note(&format!("round {done} of {total}, about {} s left", left.as_secs()));
    };
    let report = tuner.tune(&network.graph, &network.options, &network.arguments(&inputs)?, show);
    let report = report.map_err(|error| error.at(&network.name))?;
    report.rejected.iter().for_each(|reason| terminal::warn(&format!("rejected {reason}")));
    terminal::print(&summary(&report))?;
    Ok(Status::Success)
}

fn summary(report: &Report) -> String {
    let Some([before, after]) = report.whole else {
        return "every kernel with a choice is in the table already; --retune tunes them again"
            .into();
    };
    let head = ["before µs", "after µs", "gain", "layers", "kernel", "settings"].map(String::from);
    let rows = report.gains.iter().map(|Gain { id, layers, config, before, after, .. }| {
        let layers = match layers.len() {
            1 => layers[0].clone(),
            count => format!("{} and {} more", layers[0], count - 1),
        };
        let [old, new] = [before, after].map(|time| format!("{:.1}", time.as_secs_f64() * 1e6));
        [old, new, gain(*before, *after), layers, id.clone(), config.to_string()]
    });
    let table = terminal::table(b">>><<<", std::iter::once(head).chain(rows));
    format!("{table}one run: {before:.2?} before, {after:.2?} after, {}", gain(before, after))
}

fn gain(before: Duration, after: Duration) -> String {
    format!("{:.2}x", if after.is_zero() { 1.0 } else { before.div_duration_f64(after) })
}

/// The arguments of `table`.
#[derive(clap::Args)]
pub struct TableArgs {
    /// A tuning table
    file: PathBuf,
    /// Merge these tables into it. Their entries win
    #[arg(long, value_name = "FILE", num_args = 1..)]
    import: Vec<PathBuf>,
    /// Merge its entries into this table, and do not print them
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,
    /// Import, export or print only the entries of this device
    #[arg(long)]
    device: Option<String>,
}

/// Moves entries between tables, or prints one.
pub fn table(args: &TableArgs) -> Result<Status> {
    let read = |path: &PathBuf| {
        let table = Table::open(path)?;
        match &args.device {
            Some(device) if table.entries(device).next().is_none() => {
                let devices = table.devices().collect::<Vec<_>>().join(", ");
                let error =
                    Error::new(format!("there are no entries for {device}")).at(path.display());
                Err(error.with_help(format!("its devices are: {devices}")))
            }
            Some(device) => Ok(table.only(device)),
            None => Ok(table),
        }
    };
    if !args.import.is_empty() {
        let mut imported = Table::new();
        for path in &args.import {
            imported.merge(&read(path)?);
        }
        imported.merge_into(&args.file)?;
    }
    match &args.export {
        Some(path) => read(&args.file)?.merge_into(path)?,
        None if args.import.is_empty() => terminal::print(&read(&args.file)?.to_string())?,
        None => {}
    }
    Ok(Status::Success)
}
