//! What the fitting of a schedule leaves beside each task.

use super::beside::Beside;
use super::pooling::Pooling;
use super::routes::Route;
use super::{norms, pixels};
use crate::back::gpu::families::excite::{Excitation, Squeeze};
use crate::back::gpu::families::panels::{Panels, Unpacking};
use crate::back::gpu::families::thin::Thin;
use crate::back::gpu::families::thin_attention::ThinAttention;
use crate::back::gpu::families::{SortPass, Unfolding};
use crate::schedule::records::StepInfo;
use crate::schedule::{Kind, Task, View};

/// What a task's kernel must know besides the task.
#[derive(Clone, Default)]
pub(in crate::back::gpu) struct Fitting {
    /// Makes a map with an input and no program the unfolding of an image.
    pub unfolding: Option<Unfolding>,
    /// Whether it is a convolution for Hopper's stem kernel.
    pub stem: bool,
    /// The pool that such a convolution also does. The task's output is that of the pool.
    pub pooling: Option<Pooling>,
    /// Whether it is a convolution for the kernel that keeps a patch of the image.
    pub patch: bool,
    /// Whether it is a product that the machine's matrix cores cannot multiply.
    pub lacks_cores: bool,
    /// What a convolution of few channels does to each pixel first.
    pub pixels: Option<pixels::Pixels>,
    /// The code of zero in a quantised input that is summed as floats.
    pub zero: i32,
    /// Another product, whose sums are added to its own. The task has that one's input too.
    pub joined: Option<Task>,
    /// The map that its left factor goes through, as the epilogue of a task that writes that factor.
    /// The task has that one's operands too.
    /// For a reduction or a softmax, it is the map that gives the input.
    pub prologue: Option<Task>,
    /// The norm that its epilogue computes.
    pub norm: Option<norms::FoldedNorm>,
    /// Where it leaves the sums for a norm of its result.
    pub measures: Option<View>,
    /// Whether it should start with its last rows.
    pub backwards: bool,
    /// The check of a gather's indices.
    pub check: Option<Kind>,
    /// Whether it writes a state, and so must do nothing once a check has failed.
    pub is_guarded: bool,
    /// All that a product of few rows does.
    pub thin: Option<Thin>,
    /// All that an attention of few queries does.
    pub attention: Option<ThinAttention>,
    /// Whether another step has a product's weights too, so that nothing may be folded into them.
    pub shares: bool,
    /// Makes a map with an input and no program the unpacking of weights.
    pub unpacking: Option<Unpacking>,
    /// Where such a step has left a product's weights.
    pub unpacked: Option<View>,
    /// The table of a gather, if it lies as a product's weights do.
    pub table: Option<Panels>,
    /// Where it writes its rows, if they go out of order.
    pub route: Option<Route>,
    /// The two steps of a squeeze-and-excitation.
    pub squeezes: Option<Squeeze>,
    pub excites: Option<Excitation>,
    /// Which pass of a sort it is.
    pub sorts: Option<SortPass>,
    /// Its place among steps that run at the same time.
    pub beside: Option<Beside>,
}

impl Fitting {
    /// Whether a map does no more than its task says.
    pub fn is_plain(&self) -> bool {
        self.unfolding.is_none()
            && self.unpacking.is_none()
            && self.excites.is_none()
            && !self.is_guarded
    }

    /// Whether a product does more than its task, which the portable kernel cannot.
    pub fn does_more(&self) -> bool {
        self.pixels.is_some()
            || self.joined.is_some()
            || self.prologue.is_some()
            || self.norm.is_some()
            || self.measures.is_some()
            || self.unpacked.is_some()
    }

    /// Whether the task's epilogue and output say all that its kernel writes.
    pub fn writes_plainly(&self) -> bool {
        self.measures.is_none()
            && self.route.is_none()
            && self.pooling.is_none()
            && self.thin.is_none()
            && self.attention.is_none()
            && self.unpacked.is_none()
    }

    /// Adds what the task alone does not say about its step.
    pub fn describe(&self, mut step: StepInfo) -> StepInfo {
        if let Some(program) = self.prologue.as_ref().and_then(|it| it.program.as_ref()) {
            step.operation = format!("{program}, then {}", step.operation);
        }
        if let Some(pooling) = &self.pooling {
            let sums: usize = pooling.input.iter().product();
            step.macs = step.macs / step.output.elements() as u64 * sums as u64;
            step.operation += ", max pool";
        }
        if let Some(other) = &self.joined {
            step.operation = format!("{other} plus {}", step.operation);
            step.macs += other.macs();
            step.bytes += (other.inputs[1].ty().elements() * other.dtype.size()) as u64;
        }
        if let Some([(first, start), (_, other)]) = self.thin.as_ref().map(|it| &it.matrices[..]) {
            step.operation = format!("matmul and {}", step.operation);
            step.macs *= 2;
            step.bytes += if start == other { first.bytes() as u64 } else { 0 };
        }
        match &self.attention {
            Some(thin) if thin.merges => {
                (step.operation, step.macs, step.bytes) = ("merge".to_owned(), 0, 0)
            }
            Some(thin) if thin.appends.is_some() => step.operation.insert_str(0, "write, "),
            _ => {}
        }
        if self.pixels.is_some() {
            step.operation.insert_str(0, "scale, ");
        }
        if self.unpacking.is_some() {
            step.operation = "unpack".to_owned();
        }
        if self.norm.is_some() || self.thin.as_ref().is_some_and(|thin| thin.norm.is_some()) {
            step.operation += ", with a folded norm";
        }
        if let Some(Squeeze { weights, .. }) = &self.squeezes {
            step.operation += ", matmul";
            step.constant_bytes += weights.ty().bytes() as u64;
        }
        if let Some(Excitation { layers, weights }) = &self.excites {
            let first = layers[0].program.iter().map(ToString::to_string);
            let all =
                first.chain([layers[1].to_string(), step.operation]).filter(|it| !it.is_empty());
            step.operation = Vec::from_iter(all).join(", ");
            step.macs += layers[0].macs() + layers[1].macs();
            step.constant_bytes += weights.ty().bytes() as u64;
        }
        if self.route.is_some() {
            step.operation += ", reordered";
        }
        if let Some(Kind::Check { range, .. }) = &self.check {
            step.operation = format!("check {range:?}, {}", step.operation);
        }
        if let Some(Beside::Later) = self.beside {
            step.operation += ", beside the step before";
        }
        step
    }
}
