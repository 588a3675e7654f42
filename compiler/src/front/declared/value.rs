//! What an expression gives when the interpreter runs it.

use std::rc::Rc;

use syn::ext::IdentExt;

use crate::ir::{DType, Graph, Scalar, Value};

/// A tensor in the graph, or something that is known at compile time.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Val {
    Int(i64),
    Float(f64),
    Bool(bool),
    Text(Rc<str>),
    Type(DType),
    /// An array or a tuple.
    List(Rc<[Val]>),
    Range(Range),
    Tensor(Value),
    /// A prefix of the names of weights, or a whole name.
    Weights(Rc<str>),
}

/// Every `step`th integer from `start` to before `end`, taken from the end if `step` is negative.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Range {
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub step: i64,
}

impl Val {
    pub fn unit() -> Self {
        Self::list([])
    }

    pub fn list(items: impl IntoIterator<Item = Val>) -> Self {
        Self::List(items.into_iter().collect())
    }

    /// One tensor by itself, or several as a tuple.
    pub fn tensors(values: &[Value]) -> Self {
        match values {
            &[only] => Self::Tensor(only),
            _ => Self::list(values.iter().copied().map(Self::Tensor)),
        }
    }

    /// A size, which the limits on tensors keep far below `i64::MAX`.
    pub fn size(size: usize) -> Self {
        Self::Int(i64::try_from(size).unwrap_or(i64::MAX))
    }

    pub fn as_number(&self) -> Option<Scalar> {
        match *self {
            Self::Int(value) => Some(value.into()),
            Self::Float(value) => Some(value.into()),
            Self::Bool(value) => Some(value.into()),
            _ => None,
        }
    }

    /// What it is, for an error message.
    pub fn describe(&self, graph: &Graph) -> String {
        match self {
            Self::Int(value) => format!("the integer {value}"),
            Self::Float(value) => format!("the number {value:?}"),
            Self::Bool(value) => format!("`{value}`"),
            Self::Text(text) => format!("the text {text:?}"),
            Self::Type(dtype) => format!("the type `{dtype}`"),
            Self::List(items) if items.is_empty() => "nothing".to_owned(),
            Self::List(items) => format!("a list of {}", items.len()),
            Self::Range(_) => "a range".to_owned(),
            Self::Tensor(value) => format!("a tensor of {}", graph.ty(*value)),
            Self::Weights(path) if path.is_empty() => "the weights".to_owned(),
            Self::Weights(path) => format!("the weights `{path}`"),
        }
    }

    /// How it reads inside a string, if it can stand there.
    pub fn printed(&self) -> Option<String> {
        match self {
            Self::Int(value) => Some(value.to_string()),
            Self::Float(value) => Some(value.to_string()),
            Self::Bool(value) => Some(value.to_string()),
            Self::Text(text) => Some(text.to_string()),
            Self::Type(dtype) => Some(dtype.to_string()),
            _ => None,
        }
    }
}

impl Range {
    /// The first integer and the number of them, between these ends.
    pub fn between(self, start: i64, end: i64) -> (i64, u64) {
        let count = if end > start { end.abs_diff(start) } else { 0 };
        let first = if self.step > 0 { start } else { end.saturating_sub(1) };
        (first, count.div_ceil(self.step.unsigned_abs()))
    }
}

/// An identifier without its `r#`.
pub(super) fn text(identifier: &syn::Ident) -> String {
    identifier.unraw().to_string()
}

/// The name of a member of the weights at `prefix`.
pub(super) fn join(prefix: &str, member: &str) -> String {
    if prefix.is_empty() { member.to_owned() } else { format!("{prefix}.{member}") }
}
