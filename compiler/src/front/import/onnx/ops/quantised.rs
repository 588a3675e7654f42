//! Quantisation to 8- and 16-bit integers, and the products on them, which sum exactly in `i32`.

use super::Operator::{self, Many, One};
use super::convolutions::conv;
use super::products::{oriented, scaled};
use super::{add_bias, line, pools, reductions, reshape_like, size_of};
use crate::Result;
use crate::error::ensure;
use crate::import::formula::{formula, wide};
use crate::import::onnx::node::Node;
use crate::ir::{BinaryOp, DType, Graph, Grid, Op, ReduceOp, Tensor, UnaryOp, Value};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(One(match name {
        "QuantizeLinear" | "com.microsoft::QuantizeLinear" => quantize_linear,
        "DequantizeLinear" | "com.microsoft::DequantizeLinear" => dequantize_linear,
        "DynamicQuantizeLinear" => {
            return Some(Many(|g, node| Ok(by_range(g, node.input(0)?)?.into())));
        }
        "MatMulInteger" => {
            |g, node| product(g, node.inputs()?, [node.optional(2)?, node.optional(3)?])
        }
        "ConvInteger" => |g, node| {
            let operands = [centred(g, node, 0, 2, 1)?, centred(g, node, 1, 3, 0)?];
            conv(g, node, operands, None)
        },
        "QLinearMatMul" => |g, node| {
            let [a, a_scale, a_zero, b, b_scale, b_zero] = node.inputs()?;
            let sums = product(g, [a, b], [Some(a_zero), Some(b_zero)])?;
            let a_scale = per_row(g, a_scale)?;
            requantised(g, node, sums, [a_scale, b_scale], 6)
        },
        "QLinearConv" => |g, node| {
            let operands = [centred(g, node, 0, 2, 1)?, centred(g, node, 3, 5, 0)?];
            let sums = conv(g, node, operands, node.optional(8)?)?;
            let scales = [node.input(1)?, along(g, node.input(4)?, sums, 1)?];
            requantised(g, node, sums, scales, 6)
        },
        _ => return name.strip_prefix("com.microsoft::").and_then(fused),
    }))
}

/// What ONNX Runtime's quantiser and optimiser write.
fn fused(name: &str) -> Option<Operator> {
    Some(One(match name {
        "QLinearAdd" => |g, node| between_reals(g, node, BinaryOp::Add),
        "QLinearMul" => |g, node| between_reals(g, node, BinaryOp::Mul),
        "QLinearSigmoid" => |g, node| on_reals(g, node, |g, x| g.unary(UnaryOp::Sigmoid, x)),
        "QLinearLeakyRelu" => |g, node| {
            let slope = g.scalar(DType::F32, node.get("alpha", 0.01)?);
            on_reals(g, node, |g, x| g.leaky_relu(x, slope))
        },
        "QLinearSoftmax" => |g, node| {
            let (axis, opset) = (node.get("axis", -1)?, node.require("opset")?);
            on_reals(g, node, |g, x| reductions::along_rows(g, x, axis, opset, Graph::softmax))
        },
        "QLinearWhere" => |g, node| {
            let (a, b) = (real(g, node, 1)?, real(g, node, 4)?);
            let y = g.select(node.input(0)?, a, b)?;
            quantised(g, y, node.input(7)?, node.optional(8)?, g.dtype(node.input(1)?))
        },
        "QLinearAveragePool" => |g, node| pooled(g, node, |g, x| pools::average_pool(g, node, x)),
        "QLinearGlobalAveragePool" => {
            |g, node| pooled(g, node, |g, x| pools::global(g, x, ReduceOp::Mean))
        }
        "QLinearConcat" => |g, node| {
            let parts = (2..node.operands.len()).step_by(3).map(|first| real(g, node, first));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            let joined = g.concat(&parts, node.require("axis")?)?;
            quantised(g, joined, node.input(0)?, node.optional(1)?, g.dtype(node.input(2)?))
        },
        "QGemm" => |g, node| {
            let operands = [
                oriented(g, node, node.input(0)?, "transA")?,
                oriented(g, node, node.input(3)?, "transB")?,
            ];
            let sums = product(g, operands, [node.optional(2)?, node.optional(5)?])?;
            let sums = add_bias(g, sums, node.optional(6)?)?;
            let scales = [scaled(g, node.input(1)?, node.get("alpha", 1.0)?)?, node.input(4)?];
            match node.optional(7)? {
                Some(_) => requantised(g, node, sums, scales, 7),
                None => rescaled(g, sums, scales, None),
            }
        },
        "MatMulIntegerToFloat" => |g, node| {
            let sums = product(g, node.inputs()?, [node.optional(4)?, node.optional(5)?])?;
            rescaled(g, sums, [node.input(2)?, node.input(3)?], node.optional(6)?)
        },
        "DynamicQuantizeMatMul" => |g, node| {
            let [a, scale, zero] = by_range(g, node.input(0)?)?;
            let sums = product(g, [a, node.input(1)?], [Some(zero), node.optional(3)?])?;
            rescaled(g, sums, [scale, node.input(2)?], node.optional(4)?)
        },
        _ => return None,
    }))
}

