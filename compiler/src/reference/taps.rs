//! The inner values that are worth looking at, where the outputs tell too little.

use std::collections::BTreeSet;

use super::noise::source;
use super::ties;
use crate::ir::{DType, Graph, Op, UnaryOp, Value};

/// The graph with an output for each factor of a product, each hidden score and each next state.
/// They are all stored in any case, so the kernels stay much the same.
pub(super) fn tapped(graph: &Graph) -> Graph {
    let uses = graph.use_counts();
    let nodes = graph.values().filter(|value| uses[value.index()] > 0).map(|it| graph.node(it));
    let factors = nodes.flat_map(|node| match node.op {
        Op::MatMul | Op::QuantisedMatMul { .. } => &node.inputs[..],
        Op::Conv { .. } | Op::QuantisedConv { .. } => &node.inputs[..],
        Op::Attention(_) => &node.inputs[..3],
        _ => &[],
    });
    let states = graph.states().iter().map(|state| state.next);
    let taps = factors.copied().chain(states).map(|value| source(graph, value));
    let mut tapped = graph.clone();
    for value in taps.chain(hidden_scores(graph)).collect::<BTreeSet<_>>() {
        if is_computed(graph, value) {
            tapped.output(&*graph.node(value).name, value);
        }
    }
    tapped
}

fn is_computed(graph: &Graph, value: Value) -> bool {
    !matches!(graph.node(value).op, Op::Parameter | Op::Constant(_))
}

/// What is compared, ranked or cut to whole numbers, where the outputs show no more of it than
/// that, and no later score does either. The last comes first.
pub(crate) fn hidden_scores(graph: &Graph) -> Vec<Value> {
    let uses = graph.use_counts();
    let (mut is_shown, mut is_judged) = (vec![false; uses.len()], vec![false; uses.len()]);
    graph.outputs().iter().for_each(|port| is_shown[port.value.index()] = true);
    let mut scores = Vec::new();
    for value in graph.values().rev().filter(|value| uses[value.index()] > 0) {
        let (node, at) = (graph.node(value), value.index());
        let is_score = node.ty.dtype.is_float() || matches!(node.ty.dtype, DType::U8 | DType::I8);
        if is_judged[at] && !is_shown[at] && is_score && is_computed(graph, value) {
            scores.push(value);
            is_shown[at] = true;
        }
        let cuts = match node.op {
            Op::Cast(to) => !to.is_float() && graph.dtype(node.inputs[0]).is_float(),
            _ => node.op == Op::Unary(UnaryOp::Sign),
        };
        // The best few of many scores say little about the rest.
        let picks = matches!(node.op, Op::Gather { .. }) && is_computed(graph, node.inputs[1]);
        if ties::is_choice(&node.op) || cuts {
            node.inputs.iter().for_each(|&input| is_judged[source(graph, input).index()] = true);
        } else if is_shown[at] && !picks {
            node.inputs.iter().for_each(|input| is_shown[input.index()] = true);
        }
    }
    scores
}
