//! ONNX's operators as builder methods, for generators that hold operations as data.

use std::cell::Cell;

use super::NEWEST_OPSET;
use super::external::ExternalData;
use super::node::{Item, Node};
use super::ops::{self, Operator};
use super::proto::{AttributeProto, NodeProto};
use super::unread::Asked;
use crate::Result;
use crate::error::{bail, ensure};
use crate::ir::{Graph, Value};

/// The value of one of an operator's attributes.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is ONNX's attribute type of the same name")]
pub enum Attribute {
    Float(f32),
    Int(i64),
    String(String),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Strings(Vec<String>),
}

impl Attribute {
    fn to_proto(&self) -> AttributeProto {
        let empty = AttributeProto::default();
        match self.clone() {
            Self::Float(f) => AttributeProto { kind: 1, f, ..empty },
            Self::Int(i) => AttributeProto { kind: 2, i, ..empty },
            Self::String(text) => AttributeProto { kind: 3, s: text.into(), ..empty },
            Self::Floats(floats) => AttributeProto { kind: 6, floats, ..empty },
            Self::Ints(ints) => AttributeProto { kind: 7, ints, ..empty },
            Self::Strings(texts) => AttributeProto {
                kind: 8,
                strings: texts.into_iter().map(Into::into).collect(),
                ..empty
            },
        }
    }
}

impl Graph {
    /// Adds an ONNX operator by its name, with the meaning that it has in `opset`, and returns its
    /// first `outputs` results. An operand that is `None` is omitted.
    ///
    /// Operators with sub-graphs are [`Graph::branch`] and [`Graph::repeat`] instead.
    pub fn operation(
        &mut self,
        name: &str,
        opset: i64,
        operands: &[Option<Value>],
        attributes: &[(&str, Attribute)],
        outputs: usize,
    ) -> Result<Vec<Value>> {
        let mut add = || {
            ensure!(
                (1..=NEWEST_OPSET).contains(&opset),
                "the opset must be 1 to {NEWEST_OPSET}, not {opset}"
            );
            let operator = ops::find(name)?;
            ensure!(
                !matches!(operator, Operator::Control(_)),
                "it has a sub-graph; use `branch` or `repeat`"
            );
            let protos: Vec<AttributeProto> =
                attributes.iter().map(|(_, value)| value.to_proto()).collect();
            let proto = NodeProto {
                op_type: name.to_owned(),
                input: vec![String::new(); operands.len()],
                output: vec![String::new(); outputs],
                ..NodeProto::default()
            };
            let mut node = Node {
                proto: &proto,
                opset,
                attributes: attributes.iter().map(|&(key, _)| key).zip(&protos).collect(),
                operands: operands
                    .iter()
                    .map(|operand| operand.map_or(Item::Absent, Item::Tensor))
                    .collect(),
                wanted: vec![true; outputs],
                external: &ExternalData::new(None),
                table_bytes: &Cell::new(0),
                planted: &Default::default(),
                lasting: &Default::default(),
                asked: Asked::nothing(attributes.len(), operands.len()),
                unknown: Cell::new(None),
                moves: Cell::new(false),
            };
            let items = operator.lower(self, &mut node)?;
            node.check_all_read()?;
            ensure!(items.len() >= outputs, "it has {} results, not {outputs}", items.len());
            let tensor = |item| match item {
                Item::Tensor(value) => Ok(value),
                _ => bail!("its result is not a tensor"),
            };
            items.into_iter().take(outputs).map(tensor).collect()
        };
        add().map_err(|error: crate::Error| error.at(name))
    }
}
