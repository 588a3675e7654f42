//! One unit of work.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{BufferId, Operand, Program, View};
use crate::Config;
use crate::ir::{
    Combine, Custom, DType, Layout, NormKind, PoolKind, ReduceOp, Scoring, WindowAxis,
};
use crate::plan::{Choice, Step};

/// A computation, and the elementwise program that finishes its result.
///
/// Whatever a task writes overlaps nothing that it reads, and has at least one element. Each
/// reduced dimension has at least one element too.
#[derive(Clone, Debug)]
pub(crate) struct Task {
    /// The layer or source node that it came from.
    pub name: Arc<str>,
    pub kind: Kind,
    /// The type that `kind` computes in; for a product, the type that its factors are rounded to.
    /// 16-bit floats accumulate in `f32`. Float operands may be stored in another float type.
    pub dtype: DType,
    pub inputs: Vec<Operand>,
    /// Makes a `MatMul` or a `Conv` quantised: it multiplies two 8-bit inputs, each less its zero,
    /// and computes [`Self::sum_type`]. Padding adds nothing. `dtype` is the first input's.
    pub zeros: Option<[i32; 2]>,
    /// The body of a map, or the optional epilogue of any kind from `MatMul` to `Gather`.
    pub program: Option<Program>,
    /// Dense, unless this is a map or its back end asked for more. Control tasks have an empty one.
    pub output: View,
    /// Further buffers that the task uses, such as a back end's scratch space.
    pub scratch: Vec<BufferId>,
    /// The user's choices for its kernel.
    pub config: Config,
}

/// What a task computes. Each means what the [`crate::ir::Op`] of its name does, on fixed ranks.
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
    /// `[x: [rows, length], scale: [length], bias: [length]]` to `[rows, length]`.
    Norm {
        kind: NormKind,
        epsilon: f32,
    },
    /// `[q: [b, s, h, d], k: [b, t, h, d], v: [b, t, h, e], mask?: [b, h, s, t]]` to `[b, s, h, e]`.
    Attention(Scoring),
    /// `[data: [outer, length, inner], indices: [count]]` to `[outer, count, inner]`.
    Gather,
    /// `[indices: [m], updates: [m, w]]` into `[n, w]`, which already holds the data.
    Scatter(Option<Combine>),
    /// `[x: [rows, length]]` to the same shape.
    Scan(Combine),
    /// `[x: [rows, length]]` to `[rows, keep]` indices.
    Sort {
        descending: bool,
    },
    /// Ends the run with this entry of [`super::Schedule::failures`] if an element of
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

/// A change of course. The conditional ones read `[flag: []]`, a `bool` in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Control {
    /// A place to jump to.
    Label(usize),
    Jump(usize),
    JumpUnless(usize),
    /// Ends the run with this entry of [`super::Schedule::failures`].
    FailIf(usize),
}

impl Task {
    /// A task with no program, scratch or choices.
    pub fn new(
        name: Arc<str>,
        kind: Kind,
        dtype: DType,
        inputs: Vec<Operand>,
        output: View,
    ) -> Self {
        let (scratch, config) = (Vec::new(), Config::default());
        Self { name, kind, dtype, inputs, zeros: None, program: None, output, scratch, config }
    }

    /// Fills `output` with the results of `program`.
    pub fn map(name: Arc<str>, program: Program, output: View) -> Self {
        let task = Self::new(name, Kind::Map, program.dtype(), Vec::new(), output);
        Self { program: Some(program), ..task }
    }

    /// A task that writes no output of its own.
    pub fn without_output(name: Arc<str>, kind: Kind, inputs: Vec<Operand>) -> Self {
        let nothing =
            View { buffer: BufferId::STATES, dtype: DType::U8, layout: Layout::dense(&[0]) };
        Self::new(name, kind, DType::U8, inputs, nothing)
    }

