//! A saved plan as a command's model.

use std::path::Path;

use hardwire_compiler::import::foreign::{self, Role};
use hardwire_compiler::import::{DeclaredInput, Dim};
use hardwire_compiler::{Compiled, Error, Graph, Result, Target, Tensor, TensorType, files, saved};
use hardwire_kernels::cpu::KERNELS;
use hardwire_loader::document::Document;
use hardwire_loader::{Plan, Port};

use crate::args::{CodeArgs, CompileArgs, ImportArgs};
use crate::model::Network;
use crate::tensors::Inputs;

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

/// Its inputs, as if a model file declared them.
pub fn inputs(plan: &Plan) -> Vec<DeclaredInput> {
    let declare = |Port { name, dtype, shape, .. }: &Port| DeclaredInput {
        name: name.clone(),
        dtype: *dtype,
        shape: Some(shape.iter().copied().map(Dim::Fixed).collect()),
    };
    plan.inputs().iter().map(declare).collect()
}

/// Its outputs, without the lengths of the stacked ones.
pub fn outputs(plan: &Plan) -> impl Iterator<Item = &Port> {
    plan.outputs().iter().filter(|port| port.length_of.is_none())
}

/// The refusal of whatever needs a graph.
pub fn is_compiled() -> Error {
    Error::new("a saved plan is already compiled")
        .with_help("give the model that it was built from")
}

/// The plan, beside a graph that has only its ports.
pub fn network(path: &Path, plan: &Plan, args: &CompileArgs, inputs: &Inputs) -> Result<Network> {
    let (compiled, options) = saved::restore(plan)?;
    let mut unchanged = CodeArgs::default();
    unchanged.target.clone_from(&args.code.target);
    let mut open = args.import.dim.clone();
    open.retain(|(name, sizes)| sizes.0.len() == 1 && plan.dimensions().any(|it| it == name));
    if args.code != unchanged || args.import != (ImportArgs { dim: open, ..ImportArgs::default() })
    {
        return Err(is_compiled().at("an option for compiling is given"));
    }
    if let Some(target) = unchanged.target.filter(|target| *target != options.target) {
        return Err(is_compiled().at(format_args!("it is for {}, not {target}", options.target)));
    }
    let given =
        plan.inputs().iter().map(|port| inputs.get(&port.name).map_or(&[][..], Tensor::shape));
    let mut sizes = compiled.sizes_of(&Vec::from_iter(given));
    for (name, size) in plan.dimensions().zip(&mut sizes) {
        *size = args.import.dim.iter().rfind(|it| it.0 == name).map_or(*size, |it| it.1.0[0]);
    }
    let (mut graph, program) = (Graph::new(), compiled.program());
    for (port, stored) in
        plan.inputs().iter().zip(program.list(program.schedules()[0].inputs.ports))
    {
        let mut ty = TensorType::new(port.dtype, &port.shape[..]);
        program
            .list(stored.staircases)
            .iter()
            .for_each(|it| ty.shape[it.axis] = sizes[it.dimension]);
        graph.input(&port.name, ty)?;
    }
    for Port { name, dtype, .. } in outputs(plan) {
        let value = graph.constant(Tensor::splat(*dtype, &[], 0));
        graph.output(name, value);
    }
    Ok(Network {
        name: path.display().to_string(),
        graph,
        sized: None,
        options,
        files: vec![path.to_owned()],
        saved: Some(plan.clone()),
    })
}

/// A plan for another processor can still be inspected, and is refused when it is run.
pub fn restore(plan: &Plan) -> Result<Compiled> {
    let (compiled, _) = saved::restore(plan)?;
    if matches!(compiled.target, Target::Cpu(isa) if isa.is_present()) {
        plan.check().map_err(saved::plain)?;
    }
    Ok(compiled)
}
