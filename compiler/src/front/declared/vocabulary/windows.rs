//! Convolutions and pools, on `[batch, channels, spatial..]`.

use super::{Call, Operation};
use crate::declared::interpreter::{Convert, Flow};
use crate::declared::problems::refusal;
use crate::declared::value::Val;
use crate::declared::weights::Spread;
use crate::ir::{Graph, Value, Window, WindowAxis};
use crate::{Error, Result, Rounding};

pub(super) const OPERATIONS: &[Operation] = &[
    Operation(
        "conv|conv1d|conv2d|conv3d",
        "x w channels|out_channels kernel|kernel_size stride pad|padding dilation groups bias",
        |call| conv(call, false),
    ),
    Operation(
        "conv_transpose|conv_transpose1d|conv_transpose2d|conv_transpose3d",
        "x w channels|out_channels kernel|kernel_size stride pad|padding \
         output_pad|output_padding groups bias dilation",
        |call| conv(call, true),
    ),
    Operation(
        "max_pool|max_pool1d|max_pool2d|max_pool3d",
        "x kernel|kernel_size stride pad|padding dilation ceil_mode",
        |call| pool(call, Graph::max_pool),
    ),
    Operation(
        "avg_pool|avg_pool1d|avg_pool2d|avg_pool3d",
        "x kernel|kernel_size stride pad|padding ceil_mode count_include_pad",
        |call| {
            let counts = call.or("count_include_pad", true)?;
            pool(call, |graph, x, window, rounding| graph.average_pool(x, window, rounding, counts))
        },
    ),
];

impl Call<'_, '_, '_> {
    /// The spatial sizes of `x`, of which a name such as `conv2d` gives the number.
    pub(super) fn spatial(&mut self, x: Value) -> Flow<Vec<usize>> {
        const AXES: [&str; 3] = ["length", "height, width", "depth, height, width"];
        let (name, shape) = (self.callee.to_string(), self.shape(x));
        let stated = ["1d", "2d", "3d"].iter().position(|suffix| name.ends_with(suffix));
        if (3..=5).contains(&shape.len()) && stated.is_none_or(|at| at + 3 == shape.len()) {
            return Ok(shape[2..].to_vec());
        }
        let axes = stated.map_or("spatial..", |at| AXES[at]);
        let message = format!("`{name}` needs [batch, channels, {axes}], not {shape:?}");
        Err(self.interpreter.fail(self.callee, refusal(message, "`unsqueeze(0)` adds a batch")))
    }

    /// An argument that is one item for every spatial dimension, or a list with one for each.
    pub(super) fn per_axis<T: Clone + Convert>(
        &mut self,
        name: &str,
        axes: usize,
    ) -> Flow<Option<Vec<T>>> {
        match self.optional::<Vec<T>>(name)? {
            Some(items) if items.len() == 1 => Ok(Some(vec![items[0].clone(); axes])),
            Some(items) if items.len() != axes => {
                let message = format!("`{name}` has {} values for {axes} dimensions", items.len());
                Err(self.reject(name, Error::new(message)))
            }
            other => Ok(other),
        }
    }

    fn window(&mut self, inputs: &[usize], kernel: &[usize], strides: Vec<usize>) -> Flow<Window> {
        let axes = inputs.len();
        let strides = self.per_axis("stride", axes)?.unwrap_or(strides);
        let dilations = self.per_axis("dilation", axes)?.unwrap_or(vec![1; axes]);
        let pads = self.per_axis("pad", axes)?.unwrap_or(vec![Val::Int(0); axes]);
        let axis = |at: usize| {
            let (stride, dilation) = (strides[at], dilations[at]);
            let axis = WindowAxis { stride, dilation, ..WindowAxis::new(kernel[at]) };
            padded(axis, &pads[at], inputs[at]).map_err(|error| self.reject("pad", error))
        };
        (0..axes).map(axis).collect()
    }

    /// Notes a stride, which is the usual reason that two branches no longer fit.
    fn note_stride(&mut self, y: Value, window: &Window) {
        if let Some(stride) = window.iter().map(|axis| axis.stride).find(|&stride| stride > 1) {
            let layer = self.graph().node(y).name.clone();
            self.interpreter.shrunk.push((y, format!("`stride = {stride}` in {layer}")));
        }
    }
}

