//! The declaration that imports a model file, as text to paste.

use std::fmt::Write;

use super::types::written;
use crate::emit::identifier;
use crate::ir::Graph;

/// A module called `name` whose `forward` has the ports of `graph`.
///
/// `arguments` stand in the attribute, such as `onnx = "net.onnx"`. A state's feedback is not
/// written, so pass the graph as the file has it.
pub fn signature(graph: &Graph, name: &str, arguments: &str) -> String {
    let module = identifier(name, &[]);
    let mut text =
        format!("#[hardwire::model({arguments})]\npub mod {module} {{\n    fn forward(\n");
    let mut taken = Vec::new();
    for input in graph.inputs() {
        let parameter = identifier(&input.name, &taken);
        let renamed = (parameter != input.name).then(|| format!("#[name = {:?}] ", input.name));
        let ty = written("Tensor", graph.ty(input.value));
        let _ = writeln!(text, "        {}{parameter}: {ty},", renamed.unwrap_or_default());
        taken.push(parameter);
    }
    let outputs: Vec<String> =
        graph.outputs().iter().map(|output| written("Tensor", graph.ty(output.value))).collect();
    let result = match &outputs[..] {
        [only] => only.clone(),
        _ => format!("({})", outputs.join(", ")),
    };
    text + &format!("    ) -> {result};\n}}\n")
}
