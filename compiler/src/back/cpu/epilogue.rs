//! Divides an epilogue between a kernel's registers, its activation and a map of its own.

use hardwire_kernels::params::{self, Finish, List, Real};

use super::activation::{self, Found};
use super::encode::{Encoder, Placed};
use super::map;
use crate::ir::{BinaryOp, DType, Layout, Tensor};
use crate::schedule::{Elementwise, Expr, Instruction, Kind, Operand, Rewriter, Task};

/// Kernels read the bias in whole vectors, which have at most this many lanes.
const WIDEST_VECTOR: usize = 16;

/// An epilogue, in the order in which it is applied.
#[derive(Default)]
pub(super) struct Stages {
    bias: Option<Tensor>,
    residual: Option<Operand>,
    low: Option<f32>,
    high: Option<f32>,
    activation: Option<Found>,
    /// The epilogue's instruction that all this gives, and whether that is its last.
    end: usize,
    pub is_whole: bool,
    /// The 16-bit type that the residual may have.
    half: Option<DType>,
}

impl Stages {
    /// Takes as much as it can from the start of a task's epilogue.
    pub fn of(task: &Task) -> Self {
        Self::taken(task, None)
    }

    /// The same for a kernel whose residual may have 16 bits.
    pub fn with_halves(task: &Task) -> Self {
        Self::taken(task, Some(half_of(task)))
    }

    fn taken(task: &Task, half: Option<DType>) -> Self {
        let mut stages = Self { is_whole: true, half, ..Self::default() };
        let Some(mut program) = task.program.clone() else { return stages };
        let computed = program.instructions.iter().position(|step| step.expr == Expr::Computed);
        let mut current = computed.expect("an epilogue reads its task's result");
        while let Some((reader, op, other)) = only_reader(&program, current)
            && stages.take(task, &program, op, other)
        {
            program.instructions[reader].expr = Expr::Computed;
            current = reader;
        }
        if let Some((found, end)) = activation::find(&program, current) {
            (stages.activation, current) = (Some(found), end);
        }
        (stages.end, stages.is_whole) = (current, current + 1 == program.instructions.len());
        stages
    }

