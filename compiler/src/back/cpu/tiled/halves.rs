//! Stores in 16 bits what only passes between a matrix unit's products of that type.

use std::ops::Range;

use hardwire_kernels::cpu::family;
use hardwire_kernels::params::{CodePool, Windows};

use super::depthwise;
use super::floats::cycles;
use crate::Result;
use crate::back::cpu::epilogue::{self, Stages};
use crate::back::cpu::fit::{Fitted, Selector};
use crate::back::cpu::sliding::encode_window;
use crate::ir::{DType, PoolKind};
use crate::options::precision;
use crate::schedule::{Kind, Operand, Schedule, Task, View};

/// Whether a tiled kernel can do all of the epilogue, and write the output.
pub(super) fn is_finished(task: &Task) -> bool {
    [DType::F32, epilogue::half_of(task)].contains(&task.output.dtype)
        && epilogue::as_rows(&task.output.layout).is_some()
        && Stages::with_halves(task).is_whole
}

/// The input of a plain max pool whose channels are adjacent.
fn pooled(task: &Task) -> Option<&View> {
    let is_plain = matches!(task.kind, Kind::Pool { kind: PoolKind::Max, .. })
        && task.program.is_none()
        && !precision::is_kept(&task.config)
        && epilogue::as_rows(&task.output.layout).is_some();
    task.inputs.first()?.as_view().filter(|x| is_plain && x.layout.strides[4] == 1)
}

/// Narrows each buffer that only such products, outside these chains, and the windows between them touch.
pub(in crate::back::cpu) fn narrow_activations(
    selector: &Selector<'_>,
    schedule: &mut Schedule,
    chains: &[Range<usize>],
) {
    let Some(set) = selector.machine.isa.tiles else { return };
    let (mut is_wide, mut touched) = (vec![false; schedule.buffers.len()], Vec::new());
    // Pairs of buffers, of which the second is wide if the first is.
    let (mut follows, mut chains) = (Vec::new(), chains.iter().peekable());
    for (at, task) in schedule.tasks.iter().enumerate() {
        chains.next_if(|chain| chain.end <= at);
        let is_free = !chains.peek().is_some_and(|chain| chain.contains(&at));
        let is_product = is_free
            && task.dtype == set.half
            && is_finished(task)
            && cycles(selector, task).is_some();
        let pool = pooled(task).filter(|_| is_free);
        let window = depthwise::input(selector, task).filter(|_| is_free);
        for view in task.operands().filter_map(Operand::as_view).chain(task.writes()) {
            // A picture's few channels are gathered from `f32`.
            let suits = view.dtype == DType::F32 && view.layout.strides.last() == Some(&1);
            let suits = suits && view.layout.shape.last() >= Some(&16);
            is_wide[view.buffer.0] |=
                !(suits && (is_product || pool.or(window).is_some())) || view.buffer.holds_ports();
            touched.push(view.buffer);
            // Its kernel for `f32` takes no other type.
            follows.extend(pool.or(window).map(|x| [x.buffer.0, view.buffer.0]));
        }
        follows.extend(pool.map(|x| [task.output.buffer.0, x.buffer.0]));
    }
    while let Some(at) = follows.iter().position(|&[first, then]| is_wide[first] && !is_wide[then])
    {
        is_wide[follows.swap_remove(at)[1]] = true;
    }
    let narrowed = &mut selector.tiled.borrow_mut().narrowed;
    narrowed.extend(touched.into_iter().filter(|buffer| !is_wide[buffer.0]));
    schedule.store_as_halves(set.half, |buffer| narrowed.contains(&buffer));
}

/// The kernel of a max pool between two such buffers.
pub(super) fn fit_pool(selector: &Selector<'_>, task: &Task) -> Result<Option<Fitted>> {
    let (Kind::Pool { window, .. }, Some(set)) = (&task.kind, selector.machine.isa.tiles) else {
        return Ok(None);
    };
    let Some(x) =
        pooled(task).filter(|x| selector.tiled.borrow().narrowed.contains(&x.buffer)).cloned()
    else {
        return Ok(None);
    };
    let (shape, window) = (&task.output.layout.shape, encode_window(window));
    let (outputs, taps) = ([shape[1], shape[2], shape[3]], window.map(|axis| axis.size));
    let cycles = (task.output.layout.elements() * taps.iter().product::<usize>()) as f64 / 6.0;
    let split = selector.split(task, shape[..4].iter().product(), cycles)?;
    Ok(Some(Fitted::new(task, family::pool_halves.on(set), split, move |task, encoder| {
        let mut x = encoder.locate(&x);
        x.layout.shape.insert(0, 1);
        x.layout.strides.insert(0, 0);
        let rows = epilogue::as_rows(&task.output.layout).expect("it is rows");
        let output = encoder.locate(&task.output.with(rows)).view();
        CodePool { left: Windows { x: x.view(), window, outputs }, output }
    })))
}
