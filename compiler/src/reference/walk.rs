//! Estimates each value of a graph in turn.

use std::collections::HashMap;
use std::rc::Rc;

use super::Allowance;
use super::apply::{Engine, terms};
use super::elements::Random;
use super::estimate::Estimate;
use super::noise::{Noise, Sources};
use super::{rivals, stairs, ties};
use crate::error::bail;
use crate::graph::eval;
use crate::ir::{Graph, Op, Tensor, TensorType, Value};
use crate::{Options, Result};

pub(super) type Estimates = Vec<Rc<Estimate>>;

pub(super) struct Walk<'a> {
    options: &'a Options,
    engine: Engine,
    pub trials: Trials,
}

/// The runs with noise.
pub(super) struct Trials {
    pub count: usize,
    pub random: Random,
}

impl<'a> Walk<'a> {
    pub fn new(options: &'a Options, engine: Engine, count: usize) -> Self {
        Self { options, engine, trials: Trials { count, random: Random(1) } }
    }

    /// What each output may be, and the next states. What reads an output takes it as `found`.
    pub fn model(
        &mut self,
        graph: &Graph,
        parameters: Estimates,
        found: &[Tensor],
    ) -> Result<(Vec<Allowance>, Estimates)> {
        let outputs = graph.outputs().iter().zip(found).filter(|(port, _)| port.length.is_none());
        let outputs = outputs.filter(|(port, found)| *graph.ty(port.value) == found.ty());
        let found: HashMap<Value, &Tensor> = outputs.map(|(port, it)| (port.value, it)).collect();
        let mut allowances = HashMap::new();
        let results = self.graph(graph, parameters, &mut |value, estimate| {
            if let Some(&found) = found.get(&value) {
                allowances.insert(value, Allowance::of(estimate, None));
                *estimate = Estimate::exact(found.clone());
            }
        })?;
        let result = |value: Value| &results[value.index()][0];
        let allowances = graph.outputs().iter().map(|port| match allowances.get(&port.value) {
            Some(allowance) if port.length.is_none() => allowance.clone(),
            _ => Allowance::of(
                result(port.value),
                port.length.map(|length| (&**result(length), port.axis)),
            ),
        });
        let states = graph.states().iter().map(|state| result(state.next).clone());
        Ok((allowances.collect(), states.collect()))
    }

    /// The outputs of a branch or of a loop's body.
    pub fn body(&mut self, graph: &Graph, parameters: Estimates) -> Result<Estimates> {
        let sources = Sources::of(graph, self.options);
        let crossed = |this: &mut Self, mut estimate: Rc<Estimate>| {
            let noise = sources.at_border(estimate.value.dtype());
            this.shake(Rc::make_mut(&mut estimate), noise);
            estimate
        };
        let parameters = parameters.into_iter().map(|it| crossed(self, it)).collect();
        let results = self.graph(graph, parameters, &mut |_, _| {})?;
        let outputs = graph.outputs().iter().map(|port| results[port.value.index()][0].clone());
        Ok(outputs.map(|it| crossed(self, it)).collect())
    }

    /// The results of each of the graph's roots, by its value. `visit` may change any on the way.
    fn graph(
        &mut self,
        graph: &Graph,
        parameters: Estimates,
        visit: &mut dyn FnMut(Value, &mut Rc<Estimate>),
    ) -> Result<Vec<Estimates>> {
        let (sources, mut uses) = (Sources::of(graph, self.options), graph.use_counts());
        let mut results: Vec<Estimates> = vec![Vec::new(); uses.len()];
        let inputs = graph.inputs().iter().map(|input| input.value);
        let states = graph.states().iter().map(|state| state.value);
        inputs.chain(states).zip(parameters).for_each(|(x, it)| results[x.index()].push(it));
        for value in graph.values() {
            let node = graph.node(value);
            if uses[value.index()] == 0 || matches!(node.op, Op::Parameter) {
                continue;
            }
            let operands = node.inputs.iter().flat_map(|x| results[x.index()].clone()).collect();
            let mut made =
                self.node(graph, value, operands, &sources).map_err(|it| it.at(&node.name))?;
            made.iter_mut().take(1).for_each(|estimate| visit(value, estimate));
            results[value.index()] = made;
            for input in &node.inputs {
                uses[input.index()] -= 1;
                if uses[input.index()] == 0 {
                    results[input.index()].clear();
                }
            }
        }
        Ok(results)
    }

