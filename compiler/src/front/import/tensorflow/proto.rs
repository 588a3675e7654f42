//! The parts of TensorFlow's protocol buffers that a frozen graph needs.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

#[derive(Message)]
pub struct GraphDef {
    #[prost(message, repeated, tag = "1")]
    pub node: Vec<NodeDef>,
    #[prost(message, required, tag = "2")]
    pub library: Library,
    #[prost(message, optional, tag = "4")]
    pub versions: Option<VersionDef>,
}

#[derive(Message)]
pub struct Library {
    #[prost(message, repeated, tag = "1")]
    pub functions: Vec<FunctionDef>,
}

#[derive(Message)]
pub struct FunctionDef {
    #[prost(message, required, tag = "1")]
    pub signature: Signature,
    #[prost(message, repeated, tag = "3")]
    pub node: Vec<NodeDef>,
}

#[derive(Message)]
pub struct Signature {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub inputs: Vec<Named>,
}

/// A function's input, or a reference to a function.
#[derive(PartialEq, Message)]
pub struct Named {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Message)]
pub struct VersionDef {
    #[prost(int32, tag = "1")]
    pub producer: i32,
}

#[derive(Message)]
pub struct NodeDef {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub op: String,
    /// `node`, `node:result`, or `^node` for a control edge.
    #[prost(string, repeated, tag = "3")]
    pub input: Vec<String>,
    #[prost(btree_map = "string, message", tag = "5")]
    pub attr: BTreeMap<String, AttrValue>,
}

/// One of these is set.
#[derive(PartialEq, Message)]
pub struct AttrValue {
    #[prost(message, optional, tag = "1")]
    pub list: Option<ListValue>,
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub text: Option<Bytes>,
    #[prost(int64, optional, tag = "3")]
    pub integer: Option<i64>,
    #[prost(float, optional, tag = "4")]
    pub float: Option<f32>,
    #[prost(bool, optional, tag = "5")]
    pub flag: Option<bool>,
    #[prost(int32, optional, tag = "6")]
    pub dtype: Option<i32>,
    #[prost(message, optional, tag = "7")]
    pub shape: Option<TensorShapeProto>,
    #[prost(message, optional, boxed, tag = "8")]
    pub tensor: Option<Box<TensorProto>>,
    #[prost(message, optional, tag = "10")]
    pub function: Option<Named>,
}

#[derive(PartialEq, Message)]
pub struct ListValue {
    #[prost(int64, repeated, tag = "3")]
    pub integers: Vec<i64>,
}

#[derive(PartialEq, Message)]
pub struct TensorShapeProto {
    #[prost(message, repeated, tag = "2")]
    pub dim: Vec<Dimension>,
    #[prost(bool, tag = "3")]
    pub unknown_rank: bool,
}

#[derive(PartialEq, Message)]
pub struct Dimension {
    /// -1 if it is open.
    #[prost(int64, tag = "1")]
    pub size: i64,
}

#[derive(PartialEq, Message)]
pub struct TensorProto {
    #[prost(int32, tag = "1")]
    pub dtype: i32,
    #[prost(message, optional, tag = "2")]
    pub tensor_shape: Option<TensorShapeProto>,
    #[prost(bytes = "bytes", tag = "4")]
    pub tensor_content: Bytes,
    #[prost(float, repeated, tag = "5")]
    pub float_val: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    pub double_val: Vec<f64>,
    #[prost(int32, repeated, tag = "7")]
    pub int_val: Vec<i32>,
    #[prost(bytes = "bytes", repeated, tag = "8")]
    pub string_val: Vec<Bytes>,
    #[prost(int64, repeated, tag = "10")]
    pub int64_val: Vec<i64>,
    #[prost(bool, repeated, tag = "11")]
    pub bool_val: Vec<bool>,
    /// The bits of `f16` and `bf16` values.
    #[prost(int32, repeated, tag = "13")]
    pub half_val: Vec<i32>,
    #[prost(uint32, repeated, tag = "16")]
    pub uint32_val: Vec<u32>,
    #[prost(uint64, repeated, tag = "17")]
    pub uint64_val: Vec<u64>,
}
