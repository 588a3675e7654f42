//! Counting what a file holds before decoding it, since two bytes of file can decode to hundreds.

use crate::error::{bail, ensure};
use crate::limits::{MAX_NESTING, MAX_NODES};
use crate::{Error, Result};

/// Names, attributes, dimensions and other list entries in one file.
const MAX_ENTRIES: usize = 4 * MAX_NODES;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Message {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    SparseTensor,
    Port,
    Type,
    TensorType,
    Shape,
    // TensorFlow's.
    GraphDef,
    Library,
    FunctionDef,
    Signature,
    NodeDef,
    AttrEntry,
    AttrValue,
    TensorProto,
}

impl Message {
    /// The message in one of this one's fields, if it holds lists of its own.
    fn child(self, field: u64) -> Option<Self> {
        use Message::*;
        Some(match (self, field) {
            (Model, 7) | (Attribute, 6) => Graph,
            (Model, 25) => Function,
            (Graph, 1) | (Function, 7) => Node,
            (Node, 5) | (Function, 11) => Attribute,
            (Graph, 5) | (Attribute, 5) | (SparseTensor, 1 | 2) => Tensor,
            (Graph, 15) | (Attribute, 22) => SparseTensor,
            (Graph, 11 | 12) => Port,
            (Port, 2) => Type,
            (Type, 1) => TensorType,
            (TensorType, 2) | (AttrValue, 7) | (TensorProto, 2) => Shape,
            (GraphDef, 1) | (FunctionDef, 3) => NodeDef,
            (GraphDef, 2) => Library,
            (Library, 1) => FunctionDef,
            (FunctionDef, 1) => Signature,
            (NodeDef, 5) => AttrEntry,
            (AttrEntry, 2) => AttrValue,
            (AttrValue, 8) => TensorProto,
            _ => return None,
        })
    }
}

/// Decodes a message, unless it is malformed or past the limits.
pub(super) fn decode<M: prost::Message + Default>(kind: Message, bytes: bytes::Bytes) -> Result<M> {
    Census::default().count(kind, &bytes, 0)?;
    M::decode(bytes).map_err(|error| corrupt(&error.to_string()))
}

fn corrupt(detail: &str) -> Error {
    Error::new(format!("the file is cut off, corrupt or in another format ({detail})"))
        .with_help("download or export it again")
}

#[derive(Default)]
struct Census {
    nodes: usize,
    entries: usize,
}

impl Census {
    // Slice patterns keep this quick without optimisation, as in a macro.
    fn count(&mut self, message: Message, mut bytes: &[u8], mut depth: usize) -> Result<()> {
        match message {
            Message::Graph if depth > MAX_NESTING => {
                bail!("graphs are nested deeper than the limit of {MAX_NESTING}")
            }
            Message::Graph => depth += 1,
            Message::Node | Message::NodeDef => self.nodes += 1,
            _ => {}
        }
        ensure!(self.nodes <= MAX_NODES, "the file is over the limit of {MAX_NODES} nodes");
        while let [_, ..] = bytes {
            let key = varint(&mut bytes)?;
            let length = match key & 7 {
                0 => varint(&mut bytes).map(|_| 0)?,
                1 => 8,
                2 => varint(&mut bytes)?,
                5 => 4,
                _ => return Err(corrupt("a field has no valid type")),
            };
            if length > bytes.len() as u64 {
                let missing = length - bytes.len() as u64;
                return Err(corrupt(&format!("a field lacks its last {missing} bytes")));
            }
            let contents;
            (contents, bytes) = bytes.split_at(length as usize);
            if key & 7 == 2 {
                self.entries += 1;
                ensure!(
                    self.entries <= MAX_ENTRIES,
                    "the file is over the limit of {MAX_ENTRIES} names and attributes"
                );
                if let Some(child) = message.child(key >> 3) {
                    self.count(child, contents, depth)?;
                }
            }
        }
        Ok(())
    }
}

fn varint(bytes: &mut &[u8]) -> Result<u64> {
    let (mut value, mut shift) = (0, 0);
    while let ([byte, rest @ ..], 0..64) = (*bytes, shift) {
        *bytes = rest;
        value |= ((*byte & 0x7f) as u64) << shift;
        if *byte < 0x80 {
            return Ok(value);
        }
        shift += 7;
    }
    Err(corrupt("a number does not end"))
}
