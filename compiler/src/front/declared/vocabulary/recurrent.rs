//! One step of a recurrent layer, on the weights of PyTorch's cells.

use super::{Call, Operation};
use crate::Result;
use crate::declared::interpreter::Flow;
use crate::declared::value::Val;
use crate::declared::weights::Spread;
use crate::ir::UnaryOp::{self, Sigmoid, Tanh};
use crate::ir::{Graph, Value};

pub(super) const OPERATIONS: &[Operation] = &[
    Operation("rnn_cell", "x w h bias layer", rnn_cell),
    Operation("gru_cell", "x w h bias layer", gru_cell),
    Operation("lstm_cell", "x w h c bias layer", lstm_cell),
];

/// What the input and what the state `h` add to each gate.
fn projections<const GATES: usize>(call: &mut Call, h: Value) -> Flow<[[Value; GATES]; 2]> {
    let x = call.x()?;
    let (layer, width) = (call.layer(x)?, call.size(h, -1)?);
    // A whole `nn.GRU` or `nn.LSTM` numbers its layers, and a cell does not.
    let suffix = match call.optional::<usize>("layer")? {
        Some(number) => format!("_l{number}"),
        None if call.has(&layer, "weight_ih")? || !call.has(&layer, "weight_ih_l0")? => {
            String::new()
        }
        None => "_l0".to_owned(),
    };
    let mut gates = [[x; GATES]; 2];
    for ((source, kind), gates) in [(x, "ih"), (h, "hh")].into_iter().zip(&mut gates) {
        let shape = [GATES * width, call.size(source, -1)?];
        let spread = Spread::of_product(shape[1]);
        let weight = call.member(&layer, &format!("weight_{kind}{suffix}"), &shape, spread)?;
        let bias = format!("bias_{kind}{suffix}");
        let bias = call.member_if_any(&layer, &bias, &shape[..1], Spread::SMALL)?;
        let all = call.build(|graph| graph.linear(source, weight, bias))?;
        for (at, gate) in gates.iter_mut().enumerate() {
            *gate = call.build(|graph| graph.narrow(all, -1, at * width..(at + 1) * width))?;
        }
    }
    Ok(gates)
}

fn gate(graph: &mut Graph, activation: UnaryOp, a: Value, b: Value) -> Result<Value> {
    let sum = graph.add(a, b)?;
    graph.unary(activation, sum)
}

fn rnn_cell(call: &mut Call) -> Flow<Val> {
    let h = call.get("h")?;
    let [[input], [state]] = projections(call, h)?;
    call.give(|graph| gate(graph, Tanh, input, state))
}

fn gru_cell(call: &mut Call) -> Flow<Val> {
    let h = call.get("h")?;
    let [input, state] = projections::<3>(call, h)?;
    call.give(|graph| {
        let reset = gate(graph, Sigmoid, input[0], state[0])?;
        let update = gate(graph, Sigmoid, input[1], state[1])?;
        let recalled = graph.mul(reset, state[2])?;
        let candidate = gate(graph, Tanh, input[2], recalled)?;
        let gap = graph.sub(h, candidate)?;
        let kept = graph.mul(update, gap)?;
        graph.add(candidate, kept)
    })
}

/// Gives the new `(h, c)`.
fn lstm_cell(call: &mut Call) -> Flow<Val> {
    let (h, c) = (call.get("h")?, call.get("c")?);
    let [input, state] = projections::<4>(call, h)?;
    call.build(|graph| {
        let admit = gate(graph, Sigmoid, input[0], state[0])?;
        let forget = gate(graph, Sigmoid, input[1], state[1])?;
        let candidate = gate(graph, Tanh, input[2], state[2])?;
        let reveal = gate(graph, Sigmoid, input[3], state[3])?;
        let (kept, added) = (graph.mul(forget, c)?, graph.mul(admit, candidate)?);
        let c = graph.add(kept, added)?;
        let squashed = graph.unary(Tanh, c)?;
        Ok(Val::tensors(&[graph.mul(reveal, squashed)?, c]))
    })
}
