//! Decision trees.

use hardwire_kernels::cpu::family;
use hardwire_kernels::params::{self, View};
use hardwire_kernels::targets::sets::GENERAL;

use super::fit::{Fitted, Selector};
use crate::Result;
use crate::ir::Forest;
use crate::schedule::{Rewriter, Task};

/// Few paths are longer, however deep the deepest is.
const USUAL_DEPTH: usize = 12;
const CYCLES_A_TEST: f64 = 3.0;

pub(super) fn fit(
    selector: &Selector<'_>,
    task: &mut Task,
    forest: &Forest,
    rewriter: &mut Rewriter<'_>,
) -> Result<Fitted> {
    let (&Forest { trees, depth, op, .. }, word) = (forest, forest.nodes.dtype());
    let &[rows, features] = task.inputs[0].shape() else { unreachable!("it takes a matrix") };
    if task.inputs[0].as_view().is_none_or(|x| features > 1 && x.layout.strides[1] != 1) {
        rewriter.copy_input(task, 0, forest.dtype);
    }
    let tests = trees * depth.min(USUAL_DEPTH);
    let (choice, parts) = selector.split(task, rows, CYCLES_A_TEST * (rows * tests) as f64)?;
    // A microcontroller has no memory to spare for keys.
    let processor = selector.machine.isa;
    let is_keyed = !processor.is_small && 2 * trees > params::Forest::LANES && tests >= features;
    let row = params::Forest::probes(features);
    let block = (processor.caches[1] / 4 / (row * word.size())).clamp(1, rows.div_ceil(parts));
    if is_keyed {
        rewriter.scratch(task, parts * block * row * word.size());
    }
    let family = if is_keyed { family::forest_keyed } else { family::forest };
    Ok(Fitted::new(task, family.on(&GENERAL), (choice, parts), move |task, encoder| {
        params::Forest {
            x: encoder.input(task, 0),
            nodes: encoder.input(task, 1),
            leaves: encoder.input(task, 2),
            output: encoder.output(task),
            keys: match is_keyed {
                true => encoder.scratch(task, word, [parts, block * row]),
                false => View::none(),
            },
            block,
            trees,
            depth,
            op: op.into(),
        }
    }))
}
