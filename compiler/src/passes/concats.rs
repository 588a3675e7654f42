//! Joins each run of tensors once.
//!
//! A concatenation that extends an earlier one takes that as a part, so a back end can grow both in
//! one buffer. Neighbouring slices of one tensor become one slice.

use std::collections::HashMap;

use super::rebuild;
use crate::Result;
use crate::ir::{Graph, Op, Value};

pub(super) fn reuse_parts(graph: &Graph) -> Result<Graph> {
    // By its axis and its first two parts, the latest concatenation and all its parts.
    let mut earlier: HashMap<(usize, [Value; 2]), (Value, Vec<Value>)> = HashMap::new();
    rebuild(graph, |pass, value| {
        let Op::Concat(axis) = pass.old.node(value).op else { return Ok(None) };
        let (all, mut parts) = (pass.inputs(value), Vec::new());
        let mut rest = &all[..];
        while let Some(&first) = rest.first() {
            let known = rest.first_chunk().and_then(|&pair| earlier.get(&(axis, pair)));
            let known = known.filter(|(_, run)| rest.starts_with(run));
            let (mut part, count) = known.map_or((first, 1), |(joined, run)| (*joined, run.len()));
            if let Some(&last) = parts.last()
                && let Some(both) = one_slice(&mut pass.new, [last, part], axis)?
            {
                parts.pop();
                part = both;
            }
            parts.push(part);
            rest = &rest[count..];
        }
        let joined = pass.new.concat(&parts, axis as isize)?;
        if let Some(&pair) = all.first_chunk() {
            earlier.insert((axis, pair), (joined, all));
        }
        Ok(Some(joined))
    })
}

/// The slice that holds both parts, if the second starts where the first ends.
fn one_slice(graph: &mut Graph, parts: [Value; 2], axis: usize) -> Result<Option<Value>> {
    let range = |part: Value| {
        let node = graph.node(part);
        let Op::Slice { starts, steps, shape } = &node.op else { return None };
        let whole = graph.shape(node.inputs[0]);
        let only_axis = (0..shape.len()).all(|other| other == axis || shape[other] == whole[other]);
        (only_axis && steps.iter().all(|&step| step == 1))
            .then(|| (node.inputs[0], starts[axis]..starts[axis] + shape[axis]))
    };
    match parts.map(range) {
        [Some((x, first)), Some((y, second))] if x == y && first.end == second.start => {
            graph.narrow(x, axis as isize, first.start..second.end).map(Some)
        }
        _ => Ok(None),
    }
}
