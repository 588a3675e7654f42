//! Refusing every attribute that an operator never read, since it might change the answer.

use super::call::Call;
use crate::import::faults::CUT_OR_REPLACE;
use crate::import::ports::quoted;
use crate::{Error, Result};

/// These repeat the element types of the operands, which are known.
const OPERAND_TYPES: &[&str] = &[
    "Index",
    "SrcT",
    "T",
    "TI",
    "Ta",
    "Taxis",
    "Tb",
    "Tblock_shape",
    "Tcrops",
    "Tdim",
    "Tidx",
    "Tindices",
    "Tk",
    "Tlen",
    "Tmultiples",
    "Tpaddings",
    "Tparams",
    "Tperm",
    "Tshape",
    "U",
];

/// Whether an attribute cannot change what an operator gives.
fn is_inert(operator: &str, attribute: &str) -> bool {
    match (operator, attribute) {
        // TensorFlow keeps such names for its own notes, as on shapes and devices.
        _ if attribute.starts_with('_') => true,
        _ if OPERAND_TYPES.contains(&attribute) => true,
        ("Const" | "PlaceholderWithDefault", "dtype") | ("Fill", "index_type") => true,
        // The number of operands.
        ("AddN" | "ConcatV2" | "Einsum" | "Merge" | "Pack" | "ShapeN", "N") => true,
        // The inputs have been made from these, and a default has its own shape.
        ("Placeholder", "dtype" | "shape") | ("PlaceholderWithDefault", "shape") => true,
        // The choice of a kernel.
        ("Conv2D" | "Conv2DBackpropInput", "use_cudnn_on_gpu") => true,
        // Marks and messages for taking gradients.
        ("MatMul", "grad_a" | "grad_b") | ("PreventGradient", "message") => true,
        ("BatchMatMul" | "BatchMatMulV2" | "BatchMatMulV3", "grad_x" | "grad_y") => true,
        // It updates the running statistics, which are results that are refused.
        ("FusedBatchNorm" | "FusedBatchNormV2" | "FusedBatchNormV3", "exponential_avg_factor") => {
            true
        }
        // Shapes that do not broadcast are refused either way.
        ("Equal" | "NotEqual", "incompatible_shape_error") => true,
        // Indices are always checked, and the sorted order is always allowed.
        ("Gather", "validate_indices") | ("TopKV2", "sorted") => true,
        // How much of its data a failure prints.
        ("Assert", "summarize") => true,
        // An `If` is only lowered as the guard of an assertion, which has been found by these.
        ("If", "then_branch" | "else_branch" | "Tcond" | "Tin" | "Tout" | "output_shapes") => true,
        _ => false,
    }
}

impl Call<'_> {
    /// Refuses an attribute that was not read, or not as the type that it has.
    pub fn check_all_read(&self) -> Result<()> {
        let read = self.read.borrow();
        for name in self.node.attr.keys().filter(|name| !is_inert(&self.node.op, name)) {
            let (fault, help) = match read.get(name.as_str()) {
                Some(true) => continue,
                Some(false) => ("has the wrong type", "export the model again"),
                None => ("is not supported", CUT_OR_REPLACE),
            };
            return Err(
                Error::new(format!("its attribute {} {fault}", quoted(name))).with_help(help)
            );
        }
        Ok(())
    }
}
