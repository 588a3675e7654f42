//! The optimiser: passes that each rebuild a graph into a cheaper one with the same results.

mod attention;
mod bounds;
mod concats;
mod demand;
mod functions;
mod group_norm;
mod layout;
mod one_hot;
mod order;
pub(crate) mod quantise;
mod regroup;
mod shuffles;
mod siblings;
mod simplify;
mod strides;
mod weights;

pub(crate) use bounds::drop_needless_checks;
pub(crate) use shuffles::gather_shuffles;
pub(crate) use strides::split_strides;

use crate::Result;
use crate::graph::{Rebuild, rebuild};
use crate::ir::Graph;

impl Graph {
    /// The graph as the compiler runs it: simplified, with whole operations recognised, transposes
    /// cancelled and scales folded into weights.
    pub fn optimised(&self) -> Result<Self> {
        optimise(self)
    }
}

pub(crate) fn optimise(graph: &Graph) -> Result<Graph> {
    optimise_body(&*drop_needless_checks(graph)?)
}

fn optimise_body(graph: &Graph) -> Result<Graph> {
    let graph = rebuild(graph, |pass, value| pass.with_bodies(value, optimise_body))?;
    let graph = simplify::simplify(&graph)?;
    let graph = rebuild(&graph, functions::recognise)?;
    let graph = rebuild(&graph, attention::recognise)?;
    let graph = regroup::merge_chains(&graph, false)?;
    let graph = rebuild(&graph, layout::sink_views)?;
    let graph = regroup::merge_chains(&graph, true)?;
    let graph = simplify::simplify(&graph)?;
    let graph = rebuild(&graph, one_hot::look_up)?;
    let graph = weights::absorb_constants(&graph)?;
    let graph = concats::reuse_parts(&graph)?;
    // Otherwise an entry that keeps one row would leave apart the weights that another joins.
    let is_shared = graph.has_node(&|node| node.config.shares_weights);
    let graph = if is_shared { siblings::join_projections(&graph)? } else { graph };
    let graph = demand::skip_unused_rows(&graph)?;
    siblings::join_projections(&graph)
}
