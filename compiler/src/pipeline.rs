//! The stages of a compilation.

use crate::error::ensure;
use crate::ir::Graph;
use crate::limits::MAX_THREADS;
use crate::plan::{Ports, Selection};
use crate::weights::Weights;
use crate::{
    Compiled, Options, Plan, Result, Target, budget, choose, cpu, gpu, lower, precision, quantise,
};

/// Compiles a graph into a plan and its packed weights.
pub fn compile(graph: &Graph, options: &Options) -> Result<Compiled> {
    compile_all(std::slice::from_ref(graph), options)
}

/// Compiles one model at several sizes, with a plan for each graph and their weights shared.
pub fn compile_all(graphs: &[Graph], options: &Options) -> Result<Compiled> {
    /// What wide loads and bulk copies on a GPU ask for.
    const GPU_ALIGN: usize = 256;

    let threads = options.threads;
    ensure!(
        (1..=MAX_THREADS).contains(&threads),
        "threads must be 1 to {MAX_THREADS}, not {threads}"
    );
    let mut weights = Weights::new(match options.target {
        Target::Cpu(_) => Compiled::ALIGN,
        Target::Gpu(_) => GPU_ALIGN,
    });
    let mut warnings = Vec::from_iter(options.tuning.mismatch(options));
    let plans = graphs.iter().map(|graph| plan(graph, options, &mut weights, &mut warnings));
    let plans = plans.collect::<Result<Vec<_>>>()?;
    ensure!(!plans.is_empty(), "there is no graph to compile");
    ensure!(
        plans.iter().all(|plan| plan.states == plans[0].states),
        "the shape of a state cannot depend on a dimension that has several sizes"
    );
    choose::check_model_config(options, &plans)?;
    warnings.sort();
    warnings.dedup();
    let prepare = || crate::self_test::prepare(&graphs[0], &plans[0], options, &mut weights);
    let self_test = options.self_test.then(prepare).transpose()?;
    let (target, weights) = (options.target.clone(), weights.into_bytes());
    let compiled = Compiled { target, weights, plans, warnings, self_test }.sealed();
    budget::check(&compiled, options).map(|()| compiled)
}

fn plan(
    graph: &Graph,
    options: &Options,
    weights: &mut Weights,
    warnings: &mut Vec<String>,
) -> Result<Plan> {
    let graph = precision::mark_kept(graph, options)?;
    let graph = quantise::prepare(&graph, options, warnings)?;
    let graph = crate::self_test::with_scores(graph, options)?;
    let (mut schedule, mut blocks) = lower::lower(&graph, options)?;
    warnings.append(&mut schedule.warnings);
    let failures = schedule.failures.clone();
    let schedule = budget::shrink(schedule, options)?;
    let Selection { steps, placement, code } = match options.target {
        Target::Cpu(_) => cpu::select(schedule, options, weights)?,
        Target::Gpu(_) => gpu::select(schedule, options, weights)?,
    };
    blocks.place(&placement);
    Ok(Plan {
        initial_state: initial_state(&graph, &blocks.states, weights),
        inputs: blocks.inputs,
        outputs: crate::self_test::without_scores(blocks.outputs, options),
        states: blocks.states,
        arena_bytes: placement.arena_bytes,
        peak_live_bytes: placement.peak_live_bytes,
        failures,
        steps,
        buffers: placement.buffers,
        edges: placement.edges,
        code,
        seal: 0,
    })
}

/// Stores the block of states as a reset leaves it, unless that is all zeros.
fn initial_state(graph: &Graph, states: &Ports, weights: &mut Weights) -> Option<usize> {
    let mut block = vec![0; states.block.len()];
    for (state, port) in graph.states().iter().zip(&states.ports) {
        block[port.offset..][..port.ty.bytes()].copy_from_slice(&state.initial.to_bytes());
    }
    block.iter().any(|&byte| byte != 0).then(|| weights.add_bytes(&block))
}
