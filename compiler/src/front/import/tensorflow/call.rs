//! One node's operands and attributes.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::proto::{AttrValue, NodeDef};
use super::tensor;
use crate::error::{bail, ensure};
use crate::import::offsets::{self, Element};
use crate::import::ports::Needs;
use crate::ir::{DType, Graph, Tensor, Value};
use crate::{Error, Result};

/// What an operator is lowered from.
pub struct Call<'a> {
    pub node: &'a NodeDef,
    pub inputs: &'a [Value],
    pub needs: &'a mut Needs,
    /// What is left of [`tensor::FILL_BUDGET`].
    pub fill_budget: &'a mut usize,
    /// The attributes that have been asked for, and whether each has the type that was expected.
    pub read: RefCell<BTreeMap<&'a str, bool>>,
}

impl<'a> Call<'a> {
    /// The operands, of which there must be `N`.
    pub fn operands<const N: usize>(&self) -> Result<[Value; N]> {
        let wrong = |_| Error::new(format!("it takes {N} inputs, not {}", self.inputs.len()));
        self.inputs.try_into().map_err(wrong)
    }

    /// The contents of a small operand that must be known at compile time.
    pub fn known(&mut self, graph: &Graph, value: Value) -> Result<Tensor> {
        ensure!(graph.ty(value).elements() <= MAX_RESULTS, "{} is too large here", graph.ty(value));
        self.needs.constant(graph, value)
    }

    /// A known operand, as integers.
    pub fn integers(&mut self, graph: &Graph, value: Value) -> Result<Vec<i64>> {
        ensure!(graph.dtype(value).is_integer(), "{} must hold integers", graph.ty(value));
        Ok(self.known(graph, value)?.to_i64s())
    }

    /// One entry of a list of integers, which must be known even if the others are not.
    pub fn entry(&mut self, graph: &Graph, (list, at): Element) -> Result<i64> {
        offsets::known(graph, (list, at)).map_or_else(|| Ok(self.integers(graph, list)?[at]), Ok)
    }

    /// A known operand, as axes.
    pub fn axes(&mut self, graph: &Graph, value: Value) -> Result<Vec<isize>> {
        Ok(self.integers(graph, value)?.into_iter().map(|axis| axis as isize).collect())
    }

    /// A known operand, as sizes.
    pub fn sizes(&mut self, graph: &Graph, value: Value) -> Result<Vec<usize>> {
        sizes(&self.integers(graph, value)?)
    }

    /// A known operand, as one axis.
    pub fn axis(&mut self, graph: &Graph, value: Value) -> Result<isize> {
        single(&self.axes(graph, value)?)
    }

    /// A known operand, as one size.
    pub fn size(&mut self, graph: &Graph, value: Value) -> Result<usize> {
        single(&self.sizes(graph, value)?)
    }

    /// An attribute. One of another type counts as missing, until the node is refused for it.
    fn attribute<T>(&self, name: &str, read: fn(&'a AttrValue) -> Option<T>) -> Option<T> {
        let (name, value) = self.node.attr.get_key_value(name)?;
        let found = read(value);
        // Old files write an empty list as no value at all.
        self.read.borrow_mut().insert(name, found.is_some() || *value == AttrValue::default());
        found
    }

    /// An attribute that has no default.
    pub fn required<T>(&self, name: &str, read: fn(&'a AttrValue) -> Option<T>) -> Result<T> {
        let missing = || Error::new(format!("its attribute `{name}` is missing"));
        self.attribute(name, read).ok_or_else(missing)
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.attribute(name, |value| value.flag).unwrap_or(default)
    }

    pub fn integer(&self, name: &str, default: i64) -> i64 {
        self.attribute(name, |value| value.integer).unwrap_or(default)
    }

    pub fn float(&self, name: &str, default: f32) -> f32 {
        self.attribute(name, |value| value.float).unwrap_or(default)
    }

    /// A list of integers, which is empty if it is missing.
    pub fn list(&self, name: &str) -> &'a [i64] {
        self.attribute(name, |value| value.list.as_ref()).map_or(&[], |list| &list.integers)
    }

    /// A string, which is empty if it is missing.
    pub fn text(&self, name: &str) -> Result<&'a str> {
        let bytes = self.attribute(name, |value| value.text.as_deref());
        let invalid = |_| Error::new(format!("its attribute `{name}` is not text"));
        str::from_utf8(bytes.unwrap_or_default()).map_err(invalid)
    }

    pub fn dtype(&self, name: &str, default: DType) -> Result<DType> {
        self.attribute(name, |value| value.dtype).map_or(Ok(default), tensor::dtype)
    }

    /// Where `data_format` puts the channels: 1, or by default -1.
    pub fn channel_axis(&self) -> Result<isize> {
        match self.text("data_format")? {
            "" | "NHWC" | "NDHWC" => Ok(-1),
            "NCHW" | "NCDHW" => Ok(1),
            other => bail!("the data format {other} is not supported"),
        }
    }
}

/// The most results of one node, and the most elements of an operand that lists sizes.
pub const MAX_RESULTS: usize = 1 << 16;

/// Sizes that are small enough for sums and products of two not to overflow.
pub fn sizes(integers: &[i64]) -> Result<Vec<usize>> {
    let size = |&size: &i64| match i32::try_from(size) {
        Ok(0..) => Ok(size as usize),
        _ => bail!("{size} is not a valid size"),
    };
    integers.iter().map(size).collect()
}

fn single<T: Copy>(values: &[T]) -> Result<T> {
    match values {
        [value] => Ok(*value),
        _ => bail!("an operand has {} values where one is needed", values.len()),
    }
}
