//! Turns trees with any tests into a [`Forest`], whose only test is whether a key is above a bound.
//!
//! Equal subtrees are kept once, so the table grows with the nodes that are given, never with depth.

use std::collections::HashMap;

use hardwire_kernels::params::Forest as Table;

use crate::Result;
use crate::error::ensure;
use crate::graph::eval;
use crate::ir::{Combine, DType, Forest, Scalar, Tensor, TensorType};
use crate::limits::MAX_TREE_NODES;

/// A leaf or a branch of [`Trees`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Subtree(usize);

/// What a branch asks of a feature that is not NaN.
pub(crate) enum Test<'a> {
    AtMost(f64),
    Below(f64),
    AtLeast(f64),
    Above(f64),
    Among(&'a [f64]),
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Node {
    /// Each target, with the bits of its value.
    Leaf(Vec<(usize, u64)>),
    /// `sides` are for a test that fails and one that passes.
    Branch { feature: usize, keys: Keys, nan_passes: bool, sides: [Subtree; 2] },
}

/// The keys that pass a test.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Keys {
    Above(u64),
    /// Those above the first of a pair, and not above the second.
    Within(Vec<[u64; 2]>),
}

/// Trees that are built from their leaves up.
pub(crate) struct Trees {
    dtype: DType,
    targets: usize,
    op: Combine,
    nodes: Vec<Node>,
    known: HashMap<Node, Subtree>,
}

impl Trees {
    pub fn new(dtype: DType, targets: usize, op: Combine) -> Self {
        Self { dtype, targets, op, nodes: Vec::new(), known: HashMap::new() }
    }

    fn add(&mut self, node: Node) -> Subtree {
        *self.known.entry(node).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            Subtree(self.nodes.len() - 1)
        })
    }

    /// A leaf that gives these values to these targets.
    pub fn leaf(&mut self, values: &[(usize, f64)]) -> Subtree {
        let (dtype, op) = (self.dtype, self.op);
        let start = eval::identity(op, dtype);
        let mut values = Vec::from_iter(values.iter().map(|&(at, x)| (at, Scalar::Float(x))));
        values.retain(|&(_, value)| value != start);
        if self.targets == 1 {
            let merge = |total, &(_, value): &_| eval::binary(op.binary(), dtype, total, value);
            values = vec![(0, values.iter().fold(start, merge))];
        }
        self.add(Node::Leaf(values.iter().map(|(at, x)| (*at, x.to_bits(dtype))).collect()))
    }

    /// Goes to the second side if the feature passes the test, and else to the first.
    pub fn branch(
        &mut self,
        feature: usize,
        test: Test<'_>,
        nan_passes: bool,
        sides: [Subtree; 2],
    ) -> Subtree {
        let dtype = self.dtype;
        let rounded = |number: f64| Scalar::Float(number).cast(dtype).to_f64();
        // The greatest key that is equal to a number, and the greatest that is less.
        let upto = |number: f64| Forest::key(dtype, rounded(number) + 0.0);
        let under = |number: f64| Forest::key(dtype, -(0.0 - rounded(number))) - 1;
        let (keys, is_negated) = match test {
            Test::AtMost(x) | Test::Below(x) | Test::AtLeast(x) | Test::Above(x) if x.is_nan() => {
                (Keys::Within(Vec::new()), false)
            }
            Test::AtMost(x) => (Keys::Above(upto(x)), true),
            Test::Below(x) => (Keys::Above(under(x)), true),
            Test::AtLeast(x) => (Keys::Above(under(x)), false),
            Test::Above(x) => (Keys::Above(upto(x)), false),
            Test::Among(members) => {
                let members = members.iter().filter(|x| !x.is_nan());
                (Keys::Within(members.map(|&x| [under(x), upto(x)]).collect()), false)
            }
        };
        let sides = if is_negated { [sides[1], sides[0]] } else { sides };
        match sides[0] == sides[1] {
            true => sides[0],
            false => self.add(Node::Branch {
                feature,
                keys,
                nan_passes: nan_passes != is_negated,
                sides,
            }),
        }
    }

    /// The forest with these roots.
    pub fn plant(mut self, roots: &[Subtree]) -> Result<Forest> {
        let (nothing, trees) = (self.leaf(&[]), roots.len().max(1));
        let mut roots = roots.to_vec();
        roots.resize(trees.next_multiple_of(Table::LANES), nothing);
        let mut layout = Layout {
            trees: &self,
            nodes: vec![0; Table::root(roots.len())],
            leaves: vec![0],
            written: vec![None; self.nodes.len()],
            heights: vec![0; self.nodes.len()],
            features: 1,
            pending: Vec::new(),
        };
        for (tree, &root) in roots.iter().enumerate() {
            layout.pending.push((Table::root(tree), root));
            while let Some((at, subtree)) = layout.pending.pop() {
                layout.write(at, subtree);
                ensure!(
                    layout.nodes.len() / 3 <= MAX_TREE_NODES,
                    "its trees are over the limit of {MAX_TREE_NODES} nodes"
                );
            }
        }
        let Self { dtype, targets, op, .. } = self;
        let word = if dtype == DType::F32 { DType::U32 } else { DType::U64 };
        let table = |shape: &[usize], words: &[u64]| {
            let mut bytes = Vec::with_capacity(words.len() * word.size());
            words.iter().for_each(|it| bytes.extend_from_slice(&it.to_le_bytes()[..word.size()]));
            Tensor::from_bytes(TensorType::new(word, shape), bytes)
        };
        Ok(Forest {
            dtype,
            features: layout.features,
            targets,
            op,
            trees,
            depth: layout.depth(&roots),
            nodes: table(&[layout.nodes.len() / Table::PAIR, Table::PAIR], &layout.nodes)?,
            leaves: table(&[layout.leaves.len()], &layout.leaves)?,
        })
    }

    /// A branch as rising bounds, past each of which the other side is taken, with whether a NaN
    /// passes and the sides. Exporters spell a set of categories as a chain of branches with one
    /// second side, and that becomes one list.
    fn bounds(&self, mut subtree: Subtree) -> (Vec<u64>, bool, [Subtree; 2]) {
        let (mut spans, mut nan, mut chain) = (Vec::new(), false, None);
        while let &Node::Branch { feature, ref keys, nan_passes, sides } = &self.nodes[subtree.0] {
            match keys {
                &Keys::Above(bound) if chain.is_none() => return (vec![bound], nan_passes, sides),
                Keys::Within(own) if chain.is_none_or(|it| it == (feature, sides[1])) => {
                    spans.extend(own);
                }
                _ => break,
            }
            (subtree, nan, chain) = (sides[0], nan | nan_passes, Some((feature, sides[1])));
        }
        spans.sort_unstable();
        spans.dedup();
        // A NaN counts as the least key, so one that passes needs a stretch of its own.
        let is_apart = nan || spans.is_empty();
        let (passed, mut bounds) = (chain.expect("it is a branch").1, spans.into_flattened());
        bounds.splice(..0, is_apart.then_some(0));
        match (is_apart, nan) {
            (false, _) => (bounds, false, [subtree, passed]),
            (true, true) => (bounds, false, [passed, subtree]),
            (true, false) => (bounds, false, [subtree; 2]),
        }
    }
}

