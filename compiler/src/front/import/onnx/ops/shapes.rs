//! Operators that ask about a shape or change it.

use std::ops::Range;

use super::Operator::{self, One};
use super::{as_matrix, dims, signed};
use crate::error::{bail, ensure};
use crate::import::onnx::node::{Item, Node};
use crate::import::onnx::tensor::sizes;
use crate::ir::{DType, Graph, Tensor, TensorType, Value};
use crate::{Error, Result};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(One(match name {
        "Shape" => shape,
        "Size" => |g, node| Ok(g.scalar(DType::I64, g.ty(node.input(0)?).elements())),
        "Reshape" => reshape,
        "Flatten" => flatten,
        "Squeeze" => squeeze,
        "Unsqueeze" => unsqueeze,
        "Transpose" => |g, node| {
            let x = node.input(0)?;
            g.transpose(x, &node.get::<Vec<usize>>("perm", (0..g.rank(x)).rev().collect())?)
        },
        "Concat" => concat,
        "Expand" => expand,
        "Tile" => tile,
        "DepthToSpace" => depth_to_space,
        "SpaceToDepth" => space_to_depth,
        _ => return None,
    }))
}

/// The axes whose sizes a `Shape` gives.
pub(super) fn asked_axes(node: &Node, rank: usize) -> Result<Range<usize>> {
    let rank = rank as i64;
    let bound = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    let start = bound(node.get("start", 0)?);
    Ok(start..bound(node.get("end", rank)?).max(start))
}

fn shape(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, length) = match *node.item(0) {
        Item::Stacked { rows, length, .. } => (rows, Some(length)),
        _ => (node.input(0)?, None),
    };
    let axes = asked_axes(node, g.rank(x))?;
    let (start, chosen) = (axes.start, &g.shape(x)[axes]);
    let count = chosen.len();
    let shape = g.constant(Tensor::from_scalars(DType::I64, &[count], chosen.iter().copied()));
    match length.filter(|_| start == 0 && count > 0) {
        Some(length) => {
            let parts = [g.reshape(length, &[1])?, g.narrow(shape, 0, 1..count)?];
            g.concat(&parts, 0)
        }
        None => Ok(shape),
    }
}

fn reshape(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, mut shape) = (node.input(0)?, node.required_list(g, "shape", 1)?);
    sizes(&vec![0; shape.len()])?;
    if !node.get("allowzero", false)? {
        for (axis, size) in shape.iter_mut().enumerate().filter(|(_, size)| **size == 0) {
            *size = super::size_of(g, x, axis as isize)? as i64;
        }
    }
    g.reshape_inferring(x, &shape)
}

fn flatten(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, axis) = (node.input(0)?, node.get("axis", 1)?);
    as_matrix(g, x, if axis == g.rank(x) as isize { g.rank(x) } else { g.axis(x, axis)? })
}

fn squeeze(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    match node.list(g, "axes", 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => g.squeeze(x, &signed(&axes)),
        None => {
            let shape: Vec<usize> = g.shape(x).iter().copied().filter(|&size| size != 1).collect();
            g.reshape(x, &shape)
        }
    }
}

fn unsqueeze(g: &mut Graph, node: &Node) -> Result<Value> {
    let axes = node.required_list(g, "axes", 1)?;
    sizes(&vec![0; axes.len()])?;
    g.unsqueeze(node.input(0)?, &signed(&axes))
}

fn concat(g: &mut Graph, node: &Node) -> Result<Value> {
    let axis = if node.opset < 4 { node.get("axis", 1)? } else { node.require("axis")? };
    let mut parts = node.inputs_from(0)?;
    // Exporters give an empty cache any sizes along the other axes.
    if parts.iter().any(|&part| g.ty(part).elements() > 0) {
        parts.retain(|&part| g.ty(part).elements() > 0);
    }
    g.concat(&parts, axis)
}

fn expand(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let given = sizes(&node.ints(g, 1)?)?;
    let x = g.with_rank(x, given.len())?;
    let mut shape = g.shape(x).to_vec();
    for (size, &wanted) in shape.iter_mut().rev().zip(given.iter().rev()) {
        match (*size, wanted) {
            (1, _) => *size = wanted,
            _ if wanted == 1 || wanted == *size => {}
            _ => bail!("cannot broadcast {:?} with {given:?}", g.shape(x)),
        }
    }
    g.broadcast(x, &shape)
}

fn tile(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, repeats) = (node.input(0)?, sizes(&node.ints(g, 1)?)?);
    ensure!(repeats.len() == g.rank(x), "cannot repeat {:?} {repeats:?} times", g.shape(x));
    (0..).zip(repeats).try_fold(x, |x, (axis, times)| g.tile(x, axis, times))
}

fn block_size(node: &Node) -> Result<usize> {
    match node.require("blocksize")? {
        size @ 1..=0xffff => Ok(size),
        size => Err(Error::new(format!("the block size cannot be {size}"))),
    }
}

fn depth_to_space(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, block) = (node.input(0)?, block_size(node)?);
    let [batch, channels, height, width] = dims(g, x)?;
    let depth = channels / (block * block);
    let (split, order) = match node.choice("mode", &[("DCR", true), ("CRD", false)])? {
        true => ([batch, block, block, depth, height, width], [0, 3, 4, 1, 5, 2]),
        false => ([batch, depth, block, block, height, width], [0, 1, 4, 2, 5, 3]),
    };
    rearrange(g, x, &split, &order, &[batch, depth, height * block, width * block])
}

fn space_to_depth(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, block) = (node.input(0)?, block_size(node)?);
    let [batch, channels, height, width] = dims(g, x)?;
    let split = [batch, channels, height / block, block, width / block, block];
    TensorType::new(g.dtype(x), split).check()?;
    let shape = [batch, channels * block * block, height / block, width / block];
    let order = node.choice("mode", &[("DCR", [0, 3, 5, 1, 2, 4]), ("CRD", [0, 1, 3, 5, 2, 4])])?;
    rearrange(g, x, &split, &order, &shape)
}

/// A reshape, a transpose and another reshape.
pub(super) fn rearrange(
    g: &mut Graph,
    x: Value,
    split: &[usize],
    order: &[usize],
    joined: &[usize],
) -> Result<Value> {
    let x = g.reshape(x, split)?;
    let x = g.transpose(x, order)?;
    g.reshape(x, joined)
}
