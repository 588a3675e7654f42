//! Building, checking and timing the whole model under one set of choices.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::error::ensure;
use crate::ir::{Graph, Tensor};
use crate::options::Table;
use crate::reference::{Allowance, F32_TOLERANCE, Reference};
use crate::{Compiled, Config, Instance, Options, Result, compile};

/// Settings by kernel id.
pub(super) type Picks = BTreeMap<String, Config>;

/// A model with inputs and the right answers to them.
pub(super) struct Bench<'a> {
    graph: &'a Graph,
    options: &'a Options,
    inputs: &'a [Tensor],
    expected: Vec<Allowance>,
    /// The runs that one measurement takes.
    runs: usize,
}

impl<'a> Bench<'a> {
    /// Rounding grows differently in every network, so what is right comes from the model itself.
    pub fn new(graph: &'a Graph, options: &'a Options, inputs: &'a [Tensor]) -> Result<Self> {
        const MEASURING_TIME: Duration = Duration::from_millis(60);

        let untuned = compile(
            graph,
            &Options { tuning: Table::new(), require_tuning: false, ..options.clone() },
        )?;
        let mut instance = Instance::new(&untuned)?;
        let expected = Reference::new(graph, options)?.run(inputs)?;
        let error = share(&instance.run(inputs)?, &expected);
        ensure!(
            error <= 1.0,
            "the untuned model is off by {error:.1} times what rounding allows, so candidates cannot be checked"
        );
        let started = Instant::now();
        instance.rerun()?;
        let runs = (MEASURING_TIME.div_duration_f64(started.elapsed()) as usize).clamp(3, 200);
        Ok(Self { graph, options, inputs, expected, runs })
    }

    pub fn compile(&self, picks: &Picks) -> Result<Compiled> {
        let (mut options, device) = (self.options.clone(), Table::device(self.options));
        options.require_tuning = false;
        picks.iter().for_each(|(id, config)| options.tuning.insert(&device, id, config.clone()));
        compile(self.graph, &options)
    }

    /// An instance that has given the right answer.
    fn checked<'c>(&self, compiled: &'c Compiled) -> Result<Instance<'c>> {
        let mut instance = Instance::new(compiled)?;
        let error = share(&instance.run(self.inputs)?, &self.expected);
        ensure!(error <= 1.0, "its answer is off by {error:.1} times what rounding allows");
        Ok(instance)
    }

    /// The time that each kernel id takes in all, inside the whole schedule, by its settings.
    pub fn profile(&self, picks: &Picks) -> Result<BTreeMap<(String, Config), Duration>> {
        let compiled = self.compile(picks)?;
        let times = self.checked(&compiled)?.profile(self.runs)?;
        let mut totals = BTreeMap::new();
        for (step, time) in compiled.plans[0].steps.iter().zip(times) {
            *totals.entry((step.choice.id.clone(), step.choice.config().clone())).or_default() +=
                time;
        }
        Ok(totals)
    }

    /// The time of one run of each of two schedules, measured in turns.
    pub fn race(&self, compiled: [&Compiled; 2]) -> Result<[Duration; 2]> {
        const TURNS: usize = 3;
        let mut instances = [self.checked(compiled[0])?, self.checked(compiled[1])?];
        let mut best = [Duration::MAX; 2];
        for turn in 0..2 * TURNS {
            let mut times = instances[turn % 2].time(self.runs)?;
            times.sort_unstable();
            best[turn % 2] = best[turn % 2].min(times[times.len() / 2]);
        }
        Ok(best)
    }
}

/// The worst error among the outputs, as a share of what is allowed.
fn share(found: &[Tensor], expected: &[Allowance]) -> f64 {
    let shares = found.iter().zip(expected).map(|(it, allowed)| allowed.share(it, F32_TOLERANCE));
    shares.fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_answer_is_never_timed() {
        let mut graph = Graph::new();
        let x = graph.input("x", crate::TensorType::new(crate::DType::F32, [2])).unwrap();
        let y = graph.relu(x).unwrap();
        graph.output("y", y);
        let (options, inputs) = (Options::default(), [Tensor::new(&[2], &[3f32, 4.0])]);
        let mut bench = Bench::new(&graph, &options, &inputs).unwrap();
        assert!(bench.profile(&Picks::new()).is_ok());
        for (wrong, reason) in [(4.01, "what rounding allows"), (f32::NAN, "off by inf")] {
            let other = [Tensor::new(&[2], &[3f32, wrong])];
            bench.expected = Reference::new(&graph, &options).unwrap().run(&other).unwrap();
            let error = bench.profile(&Picks::new()).unwrap_err();
            assert!(error.message().contains(reason), "{error}");
        }
    }
}