/// The tables, as they are filled from the roots down.
struct Layout<'a> {
    trees: &'a Trees,
    nodes: Vec<u64>,
    leaves: Vec<u64>,
    /// The words of each subtree's first node, which any other parent copies.
    written: Vec<Option<[u64; 3]>>,
    /// The tests that each branch takes by itself.
    heights: Vec<usize>,
    features: usize,
    /// The positions that wait for a subtree.
    pending: Vec<(usize, Subtree)>,
}

impl Layout<'_> {
    fn write(&mut self, at: usize, subtree: Subtree) {
        let words = match (self.written[subtree.0], &self.trees.nodes[subtree.0]) {
            (Some(words), _) => words,
            (None, Node::Leaf(values)) if self.trees.targets == 1 => [values[0].1, 0, 0],
            (None, Node::Leaf(values)) => {
                let start = self.leaves.len() as u64;
                self.leaves.push(values.len() as u64);
                self.leaves.extend(values.iter().flat_map(|&(target, bits)| [target as u64, bits]));
                [start, 0, 0]
            }
            (None, &Node::Branch { feature, .. }) => {
                let (bounds, nan_is_above, sides) = self.trees.bounds(subtree);
                self.features = self.features.max(feature + 1);
                self.heights[subtree.0] = bounds.len().ilog2() as usize + 1;
                self.search(
                    (Table::probes(feature) + usize::from(nan_is_above)) as u64,
                    &bounds,
                    sides,
                )
            }
        };
        self.written[subtree.0] = Some(words);
        self.set(at, words);
    }

    fn set(&mut self, at: usize, [bound, probe, child]: [u64; 3]) {
        (self.nodes[at], self.nodes[at + Table::PROBE]) = (bound, probe);
        self.nodes[at + Table::CHILD] = if probe == 0 { at as u64 } else { child };
    }

    /// The first node of a binary search among bounds, below all of which the first side is taken.
    fn search(&mut self, probe: u64, bounds: &[u64], sides: [Subtree; 2]) -> [u64; 3] {
        let (middle, pair) = (bounds.len() / 2, self.nodes.len());
        self.nodes.extend([0; Table::PAIR]);
        let beyond = if middle % 2 == 0 { [sides[1], sides[0]] } else { sides };
        for (at, bounds, sides) in
            [(pair + 1, &bounds[middle + 1..], beyond), (pair, &bounds[..middle], sides)]
        {
            match bounds {
                [] => self.pending.push((at, sides[0])),
                _ => {
                    let words = self.search(probe, bounds, sides);
                    self.set(at, words);
                }
            }
        }
        [bounds[middle], probe, pair as u64]
    }

    /// At least the most tests on the way to a leaf. A subtree's sides were made before it.
    fn depth(&self, roots: &[Subtree]) -> usize {
        let mut depths: Vec<usize> = Vec::with_capacity(self.heights.len());
        for (node, height) in self.trees.nodes.iter().zip(&self.heights) {
            depths.push(match node {
                Node::Leaf(_) => 0,
                Node::Branch { sides: [a, b], .. } => height + depths[a.0].max(depths[b.0]),
            });
        }
        let deepest = roots.iter().map(|root| depths[root.0]).max().unwrap_or(0);
        deepest.min(self.nodes.len() / Table::PAIR)
    }
}
