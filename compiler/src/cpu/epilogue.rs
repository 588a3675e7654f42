//! Divides an epilogue between a kernel's registers and the interpreter.

use hardwire_kernels::params::{self, Finish, Real};

use super::encode::{Encoder, Placed};
use super::map;
use crate::ir::{BinaryOp, DType, Layout, Tensor};
use crate::schedule::{Expr, Kind, Operand, Program, Task};

/// Kernels read the bias in whole panels, which have at most this many columns.
const WIDEST_PANEL: usize = 128;

/// The leading operations that registers can take: a bias and a residual, and then a clamp.
#[derive(Default)]
struct Slots {
    bias: Option<Tensor>,
    residual: Option<Operand>,
    low: Option<f32>,
    high: Option<f32>,
}

impl Slots {
    /// Takes `op` with this other argument, if there is a slot for it.
    fn take(&mut self, task: &Task, program: &Program, op: BinaryOp, other: Expr) -> bool {
        let shape = &task.output.layout.shape;
        let operand = match other {
            Expr::Literal(value) => Operand::Constant(Tensor::splat(DType::F32, shape, value)),
            Expr::Load(index) => program.operands[index].clone(),
            _ => return false,
        };
        let distinct = operand.distinct_shape();
        let bound = operand.as_constant().and_then(Tensor::as_splat).map(|x| x.to_f64() as f32);
        let (bound, unclamped) = (bound.filter(|x| !x.is_nan()), self.low.or(self.high).is_none());
        let takes_bias = self.bias.is_none()
            && !matches!(task.kind, Kind::Pool { .. })
            && distinct.iter().rev().skip(1).all(|&size| size == 1);
        let takes_residual = self.residual.is_none()
            && operand.dtype() == DType::F32
            && operand.as_view().map_or(distinct == *shape, |view| view.layout.is_dense());
        match (op, &operand, bound) {
            (BinaryOp::Add, Operand::Constant(bias), _) if unclamped && takes_bias => {
                self.bias = Some(bias.clone());
            }
            (BinaryOp::Add, ..) if unclamped && takes_residual => self.residual = Some(operand),
            (BinaryOp::Max, _, Some(low))
                if self.low.is_none() && self.high.is_none_or(|high| low <= high) =>
            {
                self.low = bound;
            }
            (BinaryOp::Min, _, Some(_)) if self.high.is_none() => self.high = bound,
            _ => return false,
        }
        true
    }
}

/// Fills the slots from the start of the epilogue. Returns what is left of it.
fn peel(task: &Task, slots: &mut Slots) -> Option<Program> {
    let mut program = task.program.clone()?;
    let mut current = program.instructions.iter().position(|step| step.expr == Expr::Computed)?;
    while current + 1 < program.instructions.len() {
        let readers: Vec<usize> = (current..program.instructions.len())
            .filter(|&at| map::arguments(program.instructions[at].expr).any(|read| read == current))
            .collect();
        let &[reader] = &readers[..] else { return Some(program) };
        let Expr::Binary(op, a, b) = program.instructions[reader].expr else {
            return Some(program);
        };
        let other = program.instructions[if a == current { b } else { a }].expr;
        if !slots.take(task, &program, op, other) {
            return Some(program);
        }
        program.instructions[reader].expr = Expr::Computed;
        current = reader;
    }
    None
}

/// What a kernel does to the sums of this task, whose output is `f32`. Its columns are divided
/// between `groups`.
pub(super) fn encode(task: &Task, groups: usize, encoder: &mut Encoder<'_>) -> Finish {
    let mut slots = Slots::default();
    let program = peel(task, &mut slots).map_or_else(map::empty, |rest| {
        map::encode(&rest.reading(task.output.clone().into()), &task.output, true, encoder)
    });
    let bias = slots.bias.map_or_else(params::View::none, |bias| pack_bias(&bias, groups, encoder));
    let residual = slots.residual.map_or_else(params::View::none, |residual| {
        let layout = Layout::dense(&[task.output.layout.elements()]);
        Placed { layout, ..encoder.place(&residual) }.view()
    });
    let low = Real::new(slots.low.unwrap_or(f32::NEG_INFINITY));
    Finish { bias, residual, low, high: Real::new(slots.high.unwrap_or(f32::INFINITY)), program }
}

fn pack_bias(bias: &Tensor, groups: usize, encoder: &mut Encoder<'_>) -> params::View<2> {
    let last = bias.shape().len() - 1;
    let row = (0..last).fold(bias.clone(), |bias, axis| bias.narrowed(axis, 0..1));
    let columns = row.elements() / groups;
    let (stride, readable) =
        (if groups > 1 { columns } else { 0 }, columns.next_multiple_of(WIDEST_PANEL));
    let offset = encoder.weights.add_with(4 * ((groups - 1) * columns + readable), |bytes| {
        row.copy_into(DType::F32, bytes, &Layout::dense(row.shape()));
    });
    params::View {
        strides: [stride as isize, 1],
        ..Placed::packed(offset, &[groups, readable]).view()
    }
}
