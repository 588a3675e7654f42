//! TensorFlow's operators in terms of the graph builder.

mod arithmetic;
mod erfc;
mod images;
mod indexing;
mod rows;
mod shapes;
mod windows;

use super::call::Call;
use crate::Result;
use crate::ir::{Graph, Value};

/// Lowers an operator that has one result.
type Single = fn(&mut Graph, &mut Call) -> Result<Value>;
/// Lowers an operator that has several.
type Multiple = fn(&mut Graph, &mut Call) -> Result<Vec<Value>>;

const SINGLE: &[&[(&str, Single)]] = &[
    arithmetic::OPERATORS,
    images::OPERATORS,
    indexing::OPERATORS,
    rows::OPERATORS,
    shapes::OPERATORS,
    windows::OPERATORS,
];

const MULTIPLE: &[(&str, Multiple)] = &[
    ("IdentityN", |_, call| Ok(call.inputs.to_vec())),
    ("ShapeN", |graph, call| call.inputs.iter().map(|&x| shapes::shape(graph, call, x)).collect()),
    ("Split", shapes::split),
    ("SplitV", shapes::split_sized),
    ("TopKV2", rows::top_k),
    ("Unpack", shapes::unpack),
];

/// A supported operator.
pub enum Operator {
    Single(Single),
    Multiple(Multiple),
}

impl Operator {
    pub fn named(name: &str) -> Option<Self> {
        all().find(|(known, _)| *known == name).map(|(_, operator)| operator)
    }

    pub fn lower(&self, graph: &mut Graph, call: &mut Call) -> Result<Vec<Value>> {
        match self {
            Self::Single(lower) => Ok(vec![lower(graph, call)?]),
            Self::Multiple(lower) => lower(graph, call),
        }
    }
}

/// Every operator, with its name.
pub fn all() -> impl Iterator<Item = (&'static str, Operator)> {
    let single = SINGLE.iter().copied().flatten().map(|&(name, it)| (name, Operator::Single(it)));
    single.chain(MULTIPLE.iter().map(|&(name, it)| (name, Operator::Multiple(it))))
}
