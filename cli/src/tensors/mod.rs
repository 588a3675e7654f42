//! Tensors: their files, and the ports that they are for.

pub mod npy;
pub mod slots;
pub mod tensor_file;

use std::collections::BTreeMap;

use hardwire_compiler::{Error, Result, Tensor, TensorType};
use slots::described;

/// Tensors by the name of the input that each is for.
pub type Inputs = BTreeMap<String, Tensor>;

/// The tensors by name, unless an input has none.
pub fn every(names: &[String], tensors: Vec<Option<Tensor>>) -> Result<Inputs> {
    let missing = |name| {
        Error::new(format!("input `{name}` is not given")).with_help(described("input", names))
    };
    let named = |(name, tensor): (&String, Option<Tensor>)| {
        Ok((name.clone(), tensor.ok_or_else(|| missing(name.clone()))?))
    };
    names.iter().zip(tensors).map(named).collect()
}

/// An input to time a model on: floats spread over -1 to 1, or ones, which suit masks and indices.
pub fn synthetic(ty: &TensorType) -> Tensor {
    if !ty.dtype.is_float() {
        return Tensor::splat(ty.dtype, &ty.shape, 1);
    }
    let spread = |at: usize| (at as f64 * std::f64::consts::SQRT_2).fract() * 2.0 - 1.0;
    Tensor::from_scalars(ty.dtype, &ty.shape, (1..=ty.elements()).map(spread))
}
