//! Operators with a state of their own, and the loop over a sequence.

use super::dynamic::Weights;
use super::layers::sums_of;
use super::{Call, Single};
use crate::Result;
use crate::error::ensure;
use crate::import::tflite::scales::{Activation, Multiplier};
use crate::ir::{DType, Graph, Loop, Op, ReduceOp, Rounding, Tensor, TensorType, UnaryOp, Value};

pub const OPERATORS: &[(&str, Single)] = &[
    ("RNN", |call| rnn(call, None)),
    ("SVDF", svdf),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", |call| rnn(call, Some(call.flag(0)?))),
];

/// The activation with this number, which in a recurrent operator may be the hyperbolic tangent.
pub fn activate(graph: &mut Graph, x: Value, code: u8) -> Result<Value> {
    const TANH: u8 = 4;
    if code == TANH {
        graph.unary(UnaryOp::Tanh, x)
    } else {
        Activation::numbered(code)?.apply(graph, x)
    }
}

/// Weights that can be added to the body of a loop.
pub struct Stored(Tensor, Weights);

impl Stored {
    pub fn of(call: &mut Call<'_>, at: usize, is_asymmetric: bool) -> Result<Self> {
        call.shape::<2>(at)?;
        Ok(Self(call.known(at)?, call.weights(at, call.input(at)?, is_asymmetric)?))
    }

    pub fn linear(&self, graph: &mut Graph, x: Value) -> Result<Value> {
        Weights { values: graph.constant(self.0.clone()), ..self.1.clone() }.linear(graph, x)
    }
}

/// Input 0 as `[time * batch, feature]`, and its steps. Without an order, it is one step.
pub fn sequence(call: &mut Call<'_>, time_is_first: Option<bool>) -> Result<(Value, usize)> {
    let mut x = call.input(0)?;
    let Some(time_is_first) = time_is_first else { return call.shape::<2>(0).map(|_| (x, 1)) };
    let [_, _, features] = call.shape(0)?;
    if !time_is_first {
        x = call.graph.swap_axes(x, 0, 1)?;
    }
    Ok((call.graph.reshape_inferring(x, &[-1, features as i64])?, call.graph.shape(x)[0]))
}

/// Runs `step` on each of the `steps` parts of `rows`. It gives the next states, of which the first
/// is also the output. Returns the outputs in the order of the sequence, and the last states.
pub fn scan<const N: usize>(
    graph: &mut Graph,
    (rows, steps, time_is_first): (Value, usize, Option<bool>),
    states: [Value; N],
    step: impl FnOnce(&mut Graph, Value, [Value; N]) -> Result<[Value; N]>,
) -> Result<(Value, [Value; N])> {
    let (mut outputs, last);
    if steps == 1 {
        last = step(graph, rows, states)?;
        outputs = graph.unsqueeze(last[0], &[0])?;
    } else {
        let rows =
            graph.reshape_inferring(rows, &[steps as i64, -1, graph.shape(rows)[1] as i64])?;
        let mut body = Graph::new();
        body.set_name(graph.node(rows).name.clone());
        let (at, going) = (
            body.input("", TensorType::new(DType::I64, []))?,
            body.input("", TensorType::new(DType::Bool, []))?,
        );
        let mut carried = states;
        for state in &mut carried {
            *state = body.input("", graph.ty(*state).clone())?;
        }
        let all = body.input("", graph.ty(rows).clone())?;
        let row = body.push(Op::Gather { axis: 0 }, &[all, at])?;
        let next = step(&mut body, row, carried)?;
        [going].into_iter().chain(next).chain([next[0]]).for_each(|value| body.output("", value));
        let starts = [graph.scalar(DType::I64, steps), graph.scalar(DType::Bool, true)];
        let results = graph.repeat(
            Loop { body, carried: N, capacity: steps },
            &[&starts[..], &states, &[rows]].concat(),
        )?;
        (outputs, last) = (results[N], std::array::from_fn(|at| results[at]));
    }
    outputs = match time_is_first {
        None => last[0],
        Some(true) => outputs,
        Some(false) => graph.swap_axes(outputs, 0, 1)?,
    };
    Ok((outputs, last))
}

