//! Reads the two ways in which ONNX lists the nodes of trees.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;

use super::{floats, has_length, ints, position};
use crate::Result;
use crate::error::{bail, ensure};
use crate::graph::builder::{Subtree, Test, Trees};
use crate::import::onnx::node::Node;
use crate::import::ports::quoted;
use crate::ir::{Combine, DType, Forest, Tensor};

/// The forests of one file, by their attributes' addresses and the type and number of the features.
/// A file is imported once for each size of its batch, and its trees are read only the first time.
#[derive(Default)]
pub(crate) struct Planted(Mutex<HashMap<Key, Arc<Forest>>>);

type Key = (Vec<usize>, DType, usize);

/// What the forest of a node works on, and what it gives.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub dtype: DType,
    pub features: usize,
    pub targets: usize,
    pub op: Combine,
}

impl Shape {
    fn plant(
        self,
        node: &Node,
        grow: impl FnOnce(&mut Trees) -> Result<Vec<Subtree>>,
    ) -> Result<Arc<Forest>> {
        let addresses = node.attributes.iter().map(|&(_, it)| std::ptr::from_ref(it).addr());
        let key = (addresses.collect(), self.dtype, self.features);
        let mut planted = node.planted.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(forest) = planted.get(&key) {
            return Ok(forest.clone());
        }
        let mut trees = Trees::new(self.dtype, self.targets, self.op);
        let roots = grow(&mut trees)?;
        Ok(planted.entry(key).or_insert(Arc::new(trees.plant(&roots)?)).clone())
    }
}

/// Numbers that a node has as floats, or in any type as `NAME_as_tensor`.
pub(super) struct Numbers<'a>(&'a [f32], Option<Tensor>);

impl<'a> Numbers<'a> {
    pub fn of(node: &Node<'a>, name: &str) -> Result<Self> {
        let numbers = Self(floats(node, name)?, node.tensor(&format!("{name}_as_tensor"))?);
        let is_twice = !numbers.0.is_empty() && numbers.1.iter().any(|it| it.elements() > 0);
        ensure!(!is_twice, "it has both `{name}` and `{name}_as_tensor`");
        Ok(numbers)
    }

    pub fn all(&self) -> Vec<f64> {
        let stored = self.1.iter().flat_map(Tensor::to_f64s);
        self.0.iter().map(|&x| f64::from(x)).chain(stored).collect()
    }
}

/// In the order in which `TreeEnsemble` numbers them.
const MODES: [&str; 7] = [
    "BRANCH_LEQ",
    "BRANCH_LT",
    "BRANCH_GTE",
    "BRANCH_GT",
    "BRANCH_EQ",
    "BRANCH_NEQ",
    "BRANCH_MEMBER",
];
const UNEQUAL: usize = 5;
const MEMBER: usize = 6;

#[derive(Clone, Copy)]
enum Child {
    Listed(usize),
    Grown(Subtree),
}

/// A node that is not a leaf.
struct Branch<'a> {
    mode: usize,
    feature: usize,
    /// The threshold, or the members of a set.
    values: &'a [f64],
    nan_passes: bool,
    /// For a test that fails, and one that passes.
    sides: [Child; 2],
}

impl Branch<'_> {
    fn grow(&self, trees: &mut Trees, [failed, passed]: [Subtree; 2]) -> Subtree {
        let test = match self.mode {
            0 => Test::AtMost(self.values[0]),
            1 => Test::Below(self.values[0]),
            2 => Test::AtLeast(self.values[0]),
            3 => Test::Above(self.values[0]),
            _ => Test::Among(self.values),
        };
        match self.mode {
            // A NaN is unequal to every number.
            UNEQUAL => trees.branch(self.feature, test, false, [passed, failed]),
            _ => trees.branch(self.feature, test, self.nan_passes, [failed, passed]),
        }
    }
}

/// Builds what the roots lead to, each of the `count` listed nodes once and without recursion.
fn grow<'a>(
    trees: &mut Trees,
    count: usize,
    roots: &[Child],
    branch: impl Fn(usize) -> Result<Branch<'a>>,
) -> Result<Vec<Subtree>> {
    let (mut grown, mut is_begun) = (vec![None; count], vec![false; count]);
    let (mut path, mut finished) = (Vec::new(), Vec::new());
    for &root in roots {
        let mut next = root;
        loop {
            let mut subtree = match next {
                Child::Grown(subtree) => subtree,
                Child::Listed(at) => match grown[at] {
                    Some(subtree) => subtree,
                    None => {
                        ensure!(!is_begun[at], "entry {at} of its nodes leads back to itself");
                        let branch = branch(at)?;
                        (is_begun[at], next) = (true, branch.sides[0]);
                        path.push((at, branch, None));
                        continue;
                    }
                },
            };
            while let Some((at, branch, Some(first))) = path.pop_if(|it| it.2.is_some()) {
                subtree = branch.grow(trees, [first, subtree]);
                grown[at] = Some(subtree);
            }
            let Some((_, branch, first)) = path.last_mut() else { break finished.push(subtree) };
            (*first, next) = (Some(subtree), branch.sides[1]);
        }
    }
    Ok(finished)
}

