//! Puts the schedules and the ports together into a program, and has it verified.

use hardwire_kernels::cpu::KERNELS;
use hardwire_kernels::words::Wide;
use hardwire_program::{
    self as program, Assembler, Block, Contents, Schedule, SelfTest, Shared, Step,
};

use crate::back::draft::{Code, Draft};
use crate::error::{Result, refusal};
use crate::graph::entries::{Entry, FORWARD};
use crate::graph::sizes::{Dimension, Extent, Staircase, length_name};
use crate::schedule::records::{Plan, Port};
use crate::{Options, Tensor};

/// What a draft lacks.
pub(crate) struct Parts<'a> {
    pub plans: &'a [Plan],
    /// Those of each plan.
    pub steps: Vec<Vec<Step>>,
    pub entries: &'a [Entry],
    pub initial_state: Option<usize>,
    pub self_test: Vec<SelfTest>,
}

impl Parts<'_> {
    pub fn assemble(self, draft: Draft, options: &Options) -> Result<(Shared, Code)> {
        let Draft { weights, assembler: mut to, kernels, code, .. } = draft;
        let (mut dimensions, mut schedules, mut entries) = (Vec::new(), Vec::new(), Vec::new());
        for entry in self.entries {
            let first = dimensions.len();
            let dimension = |it: &Dimension| program::Dimension {
                name: to.text(&it.name),
                refusal: to.text(&format!("{}, but was given ", it.describe())),
                padded_from: it.padded_from.into(),
            };
            dimensions.extend(entry.interface.dimensions.iter().map(dimension));
            schedules.extend(entry.graphs.clone().map(|at| self.schedule(entry, at, &mut to)));
            if self.entries.len() > 1 || entry.name != FORWARD {
                entries.push(program::Entry {
                    name: to.text(&entry.name),
                    dimensions: [first, dimensions.len()],
                    schedules: [entry.graphs.start, entry.graphs.end],
                });
            }
        }
        let contents = Contents {
            target: to.text(options.target.name()),
            threads: options.threads,
            arena_bytes: self.plans.iter().map(|plan| plan.arena_bytes).max().unwrap_or(0),
            state_bytes: self.plans[0].states.block.len(),
            initial_state: self.initial_state.into(),
            kernels: to.list(&kernels),
            custom_calls: code.custom_calls.len(),
            dimensions: to.list(&dimensions),
            schedules: to.list(&schedules),
            entries: to.list(&entries),
            self_test: to.list(&self.self_test),
        };
        to.one(contents);
        let program = to.finish(weights.into_bytes(), &KERNELS).map_err(|flaw| {
            let message = format!("the compiled program is faulty: {flaw}");
            refusal(message, "this is a fault in Hardwire; please report it")
        })?;
        Ok((program, code))
    }

    fn schedule(&self, entry: &Entry, plan: usize, to: &mut Assembler) -> Schedule {
        let sizes = entry.interface.dimensions.iter().map(|it| it.sizes[plan - entry.graphs.start]);
        let sizes = Vec::from_iter(sizes);
        let failures: Vec<_> = self.plans[plan].failures.iter().map(|it| to.text(it)).collect();
        let shortfall = |(dimension, it): (usize, &Dimension)| {
            let mut ports = self.plans[plan].inputs.ports.iter();
            let port = ports.find(|port| it.is_bounded && port.name == length_name(&it.name))?;
            Some(program::Shortfall { dimension, offset: port.offset })
        };
        let dimensions = entry.interface.dimensions.iter().enumerate();
        Schedule {
            shortfalls: to.list(&Vec::from_iter(dimensions.filter_map(shortfall))),
            sizes: to.list(&sizes),
            inputs: self.block(entry, plan, true, to),
            outputs: self.block(entry, plan, false, to),
            steps: to.list(&self.steps[plan]),
            failures: to.list(&failures),
        }
    }

    fn block(&self, entry: &Entry, index: usize, is_input: bool, to: &mut Assembler) -> Block {
        let (interface, plan) = (&entry.interface, &self.plans[index]);
        let index = index - entry.graphs.start;
        let block = if is_input { &plan.inputs } else { &plan.outputs };
        let port = |(at, Port { name, ty, offset, length_of, length_axis }): (usize, &Port)| {
            let staircase = |(axis, &size): (usize, &usize)| {
                let Staircase { dimension, top, run, rise } =
                    interface.staircase(is_input, [index, at, axis], size)?;
                Some(program::Staircase { axis, dimension, top, run, rise })
            };
            let staircases: Vec<_> = ty.shape.iter().enumerate().filter_map(staircase).collect();
            // Zeros might fail a check that the real rows pass.
            let repeats = matches!(interface.extents(is_input, at).first(), Some(&Extent::Dimension(at))
                if !plan.failures.is_empty() && interface.dimensions[at].is_batch);
            program::Port {
                name: to.text(name),
                dtype: ty.dtype.into(),
                shape: to.list(&ty.shape),
                offset: *offset,
                length_of: (*length_of).into(),
                length_axis: *length_axis,
                staircases: to.list(&staircases),
                fill: interface
                    .fills
                    .get(name)
                    .filter(|_| is_input)
                    .map_or_else(Wide::default, bits),
                repeats: repeats.into(),
            }
        };
        let hidden = if is_input { interface.bounds() } else { 0 };
        let ports = &block.ports[..block.ports.len() - hidden];
        let ports: Vec<_> = ports.iter().enumerate().map(port).collect();
        let (offset, bytes) = (block.block.start, block.block.len());
        // On a GPU both blocks live to the end, so each is the last buffer at its offset.
        let lives = plan.buffers.iter().filter(|it| it.bytes.start == offset).map(|it| &it.live);
        let is_launch = |step: &Step| matches!(step, Step::Launch { .. });
        let on_gpu = self.steps[entry.graphs.start + index].iter().any(is_launch);
        let live_from = lives.map(|live| live.start).max().filter(|_| on_gpu && bytes > 0).into();
        Block { offset, bytes, ports: to.list(&ports), live_from }
    }
}

fn bits(element: &Tensor) -> Wide {
    Wide::new(element.to_bytes().iter().rev().fold(0, |bits, &byte| bits << 8 | i64::from(byte)))
}
