//! The cell of an LSTM on integers.

use super::{
    BIASES, INPUT_WEIGHTS, NORMS, PEEPHOLES, PROJECTION, RECURRENT_WEIGHTS, STATES, optional, part,
};
use crate::import::formula::formula;
use crate::import::tflite::call::Call;
use crate::import::tflite::fixed::in_integers;
use crate::import::tflite::ops::tables::exponent;
use crate::import::tflite::scales::{Activation, Multiplier, Scaling};
use crate::ir::{DType, Graph, Op, ReduceOp, Rescale, Rounding, Tensor, Value};
use crate::{Error, Result};

/// The scale of a gate's input, unless that is normalised.
const GATE_SCALE: f32 = 1.0 / 4096.0;

/// Weights for several gates, as one product.
struct Product {
    /// `[input, output]`.
    weights: Tensor,
    zero: i32,
    multipliers: Vec<Multiplier>,
}

impl Product {
    /// Of the weights that are these inputs, each with the scale of its result.
    fn of(call: &mut Call<'_>, from: Scaling, parts: &[(usize, f32)]) -> Result<Self> {
        let (mut all, mut multipliers) = (Vec::new(), Vec::new());
        for &(at, to) in parts {
            let by = Multiplier::of(call.scaling(at)?.scale * from.scale / to)?;
            multipliers
                .extend(std::iter::repeat_n(by, call.known(at).and(call.shape::<2>(at))?[0]));
            all.push(call.input(at)?);
        }
        let joined = call.graph.concat(&all, 0).and_then(|it| call.graph.swap_axes(it, 0, 1))?;
        Ok(Self { weights: call.needs.constant(call.graph, joined)?, zero: from.zero, multipliers })
    }

    fn apply(
        &self,
        graph: &mut Graph,
        x: Value,
        bias: Option<Value>,
        to: Rescale,
    ) -> Result<Value> {
        let weights = graph.constant(self.weights.clone());
        let sums = graph.push(Op::QuantisedMatMul { zeros: [self.zero, 0] }, &[x, weights])?;
        let sums = graph.cast(sums, DType::I32)?;
        let sums = match bias {
            Some(bias) => graph.cast(bias, DType::I32).and_then(|bias| graph.add(sums, bias))?,
            None => sums,
        };
        Multiplier::apply_each(graph, sums, (&self.multipliers, &[self.multipliers.len()]), to)
    }
}

struct IntegerGate {
    peephole: Option<(Tensor, Multiplier)>,
    /// The factors and the bias after a norm, and the scale of the factors.
    norm: Option<([Tensor; 2], f32)>,
}

/// Gates and the cell have 16 bits.
pub struct Integer {
    recurrent: Product,
    gates: Vec<IntegerGate>,
    /// The power of two that is the cell's scale.
    cell_exponent: i32,
    cell_clip: i16,
    hidden: (Multiplier, Rescale),
    projection: Option<(Product, Option<Tensor>, Rescale)>,
}

fn saturating(dtype: DType) -> Rescale {
    Rescale::to(dtype, Rounding::Twice)
}

impl Integer {
    /// What the inputs add to each gate at every step, and the cell.
    pub fn of(
        call: &mut Call<'_>,
        x: Value,
        numbers: std::ops::Range<usize>,
    ) -> Result<(Value, Self)> {
        let (from, kept, cell) =
            (call.scaling(0)?, call.scaling(STATES)?, call.scaling(STATES + 1)?);
        let inner: [usize; 5] = call.operator.intermediates[..].try_into().map_err(|_| {
            Error::new("it lacks the scales of its gates").with_help("convert the model again")
        })?;
        let cell_exponent =
            exponent(cell.scale).filter(|it| (-15..=-9).contains(it) && cell.dtype == DType::I16);
        let cell_exponent = cell_exponent
            .ok_or_else(|| Error::new(format!("its cell cannot have the scale {}", cell.scale)))?;
        let (mut gates, mut scales, is_normalised) =
            (Vec::new(), Vec::new(), call.optional(NORMS + 1).is_some());
        for gate in numbers.clone() {
            let scale =
                if is_normalised { call.tensors[inner[gate]].scales()?[0] } else { GATE_SCALE };
            let peephole = match optional(call, PEEPHOLES[gate])? {
                Some((at, factors)) => Some((
                    factors,
                    Multiplier::of(2f32.powi(cell_exponent) * call.scaling(at)?.scale / scale)?,
                )),
                None => None,
            };
            let norm = match optional(call, Some(NORMS + gate))? {
                Some((at, factors)) => {
                    Some(([factors, call.known(BIASES + gate)?], call.scaling(at)?.scale))
                }
                None => None,
            };
            gates.push(IntegerGate { peephole, norm });
            scales.push(scale);
        }
        let parts = |first: usize| {
            Vec::from_iter(numbers.clone().map(|gate| first + gate).zip(scales.iter().copied()))
        };
        let biases =
            numbers.clone().map(|gate| call.input(BIASES + gate)).collect::<Result<Vec<_>>>()?;
        let bias = Some(call.graph.concat(&biases, 0)?).filter(|_| !is_normalised);
        let inputs = Product::of(call, from, &parts(INPUT_WEIGHTS))?.apply(
            call.graph,
            x,
            bias,
            saturating(DType::I16),
        )?;
        let recurrent = Product::of(call, kept, &parts(RECURRENT_WEIGHTS))?;

        let info = &call.tensors[inner[4]];
        let own = Scaling { dtype: kept.dtype, scale: info.scales()?[0], zero: info.zero()? };
        let by = Multiplier::of((2f64.powi(-30) / f64::from(own.scale)) as f32)?;
        let mut hidden = own.target(Activation::NONE, Rounding::Twice);
        let clips = [
            call.option(1, 0f32)? / cell.scale,
            call.option(2, 0f32)? / call.output()?.scaling()?.scale,
        ];
        let mut projection = None;
        if call.optional(PROJECTION).is_some() {
            // LiteRT has the zero point of what it projects negated.
            hidden.zero = -own.zero;
            let product =
                Product::of(call, Scaling { zero: -own.zero, ..own }, &[(PROJECTION, kept.scale)])?;
            let (to, clip) =
                (kept.target(Activation::NONE, Rounding::Twice), i32::from(clips[1] as i8));
            let to = if clip > 0 { Rescale { low: -clip, high: clip, ..to } } else { to };
            projection = Some((product, optional(call, Some(PROJECTION + 1))?.map(|it| it.1), to));
        }
        let (cell_clip, hidden) = (clips[0] as i16, (by, hidden));
        Ok((inputs, Self { recurrent, gates, cell_exponent, cell_clip, hidden, projection }))
    }

