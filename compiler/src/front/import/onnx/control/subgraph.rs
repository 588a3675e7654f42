//! A branch or a loop's body while it is being built.

use crate::Result;
use crate::error::bail;
use crate::import::bounded::Sizes;
use crate::import::onnx::lowering::Site;
use crate::import::onnx::node::Item;
use crate::import::ports::{Needs, quoted};
use crate::ir::{Graph, Value};

#[derive(Default)]
pub(super) struct Subgraph {
    pub graph: Graph,
    pub needs: Needs,
    sizes: Sizes,
    /// For each input, the value that the outer graph passes to it.
    pub operands: Vec<Value>,
}

impl Subgraph {
    pub fn site(&mut self) -> Site<'_> {
        Site { graph: &mut self.graph, needs: &mut self.needs, sizes: &mut self.sizes }
    }

    /// A new input that starts as `value`.
    pub fn parameter(&mut self, outer: &Graph, name: &str, value: Value) -> Result<Value> {
        self.operands.push(value);
        self.graph.input(name, outer.ty(value).clone())
    }

    /// `value` as the sub-graph sees it. A constant stays one, so that it can fold and be packed.
    pub fn capture(&mut self, outer: &Graph, name: &str, value: Value) -> Result<Value> {
        match outer.constant_of(value) {
            Some(known) => Ok(self.graph.constant(known.clone())),
            None => self.parameter(outer, name, value),
        }
    }

    /// [`Self::capture`] for everything that an ONNX sub-graph reads from outside.
    pub fn capture_all<'a>(
        &mut self,
        outer: &Graph,
        captures: &[(&'a str, Item)],
    ) -> Result<Vec<(&'a str, Item)>> {
        let capture = |(name, item): &(&'a str, Item)| {
            let mut capture = |&value: &Value| self.capture(outer, name, value);
            let item = match item {
                Item::Tensor(value) => Item::Tensor(capture(value)?),
                Item::Stacked { rows, length, trips } => Item::Stacked {
                    rows: capture(rows)?,
                    length: capture(length)?,
                    trips: trips.as_ref().map(capture).transpose()?,
                },
                Item::Bounded(_) => {
                    bail!("its body reads {}, whose size is only known at run time", quoted(name))
                }
                Item::Sequence(all) => {
                    Item::Sequence(all.iter().map(capture).collect::<Result<_>>()?)
                }
                Item::Absent | Item::Failed => item.clone(),
            };
            Ok((*name, item))
        };
        captures.iter().map(capture).collect()
    }

    /// The positions of the inputs that had to be known at compile time.
    pub fn needed(&self) -> impl Iterator<Item = usize> {
        (0..self.operands.len()).filter(|&at| self.needs.includes(self.graph.inputs()[at].value))
    }

    /// Tells the outer graph which of its values had to be known.
    pub fn pass_needs(&self, outer: &mut Site) {
        self.needed().for_each(|at| outer.needs.note(outer.graph, self.operands[at]));
        outer.needs.has_moving_slices |= self.needs.has_moving_slices;
    }

    /// The finished graph, and the operands of its node.
    pub fn finish(mut self, outputs: &[Value]) -> (Graph, Vec<Value>) {
        for (position, &value) in outputs.iter().enumerate() {
            self.graph.output(position.to_string(), value);
        }
        (self.graph, self.operands)
    }
}

/// The values of items that are all plain tensors.
pub(super) fn tensors(items: &[Item]) -> Option<Vec<Value>> {
    items
        .iter()
        .map(|item| if let Item::Tensor(value) = item { Some(*value) } else { None })
        .collect()
}
