//! The declaration that imports a model file, as text to paste.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::identifier;
use super::types::written;
use crate::import::ImportOptions;
use crate::ir::{DType, Graph, Scalar, Tensor};

/// A module called `name` whose `forward` has the ports of `graph`, which `options` imported.
///
/// `source` starts the attribute, such as `onnx = "net.onnx"`.
pub fn signature(graph: &Graph, name: &str, source: &str, options: &ImportOptions) -> String {
    let (module, arguments) = (identifier(name, &[]), arguments(graph, source, options));
    let mut text =
        format!("#[hardwire::model({arguments})]\npub mod {module} {{\n    fn forward(\n");
    let inputs = graph.inputs().iter().map(|input| (&input.name, input.value));
    let states = graph
        .states()
        .iter()
        .filter(|state| options.is_state(&state.name) || options.stored.contains_key(&state.name));
    let states = states.map(|state| (&state.name, state.value));
    let mut taken = Vec::new();
    for (name, value) in inputs.chain(states) {
        let parameter = identifier(name, &taken);
        let mut attributes = String::new();
        if parameter != *name {
            attributes += &format!("#[name = {name:?}] ");
        }
        let mut wrapper = "Tensor";
        if let Some(next) = options.feedback.get(name) {
            let initial =
                options.bindings.get(name).map(|x| format!("#[initial = {}] ", literal(x)));
            attributes += &format!("#[next = {next:?}] {}", initial.unwrap_or_default());
            wrapper = "State";
        }
        _ = writeln!(
            text,
            "        {attributes}{parameter}: {},",
            written(wrapper, graph.ty(value))
        );
        taken.push(parameter);
    }
    let outputs: Vec<String> =
        graph.outputs().iter().map(|output| written("Tensor", graph.ty(output.value))).collect();
    let result = match &outputs[..] {
        [only] => only.clone(),
        _ => format!("({})", outputs.join(", ")),
    };
    text + &format!("    ) -> {result};\n}}")
}

fn arguments(graph: &Graph, source: &str, options: &ImportOptions) -> String {
    let mut arguments = vec![source.to_owned()];
    // A sample that is no longer an input was bound, since a shape depends on it.
    let mut bound: BTreeMap<_, _> = options.samples.iter().chain(&options.bindings).collect();
    let is_input = |name: &String| graph.inputs().iter().any(|input| input.name == *name);
    bound.retain(|name, _| !is_input(name) && !options.feedback.contains_key(*name));
    let bindings = bound.into_iter().map(|(name, value)| match identifier(name, &[]) == *name {
        true => format!("{name} = {}", literal(value)),
        false => format!("{name:?} = {}", literal(value)),
    });
    if bindings.len() > 0 {
        arguments.push(format!("bind({})", bindings.collect::<Vec<_>>().join(", ")));
    }
    arguments.extend(options.outputs.iter().map(|outputs| format!("outputs = {outputs:?}")));
    arguments.extend(options.capacity.map(|capacity| format!("capacity = {capacity}")));
    let usual = ImportOptions::default();
    for (name, value, usual) in [
        ("seed", options.seed as usize, usual.seed as usize),
        ("loop_capacity", options.default_loop_capacity, usual.default_loop_capacity),
        ("max_loop_capacity", options.max_loop_capacity, usual.max_loop_capacity),
    ] {
        arguments.extend((value != usual).then(|| format!("{name} = {value}")));
    }
    arguments.join(", ")
}

/// A number, or nested lists of them.
fn literal(tensor: &Tensor) -> String {
    let number = |scalar: Scalar| match scalar {
        _ if tensor.dtype() == DType::Bool => (scalar.to_i64() != 0).to_string(),
        Scalar::Int(whole) => whole.to_string(),
        Scalar::Float(real) if real.is_nan() => "f32::NAN".to_owned(),
        Scalar::Float(real) => format!("{real:?}").replace("inf", "f32::INFINITY"),
    };
    let mut items: Vec<String> = tensor.scalars().map(number).collect();
    for &size in tensor.shape().iter().rev() {
        items = items.chunks(size.max(1)).map(|row| format!("[{}]", row.join(", "))).collect();
    }
    items.pop().unwrap_or_else(|| "[]".to_owned())
}
