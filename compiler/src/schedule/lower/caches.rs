//! Stores a GPU's caches in the 16 bits that its attention would round them to in any case.

use super::precision::half_type;
use crate::ir::{DType, Graph, Op, Output, Value};
use crate::{LayerKind, Options, Result};

/// The type that caches are stored in, if it is narrower than `f32`.
pub(crate) fn cache_type(options: &Options) -> Option<DType> {
    options.target.gpu().and(half_type(options))
}

/// Narrows each state that serves only as keys or values in all these graphs of one model.
pub(crate) fn narrow_caches(graphs: Vec<Graph>, options: &Options) -> Result<Vec<Graph>> {
    let count = graphs.first().map_or(0, |graph| graph.states().len());
    let alike = graphs.iter().all(|graph| graph.states().len() == count);
    let Some(half) = cache_type(options).filter(|_| alike) else { return Ok(graphs) };
    let mut is_cache: Vec<Option<bool>> = vec![None; count];
    for (state, as_cache) in graphs.iter().flat_map(|graph| reads(graph, options)) {
        *is_cache[state].get_or_insert(true) &= as_cache;
    }
    if !is_cache.contains(&Some(true)) {
        return Ok(graphs);
    }
    let narrowed = |old: &Graph| {
        let (mut new, mut moved) = (Graph::new(), vec![None; old.values().len()]);
        for input in old.inputs() {
            moved[input.value.index()] = Some(new.input(&input.name, old.ty(input.value).clone())?);
        }
        for (state, is_cache) in old.states().iter().zip(&is_cache) {
            let dtype = if *is_cache == Some(true) { half } else { state.initial.dtype() };
            let initial = state.initial.unbroadcast().cast(dtype).broadcast(state.initial.shape());
            moved[state.value.index()] = Some(new.state(&state.name, initial)?);
        }
        // What nothing reads might not take the narrower type.
        for (value, uses) in old.values().zip(old.use_counts()) {
            if uses == 0 && moved[value.index()].is_none() {
                moved[value.index()] = Some(new.scalar(DType::F32, 0));
            }
        }
        let copies = new.copy_nodes(old, moved)?;
        for state in old.states() {
            let own = copies[state.value.index()];
            let next = new.cast(copies[state.next.index()], new.dtype(own))?;
            new.set_state(own, next)?;
        }
        for output in old.outputs() {
            let copy = |value: Value| copies[value.index()];
            let (value, length) = (copy(output.value), output.length.map(copy));
            new.add_output(Output { value, length, ..output.clone() });
        }
        Ok(new)
    };
    graphs.iter().map(narrowed).collect()
}

/// For each read of a state, its index and whether 16 bits are all that the reader takes.
fn reads(graph: &Graph, options: &Options) -> Vec<(usize, bool)> {
    let (uses, mut reads) = (graph.use_counts(), Vec::new());
    // The state that each value is a view of, before or after a write.
    let mut owners: Vec<Option<usize>> = vec![None; uses.len()];
    graph.states().iter().enumerate().for_each(|(at, it)| owners[it.value.index()] = Some(at));
    for value in graph.values().filter(|value| uses[value.index()] > 0) {
        let node = graph.node(value);
        for (at, input) in node.inputs.iter().enumerate() {
            let Some(state) = owners[input.index()] else { continue };
            if at == 0 && (node.op.is_view() || matches!(node.op, Op::Write { .. })) {
                owners[value.index()] = Some(state);
                continue;
            }
            let attends = matches!((&node.op, at), (Op::Attention(_), 1 | 2));
            let rounds =
                node.ty.dtype == DType::F32 && options.lowers(LayerKind::Attention, &node.config);
            reads.push((state, attends && rounds));
        }
    }
    let owner = |value: Value| owners[value.index()];
    let given = graph.outputs().iter().filter_map(|output| owner(output.value));
    let states = graph.states().iter().enumerate();
    let passed = states.filter_map(|(at, state)| owner(state.next).filter(|&from| from != at));
    reads.extend(given.chain(passed).map(|state| (state, false)));
    reads
}
