//! Matrix products.

use crate::Result;
use crate::error::bail;
use crate::ir::{Graph, Op, Value};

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
}
