//! A model at fixed sizes, ready to compile.

use std::path::{Path, PathBuf};

use hardwire_compiler::entries::{self, Entry};
use hardwire_compiler::import::convert_exactly;
use hardwire_compiler::ir::Input;
use hardwire_compiler::{
    Compiled, Error, Graph, Instance, Options, Result, Target, Tensor, compile_sized,
};

use super::{Model, Source, saved};
use crate::tensors::{Inputs, synthetic};
use crate::terminal::{self, plural};

/// A graph of fixed shapes, and how to compile it.
pub struct Network {
    /// The model's path.
    pub name: String,
    /// What the chosen entries compute, one after another, at the sizes that it will be run on.
    pub graph: Graph,
    /// The index of each of those entries, and how many of the graph's inputs it takes.
    pub stages: Vec<(usize, usize)>,
    /// The name of each entry of the model.
    pub entry_names: Vec<String>,
    /// What is compiled: every entry, at each of its sizes.
    pub whole: (Vec<Graph>, Vec<Entry>),
    /// The target and the other choices.
    pub options: Options,
    /// Every file that the graph was made from.
    pub files: Vec<PathBuf>,
    /// The saved plan that stands for a compilation. The graph then has only the ports.
    pub saved: Option<hardwire_loader::Plan>,
}

impl Network {
    pub(super) fn new(
        model: &Model,
        source: Source,
        saved: Option<hardwire_loader::Plan>,
    ) -> Result<Self> {
        let Source { stages: mut own, graphs, entries, options, files } = source;
        let counts = own.iter().map(|graph| graph.inputs().len());
        let stages = model.chosen.iter().copied().zip(counts).collect();
        let graph = match own.len() {
            1 => own.remove(0),
            _ => entries::chain(&Vec::from_iter(
                model.prefixes().into_iter().map(|it| it.1).zip(own),
            ))?,
        };
        let (name, entry_names, whole) = (model.name(), model.entries(), (graphs, entries));
        Ok(Self { name, graph, stages, entry_names, whole, options, files, saved })
    }

    /// Compiles the graph, and shows any warnings.
    pub fn compile(&self) -> Result<Compiled> {
        let compiled = match &self.saved {
            Some(plan) => saved::restore(plan),
            None => compile_sized(&self.whole.0, &self.whole.1, &self.options),
        };
        let compiled = compiled.map_err(|error| error.at(&self.name))?;
        compiled.warnings.iter().for_each(|warning| terminal::warn(warning));
        Ok(compiled)
    }

    /// The index of the entry that the command is about.
    pub fn entry(&self) -> usize {
        self.stages[self.stages.len() - 1].0
    }

    /// The index of the plan that runs that entry at the graph's sizes.
    pub fn plan(&self, compiled: &Compiled) -> usize {
        let (inputs, (entry, count)) = (self.graph.inputs(), self.stages[self.stages.len() - 1]);
        let shapes = inputs[inputs.len() - count..].iter().map(|it| self.graph.shape(it.value));
        compiled.plan_for(entry, &Vec::from_iter(shapes))
    }

    /// Runs the entries before that one, and selects it. Gives its share of the arguments.
    pub fn lead_up<'a>(
        &self,
        instance: &mut Instance,
        mut arguments: &'a [Tensor],
    ) -> Result<&'a [Tensor]> {
        for &(entry, count) in &self.stages[..self.stages.len() - 1] {
            instance.select(&self.entry_names[entry])?;
            instance
                .run(&arguments[..count])
                .map_err(|error| error.at(&self.entry_names[entry]))?;
            arguments = &arguments[count..];
        }
        instance.select(&self.entry_names[self.entry()]).map(|()| arguments)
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

    /// The scale and the zero point of an entry's input or output, if its file gives them.
    pub fn scale_of(&self, entry: usize, is_input: bool, port: &str) -> Option<(f32, i32)> {
        let graph = self.whole.0.get(self.whole.1.get(entry)?.graphs.start)?;
        graph.scale_of(match is_input {
            true => graph.inputs().iter().find(|it| it.name == port)?.value,
            false => graph.outputs().iter().find(|it| it.name == port)?.value,
        })
    }

    /// The precision, as `--precision` spells it.
    pub fn precision(&self) -> String {
        self.options.precision.to_string()
    }

    /// The model and the target, in one line.
    pub fn title(&self) -> String {
        self.title_of(self.entry())
    }

    /// The same with the name of an entry, if there are several.
    pub fn title_of(&self, entry: usize) -> String {
        let Options { target, threads, .. } = &self.options;
        let mut title = format!("{} for {target}, {}", self.name, self.precision());
        if self.entry_names.len() > 1 {
            title = format!("`{}` of {title}", self.entry_names[entry]);
        }
        match target {
            Target::Cpu(_) => format!("{title}, {}", plural(*threads, "thread")),
            _ => title,
        }
    }
}
