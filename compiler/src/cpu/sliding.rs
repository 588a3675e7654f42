//! Pools, depthwise convolutions, and convolutions on other types than `f32`.

use hardwire_kernels::params::{self, Sliding};

use super::encode::{Encoder, Placed};
use super::epilogue;
use super::fit::{Fitted, Selector, make_adjacent};
use super::machine::general;
use crate::Result;
use crate::ir::{Combine, DType, Layout, PoolKind, TensorType, WindowAxis};
use crate::schedule::{Kind, Operand, Program, Rewriter, Task};

/// Whether each output channel of a convolution reads only the input channel of the same index.
pub(super) fn is_depthwise(task: &Task) -> bool {
    let channels = task.inputs[0].shape()[4];
    matches!(task.kind, Kind::Conv { groups, .. } if groups == channels)
        && task.output.layout.shape[4] == channels
}

/// A kernel that is made for the window's width and stride, if there is one.
fn depthwise_kernel(
    selector: &Selector<'_>,
    task: &Task,
    [d, _, w]: &[WindowAxis; 3],
) -> &'static str {
    /// Narrower outputs would leave most of a tile unused.
    const NARROWEST: usize = 3;
    let (x, output) = (task.inputs[0].shape(), &task.output.layout.shape);
    let suits = (x[1], output[1], d.size, d.before, w.dilation) == (1, 1, 1, 0, 1)
        && output[3] >= NARROWEST
        && output[4] >= selector.machine.lanes;
    match (suits, w.size, w.stride) {
        (true, 3, 1) => "depthwise_3s1",
        (true, 3, 2) => "depthwise_3s2",
        (true, 5, 1) => "depthwise_5s1",
        (true, 5, 2) => "depthwise_5s2",
        (true, 7, 1) => "depthwise_7s1",
        _ => "depthwise",
    }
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
    let (window, op, name) = match task.kind {
        Kind::Conv { window, .. } => {
            (window, Combine::Add, depthwise_kernel(selector, task, &window))
        }
        Kind::Pool { kind: PoolKind::Max, window } => (window, Combine::Max, "pool"),
        Kind::Pool { kind: PoolKind::Sum, window } => (window, Combine::Add, "pool"),
        _ => unreachable!("it has a window"),
    };
    let (lanes, outputs) = (selector.machine.lanes, task.output.layout.elements());
    let (pixels, taps) =
        (outputs / task.output.layout.shape[4], window.map(|axis| axis.size as f64));
    let terms = (task.macs() as f64).max(outputs as f64 * taps.iter().product::<f64>());
    let (kernel, split) = match vectorised {
        true => (
            selector.machine.kernel(name),
            selector.split(task, pixels, 1.5 * terms / lanes as f64)?,
        ),
        false => (general("sliding"), selector.split(task, outputs, 10.0 * terms)?),
    };
    let fitted = Fitted::new(task, kernel, split, move |task, encoder| {
        let weights = match task.inputs.get(1) {
            Some(weights) if vectorised => tap_major(weights, lanes, encoder).view(),
            _ => encoder.input(task, 1),
        };
        let (x, output) = (encoder.input(task, 0), encoder.output(task));
        let (window, finish) = (encode_window(&window), epilogue::encode(task, 1, encoder));
        encoder.finish(Sliding { x, window, weights, op: op.into(), output, finish });
    });
    if vectorised {
        make_adjacent(task, 0, 4, rewriter);
        if let Some(weights @ Operand::View(_)) = task.inputs.get(1).cloned() {
            let layout = tap_major_layout(weights.shape(), lanes);
            let packed = rewriter.buffer(&TensorType::new(DType::F32, [layout.elements()]));
            let used = packed.with(layout.narrowed(0, 0..weights.shape()[0]));
            rewriter.push(Task::map(task.name.clone(), Program::copy(weights, DType::F32), used));
            task.inputs[1] = packed.with(layout).into();
        }
    }
    Ok(fitted)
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
