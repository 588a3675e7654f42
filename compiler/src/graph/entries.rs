//! The entry points of a model: graphs with ports of their own, over the same weights and states.

use std::collections::HashMap;
use std::ops::Range;

pub use hardwire_program::FORWARD;

use super::rebuild;
use super::sizes::Interface;
use crate::error::{ensure, refusal};
use crate::ir::{Graph, Input, Op, Output, State, Tensor, Value};
use crate::names::{quoted, unknown};
use crate::{Error, Result};

pub(crate) const VARYING_STATE: &str =
    "the shape of a state cannot depend on a dimension that has several sizes";

/// One function of a model.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Any text. A model that names no entry has one, [`FORWARD`].
    pub name: String,
    /// Its graphs among the model's, one for each set of sizes. Its plans have the same indices.
    pub graphs: Range<usize>,
    /// How its ports follow its open dimensions.
    pub interface: Interface,
}

impl Entry {
    /// The only entry of a model with this many graphs.
    pub fn only(graphs: usize, interface: Interface) -> Self {
        Self { name: FORWARD.into(), graphs: 0..graphs, interface }
    }
}

/// The index of a name among those of a model's entries.
pub fn find<'a>(name: &str, names: impl Iterator<Item = &'a str>) -> Result<usize> {
    let names = Vec::from_iter(names);
    let missing = || unknown(format!("the model has no entry {}", quoted(name)), name, &names);
    names.iter().position(|known| *known == name).ok_or_else(missing)
}

/// Two entries that mean different things by the name of a state.
#[derive(Debug)]
pub struct Clash {
    /// The name.
    pub state: String,
    /// The index of each.
    pub entries: [usize; 2],
    /// It names them both.
    pub error: Error,
}

/// The name and the first value of every state of a model, in the order that they first appear.
///
/// A state starts as zeros unless an entry says otherwise. `insists` says whether an entry asks
/// for the zeros of a state, and does not merely leave its first value open.
pub fn states(
    graphs: &[Graph],
    entries: &[Entry],
    insists: impl Fn(usize, &str) -> bool,
) -> Result<Vec<(String, Tensor)>, Box<Clash>> {
    let is_given = |entry: usize, name: &str, initial: &Tensor| {
        insists(entry, name) || initial.unbroadcast().to_bytes().iter().any(|&byte| byte != 0)
    };
    let mut all: Vec<(usize, &str, &Tensor)> = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        for state in graphs[entry.graphs.start].states() {
            let (name, initial) = (state.name.as_str(), &state.initial);
            let Some(known) = all.iter_mut().find(|known| known.1 == name) else {
                all.push((index, name, initial));
                continue;
            };
            let (earlier, _, first) = *known;
            let [shown, there, here] = [name, &entries[earlier].name, &entry.name].map(quoted);
            let error = if first.ty() != initial.ty() {
                let (a, b) = (first.ty(), initial.ty());
                let help = "entries share a state by its name: give both one type, or rename one";
                refusal(format!("the state {shown} is {a} in {there}, but {b} in {here}"), help)
            } else if !is_given(index, name, initial) {
                continue;
            } else if !is_given(earlier, name, first) || first.to_bytes() == initial.to_bytes() {
                *known = (index, name, initial);
                continue;
            } else {
                let message = format!(
                    "the state {shown} has one first value in {there}, and another in {here}"
                );
                refusal(message, "give it in only one of them")
            };
            return Err(Clash { state: name.into(), entries: [earlier, index], error }.into());
        }
    }
    Ok(all.into_iter().map(|(_, name, initial)| (name.into(), initial.clone())).collect())
}