    /// The inputs, and then the program's operands.
    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.inputs.iter().chain(self.program.iter().flat_map(|program| &program.operands))
    }

    /// See [`Self::operands`].
    pub fn operands_mut(&mut self) -> impl Iterator<Item = &mut Operand> {
        self.inputs.iter_mut().chain(self.program.iter_mut().flat_map(|p| &mut p.operands))
    }

    /// The views that it writes.
    pub fn writes(&self) -> &[View] {
        match &self.kind {
            Kind::Custom { results, .. } => results,
            Kind::Check { .. } | Kind::Control(_) => &[],
            _ => std::slice::from_ref(&self.output),
        }
    }

    /// Every buffer that must be live while it runs.
    pub fn buffers(&self) -> impl Iterator<Item = BufferId> {
        let views = self.operands().filter_map(Operand::as_view).chain(self.writes());
        // A failed run leaves the states as they were, so no write to them may pass a check.
        let guarded = matches!(self.kind, Kind::Check { .. }).then_some(BufferId::STATES);
        views.map(|view| view.buffer).chain(self.scratch.iter().copied()).chain(guarded)
    }

    /// Multiply-adds.
    pub fn macs(&self) -> u64 {
        let last = |input: usize| self.inputs[input].shape().last().copied().unwrap_or(1);
        let outputs = self.output.layout.elements();
        let macs = match self.kind {
            Kind::MatMul => outputs * last(0),
            Kind::Conv { .. } => outputs * self.inputs[1].shape()[1..].iter().product::<usize>(),
            Kind::Attention { .. } => {
                outputs / last(2) * self.inputs[1].shape()[1] * (last(0) + last(2))
            }
            _ => 0,
        };
        macs as u64
    }

    /// The least bytes that it must read and write.
    pub fn bytes(&self) -> u64 {
        let outputs = self.output.layout.elements();
        let read = |(index, operand): (usize, &Operand)| {
            let elements = operand.distinct_shape().iter().product::<usize>();
            match (&self.kind, operand, index) {
                (Kind::Gather, _, 0) => outputs.min(elements) * operand.dtype().size(),
                (Kind::MatMul | Kind::Conv { .. }, Operand::Constant(_), 0 | 1) => {
                    elements * self.dtype.size()
                }
                _ => elements * operand.dtype().size(),
            }
        };
        let written = self.writes().iter().map(|view| view.ty().bytes());
        self.operands().enumerate().map(read).chain(written).sum::<usize>() as u64
    }

    /// Describes the step that runs this task.
    pub fn step(&self, kernel: impl Into<String>, choice: Choice) -> Step {
        let constants = self.operands().filter_map(Operand::as_constant);
        Step {
            name: self.name.to_string(),
            kernel: kernel.into(),
            operation: self.to_string(),
            output: self.output.ty(),
            choice,
            macs: self.macs(),
            bytes: self.bytes(),
            constant_bytes: constants.map(|it| it.unbroadcast().ty().bytes() as u64).sum(),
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
            Kind::Norm { kind, .. } => Some(format!("{kind:?} norm")),
            Kind::Attention { .. } => Some("attention".to_owned()),
            Kind::Gather => Some("gather".to_owned()),
            Kind::Scatter(_) => Some("scatter".to_owned()),
            Kind::Scan(op) => Some(format!("scan {op:?}")),
            Kind::Sort { .. } => Some("sort".to_owned()),
            Kind::Check { range, .. } => Some(format!("check {range:?}")),
            Kind::Custom { op, .. } => return write!(f, "custom {}", op.name),
            Kind::Control(Control::Label(label)) => Some(format!("label {label}")),
            Kind::Control(Control::Jump(label)) => Some(format!("jump to {label}")),
            Kind::Control(Control::JumpUnless(label)) => Some(format!("jump to {label} unless")),
            Kind::Control(Control::FailIf(_)) => Some("fail if".to_owned()),
        };
        let parts = kind.into_iter().chain(self.program.as_ref().map(Program::to_string));
        f.write_str(&parts.collect::<Vec<_>>().join(", ").to_lowercase())
    }
}
