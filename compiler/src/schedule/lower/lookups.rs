//! Gathers at known indices as maps that look their elements up, which then fuse as any map does.
//!
//! Resizing, and padding by reflection, gather along one axis after another. Each such gather
//! computes what it needs of those before it, so that the whole is one step.

use std::collections::HashMap;

use super::Lowering;
use super::writes::Held;
use crate::ir::{BinaryOp, DType, Graph, Layout, Op, Tensor, Value};
use crate::schedule::{Elementwise, Expr, Kind, Operand, Schedule, Task, View};

/// The positions in `0..length` that known indices name, as the primitive clamps them.
fn positions(indices: &Tensor, length: usize) -> Vec<usize> {
    let length = length as i64;
    let position = |at: i64| if at < 0 { at + length } else { at }.clamp(0, length - 1) as usize;
    indices.to_i64s().into_iter().map(position).collect()
}

/// Where each of `length` elements goes, if these indices take each once.
pub(crate) fn destinations(indices: &Tensor, length: usize) -> Option<Vec<usize>> {
    let mut places = vec![None; (indices.elements() == length).then_some(length)?];
    positions(indices, length).into_iter().enumerate().for_each(|(to, at)| places[at] = Some(to));
    places.into_iter().collect()
}

/// For each value of a graph, the gathers that it is an elementwise function of.
pub(super) struct Gathers<'a> {
    graph: &'a Graph,
    /// A bit for each of their axes, and the nodes that it takes to compute one element.
    values: Vec<(u64, usize)>,
}

impl<'a> Gathers<'a> {
    /// `None` if a write may change a value in place before a later gather looks back at it.
    pub fn of(graph: &'a Graph) -> Option<Self> {
        /// What an `i32` offset reaches in either direction.
        const MOST_ELEMENTS: usize = 1 << 30;
        let mut all = Self { graph, values: Vec::new() };
        for value in graph.values() {
            let node = graph.node(value);
            let own = match (&node.op, &node.inputs[..]) {
                (Op::Write { .. }, _) => return None,
                (&Op::Gather { axis }, &[x, indices])
                    if graph.constant_of(indices).is_some_and(|known| {
                        known.shape().len() == 1
                            && known.dtype() != DType::U64
                            && destinations(known, graph.shape(x)[axis]).is_none()
                    }) && graph.constant_of(x).is_none()
                        && graph.ty(x).elements() < MOST_ELEMENTS =>
                {
                    let (axes, nodes) = all.inlined(x, 1 << axis).unwrap_or_default();
                    (axes | 1 << axis, nodes + 1)
                }
                (op, inputs) if op.is_elementwise() => {
                    let parts = inputs.iter().map(|x| all.values[x.index()]);
                    let (axes, nodes) = parts.fold((0, 1), |(axes, nodes): (u64, usize), part| {
                        (axes | part.0, nodes.saturating_add(part.1))
                    });
                    if axes == 0 { (0, 0) } else { (axes, nodes) }
                }
                _ => (0, 0),
            };
            all.values.push(own);
        }
        Some(all)
    }

    pub fn has(&self, gather: Value) -> bool {
        self.values[gather.index()].0 != 0
    }

    /// What `x` takes, if a gather along these axes should compute it rather than read it.
    fn inlined(&self, x: Value, axes: u64) -> Option<(u64, usize)> {
        const MOST_NODES: usize = 24;
        let (own, nodes) = self.values[x.index()];
        (own != 0 && own & axes == 0 && nodes <= MOST_NODES).then_some((own, nodes))
    }
}

/// The position that is taken for each output, along some axes.
type Picks = Vec<(usize, Vec<usize>)>;

struct Builder<'a> {
    gathers: &'a Gathers<'a>,
    held: &'a Held<'a>,
    shape: &'a [usize],
    program: Elementwise,
    known: HashMap<(Value, Picks), usize>,
}

impl Lowering {
    /// The result of a gather that `gathers` has.
    pub(super) fn look_up(
        &mut self,
        gathers: &Gathers<'_>,
        held: &Held<'_>,
        gather: Value,
    ) -> Operand {
        let ty = gathers.graph.ty(gather);
        let (program, known) = Default::default();
        let mut builder = Builder { gathers, held, shape: &ty.shape, program, known };
        builder.compute(gather, &Picks::new());
        let output = self.schedule.buffer(ty);
        self.push(Task::map(self.name.clone(), builder.program, output.clone()));
        output.into()
    }
}

