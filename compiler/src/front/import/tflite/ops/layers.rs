//! Convolutions and matrix products.

use super::dynamic::Weights;
use super::{Call, Single, exact_scale};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::tflite::scales::{Activation, Multiplier};
use crate::ir::{DType, Graph, Op, Rounding, Value, WindowAxis};

pub const OPERATORS: &[(&str, Single)] = &[
    ("BATCH_MATMUL", batch_matmul),
    ("CONV_2D", |call| conv(call, false)),
    ("CONV_3D", conv_3d),
    ("DEPTHWISE_CONV_2D", |call| conv(call, true)),
    ("FULLY_CONNECTED", fully_connected),
];

impl Call<'_> {
    /// A window of these taps over an axis of this length, padded as the first option says.
    pub fn window(
        &self,
        length: usize,
        [size, stride, dilation]: [usize; 3],
    ) -> Result<WindowAxis> {
        let axis = WindowAxis { stride, dilation, ..WindowAxis::new(size) };
        match self.option(0, 0u8)? {
            0 => axis.padded_same(length, false),
            1 => Ok(axis),
            other => bail!("there is no padding {other}"),
        }
    }

    /// The scales of the weights that are input `at`, for this many outputs.
    fn weight_scales(&self, at: usize, outputs: usize) -> Result<Vec<f32>> {
        let scales = self.info(at)?.scales()?;
        ensure!(
            [1, outputs].contains(&scales.len()),
            "{outputs} channels have {} scales",
            scales.len()
        );
        Ok(scales.to_vec())
    }

    /// `values`, which is input `at` with its outputs first, as weights for floats.
    pub fn weights(&self, at: usize, values: Value, is_asymmetric: bool) -> Result<Weights> {
        let outputs = self.graph.shape(values).first().copied().unwrap_or(1);
        let scales =
            (!self.graph.dtype(values).is_float()).then(|| self.weight_scales(at, outputs));
        Ok(Weights { values, scales: scales.transpose()?, is_asymmetric })
    }

    /// `y` plus input `at`, if that is given.
    pub fn biased(&mut self, y: Value, at: usize) -> Result<Value> {
        let Some(bias) = self.optional(at) else { return Ok(y) };
        let (given, own) = (self.graph.ty(bias), self.graph.ty(y));
        let fits = own.shape.last() == Some(&given.elements())
            && given.dtype.is_float() == own.dtype.is_float();
        ensure!(fits, "the bias {given} does not fit {own}");
        let (dtype, bias) = (own.dtype, self.graph.reshape(bias, &[given.elements()])?);
        let bias = self.graph.cast(bias, dtype)?;
        self.graph.add(y, bias)
    }

    /// For each output of a layer, what a unit of its sum is in its output's codes.
    fn layer_scales(&self, [x, weights]: [usize; 2], outputs: usize) -> Result<Vec<f64>> {
        let [from, to] =
            [self.scaling(x)?, self.output()?.scaling()?].map(|it| f64::from(it.scale));
        let scales = self.weight_scales(weights, outputs)?;
        Ok(scales.into_iter().map(|scale| from * f64::from(scale) / to).collect())
    }

    /// The most that a sum of 16-bit codes times these weights, outputs first, can be with its bias.
    fn reach(&self, weights: Value, bias: usize) -> i64 {
        let (depth, dtype) =
            (self.graph.shape(weights)[1..].iter().product::<usize>(), self.graph.dtype(weights));
        let bias = self.optional(bias).map_or(Some(0), |bias| {
            self.graph.constant_of(bias)?.to_i64s().into_iter().map(i64::saturating_abs).max()
        });
        let sum = |row: &[u8]| row.iter().map(|&byte| i64::from(byte as i8).abs()).sum();
        let known = self.graph.constant_of(weights).filter(|_| dtype == DType::I8);
        let row = known.and_then(|it| it.to_bytes().chunks(depth).map(sum).max());
        (row.unwrap_or((depth as i64) << (dtype.bits().min(16) - 1)) << 15)
            .saturating_add(bias.unwrap_or(1 << 47))
    }

    /// Whether the sums of a layer on 16-bit codes are kept in 32 bits.
    pub fn has_short_sums(&self, bias: usize, option: u16) -> Result<bool> {
        const INT32: i8 = 2;
        Ok(self.option(option, 0i8)? == INT32
            || self.optional(bias).is_some_and(|it| self.graph.dtype(it) == DType::I32))
    }

    /// The codes of a convolution, from its sums with their channels last.
    pub fn finish(&mut self, mut sums: Value, layer: &Layer, bounds: Activation) -> Result<Value> {
        let outputs = self.graph.shape(layer.weights)[0];
        let (to, is_wide) = (self.output()?.scaling()?, self.graph.dtype(sums) == DType::I64);
        let scales = self.layer_scales([layer.input, 1], outputs)?;
        let mut by = scales.into_iter().map(Multiplier::of).collect::<Result<Vec<_>>>()?;
        let mut rounding = Rounding::Twice;
        if is_wide && !layer.has_short_sums {
            (by, rounding) = (by.into_iter().map(Multiplier::shortened).collect(), Rounding::Once);
        }
        // A small processor can then leave out the upper half.
        let shift = by.iter().map(|it| it.shift).fold(0, i32::max);
        if is_wide
            && (layer.has_short_sums
                || self.reach(layer.weights, layer.bias) >> (31 - shift.min(31)) == 0)
        {
            sums = self.graph.cast(sums, DType::I32)?;
        }
        let sums = self.biased(sums, layer.bias)?;
        if self.graph.dtype(sums) == DType::I64 {
            return wide_rescale(self.graph, sums, &by, to.target(bounds, rounding));
        }
        Multiplier::apply_each(self.graph, sums, (&by, &[by.len()]), to.target(bounds, rounding))
    }

    /// The zero of the weights. Those with a scale for each channel have none.
    pub fn weight_zero(&self) -> Result<i32> {
        let info = self.info(1)?;
        if info.scales()?.len() > 1 { Ok(0) } else { info.zero() }
    }
}

