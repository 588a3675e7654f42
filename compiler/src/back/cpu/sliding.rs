//! Pools, depthwise convolutions, and convolutions on other types than `f32`.

use hardwire_kernels::cpu::{Typed, family};
use hardwire_kernels::params::{self, Sliding};

use super::encode::{Encoder, Placed};
use super::epilogue;
use super::fit::{Fitted, Selector, id, make_adjacent};
use super::machine::Machine;
use crate::back::choose::choose;
use crate::ir::{Combine, DType, Layout, PoolKind, TensorType, WindowAxis};
use crate::schedule::records::Choice;
use crate::schedule::{Elementwise, Kind, Operand, Rewriter, Task};
use crate::{Config, Result};

/// Whether each output channel of a convolution reads only the input channel of the same index.
pub(super) fn is_depthwise(task: &Task) -> bool {
    let channels = task.inputs[0].shape()[4];
    matches!(task.kind, Kind::Conv { groups, .. } if groups == channels)
        && task.output.layout.shape[4] == channels
}

/// A kernel that is made for the window's width and stride, if there is one.
fn depthwise_kernel(machine: &Machine, task: &Task, window: &[WindowAxis; 3]) -> Typed<Sliding> {
    let [x, output] = [task.inputs[0].shape(), &task.output.layout.shape]
        .map(|shape| shape.try_into().expect("it is an image"));
    let sizes = Sliding::row_shape_of(&encode_window(window), x, output, machine.lanes);
    let made_for = sizes.and_then(|sizes| family::depthwise.sized(machine.set, sizes));
    made_for.unwrap_or_else(|| family::depthwise.on(machine.set))
}

pub(super) fn encode_window(window: &[WindowAxis; 3]) -> [params::Window; 3] {
    window.map(|WindowAxis { size, stride, dilation, before, .. }| params::Window {
        size,
        stride,
        dilation,
        before,
    })
}

pub(super) fn fit(
    selector: &Selector<'_>,
    task: &mut Task,
    vectorised: bool,
    rewriter: &mut Rewriter<'_>,
) -> Result<Fitted> {
    let (Kind::Conv { window, .. } | Kind::Pool { window, .. }) = task.kind else {
        unreachable!("it has a window")
    };
    let (channels, outputs) = (task.output.layout.shape[4], task.output.layout.elements());
    let machine = selector.machine.for_columns(channels);
    let (lanes, taps) = (machine.lanes, window.map(|axis| axis.size as f64));
    let terms = (task.macs() as f64).max(outputs as f64 * taps.iter().product::<f64>());
    let fitted = if vectorised {
        let kernel = if task.inputs.len() > 1 {
            depthwise_kernel(&machine, task, &window)
        } else {
            family::pool.on(machine.set)
        };
        let (choice, parts, columns) = split(selector, task, 1.5 * terms / lanes as f64)?;
        Fitted::new(task, kernel, (choice, parts), move |task, encoder| {
            encode(task, Some(lanes), columns, encoder)
        })
    } else {
        let split = selector.split(task, outputs, 10.0 * terms)?;
        Fitted::new(task, selector.kernel(family::sliding, task, false), split, |task, encoder| {
            encode(task, None, None, encoder)
        })
    };
    if vectorised {
        make_adjacent(task, 0, 4, rewriter);
        if let Some(weights @ Operand::View(_)) = task.inputs.get(1).cloned() {
            let layout = tap_major_layout(weights.shape(), lanes);
            let packed = rewriter.buffer(&TensorType::new(DType::F32, [layout.elements()]));
            let used = packed.with(layout.narrowed(0, 0..weights.shape()[0]));
            rewriter.push(Task::map(
                task.name.clone(),
                Elementwise::copy(weights, DType::F32),
                used,
            ));
            task.inputs[1] = packed.with(layout).into();
        }
    }
    Ok(fitted)
}

/// The parts, and if they divide the channels, how many do that and in blocks of what size.
/// Dividing as the layer before did leaves each thread with what it wrote.
fn split(
    selector: &Selector<'_>,
    task: &Task,
    cycles: f64,
) -> Result<(Choice, usize, Option<[usize; 2]>)> {
    let (shape, lanes) = (&task.output.layout.shape, selector.machine.lanes);
    let pixels = shape[..4].iter().product();
    let before = task.inputs[0]
        .as_view()
        .filter(|x| x.layout.is_dense())
        .and_then(|x| selector.column_splits.get(&x.buffer));
    match before {
        Some(&([down, across @ (2..)], block))
            if down <= pixels
                && across <= shape[4].div_ceil(block)
                && !(1..lanes).contains(&(shape[4] % block)) =>
        {
            let counts = selector.part_counts(pixels);
            let splits =
                [format!("{down}x{across}")].into_iter().chain(counts.iter().map(usize::to_string));
            let candidates = splits.map(|split| Config::default().with("split", split)).collect();
            let choice = choose(
                selector.options,
                task,
                format!("{} after {down}x{across}", id(task)),
                candidates,
            )?;
            Ok(match choice.chosen {
                0 => (choice, down * across, Some([across, block])),
                other => (choice, counts[other - 1], None),
            })
        }
        _ => selector.split(task, pixels, cycles).map(|(choice, parts)| (choice, parts, None)),
    }
}

/// The parameters for a kernel with these lanes, or for the general one.
pub(super) fn encode(
    task: &Task,
    lanes: Option<usize>,
    columns: Option<[usize; 2]>,
    encoder: &mut Encoder<'_>,
) -> Sliding {
    let (window, op) = match &task.kind {
        Kind::Pool { kind: PoolKind::Max, window } => (window, Combine::Max),
        Kind::Conv { window, .. } | Kind::Pool { window, .. } => (window, Combine::Add),
        _ => unreachable!("it has a window"),
    };
    let [column_parts, column_block] = columns.unwrap_or([1, task.output.layout.shape[4]]);
    Sliding {
        weights: match (task.inputs.get(1), lanes) {
            (Some(weights), Some(lanes)) => tap_major(weights, lanes, encoder).view(),
            _ => encoder.input(task, 1),
        },
        x: encoder.input(task, 0),
        window: encode_window(window),
        op: op.into(),
        output: encoder.output(task),
        finish: epilogue::encode(task, encoder),
        column_parts,
        column_block,
    }
}

/// Depthwise weights with the channels of each tap adjacent, and padded to whole vectors.
fn tap_major_layout(shape: &[usize], lanes: usize) -> Layout {
    let stored = [&shape[1..], &[shape[0].next_multiple_of(lanes)]].concat();
    Layout::dense(&stored).transposed(&[4, 0, 1, 2, 3])
}

fn tap_major(weights: &Operand, lanes: usize, encoder: &mut Encoder<'_>) -> Placed {
    let Operand::Constant(tensor) = weights else { return encoder.place(weights) };
    let layout = tap_major_layout(tensor.shape(), lanes);
    let offset = encoder.weights.add_with(4 * layout.elements(), |bytes| {
        tensor.copy_into(DType::F32, bytes, &layout.narrowed(0, 0..tensor.shape()[0]));
    });
    Placed { layout, ..Placed::packed(offset, &[]) }
}
