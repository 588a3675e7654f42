//! Sequences and optionals, which exist only while the graph is built.

use super::Operator::{self, Items, One};
use super::size_of;
use super::slicing::split_into;
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::{Item, Node};
use crate::ir::{DType, Graph, Value};

/// The tensors in one sequence.
const MAX_LENGTH: usize = 1 << 14;

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(match name {
        "SequenceEmpty" => Items(|_, node| {
            // The tensors that are put in have their own type.
            node.ignore("dtype");
            sequence(Vec::new())
        }),
        "SequenceConstruct" => Items(|_, node| sequence(node.inputs_from(0)?)),
        "SequenceInsert" => Items(|g, node| {
            let mut all = node.sequence(0)?.to_vec();
            all.insert(position(g, node, 2, all.len() + 1)?, node.input(1)?);
            sequence(all)
        }),
        "SequenceErase" => Items(|g, node| {
            let mut all = node.sequence(0)?.to_vec();
            all.remove(position(g, node, 1, all.len())?);
            sequence(all)
        }),
        "SequenceAt" => One(element),
        "SequenceLength" => One(|g, node| Ok(g.scalar(DType::I64, node.sequence(0)?.len()))),
        "SplitToSequence" => Items(split),
        "ConcatFromSequence" => One(|g, node| match node.get("new_axis", false)? {
            true => g.stack(node.sequence(0)?, node.require("axis")?),
            false => g.concat(node.sequence(0)?, node.require("axis")?),
        }),
        "Optional" => Items(|_, node| {
            // An optional that holds nothing has no use for a type.
            node.ignore("type");
            Ok(vec![node.item(0).clone()])
        }),
        "OptionalHasElement" => {
            One(|g, node| Ok(g.scalar(DType::Bool, !matches!(node.item(0), Item::Absent))))
        }
        "OptionalGetElement" => Items(|_, node| match node.item(0) {
            Item::Absent => bail!("the optional is empty"),
            contents => Ok(vec![contents.clone()]),
        }),
        _ => return None,
    })
}

fn sequence(all: Vec<Value>) -> Result<Vec<Item>> {
    check_length(all.len())?;
    Ok(vec![Item::Sequence(all)])
}

fn check_length(length: usize) -> Result<()> {
    ensure!(
        length <= MAX_LENGTH,
        "a sequence of {length} tensors is over the limit of {MAX_LENGTH}"
    );
    Ok(())
}

/// One of `places` positions in the first operand, which is the last by default.
fn position(g: &Graph, node: &Node, index: usize, places: usize) -> Result<usize> {
    let length = node.sequence(0)?.len() as i64;
    let given = node.optional_scalar(g, index)?.map_or(places as i64 - 1, |at| at.to_i64());
    let at = if given < 0 { given + length } else { given };
    ensure!((0..places as i64).contains(&at), "a sequence of {length} has no position {given}");
    Ok(at as usize)
}

fn element(g: &mut Graph, node: &Node) -> Result<Value> {
    let (all, at) = (node.sequence(0)?, node.input(1)?);
    if g.constant_of(at).is_some() || all.windows(2).any(|pair| g.ty(pair[0]) != g.ty(pair[1])) {
        return Ok(all[position(g, node, 1, all.len())?]);
    }
    let (rows, at) = (g.stack(all, 0)?, g.reshape(at, &[])?);
    g.gather(rows, at, 0)
}

fn split(g: &mut Graph, node: &Node) -> Result<Vec<Item>> {
    let (x, axis, given) = (node.input(0)?, node.get("axis", 0)?, node.known(g, 1)?);
    let lengths = match &given {
        Some(lengths) if !lengths.shape().is_empty() => lengths.to_i64s(),
        _ => {
            let (size, each) =
                (size_of(g, x, axis)?, given.as_ref().map_or(Ok(1), |_| node.size(g, 1))?);
            ensure!(each > 0, "the parts cannot be empty");
            check_length(size.div_ceil(each))?;
            (0..size).step_by(each).map(|start| each.min(size - start) as i64).collect()
        }
    };
    check_length(lengths.len())?;
    let parts = split_into(g, x, axis, &lengths)?;
    if node.get("keepdims", true)? || given.is_some() {
        return sequence(parts);
    }
    sequence(parts.into_iter().map(|part| g.squeeze(part, &[axis])).collect::<Result<_>>()?)
}
