//! A saved plan as a command's model.

use std::path::Path;

use hardwire_compiler::import::foreign::{self, Role};
use hardwire_compiler::import::{DeclaredInput, Dim};
use hardwire_compiler::{Compiled, Error, Graph, Result, Target, Tensor, TensorType, files, saved};
use hardwire_kernels::cpu::KERNELS;
use hardwire_loader::document::Document;
use hardwire_loader::{Entry, Plan, Port};

use crate::args::{CodeArgs, CompileArgs, ImportArgs};
use crate::model::{Source, Stage};

/// Verifies a file if it is meant as a plan.
pub fn open(file: &Path) -> Result<Option<Plan>> {
    if files::has_extension(file, &["onnx", "pb"]) {
        return Ok(None);
    }
    let bytes = files::map(file)?;
    let is_plan = files::has_extension(file, &["plan", "json"]) || Document::is_plan(&bytes);
    let refusal = |error| {
        // A device's loader decodes no text, and the command accepts only what that would.
        if files::text(&bytes).is_ok_and(|text| Plan::from_bytes(text.as_bytes()).is_ok()) {
            let error = Error::new("the plan has been saved again with a byte-order mark");
            return error.with_help("save it as UTF-8 without one").at(file.display());
        }
        foreign::explain(file, Role::Plan, saved::plain(error).at(file.display()))
    };
    is_plan.then(|| Plan::read(&bytes, &KERNELS)).transpose().map_err(refusal)
}

/// An entry's inputs, as if a model file declared them.
pub fn inputs(entry: &Entry) -> Vec<DeclaredInput> {
    let declare = |Port { name, dtype, shape, .. }: &Port| DeclaredInput {
        name: name.clone(),
        dtype: *dtype,
        shape: Some(shape.iter().copied().map(Dim::Fixed).collect()),
    };
    entry.inputs.iter().map(declare).collect()
}

/// Its outputs, without the lengths of the stacked ones.
pub fn outputs(entry: &Entry) -> impl Iterator<Item = &Port> {
    entry.outputs.iter().filter(|port| port.length_of.is_none())
}

/// The refusal of whatever needs a graph.
pub fn is_compiled() -> Error {
    Error::new("a saved plan is already compiled")
        .with_help("give the model that it was built from")
}

/// Graphs that have only the plan's ports.
pub fn source(path: &Path, plan: &Plan, args: &CompileArgs, stages: &[Stage]) -> Result<Source> {
    let (compiled, options) = saved::restore(plan)?;
    let mut unchanged = CodeArgs::default();
    unchanged.target.clone_from(&args.code.target);
    let mut open = args.import.dim.clone();
    let is_open =
        |name: &String| plan.entries().iter().any(|entry| entry.dimensions.contains(name));
    open.retain(|(name, sizes)| !sizes.is_open() && is_open(name));
    if args.code != unchanged || args.import != (ImportArgs { dim: open, ..ImportArgs::default() })
    {
        return Err(is_compiled().at("an option for compiling is given"));
    }
    if let Some(target) = unchanged.target.filter(|target| *target != options.target) {
        return Err(is_compiled().at(format_args!("it is for {}, not {target}", options.target)));
    }
    let stages = stages.iter().map(|stage| ports(plan, &compiled, stage, &args.import));
    let (stages, files) = (stages.collect::<Result<_>>()?, vec![path.to_owned()]);
    Ok(Source { stages, graphs: Vec::new(), entries: Vec::new(), options, files })
}

fn ports(plan: &Plan, compiled: &Compiled, stage: &Stage, import: &ImportArgs) -> Result<Graph> {
    let (entry, program) = (&plan.entries()[stage.entry], compiled.program());
    let shape = |port: &Port| stage.inputs.get(&port.name).map_or(&[][..], Tensor::shape);
    let mut sizes = compiled.sizes_of(stage.entry, &Vec::from_iter(entry.inputs.iter().map(shape)));
    for (name, size) in entry.dimensions.iter().zip(&mut sizes) {
        *size = import.dim.iter().rfind(|it| it.0 == *name).map_or(*size, |it| it.1.all[0]);
    }
    let (mut graph, first) = (Graph::new(), program.entry(stage.entry).schedules[0]);
    for (port, stored) in
        entry.inputs.iter().zip(program.list(program.schedules()[first].inputs.ports))
    {
        let mut ty = TensorType::new(port.dtype, &port.shape[..]);
        program
            .list(stored.staircases)
            .iter()
            .for_each(|it| ty.shape[it.axis] = sizes[it.dimension]);
        graph.input(&port.name, ty)?;
    }
    for Port { name, dtype, .. } in outputs(entry) {
        let value = graph.constant(Tensor::splat(*dtype, &[], 0));
        graph.output(name, value);
    }
    Ok(graph)
}

/// A plan for another processor can still be inspected, and is refused when it is run.
pub fn restore(plan: &Plan) -> Result<Compiled> {
    let (compiled, _) = saved::restore(plan)?;
    if matches!(compiled.target, Target::Cpu(isa) if isa.is_present()) {
        plan.check().map_err(saved::plain)?;
    }
    Ok(compiled)
}
