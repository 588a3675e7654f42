//! Reductions, norms and scans along one axis.

use super::{Context, Number};
use crate::params::{Norm, Reduce, Scan, Softmax};
use crate::{Combine, ReduceOp};

/// Runs a [`Reduce`].
///
/// # Safety
/// See [`Context`].
pub unsafe fn reduce<const FLOATS: bool>(context: &Context<'_>, parameters: &Reduce) {
    let Reduce { x, output, op } = parameters;
    let ([outer, length, inner], dtype, op) = (x.shape, x.dtype.get(), op.get());
    for result in context.share(outer * inner) {
        let (row, column) = (result / inner, result % inner);
        // SAFETY: `Reduce::check` requires `x`, and the indices come from its shape.
        let values =
            (0..length).map(|at| unsafe { context.get_as::<FLOATS, _>(x, [row, at, column]) });
        let identity = Number::<FLOATS>::identity(op.combine(), dtype);
        let total = values.clone().fold(identity, |total, x| total.merge(op.combine(), dtype, x));
        let result = match op {
            ReduceOp::Mean if FLOATS => (total.float() / length as f64).into(),
            ReduceOp::ArgMin | ReduceOp::ArgMax => {
                Number(values.take_while(|x| x.order(dtype, total).is_ne()).count() as u64)
            }
            _ => total,
        };
        // SAFETY: `Reduce::check` gives the output the shape `[outer, inner]`.
        unsafe { context.set_as::<FLOATS, _>(output, [row, column], result) }
    }
}

/// Runs a [`Softmax`].
///
/// # Safety
/// See [`Context`].
pub unsafe fn softmax(context: &Context<'_>, parameters: &Softmax) {
    let Softmax { x, output, log, .. } = parameters;
    for row in context.share(x.shape[0]) {
        // SAFETY: `Softmax::check` requires `x`, and the indices come from its shape.
        let values = (0..x.shape[1]).map(|at| unsafe { context.get(x, [row, at]) }.float());
        let greatest = values.clone().fold(f64::NEG_INFINITY, f64::max);
        let values = values.map(|x| x - greatest);
        let total: f64 = values.clone().map(libm::exp).sum();
        for (at, x) in values.enumerate() {
            let share = if log.get() { x - libm::log(total) } else { libm::exp(x) / total };
            // SAFETY: `Softmax::check` gives the output the shape of `x`.
            unsafe { context.set(output, [row, at], share.into()) }
        }
    }
}

/// Runs a [`Norm`].
///
/// # Safety
/// See [`Context`].
pub unsafe fn norm(context: &Context<'_>, parameters: &Norm) {
    let Norm { x, scale, bias, output, centred, epsilon } = parameters;
    let count = x.shape[1] as f64;
    for row in context.share(x.shape[0]) {
        // SAFETY: `Norm::check` requires `x`, and the indices come from its shape.
        let values = (0..x.shape[1]).map(|at| unsafe { context.get(x, [row, at]) }.float());
        let mean = if centred.get() { values.clone().sum::<f64>() / count } else { 0.0 };
        let values = values.map(|x| x - mean);
        let variance = values.clone().map(|x| x * x).sum::<f64>() / count;
        let deviation = libm::sqrt(variance + f64::from(epsilon.get()));
        for (at, x) in values.enumerate() {
            // SAFETY: `Norm::check` gives the output the shape of `x`, and the scale and bias its
            // width.
            unsafe {
                let (scale, bias) = (context.get(scale, [at]), context.get(bias, [at]));
                let result = x / deviation * scale.float() + bias.float();
                context.set(output, [row, at], result.into());
            }
        }
    }
}

/// Runs a [`Scan`].
///
/// # Safety
/// See [`Context`].
pub unsafe fn scan<const FLOATS: bool>(context: &Context<'_>, parameters: &Scan) {
    let Scan { x, output, op } = parameters;
    let (dtype, op): (_, Combine) = (x.dtype.get(), op.get());
    for row in context.share(x.shape[0]) {
        let mut total = Number::<FLOATS>::identity(op, dtype);
        for at in 0..x.shape[1] {
            // SAFETY: `Scan::check` gives both one shape, from which the indices come.
            unsafe {
                total = total.merge(op, dtype, context.get_as::<FLOATS, _>(x, [row, at]));
                context.set_as::<FLOATS, _>(output, [row, at], total);
            }
        }
    }
}
