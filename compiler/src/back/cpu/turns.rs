//! Divides a map that also transposes into a map in the order of its operands, and a copy.
//!
//! The interpreter would read such operands an element at a time. The map on its own may also
//! become the epilogue of the layer before it.

use super::map::{is_vectorised, transposition};
use crate::Result;
use crate::ir::{DType, Layout};
use crate::schedule::{Elementwise, Kind, Operand, Schedule, Task, lower};

/// Smaller maps gain less than another step costs.
const FEWEST_ELEMENTS: usize = 4096;
/// In shorter stretches, finding each one is most of the work.
const SHORTEST_STRETCH: usize = 8;

pub(super) fn separate(schedule: &mut Schedule) -> Result<()> {
    let before = schedule.tasks.len();
    schedule.rewrite(|task, rewriter| {
        let (Some(order), Some(program)) = (order_of_operands(&task), &task.program) else {
            rewriter.push(task);
            return Ok(());
        };
        let output = task.output.with(task.output.layout.transposed(&order));
        let between = rewriter.buffer(&output.ty());
        let program = program.viewed(|layout| layout.transposed(&order));
        let copy = Elementwise::copy(between.clone().into(), DType::F32);
        rewriter.push(Task { program: Some(program), output: between, ..task.clone() });
        rewriter.push(Task { program: Some(copy), output, ..task });
        Ok(())
    })?;
    if schedule.tasks.len() > before {
        lower::fuse_epilogues(schedule);
    }
    Ok(())
}

/// The order in which all the whole operands of a map are dense, if it is better run in that one.
fn order_of_operands(task: &Task) -> Option<Vec<usize>> {
    let program = task.program.as_ref().filter(|_| task.kind == Kind::Map)?;
    let views = program.operands.iter().filter(|x| x.distinct_shape() == x.shape());
    let whole = Vec::from_iter(views.filter_map(Operand::as_view));
    let order = whole.first()?.layout.order_by_stride();
    let suits = task.output.layout.elements() >= FEWEST_ELEMENTS
        && task.output.dtype == DType::F32
        && task.copied().is_none()
        && is_vectorised(program)
        && whole.iter().all(|x| x.dtype == DType::F32 && x.layout.transposed(&order).is_dense());
    let to = suits.then(|| task.output.layout.transposed(&order))?;
    let from = Layout::dense(&to.shape);
    let [run, _] = Layout::coalesce([&to, &from]);
    let (length, stride) = run.axes().next_back()?;
    let pays = match stride {
        1 => length < SHORTEST_STRETCH,
        _ => whole.len() > 1 || length < SHORTEST_STRETCH || transposition(&from, &to).is_some(),
    };
    pays.then_some(order)
}
