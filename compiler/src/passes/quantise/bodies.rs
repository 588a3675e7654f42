//! Quantises the layers inside branches and loops. No range is known there, so rows are rounded as
//! they come.

use std::sync::Arc;

use super::insert::{chosen_layers, lower_precision};
use super::weights::quantise;
use crate::graph::rebuild;
use crate::ir::{Cell, DType, Graph, Node};
use crate::options::precision::is_kept;
use crate::{Options, Precision, Result, Target};

/// The precision that those layers take, if any.
pub(super) fn precision(options: &Options) -> Option<Precision> {
    match (options.precision, &options.target) {
        (Precision::I8, Target::Cpu(_)) => Some(Precision::I8Dynamic),
        (Precision::I8 | Precision::Fp8, _) => None,
        (other, _) => Some(other),
    }
}

/// Whether there are any that the precision applies to.
pub(super) fn have_layers(graph: &Graph, options: &Options) -> bool {
    graph.values().any(|value| has_layers(graph.node(value), options))
}

fn has_layers(node: &Node, options: &Options) -> bool {
    let within = |body| !chosen_layers(body, options).is_empty() || have_layers(body, options);
    !is_kept(&node.config) && node.op.bodies().iter().any(within)
}

/// `options` has the precision of the bodies.
pub(super) fn lower(graph: &Graph, options: &Options) -> Result<Graph> {
    if !have_layers(graph, options) {
        return Ok(graph.clone());
    }
    rebuild(graph, |pass, value| match has_layers(pass.old.node(value), options) {
        true => pass.with_bodies(value, |body| lower_body(body, options)),
        false => Ok(None),
    })
}

fn lower_body(body: &Graph, options: &Options) -> Result<Graph> {
    let mut lowered = lower_precision(body, body.clone(), options, &mut Vec::new())?;
    // A cell's kernel has the same codes, and no form for 4 bits or for rows that stay floats.
    let cell = body.cell.as_deref().filter(|_| options.precision == Precision::I8Dynamic);
    lowered.cell = cell.and_then(|cell| {
        let weights = quantise(&cell.weights, 0, DType::I8, None)?;
        Some(Arc::new(Cell { weights, ..cell.clone() }))
    });
    Ok(lowered)
}
