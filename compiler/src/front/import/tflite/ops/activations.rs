//! Functions of one tensor, and conversions.

use super::tables::{by_table, of_bytes, of_reals, sigmoid};
use super::{Call, Single};
use crate::Result;
use crate::error::ensure;
use crate::import::formula::{Term, formula};
use crate::import::tflite::fixed::in_integers;
use crate::import::tflite::scales::{Activation, Multiplier, Scaling};
use crate::ir::{BinaryOp, DType, Graph, Op, Rescale, Rounding, Tensor, UnaryOp, Value};

pub const OPERATORS: &[(&str, Single)] = &[
    ("ABS", abs),
    ("BITCAST", |call| call.graph.push(Op::Bitcast(call.output()?.dtype()?), &[call.input(0)?])),
    ("CAST", |call| call.graph.cast(call.input(0)?, call.output()?.dtype()?)),
    ("CEIL", |call| call.on_plain_numbers("Ceil")),
    ("COS", |call| call.on_plain_numbers("Cos")),
    ("DENSIFY", |call| call.input(0)),
    ("DEQUANTIZE", |call| real_input(call, 0)),
    ("ELU", |call| curve(call, "Elu", |x| if x < 0.0 { libm::expm1f(x) } else { x })),
    ("EXP", |call| curve(call, "Exp", exp)),
    ("FLOOR", |call| call.on_plain_numbers("Floor")),
    ("GELU", gelu),
    ("HARD_SWISH", hard_swish),
    ("LEAKY_RELU", leaky_relu),
    ("LOG", log),
    ("LOGICAL_NOT", |call| call.on_plain_numbers("LogicalNot")),
    ("LOGISTIC", |call| s_curve(call, "Sigmoid", |x| 1.0 / (1.0 + exp(-x)))),
    ("NEG", |call| call.on_plain_numbers("Neg")),
    ("PRELU", prelu),
    ("QUANTIZE", quantise),
    ("RELU", |call| clamp(call, Activation(0.0, f32::INFINITY))),
    ("RELU6", |call| clamp(call, Activation(0.0, 6.0))),
    ("RELU_0_TO_1", |call| clamp(call, Activation(0.0, 1.0))),
    ("RELU_N1_TO_1", |call| clamp(call, Activation(-1.0, 1.0))),
    ("ROUND", |call| call.on_plain_numbers("Round")),
    ("RSQRT", reciprocal_root),
    ("SIGN", |call| call.on_plain_numbers("Sign")),
    ("SIN", |call| call.on_plain_numbers("Sin")),
    ("SQRT", root),
    ("SQUARE", |call| call.on_plain_numbers("Square")),
    ("TANH", |call| s_curve(call, "Tanh", tanh)),
];

fn exp(x: f32) -> f32 {
    libm::exp(x.into()) as f32
}

fn tanh(x: f32) -> f32 {
    libm::tanh(x.into()) as f32
}

fn curve(call: &mut Call<'_>, name: &str, function: impl Fn(f32) -> f32) -> Result<Value> {
    if call.is_quantised() { of_reals(call, function) } else { call.same_as(name, &[]) }
}

fn s_curve(call: &mut Call<'_>, name: &str, function: fn(f32) -> f32) -> Result<Value> {
    match call.info(0)?.dtype()? {
        DType::I16 => sigmoid(call, name == "Tanh"),
        _ => curve(call, name, function),
    }
}

fn gelu(call: &mut Call<'_>) -> Result<Value> {
    use std::f32::consts::FRAC_1_SQRT_2;
    const ROOT_OF_TWO_OVER_PI: f32 = 0.797_884_6;
    match (call.is_quantised(), call.flag(0)?) {
        (false, false) => call.graph.unary(UnaryOp::Gelu, call.input(0)?),
        (false, true) => call.graph.unary(UnaryOp::GeluTanh, call.input(0)?),
        (true, false) => of_reals(call, |x| 0.5 * x * libm::erfcf(x * -FRAC_1_SQRT_2)),
        (true, true) => of_reals(call, |x| {
            0.5 * x * (1.0 + tanh(ROOT_OF_TWO_OVER_PI * (x + 0.044_715 * x * x * x)))
        }),
    }
}

fn log(call: &mut Call<'_>) -> Result<Value> {
    if !call.is_quantised() {
        return call.same_as("Log", &[]);
    }
    let to = call.output()?.scaling()?;
    let least = (Rescale::to(to.dtype, Rounding::Once).low as f32 - to.zero as f32) * to.scale;
    of_reals(call, |x| if x > 0.0 { libm::log(x.into()) as f32 } else { least })
}

