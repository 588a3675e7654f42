//! `hardwire verify`.

mod compare;
mod judge;
mod sequence;

use std::path::{Path, PathBuf};

use hardwire_compiler::{Error, Result};
use hardwire_loader::{ErrorKind, Instance as Loaded};

use self::sequence::{Checker, Report};
use crate::Status;
use crate::args::{CompileArgs, EntryArgs};
use crate::data_set::DataSet;
use crate::model::Model;
use crate::model::saved;
use crate::terminal::{self, printable};

/// The command's arguments.
#[derive(clap::Args)]
pub struct Args {
    /// A folder with model.onnx (or model.pb) beside `test_data_set_N/{input,output}_K.pb`, or a plan with a self-test
    #[arg(required = true, value_name = "FOLDER")]
    folders: Vec<PathBuf>,
    /// The largest error that passes, over an output's largest magnitude [default: 1e-4 in f32, or else what rounding allows]
    #[arg(long, value_parser = tolerance)]
    tolerance: Option<f64>,
    /// Check this model against the stored data, in place of each folder's own. Repeat it for the files of several entries
    #[arg(long)]
    model: Vec<PathBuf>,
    #[command(flatten)]
    entry: EntryArgs,
    /// Take the data sets as one sequence, in which each run starts from the states that the last left
    #[arg(long)]
    carry_state: bool,
    /// Start each data set from the first states [default: this, or else a sequence, whichever the data fits]
    #[arg(long, conflicts_with = "carry_state")]
    reset_state: bool,
    #[command(flatten)]
    compile: CompileArgs,
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or("it must be a finite number, and not negative")
}

/// Checks every data set of every folder, whatever happens to the others.
pub fn verify(args: &Args) -> Result<Status> {
    let mut statuses = Vec::new();
    for folder in &args.folders {
        if let Some(checked) = self_test(folder).transpose() {
            statuses.push(checked.or_else(|error| refuse(folder, &error))?);
            continue;
        }
        match open(folder, args) {
            Ok((model, sets)) => {
                statuses.extend(check(&Checker { args, folder, model }, &sets)?);
            }
            Err(error) => statuses.push(refuse(folder, &error)?),
        }
    }
    let [passed, failed, refused] = [Status::Success, Status::Mismatch, Status::BadInput]
        .map(|kind| statuses.iter().filter(|&&status| status == kind).count());
    terminal::print(&format!("{passed} passed, {failed} failed, {refused} could not be run"))?;
    Ok(statuses.into_iter().max().unwrap_or(Status::Success))
}

/// Stored data does not say whether it is a sequence. Unless an option does, a model with states
/// must fit all of it in one way or the other, and the output says which.
fn check(checker: &Checker<'_>, sets: &[DataSet]) -> Result<Vec<Status>> {
    let Args { carry_state, reset_state, .. } = *checker.args;
    let mut carries = carry_state;
    let (mut reports, has_state) = checker.check(sets, carries);
    let passes =
        |reports: &[Report]| reports.iter().filter(|it| it.status() == Status::Success).count();
    if has_state && sets.len() > 1 {
        if !carry_state && !reset_state && passes(&reports) < sets.len() {
            let (carried, _) = checker.check(sets, true);
            carries = passes(&carried) > passes(&reports);
            reports = if carries { carried } else { reports };
        }
        let how = match carries {
            true => "as one sequence, with the states carried (--carry-state)",
            false => "each from the first states (--reset-state)",
        };
        let line = format!("      {}: {} data sets, {how}", checker.folder.display(), sets.len());
        terminal::print(&printable(&line))?;
    }
    let show = |(set, report): (&DataSet, &Report)| match &report.0 {
        Ok(lines) => {
            for (passed, text) in lines {
                let mark = if *passed { "ok   " } else { "FAIL " };
                terminal::print(&printable(&format!("{mark} {} {text}", set.path.display())))?;
            }
            Ok(report.status())
        }
        Err(error) => refuse(&set.path, error),
    };
    sets.iter().zip(&reports).map(show).collect()
}

/// Runs a saved plan's self-test on the loader, if the path is a saved plan.
fn self_test(path: &Path) -> Result<Option<Status>> {
    let Some(plan) = path.is_file().then(|| saved::open(path)).transpose()?.flatten() else {
        return Ok(None);
    };
    // SAFETY: the user asks for this plan to be run, as they might any program.
    let (status, line) = match unsafe { Loaded::new(&plan) }.and_then(|mut it| it.self_test()) {
        Ok(()) => (Status::Success, format!("ok    {}: its self-test", path.display())),
        Err(error) if error.kind() == ErrorKind::SelfTest => {
            (Status::Mismatch, format!("FAIL  {}: {error}", path.display()))
        }
        Err(error) => return Err(Error::new(error.to_string()).at(path.display())),
    };
    terminal::print(&printable(&line)).map(|()| Some(status))
}

fn open(folder: &Path, args: &Args) -> Result<(Model, Vec<DataSet>)> {
    let sets = if folder.is_file() { Vec::new() } else { DataSet::all_in(folder)? };
    if sets.is_empty() {
        let help = "give a folder with model.onnx beside test_data_set_0/{input,output}_K.pb";
        return Err(Error::new("there is no data set here").at(folder.display()).with_help(help));
    }
    let paths = if args.model.is_empty() { &[folder.into()] } else { &args.model[..] };
    Ok((Model::open(paths, &args.entry, &args.compile.import)?, sets))
}

fn refuse(path: &Path, error: &Error) -> Result<Status> {
    terminal::print(&printable(&format!("ERROR {}", path.display())))?;
    terminal::report(error);
    Ok(Status::BadInput)
}
