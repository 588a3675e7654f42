//! The stages of a compilation.

use hardwire_program::{ALIGN, MAX_DIMENSIONS, Step};

use crate::back::draft::{Draft, Selection};
use crate::back::micro::{self, MachineCode};
use crate::back::{budget, choose, cpu, gpu};
use crate::error::{ensure, refusal};
use crate::graph::entries::{Entry, VARYING_STATE};
use crate::graph::sizes::Interface;
use crate::graph::tied;
use crate::ir::{Graph, State};
use crate::limits::MAX_THREADS;
use crate::options::precision;
use crate::passes::{gather_shuffles, quantise, split_strides};
use crate::plan::{assemble, self_test};
use crate::schedule::lower;
use crate::{Compiled, Options, Plan, Precision, Result, Target};

/// Compiles a graph into a plan and its packed weights.
pub fn compile(graph: &Graph, options: &Options) -> Result<Compiled> {
    compile_all(std::slice::from_ref(graph), options)
}

/// Compiles one model at several sizes, with a plan for each graph and their weights shared.
pub fn compile_all(graphs: &[Graph], options: &Options) -> Result<Compiled> {
    compile_sized(graphs, &[Entry::only(graphs.len(), Interface::default())], options)
}

/// [`compile_all`] for a program that takes the sizes between those of its graphs too, and whose
/// entries divide the graphs. Several must have been through [`crate::entries::share`].
pub fn compile_sized(graphs: &[Graph], entries: &[Entry], options: &Options) -> Result<Compiled> {
    compile_after(None, graphs, entries, options)
}

/// [`compile_sized`] for one more target of a binary. Its weights start with those of the `earlier`
/// build, and go on with what that lacks. A microcontroller's stand alone.
pub fn compile_after(
    earlier: Option<&Compiled>,
    graphs: &[Graph],
    entries: &[Entry],
    options: &Options,
) -> Result<Compiled> {
    let Some(core) = options.target.core() else {
        return within_budgets(compile_with(graphs, entries, options, None, earlier)?, options);
    };
    ensure!(options.threads == 1, "{} has one thread, not {}", options.target, options.threads);
    let for_core = |compact| {
        compile_with(
            graphs,
            entries,
            options,
            Some(MachineCode::new(core.instructions, compact)),
            None,
        )
    };
    let mut compiled = for_core(false)?;
    if options.max_flash.is_some_and(|most| compiled.flash_bytes() > most.0) {
        compiled = for_core(true)?;
    }
    if compiled.machine_code().is_some() {
        compiled.twin = Some(Box::new(compile_with(graphs, entries, options, None, None)?));
    }
    within_budgets(compiled, options)
}

fn within_budgets(compiled: Compiled, options: &Options) -> Result<Compiled> {
    let sizes = budget::Sizes {
        weights: compiled.weights.len() - compiled.index.foreign_bytes(),
        flash: compiled.flash_bytes(),
        stack: compiled.stack_bytes().unwrap_or(0),
    };
    budget::check(sizes, &compiled.plans, options).map(|()| compiled)
}

