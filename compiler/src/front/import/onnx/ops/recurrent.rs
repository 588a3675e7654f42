//! RNN, GRU and LSTM. The products with the input are taken for all steps at once.

use super::Operator::{self, Many};
use super::activations::Activation;
use super::indexing::reverse_prefixes;
use super::{chunks, dims};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::formula::formula;
use crate::import::onnx::control::recurrence::Recurrence;
use crate::import::onnx::node::Node;
use crate::import::ports::quoted;
use crate::ir::{self, CellKind, DType, Graph, Tensor, Value};

/// An LSTM whose weights are transposed 8-bit codes, and which quantises what they multiply.
const QUANTISED_LSTM: &str = "com.microsoft::DynamicQuantizeLSTM";

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(Many(match name {
        "RNN" => |g, node| layer(g, node, Kind::Plain),
        "GRU" => |g, node| {
            layer(g, node, Kind::Gru { resets_last: node.get("linear_before_reset", 0i64)? != 0 })
        },
        "LSTM" | QUANTISED_LSTM => {
            |g, node| layer(g, node, Kind::Lstm { coupled: node.get("input_forget", false)? })
        }
        _ => return None,
    }))
}

#[derive(Clone, Copy)]
enum Kind {
    Plain,
    Gru { resets_last: bool },
    Lstm { coupled: bool },
}

impl Kind {
    /// The number of gates, the number of states, and the default activations.
    fn outline(self) -> (usize, usize, &'static [&'static str]) {
        match self {
            Self::Plain => (1, 1, &["Tanh"]),
            Self::Gru { .. } => (3, 1, &["Sigmoid", "Tanh"]),
            Self::Lstm { .. } => (4, 2, &["Sigmoid", "Tanh", "Tanh"]),
        }
    }
}

/// One direction of a layer.
struct Cell {
    kind: Kind,
    activations: Vec<(Activation, [Option<f64>; 2])>,
    clip: Option<f64>,
    /// Whether it has its kind's own activations, and no clip.
    is_usual: bool,
    /// If it is quantised, the scale and the zero of the input's weight, and of the recurrent one.
    grids: Option<[[Tensor; 2]; 2]>,
}

fn cells(g: &Graph, node: &Node, kind: Kind, directions: usize) -> Result<Vec<Cell>> {
    let defaults = kind.outline().2;
    let names = node.get("activations", defaults.repeat(directions))?;
    ensure!(
        names.len() >= defaults.len() * directions,
        "it needs {} activations",
        defaults.len() * directions
    );
    // Each activation takes the next parameters, for as many as it has.
    let list = |name| Ok(node.get::<Vec<f32>>(name, Vec::new())?.into_iter().map(f64::from));
    let mut lists = [list("activation_alpha")?, list("activation_beta")?];
    let mut activations = Vec::new();
    for &name in &names {
        let Some(activation) = Activation::named(name) else {
            bail!("there is no activation {}", quoted(name))
        };
        let given = [0, 1].map(|at| activation.defaults.get(at).and_then(|_| lists[at].next()));
        activations.push((activation, given));
    }
    let clip: Option<f64> = node.attribute("clip")?;
    let cell = |(direction, own): (usize, &[_])| {
        let part = |operand: usize| match node.known(g, operand)? {
            Some(all) if all.shape().first() == Some(&directions) => {
                Ok(all.narrowed(0, direction..direction + 1).reshaped(&all.shape()[1..]))
            }
            _ => bail!("operand {operand} must have a row for each direction"),
        };
        let grids = match node.proto.operator() == QUANTISED_LSTM {
            true => Some([[part(8)?, part(9)?], [part(10)?, part(11)?]]),
            false => None,
        };
        let mut names = names[direction * defaults.len()..].iter().zip(defaults);
        let is_usual =
            clip.is_none() && names.all(|(name, usual)| name.eq_ignore_ascii_case(usual));
        Ok(Cell { kind, activations: own.to_vec(), clip, is_usual, grids })
    };
    activations.chunks(defaults.len()).take(directions).enumerate().map(cell).collect()
}

