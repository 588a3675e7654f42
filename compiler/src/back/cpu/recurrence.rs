//! Recurrent layers, with all their steps in one call.

use hardwire_kernels::cpu::family;
use hardwire_kernels::params::{Recall, Recurrence, View};

use super::encode::{Encoder, Placed};
use super::fit::{Fitted, Selector, make_adjacent};
use crate::Result;
use crate::ir::{Cell, CellKind, DType, Layout, Tensor};
use crate::schedule::{Operand, Rewriter, Task};

/// The codes that a lane holds.
const GROUP: usize = 4;

pub(super) fn fit(
    selector: &Selector<'_>,
    task: &mut Task,
    cell: &Cell,
    rewriter: &mut Rewriter<'_>,
) -> Result<Fitted> {
    let (isa, cell) = (selector.machine.isa, cell.clone());
    let (kind, is_quantised) = (cell.kind, cell.weights.as_quantised().is_some());
    let (family, sets) = match is_quantised {
        true => (family::code_recurrence, vec![isa.dots, isa.codes, isa.short_floats]),
        false => (family::recurrence, vec![isa.floats]),
    };
    let kernel = sets.into_iter().find_map(|set| family.all(set).next()).expect("it has vectors");
    let (rows, width, lanes) =
        (task.inputs[2].shape()[0], cell.weights.shape()[1], kernel.set.lanes);
    let items = if cell.shares_range { 1 } else { rows };
    let split = selector.split(task, items, task.macs() as f64 / lanes as f64)?;
    make_adjacent(task, 1, 2, rewriter);
    let room = Recurrence::room(kind, width, lanes)[2].next_multiple_of(16);
    rewriter.scratch(task, 4 * rows * room);
    // Weights that were trained in 16 bits then take half the time to read.
    let exact = || cell.weights.exact_half().unwrap_or(DType::F32);
    let stored = match task.dtype {
        DType::F32 if !is_quantised => exact(),
        dtype => dtype,
    };
    Ok(Fitted::new(task, kernel, split, move |task, encoder| {
        let [early, late] = kind.gates().map(|gates| gates * width);
        let weights = [0..early, early..early + late].map(|columns| match columns.is_empty() {
            true => Recall { panels: View::none(), terms: View::none() },
            false => pack(&cell.weights.narrowed(0, columns), stored, lanes, encoder),
        });
        let bias = cell.bias.unwrap_or_else(|| Tensor::new(&[early], &vec![0f32; early]));
        let bias =
            (kind == CellKind::Gru).then(|| encoder.place(&Operand::Constant(dense(&bias))).view());
        let mut first = [View::none(); 2];
        (0..kind.states()).for_each(|state| first[state] = encoder.input(task, 2 + state));
        Recurrence {
            sums: encoder.input(task, 1),
            live: encoder.input(task, 2 + kind.states()),
            first,
            weights,
            bias: bias.unwrap_or_else(View::none),
            output: encoder.output(task),
            scratch: encoder.scratch(task, DType::F32, [rows, room]),
            kind: kind.into(),
            shares_range: cell.shares_range.into(),
            fast_math: encoder.fast_math.into(),
        }
    }))
}

fn dense(tensor: &Tensor) -> Tensor {
    tensor.bitcast(tensor.dtype())
}

/// Lays `[columns, depth]` out in panels, with zeros past both ends.
fn pack(lines: &Tensor, floats: DType, lanes: usize, encoder: &mut Encoder<'_>) -> Recall {
    let (width, quantised) = (Recurrence::VECTORS * lanes, lines.as_quantised());
    let (source, dtype, group) = match &quantised {
        Some((codes, _)) => (codes, DType::I8, GROUP),
        None => (lines, floats, 1),
    };
    let &[columns, depth] = lines.shape() else { unreachable!("the weights are a matrix") };
    let shape = [columns.div_ceil(width), depth.div_ceil(group), width * group];
    let panel_bytes = shape[1] * shape[2] * dtype.size();
    let offset = encoder.weights.add_with(shape[0] * panel_bytes, |place| {
        for (first, panel) in (0..columns).step_by(width).zip(place.chunks_mut(panel_bytes)) {
            let lines = source.narrowed(0, first..columns.min(first + width));
            for within in 0..group.min(depth) {
                let shape = [lines.shape()[0], (depth - within).div_ceil(group)];
                let part =
                    lines.viewed(|all| all.sliced(&[0, within], &[1, group as isize], &shape));
                let strides = vec![group as isize, (width * group) as isize];
                let layout = Layout { shape: shape.to_vec(), strides, offset: 0 };
                part.copy_into(dtype, &mut panel[within..], &layout);
            }
        }
    });
    let terms = quantised.map(|(codes, scales)| {
        let padded = shape[0] * width;
        let mut terms = scales.narrowed(1, 0..1).to_f64s();
        terms.resize(padded, 0.0);
        let codes = codes.to_bytes();
        terms.extend(
            codes.chunks(depth).map(|line| line.iter().map(|&it| f64::from(it as i8)).sum::<f64>()),
        );
        terms.resize(2 * padded, 0.0);
        encoder
            .place(&Operand::Constant(Tensor::from_scalars(DType::F32, &[2, padded], terms)))
            .view()
    });
    let panels = Placed { dtype, ..Placed::packed(offset, &shape) }.view();
    Recall { panels, terms: terms.unwrap_or_else(View::none) }
}
