//! For each kind of task: its candidate kernels, their costs, and the members that each needs.

pub(super) mod attention;
pub(super) mod excite;
pub(super) mod flash;
mod forest;
pub(super) mod hopper;
pub(super) mod mma;
mod moves;
pub(super) mod panels;
mod portable;
mod product;
mod rows;
mod sort;
mod staging;
mod suppress;
pub(super) mod thin;
pub(super) mod thin_attention;
mod window;

pub(super) use product::right_factor;
pub(super) use sort::SortPass;
pub(super) use window::{Unfolding, is_depthwise};

use super::instance::{Instance, Kernel};
use crate::Result;
use crate::ir::WindowAxis;
use crate::schedule::Kind;

/// Chooses the kernel for a task, and gives `instance` the members that it reads.
pub(super) fn instantiate(instance: &mut Instance<'_>) -> Result<Kernel> {
    let (task, fitting) = (instance.task, instance.fitting);
    if let Some(unfolding) = &fitting.unfolding {
        return window::unfold(instance, unfolding);
    }
    if let Some(unpacking) = &fitting.unpacking {
        return panels::unpack(instance, unpacking);
    }
    if let Some(squeeze) = &fitting.squeezes {
        return squeeze.instantiate(instance);
    }
    if let Some(excitation) = &fitting.excites {
        return excitation.instantiate(instance);
    }
    match &task.kind {
        Kind::Map => moves::map(instance),
        Kind::Check { .. } => moves::check(instance),
        Kind::Gather => moves::gather(instance),
        Kind::Scatter(combine) => moves::scatter(instance, *combine),
        Kind::Write => moves::write(instance),
        Kind::Forest(trees) => forest::forest(instance, trees),
        Kind::Sort { descending } => {
            fitting.sorts.expect("each sort was divided").instantiate(instance, *descending)
        }
        Kind::Suppress => suppress::suppress(instance),
        Kind::Conv { window, groups } if window::is_depthwise(task, *groups) => {
            window::slide(instance, window, None)
        }
        Kind::Conv { .. } if fitting.stem => hopper::stem::instantiate(instance),
        Kind::Pool { kind, window } => window::slide(instance, window, Some(*kind)),
        Kind::MatMul | Kind::Conv { .. } => product::product(instance),
        Kind::Reduce(op) => rows::reduce(instance, *op),
        Kind::Softmax { log } => rows::softmax(instance, *log),
        Kind::Norm { kind, epsilon } => rows::norm(instance, *kind, *epsilon),
        Kind::Scan(op) => rows::scan(instance, *op),
        Kind::Attention(scoring) => attention::attention(instance, *scoring),
        Kind::CodeSoftmax(_) => unreachable!("a pass spells it out"),
        Kind::Blend { .. } => unreachable!("a GPU keeps the terms"),
        Kind::Recurrence(_) => unreachable!("a GPU keeps the loop"),
        Kind::Control(_) | Kind::Custom { .. } => unreachable!("the caller takes these steps"),
    }
}

/// Sizes as they stand in an id: `56x56x64`.
fn crossed(sizes: impl IntoIterator<Item = usize>) -> String {
    sizes.into_iter().map(|size| size.to_string()).collect::<Vec<_>>().join("x")
}

/// An input `[n, d, h, w, c]` and its window as they stand in an id: `1x56x56x64 k3x3 s1x1 p2x2`.
fn window_id(input: &[usize], window: &[WindowAxis; 3]) -> String {
    type Part = fn(&WindowAxis) -> usize;
    let flat = usize::from(input[1] == 1 && window[0] == WindowAxis::new(1));
    let mut id = crossed([&input[..1], &input[1 + flat..]].concat());
    let parts: [(char, usize, Part); 4] = [
        ('k', 0, |axis| axis.size),
        ('s', 1, |axis| axis.stride),
        ('d', 1, |axis| axis.dilation),
        ('p', 0, |axis| axis.before + axis.after),
    ];
    for (letter, usual, part) in parts {
        if window.iter().any(|axis| part(axis) != usual) {
            id += &format!(" {letter}{}", crossed(window[flat..].iter().map(part)));
        }
    }
    id
}

/// The powers of two up to `limit`, the greatest first.
fn powers_to(limit: usize) -> impl Iterator<Item = usize> + Clone {
    (0..=limit.ilog2()).rev().map(|bit| 1 << bit)
}

/// A constant of type `f32`, exactly.
fn float(value: f32) -> String {
    match value {
        _ if value.is_nan() => "0.f / 0.f".to_owned(),
        _ if value.is_infinite() => format!("{}e39", value.signum()),
        _ => format!("{value:e}f"),
    }
}
