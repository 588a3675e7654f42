//! What the primitives with more than a few settings hold.

use std::ops::RangeInclusive;

use super::{DType, Graph, TensorType};

/// What must hold of every element of a tensor, or else the run fails.
///
/// A check of integers runs if its result is used, unless the compiler can bound them. A check of
/// `bool`s is a requirement, and always runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    /// The values that pass.
    pub range: RangeInclusive<i64>,
    /// The error's text. The first integer that fails follows it.
    pub message: String,
}

/// How attention turns its products into shares.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scoring {
    /// The factor of each product.
    pub scale: f32,
    /// Whether an element of the mask above [`Self::FILLING`] is not added, but stands negated in
    /// place of the score, even one that is NaN.
    pub mask_fills: bool,
    /// The rows whose shares are zeros, where a softmax gives NaN.
    pub zero_rows: ZeroRows,
}

impl Scoring {
    /// See [`Self::mask_fills`].
    pub const FILLING: f32 = hardwire_kernels::params::Attention::FILLING;

    /// A mask that is only added, and a plain softmax.
    pub fn new(scale: f32) -> Self {
        Self { scale, mask_fills: false, zero_rows: ZeroRows::None }
    }
}

/// The optional ones among all the operands of an attention, which their types tell apart.
pub(crate) fn mask_and_spans<T>(operands: &[T], dtype: impl Fn(&T) -> DType) -> [Option<&T>; 2] {
    let optional = &operands[3..];
    let mask = optional.first().filter(|x| dtype(x).is_float());
    [mask, optional.last().filter(|x| dtype(x) == DType::I32)]
}

/// See [`Scoring::zero_rows`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZeroRows {
    /// None of them.
    None,
    /// Those whose scores are all minus infinity.
    Masked,
    /// Those too that have a score of NaN or infinity.
    Undefined,
}

/// What a pool makes of the taps that fall inside its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PoolKind {
    /// The greatest.
    Max,
    /// The sum.
    Sum,
}

/// Which statistics a norm removes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NormKind {
    /// `(x - mean) / sqrt(variance + epsilon)`.
    Layer,
    /// `x / sqrt(mean(x^2) + epsilon)`.
    Rms,
}

/// A loop with a fixed capacity.
///
/// | | values |
/// |---|---|
/// | node inputs | trip count (`i64`), condition (`bool`), carried.., captures.. |
/// | body inputs | iteration (`i64`), condition, carried.., captures.. |
/// | body outputs | condition, carried.., rows.. |
/// | results | carried.., rows stacked to `[capacity, ..]` with zeros after, iterations (`i64`) |
///
/// Counts and conditions are scalars. A run that would start iteration `capacity` fails.
#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    /// One iteration.
    pub body: Graph,
    /// The number of values that pass from one iteration to the next.
    pub carried: usize,
    /// The most iterations that there is room for.
    pub capacity: usize,
}

/// An operator that the user implements.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Custom {
    /// The name that it is declared with.
    pub name: String,
    /// The type of each result.
    pub results: Vec<TensorType>,
    /// The path of the Rust function that runs it on the host.
    pub function: Option<String>,
    /// The path of a Rust function that puts its work on a GPU's stream.
    pub launcher: Option<String>,
    /// The kernel that runs it on a GPU.
    pub kernel: Option<CustomKernel>,
    /// The operand that the first result starts as, and that it then changes in place.
    pub alias: Option<usize>,
    /// Whether its Rust functions return a `Result`.
    pub fallible: bool,
}

impl Custom {
    /// An operator that has no implementation yet.
    pub fn new(name: &str, results: Vec<TensorType>) -> Self {
        let name = name.to_owned();
        Self {
            name,
            results,
            function: None,
            launcher: None,
            kernel: None,
            alias: None,
            fallible: false,
        }
    }
}

/// The HIP code of a custom operator.
#[derive(Clone, Debug, PartialEq)]
pub struct CustomKernel {
    /// Defines a device function with the operator's name.
    pub source: String,
    /// The workgroups.
    pub blocks: usize,
    /// The threads of each workgroup.
    pub threads: usize,
}
