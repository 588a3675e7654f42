//! The lowering of each operator, by family.

mod activations;
mod arithmetic;
mod attention;
mod blocks;
pub(super) mod bounded;
mod caches;
mod casts;
mod constants;
mod convolutions;
mod dequantised;
mod fused;
mod fused_attention;
mod grouped;
mod heads;
mod indexing;
mod linear_attention;
mod losses;
mod ml;
mod norms;
mod pools;
mod products;
mod quantised;
mod random;
mod recurrent;
mod reductions;
mod regions;
mod resize;
mod sampling;
mod sequences;
mod shapes;
mod signal;
mod slicing;
mod taps;
mod weighing;

pub(super) use ml::Planted;

use super::control;
use super::lowering::{Nested, Site};
use super::node::{Item, Node};
use crate::error::{bail, ensure};
use crate::import::faults::CUT_OR_REPLACE;
use crate::ir::{Graph, Value};
use crate::{Error, Result};

type Lower<T> = fn(&mut Graph, &Node) -> Result<T>;

/// How one operator is lowered.
#[derive(Clone, Copy)]
pub(super) enum Operator {
    /// To one tensor.
    One(Lower<Value>),
    /// To one tensor, each element of which depends only on the same element of each operand.
    Pointwise(Lower<Value>),
    /// To one tensor whose size the data decides. This takes constants, and `bounded` the rest.
    Sized(Lower<Value>),
    /// To several tensors.
    Many(Lower<Vec<Value>>),
    /// To results that need not be tensors.
    Items(Lower<Vec<Item>>),
    /// With sub-graphs. No results stand for a failure whose faults have been recorded.
    Control(for<'a> fn(&mut Nested<'_, 'a>, &mut Site, &Node<'a>) -> Result<Vec<Item>>),
}

const FAMILIES: &[fn(&str) -> Option<Operator>] = &[
    arithmetic::find,
    casts::find,
    shapes::find,
    constants::find,
    activations::find,
    products::find,
    convolutions::find,
    slicing::find,
    indexing::find,
    reductions::find,
    norms::find,
    pools::find,
    control::find,
    attention::find,
    fused::find,
    fused_attention::find,
    grouped::find,
    linear_attention::find,
    blocks::find,
    losses::find,
    ml::find,
    quantised::find,
    random::find,
    recurrent::find,
    regions::find,
    resize::find,
    sampling::find,
    sequences::find,
    signal::find,
];

/// The lowering of an operator, or why it has none.
pub(super) fn find(name: &str) -> Result<Operator> {
    if let Some(operator) = FAMILIES.iter().find_map(|family| family(name)) {
        return Ok(operator);
    }
    let (reason, help) = match name {
        "NonMaxSuppression" => return Ok(Operator::Sized(|_, _| Err(sized_by_data()))),
        "Unique" | "ImageDecoder" => return Err(sized_by_data()),
        "RegexFullMatch"
        | "StringConcat"
        | "StringNormalizer"
        | "StringSplit"
        | "ai.onnx.ml::CategoryMapper" => {
            return Err(super::tensor::strings());
        }
        _ => ("the operator is not supported", CUT_OR_REPLACE),
    };
    Err(Error::new(reason).with_help(help))
}

fn sized_by_data() -> Error {
    Error::new("the output size depends on the data").with_help(CUT_OR_REPLACE)
}

impl Operator {
    /// Lowers a node that has no sub-graphs.
    pub fn lower(self, g: &mut Graph, node: &mut Node) -> Result<Vec<Item>> {
        match self {
            Self::One(lower) | Self::Sized(lower) => Ok(vec![Item::Tensor(lower(g, node)?)]),
            Self::Pointwise(lower) => Ok(vec![pointwise(g, node, lower)?]),
            Self::Many(lower) => Ok(lower(g, node)?.into_iter().map(Item::Tensor).collect()),
            Self::Items(lower) => lower(g, node),
            Self::Control(_) => unreachable!("the walk lowers sub-graphs itself"),
        }
    }
}