    pub fn step(
        &self,
        graph: &mut Graph,
        x: Value,
        [hidden, cell]: [Value; 2],
    ) -> Result<[Value; 2]> {
        let count = self.gates.len();
        let own = self.recurrent.apply(graph, hidden, None, saturating(DType::I32))?;
        let sums = saturating_sum(graph, x, own)?;
        let gate = |graph: &mut Graph, back: usize, cell| {
            let sums = part(graph, sums, count - back, count)?;
            self.gates[count - back].input(graph, sums, cell)
        };
        // Gates that wait for nothing take their logistic function together.
        let is_late = self.gates[count - 1].peephole.is_some();
        let early = [3, 4, 1].into_iter().filter(|&back| back <= count && (back > 1 || !is_late));
        let early = early.map(|back| gate(graph, back, cell)).collect::<Result<Vec<_>>>()?;
        let opened = graph
            .concat(&early, 1)
            .and_then(|all| in_integers(graph, [all], DType::I16, |[x]| x.logistic()))?;
        let forget = part(graph, opened, 0, early.len())?;
        let input = match count {
            4 => part(graph, opened, 1, early.len())?,
            _ => in_integers(graph, [forget], DType::I16, |[forget]| 32_767.0 - forget)?,
        };
        let new = gate(graph, 2, cell)
            .and_then(|x| in_integers(graph, [x], DType::I16, |[x]| x.fixed_tanh(3)))?;
        let bound = f64::from(if self.cell_clip > 0 { self.cell_clip } else { i16::MAX });
        let cell = in_integers(
            graph,
            [cell, forget, input, new],
            DType::I16,
            |[cell, forget, input, new]| {
                let sum =
                    (forget * cell).halved(15) + (input * new).halved(30 + self.cell_exponent);
                sum.clamp(if self.cell_clip > 0 { -bound } else { -bound - 1.0 }, bound)
            },
        )?;
        let output = match is_late {
            true => gate(graph, 1, cell)
                .and_then(|x| in_integers(graph, [x], DType::I16, |[x]| x.logistic()))?,
            false => part(graph, opened, early.len() - 1, early.len())?,
        };
        let shown = in_integers(graph, [cell, output], DType::I32, |[cell, output]| {
            cell.fixed_tanh(15 + self.cell_exponent) * output
        })?;
        let mut hidden = self.hidden.0.apply(graph, shown, self.hidden.1)?;
        if let Some((product, bias, to)) = &self.projection {
            let bias = bias.clone().map(|it| graph.constant(it));
            hidden = product.apply(graph, hidden, bias, *to)?;
        }
        Ok([hidden, cell])
    }
}

fn saturating_sum(graph: &mut Graph, a: Value, b: Value) -> Result<Value> {
    in_integers(graph, [a, b], DType::I16, |[a, b]| (a + b).clamp(-32_768.0, 32_767.0))
}

impl IntegerGate {
    /// What its function is given, with three whole bits.
    fn input(&self, graph: &mut Graph, mut x: Value, cell: Value) -> Result<Value> {
        if let Some((factors, by)) = &self.peephole {
            let factors = graph.constant(factors.clone());
            let seen =
                in_integers(graph, [cell, factors], DType::I32, |[cell, factors]| cell * factors)?;
            x = by
                .apply(graph, seen, saturating(DType::I32))
                .and_then(|seen| saturating_sum(graph, x, seen))?;
        }
        let Some((constants, scale)) = &self.norm else { return Ok(x) };
        let ([factors, bias], width) =
            (constants.clone().map(|it| graph.constant(it)), graph.shape(x)[1] as f64);
        let wide = graph.cast(x, DType::I64)?;
        let squares = graph.mul(wide, wide)?;
        let [sum, squares] = [wide, squares].map(|it| graph.reduce(ReduceOp::Sum, it, &[1], true));
        let mean = formula(graph, [sum?], |[sum]| sum.shl(10) / width)?;
        let variance = formula(graph, [squares?, mean], |[squares, mean]| {
            let variance = (squares * (1_048_576.0 / width).floor() - mean * mean) / 1_048_576.0;
            variance.when(variance.gt(0.0), f64::from(10_000.0 * scale).floor().max(1.0))
        })?;
        let y = in_integers(
            graph,
            [x, mean, variance, factors, bias],
            DType::I32,
            |[x, mean, variance, factors, bias]| {
                let [multiplier, shift] = variance.inverse_root();
                ((x.shl(10) - mean).rescaled(multiplier, shift) * factors + bias).halved(10)
            },
        )?;
        let by = Multiplier::of(*scale)?;
        Multiplier { shift: by.shift + 12, ..by }.apply(graph, y, saturating(DType::I16))
    }
}
