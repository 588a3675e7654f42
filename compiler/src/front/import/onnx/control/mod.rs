//! Operators with sub-graphs.

mod branch;
mod loops;
pub(super) mod recurrence;
mod scan;
mod subgraph;
mod trips;

use super::lowering::{Nested, Site};
use super::node::{Item, Node};
use super::ops::Operator::{self, Control};
use super::proto::GraphProto;
use crate::Result;
use crate::error::ensure;

/// The nodes that unrolling may add to one model.
const MAX_UNROLLED_NODES: usize = 150_000;

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(Control(match name {
        "If" => branch::lower,
        "Loop" => loops::lower,
        "Scan" => scan::lower,
        "SequenceMap" => map_sequences,
        _ => return None,
    }))
}

impl<'a> Nested<'_, 'a> {
    /// Lowers a sub-graph straight into the graph of its node. No results stand for a failure.
    pub(in crate::front::import::onnx) fn inline(
        &mut self,
        site: &mut Site,
        body: &'a GraphProto,
        inputs: Vec<Item>,
    ) -> Result<Option<Vec<Item>>> {
        self.run(site, body, self.captures.clone(), inputs)
    }

    /// Lowers a sub-graph whose inputs and captures are values of `site`.
    fn run(
        &mut self,
        site: &mut Site,
        body: &'a GraphProto,
        captures: Vec<(&'a str, Item)>,
        inputs: Vec<Item>,
    ) -> Result<Option<Vec<Item>>> {
        let (takes, given) = (body.input.len(), inputs.len());
        ensure!(takes == given, "its sub-graph takes {takes} inputs, but is given {given}");
        // One branch may define a name for itself that the other takes from outside.
        let mut scope: super::lowering::Scope = captures.into_iter().collect();
        let made = body.node.iter().flat_map(|node| &node.output).map(String::as_str);
        made.chain(body.initializer_names()).for_each(|name| drop(scope.remove(name)));
        scope.extend(body.input.iter().map(|input| input.name.as_str()).zip(inputs));
        let outputs: Vec<&str> = body.output_names().collect();
        let items = self.importer.graph(site, &self.frame, body, scope, &outputs)?;
        site.graph.set_name(self.label);
        Ok(Some(items).filter(|items| !items.iter().any(Item::is_failed)))
    }

    /// [`Self::inline`] for one of many iterations, within the model's allowance for unrolling.
    fn unroll(
        &mut self,
        site: &mut Site,
        body: &'a GraphProto,
        inputs: Vec<Item>,
    ) -> Result<Option<Vec<Item>>> {
        self.importer.unrolled += body.node.len() + 1;
        ensure!(
            self.importer.unrolled <= MAX_UNROLLED_NODES,
            "it has to be unrolled, and that passes the limit of {MAX_UNROLLED_NODES} nodes"
        );
        self.inline(site, body, inputs)
    }
}

fn map_sequences<'a>(
    nested: &mut Nested<'_, 'a>,
    site: &mut Site,
    node: &Node<'a>,
) -> Result<Vec<Item>> {
    let (body, length) = (node.require::<&GraphProto>("body")?, node.sequence(0)?.len());
    let mut results = vec![Vec::new(); body.output.len()];
    for position in 0..length {
        let element = |index: usize| match node.item(index) {
            Item::Sequence(elements) => {
                ensure!(elements.len() == length, "the sequences differ in length");
                Ok(Item::Tensor(elements[position]))
            }
            _ => node.input(index).map(Item::Tensor),
        };
        let inputs = (0..node.operands.len()).map(element).collect::<Result<_>>()?;
        let Some(items) = nested.unroll(site, body, inputs)? else { return Ok(Vec::new()) };
        for (result, item) in results.iter_mut().zip(&items) {
            result.push(node.plain(item, || "an output of the body".to_owned())?);
        }
    }
    // An empty sequence needs none of the other operands.
    (0..node.operands.len()).for_each(|index| node.asked.operand(index));
    Ok(results.into_iter().map(Item::Sequence).collect())
}