impl Builder<'_> {
    /// The instruction that gives these picks of `value`.
    fn element(&mut self, value: Value, picks: &Picks) -> usize {
        let shape = self.gathers.graph.shape(value);
        let picks = Picks::from_iter(picks.iter().filter(|(axis, _)| shape[*axis] > 1).cloned());
        let key = (value, picks);
        if let Some(&known) = self.known.get(&key) {
            return known;
        }
        let axes = key.1.iter().fold(0, |axes, (axis, _)| axes | 1 << axis);
        let instruction = match self.gathers.inlined(value, axes) {
            Some(_) => self.compute(value, &key.1),
            None => self.read(&self.held.get(value)[0], &key.1),
        };
        self.known.insert(key, instruction);
        instruction
    }

    fn compute(&mut self, value: Value, picks: &Picks) -> usize {
        let graph = self.gathers.graph;
        let node = graph.node(value);
        if let (&Op::Gather { axis }, &[x, indices]) = (&node.op, &node.inputs[..]) {
            let indices = graph.constant_of(indices).expect("its indices are known");
            let own = (axis, positions(indices, graph.shape(x)[axis]));
            return self.element(x, &[&picks[..], &[own]].concat());
        }
        let arguments = Vec::from_iter(node.inputs.iter().map(|&x| self.element(x, picks)));
        let expr = Expr::of(&node.op).expect("it is elementwise");
        self.program.then(expr.renumbered(|at| arguments[at]), node.ty.dtype)
    }

    fn read(&mut self, operand: &Operand, picks: &Picks) -> usize {
        let first = |mut layout: Layout| {
            picks.iter().for_each(|(axis, _)| layout.shape[*axis] = 1);
            layout.broadcast(self.shape)
        };
        let view = match operand {
            Operand::View(view) if !picks.is_empty() => view,
            Operand::View(_) => return self.program.load(operand.broadcast(self.shape)),
            Operand::Constant(tensor) => {
                let picked = picks.iter().fold(tensor.unbroadcast(), picked);
                return self.program.load(Operand::Constant(picked.broadcast(self.shape)));
            }
        };
        let base: View = view.with(first(view.layout.clone()));
        let (mut offset, mut strides) = (None, 0);
        for (axis, positions) in picks {
            let stride = view.layout.strides[*axis];
            let mut line = vec![1; self.shape.len()];
            line[*axis] = positions.len();
            let steps = Vec::from_iter(positions.iter().map(|&at| (at as isize * stride) as i32));
            let table = Tensor::new(&line, &steps).broadcast(self.shape);
            let term = self.program.load(Operand::Constant(table));
            let sum = |sum| self.program.then(Expr::Binary(BinaryOp::Add, sum, term), DType::I32);
            offset = Some(offset.map_or(term, sum));
            strides |= stride.unsigned_abs();
        }
        let (offset, dtype) = (offset.expect("there are picks"), base.dtype);
        let operand = self.program.operand(base.into());
        self.program.then(Expr::Lookup { operand, offset, strides }, dtype)
    }
}

/// These positions of a constant along an axis, unless it only repeats there.
fn picked(tensor: Tensor, (axis, positions): &(usize, Vec<usize>)) -> Tensor {
    if tensor.shape()[*axis] == 1 {
        return tensor;
    }
    let (mut shape, bytes) = (tensor.shape().to_vec(), tensor.to_bytes());
    let run = shape[axis + 1..].iter().product::<usize>() * tensor.dtype().size();
    let tables = bytes.chunks(run * shape[*axis]);
    let runs = tables.flat_map(|all| positions.iter().map(move |at| &all[at * run..][..run]));
    let bytes = Vec::from_iter(runs).concat();
    shape[*axis] = positions.len();
    let ty = crate::ir::TensorType::new(tensor.dtype(), shape);
    Tensor::from_bytes(ty, bytes).expect("the bytes were made for this type")
}

/// Removes the tasks of some kinds that nothing reads, since a later one computes what it needs of them.
pub(super) fn drop_unread(schedule: &mut Schedule, may_go: fn(&Kind) -> bool) {
    let mut reads = vec![0; schedule.buffers.len()];
    let views = |task: &Task| Vec::from_iter(task.operands().filter_map(Operand::as_view).cloned());
    schedule.tasks.iter().flat_map(views).for_each(|view| reads[view.buffer.0] += 1);
    let mut kept = Vec::new();
    for task in schedule.tasks.drain(..).rev() {
        let buffer = task.output.buffer;
        if may_go(&task.kind) && !buffer.holds_ports() && reads[buffer.0] == 0 {
            views(&task).iter().for_each(|view| reads[view.buffer.0] -= 1);
        } else {
            kept.push(task);
        }
    }
    schedule.tasks.extend(kept.into_iter().rev());
}
