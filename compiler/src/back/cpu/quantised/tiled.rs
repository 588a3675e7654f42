//! Gives a product of codes to a matrix unit that reads its windows without gathering them.

use hardwire_kernels::cpu::family;
use hardwire_kernels::params::TiledCodes;

use super::epilogue::Epilogue;
use super::packing::{Columns, first_sum};
use crate::Result;
use crate::back::cpu::fit::{Fitted, Selector};
use crate::back::cpu::tiled::{Factors, Shape, Tiled, is_asked_for};
use crate::schedule::{Rewriter, Task};

/// The shape of a task that is to go there, rather than take so many cycles alone under that `id`.
pub(super) fn shape(
    selector: &Selector<'_>,
    task: &Task,
    finishing: usize,
    (id, cycles): (&str, impl FnOnce() -> f64),
) -> Option<Shape> {
    let shape = selector
        .machine
        .isa
        .tiles
        .filter(|set| set.is_matrix)
        .and_then(|_| Shape::of(task, Factors::Codes, finishing))?;
    // The others read a matrix of any depth where it lies, and few panels do not repay a copy.
    let copies_needlessly =
        shape.is_matrix() && !shape.is_ready() && (shape.columns < 96 || shape.channels() < 32);
    let pays =
        || shape.cycles_alone(selector) < if copies_needlessly { 0.8 } else { 1.15 } * cycles();
    is_asked_for(selector, task, id).unwrap_or_else(pays).then_some(shape)
}

/// `zero` is that of the left side. The weights have none.
pub(super) fn fit(
    selector: &Selector<'_>,
    (original, task): (&Task, &mut Task),
    (shape, weights, zero): (Shape, Columns, i32),
    epilogue: Epilogue,
    rewriter: &mut Rewriter<'_>,
) -> Result<Fitted> {
    let set = selector.machine.isa.tiles.expect("it has a shape");
    let (tiled, split) = Tiled::new(selector, shape, task, rewriter)?;
    Ok(Fitted::new(original, family::tiled_codes.on(set), split, move |task, encoder| {
        let columns = weights.bytes().chunks(weights.shape[2]);
        let firsts = Vec::from_iter(columns.map(|column| first_sum(column, [zero, 0])));
        let tiling = tiled.encode(&[weights.bytes()], &firsts, encoder);
        let rescaling = epilogue.encode(&task.output, encoder);
        TiledCodes { tiling, zero: zero as isize, rescaling }
    }))
}
