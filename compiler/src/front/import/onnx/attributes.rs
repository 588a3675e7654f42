//! A node's attributes, by name and type.

use super::node::Node;
use super::proto::{AttributeProto, GraphProto};
use super::tensor;
use crate::error::{bail, ensure};
use crate::import::ports::quoted;
use crate::ir::{DType, Tensor};
use crate::{Error, Result};

/// A type that an attribute can be read as.
pub(super) trait Attribute<'a>: Sized {
    /// ONNX's number for the type.
    const KIND: i32;
    /// The type, as a message names it.
    const DESCRIPTION: &'static str;

    fn read(attribute: &'a AttributeProto) -> Option<Self>;
}

macro_rules! attribute_types {
    ($($type:ty: $kind:literal, $description:literal, |$a:ident| $read:expr;)*) => {$(
        impl<'a> Attribute<'a> for $type {
            const KIND: i32 = $kind;
            const DESCRIPTION: &'static str = $description;

            fn read($a: &'a AttributeProto) -> Option<Self> {
                $read
            }
        }
    )*};
}

attribute_types! {
    f32: 1, "a float", |a| Some(a.f);
    f64: 1, "a float", |a| Some(a.f.into());
    i64: 2, "an integer", |a| Some(a.i);
    isize: 2, "an integer", |a| a.i.try_into().ok();
    usize: 2, "a count below 2^32", |a| count(a.i);
    bool: 2, "0 or 1", |a| matches!(a.i, 0 | 1).then_some(a.i == 1);
    &'a str: 3, "text", |a| str::from_utf8(&a.s).ok();
    &'a GraphProto: 5, "a graph", |a| a.g.as_deref();
    Vec<f32>: 6, "a list of floats", |a| Some(a.floats.clone());
    Vec<i64>: 7, "a list of integers", |a| Some(a.ints.clone());
    &'a [f32]: 6, "a list of floats", |a| Some(&a.floats);
    &'a [i64]: 7, "a list of integers", |a| Some(&a.ints);
    &'a [bytes::Bytes]: 8, "a list of texts", |a| Some(&a.strings);
    Vec<usize>: 7, "a list of counts below 2^32", |a| a.ints.iter().copied().map(count).collect();
    Vec<&'a str>: 8, "a list of texts", |a| a.strings.iter().map(|s| str::from_utf8(s).ok()).collect();
}

/// A size that is small enough to be added to or multiplied by another.
pub(super) fn count(value: i64) -> Option<usize> {
    u32::try_from(value).ok().map(|value| value as usize)
}

impl<'a> Node<'a> {
    /// An attribute of any type, which now counts as read.
    pub(super) fn find(&self, name: &str) -> Option<&'a AttributeProto> {
        let position = self.attributes.iter().position(|(key, _)| *key == name)?;
        self.asked.attribute(position);
        Some(self.attributes[position].1)
    }

    /// An attribute that may be absent.
    pub fn attribute<T: Attribute<'a>>(&self, name: &str) -> Result<Option<T>> {
        let Some(attribute) = self.find(name) else { return Ok(None) };
        let value = T::read(attribute).filter(|_| [0, T::KIND].contains(&attribute.kind));
        ensure!(value.is_some(), "the attribute `{name}` must be {}", T::DESCRIPTION);
        Ok(value)
    }

    /// An attribute that has a default.
    pub fn get<T: Attribute<'a>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.attribute(name)?.unwrap_or(default))
    }

    /// An attribute that must be present.
    pub fn require<T: Attribute<'a>>(&self, name: &str) -> Result<T> {
        self.attribute(name)?
            .ok_or_else(|| Error::new(format!("the attribute `{name}` is missing")))
    }

    /// A text attribute with a fixed set of values, of which the first is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.attribute(name)?.unwrap_or(choices[0].0);
        match choices.iter().find(|(text, _)| *text == given) {
            Some(&(_, choice)) => Ok(choice),
            None => bail!("the attribute `{name}` cannot be {}", quoted(given)),
        }
    }

    /// An integer attribute with a fixed set of values, of which the first is the default.
    pub fn numbered<T: Copy>(&self, name: &str, choices: &[(i64, T)]) -> Result<T> {
        let given = self.get(name, choices[0].0)?;
        match choices.iter().find(|(number, _)| *number == given) {
            Some(&(_, choice)) => Ok(choice),
            None => bail!("the attribute `{name}` cannot be {given}"),
        }
    }

    /// An attribute that names the floating-point type of intermediate results.
    pub fn precision(&self, name: &str) -> Result<Option<DType>> {
        match self.dtype(name)? {
            Some(dtype) if !dtype.is_float() => bail!("the attribute `{name}` cannot be {dtype}"),
            dtype => Ok(dtype),
        }
    }

    /// An attribute that names an element type. 0 stands for none.
    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        self.attribute(name)?.filter(|&code| code != 0).map(tensor::dtype).transpose()
    }

    /// An attribute that holds a dense or a sparse tensor.
    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        let read = |attribute: &AttributeProto| match (&attribute.t, &attribute.sparse_tensor) {
            (Some(dense), _) => tensor::decode(dense, self.external),
            (_, Some(sparse)) => tensor::decode_sparse(sparse, self.external),
            _ => bail!("the attribute `{name}` must be a tensor"),
        };
        self.find(name).map(read).transpose()
    }
}
