//! The optimiser: passes that each rebuild a graph into a cheaper one with the same results.

mod attention;
mod demand;
#[cfg(feature = "run")]
mod detach;
mod functions;
mod group_norm;
mod layout;
mod order;
mod rebuild;
mod siblings;
mod simplify;
mod weights;

use std::sync::Arc;

pub(crate) use rebuild::{Rebuild, rebuild};

use crate::Result;
use crate::ir::{Graph, Loop, Op, Value};

impl Graph {
    /// The graph as the compiler runs it: simplified, with whole operations recognised, transposes
    /// cancelled and scales folded into weights.
    pub fn optimised(&self) -> Result<Self> {
        optimise(self)
    }
}

pub(crate) fn optimise(graph: &Graph) -> Result<Graph> {
    let graph = rebuild(graph, sub_graphs)?;
    let graph = simplify::simplify(&graph)?;
    let graph = rebuild(&graph, functions::recognise)?;
    let graph = rebuild(&graph, attention::recognise)?;
    let graph = rebuild(&graph, layout::sink_views)?;
    let graph = simplify::simplify(&graph)?;
    let graph = weights::absorb_constants(&graph)?;
    let graph = demand::skip_unused_rows(&graph)?;
    siblings::join_projections(&graph)
}

fn sub_graphs(pass: &mut Rebuild<'_>, value: Value) -> Result<Option<Value>> {
    let op = match &pass.old.node(value).op {
        Op::If(branches) => Op::If(Arc::new([optimise(&branches[0])?, optimise(&branches[1])?])),
        Op::Loop(repeat) => {
            let Loop { ref body, carried, capacity } = **repeat;
            Op::Loop(Arc::new(Loop { body: optimise(body)?, carried, capacity }))
        }
        _ => return Ok(None),
    };
    let inputs = pass.inputs(value);
    pass.new.push(op, &inputs).map(Some)
}
