//! `Loop`: a step with a fixed capacity, or unrolled where its iterations differ in shape.

use super::subgraph::{Subgraph, tensors};
use super::{MAX_UNROLLED_NODES, trips};
use crate::error::ensure;
use crate::import::ImportOptions;
use crate::import::onnx::lowering::{Nested, Site};
use crate::import::onnx::node::{Item, Node};
use crate::import::onnx::proto::GraphProto;
use crate::ir::{DType, Graph, Loop, Value};
use crate::{Error, Result};

/// A loop of constants is unrolled up to this many iterations, so that shapes can depend on it.
const MOST_FOLDED_ITERATIONS: i64 = 64;

/// The longest chain of `Identity` nodes that is followed.
const MOST_COPIES: usize = 8;

struct Header<'a> {
    body: &'a GraphProto,
    trips: Value,
    condition: Value,
    carried: Vec<Item>,
}

enum Attempt {
    Lowered(Vec<Item>),
    /// Why one body cannot serve every iteration.
    MustUnroll(&'static str),
}

pub(super) fn lower<'a>(
    nested: &mut Nested<'_, 'a>,
    site: &mut Site,
    node: &Node<'a>,
) -> Result<Vec<Item>> {
    let g = &mut *site.graph;
    let mut start = |index, dtype, default: i64| match node.optional(index)? {
        Some(value) => g.reshape(value, &[]).and_then(|value| g.cast(value, dtype)),
        None => Ok(g.scalar(dtype, default)),
    };
    let header = Header {
        body: node.require("body")?,
        trips: start(0, DType::I64, i64::MAX)?,
        condition: start(1, DType::Bool, 1)?,
        carried: (2..node.operands.len()).map(|index| node.item(index).clone()).collect(),
    };
    let count = header.carried.len();
    ensure!(
        header.body.output.len() > count,
        "its body gives too little for {count} carried values"
    );
    let mut operands = header.carried.iter().chain(nested.captures.iter().map(|(_, item)| item));
    let folds = known(g, header.trips)
        .is_some_and(|trips| (1..=MOST_FOLDED_ITERATIONS).contains(&trips))
        && known(g, header.condition) == Some(1)
        && operands.all(|item| matches!(item, Item::Tensor(x) if g.constant_of(*x).is_some()));
    let faults = nested.importer.faults.len();
    let attempt = match folds {
        true => Attempt::MustUnroll("its operands are constants"),
        false => as_step(nested, site, &header)?,
    };
    match attempt {
        Attempt::Lowered(items) => Ok(items),
        Attempt::MustUnroll(reason) => {
            nested.importer.faults.truncate(faults);
            unrolled(nested, site, node, header, reason)
        }
    }
}

fn known(g: &Graph, value: Value) -> Option<i64> {
    Some(g.constant_of(value)?.as_splat()?.to_i64())
}

/// The body's first two inputs. It only runs while the condition holds, so that is a constant.
fn counters(g: &mut Graph, body: &GraphProto, iteration: Value) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for (port, value) in body.input.iter().zip([iteration, g.scalar(DType::Bool, true)]) {
        let shape = port.ty.tensor.as_ref().and_then(|ty| ty.shape.as_ref());
        let rank = shape.map_or(0, |shape| shape.dim.len().min(1));
        items.push(Item::Tensor(g.with_rank(value, rank)?));
    }
    Ok(items)
}

