//! Attention, and the rotary embedding of its queries and keys.

use crate::Result;
use crate::error::{bail, ensure};
use crate::ir::{BinaryOp, DType, Graph, Op, Scoring, Tensor, Value, ZeroRows};

/// Further than any key is from any query, but safe to add to.
const FAR: i64 = 1 << 40;

/// What [`Graph::attention`] does besides its products.
///
/// A length or an offset is an integer tensor with one element, or one for each entry of the batch.
/// With either, or with a window, keys that no query sees are never read, and a query that is left
/// with none gives zeros.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttentionOptions {
    /// Broadcasts to `[batch, head, query, key]`. A float is added to the scores; a `bool` says
    /// which keys take part.
    pub mask: Option<Value>,
    /// Whether a query sees only the keys up to its own position.
    pub causal: bool,
    /// The factor of the scores. By default, one over the root of a head's width.
    pub scale: Option<f32>,
    /// Whether a query whose keys are all masked gives zeros, and not NaN.
    pub zero_masked_rows: bool,
    /// How many of the keys are real. A run with more than there is room for fails.
    pub length: Option<Value>,
    /// The position of the first query among the keys. By default the queries end at `length`, or
    /// without one they start at 0.
    pub offset: Option<Value>,
    /// A sliding window: how many keys before its own position a query sees.
    pub behind: Option<usize>,
    /// The same for those after it.
    pub ahead: Option<usize>,
}

impl Graph {
    /// Scaled dot-product attention on `[batch, position, head, feature]`. Keys and values may
    /// have fewer heads, each of which then serves a group of query heads.
    pub fn attention(
        &mut self,
        q: Value,
        k: Value,
        v: Value,
        options: AttentionOptions,
    ) -> Result<Value> {
        let (&[batch, queries, heads, width], &[_, keys, shared, _]) =
            (self.shape(q), self.shape(k))
        else {
            bail!("attention needs [batch, position, head, feature], not {:?}", self.shape(q));
        };
        ensure!(
            shared > 0 && heads % shared == 0,
            "{heads} query heads cannot share {shared} key heads"
        );
        let spans = self.spans([batch, queries, keys], options)?;
        let mut mask =
            options.mask.map(|mask| self.additive_mask(mask, self.dtype(q))).transpose()?;
        if options.causal && spans.is_none() {
            let (query, key) = (self.iota(&[queries, 1], 0)?, self.iota(&[1, keys], 1)?);
            let visible = self.less_or_equal(key, query)?;
            let causal = self.additive_mask(visible, self.dtype(q))?;
            mask = Some(mask.map_or(Ok(causal), |mask| self.add(mask, causal))?);
        }
        let mask = mask.map(|mask| self.with_rank(mask, 4)).transpose()?;
        let operands = Vec::from_iter([q, k, v].into_iter().chain(mask).chain(spans));
        let scale = options.scale.unwrap_or(1.0 / (width as f32).sqrt());
        let zero_rows = if options.zero_masked_rows { ZeroRows::Masked } else { ZeroRows::None };
        self.push(Op::Attention(Scoring { zero_rows, ..Scoring::new(scale) }), &operands)
    }

    /// The keys that each query sees, unless the options leave that to a mask.
    fn spans(
        &mut self,
        [batch, queries, keys]: [usize; 3],
        options: AttentionOptions,
    ) -> Result<Option<Value>> {
        let AttentionOptions { length, offset, behind, ahead, causal, .. } = options;
        if length.or(offset).is_none() && behind.or(ahead).is_none() {
            return Ok(None);
        }
        let end = match length {
            Some(length) => self.count_each(length, batch, keys, "the number of keys")?,
            None => self.full(DType::I64, &[1, 1], keys)?,
        };
        let offset = match (offset, length) {
            (Some(offset), _) => self.one_each(offset, batch, "the offset of the queries")?,
            (None, Some(_)) => self.binary_scalar(BinaryOp::Sub, end, queries)?,
            (None, None) => self.full(DType::I64, &[1, 1], 0)?,
        };
        let ahead = if causal { Some(0) } else { ahead };
        let rows = if behind.or(ahead).is_some() { queries } else { 1 };
        let reach = |side: Option<usize>| side.map_or(FAR, |keys| keys.min(FAR as usize) as i64);
        let sides = (0..rows as i64).flat_map(|row| [row - reach(behind), row + reach(ahead) + 1]);
        let sides = self.constant(Tensor::from_scalars(DType::I64, &[1, rows, 2], sides));
        let (offset, end) = (self.unsqueeze(offset, &[2])?, self.unsqueeze(end, &[2])?);
        let spans = self.add(offset, sides)?;
        let spans = self.binary(BinaryOp::Min, spans, end)?;
        let spans = self.binary_scalar(BinaryOp::Max, spans, 0)?;
        self.cast(spans, DType::I32).map(Some)
    }

    fn additive_mask(&mut self, mask: Value, dtype: DType) -> Result<Value> {
        if self.dtype(mask) != DType::Bool {
            return self.cast(mask, dtype);
        }
        let (open, shut) = (self.scalar(dtype, 0), self.scalar(dtype, f64::NEG_INFINITY));
        self.select(mask, open, shut)
    }

    /// Turns pairs of the features of `[.., position, head, feature]` by angles whose cosines and
    /// sines are `[.., position, pair]`. A pair is neighbours if `interleaved`, or else a feature
    /// from each half. Features past those that there are angles for stay as they are.
    pub fn rotary(&mut self, x: Value, [cos, sin]: [Value; 2], interleaved: bool) -> Result<Value> {
        let (mut shape, angles) = (self.shape(x).to_vec(), self.shape(cos));
        let (Some(width), Some(&pairs), true) =
            (shape.pop(), angles.last(), angles == self.shape(sin))
        else {
            bail!("cannot turn {} by {} and {}", self.ty(x), self.ty(cos), self.ty(sin));
        };
        ensure!(2 * pairs <= width, "{width} features cannot be turned by {pairs} angles");
        let (split, side) = if interleaved { ([pairs, 2], -1) } else { ([2, pairs], -2) };
        let (front, rest) =
            (self.narrow(x, -1, 0..2 * pairs)?, self.narrow(x, -1, 2 * pairs..width)?);
        // With each feature's partner as a view, both halves are one map.
        let own = self.reshape(front, &[&shape[..], &split].concat())?;
        let partner = self.flip(own, side)?;
        // Widening after the views keeps it in that map too.
        let is_narrow = self.dtype(x).size() == 2 && self.dtype(cos) == DType::F32;
        let wide = self.dtype(if is_narrow { cos } else { x });
        let (own, partner) = (self.cast(own, wide)?, self.cast(partner, wide)?);
        let signs = Tensor::from_scalars(wide, &[2, 1][..-side as usize], [-1, 1]);
        let (signs, axes) = (self.constant(signs), [-3, side]);
        let (cos, sin) = (self.unsqueeze(cos, &axes)?, self.unsqueeze(sin, &axes)?);
        let sin = self.mul(sin, signs)?;
        let (kept, crossed) = (self.mul(own, cos)?, self.mul(partner, sin)?);
        let turned = self.add(kept, crossed)?;
        ensure!(
            self.shape(turned) == self.shape(own),
            "angles of {:?} do not fit the positions of {}",
            self.shape(cos),
            self.ty(x)
        );
        let turned = self.cast(turned, self.dtype(x))?;
        let turned = self.reshape(turned, &[&shape[..], &[2 * pairs]].concat())?;
        if 2 * pairs == width { Ok(turned) } else { self.concat(&[turned, rest], -1) }
    }
}
