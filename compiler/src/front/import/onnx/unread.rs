//! Refusing every part of a node that its operator never looked at, since it might change the answer.

use std::cell::Cell;

use super::node::{Item, Node, unsupported};
use super::proto::plain_domain;
use crate::Result;
use crate::error::ensure;
use crate::import::ports::quoted;

/// What an operator has asked about.
pub(super) struct Asked {
    attributes: Vec<Cell<bool>>,
    operands: Vec<Cell<bool>>,
    /// The number of leading outputs.
    outputs: Cell<usize>,
}

impl Asked {
    pub fn nothing(attributes: usize, operands: usize) -> Self {
        let flags = |count| vec![Cell::new(false); count];
        Self { attributes: flags(attributes), operands: flags(operands), outputs: Cell::new(0) }
    }

    pub fn attribute(&self, position: usize) {
        self.attributes[position].set(true);
    }

    pub fn operand(&self, index: usize) {
        self.operands.get(index).inspect(|asked| asked.set(true));
    }

    pub fn output(&self, index: usize) {
        self.outputs.set(self.outputs.get().max(index + 1));
    }
}

impl Node<'_> {
    /// Lets an attribute have any value. The caller says why it cannot change the answer.
    pub fn ignore(&self, name: &str) {
        self.find(name);
    }

    /// Refuses an attribute or an operand that the operator never looked at.
    pub fn check_all_read(&self) -> Result<()> {
        if plain_domain(&self.proto.domain).is_empty() && self.opset < 6 {
            // It told the first runtimes which operands they could overwrite.
            self.ignore("consumed_inputs");
        }
        let attributes = self.attributes.iter().map(|&(name, _)| name).zip(&self.asked.attributes);
        for (position, (name, asked)) in attributes.enumerate() {
            if !asked.get() && !is_annotation(name) {
                let is_first = self.attributes[..position].iter().all(|&(other, _)| other != name);
                ensure!(is_first, "the attribute {} is given twice", quoted(name));
                return Err(unsupported(&format!("the attribute {}", quoted(name))));
            }
        }
        let mut operands = self.operands.iter().zip(&self.asked.operands);
        match operands.position(|(item, asked)| !asked.get() && !matches!(item, Item::Absent)) {
            Some(index) => Err(unsupported(&self.operand_name(index))),
            None => Ok(()),
        }
    }

    /// Refuses an output past the `results` that were made, unless the operator left it out
    /// because nothing reads it.
    pub fn check_outputs(&self, results: usize) -> Result<()> {
        let mut rest = self.proto.output.iter().enumerate().skip(results);
        let known = self.asked.outputs.get();
        match rest.find(|&(at, name)| self.wanted[at] || at >= known && !name.is_empty()) {
            Some((at, name)) => Err(unsupported(&format!("output {at} ({})", quoted(name)))),
            None => Ok(()),
        }
    }
}

/// ONNX keeps such names for the notes of tools, and lets no operator give them a meaning.
pub(super) fn is_annotation(attribute: &str) -> bool {
    attribute.starts_with("__")
}