/// A loop's rows may pass through a pointwise operator if nothing else differs from row to row.
fn pointwise(g: &mut Graph, node: &mut Node, lower: Lower<Value>) -> Result<Item> {
    let stacked = node.operands.iter().find(|item| matches!(item, Item::Stacked { .. }));
    if let Some(&Item::Stacked { rows, length, trips }) = stacked {
        let rank = g.rank(rows);
        let unpadded = |item: &Item| match *item {
            Item::Stacked { rows, length: other, .. } => {
                (other == length && g.rank(rows) == rank).then_some(Item::Tensor(rows))
            }
            Item::Tensor(x) if g.rank(x) > rank || g.rank(x) == rank && g.shape(x)[0] != 1 => None,
            _ => Some(item.clone()),
        };
        if let Some(operands) = node.operands.iter().map(unpadded).collect() {
            node.operands = operands;
            return Ok(Item::Stacked { rows: lower(g, node)?, length, trips });
        }
    }
    lower(g, node).map(Item::Tensor)
}

/// The shape of a tensor that must have `N` dimensions.
fn dims<const N: usize>(g: &Graph, x: Value) -> Result<[usize; N]> {
    match g.shape(x).try_into() {
        Ok(shape) => Ok(shape),
        Err(_) => bail!("it needs {N} dimensions, not {:?}", g.shape(x)),
    }
}

/// The size of one axis.
fn size_of(g: &Graph, x: Value, axis: isize) -> Result<usize> {
    Ok(g.shape(x)[g.axis(x, axis)?])
}

/// Axes as the builder takes them.
fn signed(axes: &[i64]) -> Vec<isize> {
    axes.iter().map(|&axis| axis as isize).collect()
}

/// The positions of distinct axes of `x`, in the order given. By default, all of them.
fn chosen_axes(g: &Graph, x: Value, axes: Option<Vec<i64>>) -> Result<Vec<usize>> {
    let Some(given) = axes else { return Ok((0..g.rank(x)).collect()) };
    let mut axes = Vec::new();
    for &axis in &given {
        let axis = g.axis(x, axis as isize)?;
        ensure!(!axes.contains(&axis), "the axes {given:?} name one dimension twice");
        axes.push(axis);
    }
    Ok(axes)
}

/// A shape of `rank` dimensions that are all 1, but for `size` along `axis`.
fn line(rank: usize, axis: usize, size: usize) -> Vec<usize> {
    (0..rank).map(|other| if other == axis { size } else { 1 }).collect()
}

/// `x` as a matrix whose rows are its dimensions before `axis`.
fn as_matrix(g: &mut Graph, x: Value, axis: usize) -> Result<Value> {
    let (rows, columns) = g.shape(x).split_at(axis);
    let shape = [rows.iter().product(), columns.iter().product()];
    g.reshape(x, &shape)
}

/// The elements of `x` under the shape of `like`.
fn reshape_like(g: &mut Graph, x: Value, like: Value) -> Result<Value> {
    let shape = g.shape(like).to_vec();
    g.reshape(x, &shape)
}

/// `x + bias`, if there is a bias.
fn add_bias(g: &mut Graph, x: Value, bias: Option<Value>) -> Result<Value> {
    bias.map_or(Ok(x), |bias| g.add(x, bias))
}

/// `x` cut into `N` equal parts along an axis.
fn chunks<const N: usize>(g: &mut Graph, x: Value, axis: isize) -> Result<[Value; N]> {
    let size = size_of(g, x, axis)?;
    ensure!(size.is_multiple_of(N), "axis {axis} of {:?} does not divide by {N}", g.shape(x));
    let mut parts = [x; N];
    for (index, part) in parts.iter_mut().enumerate() {
        *part = g.narrow(x, axis, index * size / N..(index + 1) * size / N)?;
    }
    Ok(parts)
}
