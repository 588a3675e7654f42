//! What a right kernel may answer: a model's exact result, and how far rounding can move it.
//!
//! The graph is evaluated once as it is, and in several trials with seeded noise wherever the
//! chosen precision and target round. A few times the trials' spread is allowed. A choice that
//! hangs on a near tie, such as a label or a branch, may go to any of its close rivals.

mod allowance;
mod apply;
mod blocks;
mod control;
mod elements;
mod estimate;
mod noise;
mod rivals;
mod stairs;
mod taps;
mod ties;
mod walk;

use std::rc::Rc;

pub use allowance::Allowance;
pub(crate) use apply::Engine;
use estimate::Estimate;
pub(crate) use taps::hidden_scores;
use walk::Walk;

use crate::error::ensure;
use crate::ir::{DType, Graph, Node, Op, Tensor, UnaryOp};
use crate::{Options, Precision, Result, Target};

/// The error that an `f32` model is allowed in any case, over an output's largest magnitude.
pub const F32_TOLERANCE: f64 = 1e-4;

/// A model at a precision, with the states that its runs have left.
pub struct Reference {
    graph: Graph,
    options: Options,
    engine: Engine,
    trials: usize,
    states: Vec<Rc<Estimate>>,
}

impl Reference {
    pub(crate) fn of_prepared(graph: Graph, options: &Options, engine: Engine) -> Self {
        // In `f32`, a large model's noise is so far above its real errors that two trials will do.
        let elements: usize = graph.values().map(|value| graph.ty(value).elements()).sum();
        let trials = if elements > 1 << 20 && !rounds(&graph, options) { 2 } else { 8 };
        let (options, states) = (options.clone(), Vec::new());
        let mut reference = Self { graph, options, engine, trials, states };
        reference.reset();
        reference
    }

    /// Gives the states their first values.
    pub fn reset(&mut self) {
        let initial = self.graph.states().iter().map(|state| state.initial.clone());
        self.states = initial.map(Estimate::exact).collect();
    }

    /// What each output of the next run may be.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Allowance>> {
        self.follow(inputs, &[])
    }

    /// The same, but each output is worked out from what was `found` for those that it depends on.
    pub fn follow(&mut self, inputs: &[Tensor], found: &[Tensor]) -> Result<Vec<Allowance>> {
        let ports = self.graph.inputs().iter().map(|port| self.graph.ty(port.value).clone());
        ensure!(ports.eq(inputs.iter().map(Tensor::ty)), "the inputs do not suit the model");
        let inputs = inputs.iter().cloned().map(Estimate::exact);
        let parameters = inputs.chain(self.states.iter().cloned()).collect();
        let (allowances, states) = Walk::new(&self.options, self.engine, self.trials).model(
            &self.graph,
            parameters,
            found,
        )?;
        self.states = states;
        Ok(allowances)
    }

    /// The same model with more outputs, each named for its layer: what the products multiply, the
    /// scores behind labels, and the states. With it, [`Self::follow`] checks layer by layer.
    pub fn tapped(&self) -> Self {
        let mut options = self.options.clone();
        // The graph is lowered already, but for what the back end rounds.
        options.precision = match (options.precision, &options.target) {
            (late @ (Precision::Tf32 | Precision::F16 | Precision::BF16), _) => late,
            (Precision::I8 | Precision::Fp8, Target::Gpu(_)) => Precision::F16,
            _ => Precision::F32,
        };
        (options.ranges, options.keep, options.self_test) = (None, Vec::new(), false);
        (options.max_ram, options.max_flash, options.require_tuning) = (None, None, false);
        Self::of_prepared(taps::tapped(&self.graph), &options, self.engine)
    }

    /// The lowered graph, and the options that compile it.
    pub fn model(&self) -> (&Graph, &Options) {
        (&self.graph, &self.options)
    }
}

/// Whether anything in the model is rounded more coarsely than `f32` arithmetic does.
pub fn rounds(graph: &Graph, options: &Options) -> bool {
    let is_coarse = |node: &Node| match node.op {
        Op::Parameter => false,
        Op::Constant(ref weights) => weights.rounding().is_some(),
        Op::Quantise(_) | Op::Unary(UnaryOp::Round) => true,
        _ => node.ty.dtype.is_float() && node.ty.dtype.size() < DType::F32.size(),
    };
    options.precision != Precision::F32 || options.fast_math || graph.has_node(&is_coarse)
}