/// Rescales `i64` sums of up to 48 bits by multipliers of 15.
fn wide_rescale(
    graph: &mut Graph,
    sums: Value,
    by: &[Multiplier],
    to: crate::ir::Rescale,
) -> Result<Value> {
    // What the shift has room for is taken from the multiplier's 16 empty bits, so that the product fits.
    let moved = |it: &Multiplier| (-it.shift).clamp(0, 16);
    let by = Vec::from_iter(
        by.iter()
            .map(|it| Multiplier { value: it.value >> moved(it), shift: it.shift + moved(it) }),
    );
    Multiplier::apply_each(graph, sums, (&by, &[by.len()]), to)
}

/// Where a convolution has its operands.
pub struct Layer {
    pub input: usize,
    /// With their outputs first.
    pub weights: Value,
    pub bias: usize,
    pub has_short_sums: bool,
}

fn conv(call: &mut Call<'_>, is_depthwise: bool) -> Result<Value> {
    let ([x, mut weights], [_, height, width, channels]) = (call.operands()?, call.shape(0)?);
    let [first, high, wide, depth] = call.shape(1)?;
    // The options of a depthwise one have its multiplier, which its shapes give too.
    let after = u16::from(is_depthwise);
    let window = vec![
        call.window(height, [high, call.count(2, 0)?, call.count(5 + after, 1)?])?,
        call.window(width, [wide, call.count(1, 0)?, call.count(4 + after, 1)?])?,
    ];
    let (groups, bounds) =
        (if is_depthwise { channels } else { channels / depth }, call.activation(3 + after)?);
    if is_depthwise {
        ensure!(first == 1, "depthwise weights cannot be {}", call.graph.ty(weights));
        weights = call.graph.transpose(weights, &[3, 1, 2, 0])?;
    }
    if call.graph.dtype(x).is_float() {
        let mut weights = call.weights(1, weights, true)?;
        let varies = weights.scales.iter().any(|scales| scales.iter().any(|it| *it != scales[0]));
        weights.is_asymmetric = varies || is_depthwise || groups > 1;
        let y = weights.times(call.graph, x, |graph, x, weights| {
            graph.push(Op::Conv { window, groups }, &[x, weights])
        })?;
        let y = call.biased(y, 2)?;
        return bounds.apply(call.graph, y);
    }
    let from = call.scaling(0)?;
    let zeros = [from.zero, if from.dtype == DType::U8 { call.weight_zero()? } else { 0 }];
    let sums = call.graph.push(Op::QuantisedConv { window, groups, zeros }, &[x, weights])?;
    let has_short_sums = !is_depthwise && call.has_short_sums(2, 6)?;
    call.finish(sums, &Layer { input: 0, weights, bias: 2, has_short_sums }, bounds)
}

fn conv_3d(call: &mut Call<'_>) -> Result<Value> {
    call.refuse_codes()?;
    let (sizes, taps) = (call.shape::<5>(0)?, call.shape::<5>(1)?);
    // Its options go by depth, width and height.
    let axis = |(axis, field): (usize, u16)| {
        call.window(
            sizes[axis + 1],
            [taps[axis], call.count(1 + field, 0)?, call.count(5 + field, 1)?],
        )
    };
    let window = [(0, 0), (1, 2), (2, 1)].into_iter().map(axis).collect::<Result<_>>()?;
    let weights = call.graph.move_axis(call.input(1)?, -1, 0)?;
    let y = call.graph.push(Op::Conv { window, groups: 1 }, &[call.input(0)?, weights])?;
    let y = call.biased(y, 2)?;
    call.activation(4)?.apply(call.graph, y)
}

