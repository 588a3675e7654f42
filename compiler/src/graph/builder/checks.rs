//! What a run must find true of its data.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::Result;
use crate::error::ensure;
use crate::ir::{BinaryOp, Check, DType, Graph, Op, Value};

impl Graph {
    /// The integers `x`, unchanged. A run that finds one outside `range` fails with an error that
    /// names the node, `what` they are and that value. There is no check if the compiler can bound
    /// them, or if the result is not used.
    pub fn within(&mut self, x: Value, range: RangeInclusive<i64>, what: &str) -> Result<Value> {
        let checked = self.widened_within(x, range, what)?;
        self.cast(checked, self.dtype(x))
    }

    /// [`Self::within`], which gives `i32` or `i64`.
    pub(super) fn widened_within(
        &mut self,
        x: Value,
        range: RangeInclusive<i64>,
        what: &str,
    ) -> Result<Value> {
        let dtype = self.dtype(x);
        ensure!(dtype.is_integer(), "{what} must be an integer, not {}", self.ty(x));
        let x = match dtype {
            DType::I32 => x,
            // The cast alone would wrap the greatest values round to small negative ones.
            DType::U64 => {
                let held = self.binary_scalar(BinaryOp::Min, x, i64::MAX)?;
                self.cast(held, DType::I64)?
            }
            _ => self.cast(x, DType::I64)?,
        };
        let message = format!("{what} must be from {} to {}, but is", range.start(), range.end());
        self.push(Op::Check(Arc::new(Check { range, message })), &[x])
    }

    /// Fails the run with `message` unless every element of the `bool` condition holds.
    pub fn require(&mut self, condition: Value, message: impl Into<String>) -> Result<()> {
        let ty = self.ty(condition);
        ensure!(ty.dtype == DType::Bool, "a condition must be bool, not {ty}");
        let check = Check { range: 1..=1, message: message.into() };
        self.push(Op::Check(Arc::new(check)), &[condition]).map(drop)
    }
}