fn padded(axis: WindowAxis, pad: &Val, input: usize) -> Result<WindowAxis> {
    let (before, after) = match pad {
        Val::Text(word) if &**word == "same" => return axis.padded_same(input, false),
        Val::Text(word) if &**word == "valid" => (0, 0),
        &Val::Int(both @ 0..) => (both, both),
        Val::List(ends) if let [Val::Int(before @ 0..), Val::Int(after @ 0..)] = ends[..] => {
            (before, after)
        }
        _ => return Err(Error::new("a pad is a size, `(before, after)`, \"same\" or \"valid\"")),
    };
    Ok(WindowAxis { before: before as usize, after: after as usize, ..axis })
}

fn conv(call: &mut Call, transposed: bool) -> Flow<Val> {
    let x = call.x()?;
    let (inputs, layer) = (call.spatial(x)?, call.layer(x)?);
    let (axes, channels, groups) = (inputs.len(), call.shape(x)[1], call.or("groups", 1)?);
    let kernel = match call.per_axis("kernel", axes)? {
        Some(kernel) => kernel,
        None => call.stored_shape(&layer, axes + 2)?.split_off(2),
    };
    let outputs = match call.optional("channels")? {
        Some(outputs) => outputs,
        None if transposed => call.stored_shape(&layer, axes + 2)?[1].saturating_mul(groups),
        None => call.stored_shape(&layer, axes + 2)?[0],
    };
    if groups == 0 || channels % groups != 0 || outputs % groups != 0 {
        let message =
            format!("{channels} inputs and {outputs} outputs do not divide into {groups} groups");
        return Err(call.reject("groups", Error::new(message)));
    }
    let window = call.window(&inputs, &kernel, vec![1; axes])?;
    let leading =
        if transposed { [channels, outputs / groups] } else { [outputs, channels / groups] };
    let terms = kernel.iter().fold(channels / groups, |terms, &taps| terms.saturating_mul(taps));
    let shape = [&leading[..], &kernel].concat();
    let weight = call.member(&layer, "weight", &shape, Spread::of_product(terms))?;
    let bias = call.member_if_any(&layer, "bias", &[outputs], Spread::SMALL)?;
    if transposed {
        if let Some(Val::Text(_)) = call.optional("pad")? {
            return Err(call.reject("pad", Error::new("a transposed convolution's pad is a size")));
        }
        let extra = call.per_axis("output_pad", axes)?.unwrap_or(vec![0; axes]);
        return call.give(|graph| graph.conv_transpose(x, weight, bias, &window, &extra, groups));
    }
    let y = call.build(|graph| graph.conv(x, weight, bias, &window, groups))?;
    call.note_stride(y, &window);
    Ok(Val::Tensor(y))
}

fn pool(
    call: &mut Call,
    pool: impl FnOnce(&mut Graph, Value, &[WindowAxis], Rounding) -> Result<Value>,
) -> Flow<Val> {
    let x = call.x()?;
    let inputs = call.spatial(x)?;
    let kernel: Option<Vec<usize>> = call.per_axis("kernel", inputs.len())?;
    let kernel = kernel.ok_or_else(|| call.interpreter.missing_argument(call.callee, "kernel"))?;
    let window = call.window(&inputs, &kernel, kernel.clone())?;
    let rounding = if call.or("ceil_mode", false)? { Rounding::Ceil } else { Rounding::Floor };
    let y = call.build(|graph| pool(graph, x, &window, rounding))?;
    call.note_stride(y, &window);
    Ok(Val::Tensor(y))
}