fn layer(g: &mut Graph, node: &Node, kind: Kind) -> Result<Vec<Value>> {
    let choices: [(_, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let (reversals, batch_first) =
        (node.choice("direction", &choices)?, node.get("layout", false)?);
    if node.opset < 7 {
        // It only says whether the first output may be left out.
        node.ignore("output_sequence");
    }
    let by_time = |g: &mut Graph, x| if batch_first { g.swap_axes(x, 0, 1) } else { Ok(x) };
    let (x, (gates, states, _)) = (by_time(g, node.input(0)?)?, kind.outline());
    let ([steps, batch, _], [directions, rows, hidden]) = (dims(g, x)?, dims(g, node.input(2)?)?);
    let is_transposed = node.proto.operator() == QUANTISED_LSTM;
    let (rows, hidden) = if is_transposed { (hidden, rows) } else { (rows, hidden) };
    ensure!(
        directions == reversals.len()
            && rows == gates * hidden
            && node.get("hidden_size", hidden)? == hidden,
        "the recurrent weight cannot be {:?}",
        [directions, rows, hidden]
    );
    let is_full = |lengths: Value| {
        g.constant_of(lengths).and_then(|known| known.as_splat()) == Some(steps.into())
    };
    let lengths = node.optional(4)?.filter(|&lengths| !is_full(lengths));
    let lengths = lengths.map(|all| g.within(all, 0..=steps as i64, "a sequence's length"));
    let lengths = lengths.transpose()?;
    let mut initial = Vec::new();
    for state in 0..states {
        initial.push(match node.optional(5 + state)? {
            Some(given) => by_time(g, given)?,
            None => g.full(g.dtype(x), &[directions, batch, hidden], 0)?,
        });
        ensure!(
            g.shape(initial[state]) == [directions, batch, hidden],
            "the first state cannot be {:?}",
            g.shape(initial[state])
        );
    }
    let mut results = vec![Vec::new(); 1 + states];
    for (direction, cell) in cells(g, node, kind, directions)?.iter().enumerate() {
        let orient =
            |g: &mut Graph, x| if reversals[direction] { reversed(g, x, lengths) } else { Ok(x) };
        let carried =
            initial.iter().map(|&all| g.index(all, 0, direction)).collect::<Result<_>>()?;
        let x = orient(g, x)?;
        let mut recurrence = cell.prepare(g, node, direction, x, carried)?;
        if let Some(lengths) = lengths {
            let lengths = g.cast(lengths, DType::I64)?;
            let (step, lengths) = (g.iota(&[steps, 1, 1], 0)?, g.reshape(lengths, &[batch, 1])?);
            recurrence.sequences.push(g.less(step, lengths)?);
        }
        let whole = cell.as_whole(g, &recurrence);
        let mut outputs = recurrence.run(g, whole, |g, step| cell.step(g, &step))?;
        if let Some(lengths) = lengths {
            // An empty sequence leaves no state, as ONNX Runtime has it.
            let lengths = g.reshape(lengths, &[batch, 1])?;
            for last in &mut outputs[..states] {
                *last =
                    formula(g, [*last, lengths], |[last, length]| last.when(length.gt(0.0), 0.0))?;
            }
        }
        outputs[states] = orient(g, outputs[states])?;
        outputs.rotate_right(1);
        results.iter_mut().zip(outputs).for_each(|(all, output)| all.push(output));
    }
    let mut outputs = vec![g.stack(&results[0], 1)?];
    if batch_first {
        outputs[0] = g.move_axis(outputs[0], 2, 0)?;
    }
    for last in &results[1..] {
        outputs.push(g.stack(last, batch_first.into())?);
    }
    Ok(outputs)
}

/// `x: [time, batch, ..]` backwards, each entry within its own length.
fn reversed(g: &mut Graph, x: Value, lengths: Option<Value>) -> Result<Value> {
    let Some(lengths) = lengths else { return g.flip(x, 0) };
    let by_batch = g.swap_axes(x, 0, 1)?;
    let by_batch = reverse_prefixes(g, by_batch, lengths)?;
    g.swap_axes(by_batch, 0, 1)
}

impl Cell {
    /// The sequence is the input's share of the gates. The shared values are the recurrent weight,
    /// and then a GRU's recurrent bias or an LSTM's peepholes, if it needs them.
    fn prepare(
        &self,
        g: &mut Graph,
        node: &Node,
        direction: usize,
        x: Value,
        carried: Vec<Value>,
    ) -> Result<Recurrence> {
        let own = |g: &mut Graph, index| {
            node.optional(index)?.map(|all| g.index(all, 0, direction)).transpose()
        };
        let weight = g.index(node.input(1)?, 0, direction)?;
        let mut shared = vec![g.index(node.input(2)?, 0, direction)?];
        let biases = own(g, 3)?.map(|both| chunks(g, both, 0)).transpose()?;
        let bias = match (self.kind, biases) {
            (_, None) => None,
            (Kind::Gru { resets_last: true }, Some([input, recurrent])) => {
                shared.push(recurrent);
                Some(input)
            }
            (_, Some([input, recurrent])) => Some(g.add(input, recurrent)?),
        };
        if let Kind::Lstm { .. } = self.kind {
            shared.extend(own(g, 7)?);
        }
        Ok(Recurrence { carried, sequences: vec![self.linear(g, 0, [x, weight], bias)?], shared })
    }

    /// What a kernel needs to run all the steps by itself, if there is one for this cell.
    fn as_whole(&self, g: &Graph, recurrence: &Recurrence) -> Option<ir::Cell> {
        let known = recurrence.shared.iter().map(|&value| g.constant_of(value).cloned());
        let mut known = known.collect::<Option<Vec<_>>>()?.into_iter();
        let (weights, bias) = (known.next()?, known.next());
        let kind = match (self.kind, &bias) {
            (Kind::Plain, _) => CellKind::Plain,
            (Kind::Gru { resets_last: true }, _) => CellKind::Gru,
            (Kind::Gru { resets_last: false }, _) => CellKind::GruResettingFirst,
            (Kind::Lstm { coupled: false }, None) => CellKind::Lstm,
            (Kind::Lstm { .. }, _) => return None,
        };
        let [sums, state] = [recurrence.sequences[0], recurrence.carried[0]].map(|x| g.ty(x));
        let columns = self.kind.outline().0 * state.shape[1];
        let fits = sums.dtype == DType::F32
            && sums.shape[2] == columns
            && bias.iter().all(|bias| bias.shape() == [columns]);
        let weights = match &self.grids {
            _ if !(self.is_usual && fits) => return None,
            // In plain floats, since only a quantised layer rounds its state.
            None if weights.as_quantised().is_some() => weights.bitcast(DType::F32),
            None => weights,
            Some([_, [scales, zeros]]) => {
                let is_symmetric = weights.dtype() == DType::I8
                    && zeros.scalars().all(|zero| zero.to_i64() == 0)
                    && !weights.to_bytes().contains(&i8::MIN.cast_unsigned());
                let fits =
                    scales.dtype() == DType::F32 && [1, columns].contains(&scales.elements());
                let scales =
                    (is_symmetric && fits).then(|| scales.reshaped(&[scales.elements(), 1]))?;
                weights.transposed(&[1, 0]).scaled(&scales)
            }
        };
        Some(ir::Cell { kind, weights, shares_range: self.grids.is_some(), bias })
    }

    /// A product with the input's weight if `which` is 0, and with the recurrent one if it is 1.
    fn linear(
        &self,
        g: &mut Graph,
        which: usize,
        [x, weight]: [Value; 2],
        bias: Option<Value>,
    ) -> Result<Value> {
        let Some(grids) = &self.grids else { return g.linear(x, weight, bias) };
        let [scale, zero] = grids[which].clone().map(|known| g.constant(known));
        let operands = [x, weight, scale, zero].map(Some);
        let product = g.operation("com.microsoft::DynamicQuantizeMatMul", 1, &operands, &[], 1)?;
        super::add_bias(g, product[0], bias)
    }

    /// The next states, and the output.
    fn step(&self, g: &mut Graph, step: &Recurrence) -> Result<Vec<Value>> {
        let (input, hidden) = (step.sequences[0], step.carried[0]);
        let mut next = match self.kind {
            Kind::Plain => {
                let gate = g.linear(hidden, step.shared[0], Some(input))?;
                vec![self.activate(g, 0, gate)?]
            }
            Kind::Gru { resets_last } => vec![self.gru(g, step, resets_last)?],
            Kind::Lstm { coupled } => self.lstm(g, step, coupled)?,
        };
        let mut output = next[0];
        // Past its length, an entry of the batch keeps its states and gives zeros.
        if let Some(&is_live) = step.sequences.get(1) {
            output = formula(g, [output, is_live], |[output, is_live]| output.when(is_live, 0.0))?;
            for (new, &old) in next.iter_mut().zip(&step.carried) {
                *new = g.select(is_live, *new, old)?;
            }
        }
        next.push(output);
        Ok(next)
    }

    fn activate(&self, g: &mut Graph, which: usize, x: Value) -> Result<Value> {
        let x = self.clip.map_or(Ok(x), |clip| g.clamp(x, -clip, clip))?;
        self.activations[which].0.apply(g, x, self.activations[which].1)
    }

    fn gru(&self, g: &mut Graph, step: &Recurrence, resets_last: bool) -> Result<Value> {
        let (hidden, weight) = (step.carried[0], step.shared[0]);
        let ([_, width], inputs) = (dims(g, hidden)?, chunks::<3>(g, step.sequences[0], 1)?);
        let early = g.narrow(weight, 0, 0..if resets_last { 3 * width } else { 2 * width })?;
        let products = g.linear(hidden, early, step.shared.get(1).copied())?;
        let product =
            |g: &mut Graph, gate: usize| g.narrow(products, 1, gate * width..(gate + 1) * width);
        let gate = |g: &mut Graph, gate: usize| {
            let sum = product(g, gate).and_then(|product| g.add(product, inputs[gate]))?;
            self.activate(g, 0, sum)
        };
        let (update, reset) = (gate(g, 0)?, gate(g, 1)?);
        let recalled = if resets_last {
            product(g, 2).and_then(|product| g.mul(product, reset))?
        } else {
            let (kept, late) = (g.mul(hidden, reset)?, g.narrow(weight, 0, 2 * width..3 * width)?);
            g.linear(kept, late, None)?
        };
        let candidate = g.add(recalled, inputs[2]).and_then(|sum| self.activate(g, 1, sum))?;
        formula(g, [candidate, update, hidden], |[new, update, old]| {
            (1.0 - update) * new + update * old
        })
    }

    fn lstm(&self, g: &mut Graph, step: &Recurrence, coupled: bool) -> Result<Vec<Value>> {
        let (hidden, cell) = (step.carried[0], step.carried[1]);
        let sums = self.linear(g, 1, [hidden, step.shared[0]], Some(step.sequences[0]))?;
        // The gates are stored as input, output, forget and cell.
        let sums = chunks::<4>(g, sums, 1)?;
        let peepholes = step.shared.get(1).map(|&all| chunks::<3>(g, all, 0)).transpose()?;
        let gate = |g: &mut Graph, gate: usize, cell: Value| {
            let peep = peepholes.map(|peepholes| g.mul(peepholes[gate], cell)).transpose()?;
            super::add_bias(g, sums[gate], peep).and_then(|sum| self.activate(g, 0, sum))
        };
        let input = gate(g, 0, cell)?;
        let forget = if coupled { g.affine(input, -1.0, 1.0)? } else { gate(g, 2, cell)? };
        let operands = [cell, forget, input, self.activate(g, 1, sums[3])?];
        let cell = formula(g, operands, |[old, forget, input, new]| forget * old + input * new)?;
        let (output, (squash, parameters)) = (gate(g, 1, cell)?, self.activations[2]);
        let squashed = squash.apply(g, cell, parameters)?;
        Ok(vec![g.mul(output, squashed)?, cell])
    }
}
