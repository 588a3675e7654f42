//! The kinds of task, and the task or the mere change of view that each primitive becomes.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::Lowering;
use super::operations::{in_three, of_nothing};
use crate::ir::{
    Cell, Combine, Custom, DType, Forest, NormKind, Op, PoolKind, ReduceOp, Scoring, TensorType,
    WindowAxis,
};
use crate::schedule::{Control, Elementwise, Expr, Operand, Task, View};

/// What a task computes. Each means what the [`Op`] of its name does, on fixed ranks.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    /// No inputs: the program alone, at any rank.
    Map,
    /// `[a: [batch.., m, k], b: [batch.., k, n]]` to `[batch.., m, n]`. Batch sizes are equal, and
    /// a product with one matrix on the right has no batch.
    MatMul,
    /// `[x: [n, d, h, w, c], weight: [o, kd, kh, kw, c / groups]]` to `[n, d', h', w', o]`.
    Conv {
        window: [WindowAxis; 3],
        groups: usize,
    },
    /// `[x: [n, d, h, w, c]]` to `[n, d', h', w', c]`.
    Pool {
        kind: PoolKind,
        window: [WindowAxis; 3],
    },
    /// `[x: [outer, length, inner]]` to `[outer, inner]`.
    Reduce(ReduceOp),
    /// `[x: [rows, length]]` to the same shape.
    Softmax {
        log: bool,
    },
    /// `[x: [rows, length], exponentials]` to `[rows, length]`.
    CodeSoftmax(DType),
    /// `[x: [rows, length], scale: [length], bias: [length]]` to `[rows, length]`.
    Norm {
        kind: NormKind,
        epsilon: f32,
    },
    /// `[q: [b, s, h, d], k: [b, t, g, d], v: [b, t, g, e], mask?: [b, h, s, t], spans?: [b, s, 2]]`
    /// to `[b, s, h, e]`. See [`Task::mask_and_spans`].
    Attention(Scoring),
    /// `[data: [outer, length, inner], indices: [count]]` to `[outer, count, inner]`.
    Gather,
    /// `[data: [outer, length, inner], indices: [count, taps], weights: [count, taps]]` to
    /// `[outer, count, inner]`: the weighted sum of the rows that each gathers. CPUs only.
    Blend {
        /// Whether a term is 0 wherever its weight is.
        skips_zeros: bool,
    },
    /// `[indices: [m], updates: [m, w]]` into `[n, w]`, which already holds the data.
    Scatter(Option<Combine>),
    /// `[update: [b, outer, m, inner], spans: [b, 2]]` into `[b, outer, n, inner]`, which has any
    /// strides and already holds the target.
    Write,
    /// `[x: [rows, length]]` to the same shape.
    Scan(Combine),
    /// `[x: [rows, length]]` to `[rows, keep]` indices.
    Sort {
        descending: bool,
    },
    /// `[boxes: [b, n, 4], scores: [b, classes, n], overlap: [], least_score: []]` to
    /// `[b, classes, keep]` indices.
    Suppress,
    /// `[x: [rows, features], nodes, leaves]` to `[rows, targets]`. The last two are the forest's tables.
    Forest(Arc<Forest>),
    /// `[weights, sums: [steps, rows, gates * width], states: [rows, width].., live?: [steps, rows]]` to
    /// `[steps + states, rows, width]`: the result of each step, and then the last states. CPUs only.
    Recurrence(Arc<Cell>),
    /// Ends the run with this entry of [`crate::schedule::Schedule::failures`] if an element of
    /// `[x: [count]]` is outside the range. It writes nothing.
    Check {
        range: RangeInclusive<i64>,
        failure: usize,
    },
    /// Dense inputs to these dense results. The task's own output is empty.
    Custom {
        op: Arc<Custom>,
        results: Vec<View>,
    },
    Control(Control),
}