/// A parameter for the whole of `x` or for each position along an axis, ready to broadcast.
fn along(g: &mut Graph, parameter: Value, x: Value, axis: isize) -> Result<Value> {
    if g.ty(parameter).elements() == 1 {
        return g.reshape(parameter, &[]);
    }
    g.reshape(parameter, &line(g.rank(x), g.axis(x, axis)?, size_of(g, x, axis)?))
}

/// The operand, its scale and its zero point in shapes that broadcast, with blocks as an axis.
fn parameters(g: &mut Graph, node: &Node) -> Result<(Value, Value, Option<Value>)> {
    let ([x, scale], axis, block) =
        (node.inputs()?, node.get("axis", 1)?, node.get::<usize>("block_size", 0)?);
    let spread = |g: &mut Graph, parameter: Value| {
        if block == 0 {
            return along(g, parameter, x, axis);
        }
        let (size, mut shape) = (size_of(g, x, axis)?, g.shape(x).to_vec());
        shape[g.axis(x, axis)?] = size.div_ceil(block);
        ensure!(g.shape(parameter) == shape, "blocks of {block} need parameters of {shape:?}");
        let repeated = g.repeat_each(parameter, axis, block.min(size))?;
        g.narrow(repeated, axis, 0..size)
    };
    Ok((x, spread(g, scale)?, node.optional(2)?.map(|zero| spread(g, zero)).transpose()?))
}

fn quantize_linear(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, scale, zero) = parameters(g, node)?;
    let precision = node.precision("precision")?.unwrap_or(g.dtype(scale));
    let (x, scale) = (g.cast(x, precision)?, g.cast(scale, precision)?);
    let (stated, saturates) = (node.dtype("output_dtype")?, node.get("saturate", true)?);
    let to = zero.map(|zero| g.dtype(zero)).or(stated).unwrap_or(DType::U8);
    ensure!(
        stated.is_none_or(|it| it == to),
        "the attribute `output_dtype` must be its zero's, {to}"
    );
    if !(to.is_narrow() && to.is_float()) {
        return quantised(g, x, scale, zero, to);
    }
    if let Some(grid) = grid(g, scale, zero, to).filter(|_| saturates && precision == DType::F32) {
        return g.push(Op::Quantise(grid), &[x]);
    }
    let steps = g.div(x, scale)?;
    let zero = zero.map(|zero| g.cast(zero, precision)).transpose()?;
    let steps = add_bias(g, steps, zero)?;
    super::casts::convert(g, node, steps, to)
}

/// The grid of a whole tensor, if its parameters are known and there is one.
fn grid(g: &Graph, scale: Value, zero: Option<Value>, dtype: DType) -> Option<Grid> {
    let step = g.as_number(scale).filter(|_| g.dtype(scale) == DType::F32)? as f32;
    let offset =
        zero.map_or(Some(0.0), |zero| g.as_number(zero)).filter(|zero| zero.fract() == 0.0)?;
    Some(Grid { dtype, scale: step, zero: offset as i32 }).filter(Grid::is_valid)
}

