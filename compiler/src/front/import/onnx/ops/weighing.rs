//! The core of every attention operator: scores, their softmax, and the values that it weighs.

use super::products::scaled;
use super::{add_bias, dims, size_of};
use crate::error::ensure;
use crate::import::formula::{formula, wide, widened};
use crate::ir::{DType, Graph, ReduceOp, Value};
use crate::{AttentionOptions, Result};

/// How queries weigh keys. Masks broadcast to `[batch, head, query, key]`.
#[derive(Clone, Copy, Default)]
pub(super) struct Weighing {
    pub scale: Option<f32>,
    /// The bound of `cap * tanh(score / cap)`.
    pub cap: Option<f64>,
    /// What is added to the capped scores.
    pub bias: Option<Value>,
    /// Which keys each query sees.
    pub visible: Option<Value>,
    /// `[batch, key]`: the keys that any query sees, if the others may hold NaN.
    pub used: Option<Value>,
    /// What `visible` and `used` say, as the lengths and windows that a fused attention obeys.
    pub bounds: Option<AttentionOptions>,
    /// Whether a query that sees no key gives zeros, and not NaN.
    pub zero_masked_rows: bool,
    /// For each head, the score of one more key, whose value is zero.
    pub sink: Option<Value>,
    /// The type of the softmax.
    pub precision: Option<DType>,
}

/// Attention with every step spelled out. All but `result` are `[batch, head, query, key]`.
pub(super) struct Stages {
    pub products: Value,
    pub capped: Value,
    pub masked: Value,
    pub shares: Value,
    pub result: Value,
}

impl Weighing {
    /// The result for heads of `[batch, position, head, feature]`, in one step if there is one.
    pub fn attend(self, g: &mut Graph, [q, k, v]: [Value; 3]) -> Result<Value> {
        let dtype = g.dtype(q);
        let is_usual = self.precision.is_none_or(|to| to == dtype || to == wide(dtype));
        if self.cap.is_some() || self.sink.is_some() || !is_usual {
            let (k, v) = (self.cleared(g, k)?, self.cleared(g, v)?);
            return Ok(self.stages(g, [q, k, v])?.result);
        }
        let (visible, k, v) = match self.bounds {
            Some(bounds) => (bounds.mask, k, v),
            None => (self.visible, self.cleared(g, k)?, self.cleared(g, v)?),
        };
        let mask = match self.bias {
            Some(bias) => Some(g.cast(bias, dtype).and_then(|bias| hide(g, bias, visible))?),
            None => visible,
        };
        let Self { scale, zero_masked_rows, .. } = self;
        let options =
            AttentionOptions { mask, scale, zero_masked_rows, ..self.bounds.unwrap_or_default() };
        g.cast(v, dtype).and_then(|v| g.attention(q, k, v, options))
    }

    /// Keys or values with zeros at the positions that are not used.
    ///
    /// A mask alone would let a NaN through, in a key's score or as a value times a share of 0.
    pub fn cleared(self, g: &mut Graph, x: Value) -> Result<Value> {
        let Some(used) = self.used else { return Ok(x) };
        let (used, zero) = (g.unsqueeze(used, &[-2, -1])?, g.scalar_like(x, 0));
        g.select(used, x, zero)
    }

    pub fn stages(self, g: &mut Graph, [q, k, v]: [Value; 3]) -> Result<Stages> {
        let products = scores(g, q, k, self.scale)?;
        let capped = match self.cap {
            Some(cap) => formula(g, [products], |[x]| (x / cap).tanh() * cap)?,
            None => products,
        };
        let bias = self.bias.map(|bias| g.cast(bias, g.dtype(capped))).transpose()?;
        let masked = add_bias(g, capped, bias).and_then(|biased| hide(g, biased, self.visible))?;
        let fits = g.shape(masked) == g.shape(products);
        ensure!(fits, "a mask is larger than the scores {:?}", g.shape(products));
        let shares = self.shares(g, masked)?;
        Ok(Stages { products, capped, masked, shares, result: mix(g, shares, v, g.dtype(q))? })
    }

    fn shares(self, g: &mut Graph, mut scores: Value) -> Result<Value> {
        let [batch, heads, queries, keys] = dims(g, scores)?;
        if let Some(sink) = self.sink {
            let sink = g.cast(sink, g.dtype(scores))?;
            let sink = g.reshape(sink, &[g.ty(sink).elements(), 1, 1])?;
            let column = g.broadcast(sink, &[batch, heads, queries, 1])?;
            scores = g.concat(&[scores, column], -1)?;
        }
        let scores = g.cast(scores, self.precision.unwrap_or(g.dtype(scores)))?;
        let shares = g.softmax(scores, -1).and_then(|all| g.narrow(all, -1, 0..keys))?;
        if !self.zero_masked_rows {
            return Ok(shares);
        }
        let top = g.reduce(ReduceOp::Max, scores, &[-1], true)?;
        formula(g, [shares, top], |[share, top]| share.when(!top.eq(f64::NEG_INFINITY), 0.0))
    }
}

fn hide(g: &mut Graph, scores: Value, visible: Option<Value>) -> Result<Value> {
    let shut = g.scalar_like(scores, f64::NEG_INFINITY);
    visible.map_or(Ok(scores), |visible| g.select(visible, scores, shut))
}

/// Keys or values as `[batch, head, position, feature]`, with a copy for each of `heads`.
fn by_head(g: &mut Graph, x: Value, heads: usize) -> Result<Value> {
    let shared = size_of(g, x, 2)?;
    ensure!(
        shared > 0 && heads.is_multiple_of(shared),
        "{heads} query heads cannot share {shared} key heads"
    );
    let x = widened(g, x)?;
    let x = g.swap_axes(x, 1, 2)?;
    g.repeat_each(x, 1, heads / shared)
}

/// The scaled products of queries and keys, as `[batch, head, query, key]`.
pub(super) fn scores(g: &mut Graph, q: Value, k: Value, scale: Option<f32>) -> Result<Value> {
    let [_, _, heads, width] = dims(g, q)?;
    let (q, k) = (by_head(g, q, heads)?, by_head(g, k, heads)?);
    let k = g.swap_axes(k, 2, 3)?;
    let products = g.matmul(q, k)?;
    scaled(g, products, scale.map_or(1.0 / (width as f64).sqrt(), f64::from))
}

/// The values, weighed by their shares.
pub(super) fn mix(g: &mut Graph, shares: Value, v: Value, dtype: DType) -> Result<Value> {
    let v = by_head(g, v, dims::<4>(g, shares)?[1])?;
    let shares = g.cast(shares, g.dtype(v))?;
    let y = g.matmul(shares, v)?;
    let y = g.swap_axes(y, 1, 2)?;
    g.cast(y, dtype)
}