    fn node(
        &mut self,
        graph: &Graph,
        value: Value,
        mut operands: Estimates,
        sources: &Sources<'_>,
    ) -> Result<Estimates> {
        let node = graph.node(value);
        match &node.op {
            // As plain numbers, so that no kernel for narrow weights is chosen.
            Op::Constant(weights) if weights.unbroadcast().shape() == weights.shape() => {
                return Ok(vec![Estimate::exact(weights.bitcast(weights.dtype()))]);
            }
            Op::Constant(tensor) => return Ok(vec![Estimate::exact(tensor.clone())]),
            Op::Check(check) => return eval::check(check, &operands[0].value).map(|()| operands),
            Op::If(branches) => return self.branch(branches, &operands),
            Op::Loop(repeat) => return self.repeat(repeat, operands),
            Op::Result(index) => return Ok(vec![operands.swap_remove(*index)]),
            Op::Custom(op) => bail!("the evaluator cannot call the custom operator `{}`", op.name),
            _ if ties::is_seamless(graph, value) => {
                operands[0] = Estimate::exact(operands[0].value.clone());
            }
            _ => {}
        }
        let values: Vec<Tensor> = operands.iter().map(|operand| operand.value.clone()).collect();
        let terms = terms(&node.op, &values, &node.ty);
        let (mut before, mut after) = sources.at(value, terms);
        if let Op::Quantise(_) = node.op {
            // Its noise must count in the search for steps nearby.
            self.shake(Rc::make_mut(&mut operands[0]), std::mem::take(&mut before[0]));
        }
        if matches!(node.op, Op::QuantisedConv { .. } | Op::QuantisedMatMul { .. })
            && self.engine.uses_kernel(&node.op, &node.ty, terms)
        {
            // These sums are exact in the model, but the engine takes them in `f32`.
            after.of_largest = after.of_largest.max(Noise::OF_TILES);
        }
        Ok(vec![self.noisy(&node.op, &node.ty, &operands, &before, after)?])
    }

    /// An operation that does not round.
    pub fn exact(&mut self, op: &Op, ty: &TensorType, x: &[Rc<Estimate>]) -> Result<Rc<Estimate>> {
        self.noisy(op, ty, x, &vec![Noise::default(); x.len()], Noise::default())
    }

    fn noisy(
        &mut self,
        op: &Op,
        ty: &TensorType,
        operands: &[Rc<Estimate>],
        before: &[Noise],
        after: Noise,
    ) -> Result<Rc<Estimate>> {
        let operands: Vec<&Estimate> = operands.iter().map(|operand| &**operand).collect();
        let varies = |(x, noise): (&&Estimate, &Noise)| x.is_noisy() || !noise.is_silent();
        let varied: Vec<bool> = operands.iter().zip(before).map(varies).collect();
        let (is_noisy, is_choice) = (varied.contains(&true), ties::is_choice(op));
        let shape = stairs::Shape::of(op, &operands, ty.dtype).filter(|_| is_noisy);
        let mut extras = Vec::new();
        if shape.is_some() {
            let ends: Vec<[Tensor; 2]> = operands.iter().map(|x| stairs::ends(x)).collect();
            extras.extend([0, 1].map(|side| ends.iter().map(|it| it[side].clone()).collect()));
        }
        // A choice is the same in every trial, and has rivals instead.
        let trials = if is_noisy && !is_choice { self.trials.count } else { 0 };
        let (first_rival, mut is_sample) = (1 + trials + extras.len(), false);
        if operands.iter().any(|operand| !operand.rivals.is_empty()) {
            let combined;
            (combined, is_sample) = rivals::combinations(op, &operands, &mut self.trials.random);
            extras.extend(combined);
        }
        let exact = operands.iter().map(|operand| operand.value.clone()).collect();
        let trial = |at| {
            let shaken = |(x, noise): (&&Estimate, &Noise)| {
                noise.add_to(x.trial(at), &mut self.trials.random)
            };
            operands.iter().zip(before).map(shaken).collect()
        };
        let sets = std::iter::once(exact).chain((0..trials).map(trial)).chain(extras);
        let fixed =
            Vec::from_iter(operands.iter().zip(varied).map(|(x, it)| !it && x.rivals.is_empty()));
        let mut results = self.engine.apply(op, ty, &fixed, sets)?;

        let (others, ends) = (results.split_off(first_rival), results.split_off(1 + trials));
        let mut result = Estimate::of_trials(results.remove(0), results);
        if let Some(shape) = shape {
            stairs::reveal(shape, &mut result, &ends, &operands[0].value);
            if result.trials.iter().all(|trial| *trial == result.value) {
                result.trials.clear();
            }
        }
        self.shake(&mut result, after);
        result.admit(others, is_sample, &mut self.trials);
        if is_noisy && is_choice {
            let (others, is_sample) = ties::rivals(op, &operands, &result.value);
            result.admit(others, is_sample, &mut self.trials);
        }
        Ok(Rc::new(result))
    }

    fn shake(&mut self, estimate: &mut Estimate, noise: Noise) {
        if !noise.is_silent() {
            let count = self.trials.count;
            let trial = |at| noise.add_to(estimate.trial(at), &mut self.trials.random);
            estimate.trials = (0..count).map(trial).collect();
        }
    }
}
