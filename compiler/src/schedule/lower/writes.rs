//! Writes at an index, which change their target in place once nothing else needs it.
//!
//! A failed run must leave the states as they were. So all that can fail is lowered first, and a
//! state that a check depends on is copied.

use std::collections::BTreeSet;

use super::Lowering;
use crate::ir::{Graph, Node, Op, Value};
use crate::schedule::{BufferId, Kind, Operand, Task, View};

/// The results of a graph's nodes while it is lowered, and which of them are still to be read.
pub(super) struct Held<'a> {
    graph: &'a Graph,
    /// Each node's results: one, unless it is a tuple.
    results: Vec<Vec<Operand>>,
    /// The reads that are still to come, with those of the roots.
    uses: Vec<usize>,
    live: BTreeSet<Value>,
    /// The nodes that can fail, and have not been lowered.
    failing: BTreeSet<Value>,
    /// Earlier buffers belong to the graph around this one.
    first_buffer: usize,
}

/// Whether a write may change its target.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Claim {
    Free,
    Taken,
    /// It is a state, and the run could still fail.
    TooEarly,
}

impl<'a> Held<'a> {
    pub fn new(graph: &'a Graph, first_buffer: usize) -> Self {
        let uses = graph.use_counts();
        let fails = |value: &Value| uses[value.index()] > 0 && can_fail(graph.node(*value));
        let failing = graph.values().filter(fails).collect();
        let results = vec![Vec::new(); uses.len()];
        Self { graph, results, uses, live: BTreeSet::new(), failing, first_buffer }
    }

    /// The nodes to lower. If some write, what can fail comes first, and what only states need last.
    pub fn order(&self) -> Vec<Value> {
        let graph = self.graph;
        let mut order = Vec::from_iter(graph.values().filter(|x| self.uses[x.index()] > 0));
        let writes = order.iter().any(|&x| matches!(graph.node(x).op, Op::Write { .. }));
        if writes && !graph.states().is_empty() {
            let mut turns = vec![2; self.uses.len()];
            graph.outputs().iter().for_each(|output| turns[output.value.index()] = 1);
            self.failing.iter().for_each(|value| turns[value.index()] = 0);
            for &value in order.iter().rev() {
                for input in &graph.node(value).inputs {
                    turns[input.index()] = turns[input.index()].min(turns[value.index()]);
                }
            }
            order.sort_by_key(|value| turns[value.index()]);
        }
        order
    }

    pub fn get(&self, value: Value) -> &[Operand] {
        &self.results[value.index()]
    }

    /// Notes that a node has read its operands, and given these results.
    pub fn set(&mut self, value: Value, results: Vec<Operand>) {
        for input in &self.graph.node(value).inputs {
            self.uses[input.index()] -= 1;
            if self.uses[input.index()] == 0 {
                self.live.remove(input);
            }
        }
        if self.uses[value.index()] > 0 && results.iter().any(|x| x.as_view().is_some()) {
            self.live.insert(value);
        }
        self.failing.remove(&value);
        self.results[value.index()] = results;
    }

    /// What the write that comes next may do to its target.
    pub fn claim(&self, write: Value) -> Claim {
        let target = self.graph.node(write).inputs[0];
        let Some(view) = self.get(target)[0].as_view() else { return Claim::Taken };
        let (bytes, is_state) = (view.byte_span(), view.buffer == BufferId::STATES);
        let is_own =
            view.buffer.0 >= self.first_buffer || is_state && !self.graph.states().is_empty();
        let meets = |other: &View| {
            let others = other.byte_span();
            other.buffer == view.buffer && others.start < bytes.end && bytes.start < others.end
        };
        let others = self.live.iter().filter(|&&other| other != target);
        let is_read = self.uses[target.index()] > 1
            || others.flat_map(|&other| self.get(other)).filter_map(Operand::as_view).any(meets);
        let repeats = view.layout.unbroadcast().shape != view.layout.shape;
        match () {
            () if is_read || repeats || !is_own => Claim::Taken,
            () if is_state && !self.failing.is_empty() => Claim::TooEarly,
            () => Claim::Free,
        }
    }
}

fn can_fail(node: &Node) -> bool {
    match &node.op {
        Op::Check(_) | Op::Loop(_) => true,
        Op::Custom(custom) => custom.fallible,
        Op::If(branches) => branches.iter().any(|branch| branch.has_node(&can_fail)),
        _ => false,
    }
}

impl Lowering {
    pub(super) fn write(&mut self, axis: usize, operands: &[Operand], claim: Claim) -> Operand {
        let [target, update, spans] = operands else { unreachable!("a write has three operands") };
        if update.shape().contains(&0) {
            return target.clone();
        }
        if claim == Claim::TooEarly {
            self.schedule.warnings.push(format!(
                "`{}` copies a whole state on each run, since a later check depends on what it writes",
                self.name
            ));
        }
        let own = target.as_view().filter(|_| claim == Claim::Free).cloned();
        let result = match own.filter(|view| around(view.clone().into(), axis).is_some()) {
            Some(view) => view,
            None => self.copied(target.clone()),
        };
        let (order, output) = around(result.clone().into(), axis).expect("a copy is dense");
        let mut shape = output.shape().to_vec();
        shape[2] = update.shape()[axis];
        let update = self.reshape(update.viewed(|layout| layout.transposed(&order)), &shape);
        let (inputs, dtype) = (vec![update, spans.broadcast(&[shape[0], 2])], result.dtype);
        let output = output.as_view().expect("it is a view of the result").clone();
        self.push(Task::new(self.name.clone(), Kind::Write, dtype, inputs, output));
        result.into()
    }
}

/// `x` as `[batch, outer, rows along the axis, inner]` if that takes no copy, and the order of its
/// dimensions in that.
fn around(x: Operand, axis: usize) -> Option<(Vec<usize>, Operand)> {
    let (rank, batch) = (x.shape().len(), axis.min(1));
    // The axis stays where it is, or moves towards the end.
    (axis..rank).find_map(|place| {
        let mut order = Vec::from_iter((0..rank).filter(|&other| other != axis));
        order.insert(place, axis);
        let moved = x.viewed(|layout| layout.transposed(&order));
        let parts = [0..batch, batch..place, place..place + 1, place + 1..rank];
        let shape = parts.map(|part| moved.shape()[part].iter().product());
        Some((order, moved.reshaped(&shape)?))
    })
}