    /// Takes `op` with this other argument into the registers, if there is a slot for it.
    fn take(&mut self, task: &Task, program: &Elementwise, op: BinaryOp, other: Expr) -> bool {
        let shape = &task.output.layout.shape;
        let operand = match other {
            Expr::Literal(value) => Operand::Constant(Tensor::splat(DType::F32, shape, value)),
            Expr::Load(index) => program.operands[index].clone(),
            _ => return false,
        };
        let bound = operand.as_constant().and_then(Tensor::as_splat).map(|x| x.to_f64() as f32);
        let (bound, unclamped) = (bound.filter(|x| !x.is_nan()), self.low.or(self.high).is_none());
        let takes_bias = self.bias.is_none()
            && !matches!(task.kind, Kind::Pool { .. })
            && self.residual.as_ref().is_none_or(|earlier| earlier.as_view().is_some())
            && operand.is_bias();
        let takes_residual = self.residual.is_none()
            && (operand.dtype() == DType::F32 || self.half == Some(operand.dtype()))
            && as_rows(&stored(&operand)).is_some();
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

/// Whether the task's kernel has a [`Finish`], if it is an `f32` one, and its epilogue suits that.
pub(super) fn has_finish(task: &Task) -> bool {
    let computed = |program: &Elementwise| {
        program.instructions.iter().filter(|step| step.expr == Expr::Computed).count()
    };
    matches!(task.kind, Kind::MatMul | Kind::Conv { .. } | Kind::Pool { .. })
        && task.program.as_ref().is_none_or(|program| computed(program) == 1)
}

/// Whether such a kernel can do all of the epilogue, and write the output.
pub(super) fn is_finished_by_kernel(task: &Task) -> bool {
    has_finish(task)
        && task.output.dtype == DType::F32
        && as_rows(&task.output.layout).is_some()
        && Stages::of(task).is_whole
}

/// Leaves the task with what its kernel can finish, in a new `f32` buffer. Returns the map that
/// must follow it, which does the rest and writes the old output.
#[must_use]
pub(super) fn split(task: &mut Task, rewriter: &mut Rewriter<'_>) -> Task {
    let end = Stages::of(task).end;
    let first = task.program.as_mut().map(|program| {
        let instructions = program.instructions[..=end].to_vec();
        let first = pruned(&Elementwise { instructions, ..program.clone() });
        program.instructions[end].expr = Expr::Computed;
        *program = pruned(program);
        first
    });
    let rest = rewriter.split_output(task, DType::F32);
    task.program = first.filter(|first| first.instructions.len() > 1);
    rest
}

/// Only what the result depends on.
pub(super) fn pruned(program: &Elementwise) -> Elementwise {
    let (mut kept, mut numbers) = (Elementwise::default(), Vec::new());
    for (&step, last_use) in program.instructions.iter().zip(map::last_uses(program)) {
        numbers.push(kept.instructions.len());
        let expr = match (step.expr, last_use) {
            (_, None) => continue,
            (Expr::Load(operand), _) => {
                kept.operands.push(program.operands[operand].clone());
                Expr::Load(kept.operands.len() - 1)
            }
            (expr, _) => expr.renumbered(|argument| numbers[argument]),
        };
        kept.instructions.push(Instruction { expr, ..step });
    }
    kept
}

/// The binary operation that alone reads an instruction, with its other argument.
pub(super) fn only_reader(program: &Elementwise, read: usize) -> Option<(usize, BinaryOp, Expr)> {
    let mut readers = (read..program.instructions.len()).filter(|&at| {
        map::arguments(program.instructions[at].expr).any(|argument| argument == read)
    });
    let (Some(reader), None) = (readers.next(), readers.next()) else { return None };
    let Expr::Binary(op, a, b) = program.instructions[reader].expr else { return None };
    Some((reader, op, program.instructions[if a == read { b } else { a }].expr))
}

/// How an operand will lie in memory.
pub(super) fn stored(operand: &Operand) -> Layout {
    match operand {
        Operand::View(view) => view.layout.clone(),
        constant => Layout::dense(&constant.distinct_shape()).broadcast(constant.shape()),
    }
}

/// The layout as evenly spaced rows of adjacent elements, if that is what it is.
pub(super) fn as_rows(layout: &Layout) -> Option<Layout> {
    let columns = layout.shape.last().copied().unwrap_or(1);
    let mut rows = layout.reshaped(&[layout.elements() / columns, columns])?;
    if rows.shape[0] == 1 {
        rows.strides[0] = columns as isize;
    }
    if columns == 1 {
        rows.strides[1] = 1;
    }
    (rows.strides[1] == 1).then_some(rows)
}

/// The 16-bit type of the tiled kernels that could take a task.
pub(super) fn half_of(task: &Task) -> DType {
    if task.dtype == DType::F16 { DType::F16 } else { DType::BF16 }
}

/// What a kernel does to the sums of this task, whose output is rows.
pub(super) fn encode(task: &Task, encoder: &mut Encoder<'_>) -> Finish {
    encode_stages(Stages::of(task), task, encoder)
}

pub(super) fn encode_stages(stages: Stages, task: &Task, encoder: &mut Encoder<'_>) -> Finish {
    let rows = |placed: Placed| {
        Placed { layout: as_rows(&placed.layout).expect("it is rows"), ..placed }.view()
    };
    assert!(stages.is_whole, "the rest of the epilogue was split off");
    let activation = stages.activation.map(|found| {
        let slopes = found.slopes.and_then(|at| task.program.as_ref()?.operands[at].as_constant());
        let slopes = slopes.map_or_else(params::View::none, |all| pack_row(all, 0, encoder));
        found.encode(encoder.fast_math, slopes)
    });
    Finish {
        output: rows(encoder.locate(&task.output)),
        bias: stages
            .bias
            .map_or_else(params::View::none, |bias| pack_row(&bias, WIDEST_VECTOR, encoder)),
        residual: stages
            .residual
            .map_or_else(params::View::none, |addend| rows(encoder.place(&addend))),
        low: Real::new(stages.low.unwrap_or(f32::NEG_INFINITY)),
        high: Real::new(stages.high.unwrap_or(f32::INFINITY)),
        activation: activation.map_or(List::EMPTY, |activation| encoder.list(&[activation])),
    }
}

/// Stores the first of a constant's rows, and `spare` zeros.
fn pack_row(rows: &Tensor, spare: usize, encoder: &mut Encoder<'_>) -> params::View<1> {
    let leading = rows.shape().len().saturating_sub(1);
    let row = (0..leading).fold(rows.clone(), |rest, axis| rest.narrowed(axis, 0..1));
    let readable = row.elements() + spare;
    let offset = encoder.weights.add_with(4 * readable, |bytes| {
        row.copy_into(DType::F32, bytes, &Layout::dense(row.shape()));
    });
    Placed::packed(offset, &[readable]).view()
}