/// The lists that both kinds of node have, with an entry for each listed node.
struct Lists<'a> {
    features: &'a [i64],
    sides: [&'a [i64]; 2],
    nan_passes: &'a [i64],
}

impl<'a> Lists<'a> {
    fn of(node: &Node<'a>) -> Result<Self> {
        // Rates only advise on speed.
        ["nodes_hitrates", "nodes_hitrates_as_tensor"].iter().for_each(|name| node.ignore(name));
        let features = ints(node, "nodes_featureids")?;
        let list = |name| listed(node, name, features.len());
        let nan_passes = match ints(node, "nodes_missing_value_tracks_true")? {
            [] => &[],
            _ => list("nodes_missing_value_tracks_true")?,
        };
        Ok(Self {
            features,
            sides: [list("nodes_falsenodeids")?, list("nodes_truenodeids")?],
            nan_passes,
        })
    }

    fn branch<'v>(
        &self,
        at: usize,
        shape: Shape,
        (mode, values): (usize, &'v [f64]),
        side: impl Fn(usize, i64) -> Result<Child>,
    ) -> Result<Branch<'v>> {
        let (feature, count) = (self.features[at], shape.features);
        ensure!(
            (0..count as i64).contains(&feature),
            "a tree tests feature {feature}, but a row has {count} features"
        );
        let sides = [side(0, self.sides[0][at])?, side(1, self.sides[1][at])?];
        let nan_passes = self.nan_passes.get(at).is_some_and(|&flag| flag != 0);
        Ok(Branch { mode, feature: feature as usize, values, nan_passes, sides })
    }
}

fn listed<'a>(node: &Node<'a>, name: &str, length: usize) -> Result<&'a [i64]> {
    let list = ints(node, name)?;
    has_length(name, list.len(), length).map(|()| list)
}

/// The trees of a classifier or a regressor, whose nodes and leaves go by a tree and a number. The
/// leaves' attributes start with `prefix`, and name `count` targets, of which the forest has those
/// from `first` on.
pub(super) fn by_numbers(
    node: &Node,
    shape: Shape,
    prefix: &str,
    (first, count): (usize, usize),
) -> Result<Arc<Forest>> {
    let (lists, thresholds) = (Lists::of(node)?, Numbers::of(node, "nodes_values")?);
    let length = lists.features.len();
    let (owners, numbers) =
        (listed(node, "nodes_treeids", length)?, listed(node, "nodes_nodeids", length)?);
    let modes: &[Bytes] = node.get("nodes_modes", &[][..])?;
    let name = |part: &str| format!("{prefix}_{part}");
    let (targets, weights) = (ints(node, &name("ids"))?, Numbers::of(node, &name("weights"))?);
    let leaf_owners = listed(node, &name("treeids"), targets.len())?;
    let leaf_numbers = listed(node, &name("nodeids"), targets.len())?;
    shape.plant(node, |trees| {
        let (thresholds, weights) = (thresholds.all(), weights.all());
        has_length("nodes_modes", modes.len(), length)?;
        has_length("nodes_values", thresholds.len(), length)?;
        has_length(&name("weights"), weights.len(), targets.len())?;
        let places = Places::of(owners, numbers)?;
        let (mut values, ids) = (vec![Vec::new(); length], name("ids"));
        for (entry, (&target, weight)) in targets.iter().zip(weights).enumerate() {
            let at = places.find(leaf_owners[entry], leaf_numbers[entry])?;
            values[at].push((position(&ids, target, count)? - first, weight));
        }
        let child = |at: usize| match &modes[at][..] {
            b"LEAF" => Child::Grown(trees.leaf(&values[at])),
            _ => Child::Listed(at),
        };
        let children = Vec::from_iter((0..length).map(child));
        let roots = Vec::from_iter(places.roots.iter().map(|&at| children[at]));
        grow(trees, length, &roots, |at| {
            let Some(mode) = MODES[..MEMBER].iter().position(|it| it.as_bytes() == modes[at])
            else {
                bail!("there is no mode {}", quoted(&String::from_utf8_lossy(&modes[at])));
            };
            let side = |_, number| Ok(children[places.find(owners[at], number)?]);
            lists.branch(at, shape, (mode, &thresholds[at..=at]), side)
        })
    })
}

