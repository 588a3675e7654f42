//! The functions that a model defines for itself.

use std::collections::{HashMap, HashSet};

use super::proto::{AttributeProto, FunctionProto, NodeProto, plain_domain};
use super::unread::is_annotation;
use crate::Result;
use crate::error::ensure;
use crate::import::ports::quoted;
use crate::limits::{MAX_NESTING, MAX_NODES};

/// A domain, a name and an overload.
type Key<'a> = (&'a str, &'a str, &'a str);

pub(super) struct Functions<'a>(HashMap<Key<'a>, &'a FunctionProto>);

impl<'a> Functions<'a> {
    pub fn new(functions: &'a [FunctionProto]) -> Self {
        let key = |f: &'a FunctionProto| (plain_domain(&f.domain), &*f.name, &*f.overload);
        Self(functions.iter().map(|function| (key(function), function)).collect())
    }

    /// The function that a node calls, if it calls one.
    pub fn called_by(&self, node: &'a NodeProto) -> Option<&'a FunctionProto> {
        self.0.get(&key(node)).copied()
    }

    /// Refuses calls that would expand past the limits, without expanding them.
    pub fn check_expansion(&self, nodes: &'a [NodeProto]) -> Result<()> {
        self.expanded(nodes, 0, &mut HashMap::new()).map(drop)
    }

    fn expanded(
        &self,
        nodes: &'a [NodeProto],
        depth: usize,
        sizes: &mut HashMap<Key<'a>, usize>,
    ) -> Result<usize> {
        let mut total = nodes.len();
        for node in nodes {
            for graph in node.graphs() {
                total += self.expanded(&graph.node, depth + 1, sizes)?;
            }
            if let Some(function) = self.called_by(node) {
                ensure!(
                    depth < MAX_NESTING,
                    "the function {} calls itself, or is nested deeper than the limit of {MAX_NESTING}",
                    quoted(&function.name)
                );
                if !sizes.contains_key(&key(node)) {
                    let size = self.expanded(&function.node, depth + 1, sizes)?;
                    sizes.insert(key(node), size);
                }
                total += sizes[&key(node)];
            }
            ensure!(total <= MAX_NODES, "its functions expand past the limit of {MAX_NODES} nodes");
        }
        Ok(total)
    }
}

fn key(node: &NodeProto) -> Key<'_> {
    (plain_domain(&node.domain), &node.op_type, &node.overload)
}

/// The attributes that a call gives, and then the function's defaults.
pub(super) fn bound_attributes<'a>(
    function: &'a FunctionProto,
    given: &[(&'a str, &'a AttributeProto)],
) -> Result<Vec<(&'a str, &'a AttributeProto)>> {
    let defaults = function.attribute_proto.iter().map(|a| (a.name.as_str(), a));
    let declared = defaults.clone().map(|(name, _)| name);
    let declared: HashSet<_> = declared.chain(function.attribute.iter().map(|a| &**a)).collect();
    let mut seen = HashSet::new();
    for &(name, _) in given {
        let is_known =
            declared.contains(name) || is_annotation(name) || refers_to(&function.node, name);
        ensure!(is_known, "the function has no attribute {}", quoted(name));
        ensure!(seen.insert(name), "the attribute {} is given twice", quoted(name));
    }
    Ok(given.iter().copied().chain(defaults).collect())
}

/// Whether one of a function's `nodes` takes an attribute from the call's of this name.
fn refers_to(nodes: &[NodeProto], name: &str) -> bool {
    nodes.iter().any(|node| {
        node.attribute.iter().any(|attribute| attribute.ref_attr_name == name)
            || node.graphs().any(|graph| refers_to(&graph.node, name))
    })
}
