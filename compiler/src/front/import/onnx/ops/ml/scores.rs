//! What classifiers and regressors do with their raw scores.

use std::f64::consts::{PI, SQRT_2};

use super::ints;
use crate::Result;
use crate::error::ensure;
use crate::import::formula::formula;
use crate::import::onnx::node::Node;
use crate::ir::{BinaryOp, DType, Graph, Op, ReduceOp, Tensor, UnaryOp, Value};

/// The attribute `post_transform`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transform {
    None,
    Softmax,
    Logistic,
    /// A softmax in which zeros stay zero.
    SoftmaxZero,
    Probit,
}

impl Transform {
    const NAMED: [(&str, Self); 5] = [
        ("NONE", Self::None),
        ("SOFTMAX", Self::Softmax),
        ("LOGISTIC", Self::Logistic),
        ("SOFTMAX_ZERO", Self::SoftmaxZero),
        ("PROBIT", Self::Probit),
    ];

    pub fn named(node: &Node) -> Result<Self> {
        node.choice("post_transform", &Self::NAMED)
    }

    pub fn numbered(node: &Node) -> Result<Self> {
        let choices = Vec::from_iter((0..).zip(Self::NAMED.map(|(_, transform)| transform)));
        node.numbered("post_transform", &choices)
    }

    /// Transforms `[rows, targets]`. A single target takes no transform but the probit.
    pub fn apply(self, g: &mut Graph, scores: Value) -> Result<Value> {
        match self {
            Self::Probit => probit(g, scores),
            _ if g.shape(scores)[1] == 1 => Ok(scores),
            Self::None => Ok(scores),
            Self::Logistic => g.unary(UnaryOp::Sigmoid, scores),
            Self::Softmax => g.softmax(scores, 1),
            Self::SoftmaxZero => {
                let greatest = g.reduce(ReduceOp::Max, scores, &[1], true)?;
                let shares = formula(g, [scores, greatest], |[x, greatest]| {
                    (x - greatest).exp().when(x.abs().gt(1e-7), x * (-greatest).exp())
                })?;
                let total = g.reduce(ReduceOp::Sum, shares, &[1], true)?;
                g.div(shares, total)
            }
        }
    }
}

/// Winitzki's approximation, which is the one that ONNX's own implementation defines.
fn probit(g: &mut Graph, p: Value) -> Result<Value> {
    const A: f64 = 0.147;
    formula(g, [p], |[p]| {
        let x = 2.0 * p - 1.0;
        let log = ((1.0 - x) * (1.0 + x)).log();
        let half = 2.0 / (PI * A) + 0.5 * log;
        let size = ((half * half - log / A).sqrt() - half).abs().sqrt() * SQRT_2;
        (-size).when(x.lt(0.0), size)
    })
}

/// The scores of two classes, from `[rows, 1]` for the second: `[whole - score, score]`.
pub(super) fn both(g: &mut Graph, score: Value, whole: f64) -> Result<Value> {
    let [signs, wholes] = [[-1.0, 1.0], [whole, 0.0]]
        .map(|pair| g.constant(Tensor::from_scalars(g.dtype(score), &[2], pair)));
    formula(g, [score, signs, wholes], |[score, signs, wholes]| score * signs + wholes)
}

/// What a classifier calls each class. Those that have names go by their positions.
pub(super) struct Labels(Vec<i64>);

impl Labels {
    /// `numbers` is the attribute that this operator lists them in.
    pub fn of(node: &Node, numbers: &str) -> Result<Self> {
        let names = node.get::<&[bytes::Bytes]>("classlabels_strings", &[])?.len() as i64;
        let labels = ints(node, numbers)?;
        ensure!(
            (names == 0) != labels.is_empty(),
            "it needs either `{numbers}` or `classlabels_strings`"
        );
        Ok(Self(labels.iter().copied().chain(0..names).collect()))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The label of the first of each row's greatest scores.
    pub fn of_greatest(&self, g: &mut Graph, scores: Value) -> Result<Value> {
        let best = g.reduce(ReduceOp::ArgMax, scores, &[1], false)?;
        if self.0.iter().copied().eq(0..self.count() as i64) {
            return Ok(best);
        }
        let labels = g.constant(Tensor::new(&[self.count()], &self.0));
        g.push(Op::Gather { axis: 0 }, &[labels, best])
    }

    /// Of two labels, the second where `[rows, 1]` is above a bound.
    pub fn of_excess(&self, g: &mut Graph, score: Value, bound: f64) -> Result<Value> {
        let (score, bound) = (g.squeeze(score, &[1])?, g.scalar_like(score, bound));
        let is_above = g.binary(BinaryOp::Lt, bound, score)?;
        let [first, second] = [0, 1].map(|at| g.scalar(DType::I64, self.0[at]));
        g.select(is_above, second, first)
    }
}
