//! Timing many runs of a model whose cache would fill up.

use std::time::Duration;

use hardwire_compiler::{Instance, Result, Tensor};

use crate::model::Network;

/// The runs between resets, so that the typical one has the same position at any bound.
const LONGEST: usize = 128;

type Timer<'a> = fn(&mut Instance<'a>, usize) -> Result<Vec<Duration>>;

/// An instance, which starts each lap from its first states if it has a cache that grows.
pub struct Laps<'a> {
    network: &'a Network,
    instance: Instance<'a>,
    arguments: &'a [Tensor],
    /// The most runs of a lap, if there is a most.
    length: Option<usize>,
}

impl<'a> Laps<'a> {
    pub fn new(
        network: &'a Network,
        instance: Instance<'a>,
        arguments: &'a [Tensor],
        grows: bool,
    ) -> Result<Self> {
        let mut laps = Self { network, instance, arguments, length: grows.then_some(LONGEST) };
        laps.start().map(|()| laps)
    }

    fn start(&mut self) -> Result<()> {
        self.instance.reset()?;
        let own = self.network.lead_up(&mut self.instance, self.arguments)?;
        self.instance.set_inputs(own)
    }

    /// What `timer` finds over as many of the runs as fit in one lap.
    pub fn one(&mut self, runs: usize, timer: Timer<'a>) -> Result<Vec<Duration>> {
        let Some(length) = self.length else { return timer(&mut self.instance, runs) };
        self.start()?;
        timer(&mut self.instance, runs.min(length)).or_else(|error| {
            self.length = Some(runs.min(length) / 2);
            if runs.min(length) > 1 { self.one(runs, timer) } else { Err(error) }
        })
    }

    /// The time of each run.
    pub fn times(&mut self, runs: usize, timer: Timer<'a>) -> Result<Vec<Duration>> {
        let mut all = Vec::new();
        while all.len() < runs {
            all.extend(self.one(runs - all.len(), timer)?);
        }
        Ok(all)
    }
}