/// Where each node is listed.
struct Places<'a> {
    numbers: &'a [i64],
    /// The places in the order of their trees and numbers.
    sorted: Vec<usize>,
    /// Each tree's stretch of those.
    stretches: HashMap<i64, [usize; 2]>,
    /// The first node that is listed for each tree.
    roots: Vec<usize>,
}

impl<'a> Places<'a> {
    fn of(owners: &[i64], numbers: &'a [i64]) -> Result<Self> {
        let mut sorted = Vec::from_iter(0..owners.len());
        sorted.sort_by_key(|&at| (owners[at], numbers[at]));
        let (mut stretches, mut roots, mut start) = (HashMap::new(), Vec::new(), 0);
        for tree in sorted.chunk_by(|&a, &b| owners[a] == owners[b]) {
            let owner = owners[tree[0]];
            if let Some(pair) = tree.windows(2).find(|pair| numbers[pair[0]] == numbers[pair[1]]) {
                bail!("tree {owner} has node {} twice", numbers[pair[0]]);
            }
            stretches.insert(owner, [start, start + tree.len()]);
            roots.extend(tree.iter().min());
            start += tree.len();
        }
        roots.sort_unstable();
        Ok(Self { numbers, sorted, stretches, roots })
    }

    fn find(&self, owner: i64, number: i64) -> Result<usize> {
        let [start, end] = self.stretches.get(&owner).copied().unwrap_or_default();
        let tree = &self.sorted[start..end];
        // Most exporters number a tree's nodes from 0, with no gaps.
        let guess = tree.get(number as usize).filter(|&&at| self.numbers[at] == number);
        match guess.ok_or(()).or_else(|()| {
            tree.binary_search_by_key(&number, |&at| self.numbers[at]).map(|at| &tree[at])
        }) {
            Ok(&at) => Ok(at),
            Err(_) => bail!("tree {owner} has no node {number}"),
        }
    }
}

/// The trees of a `TreeEnsemble`, whose nodes and leaves go by their positions in two lists.
pub(super) fn by_positions(node: &Node, shape: Shape) -> Result<Arc<Forest>> {
    let lists = Lists::of(node)?;
    let length = lists.features.len();
    let are_leaves =
        [listed(node, "nodes_falseleafs", length)?, listed(node, "nodes_trueleafs", length)?];
    let (targets, roots) = (ints(node, "leaf_targetids")?, ints(node, "tree_roots")?);
    let stored = |name| node.tensor(name).map(|tensor| Numbers(&[], tensor));
    let (modes, thresholds) = (stored("nodes_modes")?, stored("nodes_splits")?);
    let (weights, members) = (stored("leaf_weights")?, stored("membership_values")?);
    shape.plant(node, |trees| {
        let [modes, thresholds, weights, members] =
            [modes, thresholds, weights, members].map(|it| it.all());
        has_length("nodes_modes", modes.len(), length)?;
        has_length("nodes_splits", thresholds.len(), length)?;
        has_length("leaf_weights", weights.len(), targets.len())?;
        let mut leaves = Vec::new();
        for (&target, weight) in targets.iter().zip(weights) {
            leaves
                .push(trees.leaf(&[(position("leaf_targetids", target, shape.targets)?, weight)]));
        }
        // A NaN ends each set.
        let (mut sets, mut tests) = (members.split_inclusive(|x| x.is_nan()), Vec::new());
        for (at, &mode) in modes.iter().enumerate() {
            tests.push(
                match (position("nodes_modes", mode as i64, MODES.len())?, &thresholds[at..=at]) {
                    (MEMBER, _) => match sets.next() {
                        Some(set) => (MEMBER, set),
                        None => bail!("the attribute `membership_values` has no set for node {at}"),
                    },
                    test => test,
                },
            );
        }
        let root = |&at: &i64| position("tree_roots", at, length).map(Child::Listed);
        let roots = roots.iter().map(root).collect::<Result<Vec<_>>>()?;
        grow(trees, length, &roots, |at| {
            lists.branch(at, shape, tests[at], |side, entry| {
                let name = ["nodes_falsenodeids", "nodes_truenodeids"][side];
                match are_leaves[side][at] {
                    0 => position(name, entry, length).map(Child::Listed),
                    _ => position(name, entry, leaves.len()).map(|at| Child::Grown(leaves[at])),
                }
            })
        })
    })
}