/// `round(x / scale) + zero`, saturated to the type of `zero`, or else to `dtype`.
fn quantised(
    g: &mut Graph,
    x: Value,
    scale: Value,
    zero: Option<Value>,
    dtype: DType,
) -> Result<Value> {
    let to = zero.map_or(dtype, |zero| g.dtype(zero));
    if let Some(grid) = grid(g, scale, zero, to).filter(|_| g.dtype(x) == DType::F32) {
        return g.push(Op::Quantise(grid), &[x]);
    }
    let (zero, steps) = (zero.unwrap_or_else(|| g.scalar(dtype, 0)), g.div(x, scale)?);
    let (from, to) = (wide(g.dtype(steps)), g.dtype(zero));
    ensure!(to.is_integer(), "it cannot quantise to {to}");
    formula(g, [steps, zero], |[steps, zero]| (steps.round() + zero.cast(from)).cast(to))
}

fn dequantize_linear(g: &mut Graph, node: &Node) -> Result<Value> {
    if let Some(weight) = super::dequantised::in_blocks(g, node)? {
        return Ok(g.constant(weight));
    }
    let (x, scale, zero) = parameters(g, node)?;
    let y = dequantised(g, x, scale, zero)?;
    let y = reshape_like(g, y, x)?;
    g.cast(y, node.dtype("output_dtype")?.unwrap_or(g.dtype(scale)))
}

pub(super) fn dequantised(
    g: &mut Graph,
    x: Value,
    scale: Value,
    zero: Option<Value>,
) -> Result<Value> {
    if let Some(weight) = weight(g, x, scale, zero) {
        return Ok(g.constant(weight));
    }
    if let Some(grid) = grid(g, scale, zero, g.dtype(x)) {
        return g.push(Op::Dequantise(grid), &[x]);
    }
    let dtype = wide(g.dtype(scale));
    let (steps, scale) = (less_zero(g, x, zero, dtype)?, g.cast(scale, dtype)?);
    g.mul(steps, scale)
}

/// Known codes as a constant that remembers them, so that a product can take them back.
fn weight(g: &Graph, x: Value, scale: Value, zero: Option<Value>) -> Option<Tensor> {
    let codes = g.constant_of(x).filter(|codes| codes.shape().len() > 1)?;
    let fits = |parameter: &&Tensor| {
        let mut sizes = parameter.shape().iter().zip(codes.shape());
        parameter.shape().is_empty()
            || (parameter.shape().len() == codes.shape().len()
                && sizes.all(|(&own, &size)| own == 1 || own == size))
    };
    let steps = g.constant_of(scale).filter(|steps| steps.dtype() == DType::F32).filter(fits)?;
    let zeros = match zero {
        Some(zero) => {
            Some(g.constant_of(zero).filter(|z| z.dtype() == codes.dtype()).filter(fits)?)
        }
        None => None,
    };
    super::dequantised::dequantised(codes, zeros, steps)
}

/// `x - zero` as `dtype`. A zero point of 0, which most weights have, leaves them untouched.
fn less_zero(g: &mut Graph, x: Value, zero: Option<Value>, dtype: DType) -> Result<Value> {
    let x = g.cast(x, dtype)?;
    let is_zero = |zero| {
        g.constant_of(zero)
            .is_some_and(|known| known.unbroadcast().scalars().all(|at| at.to_f64() == 0.0))
    };
    match zero.filter(|&zero| !is_zero(zero)) {
        Some(zero) => g.cast(zero, dtype).and_then(|zero| g.sub(x, zero)),
        None => Ok(x),
    }
}

/// `x` as `u8` over its own range, with the scale and the zero point.
fn by_range(g: &mut Graph, x: Value) -> Result<[Value; 3]> {
    let axes: Vec<isize> = (0..g.rank(x) as isize).collect();
    let (low, high) =
        (g.reduce(ReduceOp::Min, x, &axes, false)?, g.reduce(ReduceOp::Max, x, &axes, false)?);
    let scale = formula(g, [low, high], |[low, high]| {
        let span = high.max(0.0) - low.min(0.0);
        (span / 255.0).when(span.gt(0.0), 1.0)
    })?;
    let zero =
        formula(g, [low, scale], |[low, scale]| (-low.min(0.0) / scale).round().cast(DType::U8))?;
    Ok([quantised(g, x, scale, Some(zero), DType::U8)?, scale, zero])
}

