//! One operator's operands and options.

use super::flat::{Number, Table};
use super::scales::{Activation, Scaling};
use super::schema::{Operator, TensorInfo};
use crate::error::{bail, ensure};
use crate::import::ports::Needs;
use crate::import::tensorflow::{Setting, lower_operator};
use crate::ir::{DType, Graph, Tensor, Value};
use crate::{Error, Result};

/// What an operator is lowered from.
pub struct Call<'a> {
    pub graph: &'a mut Graph,
    pub needs: &'a mut Needs,
    pub operator: &'a Operator,
    pub tensors: &'a [TensorInfo],
    pub options: Option<Table<'a>>,
    pub custom_options: &'a [u8],
    pub inputs: Vec<Option<Value>>,
    /// The next value of each input that is a variable, by its position.
    pub updates: Vec<(usize, Value)>,
    /// How the names of its own states start, unless it is in a branch or a loop.
    pub owner: Option<String>,
}

impl<'a> Call<'a> {
    pub fn optional(&self, at: usize) -> Option<Value> {
        self.inputs.get(at).copied().flatten()
    }

    pub fn input(&self, at: usize) -> Result<Value> {
        self.optional(at).ok_or_else(|| Error::new(format!("its input {at} is missing")))
    }

    /// The first `N` inputs.
    pub fn operands<const N: usize>(&self) -> Result<[Value; N]> {
        let all = (0..N).map(|at| self.input(at)).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|at| all[at]))
    }

    /// What the file says of an input.
    pub fn info(&self, at: usize) -> Result<&'a TensorInfo> {
        self.input(at)?;
        Ok(&self.tensors[self.operator.inputs[at].expect("it has a value")])
    }

    /// The same for its first output.
    pub fn output(&self) -> Result<&'a TensorInfo> {
        let first = self.operator.outputs.first().ok_or_else(|| Error::new("it has no output"))?;
        Ok(&self.tensors[*first])
    }

    /// Whether it works on codes.
    pub fn is_quantised(&self) -> bool {
        self.info(0).is_ok_and(TensorInfo::is_quantised)
    }

    pub fn scaling(&self, at: usize) -> Result<Scaling> {
        self.info(at)?.scaling()
    }

    /// Its first input, the scaling of that, and the scaling of its output.
    pub fn codes(&self) -> Result<(Value, Scaling, Scaling)> {
        Ok((self.input(0)?, self.scaling(0)?, self.output()?.scaling()?))
    }

    /// An input that must be known at compile time.
    pub fn known(&mut self, at: usize) -> Result<Tensor> {
        self.needs.constant(self.graph, self.input(at)?)
    }

    /// The same for a short list of integers.
    pub fn integers(&mut self, at: usize) -> Result<Vec<i64>> {
        let ty = self.graph.ty(self.input(at)?);
        ensure!(
            ty.dtype.is_integer() && ty.elements() <= 1 << 16,
            "{ty} is no list of sizes or axes"
        );
        Ok(self.known(at)?.to_i64s())
    }

    /// The sizes of an input that must have `N` dimensions, and some elements.
    pub fn shape<const N: usize>(&self, at: usize) -> Result<[usize; N]> {
        let ty = self.graph.ty(self.input(at)?);
        match ty.shape[..].try_into() {
            Ok(shape) if ty.elements() > 0 => Ok(shape),
            _ => bail!("its input {at} must have {N} dimensions and some elements, but is {ty}"),
        }
    }

    /// A state that only this operator has, which starts as real zeros.
    pub fn state(&mut self, part: &str, dtype: DType, shape: &[usize]) -> Result<Value> {
        let Some(owner) = &self.owner else {
            bail!("it cannot keep a state in a branch or a loop")
        };
        let zero = if dtype == DType::I8 { self.info(0)?.zero()? } else { 0 };
        let elements = shape.iter().try_fold(1usize, |all, &size| all.checked_mul(size));
        ensure!(elements.is_some_and(|it| it <= 1 << 28), "its state cannot be {shape:?}");
        self.graph.state(format!("{owner}_{part}"), Tensor::splat(dtype, shape, zero))
    }

    /// A field of its options.
    pub fn option<T: Number>(&self, field: u16, default: T) -> Result<T> {
        self.options.map_or(Ok(default), |options| options.number(field, default))
    }

    pub fn integers_option(&self, field: u16) -> Result<Vec<i64>> {
        let list = self.options.map_or(Ok(Vec::new()), |options| options.numbers::<i32>(field))?;
        Ok(list.into_iter().map(i64::from).collect())
    }

    pub fn flag(&self, field: u16) -> Result<bool> {
        Ok(self.option(field, 0u8)? != 0)
    }

    /// An option that counts something, and so is at least 1.
    pub fn count(&self, field: u16, default: i32) -> Result<usize> {
        let count = self.option(field, default)?;
        ensure!(count > 0, "a size or a stride among its options is {count}");
        Ok(count as usize)
    }

    pub fn activation(&self, field: u16) -> Result<Activation> {
        Activation::numbered(self.option(field, 0)?)
    }

    /// The results of the operator of TensorFlow that this one was made from.
    pub fn all_as(
        &mut self,
        name: &str,
        inputs: &[Value],
        settings: &[(&str, Setting)],
    ) -> Result<Vec<Value>> {
        lower_operator(self.graph, self.needs, name, inputs, settings)
    }

    /// The same for one with one result.
    pub fn with_as(
        &mut self,
        name: &str,
        inputs: &[Value],
        settings: &[(&str, Setting)],
    ) -> Result<Value> {
        Ok(self.all_as(name, inputs, settings)?[0])
    }

    /// The same on its own inputs.
    pub fn same_as(&mut self, name: &str, settings: &[(&str, Setting)]) -> Result<Value> {
        self.with_as(name, &self.given(), settings)
    }

    /// The inputs that are not left out.
    pub fn given(&self) -> Vec<Value> {
        self.inputs.iter().flatten().copied().collect()
    }

    /// An `i32` option as an attribute of TensorFlow's.
    pub fn integer_setting(&self, field: u16) -> Result<Setting> {
        Ok(Setting::Integer(self.option(field, 0i32)?.into()))
    }

    pub fn flag_setting(&self, field: u16) -> Result<Setting> {
        self.flag(field).map(Setting::Flag)
    }
}