/// Gives every graph all the [`states`], so that they lie alike in each, and marks the products
/// whose weights several entries use.
pub fn share(graphs: &mut [Graph], entries: &[Entry], states: &[(String, Tensor)]) -> Result<()> {
    for entry in entries.iter().filter(|entry| entry.interface.bounds() > 0) {
        // A bound has many schedules, and one copy of the weights serves them all.
        let graphs = graphs[entry.graphs.clone()].iter_mut();
        graphs.for_each(|it| it.edit_configs(&mut |_, config| config.shares_weights = true));
    }
    if entries.len() < 2 {
        return Ok(());
    }
    let mut users: HashMap<Vec<u64>, Option<usize>> = HashMap::new();
    for (index, entry) in entries.iter().enumerate() {
        for graph in &graphs[entry.graphs.clone()] {
            for key in graph.values().filter_map(|value| weights_of(graph, value)) {
                users.entry(key).or_insert(Some(index)).take_if(|only| *only != index);
            }
        }
    }
    for graph in graphs {
        let is_fixed =
            |own: &State| states.iter().any(|it| it.0 == own.name && it.1.ty() == own.initial.ty());
        ensure!(graph.states().iter().all(is_fixed), "{VARYING_STATE}");
        *graph = rebuild(graph, |pass, value| {
            if weights_of(pass.old, value).is_some_and(|key| users[&key].is_none()) {
                let mut config = pass.new.config().clone();
                config.shares_weights = true;
                pass.new.set_config(config);
            }
            Ok(None)
        })?;
        graph.adopt_states(states)?;
    }
    Ok(())
}

fn weights_of(graph: &Graph, value: Value) -> Option<Vec<u64>> {
    let node = graph.node(value);
    let right = node.inputs.get(1).filter(|_| matches!(node.op, Op::MatMul | Op::Conv { .. }))?;
    sampled(graph.constant_of(*right)?)
}

/// The sizes and some elements of weights, which two files may each hold. Taking different weights
/// for the same costs only a free choice of layout.
pub(super) fn sampled(weights: &Tensor) -> Option<Vec<u64>> {
    const SAMPLES: usize = 8;
    let weights = weights.unbroadcast();
    let sample = |step: usize| {
        let axes = weights.shape().iter().map(|size| size * step / SAMPLES).enumerate();
        let one = axes.fold(weights.clone(), |rest, (axis, at)| rest.narrowed(axis, at..at + 1));
        one.scalars().next().map_or(0, |element| element.to_f64().to_bits())
    };
    let sizes = weights.shape().iter().filter(|&&size| size > 1).map(|&size| size as u64);
    (weights.elements() > 0).then(|| sizes.chain((0..SAMPLES).map(sample)).collect())
}

/// One graph that does what runs of these do, one after another. They have the same states. It
/// takes the inputs of each, with that one's prefix before their names, and gives the last's outputs.
pub fn chain(stages: &[(String, Graph)]) -> Result<Graph> {
    let mut whole = Graph::new();
    let mut states = Vec::new();
    for state in stages.first().map_or(&[][..], |(_, graph)| graph.states()) {
        states.push(whole.state(&state.name, state.initial.clone())?);
    }
    let mut current = states.clone();
    for (index, (prefix, graph)) in stages.iter().enumerate() {
        let mut copies = vec![None; graph.values().len()];
        for Input { name, value, .. } in graph.inputs() {
            copies[value.index()] =
                Some(whole.input(prefix.clone() + name, graph.ty(*value).clone())?);
        }
        for (state, &value) in graph.states().iter().zip(&current) {
            copies[state.value.index()] = Some(value);
        }
        let copies = whole.copy_nodes(graph, copies)?;
        current = graph.states().iter().map(|state| copies[state.next.index()]).collect();
        for output in graph.outputs().iter().filter(|_| index + 1 == stages.len()) {
            let copy = |value: Value| copies[value.index()];
            let (value, length) = (copy(output.value), output.length.map(copy));
            whole.add_output(Output { value, length, ..output.clone() });
        }
    }
    states.into_iter().zip(current).try_for_each(|(state, next)| whole.set_state(state, next))?;
    Ok(whole)
}
