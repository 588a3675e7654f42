//! The edges between nodes, which a file gives by name and in any order.

use std::collections::HashMap;

use super::proto::NodeDef;
use crate::error::{bail, ensure};
use crate::{Error, Result};

/// One result of one node.
#[derive(Clone, Copy, PartialEq)]
pub struct Source {
    pub node: usize,
    pub result: usize,
}

/// What one node depends on.
#[derive(Default)]
pub struct Dependencies {
    pub data: Vec<Source>,
    /// The nodes that it only waits for.
    pub control: Vec<usize>,
}

impl Dependencies {
    pub fn nodes(&self) -> impl Iterator<Item = usize> {
        self.data.iter().map(|source| source.node).chain(self.control.iter().copied())
    }
}

/// A graph's edges, by the position of each node in the file.
pub struct Edges {
    positions: HashMap<String, usize>,
    pub of: Vec<Dependencies>,
}

impl Edges {
    pub fn resolve(nodes: &[NodeDef]) -> Result<Self> {
        let mut edges = Self { positions: HashMap::new(), of: Vec::new() };
        for (position, node) in nodes.iter().enumerate() {
            ensure!(!node.op.is_empty(), "node {position} has no operator: the file is corrupt");
            let earlier = edges.positions.insert(node.name.clone(), position);
            ensure!(earlier.is_none(), "two nodes are named `{}`", node.name);
        }
        for node in nodes {
            let mut dependencies = Dependencies::default();
            for input in &node.input {
                let awaited = input.strip_prefix('^');
                let Some(source) = edges.find(awaited.unwrap_or(input)) else {
                    bail!("node `{}` reads `{input}`, which is not in the graph", node.name);
                };
                match awaited {
                    Some(_) => dependencies.control.push(source.node),
                    None => dependencies.data.push(source),
                }
            }
            edges.of.push(dependencies);
        }
        Ok(edges)
    }

    /// The tensor `node` or `node:result`.
    pub fn find(&self, name: &str) -> Option<Source> {
        let numbered = name.rsplit_once(':').and_then(|(node, at)| Some((node, at.parse().ok()?)));
        let (node, result) = numbered.unwrap_or((name, 0));
        Some(Source { node: *self.positions.get(node)?, result })
    }

    /// The nodes that `roots` depend on, and the roots, each after its own dependencies.
    pub fn sorted(&self, roots: &[Source], nodes: &[NodeDef]) -> Result<Vec<usize>> {
        #[derive(Clone, Copy, PartialEq)]
        enum Mark {
            Unseen,
            Open,
            Done,
        }
        let (mut marks, mut order) = (vec![Mark::Unseen; nodes.len()], Vec::new());
        for root in roots {
            if marks[root.node] == Mark::Done {
                continue;
            }
            marks[root.node] = Mark::Open;
            let mut path = vec![(root.node, self.of[root.node].nodes())];
            while let Some((node, remaining)) = path.last_mut() {
                match remaining.find(|&next| marks[next] != Mark::Done) {
                    Some(next) if marks[next] == Mark::Open => return Err(cycle(&nodes[next])),
                    Some(next) => {
                        marks[next] = Mark::Open;
                        path.push((next, self.of[next].nodes()));
                    }
                    None => {
                        marks[*node] = Mark::Done;
                        order.push(*node);
                        path.pop();
                    }
                }
            }
        }
        Ok(order)
    }

    /// For each node, whether its value reaches one of `roots`. `order` is from [`Self::sorted`].
    pub fn feeding(&self, roots: &[Source], order: &[usize]) -> Vec<bool> {
        let mut feeds = vec![false; self.of.len()];
        roots.iter().for_each(|root| feeds[root.node] = true);
        for &node in order.iter().rev() {
            if feeds[node] {
                self.of[node].data.iter().for_each(|source| feeds[source.node] = true);
            }
        }
        feeds
    }
}

fn cycle(node: &NodeDef) -> Error {
    let error = Error::new(format!("the graph has a cycle through node `{}`", node.name));
    error.with_help("a `tf.while_loop` is such a cycle: unroll it, or convert the model to ONNX")
}
