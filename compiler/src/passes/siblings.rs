//! Joins the projections that feed one attention from one input into a single product.
//!
//! Attention, rotations and writes read through strides, so splitting the result again is free.
//! Other products that share an input stay apart, since each would lose its epilogue.

use std::collections::HashMap;

use super::{Rebuild, rebuild};
use crate::Result;
use crate::ir::{BinaryOp, Graph, Op, Tensor, Value};

/// `input x weight + bias`, with known weights.
#[derive(Clone, Copy)]
struct Projection {
    result: Value,
    product: Value,
    input: Value,
    weight: Value,
    bias: Option<Value>,
}

pub(super) fn join_projections(graph: &Graph) -> Result<Graph> {
    let uses = graph.use_counts();
    let mut families: Vec<Vec<Projection>> = Vec::new();
    let mut family_of: HashMap<Value, usize> = HashMap::new();
    for node in
        graph.values().filter(|value| uses[value.index()] > 0).map(|value| graph.node(value))
    {
        let (Op::Attention { .. }, Some(operands)) = (&node.op, node.inputs.first_chunk::<3>())
        else {
            continue;
        };
        let found: Vec<Projection> =
            operands.iter().filter_map(|&x| projection(graph, &uses, x)).collect();
        // Keys and values always share an input, and self-attention's queries do too.
        let same_input =
            |other: &&Projection| found.last().is_some_and(|last| last.input == other.input);
        let family: Vec<Projection> = found.iter().filter(same_input).copied().collect();
        let config = |member: &Projection| &graph.node(member.product).config;
        let weights = Vec::from_iter(family.iter().filter_map(|it| graph.constant_of(it.weight)));
        let stay_packed = !weights.iter().any(|weight| weight.is_packed())
            || Tensor::join_packed(&weights, 1).is_some();
        let agree = family.iter().all(|member| config(member) == config(&family[0]));
        // The exporter may have joined them already.
        let is_new = |at: usize| family[..at].iter().all(|it| it.result != family[at].result);
        if family.len() > 1 && (0..family.len()).all(is_new) && agree && stay_packed {
            family_of.extend(family.iter().map(|member| (member.result, families.len())));
            families.push(family);
        }
    }
    let mut joined: Vec<Option<Value>> = vec![None; families.len()];
    rebuild(graph, |pass, value| {
        let Some(&index) = family_of.get(&value) else { return Ok(None) };
        let all = match joined[index] {
            Some(all) => all,
            None => *joined[index].insert(join(pass, &families[index])?),
        };
        let before = families[index].iter().take_while(|member| member.result != value);
        let start: usize = before.map(|member| graph.shape(member.result)[1]).sum();
        pass.new.narrow(all, 1, start..start + graph.shape(value)[1]).map(Some)
    })
}

/// What `x` is before its views and casts, its place in a cache, its rotation and the norm of its heads, and
/// how many readers that may have among them.
fn source(graph: &Graph, uses: &[usize], mut x: Value) -> (Value, usize) {
    let is_cache = |x: Value| matches!(graph.node(graph.layout(x).0).op, Op::Write { .. });
    let mut readers = 1;
    loop {
        let node = graph.node(x);
        let first_factor = |(a, b)| {
            graph.as_binary(BinaryOp::Mul, b).and(graph.as_binary(BinaryOp::Mul, a)).map(|it| it.0)
        };
        (x, readers) = match (&node.op, graph.as_binary(BinaryOp::Add, x).and_then(first_factor)) {
            (Op::Write { .. }, _) => (node.inputs[1], 1),
            _ if uses[x.index()] > readers && !is_cache(x) => return (x, readers),
            (op, _) if op.is_view() => (node.inputs[0], readers),
            (Op::Cast(_), _) => (node.inputs[0], readers),
            (Op::Norm { .. }, _) => (node.inputs[0], 1),
            // Each half may be read by itself too.
            (_, Some(turned)) => (turned, 3),
            _ => return (x, readers),
        };
    }
}

/// The projection that `x` comes from, if nothing else reads it.
fn projection(graph: &Graph, uses: &[usize], x: Value) -> Option<Projection> {
    let (x, readers) = source(graph, uses, x);
    let (product, bias) = match graph.as_binary(BinaryOp::Add, x) {
        Some((product, bias)) => (product, Some(bias)),
        None => (x, None),
    };
    let (Op::MatMul, &[input, weight]) = (&graph.node(product).op, &graph.node(product).inputs[..])
    else {
        return None;
    };
    let is_row = |bias| graph.constant_of(bias).is_some_and(|bias| bias.shape()[0] == 1);
    let plain = graph.rank(x) == 2
        && graph.shape(x) == graph.shape(product)
        && graph.constant_of(weight).is_some()
        && bias.is_none_or(is_row)
        && uses[x.index()] <= readers
        && (x == product || uses[product.index()] == 1);
    plain.then_some(Projection { result: x, product, input, weight, bias })
}

fn join(pass: &mut Rebuild<'_>, family: &[Projection]) -> Result<Value> {
    let (old, input) = (pass.old, pass.get(family[0].input));
    let graph = &mut pass.new;
    // A later member's constants have not been copied yet.
    let copy =
        |graph: &mut Graph, constant: Value| graph.push_merging_views(&old.node(constant).op, &[]);
    let (mut weights, mut biases) = (Vec::new(), Vec::new());
    for member in family {
        weights.push(copy(graph, member.weight)?);
        let bias = match member.bias {
            Some(bias) => copy(graph, bias)?,
            None => graph.scalar_like(input, 0),
        };
        biases.push(graph.broadcast(bias, &[1, old.shape(member.result)[1]])?);
    }
    let first = old.node(family[0].product);
    graph.set_name(first.name.clone());
    graph.set_config(first.config.clone());
    let weight = graph.concat(&weights, 1)?;
    let product = graph.matmul(input, weight)?;
    if family.iter().all(|member| member.bias.is_none()) {
        return Ok(product);
    }
    let bias = graph.concat(&biases, 1)?;
    graph.add(product, bias)
}
