//! Which nodes the outputs need, and an order in which they can run.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::proto::{GraphProto, NodeProto};
use crate::error::ensure;
use crate::import::ports::quoted;
use crate::{Error, Result};

/// The part of a graph that some outputs need.
pub(super) struct Order<'a> {
    /// Positions of nodes, each after those that it reads from. A sorted file keeps its order.
    pub nodes: Vec<usize>,
    /// The outputs, and every name that these nodes read.
    pub used: HashSet<&'a str>,
}

impl<'a> Order<'a> {
    pub fn new(nodes: &'a [NodeProto], outputs: &[&'a str]) -> Result<Self> {
        let mut makers = HashMap::new();
        for (index, node) in nodes.iter().enumerate() {
            for name in node.output.iter().filter(|name| !name.is_empty()) {
                let is_new = makers.insert(name.as_str(), index).is_none();
                ensure!(is_new, "two nodes compute {}", quoted(name));
            }
        }
        // For each node that is needed, the nodes that it reads from.
        let mut sources: Vec<Option<Vec<usize>>> = vec![None; nodes.len()];
        let (mut used, mut pending) = (HashSet::new(), outputs.to_vec());
        while let Some(name) = pending.pop() {
            used.insert(name);
            if let Some(&index) = makers.get(name).filter(|&&index| sources[index].is_none()) {
                let names = reads(&nodes[index]);
                sources[index] =
                    Some(names.iter().filter_map(|x| makers.get(x).copied()).collect());
                pending.extend(names);
            }
        }
        let cycle = |index: usize| {
            Error::new("it depends on its own output, so the graph has a cycle")
                .with_help("export the model again")
                .at(nodes[index].describe(index))
        };
        Ok(Self { nodes: sorted(sources).map_err(cycle)?, used })
    }
}

/// The needed nodes in depth-first order, or one that is on a cycle.
fn sorted(mut sources: Vec<Option<Vec<usize>>>) -> Result<Vec<usize>, usize> {
    let (mut order, mut on_path) = (Vec::new(), vec![false; sources.len()]);
    for root in 0..sources.len() {
        let mut path = vec![root];
        while let Some(&index) = path.last() {
            on_path[index] = true;
            match sources[index].as_mut().and_then(Vec::pop) {
                Some(source) if on_path[source] => return Err(source),
                Some(source) => path.push(source),
                None => {
                    order.extend(sources[index].take().map(|_| index));
                    on_path[index] = false;
                    path.pop();
                }
            }
        }
    }
    Ok(order)
}

fn reads(node: &NodeProto) -> Vec<&str> {
    let inputs = node.input.iter().map(String::as_str).filter(|name| !name.is_empty());
    inputs.chain(captures(node)).collect()
}

/// The names that a node's sub-graphs take from the graphs around them.
pub(super) fn captures(node: &NodeProto) -> BTreeSet<&str> {
    node.graphs().flat_map(free_names).collect()
}

fn free_names(graph: &GraphProto) -> impl Iterator<Item = &str> {
    let inputs = graph.input.iter().map(|input| &input.name);
    let made = inputs.chain(graph.node.iter().flat_map(|node| &node.output)).map(String::as_str);
    let own: HashSet<&str> = made.chain(graph.initializer_names()).collect();
    let read = graph.node.iter().flat_map(reads).chain(graph.output_names());
    read.filter(move |name| !own.contains(name))
}
