//! Functions in fixed point, step for step as LiteRT rounds them.
//!
//! All terms are `i32`. A number of `bits` bits, which is 16 or 32, has a sign, some whole bits and
//! then its fraction.

use crate::Result;
use crate::import::formula::{Term, formula};
use crate::ir::{BinaryOp, DType, Graph, Rescale, Rounding, Value};

const GREATEST: f64 = i32::MAX as f64;

impl Term<'_> {
    pub fn shl(self, count: i32) -> Self {
        self.binary(BinaryOp::Shl, f64::from(count))
    }

    pub fn shr(self, count: i32) -> Self {
        self.binary(BinaryOp::Shr, f64::from(count))
    }

    /// The product with a fraction of `bits` bits that is not negative.
    fn times(self, factor: Self, bits: i32) -> Self {
        self.with(factor, |graph, x, factor| graph.fixed_product(x, factor, 32 - bits))
    }

    /// The same with a fraction that is written in 32 bits.
    fn times_constant(self, factor: i32, bits: i32) -> Self {
        self.times(self.number(narrowed(factor, bits)), bits)
    }

    /// `x * multiplier / 2^31 * 2^shift`, rounded twice.
    pub fn rescaled(self, multiplier: Self, shift: Self) -> Self {
        let plain = Rescale::to(DType::I32, Rounding::Twice);
        self.with(multiplier, |graph, x, multiplier| {
            graph.rescale(x, [multiplier, shift.value()], plain)
        })
    }

    /// `x / 2^count`, with ties away from zero.
    pub fn halved(self, count: i32) -> Self {
        if count == 0 { self } else { (self + self.shr(31) + 2f64.powi(count - 1)).shr(count) }
    }

    /// `x * 2^count`, or the nearer end of `i32`.
    fn saturating_shl(self, count: i32) -> Self {
        let most = f64::from(i32::MAX >> count);
        self.max(-most - 1.0).shl(count).when(self.le(most), GREATEST)
    }

    /// The zeros before the first one, of a number that is not negative.
    pub fn leading_zeros(self) -> Self {
        self.with(self, |graph, x, _| Ok(graph.normalised(x)?.1))
    }

    /// `2 / (1 + x)` with two whole bits, for a fraction that is not negative.
    fn two_over_one_plus(self, bits: i32) -> Self {
        let half_sum = self.shr(1) + 2f64.powi(bits - 2);
        half_sum.with(self, |graph, x, _| graph.fixed_reciprocal(x, bits))
    }

    /// `1 / (1 + x)`, for the same.
    pub fn one_over_one_plus(self, bits: i32) -> Self {
        let half = self.two_over_one_plus(bits);
        half + half.min(one(bits) - half)
    }

    /// `exp(x)` for an `x` that is not positive.
    pub fn exp_of_negative(self, whole_bits: i32, bits: i32) -> Self {
        /// `exp(-1/4)`, `exp(-1/2)` and so on.
        const POWERS: [i32; 7] =
            [1_672_461_947, 1_302_514_674, 790_015_084, 290_630_308, 39_332_535, 720_401, 242];
        const EXP_OF_MINUS_AN_EIGHTH: i32 = 1_895_147_668;
        const THIRD: i32 = 715_827_883;
        let quarter = 2f64.powi(bits - 3 - whole_bits);
        let within = (self & (quarter - 1.0)) - quarter;
        // Four terms of the series about minus an eighth.
        let x = within.shl(whole_bits) + 2f64.powi(bits - 4);
        let square = x.abs().times(x.abs(), bits);
        let (cube, fourth) = (x.times(square, bits), square.times(square, bits));
        let rest = ((fourth.halved(2) + cube).times_constant(THIRD, bits) + square).halved(1);
        let centre = narrowed(EXP_OF_MINUS_AN_EIGHTH, bits);
        let mut y = (x + rest).times_constant(EXP_OF_MINUS_AN_EIGHTH, bits).min(one(bits) - centre)
            + centre;
        let quarters = within - self;
        for (bit, power) in (0..whole_bits + 2).zip(POWERS) {
            y = y.when(
                (quarters & (quarter * 2f64.powi(bit))).eq(0.0),
                y.times_constant(power, bits),
            );
        }
        if whole_bits > 5 {
            y = y.when(self.ge(-128.0 * quarter), 0.0);
        }
        y.when(self.lt(0.0), one(bits))
    }

    /// The logistic function of 16 bits with three whole ones.
    pub fn logistic(self) -> Self {
        let upper = (-self.abs()).exp_of_negative(3, 16).one_over_one_plus(16);
        let y = upper.when(self.gt(0.0), one(16) - upper);
        y.when(!self.eq(0.0), 16_384.0)
    }

    /// The hyperbolic tangent of 16 bits.
    pub fn fixed_tanh(self, whole_bits: i32) -> Self {
        let shifted = (-self.abs()).exp_of_negative(whole_bits + 1, 16).two_over_one_plus(16);
        (shifted - 8192.0).shl(2).clamp(-32_768.0, one(16)) * self.clamp(-1.0, 1.0)
    }

    /// The multiplier and the shift of `1 / sqrt(x)`, for an integer.
    pub fn inverse_root(self) -> [Self; 2] {
        let is_large = self.ge(f64::from(1 << 29));
        let reduced = self.shr(2).when(is_large, self);
        let pairs = (reduced.leading_zeros() - 1.0).shr(1) - 1.0;
        let right = 11.0 + is_large.cast(DType::I32) - pairs;
        // Five of Newton's steps, with three whole bits.
        let half = reduced.binary(BinaryOp::Shl, pairs + pairs).shr(1).halved(1);
        let mut y = self.number(f64::from(1 << 28));
        for _ in 0..5 {
            let cube = y.times(y, 32).times(y, 32).saturating_shl(6);
            y = (y.times_constant(3 << 27, 32) - cube.times(half, 32)).saturating_shl(3);
        }
        let y = y.times_constant(HALF_ROOT, 32).binary(BinaryOp::Shl, (-right).max(0.0));
        [y.when(self.gt(1.0), GREATEST), (-right).min(0.0).when(self.gt(1.0), 0.0)]
    }

    /// The logarithm, with 5 whole bits, of a number from 1 up with 12.
    pub fn fixed_log(self) -> Self {
        const HALF_ROOT_ROOT: f64 = 1_805_811_301.0;
        const LOG_OF_TWO: i32 = 1_488_522_236;
        const QUARTER: f64 = (1 << 23) as f64;
        // It is split into a power of two in quarters, and a fraction near the fourth root of a half.
        let zeros =
            [self.leading_zeros(), self.times_constant(HALF_ROOT, 32).leading_zeros() - 1.0];
        let first = self
            .binary(BinaryOp::Shl, zeros[0] - 1.0)
            .times_constant(HALF_ROOT, 32)
            .saturating_shl(1);
        let fits = zeros[1].lt(zeros[0]);
        let r = first.min(self.binary(BinaryOp::Shl, zeros[1]).when(fits, GREATEST));
        let power = ((12.0 - zeros[0]).shl(25) + QUARTER).max((12.0 - zeros[1]).shl(25) - QUARTER);
        let (p, q) = (r.shr(1) + (HALF_ROOT_ROOT + 1.0) / 2.0, (r - HALF_ROOT_ROOT).shl(1));
        let square = q.abs().times(q.abs(), 32);
        let above = q.times(r, 32) + q.times(square, 32).times_constant(117_049_297, 32);
        let inner = 1_057_819_769.0 + q + square.times_constant(127_690_142, 32);
        let below = inner.times(p, 32) + q.times_constant(638_450_708, 32);
        let fraction = above.halved(6).times(below.one_over_one_plus(32), 32);
        (power.times_constant(LOG_OF_TWO, 32) + fraction).saturating_shl(1)
    }
}

/// The root of a half.
const HALF_ROOT: i32 = 1_518_500_250;

/// The greatest fraction, which stands for 1.
fn one(bits: i32) -> f64 {
    2f64.powi(bits - 1) - 1.0
}

fn narrowed(fraction: i32, bits: i32) -> f64 {
    (f64::from(fraction) / 2f64.powi(32 - bits)).round()
}

/// [`formula`] on integers of up to 32 bits as `i32`, with its result cast to `dtype`.
pub fn in_integers<const N: usize>(
    graph: &mut Graph,
    mut operands: [Value; N],
    dtype: DType,
    expression: impl for<'a> FnOnce([Term<'a>; N]) -> Term<'a>,
) -> Result<Value> {
    for operand in &mut operands {
        *operand = graph.cast(*operand, DType::I32)?;
    }
    formula(graph, operands, |terms| expression(terms).cast(dtype))
}
