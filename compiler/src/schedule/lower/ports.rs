//! Lays out the inputs, the outputs and the states as three `repr(C)` structs.

use crate::ir::{Graph, Layout, Value};
use crate::schedule::memory::Placement;
use crate::schedule::records::{Port, Ports};
use crate::schedule::{BufferId, View};

/// Large states start on a cache line of any target. No struct of the user's mirrors them.
const LINE: usize = 128;

/// The three blocks of ports. Each starts at 0 until [`Blocks::place`] moves it.
pub(crate) struct Blocks {
    pub states: Ports,
    pub inputs: Ports,
    pub outputs: Ports,
}

impl Blocks {
    pub(super) fn of(graph: &Graph) -> Self {
        let states = graph.states().iter().map(|state| (state.name.clone(), state.value, None));
        let inputs = graph.inputs().iter().map(|input| (input.name.clone(), input.value, None));
        let outputs =
            graph.outputs().iter().map(|output| (output.name.clone(), output.value, None));
        let lengths = graph.outputs().iter().enumerate().filter_map(|(index, output)| {
            Some((format!("{}_length", output.name), output.length?, Some((index, output.axis))))
        });
        Self {
            states: lay_out(graph, states, LINE),
            inputs: lay_out(graph, inputs, 1),
            outputs: lay_out(graph, outputs.chain(lengths), 1),
        }
    }

    /// The blocks in the order of their buffers.
    fn in_order(&self) -> [&Ports; 3] {
        [&self.states, &self.inputs, &self.outputs]
    }

    pub(super) fn sizes(&self) -> [usize; 3] {
        self.in_order().map(|ports| ports.block.len())
    }

    pub(super) fn views(&self, buffer: BufferId) -> Vec<View> {
        let view = |port: &Port| {
            let offset = port.offset / port.ty.dtype.size();
            View {
                buffer,
                dtype: port.ty.dtype,
                layout: Layout { offset, ..Layout::dense(&port.ty.shape) },
            }
        };
        self.in_order()[buffer.0].ports.iter().map(view).collect()
    }

    /// Moves each block to its place in the arena.
    pub fn place(&mut self, placement: &Placement) {
        let blocks = [&mut self.states, &mut self.inputs, &mut self.outputs];
        for (buffer, ports) in blocks.into_iter().enumerate() {
            let start = placement.start(BufferId(buffer));
            ports.block = start..start + ports.block.len();
        }
    }
}

/// A port's name, its value, and the output and the axis that it measures.
type Field = (String, Value, Option<(usize, usize)>);

/// Large fields start at a multiple of `line`.
fn lay_out(graph: &Graph, fields: impl Iterator<Item = Field>, line: usize) -> Ports {
    let (mut end, mut align) = (0usize, 1);
    let mut ports = Vec::new();
    for (name, value, measured) in fields {
        let ty = graph.ty(value).clone();
        let line = if ty.bytes() >= 8 * line { line } else { 1 };
        let offset = end.next_multiple_of(line.max(ty.dtype.size()));
        (end, align) = (offset + ty.bytes(), align.max(ty.dtype.size()));
        let (length_of, axis) = measured.unzip();
        ports.push(Port { name, ty, offset, length_of, length_axis: axis.unwrap_or(0) });
    }
    Ports { block: 0..end.next_multiple_of(align), ports }
}
