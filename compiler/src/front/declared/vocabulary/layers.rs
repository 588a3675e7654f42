//! Linear layers, tables and norms.

use super::{Call, Layer, Operation};
use crate::declared::interpreter::Flow;
use crate::declared::value::Val;
use crate::declared::weights::Spread;
use crate::ir::{DType, NormKind, Value};
use crate::{BatchNorm, Error};

pub(super) const OPERATIONS: &[Operation] = &[
    Operation("linear", "x w features|out_features bias", linear),
    Operation("matmul", "x other", matmul),
    Operation("embedding", "x w rows|num_embeddings width|embedding_dim", embedding),
    Operation("batch_norm", "x w eps affine", batch_norm),
    Operation("layer_norm", "x w eps axis|dim bias", |call| norm(call, NormKind::Layer)),
    Operation("rms_norm", "x w eps axis|dim", |call| norm(call, NormKind::Rms)),
    Operation("group_norm", "x w groups|num_groups eps", |call| {
        let groups = call.get("groups")?;
        group_norm(call, groups)
    }),
    Operation("instance_norm", "x w eps", |call| {
        let x = call.x()?;
        let channels = call.size(x, 1)?;
        group_norm(call, channels)
    }),
    Operation("prelu", "x w channels|num_parameters", prelu),
];

/// PyTorch's, for every norm but the RMS norm.
const EPSILON: f64 = 1e-5;

impl Call<'_, '_, '_> {
    /// A size that the call gives, or else that of an axis of the layer's `weight`.
    fn given_or_stored(
        &mut self,
        name: &str,
        layer: &Layer,
        axis: usize,
        rank: usize,
    ) -> Flow<usize> {
        match self.optional(name)? {
            Some(size) => Ok(size),
            None => Ok(self.stored_shape(layer, rank)?[axis]),
        }
    }

    /// The scale and the shift of a norm, which has neither if it is given no weights.
    fn affine(&mut self, x: Value, shape: &[usize], shifts: bool) -> Flow<[Option<Value>; 2]> {
        if self.argument("w").is_none() {
            return Ok([None, None]);
        }
        let layer = self.layer(x)?;
        let scale = self.member(&layer, "weight", shape, Spread::NEAR_ONE)?;
        let shift = shifts.then(|| self.member_if_any(&layer, "bias", shape, Spread::SMALL));
        Ok([Some(scale), shift.transpose()?.flatten()])
    }
}

fn linear(call: &mut Call) -> Flow<Val> {
    let x = call.x()?;
    let (layer, inputs) = (call.layer(x)?, call.size(x, -1)?);
    let outputs = call.given_or_stored("features", &layer, 0, 2)?;
    let weight = call.member(&layer, "weight", &[outputs, inputs], Spread::of_product(inputs))?;
    let bias = call.member_if_any(&layer, "bias", &[outputs], Spread::SMALL)?;
    call.give(|graph| graph.linear(x, weight, bias))
}

fn matmul(call: &mut Call) -> Flow<Val> {
    let (left, right) = (call.located("x")?, call.located("other")?);
    if let (_, Val::Weights(name)) = &right {
        call.graph().set_name(&**name);
    }
    let (a, b) = call.interpreter.pair(left, right)?;
    let help = match call.graph().dtype(a) == call.graph().dtype(b) {
        true => "the last size on the left must be the second to last on the right",
        false => "`x as f32` converts a tensor",
    };
    call.give(|graph| graph.matmul(a, b).map_err(|error| error.with_help(help)))
}

fn embedding(call: &mut Call) -> Flow<Val> {
    let indices = call.x()?;
    let dtype = call.graph().dtype(indices);
    if !dtype.is_integer() {
        let error = Error::new(format!("the indices of an embedding are integers, not {dtype}"));
        return Err(call.interpreter.fail(call.callee, error.with_help("declare them as `i64`")));
    }
    let layer = call.layer_of(DType::F32, indices)?;
    let mut rows = call.given_or_stored("rows", &layer, 0, 2)?;
    let width = call.given_or_stored("width", &layer, 1, 2)?;
    // One size by itself can be the width, as it is for `linear`.
    let is_bare = call.argument("rows").is_some_and(|given| given.name.is_none());
    if is_bare && call.argument("width").is_none() && rows == width {
        rows = call.stored_shape(&layer, 2)?[0];
    }
    let table = call.member(&layer, "weight", &[rows, width], Spread::UNIT)?;
    call.give(|graph| graph.embedding(table, indices))
}

fn batch_norm(call: &mut Call) -> Flow<Val> {
    let x = call.x()?;
    let (layer, shape) = (call.layer(x)?, [call.size(x, 1)?]);
    let (epsilon, dtype) = (call.or("eps", EPSILON)? as f32, layer.dtype);
    let [scale, bias] = match call.or("affine", true)? {
        true => [
            call.member(&layer, "weight", &shape, Spread::NEAR_ONE)?,
            call.member(&layer, "bias", &shape, Spread::SMALL)?,
        ],
        false => call.build(|g| Ok([g.full(dtype, &shape, 1)?, g.full(dtype, &shape, 0)?]))?,
    };
    let mean = call.member(&layer, "running_mean", &shape, Spread::SMALL)?;
    let variance = call.member(&layer, "running_var", &shape, Spread::NEAR_ONE)?;
    call.give(|graph| graph.batch_norm(x, BatchNorm { mean, variance, scale, bias, epsilon }))
}

fn norm(call: &mut Call, kind: NormKind) -> Flow<Val> {
    let (x, axis) = (call.x()?, call.or("axis", -1)?);
    let first = call.build(|graph| graph.axis(x, axis))?;
    let default = match (kind, call.graph().dtype(x)) {
        (NormKind::Layer, _) => EPSILON,
        (NormKind::Rms, DType::F64) => f64::EPSILON,
        (NormKind::Rms, _) => f32::EPSILON.into(),
    };
    let epsilon = call.or("eps", default)? as f32;
    let [scale, bias] = call.affine(x, &call.shape(x)[first..], kind == NormKind::Layer)?;
    call.give(|graph| graph.norm(kind, x, axis, scale, bias, epsilon))
}

fn group_norm(call: &mut Call, groups: usize) -> Flow<Val> {
    let (x, epsilon) = (call.x()?, call.or("eps", EPSILON)? as f32);
    let channels = call.size(x, 1)?;
    let [scale, bias] = call.affine(x, &[channels], true)?;
    call.give(|graph| graph.group_norm(x, groups, scale, bias, epsilon))
}

fn prelu(call: &mut Call) -> Flow<Val> {
    let x = call.x()?;
    let layer = call.layer(x)?;
    let slopes = call.given_or_stored("channels", &layer, 0, 1)?;
    let slope = call.member(&layer, "weight", &[slopes], Spread { centre: 0.25, radius: 0.1 })?;
    call.give(|graph| {
        // The slopes lie along axis 1, and so before every spatial dimension.
        let mut shape = vec![1; graph.rank(x).saturating_sub(1).max(1)];
        shape[0] = slopes;
        let slope = graph.reshape(slope, &shape)?;
        graph.leaky_relu(x, slope)
    })
}
