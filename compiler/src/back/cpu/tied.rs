//! Looks up the rows of a table in the panels of the product that shares its matrix.

use hardwire_kernels::cpu::family;
use hardwire_kernels::params::PanelGather;

use super::blocking::Problem;
use super::encode::Placed;
use super::fit::{Fitted, Selector};
use super::panels::{self, Packing};
use crate::Result;
use crate::ir::DType;
use crate::schedule::{Kind, Operand, Task};

/// Whether the task is such a lookup.
pub(super) fn suits(task: &Task) -> bool {
    let is_lookup = task.kind == Kind::Gather && task.config.is_tied;
    let Some(Operand::Constant(table)) = task.inputs.first().filter(|_| is_lookup) else {
        return false;
    };
    let is_float = matches!(table.dtype(), DType::F32 | DType::F16 | DType::BF16);
    is_float && table.shape()[0] == 1 && !table.is_packed() && table.as_quantised().is_none()
}

pub(super) fn fit(selector: &Selector<'_>, task: &Task) -> Result<Fitted> {
    let (table, count) = (&task.inputs[0], task.output.layout.shape[1]);
    let (length, depth, storage) = (table.shape()[1], table.shape()[2], table.dtype());
    let product = Problem {
        machine: selector.machine.for_columns(length),
        storage,
        batches: 1,
        groups: 1,
        rows: 1,
        depth,
        columns: length,
        windows: None,
        image: None,
        line: None,
    };
    let product = product.narrowed(table, true);
    let storage = product.storage;
    let packing = Packing::of_method(&product, selector.common_methods(&product, table.dtype())[0]);
    let split = selector.split(task, count, 8.0 * (count * depth) as f64)?;
    let kernel = family::panel_gather.on(selector.set(false));
    Ok(Fitted::new(task, kernel, split, move |task, encoder| {
        let (bytes, shape) = panels::pack(&task.inputs[0], packing);
        let placed = Placed::packed(encoder.weights.add_bytes(&bytes), &shape[1..]);
        PanelGather {
            panels: Placed { dtype: storage, ..placed }.view(),
            length,
            last: packing.last,
            paired: packing.paired.into(),
            indices: encoder.input(task, 1),
            output: encoder.locate(&task.output.reshaped_dense(&[count, depth])).view(),
        }
    }))
}
