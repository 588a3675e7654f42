//! The passes of a sort: the kernels of `sort.hip`.

use hardwire_kernels::hip::kernel;

use super::moves;
use crate::Result;
use crate::back::gpu::instance::{Instance, Kernel};
use crate::back::gpu::output::Output;

const THREADS: usize = 128;
/// The most columns that the first pass sorts in one workgroup.
const FIRST_SPAN: usize = 2048;
/// The lists that each later pass makes one of.
const WAYS: usize = 8;

/// A pass leaves a list for each stretch of `span` columns: its first `keep` elements, in order.
#[derive(Clone, Copy)]
pub(in crate::back::gpu) struct SortPass {
    span: usize,
    keep: usize,
}

impl SortPass {
    /// Those that give the first `keep` of a row. The last leaves one list.
    pub fn all(columns: usize, keep: usize) -> Vec<Self> {
        let first = columns.next_power_of_two().min(FIRST_SPAN);
        let spans =
            std::iter::successors(Some(first), |&span| (span < columns).then(|| span * WAYS));
        spans.map(|span| Self { span, keep: keep.min(span) }).collect()
    }

    /// The indices that it has room for in a row.
    pub fn places(self, columns: usize) -> usize {
        columns.div_ceil(self.span) * self.keep
    }

    /// The task's second input, if it has one, holds the lists of the pass before.
    pub(super) fn instantiate(
        self,
        instance: &mut Instance<'_>,
        descending: bool,
    ) -> Result<Kernel> {
        let (Self { span, keep }, inputs) = (self, &instance.task.inputs);
        let (rows, columns) = (inputs[0].shape()[0], inputs[0].shape()[1]);
        let function = if inputs.len() == 1 { kernel::sort } else { kernel::merge_sorted };
        let choice = moves::only(instance, function.name, [rows, columns, keep])?;
        instance.sizes(&[("ROWS", rows), ("COLUMNS", columns), ("KEEP", keep)]);
        instance.sizes(&[("SPAN", if inputs.len() == 1 { span } else { span / WAYS })]);
        instance.flags(&[("DESCENDING", descending)]);
        instance.matrix("x", &inputs[0]);
        if let Some(lists) = inputs.get(1) {
            let held = keep.min(span / WAYS);
            instance.sizes(&[("WAYS", WAYS), ("HELD", held), ("FIRST_STEP", 1 << held.ilog2())]);
            instance.matrix("lists", lists);
        }
        Output::new(instance).add_to(instance);
        Ok(match inputs.get(1) {
            Some(lists) => Kernel::new(function, choice, lists.ty().elements(), THREADS),
            None => {
                let pairs = (rows * columns.next_multiple_of(span)).div_ceil(2);
                Kernel::new(function, choice, pairs, THREADS.max(span / 2))
            }
        })
    }
}