impl Lowering {
    /// The result, of type `ty`, of any operation but a parameter or a tuple.
    pub(super) fn operation(
        &mut self,
        op: &Op,
        mut operands: Vec<Operand>,
        ty: &TensorType,
    ) -> Operand {
        if let Some(result) = of_nothing(op, &operands, ty) {
            return result;
        }
        match op {
            Op::Constant(tensor) => Operand::Constant(tensor.clone()),
            Op::Result(index) => operands[*index].clone(),
            Op::CodeSoftmax(dtype) => self.rows(Kind::CodeSoftmax(*dtype), operands, ty),
            Op::Unary(_)
            | Op::Binary(_)
            | Op::Select
            | Op::Cast(_)
            | Op::Quantise(_)
            | Op::Dequantise(_)
            | Op::Rescale(_) => {
                self.elementwise(Expr::of(op).expect("it is elementwise"), operands, ty)
            }
            &Op::Bitcast(dtype) => match &operands[0] {
                Operand::View(x) => View { dtype, ..x.clone() }.into(),
                Operand::Constant(x) => Operand::Constant(x.bitcast(dtype)),
            },
            Op::Reshape(shape) => self.reshape(operands[0].clone(), shape),
            Op::Transpose(order) => operands[0].viewed(|layout| layout.transposed(order)),
            Op::Broadcast(shape) => operands[0].broadcast(shape),
            Op::Slice { starts, steps, shape } => {
                operands[0].viewed(|layout| layout.sliced(starts, steps, shape))
            }
            Op::Concat(axis) => self.concat(*axis, operands, ty),
            Op::Reduce { op, axes } => self.reduce(*op, axes, operands[0].clone(), ty),
            Op::Scan(op) => self.rows(Kind::Scan(*op), operands, ty),
            &Op::Sort { descending, .. } => self.rows(Kind::Sort { descending }, operands, ty),
            Op::Suppress { .. } => self.task(Kind::Suppress, operands, &ty.shape, ty),
            Op::Forest(forest) => {
                operands.extend(
                    [&forest.nodes, &forest.leaves].map(|it| Operand::Constant(it.clone())),
                );
                self.task(Kind::Forest(forest.clone()), operands, &ty.shape, ty)
            }
            &Op::Softmax { log } => self.rows(Kind::Softmax { log }, operands, ty),
            &Op::Norm { kind, epsilon } => self.rows(Kind::Norm { kind, epsilon }, operands, ty),
            Op::Gather { axis } => self.gather(*axis, &operands[0], &operands[1], ty),
            &Op::Scatter(combine) => {
                let (output, name) = (self.copied(operands.remove(0)), self.name.clone());
                self.push(Task::new(
                    name,
                    Kind::Scatter(combine),
                    ty.dtype,
                    operands,
                    output.clone(),
                ));
                output.into()
            }
            Op::MatMul => self.matmul(&operands[0], &operands[1], ty),
            &Op::Conv { ref window, groups } => {
                self.windowed(Kind::Conv { window: in_three(window), groups }, operands, ty)
            }
            Op::QuantisedMatMul { zeros } => self.quantised(&Op::MatMul, *zeros, operands, ty),
            &Op::QuantisedConv { ref window, groups, zeros } => {
                self.quantised(&Op::Conv { window: window.clone(), groups }, zeros, operands, ty)
            }
            &Op::Pool { kind, ref window } => {
                self.windowed(Kind::Pool { kind, window: in_three(window) }, operands, ty)
            }
            &Op::Attention(scoring) => {
                let (q, k) = (operands[0].shape(), operands[1].shape());
                let (scores, spans) = ([q[0], q[2], q[1], k[1]], [q[0], q[1], 2]);
                for x in &mut operands[3..] {
                    *x = x.broadcast(if x.dtype().is_float() { &scores } else { &spans });
                }
                self.task(Kind::Attention(scoring), operands, &ty.shape, ty)
            }
            Op::Parameter
            | Op::Check(_)
            | Op::Write { .. }
            | Op::If(_)
            | Op::Loop(_)
            | Op::Custom(_) => {
                unreachable!("the caller takes `{}`", op.name())
            }
        }
    }
}

/// Says what it computes, such as `conv 3x3, add, max`.
impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let taps = |[d, h, w]: &[WindowAxis; 3]| match d.size {
            1 => format!("{}x{}", h.size, w.size),
            _ => format!("{}x{}x{}", d.size, h.size, w.size),
        };
        let kind = match &self.kind {
            Kind::Map => None,
            Kind::MatMul => Some("matmul".to_owned()),
            Kind::Conv { window, groups: 1 } => Some(format!("conv {}", taps(window))),
            Kind::Conv { window, groups } => {
                Some(format!("conv {} in {groups} groups", taps(window)))
            }
            Kind::Pool { kind, window } => Some(format!("{kind:?} pool {}", taps(window))),
            Kind::Reduce(op) => Some(format!("reduce {op:?}")),
            Kind::Softmax { log } => Some(if *log { "log softmax" } else { "softmax" }.to_owned()),
            Kind::CodeSoftmax(_) => Some("softmax of codes".to_owned()),
            Kind::Norm { kind, .. } => Some(format!("{kind:?} norm")),
            Kind::Attention { .. } => Some("attention".to_owned()),
            Kind::Gather => Some("gather".to_owned()),
            Kind::Blend { .. } => Some("weighted gather".to_owned()),
            Kind::Scatter(_) => Some("scatter".to_owned()),
            Kind::Write => Some("write".to_owned()),
            Kind::Scan(op) => Some(format!("scan {op:?}")),
            Kind::Sort { .. } => Some("sort".to_owned()),
            Kind::Suppress => Some("suppress".to_owned()),
            Kind::Recurrence(cell) => Some(format!("{:?} layer", cell.kind)),
            Kind::Forest(forest) => Some(format!("{forest:?}")),
            Kind::Check { range, .. } => Some(format!("check {range:?}")),
            Kind::Custom { op, .. } => return write!(f, "custom {}", op.name),
            Kind::Control(Control::Label(label)) => Some(format!("label {label}")),
            Kind::Control(Control::Jump(label)) => Some(format!("jump to {label}")),
            Kind::Control(Control::JumpUnless(label)) => Some(format!("jump to {label} unless")),
            Kind::Control(Control::FailIf(_)) => Some("fail if".to_owned()),
        };
        let parts = kind.into_iter().chain(self.program.as_ref().map(Elementwise::to_string));
        f.write_str(&parts.collect::<Vec<_>>().join(", ").to_lowercase())
    }
}