/// An input that is a state, as `[batch, unit]`.
pub fn state(call: &mut Call<'_>, at: usize, units: usize) -> Result<Value> {
    call.graph.reshape_inferring(call.input(at)?, &[-1, units as i64])
}

/// Gives the state that is this input its next value.
pub fn update(call: &mut Call<'_>, at: usize, next: Value) -> Result<()> {
    let shape = call.graph.shape(call.input(at)?).to_vec();
    call.updates.push((at, call.graph.reshape(next, &shape)?));
    Ok(())
}

fn rnn(call: &mut Call<'_>, time_is_first: Option<bool>) -> Result<Value> {
    call.refuse_codes()?;
    let first = u16::from(time_is_first.is_some());
    let (activation, is_asymmetric) = (call.option(first, 0)?, call.flag(first + 1)?);
    let ((x, steps), [units, _]) = (sequence(call, time_is_first)?, call.shape(1)?);
    let inputs = Stored::of(call, 1, is_asymmetric)?.linear(call.graph, x)?;
    let (inputs, weights, hidden) =
        (call.biased(inputs, 3)?, Stored::of(call, 2, is_asymmetric)?, state(call, 4, units)?);
    let (y, [last]) =
        scan(call.graph, (inputs, steps, time_is_first), [hidden], |graph, x, [hidden]| {
            let sum = weights.linear(graph, hidden).and_then(|own| graph.add(x, own))?;
            Ok([activate(graph, sum, activation)?])
        })?;
    update(call, 4, last).map(|()| y)
}

/// Each filter has a memory of its last projections of the input, and weighs those.
fn svdf(call: &mut Call<'_>) -> Result<Value> {
    let ([x, features, mut times], [batch, _], [filters, memory]) =
        (call.operands()?, call.shape(0)?, call.shape(2)?);
    let (rank, is_quantised) = (call.count(0, 0)?, call.is_quantised());
    ensure!(filters.is_multiple_of(rank), "{filters} filters cannot have the rank {rank}");
    let newest = if is_quantised {
        let (from, weights, kept) = (call.scaling(0)?, call.scaling(1)?, call.scaling(4)?);
        let columns = call.graph.swap_axes(features, 0, 1)?;
        let sums = sums_of(call.graph, [x, columns], [from.zero, 0])?;
        Multiplier::ratio(&[from.scale, weights.scale], &[kept.scale])?.apply(
            call.graph,
            sums,
            kept.target(Activation::NONE, Rounding::Twice),
        )?
    } else {
        times = super::activations::real_input(call, 2)?;
        call.weights(1, features, call.flag(2)?)?.linear(call.graph, x)?
    };
    let old = call.graph.reshape(call.input(4)?, &[batch, filters, memory])?;
    let parts = [call.graph.narrow(old, 2, 1..memory)?, call.graph.unsqueeze(newest, &[2])?];
    let mut kept = call.graph.concat(&parts, 2)?;
    update(call, 4, kept)?;
    if is_quantised {
        (kept, times) =
            (call.scaling(4)?.centred(call.graph, kept)?, call.graph.cast(times, DType::I32)?);
    }
    let terms = call.graph.mul(kept, times)?;
    let terms = call.graph.reshape(terms, &[batch, filters / rank, rank * memory])?;
    let y = call.graph.reduce(ReduceOp::Sum, terms, &[2], false).and_then(|y| call.biased(y, 3))?;
    if !is_quantised {
        return activate(call.graph, y, call.option(1, 0)?);
    }
    let to = call.output()?.scaling()?;
    let by = Multiplier::ratio(&[call.scaling(4)?.scale, call.scaling(2)?.scale], &[to.scale])?;
    by.apply(call.graph, y, to.target(Activation::NONE, Rounding::Twice))
}
