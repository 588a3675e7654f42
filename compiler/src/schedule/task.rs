//! One unit of work.

use std::sync::Arc;

use super::{BufferId, Elementwise, Expr, Instruction, Kind, Operand, View};
use crate::Config;
use crate::ir::{DType, Layout, mask_and_spans};
use crate::schedule::records::{Choice, StepInfo};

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
    pub program: Option<Elementwise>,
    /// Dense, unless this is a map, a write, or its back end takes more. Control tasks have an empty one.
    pub output: View,
    /// Further buffers that the task uses, such as a back end's scratch space.
    pub scratch: Vec<BufferId>,
    /// The user's choices for its kernel.
    pub config: Config,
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
    pub fn map(name: Arc<str>, program: Elementwise, output: View) -> Self {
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

    /// The source of a map that only copies.
    pub fn copied(&self) -> Option<&Operand> {
        let program = self.program.as_ref().filter(|_| self.kind == Kind::Map)?;
        let [Instruction { expr: Expr::Load(source), .. }] = program.instructions[..] else {
            return None;
        };
        Some(&program.operands[source])
    }

    /// The optional inputs of an attention.
    pub fn mask_and_spans(&self) -> [Option<&Operand>; 2] {
        mask_and_spans(&self.inputs, Operand::dtype)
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
            Kind::Blend { .. } => outputs * last(1),
            Kind::Recurrence(_) => self.inputs[1].ty().elements() * last(0),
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
                // A row reads three words for each node on its paths.
                (Kind::Forest(forest), _, 1 | 2) => {
                    let visits = outputs / forest.targets * forest.trees * forest.depth;
                    elements.min(3 * visits) * operand.dtype().size()
                }
                (_, Operand::Constant(weights), _) if weights.is_packed() => weights.stored_bytes(),
                (Kind::MatMul | Kind::Conv { .. }, Operand::Constant(_), 0 | 1) => {
                    elements * self.dtype.size()
                }
                _ => elements * operand.dtype().size(),
            }
        };
        let written = self.writes().iter().map(|view| match self.kind {
            Kind::Write => self.inputs[0].ty().elements() * view.dtype.size(),
            _ => view.ty().bytes(),
        });
        self.operands().enumerate().map(read).chain(written).sum::<usize>() as u64
    }

    /// Describes the step that runs this task.
    pub fn describe(&self, kernel: impl Into<String>, choice: Choice) -> StepInfo {
        let constants = self.operands().filter_map(Operand::as_constant);
        StepInfo {
            name: self.name.to_string(),
            kernel: kernel.into(),
            operation: self.to_string(),
            output: self.output.ty(),
            choice,
            macs: self.macs(),
            bytes: self.bytes(),
            constant_bytes: constants.map(|it| it.stored_bytes() as u64).sum(),
        }
    }
}
