//! What a compilation decided, for people and for the tuner.

use std::ops::Range;

use crate::Config;
use crate::ir::TensorType;

/// A fixed schedule of kernels over one arena.
#[derive(Debug)]
#[non_exhaustive]
pub struct Plan {
    /// Where the caller puts the inputs. On a CPU, a run overwrites them.
    pub inputs: Ports,
    /// Where a run leaves the outputs.
    pub outputs: Ports,
    /// Where the states last from run to run. They start the arena.
    pub states: Ports,
    /// The size of the arena.
    pub arena_bytes: usize,
    /// The most bytes that are in use at any one step: no arena could be smaller.
    pub peak_live_bytes: usize,
    /// The ways that a run can fail, by index. Most models have none.
    pub failures: Vec<String>,
    /// The steps, in order.
    pub steps: Vec<StepInfo>,
    /// The stretches of the arena that are in use.
    pub buffers: Vec<Buffer>,
    /// Each pair of a step and a later one that reads its result.
    pub edges: Vec<(usize, usize)>,
}

impl Plan {
    /// The multiply-adds of one run, with a loop's body counted once.
    pub fn macs(&self) -> u64 {
        self.steps.iter().map(|step| step.macs).sum()
    }
}

/// Tensors that lie together in the arena like the fields of a `repr(C)` struct.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ports {
    /// The bytes of the arena that the struct takes, and after it any scores for the self-test.
    pub block: Range<usize>,
    /// Its fields, in the graph's order. The lengths of stacked outputs follow the outputs.
    pub ports: Vec<Port>,
}

impl Ports {
    /// The size of the struct.
    pub(crate) fn bytes(&self) -> usize {
        let end = self.ports.iter().map(|port| port.offset + port.ty.bytes()).max();
        let align = self.ports.iter().map(|port| port.ty.dtype.size()).max();
        end.unwrap_or(0).next_multiple_of(align.unwrap_or(1))
    }
}

/// An input, an output or a state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// The name in the model.
    pub name: String,
    /// The element type and the shape.
    pub ty: TensorType,
    /// Bytes from the start of the block.
    pub offset: usize,
    /// If this `i64` scalar is the true length of a stacked output, that output's index.
    pub length_of: Option<usize>,
    /// The axis of that output which it measures.
    pub length_axis: usize,
}

/// A stretch of the arena, while it holds one tensor, one block of ports or some scratch space.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Buffer {
    /// Its place in the arena.
    pub bytes: Range<usize>,
    /// The steps during which nothing else may lie there.
    pub live: Range<usize>,
    /// The steps that write a result to it. Scratch space has none.
    pub writers: Vec<usize>,
    /// The steps that read an operand from it.
    pub readers: Vec<usize>,
}

/// What a person or a tuner needs to know about one step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepInfo {
    /// The layer or source node that it runs.
    pub name: String,
    /// The kernel's name.
    pub kernel: String,
    /// What it computes, with its fused operations.
    pub operation: String,
    /// The type that it writes.
    pub output: TensorType,
    /// The kernel's settings, and those that it could have had.
    pub choice: Choice,
    /// Multiply-adds.
    pub macs: u64,
    /// Bytes read and written, each counted once.
    pub bytes: u64,
    /// The bytes of its weights and other constants, before they are packed.
    pub constant_bytes: u64,
}

/// The configurations that a step could have, and the one that it has.
#[derive(Clone, Debug)]
pub struct Choice {
    /// The problem that the kernel solves. Steps with one id are tuned together.
    pub id: String,
    /// The possible settings, in the cost model's order, best first. Never empty.
    pub candidates: Vec<Config>,
    /// The index of the one in use.
    pub chosen: usize,
}

impl Choice {
    /// That of a step with no settings.
    pub(crate) fn none(id: &str) -> Self {
        Self { id: id.to_owned(), candidates: vec![Config::default()], chosen: 0 }
    }

    /// The settings in use.
    pub fn config(&self) -> &Config {
        &self.candidates[self.chosen]
    }
}