/// An operand less its zero point, which is for all of it or for each position along `axis`.
fn centred(g: &mut Graph, node: &Node, operand: usize, zero: usize, axis: isize) -> Result<Value> {
    let x = node.input(operand)?;
    let zero = node.optional(zero)?.map(|zero| along(g, zero, x, axis)).transpose()?;
    less_zero(g, x, zero, DType::I32)
}

/// A list of parameters for a left factor is one for each row.
fn per_row(g: &mut Graph, parameter: Value) -> Result<Value> {
    match g.shape(parameter) {
        [1] => g.reshape(parameter, &[]),
        [_] => g.unsqueeze(parameter, &[1]),
        _ => Ok(parameter),
    }
}

pub(super) fn product(
    g: &mut Graph,
    [a, b]: [Value; 2],
    zeros: [Option<Value>; 2],
) -> Result<Value> {
    let a_zero = zeros[0].map(|zero| per_row(g, zero)).transpose()?;
    let (a, b) = (less_zero(g, a, a_zero, DType::I32)?, less_zero(g, b, zeros[1], DType::I32)?);
    g.matmul(a, b)
}

pub(super) fn rescaled(
    g: &mut Graph,
    sums: Value,
    [a, b]: [Value; 2],
    bias: Option<Value>,
) -> Result<Value> {
    let dtype = wide(g.dtype(a));
    let y = formula(g, [a, b, sums], |[a, b, sums]| sums.cast(dtype) * (a * b))?;
    add_bias(g, y, bias)
}

/// Sums in the units of two scales, quantised by the operands from `output` on.
fn requantised(
    g: &mut Graph,
    node: &Node,
    sums: Value,
    [a, b]: [Value; 2],
    output: usize,
) -> Result<Value> {
    let (scale, zero) = (node.input(output)?, node.input(output + 1)?);
    let (from, to) = (wide(g.dtype(scale)), g.dtype(zero));
    if let Some(grid) = grid(g, scale, Some(zero), to).filter(|_| g.dtype(a) == DType::F32) {
        let y = rescaled(g, sums, [a, b], None)?;
        return g.push(Op::Quantise(grid), &[y]).and_then(|y| reshape_like(g, y, sums));
    }
    let y = formula(g, [sums, a, b, scale, zero], |[sums, a, b, scale, zero]| {
        ((sums.cast(from) * (a * b / scale)).round() + zero.cast(from)).cast(to)
    })?;
    reshape_like(g, y, sums)
}

/// The real value of an operand that is followed by its scale and zero point.
fn real(g: &mut Graph, node: &Node, first: usize) -> Result<Value> {
    dequantised(g, node.input(first)?, node.input(first + 1)?, node.optional(first + 2)?)
}

fn on_reals(
    g: &mut Graph,
    node: &Node,
    function: impl FnOnce(&mut Graph, Value) -> Result<Value>,
) -> Result<Value> {
    let y = real(g, node, 0).and_then(|x| function(g, x))?;
    quantised(g, y, node.input(3)?, node.optional(4)?, g.dtype(node.input(0)?))
}

fn between_reals(g: &mut Graph, node: &Node, op: BinaryOp) -> Result<Value> {
    let (a, b) = (real(g, node, 0)?, real(g, node, 3)?);
    let y = g.binary(op, a, b)?;
    quantised(g, y, node.input(6)?, node.optional(7)?, g.dtype(node.input(0)?))
}

fn pooled(
    g: &mut Graph,
    node: &Node,
    pool: impl FnOnce(&mut Graph, Value) -> Result<Value>,
) -> Result<Value> {
    let channels = if node.get("channels_last", false)? { -1 } else { 1 };
    on_reals(g, node, |g, x| {
        let y = g.move_axis(x, channels, 1).and_then(|x| pool(g, x))?;
        g.move_axis(y, 1, channels)
    })
}
