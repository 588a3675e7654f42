//! `hardwire verify`.

use std::path::{Path, PathBuf};

use hardwire_compiler::ir::Op;
use hardwire_compiler::{Compiled, DType, Error, Instance, Precision, Result, Tensor};
use hardwire_loader::{ErrorKind, Instance as Loaded};

use crate::args::CompileArgs;
use crate::compare::Difference;
use crate::data_set::DataSet;
use crate::inputs::Inputs;
use crate::model::{Model, Network};
use crate::terminal::{self, printable};
use crate::{Status, saved};

/// The command's arguments.
#[derive(clap::Args)]
pub struct Args {
    /// A folder with model.onnx (or model.pb) beside `test_data_set_N/{input,output}_K.pb`, or a plan with a self-test
    #[arg(required = true, value_name = "FOLDER")]
    folders: Vec<PathBuf>,
    /// The largest error that passes, over an output's largest magnitude [default: 1e-4, or 2e-2 in 16 bits]
    #[arg(long, value_parser = tolerance)]
    tolerance: Option<f64>,
    /// Check this model against the stored data, in place of each folder's own
    #[arg(long)]
    model: Option<PathBuf>,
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
                let mut checker = Checker { args, model, last: None };
                let checked =
                    sets.iter().map(|set| checker.check(set).or_else(|e| refuse(&set.path, &e)));
                statuses.extend(checked.collect::<Result<Vec<_>>>()?);
            }
            Err(error) => statuses.push(refuse(folder, &error)?),
        }
    }
    let [passed, failed, refused] = [Status::Success, Status::Mismatch, Status::BadInput]
        .map(|kind| statuses.iter().filter(|&&status| status == kind).count());
    terminal::print(&format!("{passed} passed, {failed} failed, {refused} could not be run"))?;
    Ok(statuses.into_iter().max().unwrap_or(Status::Success))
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
    Ok((Model::open(args.model.as_deref().unwrap_or(folder))?, sets))
}

fn refuse(path: &Path, error: &Error) -> Result<Status> {
    terminal::print(&printable(&format!("ERROR {}", path.display())))?;
    terminal::report(error);
    Ok(Status::BadInput)
}

/// Checks one model's data sets, and compiles it again only when one needs that.
struct Checker<'a> {
    args: &'a Args,
    model: Model,
    last: Option<Build>,
}

struct Build {
    inputs: Inputs,
    network: Network,
    compiled: Compiled,
}

impl Build {
    /// Whether these inputs have the types that it was built for, and any values that it bound.
    fn serves(&self, inputs: &Inputs) -> bool {
        let is_port = |name| self.network.graph.inputs().iter().any(|port| &port.name == name);
        let same = |(name, old): (_, &Tensor), new: &Tensor| {
            if is_port(name) { old.ty() == new.ty() } else { old == new }
        };
        self.inputs.iter().zip(inputs.values()).all(|(old, new)| same(old, new))
    }
}

impl Checker<'_> {
    fn check(&mut self, set: &DataSet) -> Result<Status> {
        let import = &self.args.compile.import;
        let inputs = set.inputs(&self.model.input_names()?, import)?;
        let Build { network, compiled, .. } = match self.last.take() {
            Some(build) if build.serves(&inputs) => self.last.insert(build),
            _ => {
                let network = self.model.runnable(&self.args.compile, &inputs)?;
                let compiled = network.compile()?;
                self.last.insert(Build { inputs: inputs.clone(), network, compiled })
            }
        };
        let ports = network.graph.outputs();
        let names: Vec<String> = ports.iter().map(|port| port.name.clone()).collect();
        let all = self.model.output_names();
        let expected = set.outputs(&all, (names != all).then_some(&names))?;
        if expected.is_empty() {
            return Err(Error::new("the model has no output to compare").at(set.path.display()));
        }
        let found = Instance::new(compiled)?.run(&network.arguments(&inputs)?)?;

        let mut status = Status::Success;
        for ((name, found), expected) in names.iter().zip(&found).zip(&expected) {
            let tolerance =
                self.args.tolerance.unwrap_or_else(|| default_tolerance(network, found));
            let difference = Difference::between(found, expected);
            let line = format!("{} `{name}` {}: {difference}", set.path.display(), found.ty());
            let passed = difference.is_within(tolerance);
            terminal::print(&printable(&match difference {
                _ if passed => format!("ok    {line}"),
                Difference::Rounding { .. } => format!("FAIL  {line}, tolerance {tolerance:e}"),
                _ => format!("FAIL  {line}"),
            }))?;
            status = if passed { status } else { Status::Mismatch };
        }
        Ok(status)
    }
}

/// The wider tolerance applies if the output, or any result on the way, is rounded to 16 bits.
fn default_tolerance(network: &Network, output: &Tensor) -> f64 {
    let is_half = |dtype| matches!(dtype, DType::F16 | DType::BF16);
    let mut nodes = network.graph.values().map(|value| network.graph.node(value));
    let rounds = network.options.precision != Precision::F32
        || is_half(output.dtype())
        || nodes.any(|node| {
            is_half(node.ty.dtype) && !matches!(node.op, Op::Parameter | Op::Constant(_))
        });
    if rounds { 2e-2 } else { 1e-4 }
}
