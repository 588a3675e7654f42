//! TensorFlow Lite's operators in terms of the graph builder.

mod activations;
mod arithmetic;
mod detection;
mod dynamic;
mod exact_scale;
mod images;
mod layers;
mod lstm;
mod moves;
mod pools;
mod recurrent;
mod rows;
mod signal;
mod softmax;
mod tables;
mod transposed;

use super::call::Call;
use crate::Result;
use crate::ir::Value;

/// Lowers an operator that has one result.
type Single = fn(&mut Call<'_>) -> Result<Value>;
/// Lowers an operator that has several.
type Multiple = fn(&mut Call<'_>) -> Result<Vec<Value>>;

const SINGLE: &[&[(&str, Single)]] = &[
    activations::OPERATORS,
    arithmetic::OPERATORS,
    images::OPERATORS,
    layers::OPERATORS,
    lstm::OPERATORS,
    moves::OPERATORS,
    pools::OPERATORS,
    recurrent::OPERATORS,
    rows::OPERATORS,
    signal::OPERATORS,
    softmax::OPERATORS,
    transposed::OPERATORS,
];

const MULTIPLE: &[&[(&str, Multiple)]] = &[detection::OPERATORS, moves::SPLITS, signal::PAIRS];

/// A supported operator.
pub enum Lower {
    Single(Single),
    Multiple(Multiple),
}

impl Lower {
    pub fn lower(&self, call: &mut Call<'_>) -> Result<Vec<Value>> {
        match self {
            Self::Single(lower) => Ok(vec![lower(call)?]),
            Self::Multiple(lower) => lower(call),
        }
    }
}

/// Every operator, with its name.
pub fn all() -> impl Iterator<Item = (&'static str, Lower)> {
    let single = SINGLE.iter().copied().flatten().map(|&(name, it)| (name, Lower::Single(it)));
    single.chain(MULTIPLE.iter().copied().flatten().map(|&(name, it)| (name, Lower::Multiple(it))))
}

impl Call<'_> {
    /// TensorFlow's operator of this name, for one that has no meaning on codes.
    fn on_plain_numbers(&mut self, name: &str) -> Result<Value> {
        self.refuse_codes()?;
        self.same_as(name, &[])
    }

    fn refuse_codes(&self) -> Result<()> {
        crate::error::ensure!(
            !self.is_quantised(),
            "it cannot take quantised {}",
            self.info(0)?.dtype()?
        );
        Ok(())
    }
}
