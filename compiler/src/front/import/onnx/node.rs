//! One node as its operator sees it: operands, attributes and the version of its operator set.

use std::cell::Cell;
use std::collections::BTreeSet;

use super::attributes::count;
use super::external::ExternalData;
use super::ops::Planted;
use super::proto::{AttributeProto, NodeProto};
use super::unread::Asked;
use crate::error::{bail, ensure};
use crate::import::bounded::Bounded;
use crate::import::faults::CUT_OR_REPLACE;
use crate::import::ports::quoted;
use crate::ir::{DType, Graph, Scalar, Tensor, TensorType, Value};
use crate::limits::MAX_FOLDED_BYTES;
use crate::{Error, Result};

/// Elements in a table that is worked out for one operator, or in an operand that is read as a list.
pub(super) const MAX_TABLE: usize = 1 << 24;

/// What a name in an ONNX graph stands for.
#[derive(Clone)]
pub(super) enum Item {
    Tensor(Value),
    /// A loop's rows, of which only the first `length` are real. If the loop always runs to its
    /// trip count, knowing `trips` would make this a plain tensor.
    Stacked {
        rows: Value,
        length: Value,
        trips: Option<Value>,
    },
    /// A tensor with a size that only a run knows.
    Bounded(Bounded),
    Sequence(Vec<Value>),
    /// An omitted operand, or an optional that holds nothing. Any other optional is its contents.
    Absent,
    /// The result of something whose fault has been recorded.
    Failed,
}

impl From<Bounded> for Item {
    fn from(x: Bounded) -> Self {
        if x.varies() { Self::Bounded(x) } else { Self::Tensor(x.value) }
    }
}

impl Item {
    pub fn is_failed(&self) -> bool {
        matches!(self, Self::Failed)
    }
}

pub(super) struct Node<'a> {
    pub proto: &'a NodeProto,
    /// The version of the operator's domain.
    pub opset: i64,
    pub attributes: Vec<(&'a str, &'a AttributeProto)>,
    pub operands: Vec<Item>,
    /// Whether anything reads each output.
    pub wanted: Vec<bool>,
    pub external: &'a ExternalData<'a>,
    /// The bytes of the tables that have been made for the whole model.
    pub table_bytes: &'a Cell<usize>,
    pub planted: &'a Planted,
    /// The inputs that are states of the model around this one.
    pub lasting: &'a BTreeSet<String>,
    pub asked: Asked,
    /// The value whose being unknown made the operator fail.
    pub unknown: Cell<Option<Value>>,
    /// Whether it has become a slice of fixed length at a computed place.
    pub moves: Cell<bool>,
}

