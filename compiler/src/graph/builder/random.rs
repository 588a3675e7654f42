//! Random numbers, from a generator that is a state.
//!
//! Each element is a hash of the seed, the number of the draw and its own position. So a draw is
//! ordinary elementwise work, gives the same bits on every target, and does not depend on padding.

use std::f64::consts::TAU;

use crate::Result;
use crate::error::ensure;
use crate::ir::{BinaryOp, Combine, DType, Graph, ReduceOp, State, Tensor, UnaryOp, Value};

/// The name of the state, a `u32[2]` of the seed and the number of draws so far.
pub(crate) const RANDOM_STATE: &str = "random_state";

impl Graph {
    /// New `f32`s from 0 to below 1 in each run. Each `stream` is another sequence.
    pub fn random_uniform(&mut self, shape: &[usize], stream: u32) -> Result<Value> {
        const BITS: u32 = f32::MANTISSA_DIGITS;
        let state = self.draw()?;
        let (seed, count) = (self.index(state, 0, 0)?, self.index(state, 0, 1)?);
        let (mut hash, stream) = (self.scramble(seed)?, self.scalar(DType::U32, stream));
        let mut words = vec![stream, count];
        for (axis, &size) in shape.iter().enumerate() {
            let mut line = vec![1; shape.len()];
            line[axis] = size;
            let positions = self.iota(&line, axis)?;
            words.push(self.cast(positions, DType::U32)?);
        }
        for word in words {
            // Unscrambled, two rows would often have the same values in another order.
            let word = self.scramble(word)?;
            let both = self.binary(BinaryOp::Xor, hash, word)?;
            hash = self.scramble(both)?;
        }
        let bits = self.binary_scalar(BinaryOp::Shr, hash, u32::BITS - BITS)?;
        let whole = self.cast(bits, DType::F32)?;
        self.binary_scalar(BinaryOp::Mul, whole, 1.0 / f64::from(1 << BITS))
    }

    /// The same from the standard normal distribution, by the method of Box and Muller.
    pub fn random_normal(&mut self, shape: &[usize], stream: u32) -> Result<Value> {
        let (first, second) =
            (self.random_uniform(shape, stream)?, self.random_uniform(shape, stream)?);
        let positive = self.affine(first, -1.0, 1.0)?;
        let logarithm = self.unary(UnaryOp::Log, positive)?;
        let square = self.binary_scalar(BinaryOp::Mul, logarithm, -2.0)?;
        let square = self.relu(square)?;
        let radius = self.unary(UnaryOp::Sqrt, square)?;
        let angle = self.binary_scalar(BinaryOp::Mul, second, TAU)?;
        let cosine = self.unary(UnaryOp::Cos, angle)?;
        self.mul(radius, cosine)
    }

    /// `count` `i64` positions along the last axis of `logits`, each as likely as its softmax.
    pub fn random_choices(&mut self, logits: Value, count: usize, stream: u32) -> Result<Value> {
        let last = self.axis(logits, -1)?;
        let (mut shape, logits) = (self.shape(logits).to_vec(), self.cast(logits, DType::F32)?);
        let classes = std::mem::replace(&mut shape[last], count);
        ensure!(classes > 0, "there is no class to choose");
        let shares = self.softmax(logits, -1)?;
        let ends = self.scan(Combine::Add, shares, -1)?;
        // Rounding leaves the total a little off 1.
        let total = self.narrow(ends, -1, classes - 1..classes)?;
        let points = self.random_uniform(&shape, stream)?;
        let points = self.mul(points, total)?;
        let (ends, points) = (self.unsqueeze(ends, &[-2])?, self.unsqueeze(points, &[-1])?);
        let passed = self.less_or_equal(ends, points)?;
        let passed = self.cast(passed, DType::I64)?;
        self.reduce(ReduceOp::Sum, passed, &[-1], false)
    }

    /// Gives the generator its seed, if the graph draws any numbers. It starts as 0.
    pub fn seed(&mut self, seed: u32) -> Result<()> {
        let state = |it: &State| {
            let is_generator = it.name == RANDOM_STATE && it.initial.ty() == generator(0).ty();
            (it.name.clone(), if is_generator { generator(seed) } else { it.initial.clone() })
        };
        self.adopt_states(&Vec::from_iter(self.states().iter().map(state)))
    }

    /// The generator's state, and its value after the draws so far. It is added if it is not there.
    pub(crate) fn generator(&mut self, initial: Tensor) -> Result<[Value; 2]> {
        let Some(state) = self.states().iter().find(|state| state.name == RANDOM_STATE) else {
            return Ok([self.state(RANDOM_STATE, initial)?; 2]);
        };
        let (found, needed) = (state.initial.ty(), initial.ty());
        ensure!(
            found == needed,
            "`{RANDOM_STATE}` is the generator, so it must be {needed}, not {found}"
        );
        Ok([state.value, state.next])
    }

    /// The generator as it is, which then moves on.
    fn draw(&mut self) -> Result<Value> {
        let [state, current] = self.generator(generator(0))?;
        let step = self.constant(Tensor::new(&[2], &[0u32, 1]));
        let next = self.add(current, step)?;
        self.set_state(state, next).map(|()| current)
    }

    /// The last stage of MurmurHash3, after an offset that keeps 0 from giving 0.
    fn scramble(&mut self, x: Value) -> Result<Value> {
        let mut x = self.binary_scalar(BinaryOp::Add, x, 0x9e37_79b9_u32)?;
        for (shift, factor) in [(16u32, Some(0x85eb_ca6b_u32)), (13, Some(0xc2b2_ae35)), (16, None)]
        {
            let high = self.binary_scalar(BinaryOp::Shr, x, shift)?;
            x = self.binary(BinaryOp::Xor, x, high)?;
            x = factor.map_or(Ok(x), |factor| self.binary_scalar(BinaryOp::Mul, x, factor))?;
        }
        Ok(x)
    }
}

fn generator(seed: u32) -> Tensor {
    Tensor::new(&[2], &[seed, 0])
}
