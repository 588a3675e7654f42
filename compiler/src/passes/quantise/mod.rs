//! Eight-bit models: the passes that turn a graph into quantised products.
//!
//! A calibrated model first gains the quantise and dequantise pairs that a quantised file comes
//! with, so that one pass then serves both.

mod blocks;
mod bodies;
mod codes;
mod convolutions;
mod fixed;
mod insert;
mod products;
pub(crate) mod sites;
pub(crate) mod weights;

use crate::graph::{skip_absent_taps, tied};
use crate::ir::{DType, Graph};
use crate::{Error, Options, Precision, Result, Target, passes};

/// Optimises a graph, lowers it to the chosen precision and finds its quantised products.
pub(crate) fn prepare(
    source: &Graph,
    options: &Options,
    warnings: &mut Vec<String>,
) -> Result<Graph> {
    // Ranges belong to the tensors of the optimised graph.
    let calibrated = matches!(options.precision, Precision::I8 | Precision::Fp8);
    let optimise = options.optimise || calibrated;
    let marked = &tied::mark(std::slice::from_ref(source))?[0];
    let graph = match optimise {
        true => passes::optimise(marked)?,
        // Whether `run` can fail is part of a model's type, so no option changes it.
        false => passes::drop_needless_checks(marked)?.into_owned(),
    };
    // Four-bit weights are rounded in blocks, which a later split would cut.
    let split = |graph: Graph| Ok::<_, Error>(skip_absent_taps(&graph)?.unwrap_or(graph));
    let in_blocks = matches!(options.precision, Precision::I4Weights | Precision::I4Dynamic);
    let graph = if in_blocks { split(graph)? } else { graph };
    let graph = if options.keep.is_empty() { graph } else { blocks::keep_rows(&graph)? };
    let graph = insert::lower_precision(source, graph, options, warnings)?;
    let spells = matches!(options.target, Target::Gpu(_))
        && graph.has_node(&|node| fixed::is_fixed_point(&node.op, node.ty.dtype));
    let graph = if spells { fixed::spell_out(&graph)? } else { graph };
    split(if optimise { codes::use_codes(graph, &options.target)? } else { graph })
}

/// The type in which a target's kernels take 8-bit integer activations.
pub(crate) fn activation_type(target: &Target) -> DType {
    match target {
        Target::Cpu(isa) => isa.codes.code,
        Target::Gpu(_) => DType::I8,
    }
}
