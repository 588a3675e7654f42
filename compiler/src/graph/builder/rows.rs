//! Reductions, and operations on whole rows.

use super::resolve_axes;
use crate::Result;
use crate::error::ensure;
use crate::ir::{BinaryOp, Combine, Graph, NormKind, Op, ReduceOp, UnaryOp, Value};

/// The statistics and parameters of a batch norm, each with one element for each channel.
#[derive(Clone, Copy, Debug)]
pub struct BatchNorm {
    /// The running mean.
    pub mean: Value,
    /// The running variance.
    pub variance: Value,
    /// The learnt factor.
    pub scale: Value,
    /// The learnt shift.
    pub bias: Value,
    /// What is added to the variance.
    pub epsilon: f32,
}

impl Graph {
    /// Reduces along `axes`, which stay with size 1 if `keep_dims`.
    pub fn reduce(
        &mut self,
        op: ReduceOp,
        x: Value,
        axes: &[isize],
        keep_dims: bool,
    ) -> Result<Value> {
        let resolved = resolve_axes(axes, self.rank(x))?;
        let reduced = self.push(Op::Reduce { op, axes: resolved }, &[x])?;
        if keep_dims { Ok(reduced) } else { self.squeeze(reduced, axes) }
    }

    /// Applies an operation on the last axis to another one.
    fn along(&mut self, op: Op, x: Value, axis: isize) -> Result<Value> {
        let rows = self.move_axis(x, axis, -1)?;
        let rows = self.push(op, &[rows])?;
        self.move_axis(rows, -1, axis)
    }

    /// `exp(x)`, scaled to sum to 1 along an axis.
    pub fn softmax(&mut self, x: Value, axis: isize) -> Result<Value> {
        self.along(Op::Softmax { log: false }, x, axis)
    }

    /// The logarithm of [`Self::softmax`].
    pub fn log_softmax(&mut self, x: Value, axis: isize) -> Result<Value> {
        self.along(Op::Softmax { log: true }, x, axis)
    }

    /// The running total along an axis, with each element included in its own.
    pub fn scan(&mut self, op: Combine, x: Value, axis: isize) -> Result<Value> {
        self.along(Op::Scan(op), x, axis)
    }

    /// The `k` greatest or least elements along an axis, in order, and their `i64` indices.
    pub fn top_k(
        &mut self,
        x: Value,
        axis: isize,
        k: usize,
        greatest: bool,
    ) -> Result<(Value, Value)> {
        let indices = self.along(Op::Sort { descending: greatest, keep: k }, x, axis)?;
        Ok((self.gather_elements(x, indices, axis)?, indices))
    }

    /// Non-maximum suppression: for each class, the `i64` indices of at most `keep` boxes, the best
    /// first, and then -1. The result is `[b, classes, keep]`.
    ///
    /// `boxes` is `[b, n, 4]`, each two opposite corners in either order, and `scores` is
    /// `[b, classes, n]`. Both thresholds are scalars, and all four are `f32`. A box is kept if its
    /// score is over `least_score`, and no better one that was kept has an intersection over union
    /// of more than `overlap` with it. Of equal scores, the earlier is the better.
    pub fn suppress(
        &mut self,
        boxes: Value,
        scores: Value,
        overlap: Value,
        least_score: Value,
        keep: usize,
    ) -> Result<Value> {
        self.push(Op::Suppress { keep }, &[boxes, scores, overlap, least_score])
    }

    /// Normalises over the dimensions from `axis` on, then applies a broadcast scale and bias.
    pub fn norm(
        &mut self,
        kind: NormKind,
        x: Value,
        axis: isize,
        scale: Option<Value>,
        bias: Option<Value>,
        epsilon: f32,
    ) -> Result<Value> {
        let shape = self.shape(x).to_vec();
        let rows = self.flatten(x, axis)?;
        let length = [self.shape(rows)[self.rank(rows) - 1]];
        let (ones, zeros) =
            (self.full(self.dtype(x), &length, 1)?, self.full(self.dtype(x), &length, 0)?);
        // The optimiser moves the scale and the bias in where it can.
        let y = self.push(Op::Norm { kind, epsilon }, &[rows, ones, zeros])?;
        let y = self.reshape(y, &shape)?;
        let y = scale.map_or(Ok(y), |scale| self.mul(y, scale))?;
        let y = bias.map_or(Ok(y), |bias| self.add(y, bias))?;
        ensure!(
            self.shape(y) == shape,
            "the scale or bias of a norm is larger than its input {shape:?}"
        );
        Ok(y)
    }

    /// Normalises each of `groups` sets of channels, then scales and shifts each channel.
    pub fn group_norm(
        &mut self,
        x: Value,
        groups: usize,
        scale: Option<Value>,
        bias: Option<Value>,
        epsilon: f32,
    ) -> Result<Value> {
        let shape = self.shape(x).to_vec();
        let channels = shape[self.axis(x, 1)?];
        let divides = groups > 0 && channels.is_multiple_of(groups);
        ensure!(divides, "{channels} channels do not divide into {groups} groups");
        let rows =
            self.reshape(x, &[shape[0], groups, shape[1..].iter().product::<usize>() / groups])?;
        let y = self.norm(NormKind::Layer, rows, -1, None, None, epsilon)?;
        let y = self.reshape(y, &shape)?;
        let y = scale.map_or(Ok(y), |scale| self.per_channel(BinaryOp::Mul, y, scale))?;
        bias.map_or(Ok(y), |bias| self.per_channel(BinaryOp::Add, y, bias))
    }

    /// Normalises each channel by its stored statistics.
    pub fn batch_norm(&mut self, x: Value, norm: BatchNorm) -> Result<Value> {
        let variance = self.binary_scalar(BinaryOp::Add, norm.variance, norm.epsilon)?;
        let deviation = self.unary(UnaryOp::Sqrt, variance)?;
        let factor = self.div(norm.scale, deviation)?;
        let scaled_mean = self.mul(norm.mean, factor)?;
        let shift = self.sub(norm.bias, scaled_mean)?;
        let y = self.per_channel(BinaryOp::Mul, x, factor)?;
        self.per_channel(BinaryOp::Add, y, shift)
    }

    /// Combines each channel of `x`, along axis 1, with one element of `values`.
    pub fn per_channel(&mut self, op: BinaryOp, x: Value, values: Value) -> Result<Value> {
        let channels = self.shape(x)[self.axis(x, 1)?];
        let given = self.shape(values);
        ensure!(given == [channels], "{channels} channels need [{channels}] values, not {given:?}");
        let mut shape = vec![1; self.rank(x)];
        shape[1] = channels;
        let values = self.reshape(values, &shape)?;
        self.binary(op, x, values)
    }
}
