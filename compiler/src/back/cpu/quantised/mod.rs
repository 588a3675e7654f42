//! Picks and prepares the kernels on 8-bit codes.

mod agreement;
mod blocking;
mod bounds;
mod depthwise;
mod epilogue;
mod exact;
mod groups;
mod kernels;
mod late;
mod maps;
mod packing;
mod pairing;
mod product;
mod right;
mod stages;
mod table;
mod tiled;
mod windows;

pub(super) use maps::fit_map;
pub(super) use right::has_narrow_weights;
pub(crate) use stages::{Stage, first_stage};
pub(crate) use table::tabulate;

use self::kernels::Kernels;
use super::fit::{Fitted, Selector};
use crate::Result;
use crate::ir::{DType, PoolKind};
use crate::schedule::{Kind, Rewriter, Task};

/// A task's kernel, and the map that must follow it with the rest of its epilogue.
type Taken = (Fitted, Option<Task>);

/// Pushes a task that works on codes, with the maps that it needs. Any other is left as it is.
pub(super) fn fit(
    selector: &Selector<'_>,
    task: &Task,
    rewriter: &mut Rewriter<'_>,
) -> Result<Option<Fitted>> {
    let is_codes = matches!(task.dtype, DType::U8 | DType::I8);
    let fit = match task.kind {
        Kind::Conv { .. } if is_codes && depthwise::suits(task) => depthwise::fit,
        Kind::MatMul | Kind::Conv { .. } if is_codes && task.zeros.is_some() => product::fit,
        Kind::MatMul | Kind::Conv { .. } if has_narrow_weights(task) => product::fit,
        Kind::Pool { kind: PoolKind::Max, .. } if is_codes => windows::fit_pool,
        _ => return Ok(None),
    };
    let mut task = task.clone();
    let (fitted, after) = fit(selector, Kernels::of(selector.machine.isa), &mut task, rewriter)?;
    [task].into_iter().chain(after).for_each(|task| rewriter.push(task));
    Ok(Some(fitted))
}
