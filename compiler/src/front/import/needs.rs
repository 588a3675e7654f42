//! Finding the inputs that a value depends on, when it has to be known at compile time.

use std::collections::BTreeSet;

use crate::ir::{Graph, Tensor, Value};
use crate::{Error, Result};

/// The inputs of one graph that would have to be constants for it to compile.
#[derive(Default)]
pub(crate) struct Needs {
    /// For each value so far, one input that it is computed from.
    sources: Vec<Option<Value>>,
    /// Every value that a needed one is computed from.
    reached: BTreeSet<Value>,
    /// Whether a slice has been given a fixed length on the trust that it is never cut short.
    pub has_moving_slices: bool,
}

impl Needs {
    /// The contents of a value that must be known at compile time.
    pub fn constant(&mut self, graph: &Graph, value: Value) -> Result<Tensor> {
        let unknown = || Error::new("an operand must be known at compile time");
        graph.constant_of(value).cloned().ok_or_else(|| self.explain(graph, value, &unknown()))
    }

    /// Notes that `value` is needed, and adds to `error` why it is not known.
    pub fn explain(&mut self, graph: &Graph, value: Value, error: &Error) -> Error {
        self.note(graph, value);
        let (source, problem) = (self.source(graph, value), error.message());
        let inputs = graph.inputs().iter().map(|input| (input.value, &input.name));
        let mut ports = inputs.chain(graph.states().iter().map(|state| (state.value, &state.name)));
        match ports.find(|&(port, _)| Some(port) == source) {
            Some((_, name)) => Error::new(format!(
                "{problem}, but depends on the data in `{}`",
                name.escape_debug()
            ))
            .with_help("bind the input to a value, give a `capacity` for a size that it decides, or end the model earlier with `outputs`"),
            None => Error::new(format!("{problem}, but is too costly to work out then"))
                .with_help("store its value in the file, or end the model earlier with `outputs`"),
        }
    }

    /// Notes that `value` is needed.
    pub fn note(&mut self, graph: &Graph, value: Value) {
        let mut pending = vec![value];
        while let Some(value) = pending.pop() {
            if self.reached.insert(value) {
                pending.extend(&graph.node(value).inputs);
            }
        }
    }

    /// Whether a needed value is computed from this one.
    pub fn includes(&self, value: Value) -> bool {
        self.reached.contains(&value)
    }

    fn source(&mut self, graph: &Graph, value: Value) -> Option<Value> {
        for next in graph.values().skip(self.sources.len()) {
            let node = graph.node(next);
            let inherited = node.inputs.iter().find_map(|input| self.sources[input.index()]);
            self.sources.push(inherited.or((node.op == crate::ir::Op::Parameter).then_some(next)));
        }
        self.sources[value.index()]
    }
}
