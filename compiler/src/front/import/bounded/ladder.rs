//! Makes the work after a size that depends on the data follow that size, and not its capacity.
//!
//! The model is imported again at smaller capacities. Up to that size the graphs are the same, and
//! branches choose the smallest of their tails that has room.

use std::collections::BTreeSet;

use crate::Result;
use crate::graph::sizes::rungs;
use crate::ir::{BinaryOp, DType, Graph, Output, Value};

/// The smallest rung is the capacity over this.
const REACH: usize = 8;
/// Below this a rung saves less than its branch costs.
const SMALLEST: usize = 16;

/// `import` gives the graph at a rung, and the size if there is one.
pub(crate) fn with_rungs(
    capacity: Option<usize>,
    mut import: impl FnMut(Option<usize>) -> Result<(Graph, Option<Value>)>,
) -> Result<Graph> {
    let (whole, fork) = import(None)?;
    let Some((capacity, fork)) = capacity.zip(fork) else { return Ok(whole) };
    let mut all = Vec::new();
    for size in rungs(capacity, REACH).into_iter().filter(|it| (SMALLEST..capacity).contains(it)) {
        // A rung may be too short for the model, which a larger one then reports in a run.
        let graph = import(Some(size))
            .ok()
            .filter(|(graph, own)| *own == Some(fork) && roots(graph).len() == roots(&whole).len());
        all.extend(graph.map(|(graph, _)| (size, graph)));
    }
    if all.is_empty() {
        return Ok(whole);
    }
    all.push((capacity, whole.clone()));
    Ladder::new(&whole, fork, &all).join(&all)
}

/// The outputs, their lengths and the next states.
fn roots(graph: &Graph) -> Vec<Value> {
    let outputs = graph.outputs().iter().flat_map(|output| [Some(output.value), output.length]);
    outputs.flatten().chain(graph.states().iter().map(|state| state.next)).collect()
}

struct Ladder<'a> {
    whole: &'a Graph,
    fork: Value,
    /// The values of `whole` that the tails read.
    captures: Vec<Value>,
    /// The positions of the roots that the tails give.
    results: Vec<usize>,
}

impl<'a> Ladder<'a> {
    fn new(whole: &'a Graph, fork: Value, all: &[(usize, Graph)]) -> Self {
        let mut ladder = Self { whole, fork, captures: Vec::new(), results: Vec::new() };
        let (mut captures, mut results) = (BTreeSet::from([fork]), BTreeSet::new());
        for (_, graph) in all {
            let is_late = |&(_, root): &(usize, Value)| ladder.shared(graph, root).is_none();
            results.extend(roots(graph).into_iter().enumerate().filter(is_late).map(|it| it.0));
        }
        for (_, graph) in all {
            let (uses, roots) = (graph.use_counts(), roots(graph));
            let tail = graph.values().filter(|&value| value > fork && uses[value.index()] > 0);
            let read = tail.flat_map(|value| graph.node(value).inputs.clone());
            let read = read.chain(results.iter().map(|&at| roots[at]));
            let read = read.filter(|&value| graph.constant_of(value).is_none());
            captures.extend(read.filter_map(|value| ladder.shared(graph, value)));
        }
        (ladder.captures, ladder.results) = (Vec::from_iter(captures), Vec::from_iter(results));
        ladder
    }

    /// The value of `whole` that one of a rung's is, unless it belongs to the tail.
    fn shared(&self, graph: &Graph, value: Value) -> Option<Value> {
        let state = || graph.states().iter().position(|state| state.value == value);
        if value <= self.fork { Some(value) } else { Some(self.whole.states()[state()?].value) }
    }

    fn with_captures(&self) -> Result<(Graph, Vec<Value>)> {
        let mut graph = Graph::new();
        let input = |&x: &Value| graph.input(x.index().to_string(), self.whole.ty(x).clone());
        let inputs = self.captures.iter().map(input).collect::<Result<_>>()?;
        Ok((graph, inputs))
    }

    fn tail(&self, rung: &Graph) -> Result<Graph> {
        let ((mut graph, inputs), uses) = (self.with_captures()?, rung.use_counts());
        let unread = inputs[0];
        let moved = |value: Value| match self.shared(rung, value) {
            _ if uses[value.index()] == 0 => Some(unread),
            Some(own) if rung.constant_of(value).is_none() => {
                Some(self.captures.binary_search(&own).map_or(unread, |at| inputs[at]))
            }
            _ => None,
        };
        let copies = graph.copy_nodes(rung, rung.values().map(moved).collect())?;
        let (own, full) = (roots(rung), roots(self.whole));
        for &at in &self.results {
            // The real elements of an output come first.
            let (value, ty) = (copies[own[at].index()], self.whole.ty(full[at]));
            let (count, zero) = (graph.ty(value).elements(), graph.scalar(ty.dtype, 0));
            let flat = graph.reshape(value, &[count])?;
            let flat = graph.pad_constant(flat, 0, 0, ty.elements().saturating_sub(count), zero)?;
            let value = graph.reshape(flat, &ty.shape)?;
            graph.output(at.to_string(), value);
        }
        graph.edit_configs(&mut |_, config| config.shares_weights = true);
        Ok(graph)
    }

    /// Adds the choice between two or more rungs.
    fn choose(
        &self,
        graph: &mut Graph,
        captures: &[Value],
        rungs: &[(usize, Graph)],
    ) -> Result<Vec<Value>> {
        let (low, high) = rungs.split_at(rungs.len() / 2);
        let [then, otherwise] = [low, high].map(|half| match half {
            [(_, only)] => self.tail(only),
            _ => {
                let (mut inner, inputs) = self.with_captures()?;
                for (at, value) in self.choose(&mut inner, &inputs, half)?.into_iter().enumerate() {
                    inner.output(at.to_string(), value);
                }
                Ok(inner)
            }
        });
        graph.set_name(self.whole.node(self.fork).name.clone());
        let size = captures[self.captures.partition_point(|&value| value < self.fork)];
        let most = graph.scalar(DType::I64, low[low.len() - 1].0);
        let fits = graph.binary(BinaryOp::Le, size, most)?;
        graph.branch(fits, captures, then?, otherwise?)
    }

    fn join(&self, rungs: &[(usize, Graph)]) -> Result<Graph> {
        let (whole, mut graph) = (self.whole, Graph::new());
        let unread = graph.scalar(DType::I64, 0);
        let mut moved = Vec::from_iter(whole.values().map(|it| (it > self.fork).then_some(unread)));
        for input in whole.inputs() {
            moved[input.value.index()] =
                Some(graph.input(&input.name, whole.ty(input.value).clone())?);
        }
        for state in whole.states() {
            moved[state.value.index()] = Some(graph.state(&state.name, state.initial.clone())?);
        }
        let copies = graph.copy_nodes(whole, moved)?;
        let captures = Vec::from_iter(self.captures.iter().map(|value| copies[value.index()]));
        let mut all = Vec::from_iter(roots(whole).into_iter().map(|root| copies[root.index()]));
        for (&at, value) in self.results.iter().zip(self.choose(&mut graph, &captures, rungs)?) {
            all[at] = value;
        }
        let mut all = all.into_iter();
        for output in whole.outputs() {
            let (value, length) =
                (all.next().unwrap_or(unread), output.length.and_then(|_| all.next()));
            graph.add_output(Output { value, length, ..output.clone() });
        }
        let states = whole.states().iter().map(|state| copies[state.value.index()]);
        states.zip(all).try_for_each(|(state, next)| graph.set_state(state, next))?;
        Ok(graph)
    }
}
