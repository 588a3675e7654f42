//! Classification losses.

use super::Operator::{self, Many, One};
use crate::Result;
use crate::error::ensure;
use crate::import::formula::{formula, widened};
use crate::import::onnx::node::Node;
use crate::ir::{BinaryOp, DType, Graph, ReduceOp, Value};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(match name {
        "NegativeLogLikelihoodLoss" => One(|g, node| likelihood(g, node, node.input(0)?)),
        "SoftmaxCrossEntropyLoss" => Many(|g, node| {
            let logs = g.log_softmax(node.input(0)?, 1)?;
            Ok(vec![likelihood(g, node, logs)?, logs])
        }),
        _ => return None,
    })
}

fn likelihood(g: &mut Graph, node: &Node, logs: Value) -> Result<Value> {
    let targets = g.cast(node.input(1)?, DType::I64)?;
    let mut shape = g.shape(logs).to_vec();
    shape.remove(g.axis(logs, 1)?);
    ensure!(
        g.shape(targets) == shape,
        "targets of {:?} do not fit {:?}",
        g.shape(targets),
        g.shape(logs)
    );
    let ignored = node.attribute::<i64>("ignore_index")?;
    let is_ignored = ignored.map(|it| g.binary_scalar(BinaryOp::Eq, targets, it)).transpose()?;
    // What marks a target as ignored need not be a class.
    let first = g.scalar(DType::I64, 0);
    let targets = is_ignored.map_or(Ok(targets), |it| g.select(it, first, targets))?;
    let targets = g.within(targets, 0..=g.shape(logs)[1] as i64 - 1, "a target")?;
    let indices = g.unsqueeze(targets, &[1])?;
    let chosen = g.gather_elements(logs, indices, 1)?;
    let chosen = g.squeeze(chosen, &[1])?;
    let mut weights = match node.optional(2)? {
        Some(by_class) => g.gather(by_class, targets, 0)?,
        None => g.full(g.dtype(logs), &shape, 1)?,
    };
    weights = widened(g, weights)?;
    let mut losses = formula(g, [weights, chosen], |[weight, log]| -log * weight)?;
    if let Some(is_ignored) = is_ignored {
        let zero = g.scalar_like(weights, 0);
        (losses, weights) =
            (g.select(is_ignored, zero, losses)?, g.select(is_ignored, zero, weights)?);
    }
    let axes: Vec<isize> = (0..shape.len() as isize).collect();
    let (sums, divides) = node.choice(
        "reduction",
        &[("mean", (true, true)), ("sum", (true, false)), ("none", (false, false))],
    )?;
    if sums {
        losses = g.reduce(ReduceOp::Sum, losses, &axes, false)?;
    }
    if divides {
        let total = g.reduce(ReduceOp::Sum, weights, &axes, false)?;
        losses = g.div(losses, total)?;
    }
    g.cast(losses, g.dtype(logs))
}