fn root(call: &mut Call<'_>) -> Result<Value> {
    if !call.is_quantised() {
        return call.same_as("Sqrt", &[]);
    }
    let (codes, from, to) = call.codes()?;
    let entry =
        |code: i32| ((from.scale * (code - from.zero).max(0) as f32).sqrt() / to.scale).trunc();
    if from.dtype.size() == 1 {
        return of_bytes(call.graph, codes, to.dtype, |code| entry(code) + to.zero as f32);
    }
    // LiteRT has only floats for this, so it takes an entry for each code that has a root.
    let entries = (0..1 << 15).map(|code| entry(code) + to.zero as f32);
    let table = call.graph.constant(Tensor::from_scalars(to.dtype, &[1 << 15], entries));
    let codes = call.graph.relu(codes)?;
    call.graph.push(Op::Gather { axis: 0 }, &[table, codes])
}

fn reciprocal_root(call: &mut Call<'_>) -> Result<Value> {
    const FRACTION_BITS: i32 = 20;
    if !call.is_quantised() {
        return call.same_as("Rsqrt", &[]);
    }
    let (codes, from, to) = call.codes()?;
    if from.dtype == DType::I16 {
        return of_reals(call, |x| if x > 0.0 { x.sqrt().recip() } else { 32_767.0 * to.scale });
    }
    let by = Multiplier::ratio(&[], &[from.scale.sqrt(), to.scale])?;
    let rescale = to.target(Activation::NONE, Rounding::Twice);
    by_table(call.graph, codes, |graph, codes| {
        let x = from.centred(graph, codes)?;
        let y = formula(graph, [x], |[x]| {
            let [multiplier, shift] = x.inverse_root();
            x.number(1.0).rescaled(multiplier, shift + f64::from(FRACTION_BITS))
        })?;
        let y = Multiplier { shift: by.shift - FRACTION_BITS, ..by }.apply(graph, y, rescale)?;
        in_integers(graph, [x, y], to.dtype, |[x, y]| y.when(x.gt(0.0), f64::from(rescale.high)))
    })
}

fn abs(call: &mut Call<'_>) -> Result<Value> {
    if !call.is_quantised() {
        return call.same_as("Abs", &[]);
    }
    let (codes, from, to) = call.codes()?;
    by_table(call.graph, codes, |graph, codes| {
        let size = from.centred(graph, codes).and_then(|x| graph.unary(UnaryOp::Abs, x))?;
        Multiplier::ratio(&[from.scale], &[to.scale])?.apply(
            graph,
            size,
            to.target(Activation::NONE, Rounding::Twice),
        )
    })
}

fn clamp(call: &mut Call<'_>, bounds: Activation) -> Result<Value> {
    if !call.is_quantised() {
        return bounds.apply(call.graph, call.input(0)?);
    }
    let (codes, from, to) = call.codes()?;
    let rescale = Rescale { from_zero: from.zero, ..to.target(bounds, Rounding::Twice) };
    Multiplier::ratio(&[from.scale], &[to.scale])?.apply(call.graph, codes, rescale)
}

/// The codes of `x`, which is centred, where it is not negative, and else those of `low` times `by`.
fn bent(
    graph: &mut Graph,
    [x, low]: [Value; 2],
    (from, to): (Scaling, Scaling),
    by: f32,
) -> Result<Value> {
    let plain = Rescale::to(DType::I32, Rounding::Twice);
    let above = Multiplier::ratio(&[from.scale], &[to.scale])?.apply(graph, x, plain)?;
    let below =
        Multiplier::ratio(&[from.scale, by.abs()], &[to.scale])?.apply(graph, low, plain)?;
    let y = formula(graph, [x, above, below], |[x, above, below]| {
        above.when(x.ge(0.0), if by < 0.0 { -below } else { below })
    })?;
    Multiplier::ONE.apply(graph, y, to.target(Activation::NONE, Rounding::Twice))
}

fn leaky_relu(call: &mut Call<'_>) -> Result<Value> {
    let (x, slope) = (call.input(0)?, call.option(0, 0f32)?);
    if !call.is_quantised() {
        let slope = call.graph.scalar_like(x, slope);
        return call.graph.leaky_relu(x, slope);
    }
    let (_, from, to) = call.codes()?;
    by_table(call.graph, x, |graph, codes| {
        let x = from.centred(graph, codes)?;
        bent(graph, [x, x], (from, to), slope)
    })
}