fn as_step<'a>(
    nested: &mut Nested<'_, 'a>,
    site: &mut Site,
    header: &Header<'a>,
) -> Result<Attempt> {
    let Some(carried) = tensors(&header.carried) else {
        return Ok(Attempt::MustUnroll("it carries more than plain tensors"));
    };
    let (g, mut body) = (&mut *site.graph, Subgraph::default());
    let iteration = body.parameter(g, "iteration", header.trips)?;
    body.parameter(g, "condition", header.condition)?;
    let mut inputs = counters(&mut body.graph, header.body, iteration)?;
    // Exporters carry weights and sizes too. As captures they stay known, and are not copied.
    let (unchanged, changing): (Vec<usize>, Vec<usize>) =
        (0..carried.len()).partition(|&at| passes_through(header.body, at));
    let mut inside = carried.clone();
    for &at in &changing {
        inside[at] = body.parameter(g, "carried", carried[at])?;
    }
    for &at in &unchanged {
        inside[at] = body.capture(g, "unchanged", carried[at])?;
    }
    inputs.extend(inside.into_iter().map(Item::Tensor));
    let captures = body.capture_all(g, &nested.captures)?;
    let Some(items) = nested.run(&mut body.site(), header.body, captures, inputs)? else {
        if body.needed().any(|at| at < 2 + changing.len()) {
            return Ok(Attempt::MustUnroll("a shape in its body depends on the iteration"));
        }
        body.pass_needs(site);
        return Ok(Attempt::Lowered(Vec::new()));
    };
    let Some(mut outputs) = tensors(&items) else {
        return Ok(Attempt::MustUnroll("its body gives more than plain tensors"));
    };
    if changing.iter().any(|&at| g.ty(carried[at]) != body.graph.ty(outputs[1 + at])) {
        return Ok(Attempt::MustUnroll("a value that it carries changes shape"));
    }
    outputs[0] = body.graph.reshape(outputs[0], &[])?;
    for &at in unchanged.iter().rev() {
        outputs.remove(1 + at);
    }
    let most = nested.importer.options.max_loop_capacity;
    let never_breaks = known(&body.graph, outputs[0]) == Some(1);
    let count = match known(g, header.condition) {
        Some(0) => Some(0),
        Some(_) if never_breaks => known(g, header.trips).map(|trips| trips.max(0) as usize),
        Some(_) => trips::count(g, &body, &outputs[..=changing.len()], most),
        None => None,
    };
    // In a copy of the body, a slice at the counter is known, and may be short as a last chunk is.
    let room = MAX_UNROLLED_NODES.saturating_sub(nested.importer.unrolled);
    let copies = room / (header.body.node.len() + 1);
    if body.needs.has_moving_slices && count.is_some_and(|count| (1..=copies).contains(&count)) {
        return Ok(Attempt::MustUnroll("a slice in its body moves"));
    }
    let capacity = capacity(nested.importer.options, count, known(g, header.trips))?;
    let (body, operands) = body.finish(&outputs);
    let mut results = g.repeat(Loop { body, carried: changing.len(), capacity }, &operands)?;
    let length = results.pop().expect("a loop's last result is its number of iterations");
    let trips = match known(g, header.trips) {
        Some(_) => header.condition,
        None => header.trips,
    };
    let mut items = header.carried.clone();
    for (&at, last) in changing.iter().zip(results.drain(..changing.len())) {
        items[at] = Item::Tensor(last);
    }
    for rows in results {
        items.push(match count {
            Some(count) => Item::Tensor(g.narrow(rows, 0, 0..count)?),
            None => Item::Stacked { rows, length, trips: never_breaks.then_some(trips) },
        });
    }
    Ok(Attempt::Lowered(items))
}

/// Whether the body gives back this carried value as it came.
fn passes_through(body: &GraphProto, carried: usize) -> bool {
    let (Some(input), Some(output)) = (body.input.get(2 + carried), body.output.get(1 + carried))
    else {
        return false;
    };
    let copied_from = |name: &&String| {
        let maker = body.node.iter().find(|node| node.output.first() == Some(name))?;
        maker.input.first().filter(|_| maker.operator() == "Identity")
    };
    let mut names = std::iter::successors(Some(&output.name), copied_from).take(MOST_COPIES);
    names.any(|name| *name == input.name)
}

/// Room for `count` iterations if that is known, or for at most `trips` of them.
pub(super) fn capacity(
    options: &ImportOptions,
    count: Option<usize>,
    trips: Option<i64>,
) -> Result<usize> {
    let most = options.max_loop_capacity;
    // Exporters write a huge trip count for a loop that only ends by its condition.
    let bound = trips.map(|trips| trips.max(0) as usize).filter(|&trips| trips <= most);
    match count.or(bound).unwrap_or(options.default_loop_capacity) {
        capacity if capacity <= most => Ok(capacity.max(1)),
        capacity => Err(Error::new(format!(
            "it needs room for {capacity} iterations, and the limit is {most}"
        ))
        .with_help("raise `max_loop_capacity`")),
    }
}

fn unrolled<'a>(
    nested: &mut Nested<'_, 'a>,
    site: &mut Site,
    node: &Node<'a>,
    Header { body, trips, mut condition, mut carried }: Header<'a>,
    reason: &str,
) -> Result<Vec<Item>> {
    let need = |g: &Graph, value: Value, what: &str| {
        known(g, value).ok_or_else(|| node.needing(value, &format!("{reason}, so its {what}")))
    };
    let mut stacks = vec![Vec::new(); body.output.len() - 1 - carried.len()];
    for iteration in 0..need(site.graph, trips, "trip count")? {
        if need(site.graph, condition, "condition")? == 0 {
            break;
        }
        let iteration = site.graph.scalar(DType::I64, iteration);
        let inputs = [counters(site.graph, body, iteration)?, carried].concat();
        let Some(mut items) = nested.unroll(site, body, inputs)? else { return Ok(Vec::new()) };
        let rows = items.split_off(items.len() - stacks.len());
        for (stack, row) in stacks.iter_mut().zip(&rows) {
            stack.push(node.plain(row, || "a row that the body gives".to_owned())?);
        }
        carried = items.split_off(1);
        condition = node.plain(&items[0], || "the body's condition".to_owned())?;
    }
    for stack in stacks {
        carried.push(Item::Tensor(site.graph.stack(&stack, 0)?));
    }
    Ok(carried)
}
