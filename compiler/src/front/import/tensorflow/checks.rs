//! `Assert`, in each form that TensorFlow writes it.

use super::Model;
use super::edges::Source;
use super::proto::NodeDef;
use crate::Result;
use crate::error::bail;
use crate::import::ports::quoted;

/// The most characters that an assertion's own words add to its error.
const MAX_MESSAGE: usize = 200;

/// A condition that a run must find true.
pub struct Assertion {
    pub condition: Source,
    pub message: String,
}

impl Model {
    /// What a node asserts. `tf.Assert` often puts itself in the branch that its condition, being
    /// false, chooses: behind a `Switch`, or in a function of an `If`.
    pub(super) fn assertion(&self, position: usize) -> Result<Option<Assertion>> {
        let (node, inputs) = (&self.nodes[position], &self.edges.of[position].data);
        let (condition, data): (_, Vec<&NodeDef>) = match (node.op.as_str(), &inputs[..]) {
            ("Assert", [condition, data @ ..]) => {
                (self.unguarded(*condition), data.iter().map(|it| &self.nodes[it.node]).collect())
            }
            ("If", [condition, captures @ ..]) => {
                let [then, otherwise] = ["then_branch", "else_branch"].map(|name| {
                    let name = &node.attr.get(name)?.function.as_ref()?.name;
                    self.functions.iter().find(|function| function.signature.name == *name)
                });
                let is_assert = |node: &&NodeDef| node.op == "Assert";
                let mut asserts =
                    then.iter().chain(&otherwise).flat_map(|it| &it.node).filter(is_assert);
                let Some(assert) = asserts.next() else { return Ok(None) };
                let guarded = otherwise.filter(|it| it.node.iter().any(|node| is_assert(&node)));
                let asserted = guarded.filter(|_| asserts.next().is_none()).and_then(|function| {
                    let mut names = function.signature.inputs.iter().map(|input| &input.name);
                    captures.get(names.position(|name| Some(name) == assert.input.first())?)
                });
                match (asserted, guarded) {
                    (Some(&asserted), Some(function)) if self.is_same(asserted, *condition) => {
                        (*condition, function.node.iter().collect())
                    }
                    _ => {
                        bail!("an assertion in a branch that depends on the data is not supported")
                    }
                }
            }
            _ => return Ok(None),
        };
        let tensors = data.iter().filter_map(|node| node.attr.get("value")?.tensor.as_ref());
        let words = tensors.flat_map(|tensor| &tensor.string_val).find(|words| !words.is_empty());
        Ok(Some(Assertion {
            condition,
            message: described("the assertion failed", words.map(|it| &it[..])),
        }))
    }

    /// The condition of the `Switch` that passes `source` on when that very condition is false, or
    /// else `source` itself.
    fn unguarded(&self, source: Source) -> Source {
        let Source { node, result } = self.origin(source);
        match (self.nodes[node].op.as_str(), result, &self.edges.of[node].data[..]) {
            ("Switch", 0, &[value, condition]) if self.is_same(value, condition) => value,
            _ => source,
        }
    }

    fn is_same(&self, a: Source, b: Source) -> bool {
        self.origin(a) == self.origin(b)
    }

    /// What a condition is a copy of. The graph above it has no cycle.
    fn origin(&self, mut source: Source) -> Source {
        while let ("Identity" | "Squeeze", &[input]) =
            (self.nodes[source.node].op.as_str(), &self.edges.of[source.node].data[..])
        {
            source = input;
        }
        source
    }
}

/// A failure, with the words that the model's author gave it.
pub fn described(failure: &str, words: Option<&[u8]>) -> String {
    let words = String::from_utf8_lossy(words.unwrap_or_default());
    match words.trim().chars().take(MAX_MESSAGE).collect::<String>().as_str() {
        "" => failure.to_owned(),
        words => format!("{failure}: {}", quoted(words)),
    }
}