/// Two factors less their zeros, in the type of their sums. The passes find the codes again.
pub fn widened(graph: &mut Graph, mut factors: [Value; 2], zeros: [i32; 2]) -> Result<[Value; 2]> {
    let dtype = crate::ir::sum_type(graph.dtype(factors[0]));
    for (factor, zero) in factors.iter_mut().zip(zeros) {
        let (wide, zero) = (graph.cast(*factor, dtype)?, graph.scalar(dtype, zero));
        *factor = graph.sub(wide, zero)?;
    }
    Ok(factors)
}

/// The sums of a product of matrices of codes, which have one rank.
pub fn sums_of(graph: &mut Graph, factors: [Value; 2], zeros: [i32; 2]) -> Result<Value> {
    if graph.dtype(factors[1]).size() == 1 {
        return graph.push(Op::QuantisedMatMul { zeros }, &factors);
    }
    widened(graph, factors, zeros).and_then(|[a, b]| graph.matmul(a, b))
}

fn fully_connected(call: &mut Call<'_>) -> Result<Value> {
    ensure!(call.option(1, 0u8)? == 0, "shuffled weights are not supported");
    let ([x, weights], [outputs, depth], bounds) =
        (call.operands()?, call.shape(1)?, call.activation(0)?);
    let mut shape = call.graph.shape(x).to_vec();
    let rows = call.graph.reshape_inferring(x, &[-1, depth as i64])?;
    let y = if call.graph.dtype(x).is_float() {
        let y = call.weights(1, weights, call.flag(3)?)?.linear(call.graph, rows)?;
        let y = call.biased(y, 2)?;
        bounds.apply(call.graph, y)?
    } else {
        let (zeros, columns) =
            ([call.scaling(0)?.zero, call.weight_zero()?], call.graph.swap_axes(weights, 0, 1)?);
        let mut sums = sums_of(call.graph, [rows, columns], zeros)?;
        let (to, mut reach) =
            (call.output()?.scaling()?.target(bounds, Rounding::Once), i32::MAX.into());
        if call.graph.dtype(sums) == DType::I64 {
            let own = call.reach(weights, 2).saturating_mul(if zeros == [0; 2] { 1 } else { 512 });
            match call.has_short_sums(2, 4)? || own <= reach {
                true => sums = call.graph.cast(sums, DType::I32)?,
                false => reach = own,
            }
        }
        let (sums, scales) = (call.biased(sums, 2)?, call.layer_scales([0, 1], outputs)?);
        exact_scale::rescale(call.graph, sums, reach, &scales, to)?
    };
    match (call.flag(2)?, shape.last_mut()) {
        (true, Some(last)) => *last = outputs,
        _ => return Ok(y),
    }
    call.graph.reshape(y, &shape)
}

fn batch_matmul(call: &mut Call<'_>) -> Result<Value> {
    let mut factors: [Value; 2] = call.operands()?;
    let rank = call.graph.rank(factors[0]).max(call.graph.rank(factors[1]));
    for (field, factor) in (0..).zip(&mut factors) {
        ensure!(call.graph.rank(*factor) >= 2, "{} is not a matrix", call.graph.ty(*factor));
        *factor = call.graph.with_rank(*factor, rank)?;
        if call.flag(field)? {
            *factor = call.graph.swap_axes(*factor, -1, -2)?;
        }
    }
    let [a, b] = factors;
    if call.graph.dtype(b).is_float() || !call.is_quantised() && call.graph.dtype(a) == DType::I32 {
        return call.graph.matmul(a, b);
    }
    if call.graph.dtype(a).is_float() {
        let mut shape = call.graph.shape(a).to_vec();
        let &[depth, columns] = &call.graph.shape(b)[rank - 2..] else {
            unreachable!("it is a matrix")
        };
        let weights =
            call.graph.reshape(b, &[depth, columns]).and_then(|b| call.graph.swap_axes(b, 0, 1))?;
        let rows = call.graph.reshape_inferring(a, &[-1, depth as i64])?;
        let y = call.weights(1, weights, call.flag(2)?)?.linear(call.graph, rows)?;
        shape[rank - 1] = columns;
        return call.graph.reshape(y, &shape);
    }
    let zeros = [call.info(0)?.zero()?, call.info(1)?.zero()?];
    let sums = sums_of(call.graph, factors, zeros)?;
    if call.output()?.dtype()? == DType::I32 {
        return Ok(sums);
    }
    let (by, to) = (Multiplier::of(call.layer_scales([0, 1], 1)?[0])?, call.output()?.scaling()?);
    match call.graph.dtype(sums) {
        DType::I64 => wide_rescale(
            call.graph,
            sums,
            &[by.shortened()],
            to.target(Activation::NONE, Rounding::Once),
        ),
        _ => by.apply(call.graph, sums, to.target(Activation::NONE, Rounding::Twice)),
    }
}
