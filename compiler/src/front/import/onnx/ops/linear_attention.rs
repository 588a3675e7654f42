//! Attention without a softmax, whose past is a state of fixed size.

use super::Operator::{self, Many};
use super::products::scaled;
use super::{dims, size_of};
use crate::Result;
use crate::error::ensure;
use crate::import::formula::{formula, widened};
use crate::import::onnx::control::recurrence::Recurrence;
use crate::import::onnx::node::Node;
use crate::ir::{Graph, Value};

pub(super) fn find(name: &str) -> Option<Operator> {
    (name == "LinearAttention").then_some(Many(linear))
}

/// A recurrence on one `[key feature, value feature]` matrix for each head.
fn linear(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let rules = [
        ("gated_delta", (true, true)),
        ("gated", (true, false)),
        ("delta", (false, true)),
        ("linear", (false, false)),
    ];
    let (decays, corrects) = node.choice("update_rule", &rules)?;
    // A hint for kernels that take many steps at once.
    node.ignore("chunk_size");
    let (query, heads, shared) = (
        node.input(0)?,
        node.require::<usize>("q_num_heads")?,
        node.require::<usize>("kv_num_heads")?,
    );
    ensure!(
        shared > 0 && heads.is_multiple_of(shared),
        "{heads} query heads cannot share {shared} key heads"
    );
    // Each becomes `[time, batch, head, rows, feature]`.
    let by_time = |g: &mut Graph, index: usize, heads: usize, rows: usize| {
        let x = widened(g, node.input(index)?)?;
        let [batch, steps, width] = dims(g, x)?;
        let x = g.reshape(x, &[batch, steps, heads, rows, width / (heads * rows).max(1)])?;
        g.swap_axes(x, 0, 1)
    };
    let mut sequences = vec![
        by_time(g, 0, shared, heads / shared)?,
        by_time(g, 1, shared, 1)?,
        by_time(g, 2, shared, 1)?,
    ];
    if corrects {
        sequences.push(by_time(g, 5, size_of(g, node.input(5)?, -1)?, 1)?);
    }
    if decays {
        let logs = by_time(g, 4, shared, 1).and_then(|logs| g.swap_axes(logs, -1, -2))?;
        sequences.push(formula(g, [logs], |[log]| log.exp())?);
    }
    let ([_, batch, _, _, key_width], value_width) =
        (dims(g, sequences[1])?, size_of(g, sequences[2], -1)?);
    let past = match node.optional(3)? {
        Some(past) => past,
        None => g.full(g.dtype(query), &[batch, shared, key_width, value_width], 0)?,
    };
    let recurrence = Recurrence { carried: vec![widened(g, past)?], sequences, shared: Vec::new() };
    let results = recurrence.run(g, None, |g, Recurrence { carried, sequences: rows, .. }| {
        let (mut state, q, k, mut v) = (carried[0], rows[0], rows[1], rows[2]);
        if decays {
            state = g.mul(state, rows[rows.len() - 1])?;
        }
        if corrects {
            let operands = [v, g.matmul(k, state)?, rows[3]];
            v = formula(g, operands, |[v, recalled, rate]| (v - recalled) * rate)?;
        }
        let operands = [state, g.swap_axes(k, -1, -2)?, v];
        let state = formula(g, operands, |[state, k, v]| state + k * v)?;
        Ok(vec![state, g.matmul(q, state)?])
    })?;
    let scale = Some(node.get("scale", 0.0)?).filter(|&scale| scale != 0.0);
    let y = scaled(g, results[1], scale.unwrap_or(1.0 / (key_width as f64).sqrt()))?;
    let y = g.swap_axes(y, 0, 1).and_then(|y| g.flatten(y, 2))?;
    Ok(vec![g.cast(y, g.dtype(query))?, g.cast(results[0], g.dtype(past))?])
}
