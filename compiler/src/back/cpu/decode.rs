//! Attention for a few queries, which packs nothing and can divide its keys between threads.

use hardwire_kernels::cpu::family;
use hardwire_kernels::params::{Attention, Decode, Merge};

use super::attention::{parameters, scoring, shape, usual_keys};
use super::fit::{Fitted, Selector, id, make_adjacent};
use super::machine::Machine;
use crate::back::choose::choose;
use crate::ir::{DType, ReduceOp, TensorType, ZeroRows};
use crate::schedule::records::Choice;
use crate::schedule::{Kind, Operand, Rewriter, Task};
use crate::{Config, Result};

/// With more, packing the keys pays.
const MOST_QUERIES: usize = 4;

pub(super) fn suits(task: &Task) -> bool {
    matches!(task.kind, Kind::Attention(_)) && shape(task, 0)[1] <= MOST_QUERIES
        || reads_halves(task)
}

/// Whether it takes keys and values in 16 bits, where widening them would cost more than it saves:
/// for a few queries, or for all of a cache whose length only a run knows.
pub(super) fn reads_halves(task: &Task) -> bool {
    let (Kind::Attention(_), [queries, keys, values, ..]) = (&task.kind, &task.inputs[..]) else {
        return false;
    };
    matches!(keys.dtype(), DType::F16 | DType::BF16)
        && keys.dtype() == values.dtype()
        && [keys, values].into_iter().all(has_adjacent_axis)
        && (queries.shape()[1] <= MOST_QUERIES || task.mask_and_spans()[1].is_some())
}

fn has_adjacent_axis(cache: &Operand) -> bool {
    cache.as_view().is_some_and(|view| [1, 3].iter().any(|&axis| view.layout.strides[axis] == 1))
}

/// Pushes the task, and after it the one that merges its stretches of keys, if it has several.
pub(super) fn fit(
    selector: &Selector<'_>,
    mut task: Task,
    rewriter: &mut Rewriter<'_>,
) -> Result<Vec<Fitted>> {
    for input in 0..3 + usize::from(task.mask_and_spans()[0].is_some()) {
        if !(1..3).contains(&input) || !has_adjacent_axis(&task.inputs[input]) {
            make_adjacent(&mut task, input, 3, rewriter);
        }
    }
    let ([_, queries, heads, depth], [_, keys, shared, features]) =
        (shape(&task, 0), shape(&task, 2));
    let (query_block, (choice, [parts, splits])) =
        (queries.min(MOST_QUERIES), divide(selector, &task)?);
    let row = Decode::row_sizes([keys, depth, features], splits).iter().sum::<usize>() + 2;
    let scratch = [parts, (query_block * heads / shared * row).next_multiple_of(16)];
    rewriter.scratch(&mut task, 4 * scratch[0] * scratch[1]);
    let family = match task.inputs[1].dtype() {
        DType::F16 => family::decode_f16,
        DType::BF16 => family::decode_bf16,
        _ => family::decode,
    };
    let kernel = family.on(selector.machine.set);
    let mut fitted = vec![Fitted::new(&task, kernel, (choice, parts), move |task, encoder| {
        let attention = Attention { query_block, ..parameters(task, encoder, DType::F32, scratch) };
        Decode { attention, splits }
    })];
    let merging = (splits > 1).then(|| merging(&mut task, splits, rewriter));
    let zero_rows = scoring(&task).zero_rows;
    rewriter.push(task);
    if let Some(task) = merging {
        let (kernel, whole) = (family::merge.on(selector.machine.set), (Choice::none("merge"), 1));
        fitted.push(Fitted::new(&task, kernel, whole, move |task, encoder| Merge {
            parts: encoder.input(task, 0),
            output: encoder.output(task),
            zero_masked_rows: (zero_rows != ZeroRows::None).into(),
            zero_undefined_rows: (zero_rows == ZeroRows::Undefined).into(),
        }));
        rewriter.push(task);
    }
    Ok(fitted)
}

/// The parts, and the stretches that the keys are cut into so that each part has as much to do.
fn divide(selector: &Selector<'_>, task: &Task) -> Result<(Choice, [usize; 2])> {
    const MERGE_CYCLES: f64 = 500.0;
    let ([batches, queries, heads, depth], [_, _, shared, features]) =
        (shape(task, 0), shape(task, 2));
    let (items, keys) = (batches * shared * queries.div_ceil(MOST_QUERIES), usual_keys(task));
    // Besides its arithmetic, each element of a cache takes about this long to arrive.
    let each = (queries * heads) as f64 / selector.machine.lanes as f64 + 0.5 * shared as f64;
    let cycles = each * (batches * keys * (depth + features)) as f64;
    let mut ways = Vec::new();
    for parts in selector.part_counts(items * keys.div_ceil(Decode::GRAIN)) {
        let even = (2..=parts).find(|splits| (items * splits).is_multiple_of(parts));
        ways.extend([[parts, 1], [parts, even.unwrap_or(2)]]);
    }
    let time = |&[parts, splits]: &[usize; 2]| {
        let fork = if parts > 1 { Machine::FORK_CYCLES } else { 0.0 };
        let share = (items * splits).div_ceil(parts) as f64 / (items * splits) as f64;
        cycles * share + fork + MERGE_CYCLES * (splits - 1) as f64
    };
    ways.sort_by(|a, b| time(a).total_cmp(&time(b)));
    let config = |&[parts, splits]: &[usize; 2]| {
        let algorithm = if splits > 1 { "stretches" } else { "whole" };
        Config::default().with("algorithm", algorithm).with("split", parts)
    };
    let choice = choose(selector.options, task, id(task), ways.iter().map(config).collect())?;
    let chosen = ways[choice.chosen];
    Ok((choice, chosen))
}

/// Has the attention write its stretches apart, and gives the task that makes its result of them.
fn merging(task: &mut Task, splits: usize, rewriter: &mut Rewriter<'_>) -> Task {
    let (leading, features) = (&task.output.layout.shape[..3], task.output.layout.shape[3]);
    let rows = leading.iter().product();
    let parts = rewriter.buffer(&TensorType::new(DType::F32, [rows, splits, features + 2]));
    let apart = parts.reshaped_dense(&[leading, &[splits * (features + 2)]].concat());
    let output = std::mem::replace(&mut task.output, apart).reshaped_dense(&[rows, features]);
    Task::new(
        task.name.clone(),
        Kind::Reduce(ReduceOp::Sum),
        DType::F32,
        vec![parts.into()],
        output,
    )
}