fn prelu(call: &mut Call<'_>) -> Result<Value> {
    let [x, slopes] = call.operands()?;
    if !call.is_quantised() {
        return call.graph.leaky_relu(x, slopes);
    }
    let ((_, from, to), own) = (call.codes()?, call.scaling(1)?);
    let (x, slopes) = (from.centred(call.graph, x)?, own.centred(call.graph, slopes)?);
    let low = call.graph.mul(x, slopes)?;
    bent(call.graph, [x, low], (from, to), own.scale)
}

fn hard_swish(call: &mut Call<'_>) -> Result<Value> {
    if !call.is_quantised() {
        return call.graph.hard_swish(call.input(0)?);
    }
    let (codes, from, to) = call.codes()?;
    // It works in 16 bits, of which a code gets seven more.
    let fine = from.scale / 128.0;
    let (by, gate) = (Multiplier::of(fine / to.scale)?, Multiplier::of(fine / (3.0 / 32_768.0))?);
    ensure!(
        from.dtype.size() == 1 && by.shift <= 0 && gate.shift < 16,
        "it cannot take these codes"
    );
    fn times(x: Term<'_>, by: Multiplier) -> Term<'_> {
        (x * f64::from(by.shortened().value >> 16) + 16_384.0).shr(15)
    }
    fn doubled(x: Term<'_>, times: i32) -> Term<'_> {
        x.shl(times.max(0)).clamp(-32_768.0, 32_767.0)
    }
    by_table(call.graph, codes, |graph, codes| {
        let y = in_integers(graph, [codes], DType::I32, |[x]| {
            let x = (x - f64::from(from.zero)).shl(7);
            let open = doubled(times(doubled(x, gate.shift - 1), gate), gate.shift.min(1));
            let open = (open.halved((-gate.shift).max(0)) + 32_768.0).shr(1);
            (open * times(x, by) / 32_768.0).halved(-by.shift)
        })?;
        Multiplier::ONE.apply(graph, y, to.target(Activation::NONE, Rounding::Twice))
    })
}

/// The nearest whole number, with ties away from zero.
pub fn rounded(x: Term<'_>) -> Term<'_> {
    (x.abs() + f64::from(0.5f32.next_down())).floor() * x.unary(UnaryOp::Sign)
}

fn quantise(call: &mut Call<'_>) -> Result<Value> {
    let x = call.input(0)?;
    if !call.graph.dtype(x).is_float() {
        let (_, from, to) = call.codes()?;
        let rescale =
            Rescale { from_zero: from.zero, ..to.target(Activation::NONE, Rounding::Twice) };
        return Multiplier::ratio(&[from.scale], &[to.scale])?.apply(call.graph, x, rescale);
    }
    let ([scales, zeros], dtype) = (steps(call, None)?, call.output()?.dtype()?);
    formula(call.graph, [x, scales, zeros], |[x, scale, zero]| {
        (rounded(x / scale) + zero).cast(dtype)
    })
}

/// The scales and the zeros of an input or else of the output, as floats that broadcast to it.
fn steps(call: &mut Call<'_>, input: Option<usize>) -> Result<[Value; 2]> {
    let info = input.map_or_else(|| call.output(), |at| call.info(at))?;
    let (scales, mut zeros) = (info.scales()?, info.quantisation.zeros.clone());
    let mut shape = vec![1; call.graph.rank(call.input(input.unwrap_or(0))?)];
    zeros.resize(scales.len(), info.zero()?.into());
    if scales.len() > 1 {
        let axis =
            usize::try_from(info.quantisation.axis).ok().and_then(|axis| shape.get_mut(axis));
        *axis.ok_or_else(|| crate::Error::new("its scales lie along no axis"))? = scales.len();
    }
    let all = [Tensor::new(&shape, scales), Tensor::from_scalars(DType::F32, &shape, zeros)];
    Ok(all.map(|tensor| call.graph.constant(tensor)))
}

/// An input as the `f32` numbers that it stands for.
pub fn real_input(call: &mut Call<'_>, at: usize) -> Result<Value> {
    let codes = call.input(at)?;
    let units = call.graph.cast(codes, DType::F32)?;
    if call.graph.dtype(codes).is_float() {
        return Ok(units);
    }
    let [scales, zeros] = steps(call, Some(at))?;
    let is_centred = call.info(at)?.quantisation.zeros.iter().all(|&zero| zero == 0);
    let units = if is_centred { units } else { call.graph.sub(units, zeros)? };
    call.graph.binary(BinaryOp::Mul, units, scales)
}