impl Node<'_> {
    /// Whether anything reads an output.
    pub fn wants(&self, output: usize) -> bool {
        self.asked.output(output);
        self.wanted.get(output) == Some(&true)
    }

    /// An operand of any kind.
    pub fn item(&self, index: usize) -> &Item {
        self.asked.operand(index);
        self.operands.get(index).unwrap_or(&Item::Absent)
    }

    /// An operand, as a message names it.
    pub fn operand_name(&self, index: usize) -> String {
        match self.proto.input.get(index).filter(|name| !name.is_empty()) {
            Some(name) => format!("operand {index} ({})", quoted(name)),
            None => format!("operand {index}"),
        }
    }

    /// Whether an operand is a state.
    pub fn lasts(&self, graph: &Graph, index: usize) -> bool {
        let operand = match self.operands.get(index) {
            Some(&Item::Tensor(value) | &Item::Bounded(Bounded { value, .. })) => value,
            _ => return false,
        };
        graph.states().iter().any(|state| state.value == operand)
            || self.proto.input.get(index).is_some_and(|name| self.lasting.contains(name))
    }

    /// A tensor that may be omitted.
    pub fn optional(&self, index: usize) -> Result<Option<Value>> {
        match self.item(index) {
            Item::Absent => Ok(None),
            item => self.plain(item, || self.operand_name(index)).map(Some),
        }
    }

    /// The tensor that an item is.
    pub fn plain(&self, item: &Item, name: impl Fn() -> String) -> Result<Value> {
        match *item {
            Item::Tensor(value) => Ok(value),
            Item::Stacked { trips: Some(trips), .. } => {
                Err(self.needing(trips, &format!("the number of rows in {}", name())))
            }
            Item::Stacked { .. } => Err(Error::new(format!(
                "the number of rows in {} is only known once its loop has run",
                name()
            ))
            .with_help("make it an output of the model with `outputs`")),
            Item::Bounded(_) => Err(Error::new(format!(
                "{} has a size that is only known at run time, which this operator cannot take",
                name()
            ))
            .with_help("give each dimension exact sizes, or end the model earlier with `outputs`")),
            Item::Sequence(_) => bail!("{} must be a tensor, not a sequence", name()),
            Item::Absent | Item::Failed => bail!("{} is missing", name()),
        }
    }

    /// A tensor that must be present.
    pub fn input(&self, index: usize) -> Result<Value> {
        self.plain(self.item(index), || self.operand_name(index))
    }

    /// The tensors of an operand that must be a sequence.
    pub fn sequence(&self, index: usize) -> Result<&[Value]> {
        match self.item(index) {
            Item::Sequence(elements) => Ok(elements),
            _ => bail!("{} must be a sequence", self.operand_name(index)),
        }
    }

    /// The first `N` operands.
    pub fn inputs<const N: usize>(&self) -> Result<[Value; N]> {
        let values: Vec<Value> = (0..N).map(|index| self.input(index)).collect::<Result<_>>()?;
        Ok(std::array::from_fn(|index| values[index]))
    }

    /// The operands from `first` on.
    pub fn inputs_from(&self, first: usize) -> Result<Vec<Value>> {
        (first..self.operands.len()).map(|index| self.input(index)).collect()
    }

    /// The error for `what`, which has to be known but depends on `value`.
    pub fn needing(&self, value: Value, what: &str) -> Error {
        self.unknown.set(Some(value));
        Error::new(format!("{what} must be known at compile time"))
    }

    /// The contents of an operand that may be omitted, but is otherwise needed at compile time.
    pub fn known(&self, g: &Graph, index: usize) -> Result<Option<Tensor>> {
        let Some(value) = self.optional(index)? else { return Ok(None) };
        let name = || self.operand_name(index);
        let tensor = g.constant_of(value).ok_or_else(|| self.needing(value, &name()))?;
        ensure!(tensor.elements() <= MAX_TABLE / 16, "{} is too long: {}", name(), tensor.ty());
        Ok(Some(tensor.clone()))
    }

    /// A known operand of one element that may be omitted.
    pub fn optional_scalar(&self, g: &Graph, index: usize) -> Result<Option<Scalar>> {
        let Some(tensor) = self.known(g, index)? else { return Ok(None) };
        let name = self.operand_name(index);
        ensure!(tensor.elements() == 1, "{name} must have one element, but is {}", tensor.ty());
        Ok(tensor.as_splat())
    }

    /// A known operand of one element.
    pub fn scalar(&self, g: &Graph, index: usize) -> Result<Scalar> {
        self.optional_scalar(g, index)?.ok_or_else(|| self.missing(index))
    }

    /// A known operand that is one size.
    pub fn size(&self, g: &Graph, index: usize) -> Result<usize> {
        let size = self.scalar(g, index)?.to_i64();
        count(size)
            .ok_or_else(|| Error::new(format!("{} cannot be {size}", self.operand_name(index))))
    }

    /// A known list of integers.
    pub fn ints(&self, g: &Graph, index: usize) -> Result<Vec<i64>> {
        Ok(self.known(g, index)?.ok_or_else(|| self.missing(index))?.to_i64s())
    }

    /// A list of integers that was an attribute in older operator sets, and is now an operand.
    pub fn list(&self, g: &Graph, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        match self.known(g, index)? {
            Some(tensor) => Ok(Some(tensor.to_i64s())),
            None => self.attribute(name),
        }
    }

    /// [`Self::list`], where it must be present.
    pub fn required_list(&self, g: &Graph, name: &str, index: usize) -> Result<Vec<i64>> {
        self.list(g, name, index)?.ok_or_else(|| self.missing(index))
    }

    fn missing(&self, index: usize) -> Error {
        Error::new(format!("{} is missing", self.operand_name(index)))
    }

    /// A constant, from a function of each element's row-major position.
    pub fn table<S: Into<Scalar>>(
        &self,
        g: &mut Graph,
        dtype: DType,
        shape: &[usize],
        entry: impl FnMut(usize) -> S,
    ) -> Result<Value> {
        let ty = TensorType::new(dtype, shape);
        ty.check()?;
        ensure!(
            ty.elements() <= MAX_TABLE,
            "it needs a table of {ty}, and the limit is {MAX_TABLE} elements"
        );
        self.table_bytes.set(self.table_bytes.get() + ty.bytes());
        ensure!(
            self.table_bytes.get() <= MAX_FOLDED_BYTES,
            "the model's tables are over the limit of {} GiB",
            MAX_FOLDED_BYTES >> 30
        );
        Ok(g.constant(Tensor::from_scalars(dtype, shape, (0..ty.elements()).map(entry))))
    }
}

/// The error for a valid use of an operator that has no lowering.
pub(super) fn unsupported(what: &str) -> Error {
    Error::new(format!("{what} is not supported")).with_help(CUT_OR_REPLACE)
}
