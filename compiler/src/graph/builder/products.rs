//! Matrix products and attention.

use crate::Result;
use crate::error::{bail, ensure};
use crate::ir::{DType, Graph, Op, Scoring, Value, ZeroRows};

/// What [`Graph::attention`] does besides its products.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttentionOptions {
    /// Broadcasts to `[batch, head, query, key]`. A float is added to the scores; a `bool` says
    /// which keys take part.
    pub mask: Option<Value>,
    /// Whether query `i` sees only the keys up to `i`.
    pub causal: bool,
    /// The factor of the scores. By default, one over the root of a head's width.
    pub scale: Option<f32>,
    /// Whether a query that sees no key gives zeros, and not NaN.
    pub zero_masked_rows: bool,
}

impl Graph {
    /// The matrix product, as NumPy's `matmul` defines it.
    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        let (left, right) = (self.shape(a).to_vec(), self.shape(b).to_vec());
        match (&left[..], &right[..]) {
            ([.., k], [depth]) if k == depth => {
                let column = self.unsqueeze(b, &[1])?;
                let product = self.matmul(a, column)?;
                self.squeeze(product, &[-1])
            }
            // One matrix on the right: every row of the batch joins one product.
            ([rows @ .., k], [depth, n]) if k == depth => {
                let a = self.reshape(a, &[rows.iter().product(), *k])?;
                let product = self.push(Op::MatMul, &[a, b])?;
                self.reshape(product, &[rows, &[*n]].concat())
            }
            ([k], [.., depth, _]) if k == depth => {
                let row = self.unsqueeze(a, &[0])?;
                let product = self.matmul(row, b)?;
                self.squeeze(product, &[-2])
            }
            ([.., k], [.., depth, _]) if k == depth => {
                let rank = left.len().max(right.len());
                let operands = [self.with_rank(a, rank)?, self.with_rank(b, rank)?];
                self.push(Op::MatMul, &operands)
            }
            _ => bail!("cannot multiply the matrices {left:?} and {right:?}"),
        }
    }

    /// `x weight^T + bias`, with a weight of `[outputs, inputs]`.
    pub fn linear(&mut self, x: Value, weight: Value, bias: Option<Value>) -> Result<Value> {
        let weight = self.transpose(weight, &[1, 0])?;
        let product = self.matmul(x, weight)?;
        bias.map_or(Ok(product), |bias| self.add(product, bias))
    }

    /// Scaled dot-product attention on `[batch, position, head, feature]`. Keys and values may
    /// have fewer heads, each of which then serves a group of query heads.
    pub fn attention(
        &mut self,
        q: Value,
        k: Value,
        v: Value,
        options: AttentionOptions,
    ) -> Result<Value> {
        let (&[_, queries, heads, width], &[_, keys, shared, _]) = (self.shape(q), self.shape(k))
        else {
            bail!("attention needs [batch, position, head, feature], not {:?}", self.shape(q));
        };
        ensure!(
            shared > 0 && heads % shared == 0,
            "{heads} query heads cannot share {shared} key heads"
        );
        let mut operands = vec![q];
        for x in [k, v] {
            operands.push(if heads == shared {
                x
            } else {
                self.repeat_each(x, 2, heads / shared)?
            });
        }
        let mut mask =
            options.mask.map(|mask| self.additive_mask(mask, self.dtype(q))).transpose()?;
        if options.causal {
            let (query, key) = (self.iota(&[queries, 1], 0)?, self.iota(&[1, keys], 1)?);
            let visible = self.less_or_equal(key, query)?;
            let causal = self.additive_mask(visible, self.dtype(q))?;
            mask = Some(mask.map_or(Ok(causal), |mask| self.add(mask, causal))?);
        }
        operands.extend(mask.map(|mask| self.with_rank(mask, 4)).transpose()?);
        let scale = options.scale.unwrap_or(1.0 / (width as f32).sqrt());
        let zero_rows = if options.zero_masked_rows { ZeroRows::Masked } else { ZeroRows::None };
        self.push(Op::Attention(Scoring { zero_rows, ..Scoring::new(scale) }), &operands)
    }

    fn additive_mask(&mut self, mask: Value, dtype: DType) -> Result<Value> {
        if self.dtype(mask) != DType::Bool {
            return self.cast(mask, dtype);
        }
        let (open, shut) = (self.scalar(dtype, 0), self.scalar(dtype, f64::NEG_INFINITY));
        self.select(mask, open, shut)
    }
}
