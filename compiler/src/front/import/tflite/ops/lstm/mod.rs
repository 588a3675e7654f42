//! The LSTM, on floats and on integers.

mod integer;

use self::integer::Integer;
use super::activations::real_input;
use super::recurrent::{Stored, activate, scan, sequence, state, update};
use super::{Call, Single};
use crate::Result;
use crate::error::ensure;
use crate::import::formula::formula;
use crate::ir::{Graph, NormKind, Tensor, UnaryOp, Value};

pub const OPERATORS: &[(&str, Single)] = &[
    ("LSTM", |call| {
        ensure!(call.option(3, 0u8)? == 0, "the basic kernel is not supported");
        lstm(call, None)
    }),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", |call| {
        ensure!(!call.flag(5)?, "diagonal weights are not supported");
        lstm(call, Some(call.flag(3)?))
    }),
];

// The first of its inputs for each purpose. Gates go in the order input, forget, cell and output.
const INPUT_WEIGHTS: usize = 1;
const RECURRENT_WEIGHTS: usize = 5;
const PEEPHOLES: [Option<usize>; 4] = [Some(9), Some(10), None, Some(11)];
const BIASES: usize = 12;
const PROJECTION: usize = 16;
const STATES: usize = 18;
const NORMS: usize = 20;

fn lstm(call: &mut Call<'_>, time_is_first: Option<bool>) -> Result<Value> {
    let ((x, steps), [cells, outputs]) =
        (sequence(call, time_is_first)?, call.shape(RECURRENT_WEIGHTS + 3)?);
    // Without weights of its own, the input gate is what the forget gate leaves.
    let gates = usize::from(call.optional(INPUT_WEIGHTS).is_none())..4;
    let states = [state(call, STATES, outputs)?, state(call, STATES + 1, cells)?];
    let (y, last) = if call.is_quantised() {
        let (inputs, cell) = Integer::of(call, x, gates)?;
        scan(call.graph, (inputs, steps, time_is_first), states, |graph, x, states| {
            cell.step(graph, x, states)
        })?
    } else {
        let (inputs, cell) = Real::of(call, x, gates)?;
        scan(call.graph, (inputs, steps, time_is_first), states, |graph, x, states| {
            cell.step(graph, x, states)
        })?
    };
    update(call, STATES, last[0]).and(update(call, STATES + 1, last[1])).map(|()| y)
}

/// An input that may be left out, and is known otherwise.
fn optional(call: &mut Call<'_>, at: Option<usize>) -> Result<Option<(usize, Tensor)>> {
    at.filter(|&at| call.optional(at).is_some()).map(|at| Ok((at, call.known(at)?))).transpose()
}

/// The same as floats.
fn optional_reals(call: &mut Call<'_>, at: Option<usize>) -> Result<Option<Tensor>> {
    let Some((at, _)) = optional(call, at)? else { return Ok(None) };
    real_input(call, at).and_then(|it| call.needs.constant(call.graph, it)).map(Some)
}

/// One of `count` equal parts of the columns.
fn part(graph: &mut Graph, x: Value, at: usize, count: usize) -> Result<Value> {
    let width = graph.shape(x)[1] / count;
    graph.narrow(x, 1, at * width..(at + 1) * width)
}

struct RealGate {
    weights: Stored,
    peephole: Option<Tensor>,
    /// The factors and the bias after a norm.
    norm: Option<[Tensor; 2]>,
}

struct Real {
    gates: Vec<RealGate>,
    activation: u8,
    clips: [f32; 2],
    projection: Option<(Stored, Option<Tensor>)>,
}

impl Real {
    /// What the inputs add to each gate at every step, and the cell.
    fn of(call: &mut Call<'_>, x: Value, numbers: std::ops::Range<usize>) -> Result<(Value, Self)> {
        let (is_asymmetric, mut gates, mut inputs) = (call.flag(4)?, Vec::new(), Vec::new());
        for gate in numbers {
            let input =
                Stored::of(call, INPUT_WEIGHTS + gate, is_asymmetric)?.linear(call.graph, x)?;
            let norm = optional_reals(call, Some(NORMS + gate))?;
            inputs.push(if norm.is_some() { input } else { call.biased(input, BIASES + gate)? });
            gates.push(RealGate {
                weights: Stored::of(call, RECURRENT_WEIGHTS + gate, is_asymmetric)?,
                peephole: optional_reals(call, PEEPHOLES[gate])?,
                norm: norm
                    .map(|factors| call.known(BIASES + gate).map(|bias| [factors, bias]))
                    .transpose()?,
            });
        }
        let projection = match call.optional(PROJECTION) {
            Some(_) => Some((
                Stored::of(call, PROJECTION, is_asymmetric)?,
                optional_reals(call, Some(PROJECTION + 1))?,
            )),
            None => None,
        };
        let (activation, clips) =
            (call.option(0, 0)?, [call.option(1, 0.0)?, call.option(2, 0.0)?]);
        Ok((call.graph.concat(&inputs, 1)?, Self { gates, activation, clips, projection }))
    }

    fn step(&self, graph: &mut Graph, x: Value, [hidden, cell]: [Value; 2]) -> Result<[Value; 2]> {
        let count = self.gates.len();
        let gate = |graph: &mut Graph, back: usize, cell| {
            let RealGate { weights, peephole, norm } = &self.gates[count - back];
            let (input, own) =
                (part(graph, x, count - back, count)?, weights.linear(graph, hidden)?);
            let mut y = graph.add(input, own)?;
            if let Some(factors) = peephole.clone().map(|it| graph.constant(it)) {
                y = formula(graph, [y, cell, factors], |[y, cell, factors]| y + cell * factors)?;
            }
            if let Some([factors, bias]) =
                norm.clone().map(|both| both.map(|it| graph.constant(it)))
            {
                y = graph.norm(NormKind::Layer, y, 1, Some(factors), Some(bias), 1e-8)?;
            }
            if back == 2 {
                activate(graph, y, self.activation)
            } else {
                graph.unary(UnaryOp::Sigmoid, y)
            }
        };
        let clipped = |graph: &mut Graph, x, clip: f32| {
            if clip > 0.0 { graph.clamp(x, -clip, clip) } else { Ok(x) }
        };
        let (forget, new) = (gate(graph, 3, cell)?, gate(graph, 2, cell)?);
        let input =
            if count == 4 { gate(graph, 4, cell)? } else { graph.affine(forget, -1.0, 1.0)? };
        let cell = formula(graph, [cell, forget, input, new], |[cell, forget, input, new]| {
            forget * cell + input * new
        })?;
        let cell = clipped(graph, cell, self.clips[0])?;
        let (output, shown) = (gate(graph, 1, cell)?, activate(graph, cell, self.activation)?);
        let mut hidden = graph.mul(output, shown)?;
        if let Some((weights, bias)) = &self.projection {
            hidden = weights.linear(graph, hidden)?;
            if let Some(bias) = bias.clone().map(|it| graph.constant(it)) {
                hidden = graph.add(hidden, bias)?;
            }
            hidden = clipped(graph, hidden, self.clips[1])?;
        }
        Ok([hidden, cell])
    }
}
