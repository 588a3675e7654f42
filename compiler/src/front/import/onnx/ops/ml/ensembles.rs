//! The operators of tree ensembles.

use std::sync::Arc;

use super::scores::{Labels, Transform, both};
use super::trees::{Numbers, Shape, by_numbers, by_positions};
use super::{has_length, ints, position, samples};
use crate::Result;
use crate::error::ensure;
use crate::graph::eval;
use crate::import::formula::formula;
use crate::import::onnx::node::Node;
use crate::ir::{BinaryOp, Combine, DType, Forest, Graph, Op, ReduceOp, Tensor, Value};

/// The rows in the type that the trees compare and add in, and the shape of a forest on them.
fn start(g: &mut Graph, node: &Node, targets: usize, op: Combine) -> Result<(Value, Shape)> {
    let dtype = if g.dtype(node.input(0)?) == DType::F64 { DType::F64 } else { DType::F32 };
    let x = samples(g, node, dtype)?;
    ensure!(targets > 0, "it has no targets");
    Ok((x, Shape { dtype, features: g.shape(x)[1], targets, op }))
}

/// The merged leaves, with 0 for a target that they give nothing.
fn totals(g: &mut Graph, x: Value, forest: Arc<Forest>, how: ReduceOp) -> Result<Value> {
    let (trees, nothing) = (forest.trees, eval::identity(forest.op, forest.dtype).to_f64());
    let totals = g.push(Op::Forest(forest), &[x])?;
    match how {
        ReduceOp::Sum => Ok(totals),
        ReduceOp::Mean => g.binary_scalar(BinaryOp::Div, totals, trees),
        _ => formula(g, [totals], |[x]| x.number(0.0).when(x.eq(nothing), x)),
    }
}

/// Adds the base values that there are to the first targets.
fn with_bases(g: &mut Graph, totals: Value, bases: &[f64]) -> Result<Value> {
    let targets = g.shape(totals)[1];
    if bases.is_empty() {
        return Ok(totals);
    }
    has_length("base_values", bases.len(), bases.len().min(targets))?;
    let bases = (0..targets).map(|at| bases.get(at).copied().unwrap_or(0.0));
    let bases = g.constant(Tensor::from_scalars(g.dtype(totals), &[targets], bases));
    g.add(totals, bases)
}

pub(super) fn ensemble(g: &mut Graph, node: &Node) -> Result<Value> {
    use ReduceOp::{Max, Mean, Min, Sum};
    let how = node.numbered("aggregate_function", &[(1, Sum), (0, Mean), (2, Min), (3, Max)])?;
    let dtype = g.dtype(node.input(0)?);
    ensure!(dtype.is_float(), "it takes floats, not {dtype}");
    let (x, shape) = start(g, node, node.require("n_targets")?, how.combine())?;
    let totals = totals(g, x, by_positions(node, shape)?, how)?;
    let scores = Transform::numbered(node)?.apply(g, totals)?;
    g.cast(scores, dtype)
}

pub(super) fn regressor(g: &mut Graph, node: &Node) -> Result<Value> {
    use ReduceOp::{Max, Mean, Min, Sum};
    let ways = [("SUM", Sum), ("AVERAGE", Mean), ("MIN", Min), ("MAX", Max)];
    let (how, targets) = (node.choice("aggregate_function", &ways)?, node.require("n_targets")?);
    let (x, shape) = start(g, node, targets, how.combine())?;
    let totals = totals(g, x, by_numbers(node, shape, "target", (0, targets))?, how)?;
    let bases = Numbers::of(node, "base_values")?.all();
    has_length("base_values", bases.len(), if bases.is_empty() { 0 } else { targets })?;
    let scores = with_bases(g, totals, &bases).and_then(|it| g.cast(it, DType::F32))?;
    Transform::named(node)?.apply(g, scores)
}

pub(super) fn classifier(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let (labels, transform) = (Labels::of(node, "classlabels_int64s")?, Transform::named(node)?);
    let (classes, bases) = (labels.count(), Numbers::of(node, "base_values")?.all());
    // Of two classes, the leaves often score only one, and that score then speaks for the second.
    let only = match ints(node, "class_ids")? {
        [first, rest @ ..] if classes == 2 && rest.iter().all(|id| id == first) => {
            Some(position("class_ids", *first, classes)?)
        }
        _ => None,
    };
    let (x, shape) = start(g, node, only.map_or(classes, |_| 1), Combine::Add)?;
    let forest = by_numbers(node, shape, "class", (only.unwrap_or(0), classes))?;
    let totals = totals(g, x, forest, ReduceOp::Sum)?;
    let Some(only) = only else {
        let scores = match bases[..] {
            // The first class's score then stands for both.
            [_, base] if classes == 2 => {
                let first = g.narrow(totals, 1, 0..1)?;
                with_bases(g, first, &[base]).and_then(|score| both(g, score, 0.0))?
            }
            _ => with_bases(g, totals, &bases)?,
        };
        let (label, scores) = (labels.of_greatest(g, scores)?, g.cast(scores, DType::F32)?);
        return Ok(vec![label, transform.apply(g, scores)?]);
    };
    has_length("base_values", bases.len(), bases.len().min(classes))?;
    let score = with_bases(g, totals, bases.get(only..=only).unwrap_or_default())?;
    // Leaves that are never negative hold shares of a probability, and others hold margins.
    let weights = Numbers::of(node, "class_weights")?;
    let whole = if weights.all().iter().all(|&weight| weight >= 0.0) { 1.0 } else { 0.0 };
    let label = labels.of_excess(g, score, whole / 2.0)?;
    let scores = match (only, bases.len(), transform) {
        (0, 0 | 1, Transform::Logistic) => both(g, score, 0.0)?,
        (0, 0 | 1, _) => both(g, score, whole)?,
        _ => {
            let zero = g.scalar_like(score, 0);
            g.pad_constant(score, 1, only, 1 - only, zero)?
        }
    };
    let scores = g.cast(scores, DType::F32)?;
    let is_raw = only == 0
        && bases.len() < 2
        && matches!(transform, Transform::Softmax | Transform::SoftmaxZero);
    Ok(vec![label, if is_raw { scores } else { transform.apply(g, scores)? }])
}
