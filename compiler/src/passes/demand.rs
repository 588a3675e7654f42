//! Computes only the rows that the outputs use.
//!
//! A classifier keeps one token of its last layer, and a decoder the logits of its last position.
//! The slice moves back through every operation that treats rows apart, as far as the attention.

use std::ops::Range;

use super::{Rebuild, rebuild};
use crate::Result;
use crate::ir::{Graph, Op, Value};

/// A part of a value: `range` of the middle dimension, were it reshaped to `[outer, length, inner]`.
/// No reshape changes what this means.
#[derive(Clone, PartialEq)]
struct Part {
    outer: usize,
    length: usize,
    inner: usize,
    range: Range<usize>,
}

#[derive(Clone, PartialEq)]
enum Demand {
    Nothing,
    Part(Part),
    Whole,
}

impl Part {
    /// The part as rows of this width, if it is made of whole ones.
    fn rows(&self, width: usize) -> Option<usize> {
        self.inner.is_multiple_of(width).then(|| self.outer * self.range.len() * self.inner / width)
    }

    /// The part of a whole value.
    fn of(&self, graph: &mut Graph, x: Value) -> Result<Value> {
        let x = graph.reshape(x, &[self.outer, self.length, self.inner])?;
        graph.narrow(x, 1, self.range.clone())
    }
}

pub(super) fn skip_unused_rows(graph: &Graph) -> Result<Graph> {
    let demands = demands(graph);
    // What each partly used value became: only its part, under any shape.
    let mut parts: Vec<Option<Value>> = vec![None; demands.len()];
    if !demands.iter().any(|demand| matches!(demand, Demand::Part(_))) {
        return Ok(graph.clone());
    }
    rebuild(graph, |pass, value| {
        let node = graph.node(value);
        let Some(wanted) = operand_parts(graph, value, &demands[value.index()]) else {
            return Ok(None);
        };
        let is_slice = demands[value.index()] == Demand::Whole;
        if is_slice && parts[node.inputs[0].index()].is_none() {
            return Ok(None);
        }
        let mut operands = Vec::new();
        for (&input, part) in node.inputs.iter().zip(&wanted) {
            let whole = pass.get(input);
            operands.push(match (part, parts[input.index()]) {
                (Some(_), Some(computed)) => computed,
                (Some(part), None) => part.of(&mut pass.new, whole)?,
                (None, _) => whole,
            });
        }
        match &demands[value.index()] {
            Demand::Part(part) => {
                parts[value.index()] = Some(compute_part(pass, value, part, &operands)?);
                // Nothing will read the whole, so it drops out with the next pass.
                Ok(None)
            }
            _ => pass.new.reshape(operands[0], &node.ty.shape).map(Some),
        }
    })
}

fn demands(graph: &Graph) -> Vec<Demand> {
    let mut demands = vec![Demand::Nothing; graph.values().len()];
    graph.roots().for_each(|root| demands[root.index()] = Demand::Whole);
    for value in graph.values().rev() {
        if demands[value.index()] == Demand::Nothing {
            continue;
        }
        let parts = operand_parts(graph, value, &demands[value.index()]).unwrap_or_default();
        for (at, input) in graph.node(value).inputs.iter().enumerate() {
            let wanted = parts.get(at).cloned().flatten().map_or(Demand::Whole, Demand::Part);
            let demand = &mut demands[input.index()];
            *demand = if *demand == Demand::Nothing || *demand == wanted {
                wanted
            } else {
                Demand::Whole
            };
        }
    }
    demands
}

/// The part of each operand that `demand` needs, unless the node must be computed whole.
fn operand_parts(graph: &Graph, value: Value, demand: &Demand) -> Option<Vec<Option<Part>>> {
    let node = graph.node(value);
    let first_only =
        |part: Part| (0..node.inputs.len()).map(|at| (at == 0).then(|| part.clone())).collect();
    let Demand::Part(part) = demand else { return sliced_part(graph, value).map(first_only) };
    let width = *node.ty.shape.last()?;
    match node.op {
        Op::Reshape(_) => Some(first_only(part.clone())),
        Op::Norm { .. } | Op::Softmax { .. } => part.rows(width).map(|_| first_only(part.clone())),
        Op::MatMul if node.ty.rank() == 2 => {
            let depth = graph.shape(node.inputs[0])[1];
            let inner = part.inner / width * depth;
            part.rows(width)
                .filter(|_| depth > 0)
                .map(|_| first_only(Part { inner, ..part.clone() }))
        }
        Op::Attention { .. } if node.ty.shape[..2] == [part.outer, part.length] => {
            Some(first_only(Part {
                inner: graph.shape(node.inputs[0])[2..].iter().product(),
                ..part.clone()
            }))
        }
        _ if node.op.is_elementwise() => {
            let operand = |&x: &Value| match graph.shape(x) {
                shape if shape == node.ty.shape => Some(Some(part.clone())),
                shape => shape[..shape.len() - 1].iter().all(|&size| size == 1).then_some(None),
            };
            part.rows(width).and_then(|_| node.inputs.iter().map(operand).collect())
        }
        _ => None,
    }
}

/// The part of its operand that a slice of one dimension takes.
fn sliced_part(graph: &Graph, value: Value) -> Option<Part> {
    let node = graph.node(value);
    let Op::Slice { starts, steps, shape } = &node.op else { return None };
    let whole = graph.shape(node.inputs[0]);
    let mut cut = (0..shape.len()).filter(|&axis| shape[axis] != whole[axis]);
    let (Some(axis), None, true) = (cut.next(), cut.next(), steps.iter().all(|&step| step == 1))
    else {
        return None;
    };
    let (outer, inner) = (whole[..axis].iter().product(), whole[axis + 1..].iter().product());
    Some(Part {
        outer,
        length: whole[axis],
        inner,
        range: starts[axis]..starts[axis] + shape[axis],
    })
}

fn compute_part(
    pass: &mut Rebuild<'_>,
    value: Value,
    part: &Part,
    operands: &[Value],
) -> Result<Value> {
    let (old, graph) = (pass.old, &mut pass.new);
    let node = old.node(value);
    let mut operands = operands.to_vec();
    match node.op {
        Op::Reshape(_) => return Ok(operands[0]),
        Op::Attention { .. } => {
            let mut queries = old.shape(node.inputs[0]).to_vec();
            queries[1] = part.range.len();
            operands[0] = graph.reshape(operands[0], &queries)?;
            // In a mask and in spans alike, the queries are the last axis but one.
            for x in &mut operands[3..] {
                if graph.shape(*x)[graph.rank(*x) - 2] > 1 {
                    *x = graph.narrow(*x, -2, part.range.clone())?;
                }
            }
        }
        _ => {
            let as_rows = if node.op.is_elementwise() { operands.len() } else { 1 };
            for (operand, &input) in operands[..as_rows].iter_mut().zip(&node.inputs) {
                let width = old.shape(input)[old.rank(input) - 1];
                *operand =
                    graph.reshape(*operand, &[graph.ty(*operand).elements() / width, width])?;
            }
        }
    }
    graph.push(node.op.clone(), &operands)
}
