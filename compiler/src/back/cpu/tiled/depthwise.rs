//! Depthwise convolutions between a matrix unit's products, which read their 16-bit activations.

use hardwire_kernels::cpu::family;
use hardwire_kernels::params::{HalfDepthwise, MATRIX_SIDE};

use super::halves::is_finished;
use crate::Result;
use crate::back::cpu::encode::Placed;
use crate::back::cpu::epilogue::{self, Stages};
use crate::back::cpu::fit::{Fitted, Selector};
use crate::back::cpu::sliding::{encode_window, is_depthwise};
use crate::ir::{DType, Layout, WindowAxis};
use crate::schedule::{Kind, Operand, Task, View};

/// The task's input, if that kernel can run it, and a thread's share of the input stays in cache.
/// Larger images are better off in a chain.
pub(in crate::back::cpu) fn input<'a>(selector: &Selector<'_>, task: &'a Task) -> Option<&'a View> {
    let (Kind::Conv { window: [deep, _, wide], .. }, [Operand::View(x), Operand::Constant(_)]) =
        (&task.kind, &task.inputs[..])
    else {
        return None;
    };
    let (options, cache) = (selector.options, selector.machine.caches[1]);
    let suits = selector.machine.isa.tiles.is_some_and(|set| set.is_matrix)
        && (task.dtype == DType::BF16 && is_depthwise(task) && task.zeros.is_none())
        && (*deep == WindowAxis::new(1) && x.layout.shape[1] == 1 && x.layout.strides[4] == 1)
        && matches!((wide.size, wide.stride, wide.dilation), (3 | 5, 1 | 2, 1))
        && (task.config.is_empty() && options.config.get("strip").is_none())
        && 2 * x.layout.elements() <= x.layout.shape[0] * options.threads * cache
        && (epilogue::has_finish(task) && is_finished(task));
    suits.then_some(x)
}

/// The kernel of such a task, if its input was narrowed.
pub(super) fn fit(selector: &Selector<'_>, task: &Task) -> Result<Option<Fitted>> {
    let is_narrowed = |x: &&View| selector.tiled.borrow().narrowed.contains(&x.buffer);
    let (Some(x), Kind::Conv { window, .. }, Some(set)) = (
        input(selector, task).filter(is_narrowed).cloned(),
        &task.kind,
        selector.machine.isa.tiles,
    ) else {
        return Ok(None);
    };
    let ([_, down, across], shape) = (encode_window(window), &task.output.layout.shape);
    let (outputs, channels) = ([shape[2], shape[3]], shape[4]);
    let (lines, slices) = (shape[0] * shape[2], channels.div_ceil(MATRIX_SIDE));
    let (choice, parts) = selector.split(task, lines * slices, task.macs() as f64 / 16.0)?;
    // A part that has only a line or two reads mostly those of its neighbours.
    let mut divisors = (1..=parts.min(slices)).filter(|across| parts.is_multiple_of(*across));
    let fallback = divisors.clone().next_back().expect("one divides them");
    let column_parts = divisors.find(|across| 3 * parts <= lines * across).unwrap_or(fallback);
    let kernel = family::depthwise_halves.on(set);
    Ok(Some(Fitted::new(task, kernel, (choice, parts), move |task, encoder| {
        let mut x = encoder.locate(&x);
        x.layout.shape.remove(1);
        x.layout.strides.remove(1);
        let filter = task.inputs[1].as_constant().expect("it is stored");
        let size = [down.size, across.size, slices * MATRIX_SIDE];
        let place = Layout::dense(&[1, size[0], size[1], 1, size[2]]).transposed(&[4, 0, 1, 2, 3]);
        let offset = encoder.weights.add_with(4 * place.elements(), |bytes| {
            filter.copy_into(DType::F32, bytes, &place.narrowed(0, 0..channels));
            for slice in bytes.as_chunks_mut::<4>().0.as_chunks_mut::<MATRIX_SIDE>().0 {
                let half = MATRIX_SIDE / 2;
                *slice = std::array::from_fn(|at| slice[2 * (at % half) + at / half]);
            }
        });
        HalfDepthwise {
            x: x.view(),
            window: [down, across],
            outputs,
            weights: Placed::packed(offset, &size).view(),
            finish: epilogue::encode_stages(Stages::with_halves(task), task, encoder),
            column_parts,
        }
    })))
}
