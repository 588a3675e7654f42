//! The tasks that get machine code. Each can compute any range of its output's rows.

use std::ops::Range;

use bytes::Bytes;

use super::filter::{Combine, Filter};
use super::map::{Computed, Map};
use crate::ir::DType;
use crate::schedule::records::{Choice, StepInfo};
use crate::schedule::{BufferId, Kind, Task, View};

/// A byte of a buffer.
#[derive(Clone, Copy)]
pub(super) struct At {
    pub buffer: BufferId,
    pub offset: usize,
}

impl At {
    pub fn of(view: &View) -> Self {
        Self { buffer: view.buffer, offset: view.layout.offset * view.dtype.size() }
    }
}

/// What a routine is called with. Each offset counts bytes.
#[derive(Clone, Copy)]
pub(super) enum Argument {
    Number(isize),
    /// The corner of a window may lie outside its buffer.
    In(BufferId, isize),
    /// In the routine's constant with this index.
    Constant(usize, usize),
    Scratch(isize),
}

/// The softmax of each dense row.
pub(super) struct Softmax {
    pub length: usize,
    pub dtype: DType,
    pub output_type: DType,
    pub exponentials: Bytes,
    rows: usize,
    /// The input and the output.
    starts: [At; 2],
}

impl Softmax {
    fn of(task: &Task) -> Option<Self> {
        /// The sum of a longer row could overflow.
        const LONGEST: usize = 4095;
        let (&Kind::CodeSoftmax(output_type), [x, table]) = (&task.kind, &task.inputs[..]) else {
            return None;
        };
        let (x, exponentials) = (x.as_view()?, table.as_constant()?.to_bytes());
        let (&[rows, length], starts) =
            (x.layout.shape.first_chunk()?, [x, &task.output].map(At::of));
        (task.program.is_none() && x.layout.is_dense() && length <= LONGEST).then_some(Self {
            length,
            dtype: x.dtype,
            output_type,
            exponentials,
            rows,
            starts,
        })
    }

    /// Of the input for 0, and of the output for 1.
    fn span(&self, side: usize, rows: &Range<usize>) -> (BufferId, Range<usize>) {
        let At { buffer, offset } = self.starts[side];
        let bytes = self.length * [self.dtype, self.output_type][side].size();
        (buffer, offset + rows.start * bytes..offset + rows.end * bytes)
    }
}

pub(super) enum Work {
    Filter(Filter),
    Map(Map),
    Softmax(Softmax),
}

pub(super) struct Layer {
    pub work: Work,
    pub info: StepInfo,
}

impl Layer {
    pub fn of(task: &Task) -> Option<Self> {
        let work = match task.kind {
            Kind::Conv { .. } | Kind::MatMul | Kind::Pool { .. } => Work::Filter(Filter::of(task)?),
            Kind::CodeSoftmax(_) => Work::Softmax(Softmax::of(task)?),
            Kind::Map | Kind::Gather | Kind::Reduce(_) => Work::Map(Map::of(task)?),
            _ => return None,
        };
        let routine = match &work {
            Work::Filter(Filter { combine: Combine::Product, .. }) => "product",
            Work::Filter(Filter { combine: Combine::Depthwise, .. }) => "depthwise",
            Work::Filter(_) => "pool",
            Work::Map(Map { computed: None, .. }) => "map",
            Work::Map(Map { computed: Some(Computed::Entry(_)), .. }) => "look_up",
            Work::Map(_) => "reduce",
            Work::Softmax(_) => "softmax",
        };
        Some(Self { work, info: task.describe(format!("core::{routine}"), Choice::none(routine)) })
    }

    pub fn as_filter(&self) -> Option<&Filter> {
        if let Work::Filter(filter) = &self.work { Some(filter) } else { None }
    }

    pub fn rows(&self) -> usize {
        match &self.work {
            Work::Filter(filter) => filter.rows(),
            Work::Map(map) => map.shape()[0],
            Work::Softmax(softmax) => softmax.rows,
        }
    }

    /// The bytes that some rows may read.
    pub fn reads(&self, rows: &Range<usize>) -> Vec<(BufferId, Range<usize>)> {
        match &self.work {
            Work::Filter(filter) => vec![(filter.input.buffer, filter.reads(rows))],
            Work::Map(map) => (1..map.streams.len()).filter_map(|at| map.span(at, rows)).collect(),
            Work::Softmax(softmax) => vec![softmax.span(0, rows)],
        }
    }

    pub fn writes(&self, rows: &Range<usize>) -> (BufferId, Range<usize>) {
        match &self.work {
            Work::Filter(filter) => (filter.output.buffer, filter.writes(rows)),
            Work::Map(map) => map.span(0, rows).expect("the output is in a buffer"),
            Work::Softmax(softmax) => softmax.span(1, rows),
        }
    }

    pub fn inputs(&self) -> Vec<(BufferId, Range<usize>)> {
        self.reads(&(0..self.rows()))
    }

    pub fn output(&self) -> (BufferId, Range<usize>) {
        self.writes(&(0..self.rows()))
    }

    /// The arguments of each call that these rows take.
    pub fn calls(&self, rows: Range<usize>) -> Vec<Vec<Argument>> {
        match &self.work {
            Work::Filter(filter) => filter.calls(rows),
            Work::Map(map) => vec![map.call(rows)],
            Work::Softmax(softmax) => {
                let spans = [0, 1].map(|side| softmax.span(side, &rows));
                let [x, output] =
                    spans.map(|(buffer, span)| Argument::In(buffer, span.start as isize));
                vec![vec![
                    Argument::Number(rows.len() as isize),
                    x,
                    output,
                    Argument::Constant(0, 0),
                ]]
            }
        }
    }
}
