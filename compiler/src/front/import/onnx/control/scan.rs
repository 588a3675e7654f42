//! `Scan`: a loop over the rows of tensors, whose number is always known.

use super::loops::capacity;
use super::recurrence::Recurrence;
use crate::Result;
use crate::error::ensure;
use crate::import::onnx::lowering::{Nested, Site};
use crate::import::onnx::node::{Item, Node, unsupported};
use crate::import::onnx::proto::GraphProto;
use crate::ir::{Graph, Value};

/// The largest batch of opset 8's form, in which each entry gets a loop of its own.
const MAX_BATCH: usize = 256;

pub(super) fn lower<'a>(
    nested: &mut Nested<'_, 'a>,
    site: &mut Site,
    node: &Node<'a>,
) -> Result<Vec<Item>> {
    let results = match node.opset {
        ..9 => batched(nested, site, node)?,
        _ => scan(nested, site, node, node.inputs_from(0)?)?,
    };
    Ok(results.into_iter().flatten().map(Item::Tensor).collect())
}

fn batched<'a>(
    nested: &mut Nested<'_, 'a>,
    site: &mut Site,
    node: &Node<'a>,
) -> Result<Option<Vec<Value>>> {
    if node.optional(0)?.is_some() {
        return Err(unsupported("a length for each sequence"));
    }
    let batch = site.graph.shape(node.input(1)?).first().copied().unwrap_or(0);
    ensure!((1..=MAX_BATCH).contains(&batch), "a batch must have 1 to {MAX_BATCH} entries");
    let (operands, mut entries) = (node.inputs_from(1)?, Vec::new());
    for entry in 0..batch {
        let own = operands.iter().map(|&x| site.graph.index(x, 0, entry)).collect::<Result<_>>()?;
        let Some(results) = scan(nested, site, node, own)? else { return Ok(None) };
        entries.push(results);
    }
    let stack = |at| site.graph.stack(&entries.iter().map(|all| all[at]).collect::<Vec<_>>(), 0);
    (0..entries[0].len()).map(stack).collect::<Result<_>>().map(Some)
}

fn scan<'a>(
    nested: &mut Nested<'_, 'a>,
    site: &mut Site,
    node: &Node<'a>,
    mut carried: Vec<Value>,
) -> Result<Option<Vec<Value>>> {
    let (proto, scanned): (&GraphProto, usize) =
        (node.require("body")?, node.require("num_scan_inputs")?);
    ensure!(scanned <= carried.len(), "it scans {scanned} operands, but has {}", carried.len());
    let (g, count) = (&mut *site.graph, carried.len() - scanned);
    ensure!(proto.output.len() >= count, "its body gives too little for {count} carried values");
    let mut sequences = carried.split_off(count);
    let directions = if node.opset < 9 { "directions" } else { "scan_input_directions" };
    let ways = orientations(node, "scan_input_axes", directions, scanned)?;
    for (sequence, (axis, direction)) in sequences.iter_mut().zip(ways) {
        *sequence = g.move_axis(*sequence, axis, 0)?;
        *sequence = directed(g, *sequence, direction)?;
    }
    let recurrence = Recurrence { carried, sequences, shared: Vec::new() };
    capacity(nested.importer.options, Some(recurrence.steps(g)?), None)?;
    let (mut body, inner) = recurrence.open(g, None)?;
    let captures = body.capture_all(g, &nested.captures)?;
    let inputs = inner.carried.into_iter().chain(inner.sequences).map(Item::Tensor).collect();
    let Some(items) = nested.run(&mut body.site(), proto, captures, inputs)? else {
        body.pass_needs(site);
        return Ok(None);
    };
    let Some(outputs) = super::subgraph::tensors(&items) else {
        return Err(unsupported("a body that gives more than plain tensors"));
    };
    let mut results = recurrence.close(g, body, &outputs)?;
    let stacks = &mut results[count..];
    let ways = orientations(node, "scan_output_axes", "scan_output_directions", stacks.len())?;
    for (rows, (axis, direction)) in stacks.iter_mut().zip(ways) {
        *rows = directed(g, *rows, direction)?;
        *rows = g.move_axis(*rows, 0, axis)?;
    }
    Ok(Some(results))
}

/// The axis of each of `count` sequences, and whether it runs backwards.
fn orientations(
    node: &Node,
    axes: &str,
    directions: &str,
    count: usize,
) -> Result<Vec<(isize, bool)>> {
    let list = |name| {
        let mut list = node.get::<Vec<i64>>(name, Vec::new())?;
        ensure!(list.len() <= count, "the attribute `{name}` has more than {count} entries");
        list.resize(count, 0);
        Ok(list)
    };
    let orientation = |(axis, direction): (i64, i64)| {
        ensure!(matches!(direction, 0 | 1), "the attribute `{directions}` cannot hold {direction}");
        Ok((axis as isize, direction == 1))
    };
    list(axes)?.into_iter().zip(list(directions)?).map(orientation).collect()
}

fn directed(g: &mut Graph, rows: Value, is_reversed: bool) -> Result<Value> {
    if is_reversed { g.flip(rows, 0) } else { Ok(rows) }
}
