//! The tensors of an optimised graph that need a range, and their names.
//!
//! They do not depend on which layers are kept, so one file of ranges serves every choice.

use std::collections::{BTreeMap, HashMap};

use crate::LayerKind;
use crate::ir::{BinaryOp, DType, Graph, Op, PoolKind, ReduceOp, Value};

/// What each product multiplies, and what convolutions leave for a later scale.
pub(crate) struct Sites {
    /// Each one's name, in the order that they are computed.
    pub names: BTreeMap<Value, String>,
    /// For each value, the convolution that it is the finished, pooled or joined result of.
    pub sources: Vec<Option<Value>>,
}

impl Sites {
    /// The graph must be sorted.
    pub fn of(graph: &Graph) -> Self {
        let (mut names, mut sources) = (BTreeMap::new(), Vec::<Option<Value>>::new());
        for value in graph.values() {
            let node = graph.node(value);
            let source = |x: &Value| sources[x.index()].filter(|_| node.ty.dtype == DType::F32);
            let stored = match (&node.op, &node.inputs[..]) {
                (Op::MatMul | Op::Conv { .. }, &[x, _]) => layer(graph, value).map(|_| x),
                (Op::Pool { kind: PoolKind::Sum, .. }, [x]) => source(x).map(|_| *x),
                (Op::Reduce { op: ReduceOp::Sum | ReduceOp::Mean, .. }, [x]) => {
                    source(x).map(|_| *x)
                }
                // Of two branches, the first is stored, and the second adds it as it finishes.
                (Op::Binary(BinaryOp::Add), [a, b]) if graph.shape(*a) == graph.shape(*b) => {
                    source(a).zip(source(b)).filter(|(a, b)| a != b).map(|_| *a.min(b))
                }
                _ => None,
            };
            names.extend(stored.map(|x| (root(graph, x), String::new())));
            let is_whole = |x: &&Value| graph.shape(**x) == node.ty.shape;
            let found = match &node.op {
                Op::Conv { .. } => layer(graph, value).map(|_| value),
                op if op.is_elementwise() => {
                    node.inputs.iter().filter(is_whole).flat_map(source).max()
                }
                Op::Reshape(_) | Op::Transpose(_) | Op::Pool { .. } | Op::Concat(_) => {
                    node.inputs.iter().flat_map(source).max()
                }
                _ => None,
            };
            sources.push(found);
        }
        let mut counts: HashMap<&str, usize> = HashMap::new();
        for (&site, name) in &mut names {
            let inputs = graph.inputs().iter().map(|input| (input.value, &input.name));
            let mut ports =
                inputs.chain(graph.states().iter().map(|state| (state.value, &state.name)));
            let port = ports.find(|&(value, _)| value == site);
            let own = port.map_or(&*graph.node(site).name, |(_, name)| name);
            let count = counts.entry(own).and_modify(|count| *count += 1).or_insert(1);
            // No name of the first form can equal one of the second.
            let is_plain = *count == 1 && !own.is_empty() && !own.contains('#');
            *name = if is_plain { own.to_owned() } else { format!("{own}#{count}") };
        }
        Self { names, sources }
    }
}

/// Each `f32` product's name, with the tensors that it multiplies and the one that it stores.
#[cfg(feature = "run")]
pub(crate) fn around_products(graph: &Graph) -> Vec<(&str, Vec<Value>)> {
    // The elementwise operation that takes over each value, if nothing else reads that.
    let (uses, mut next) = (graph.use_counts(), HashMap::new());
    for value in graph.values().filter(|&value| graph.node(value).op.is_elementwise()) {
        let follows = |x: &&Value| uses[x.index()] == 1 && graph.ty(**x) == graph.ty(value);
        next.extend(graph.node(value).inputs.iter().filter(follows).map(|&x| (x, value)));
    }
    let around = |value: Value| {
        let node = graph.node(value);
        let factors = match node.op {
            _ if node.ty.dtype != DType::F32 => return None,
            Op::MatMul | Op::Conv { .. } => &node.inputs[..],
            Op::Attention { .. } => &node.inputs[..3],
            _ => return None,
        };
        let factors = factors.iter().filter(|&&x| graph.constant_of(x).is_none());
        let stored = std::iter::successors(Some(value), |x| next.get(x).copied()).last();
        Some((&*node.name, factors.map(|&x| root(graph, x)).chain(stored).collect()))
    };
    graph.values().filter_map(around).collect()
}

/// What `x` only rearranges.
pub(crate) fn root(graph: &Graph, mut x: Value) -> Value {
    while let Op::Reshape(_) | Op::Transpose(_) = graph.node(x).op {
        x = graph.node(x).inputs[0];
    }
    x
}

/// The kind of a layer with `f32` weights that can be quantised, and which operand they are.
pub(crate) fn layer(graph: &Graph, value: Value) -> Option<(LayerKind, usize)> {
    /// Smaller tables save little, and may hold sizes or coordinates that must stay exact.
    const LEAST_TABLE: usize = 1 << 16;
    let node = graph.node(value);
    let (kind, weight) = match node.op {
        Op::MatMul => (LayerKind::MatMul, 1),
        Op::Conv { .. } => (LayerKind::Conv, 1),
        Op::Gather { axis: 0 } => (LayerKind::Embedding, 0),
        _ => return None,
    };
    let weights = graph.constant_of(node.inputs[weight])?;
    let worthwhile = match kind {
        LayerKind::Embedding => {
            weights.elements() >= LEAST_TABLE && weights.elements() > weights.shape()[0]
        }
        _ => weights.elements() > 0 && graph.constant_of(node.inputs[0]).is_none(),
    };
    (worthwhile && weights.dtype() == DType::F32).then_some((kind, weight))
}
