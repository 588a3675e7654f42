//! `If`: the chosen branch if the condition is known, and otherwise a step with both.

use super::subgraph::{Subgraph, tensors};
use crate::Result;
use crate::error::ensure;
use crate::import::bounded::{Bounded, Padder};
use crate::import::onnx::lowering::{Nested, Site};
use crate::import::onnx::node::{Item, Node};
use crate::import::onnx::proto::GraphProto;
use crate::ir::{Graph, Value};

pub(super) fn lower<'a>(
    nested: &mut Nested<'_, 'a>,
    site: &mut Site,
    node: &Node<'a>,
) -> Result<Vec<Item>> {
    let condition = site.graph.reshape(node.input(0)?, &[])?;
    let bodies: [&GraphProto; 2] = [node.require("then_branch")?, node.require("else_branch")?];
    ensure!(
        bodies[0].output.len() == bodies[1].output.len(),
        "its branches differ in their number of outputs"
    );
    if let Some(known) = site.graph.constant_of(condition) {
        let taken = bodies[usize::from(known.to_i64s()[0] == 0)];
        return Ok(nested.inline(site, taken, Vec::new())?.unwrap_or_default());
    }
    if nested.captures.iter().any(|(_, item)| matches!(item, Item::Bounded(_))) {
        return both(nested, site, node, (condition, bodies));
    }
    let mut branches = [Subgraph::default(), Subgraph::default()];
    let mut results = Vec::new();
    for (branch, body) in branches.iter_mut().zip(bodies) {
        let captures = branch.capture_all(site.graph, &nested.captures)?;
        results.extend(nested.run(&mut branch.site(), body, captures, Vec::new())?);
        branch.pass_needs(site);
    }
    let [then, otherwise] = match &results[..] {
        [then, otherwise] => [tensors(then), tensors(otherwise)],
        // A branch may only make sense for the inputs that choose it.
        [_] if branches.iter().all(|branch| branch.needed().next().is_none()) => {
            return Err(node.needing(condition, "one branch cannot be compiled, so the condition"));
        }
        _ => return Ok(Vec::new()),
    };
    let Some((then, otherwise)) = then.zip(otherwise) else {
        return Err(
            node.needing(condition, "a branch gives more than plain tensors, so the condition")
        );
    };
    let types = [describe(&branches[0].graph, &then), describe(&branches[1].graph, &otherwise)];
    if let [first, second] = &types
        && first != second
    {
        let what = format!("one branch gives {first} and the other {second}, so the condition");
        return Err(node.needing(condition, &what));
    }
    let [first, second] = branches;
    let ((then, captures), (otherwise, _)) = (first.finish(&then), second.finish(&otherwise));
    let values = site.graph.branch(condition, &captures, then, otherwise)?;
    Ok(values.into_iter().map(Item::Tensor).collect())
}

/// Runs both branches, and chooses each result and its sizes afterwards.
fn both<'a>(
    nested: &mut Nested<'_, 'a>,
    site: &mut Site,
    node: &Node<'a>,
    (condition, bodies): (Value, [&'a GraphProto; 2]),
) -> Result<Vec<Item>> {
    let then = nested.inline(site, bodies[0], Vec::new())?.unwrap_or_default();
    let otherwise = nested.inline(site, bodies[1], Vec::new())?.unwrap_or_default();
    let mut padder = Padder { g: site.graph, sizes: site.sizes };
    let choose = |pair: (Item, Item)| {
        let [a, b] = <[Item; 2]>::from(pair).map(|item| match item {
            Item::Bounded(x) => Ok(x),
            item => node.plain(&item, || "a result".into()).map(|it| Bounded::whole(padder.g, it)),
        });
        padder.select(condition, a?, b?).map(Item::from)
    };
    then.into_iter().zip(otherwise).map(choose).collect()
}

fn describe(graph: &Graph, values: &[Value]) -> String {
    values.iter().map(|&value| graph.ty(value).to_string()).collect::<Vec<_>>().join(", ")
}
