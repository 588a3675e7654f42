//! Stepping through sequences of a known length, for the recurrent operators and `Scan`.

use std::sync::Arc;

use super::subgraph::Subgraph;
use crate::Result;
use crate::error::ensure;
use crate::ir::{Cell, DType, Graph, Loop, Value};

/// Up to this many steps are unrolled, which lets them fuse. More would swell the schedule.
const MOST_UNROLLED_STEPS: usize = 16;

/// What one step of a recurrence works on.
#[derive(Clone)]
pub(in crate::import::onnx) struct Recurrence {
    /// What passes from each step to the next.
    pub carried: Vec<Value>,
    /// Tensors with a row for each step. A step is given its own rows.
    pub sequences: Vec<Value>,
    /// What every step reads.
    pub shared: Vec<Value>,
}

impl Recurrence {
    /// The last carried values and then the stacked rows, from a `step` that gives the next
    /// carried values and then its rows.
    /// If they are those of a `cell`, a loop says so.
    pub fn run(
        mut self,
        g: &mut Graph,
        cell: Option<Cell>,
        mut step: impl FnMut(&mut Graph, Self) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let steps = self.steps(g)?;
        if !(1..=MOST_UNROLLED_STEPS).contains(&steps) {
            let (mut body, inner) = self.open(g, cell)?;
            let outputs = step(&mut body.graph, inner)?;
            return self.close(g, body, &outputs);
        }
        let mut stacks: Vec<Vec<Value>> = Vec::new();
        for position in 0..steps {
            let rows = self.sequences.iter().map(|&sequence| g.index(sequence, 0, position));
            let sequences = rows.collect::<Result<_>>()?;
            let mut outputs = step(g, Self { sequences, ..self.clone() })?;
            let rows = outputs.split_off(self.carried.len());
            stacks.resize(rows.len(), Vec::new());
            stacks.iter_mut().zip(rows).for_each(|(stack, row)| stack.push(row));
            self.carried = outputs;
        }
        self.carried.into_iter().map(Ok).chain(stacks.iter().map(|rows| g.stack(rows, 0))).collect()
    }

    pub(super) fn steps(&self, g: &Graph) -> Result<usize> {
        let lengths: Vec<_> = self.sequences.iter().map(|&x| g.shape(x).first().copied()).collect();
        let common = lengths.first().copied().flatten();
        ensure!(
            common.is_some() && lengths.iter().all(|&length| length == common),
            "it needs sequences of one length"
        );
        Ok(common.unwrap_or(0))
    }

    /// Starts the body of a loop, and gives what a step works on inside it.
    pub(super) fn open(&self, g: &mut Graph, cell: Option<Cell>) -> Result<(Subgraph, Self)> {
        let (steps, mut body) = (self.steps(g)?, Subgraph::default());
        let (trips, condition) = (g.scalar(DType::I64, steps), g.scalar(DType::Bool, true));
        body.graph.set_name(g.node(trips).name.clone());
        body.graph.cell = cell.filter(|_| steps > 0).map(Arc::new);
        let iteration = body.parameter(g, "iteration", trips)?;
        body.parameter(g, "condition", condition)?;
        let carried = self.carried.iter().map(|&value| body.parameter(g, "carried", value));
        let carried = carried.collect::<Result<_>>()?;
        let row = |&sequence: &Value| match steps {
            0 => body.graph.full(g.dtype(sequence), &g.shape(sequence)[1..], 0),
            // A cell's kernel finds them among the loop's operands, even if they are known.
            _ if body.graph.cell.is_some() => body
                .parameter(g, "sequence", sequence)
                .and_then(|x| body.graph.gather(x, iteration, 0)),
            _ => body
                .capture(g, "sequence", sequence)
                .and_then(|x| body.graph.gather(x, iteration, 0)),
        };
        let sequences = self.sequences.iter().map(row).collect::<Result<_>>()?;
        let shared = self.shared.iter().map(|&value| body.capture(g, "shared", value));
        let shared = shared.collect::<Result<_>>()?;
        Ok((body, Self { carried, sequences, shared }))
    }

    /// Adds the loop whose body gives these outputs.
    pub(super) fn close(
        &self,
        g: &mut Graph,
        mut body: Subgraph,
        outputs: &[Value],
    ) -> Result<Vec<Value>> {
        let (steps, carried) = (self.steps(g)?, self.carried.len());
        let condition = body.graph.scalar(DType::Bool, true);
        let (body, operands) = body.finish(&[&[condition], outputs].concat());
        let mut results = g.repeat(Loop { body, carried, capacity: steps.max(1) }, &operands)?;
        results.pop();
        for rows in &mut results[carried..] {
            *rows = g.narrow(*rows, 0, 0..steps)?;
        }
        Ok(results)
    }
}
