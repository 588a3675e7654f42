//! Running a model on one data set after another.

use std::cell::OnceCell;
use std::path::Path;

use hardwire_compiler::{Compiled, Error, Instance, Result, Tensor};

use super::Args;
use super::judge::{Judge, Line};
use crate::Status;
use crate::args::{CodeArgs, CompileArgs, ImportArgs};
use crate::data_set::DataSet;
use crate::model::{Model, Network};
use crate::tensors::Inputs;

/// What came of one data set.
pub struct Report(pub Result<Vec<Line>>);

impl Report {
    pub fn status(&self) -> Status {
        match &self.0 {
            Ok(lines) if lines.iter().all(|&(passed, _)| passed) => Status::Success,
            Ok(_) => Status::Mismatch,
            Err(_) => Status::BadInput,
        }
    }
}

/// Checks one model's data sets, and compiles it again only when one needs that.
pub struct Checker<'a> {
    pub args: &'a Args,
    pub folder: &'a Path,
    pub model: Model,
}

struct Build {
    inputs: Inputs,
    network: Network,
    compiled: Compiled,
}

impl Build {
    /// Whether these inputs have any values that it bound, and the types that it was built for.
    /// With `any_size`, its open dimensions decide which shapes it takes.
    fn serves(&self, inputs: &Inputs, any_size: bool) -> bool {
        let program = self.compiled.program();
        let any_size =
            any_size && !program.dimensions(program.entry(self.network.entry())).is_empty();
        let is_port = |name| self.network.graph.inputs().iter().any(|port| &port.name == name);
        let same = |(name, old): (_, &Tensor), new: &Tensor| {
            if is_port(name) { old.ty() == new.ty() || any_size } else { old == new }
        };
        self.inputs.iter().zip(inputs.values()).all(|(old, new)| same(old, new))
    }
}

impl Checker<'_> {
    /// A report for each data set, and whether the model has states.
    pub fn check(&self, sets: &[DataSet], carries: bool) -> (Vec<Report>, bool) {
        let (mut reports, mut has_state) = (Vec::new(), false);
        while reports.len() < sets.len() {
            let rest = &sets[reports.len()..];
            let checked = self.build(&rest[0]).and_then(|build| {
                has_state |= !build.compiled.plans[0].states.block.is_empty();
                if carries && has_state && !reports.is_empty() {
                    return Err(broken_sequence().at(rest[0].path.display()));
                }
                self.check_with(&build, rest, carries && has_state)
            });
            reports.extend(checked.unwrap_or_else(|error| vec![Report(Err(error))]));
        }
        (reports, has_state)
    }

    /// The inputs as the ports take them, and whether those hold the stored values.
    fn inputs(&self, set: &DataSet) -> Result<(Inputs, bool)> {
        let [all, taken] = self.model.input_names(&self.args.compile.import)?;
        let mut inputs = set.inputs(&all, &taken)?;
        self.model.convert_inputs(&mut inputs).map(|is_exact| (inputs, is_exact))
    }

    fn build(&self, set: &DataSet) -> Result<Build> {
        let (inputs, mut args) = (self.inputs(set)?.0, self.args.compile.clone());
        if self.model.is_saved() {
            // They say what the plan was built with.
            args.code.ranges = None;
        }
        let network = self.model.runnable(&args, &inputs)?;
        Ok(Build { compiled: network.compile()?, inputs, network })
    }

    /// Checks the first of the data sets, and those after it for as long as the build serves.
    fn check_with(&self, build: &Build, sets: &[DataSet], carries: bool) -> Result<Vec<Report>> {
        let mut instance = Instance::new(&build.compiled)?;
        let (source, mut reports) = (self.source_of_plan(build), Vec::new());
        let (network, tapped) = (source.as_ref().unwrap_or(&build.network), OnceCell::new());
        let mut judge = Judge::new(self.args.tolerance, network, &tapped);
        for set in sets {
            let inputs = self.inputs(set);
            let differs = |any_size| inputs.as_ref().is_ok_and(|it| !build.serves(&it.0, any_size));
            if !reports.is_empty() && differs(carries) {
                break;
            } else if differs(false) {
                judge.use_fixed_tolerance();
            }
            let lines = inputs.and_then(|(inputs, is_exact)| {
                if !is_exact {
                    judge.allow_rounded_inputs();
                }
                let (names, stored) = self.outputs(&build.network, set)?;
                let inputs = build.network.arguments(&inputs)?;
                if !carries {
                    instance.reset()?;
                    judge.reset();
                }
                let last = build.network.lead_up(&mut instance, &inputs)?;
                let found = instance.run(last)?;
                Ok(judge.judge(inputs, &names, &found, &stored))
            });
            let has_failed = lines.is_err();
            reports.push(Report(lines));
            if has_failed {
                break;
            }
        }
        Ok(reports)
    }

    fn outputs(&self, network: &Network, set: &DataSet) -> Result<(Vec<String>, Vec<Tensor>)> {
        let names: Vec<String> = network.graph.outputs().iter().map(|it| it.name.clone()).collect();
        let all = self.model.output_names();
        let mut stored = set.outputs(&all, (names != all).then_some(&names))?;
        for (port, stored) in network.graph.outputs().iter().zip(&mut stored) {
            self.model.convert_output((&port.name, network.graph.dtype(port.value)), stored)?;
        }
        if stored.is_empty() {
            return Err(Error::new("the model has no output to compare").at(set.path.display()));
        }
        Ok((names, stored))
    }

    /// A saved plan has no graph to tell how it rounds, so the folder's own model stands in.
    fn source_of_plan(&self, build: &Build) -> Option<Network> {
        let plan = build.network.saved.as_ref().filter(|_| self.args.tolerance.is_none())?;
        let mut code = CodeArgs::default();
        code.ranges.clone_from(&self.args.compile.code.ranges);
        let args = CompileArgs { code, import: ImportArgs::default() };
        let mut source = Model::open(&[self.folder.into()], &self.args.entry, &args.import)
            .ok()?
            .network(&args, &build.inputs)
            .ok()?;
        source.options.target = build.network.options.target.clone();
        source.options.precision = build.network.options.precision;
        let ports = |it: &Network| (it.graph.inputs().len(), it.graph.outputs().len());
        (ports(&source) == ports(&build.network))
            .then(|| Network { saved: Some(plan.clone()), ..source })
    }
}

fn broken_sequence() -> Error {
    Error::new("the states cannot be carried to this data set").with_help(
        "every data set before it must run, and its inputs must have the shapes of the first's, unless --dim allows others",
    )
}
