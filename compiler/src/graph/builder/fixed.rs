//! Fixed-point arithmetic on `i32`, with the roundings of TensorFlow Lite's integer kernels.

use crate::Result;
use crate::ir::BinaryOp::{Add, And, Le, Lt, Max, Min, Shl, Shr};
use crate::ir::{DType, Graph, Op, ReduceOp, Rescale, Rounding, Scalar, UnaryOp, Value};

impl Graph {
    /// Moves integers to another scale. The `i32` multipliers and shifts broadcast.
    pub fn rescale(&mut self, x: Value, by: [Value; 2], rescale: Rescale) -> Result<Value> {
        let rank = self.rank(x).max(self.rank(by[0])).max(self.rank(by[1]));
        let operands = [x, by[0], by[1]].into_iter().map(|it| self.with_rank(it, rank));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        self.push(Op::Rescale(rescale), &operands)
    }

    /// `x * factor / 2^31 * 2^shift`, rounded twice. The factor is not negative.
    pub(crate) fn fixed_product(&mut self, x: Value, factor: Value, shift: i32) -> Result<Value> {
        let shift = self.scalar(DType::I32, shift);
        self.rescale(x, [factor, shift], Rescale::to(DType::I32, Rounding::Twice))
    }

    /// `x / 2^count`, with ties upward. A count of the type's width or more gives 0.
    pub(crate) fn rounded_shift(&mut self, x: Value, count: Value) -> Result<Value> {
        let (whole, doubled) = (self.binary(Shr, x, count)?, self.binary_scalar(Shl, x, 1)?);
        let half = self.binary(Shr, doubled, count)?;
        let half = self.binary_scalar(And, half, 1)?;
        let width = self.scalar_like(count, 8 * self.dtype(x).size());
        let (rounded, is_inside) = (self.add(whole, half)?, self.binary(Lt, count, width)?);
        let nothing = self.scalar_like(x, 0);
        self.select(is_inside, rounded, nothing)
    }

    /// A positive `x` shifted left until it has one leading zero, and how many it had.
    pub(crate) fn normalised(&mut self, mut x: Value) -> Result<(Value, Value)> {
        let mut zeros = self.scalar(DType::I32, 1);
        for step in [4, 3, 2, 1, 0] {
            let has_room = self.binary_scalar(Le, x, i32::MAX >> (1 << step))?;
            let has_room = self.cast(has_room, DType::I32)?;
            let count = self.binary_scalar(Shl, has_room, step)?;
            (x, zeros) = (self.binary(Shl, x, count)?, self.add(zeros, count)?);
        }
        Ok((x, zeros))
    }

    /// `1 / x` with two whole bits, for `x` from a half to 1 with none, by three of Newton's steps.
    /// Both are numbers of `bits` bits, which is 16 or 32.
    pub(crate) fn fixed_reciprocal(&mut self, x: Value, bits: i32) -> Result<Value> {
        let spare = 32 - bits;
        let narrow = |number: i64| (2 * number + (1 << spare)) >> (spare + 1);
        // It starts as `48 / 17 - 32 / 17 * x`.
        let [slope, one] = [-1_010_580_540, 1 << 29].map(|it| self.scalar(DType::I32, narrow(it)));
        let fall = self.fixed_product(slope, x, spare)?;
        let mut estimate = self.binary_scalar(Add, fall, narrow(1_515_870_810))?;
        for _ in 0..3 {
            let product = self.fixed_product(x, estimate, spare)?;
            let error = self.sub(one, product)?;
            let step = self.fixed_product(error, estimate, spare)?;
            let step = self.binary_scalar(Shl, step, 2)?;
            estimate = self.add(estimate, step)?;
        }
        Ok(estimate)
    }

    /// `2 * x` for an `x` that is not negative, or the greatest `i32` if that is less.
    pub(crate) fn saturating_double(&mut self, x: Value) -> Result<Value> {
        let greatest = self.scalar(DType::I32, i32::MAX);
        let room = self.sub(greatest, x)?;
        let rise = self.minimum(x, room)?;
        self.add(x, rise)
    }

    /// How far each code is below the greatest of its row, its exponential, and the row's sum of
    /// those with 12 whole bits. See [`Op::CodeSoftmax`].
    pub(crate) fn exponential_sums(&mut self, codes: Value, table: Value) -> Result<[Value; 3]> {
        let codes = self.cast(codes, DType::I32)?;
        let greatest = self.reduce(ReduceOp::Max, codes, &[-1], true)?;
        let below = self.sub(greatest, codes)?;
        let exponentials = self.push(Op::Gather { axis: 0 }, &[table, below])?;
        let whole_bits = self.scalar(DType::I32, 12);
        let terms = self.rounded_shift(exponentials, whole_bits)?;
        let is_long = self.shape(terms).last().is_some_and(|&length| length >= 1 << 12);
        let terms = self.cast(terms, if is_long { DType::I64 } else { DType::I32 })?;
        let sums = self.reduce(ReduceOp::Sum, terms, &[-1], true)?;
        let sums = self.clamp(sums, 1, i32::MAX)?;
        Ok([below, exponentials, self.cast(sums, DType::I32)?])
    }

    /// [`Op::CodeSoftmax`] in other primitives.
    pub(crate) fn spelled_softmax(&mut self, x: Value, table: Value, to: DType) -> Result<Value> {
        let [_, exponentials, sums] = self.exponential_sums(x, table)?;
        let (sums, headroom) = self.normalised(sums)?;
        let factor = self.fixed_reciprocal(sums, 32)?;
        let factor = self.saturating_double(factor)?;
        let shares = self.fixed_product(exponentials, factor, 0)?;
        let most = self.scalar(DType::I32, 12 + 31 - 8 * to.size());
        let headroom = self.binary_scalar(Min, headroom, 12)?;
        let shift = self.sub(most, headroom)?;
        let shares = self.rounded_shift(shares, shift)?;
        let codes = self.binary_scalar(Add, shares, Scalar::lowest(to))?;
        let codes = self.binary_scalar(Min, codes, Scalar::highest(to))?;
        self.cast(codes, to)
    }

    /// [`Op::Rescale`] in other primitives.
    pub(crate) fn spelled_rescale(&mut self, operands: [Value; 3], it: Rescale) -> Result<Value> {
        let [x, multiplier, shift] = operands;
        let width = Rescale::width(self.dtype(x));
        let (x, shift) = (self.cast(x, width)?, self.cast(shift, width)?);
        let x = self.binary_scalar(Add, x, -i64::from(it.from_zero))?;
        let left = self.binary_scalar(Max, shift, 0)?;
        let (right, left) = (self.sub(left, shift)?, self.binary_scalar(Add, left, it.lift)?);
        let x = self.binary(Shl, x, left)?;
        let [x, multiplier, right] = [x, multiplier, right].map(|it| self.cast(it, DType::I64));
        let (product, right) = (self.mul(x?, multiplier?)?, right?);
        let y = match it.rounding {
            Rounding::Once => {
                let count = self.binary_scalar(Add, right, 31)?;
                self.rounded_shift(product, count)?
            }
            Rounding::Twice => {
                let count = self.scalar(DType::I64, 31);
                let high = self.rounded_shift(product, count)?;
                let (size, sign) =
                    (self.unary(UnaryOp::Abs, high)?, self.unary(UnaryOp::Sign, high)?);
                let size = self.rounded_shift(size, right)?;
                self.mul(size, sign)?
            }
        };
        let y = self.cast(y, width)?;
        let y = self.binary_scalar(Add, y, it.zero)?;
        let y = self.clamp(y, it.low, it.high)?;
        self.cast(y, it.dtype)
    }
}
