//! Products of floats with quantised weights, for which LiteRT quantises the floats as it runs.

use super::activations::rounded;
use crate::Result;
use crate::import::formula::formula;
use crate::ir::{DType, Graph, Op, ReduceOp, Tensor, Value};

/// Weights as the file has them.
#[derive(Clone)]
pub struct Weights {
    pub values: Value,
    /// If they are codes: one scale, or one for each output.
    pub scales: Option<Vec<f32>>,
    /// Whether the floats that they multiply get a zero point.
    pub is_asymmetric: bool,
}

impl Weights {
    /// The `f32` result of `product` on `x` and these. Along the first axis of `x`, each part has
    /// its own scale. `product` is given both as floats, or both as `i32`.
    pub fn times(
        &self,
        graph: &mut Graph,
        x: Value,
        product: impl FnOnce(&mut Graph, Value, Value) -> Result<Value>,
    ) -> Result<Value> {
        let Some(scales) = &self.scales else { return product(graph, x, self.values) };
        let (codes, zeros, steps) = quantise(graph, x, self.is_asymmetric)?;
        let (codes, weights) = (graph.cast(codes, DType::I32)?, self.codes(graph)?);
        let weights = graph.cast(weights, DType::I32)?;
        let sums = match zeros {
            None => product(graph, codes, weights)?,
            // The passes take one zero from a product of codes, and rows have one each.
            Some(zeros) if graph.rank(x) == 2 => {
                let totals = graph.reduce(ReduceOp::Sum, weights, &[-1], false)?;
                let (sums, excess) = (product(graph, codes, weights)?, graph.mul(zeros, totals)?);
                graph.sub(sums, excess)?
            }
            Some(zeros) => graph.sub(codes, zeros).and_then(|x| product(graph, x, weights))?,
        };
        let (sums, scales) =
            (graph.cast(sums, DType::F32)?, graph.constant(Tensor::new(&[scales.len()], scales)));
        formula(graph, [sums, steps, scales], |[sums, steps, scales]| sums * (steps * scales))
    }

    /// `x` times these, which are `[output, input]`.
    pub fn linear(&self, graph: &mut Graph, x: Value) -> Result<Value> {
        self.times(graph, x, |graph, x, weights| graph.linear(x, weights, None))
    }

    /// Old files call signed codes `u8`.
    fn codes(&self, graph: &mut Graph) -> Result<Value> {
        graph.push(Op::Bitcast(DType::I8), &[self.values])
    }
}

/// The `i8` codes of each part of `x`, their `i32` zeros if they have such, and their scales.
fn quantise(
    graph: &mut Graph,
    x: Value,
    is_asymmetric: bool,
) -> Result<(Value, Option<Value>, Value)> {
    let axes = Vec::from_iter(1..graph.rank(x) as isize);
    let [least, most] = [ReduceOp::Min, ReduceOp::Max].map(|op| graph.reduce(op, x, &axes, true));
    let ends = [least?, most?];
    if !is_asymmetric {
        let range = formula(graph, ends, |[least, most]| {
            let range = least.abs().max(most.abs());
            range.when(range.gt(0.0), 127.0)
        })?;
        let factor = formula(graph, [range], |[range]| 127.0 / range)?;
        let codes = formula(graph, [x, factor], |[x, factor]| rounded(x * factor).cast(DType::I8))?;
        return Ok((codes, None, formula(graph, [range], |[range]| range / 127.0)?));
    }
    let [least, most] = ends.map(|end| graph.cast(end, DType::F64));
    let least = least?;
    let scale = formula(graph, [least, most?], |[least, most]| {
        let scale = (most.max(0.0) - least.min(0.0)) / 255.0;
        scale.when(scale.gt(0.0), 1.0)
    })?;
    let zero = formula(graph, [least, scale], |[least, scale]| {
        rounded(-128.0 - least.min(0.0) / scale).cast(DType::I32)
    })?;
    let (scale, offset) = (graph.cast(scale, DType::F32)?, graph.cast(zero, DType::F32)?);
    let factor = formula(graph, [scale], |[scale]| 1.0 / scale)?;
    let codes = formula(graph, [x, factor, offset], |[x, factor, offset]| {
        rounded(x * factor + offset).cast(DType::I8)
    })?;
    Ok((codes, Some(zero), scale))
}
