//! Runs the products of an `f32` model on `f16` factors.
//!
//! Only what a product multiplies or writes is stored in `f16`: that is nearly all the traffic.
//! Masks, statistics and whatever else lies between other tasks keep their range.

use crate::ir::DType;
use crate::schedule::{Kind, Operand, Schedule, Task};

pub(super) fn narrow_products(schedule: &mut Schedule) {
    let mut beside_product = vec![false; schedule.buffers.len()];
    let mut fixed = vec![false; schedule.buffers.len()];
    for task in &mut schedule.tasks {
        let typed_by_user = matches!(task.kind, Kind::Custom { .. } | Kind::Scatter(_));
        for view in task.operands().filter_map(Operand::as_view).chain(task.writes()) {
            fixed[view.buffer.0] |=
                typed_by_user || view.dtype != DType::F32 || view.buffer.holds_ports();
        }
        if let Some(count) = factors(task) {
            task.dtype = DType::F16;
            let views =
                task.inputs[..count].iter().filter_map(Operand::as_view).chain([&task.output]);
            views.for_each(|view| beside_product[view.buffer.0] = true);
        }
    }
    let narrowed = |buffer: usize| beside_product[buffer] && !fixed[buffer];
    for task in &mut schedule.tasks {
        if narrowed(task.output.buffer.0) {
            task.output.dtype = DType::F16;
        }
        for operand in task.operands_mut() {
            match operand {
                Operand::View(view) if narrowed(view.buffer.0) => view.dtype = DType::F16,
                _ => {}
            }
        }
    }
    for (_, bytes) in
        schedule.buffers.iter_mut().enumerate().filter(|&(buffer, _)| narrowed(buffer))
    {
        *bytes /= 2;
    }
}

/// How many leading inputs an `f32` product multiplies.
fn factors(task: &Task) -> Option<usize> {
    match task.kind {
        _ if task.dtype != DType::F32 => None,
        Kind::MatMul | Kind::Conv { .. } => Some(2),
        Kind::Attention { .. } => Some(3),
        _ => None,
    }
}
