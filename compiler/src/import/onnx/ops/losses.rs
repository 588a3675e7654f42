//! Classification losses.

use super::Operator::{self, Many, One};
use crate::Result;
use crate::error::ensure;
use crate::import::onnx::formula::{formula, widened};
use crate::import::onnx::node::Node;
use crate::ir::{DType, Graph, ReduceOp, Value};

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
    let indices = g.unsqueeze(targets, &[1])?;
    let chosen = g.gather_elements(logs, indices, 1)?;
    let chosen = g.squeeze(chosen, &[1])?;
    let mut weights = match node.optional(2)? {
        Some(by_class) => g.gather(by_class, targets, 0)?,
        None => g.full(g.dtype(logs), &shape, 1)?,
    };
    weights = widened(g, weights)?;
    let mut losses = formula(g, [weights, chosen], |[weight, log]| -log * weight)?;
    if let Some(ignored) = node.attribute::<i64>("ignore_index")? {
        let ignored = g.scalar(DType::I64, ignored);
        let (is_ignored, zero) = (g.equal(targets, ignored)?, g.scalar_like(weights, 0));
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
