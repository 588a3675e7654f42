//! A model at fixed sizes, ready to compile.

use std::path::{Path, PathBuf};

use hardwire_compiler::import::convert_exactly;
use hardwire_compiler::ir::Input;
use hardwire_compiler::sizes::Interface;
use hardwire_compiler::{
    Compiled, Error, Graph, Options, Result, Target, Tensor, compile, compile_sized,
};

use super::saved;
use crate::tensors::{Inputs, synthetic};
use crate::terminal::{self, plural};

/// A graph of fixed shapes, and how to compile it.
pub struct Network {
    /// The model's path.
    pub name: String,
    /// What it computes, at the sizes that it will be run on.
    pub graph: Graph,
    /// What is compiled in its place, if the model has open dimensions.
    pub sized: Option<(Vec<Graph>, Interface)>,
    /// The target and the other choices.
    pub options: Options,
    /// Every file that the graph was made from.
    pub files: Vec<PathBuf>,
    /// The saved plan that stands for a compilation. The graph then has only the ports.
    pub saved: Option<hardwire_loader::Plan>,
}

impl Network {
    /// Compiles the graph, and shows any warnings.
    pub fn compile(&self) -> Result<Compiled> {
        let compiled = match (&self.saved, &self.sized) {
            (Some(plan), _) => saved::restore(plan),
            (None, Some((graphs, interface))) => compile_sized(graphs, interface, &self.options),
            (None, None) => compile(&self.graph, &self.options),
        };
        let compiled = compiled.map_err(|error| error.at(&self.name))?;
        compiled.warnings.iter().for_each(|warning| terminal::warn(warning));
        Ok(compiled)
    }

    /// The index of the plan that runs the graph's sizes.
    pub fn plan(&self, compiled: &Compiled) -> usize {
        compiled.plan_for(&Vec::from_iter(
            self.graph.inputs().iter().map(|it| self.graph.shape(it.value)),
        ))
    }

    /// Adds a made-up tensor for each input that has none.
    pub fn complete(&self, inputs: &mut Inputs) {
        for Input { name, value, .. } in self.graph.inputs() {
            inputs.entry(name.clone()).or_insert_with(|| synthetic(self.graph.ty(*value)));
        }
    }

    /// The inputs in the graph's order and element types, without those that became constants.
    pub fn arguments(&self, inputs: &Inputs) -> Result<Vec<Tensor>> {
        let find = |Input { name, value, .. }: &Input| {
            let missing = || Error::new(format!("input `{name}` is not given"));
            let given = inputs.get(name).ok_or_else(|| missing().with_help("add --input FILE"))?;
            let converted = convert_exactly(given, self.graph.dtype(*value));
            converted.map_err(|error| error.at(format_args!("input `{name}`")))
        };
        self.graph.inputs().iter().map(find).collect()
    }

    /// Refuses to let an option write to a file that the graph was made from.
    pub fn protect(&self, option: &str, path: &Path) -> Result<()> {
        let Ok(target) = path.canonicalize() else { return Ok(()) };
        if self.files.iter().any(|file| file.canonicalize().is_ok_and(|file| file == target)) {
            return Err(
                Error::new(format!("{option} would overwrite the model")).at(path.display())
            );
        }
        Ok(())
    }

    /// The precision, as `--precision` spells it.
    pub fn precision(&self) -> String {
        self.options.precision.to_string()
    }

    /// The model and the target, in one line.
    pub fn title(&self) -> String {
        let Options { target, threads, .. } = &self.options;
        let title = format!("{} for {target}, {}", self.name, self.precision());
        match target {
            Target::Cpu(_) => format!("{title}, {}", plural(*threads, "thread")),
            _ => title,
        }
    }
}
