//! Finds tied embeddings: a table whose matrix is also the weights of a product.

use std::borrow::Cow;

use super::entries::sampled;
use super::rebuild;
use crate::Result;
use crate::ir::{Graph, Op, Value};

/// Marks each such lookup and product, whichever graphs they are in. See `Config::is_tied`.
pub(crate) fn mark(graphs: &[Graph]) -> Result<Cow<'_, [Graph]>> {
    let keys = |key: fn(&Graph, Value) -> Option<Vec<u64>>| {
        graphs.iter().flat_map(move |graph| graph.values().filter_map(move |it| key(graph, it)))
    };
    let mut tied = Vec::from_iter(keys(table));
    if !tied.is_empty() {
        tied = keys(head).filter(|key| tied.contains(key)).collect();
    }
    if tied.is_empty() {
        return Ok(graphs.into());
    }
    let marked = |graph| {
        rebuild(graph, |pass, value| {
            let key = table(pass.old, value).or_else(|| head(pass.old, value));
            if key.is_some_and(|key| tied.contains(&key)) {
                let mut config = pass.new.config().clone();
                (config.is_tied, config.shares_weights) = (true, true);
                pass.new.set_config(config);
            }
            Ok(None)
        })
    };
    graphs.iter().map(marked).collect()
}

fn table(graph: &Graph, value: Value) -> Option<Vec<u64>> {
    /// A smaller one is not worth a slower lookup.
    const LEAST: usize = 1 << 16;
    let node = graph.node(value);
    let (Op::Gather { axis: 0 }, &[table, _]) = (&node.op, &node.inputs[..]) else { return None };
    sampled(graph.constant_of(table).filter(|it| it.shape().len() == 2 && it.elements() >= LEAST)?)
}

fn head(graph: &Graph, value: Value) -> Option<Vec<u64>> {
    let node = graph.node(value);
    let (Op::MatMul, &[_, weights]) = (&node.op, &node.inputs[..]) else { return None };
    let weights = graph.constant_of(weights)?.unbroadcast();
    let matrix = weights.try_reshaped(
        weights
            .shape()
            .last_chunk::<2>()
            .filter(|[depth, columns]| depth * columns == weights.elements())?,
    )?;
    sampled(&matrix.transposed(&[1, 0]))
}
