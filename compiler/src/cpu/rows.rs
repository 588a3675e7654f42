//! Tasks that work along one axis.

use hardwire_kernels::params::{Gather, Norm, Real, Reduce, Scan, Scatter, Softmax, Sort};

use super::encode::Encoder;
use super::fit::{Fitted, Selector, make_adjacent};
use super::machine::general;
use crate::Result;
use crate::ir::{Combine, DType, NormKind};
use crate::schedule::{Kind, Rewriter, Task};

pub(super) fn fit(
    selector: &Selector<'_>,
    task: &mut Task,
    vectorised: bool,
    rewriter: &mut Rewriter<'_>,
) -> Result<Fitted> {
    if matches!(task.kind, Kind::Reduce(_)) && vectorised {
        prefer_adjacent_results(task);
    }
    let (x, output) = (task.inputs[0].shape().to_vec(), task.output.layout.shape.clone());
    let (read, written) = (x.iter().product::<usize>(), output.iter().product::<usize>());
    // The items that parts divide, the elements in all, and the cycles for a vector of them.
    let (name, items, elements, cycles) = match task.kind {
        Kind::Reduce(_) => ("reduce", written, read, 3.0),
        Kind::Softmax { .. } => ("softmax", x[0], read, 15.0),
        Kind::Norm { .. } => ("norm", x[0], read, 8.0),
        Kind::Scan(_) => ("scan", x[0], read, 5.0),
        Kind::Sort { .. } => ("sort", x[0], read, 50.0),
        Kind::Gather => ("gather", output[0] * output[1], written, 0.5),
        _ => ("scatter", output[1].div_ceil(16), read * output[1], 5.0),
    };
    let lanes = if vectorised { selector.machine.lanes } else { 1 };
    let split = selector.split(task, items, cycles * elements as f64 / lanes as f64)?;
    let parts = split.1;
    match task.kind {
        Kind::Sort { .. } => _ = rewriter.scratch(task, 8 * parts * x[1]),
        Kind::Reduce(_) if vectorised => {
            make_adjacent(task, 0, if x[2] == 1 { 1 } else { 2 }, rewriter)
        }
        _ if vectorised => {
            for (input, axis) in [(0, 1), (1, 0), (2, 0)] {
                make_adjacent(task, input, axis, rewriter);
            }
        }
        _ => {}
    }
    let kernel = if vectorised { selector.machine.kernel(name) } else { general(name) };
    Ok(Fitted::new(task, kernel, split, move |task, encoder| encode(task, parts, encoder)))
}

/// Where the outer axis of a reduction is the adjacent one, makes it the inner axis.
fn prefer_adjacent_results(task: &mut Task) {
    let Some(x) = task.inputs[0].as_view() else { return };
    if let (&[outer @ (2..), _, 1], 1) = (&x.layout.shape[..], x.layout.strides[0]) {
        task.inputs[0] = task.inputs[0].viewed(|layout| layout.transposed(&[2, 1, 0]));
        task.output = task.output.reshaped_dense(&[1, outer]);
    }
}

fn encode(task: &Task, parts: usize, encoder: &mut Encoder<'_>) {
    match task.kind {
        Kind::Reduce(op) => {
            let (x, output) = (encoder.input(task, 0), encoder.output(task));
            encoder.finish(Reduce { x, output, op: op.into() });
        }
        Kind::Softmax { log } => {
            let (x, output) = (encoder.input(task, 0), encoder.output(task));
            encoder.finish(Softmax {
                x,
                output,
                log: log.into(),
                fast_math: encoder.fast_math.into(),
            });
        }
        Kind::Norm { kind, epsilon } => {
            let (x, output) = (encoder.input(task, 0), encoder.output(task));
            let (scale, bias) = (encoder.input(task, 1), encoder.input(task, 2));
            let (centred, epsilon) = ((kind == NormKind::Layer).into(), Real::new(epsilon));
            encoder.finish(Norm { x, scale, bias, output, centred, epsilon });
        }
        Kind::Scan(op) => {
            let (x, output) = (encoder.input(task, 0), encoder.output(task));
            encoder.finish(Scan { x, output, op: op.into() });
        }
        Kind::Sort { descending } => {
            let (x, output) = (encoder.input(task, 0), encoder.output(task));
            let scratch = encoder.scratch(task, DType::U64, [parts, x.shape[1]]);
            encoder.finish(Sort { x, output, descending: descending.into(), scratch });
        }
        Kind::Gather => {
            let (data, indices) = (encoder.input(task, 0), encoder.input(task, 1));
            encoder.finish(Gather { data, indices, output: encoder.output(task) });
        }
        Kind::Scatter(op) => {
            let (indices, updates) = (encoder.input(task, 0), encoder.input(task, 1));
            let (merges, op) = (op.is_some().into(), op.unwrap_or(Combine::Add).into());
            encoder.finish(Scatter { indices, updates, output: encoder.output(task), merges, op });
        }
        _ => unreachable!("`{task}` has another family"),
    }
}