/// A microcontroller's model gets no machine code unless it is given somewhere to put it.
fn compile_with(
    graphs: &[Graph],
    entries: &[Entry],
    options: &Options,
    machine: Option<MachineCode>,
    earlier: Option<&Compiled>,
) -> Result<Compiled> {
    /// What wide loads and bulk copies on a GPU ask for.
    const GPU_ALIGN: usize = 256;

    let threads = options.threads;
    ensure!(
        (1..=MAX_THREADS).contains(&threads),
        "threads must be 1 to {MAX_THREADS}, not {threads}"
    );
    let open: usize = entries.iter().map(|entry| entry.interface.dimensions.len()).sum();
    ensure!(
        open <= MAX_DIMENSIONS,
        "the entries have over {MAX_DIMENSIONS} open dimensions in all"
    );
    if entries.len() > 1 && options.ranges.is_some() {
        let help = "use `i8_weights` or `i4_weights`, or files that are already quantised";
        return Err(refusal("calibrated ranges serve only a model of one entry", help));
    }
    let align = if machine.is_some() { align_of::<i64>() } else { ALIGN };
    let mut draft = Draft::new(options.target.gpu().map_or(align, |_| GPU_ALIGN));
    draft.code.machine = machine;
    if let Some(earlier) = earlier {
        draft.weights.follow(&earlier.weights, &earlier.index);
    }
    let mut warnings = Vec::from_iter(options.tuning.mismatch(options));
    let graphs = &tied::mark(graphs)?[..];
    let (mut plans, mut steps) = (Vec::new(), Vec::new());
    // Optimised graphs may hold copies of weights, so they meet only to agree on the type of a cache.
    let has_states = graphs.iter().any(|graph| !graph.states().is_empty());
    let together = lower::cache_type(options).filter(|_| has_states).map_or(1, |_| graphs.len());
    for group in graphs.chunks(together) {
        let prepared = group.iter().map(|graph| prepare(graph, options, &mut warnings));
        for graph in lower::narrow_caches(prepared.collect::<Result<_>>()?, options)? {
            let (plan, own) = plan(&graph, options, &mut draft, &mut warnings)?;
            plans.push(plan);
            steps.push(own);
        }
    }
    ensure!(!plans.is_empty(), "there is no graph to compile");
    ensure!(plans.iter().all(|plan| plan.states == plans[0].states), "{VARYING_STATE}");
    choose::check_model_config(options, &plans)?;
    warnings.sort();
    warnings.dedup();
    let initial_state = initial_state(&graphs[0], &plans[0], &mut draft);
    let first = entries.iter().map(|it| (&graphs[it.graphs.start], &plans[it.graphs.start]));
    let self_test = self_test::prepare(first.filter(|_| options.self_test), options, &mut draft)?;
    let parts = assemble::Parts { plans: &plans, steps, entries, initial_state, self_test };
    let index = std::mem::take(&mut draft.weights.index);
    let (program, code) = parts.assemble(draft, options)?;
    for Entry { graphs, interface, .. } in entries {
        for Plan { inputs, .. } in &mut plans[graphs.clone()] {
            inputs.ports.truncate(inputs.ports.len() - interface.bounds());
        }
    }
    let (target, weights) = (options.target.clone(), program.weights());
    Ok(Compiled {
        target,
        weights,
        plans,
        warnings,
        program,
        code,
        index,
        bundles: None,
        twin: None,
    })
}

fn prepare(graph: &Graph, options: &Options, warnings: &mut Vec<String>) -> Result<Graph> {
    let graph = precision::mark_kept(graph, options)?;
    let graph = quantise::prepare(&graph, options, warnings)?;
    let may_tile = options.precision == Precision::F32 && options.config.get("algorithm").is_none();
    let graph = match options.target {
        _ if !options.optimise => graph,
        // A gather needs a table, and cannot work in place.
        Target::Cpu(isa) if isa.is_small || options.max_ram.or(options.max_flash).is_some() => {
            graph
        }
        // A matrix unit is faster than Winograd's tiles.
        Target::Cpu(isa) if may_tile && isa.float_matrix.is_none() => {
            split_strides(gather_shuffles(&graph, false)?)?
        }
        _ => gather_shuffles(&graph, options.target.gpu().is_some())?,
    };
    self_test::with_scores(graph, options)
}

fn plan(
    graph: &Graph,
    options: &Options,
    draft: &mut Draft,
    warnings: &mut Vec<String>,
) -> Result<(Plan, Vec<Step>)> {
    let (mut schedule, mut blocks) = lower::lower(graph, options)?;
    warnings.append(&mut schedule.warnings);
    let failures = schedule.failures.clone();
    let Selection { steps, placement } = match options.target {
        Target::Cpu(isa) if isa.core.is_some() => micro::select(schedule, isa, options, draft)?,
        Target::Cpu(isa) => cpu::select(budget::shrink(schedule, options)?, isa, options, draft)?,
        Target::Gpu(gpu) => gpu::select(schedule, gpu, options, draft)?,
    };
    let (steps, described) = steps.into_iter().unzip();
    blocks.place(&placement);
    let plan = Plan {
        inputs: blocks.inputs,
        outputs: self_test::without_scores(blocks.outputs, options),
        states: blocks.states,
        arena_bytes: placement.arena_bytes,
        peak_live_bytes: placement.peak_live_bytes,
        failures,
        steps: described,
        buffers: placement.buffers,
        edges: placement.edges,
    };
    Ok((plan, steps))
}

/// Stores the block of states as a reset leaves it, unless that is all zeros.
fn initial_state(graph: &Graph, Plan { states, .. }: &Plan, draft: &mut Draft) -> Option<usize> {
    let is_zero = |state: &State| state.initial.unbroadcast().to_bytes().iter().all(|&it| it == 0);
    if graph.states().iter().all(is_zero) {
        return None;
    }
    let mut block = vec![0; states.block.len()];
    for (state, port) in graph.states().iter().zip(&states.ports) {
        let bytes = state.initial.cast(port.ty.dtype).to_bytes();
        block[port.offset..][..port.ty.bytes()].copy_from_slice(&bytes);
    }
    Some(draft.weights.add_bytes(&block))
}
