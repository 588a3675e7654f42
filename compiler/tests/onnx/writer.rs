//! Writing ONNX files field by field, so that they can be as wrong as a test likes.

use hardwire_compiler::Tensor;
use hardwire_compiler::import::onnx::write_tensor;

pub const F32: i64 = 1;
pub const I64: i64 = 7;
pub const STRING: i64 = 8;
pub const BOOL: i64 = 9;

/// A protobuf message.
#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    pub fn int(self, field: u64, value: i64) -> Self {
        self.varint(field << 3).varint(value as u64)
    }

    pub fn bytes(mut self, field: u64, contents: impl AsRef<[u8]>) -> Self {
        self = self.varint(field << 3 | 2).varint(contents.as_ref().len() as u64);
        self.0.extend(contents.as_ref());
        self
    }

    pub fn each(self, field: u64, all: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        all.into_iter().fold(self, |message, contents| message.bytes(field, contents))
    }

    /// A node with a name.
    pub fn named(self, name: &str) -> Self {
        self.bytes(3, name)
    }

    /// A node with one more attribute, which is an integer.
    pub fn with_int(self, name: &str, value: i64) -> Self {
        self.bytes(5, Self::default().bytes(1, name).int(3, value).int(20, 2))
    }

    /// A node with one more attribute, which is a graph.
    pub fn with_graph(self, name: &str, graph: Self) -> Self {
        self.bytes(5, Self::default().bytes(1, name).bytes(6, graph).int(20, 5))
    }

    /// A graph with one more initializer.
    pub fn storing(self, name: &str, tensor: &Tensor) -> Self {
        self.bytes(5, write_tensor(name, tensor))
    }

    /// The file that holds this graph.
    pub fn model(self) -> Self {
        self.model_of_opset(18)
    }

    pub fn model_of_opset(self, opset: i64) -> Self {
        Self::default().int(1, 10).bytes(7, self).bytes(8, Self::default().int(2, opset))
    }
}

/// A node from text such as `y = vendor::Peaks x w`.
pub fn node(text: &str) -> Message {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let mut words = call.split(' ');
    let operator = words.next().unwrap();
    let (domain, name) = operator.split_once("::").unwrap_or(("", operator));
    Message::default().each(1, words).each(2, outputs.split(' ')).bytes(4, name).bytes(7, domain)
}

/// An input whose dimensions are sizes or names, as in `N 3`.
pub fn input(name: &str, element: i64, dims: &str) -> Message {
    let dim = |word: &str| match word.parse() {
        Ok(size) => Message::default().int(1, size),
        Err(_) => Message::default().bytes(2, word),
    };
    let shape = Message::default().each(1, dims.split_whitespace().map(dim));
    let tensor = Message::default().int(1, element).bytes(2, shape);
    Message::default().bytes(1, name).bytes(2, Message::default().bytes(1, tensor))
}

pub fn graph(inputs: &[Message], nodes: &[Message], outputs: &str) -> Message {
    let outputs = outputs.split(' ').map(|name| Message::default().bytes(1, name));
    Message::default().each(1, nodes).each(11, inputs).each(12, outputs)
}

/// A `TensorProto` without its elements.
pub fn tensor_header(name: &str, element: i64, dims: &[i64]) -> Message {
    let sized = dims.iter().fold(Message::default(), |message, &size| message.int(1, size));
    sized.int(2, element).bytes(8, name)
}

/// A function of the domain `local`, from `x` to `y`.
pub fn function(name: &str, nodes: &[Message]) -> Message {
    Message::default().bytes(1, name).bytes(4, "x").bytes(5, "y").each(7, nodes).bytes(10, "local")
}

pub fn ints(values: &[i64]) -> Tensor {
    Tensor::new(&[values.len()], values)
}

pub fn floats(values: &[f32]) -> Tensor {
    Tensor::new(&[values.len()], values)
}
