//! Counting a loop's iterations at compile time, when only counters decide them.

use std::collections::BTreeSet;

use super::subgraph::Subgraph;
use crate::evaluate;
use crate::ir::{DType, Graph, Tensor, Value};

/// A counter, or a few of them. Anything larger is data.
const MOST_ELEMENTS: usize = 64;
/// The nodes that counting may evaluate in all, so that a loop without an end is soon given up.
const MOST_WORK: usize = 300_000;

/// The iterations of a loop that is entered, or one more than `most` if it runs past that.
///
/// The body takes the iteration, the condition and then the carried values. `updates` are the next
/// condition and the next carried values. The first operand is the trip count.
pub(super) fn count(
    outer: &Graph,
    body: &Subgraph,
    updates: &[Value],
    most: usize,
) -> Option<usize> {
    let trips = outer.constant_of(body.operands[0])?.as_splat()?.to_i64();
    let (deciding, nodes) = deciding_inputs(&body.graph, updates)?;
    let start = |(position, &operand): (usize, &Value)| match outer.constant_of(operand) {
        None if deciding.contains(&position) => None,
        known => Some(
            known
                .cloned()
                .unwrap_or_else(|| Tensor::splat(outer.dtype(operand), outer.shape(operand), 0)),
        ),
    };
    let mut inputs = body.operands.iter().enumerate().map(start).collect::<Option<Vec<_>>>()?;
    let updated: Vec<usize> = (1..=updates.len()).filter(|at| deciding.contains(at)).collect();
    let mut counters = body.graph.clone();
    updated.iter().for_each(|&at| counters.output("", updates[at - 1]));
    let counters = counters.sorted().ok()?;
    for iteration in 0..MOST_WORK / (nodes + inputs.len()) {
        if iteration as i64 >= trips || iteration > most || inputs[1].to_i64s() == [0] {
            return Some(iteration);
        }
        inputs[0] = Tensor::splat(DType::I64, &[], iteration);
        let next = evaluate(&counters, &inputs).ok()?;
        updated.iter().zip(next).for_each(|(&at, value)| inputs[at] = value);
    }
    None
}

/// The positions of the inputs that the condition depends on in any iteration, and the number of
/// nodes between them. `None` if data is among those.
fn deciding_inputs(body: &Graph, updates: &[Value]) -> Option<(BTreeSet<usize>, usize)> {
    let (mut deciding, mut seen) = (BTreeSet::from([1]), BTreeSet::new());
    let mut pending = vec![updates[0]];
    while let Some(value) = pending.pop() {
        let node = body.node(value);
        if node.ty.elements() > MOST_ELEMENTS || node.op.results().is_some() {
            return None;
        }
        if !seen.insert(value.index()) {
            continue;
        }
        pending.extend(&node.inputs);
        if let Some(position) = body.inputs().iter().position(|input| input.value == value) {
            deciding.insert(position);
            pending.extend(position.checked_sub(1).and_then(|at| updates.get(at)));
        }
    }
    Some((deciding, seen.len()))
}
