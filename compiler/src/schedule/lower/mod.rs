//! Turns a graph into a schedule: one task for each operation, which are then fused.

mod blends;
mod caches;
mod cells;
mod control;
mod fuse;
mod kinds;
mod lookups;
mod operations;
mod ports;
mod precision;
mod writes;

use std::sync::Arc;

pub(crate) use caches::{cache_type, narrow_caches};
pub(crate) use fuse::{fuse_epilogues, fuse_into, with_finer_epilogue};
pub(crate) use kinds::Kind;
pub(crate) use lookups::destinations;
pub(crate) use ports::Blocks;

use self::blends::Blends;
use self::lookups::Gathers;
use self::writes::Held;
use crate::ir::{Graph, Op, Tensor, TensorType};
use crate::schedule::{BufferId, Elementwise, Operand, Schedule, Task, View};
use crate::{Config, Options, Result, Target};

/// The tasks that compute `graph`, and where its ports lie in their blocks.
pub(crate) fn lower(graph: &Graph, options: &Options) -> Result<(Schedule, Blocks)> {
    let (blocks, is_gpu) = (Blocks::of(graph), matches!(options.target, Target::Gpu(_)));
    let mut lowering = Lowering {
        schedule: Schedule { buffers: blocks.sizes().to_vec(), ..Schedule::default() },
        name: Arc::default(),
        config: Config::default(),
        labels: 0,
        looks_up: is_gpu && options.optimise,
        blends: options.optimise && matches!(options.target, Target::Cpu(isa) if !isa.is_small),
        fusing: cells::Fusing::of(options),
    };
    let states = blocks.views(BufferId::STATES);
    let parameters = blocks.views(BufferId::INPUTS).into_iter().chain(states.clone());
    let mut outputs = lowering.graph(graph, parameters.map(Operand::from).collect())?;
    let next_states = outputs.split_off(outputs.len() - states.len());
    lowering.config = Config::default();
    let ports = blocks.outputs.ports.iter().zip(blocks.views(BufferId::OUTPUTS));
    for ((port, view), output) in ports.zip(outputs) {
        lowering.name = port.name.as_str().into();
        lowering.copy(output, view);
    }
    lowering.name = "state".into();
    lowering.assign(next_states, &states);

    let mut schedule = lowering.schedule;
    if options.optimise && is_gpu {
        lookups::drop_unread(&mut schedule, |kind| *kind == Kind::Map);
        fuse::fuse_for_gpu(&mut schedule);
    } else if options.optimise {
        if schedule.tasks.iter().any(|task| matches!(task.kind, Kind::Blend { .. })) {
            let is_term =
                |kind: &Kind| matches!(kind, Kind::Map | Kind::Gather | Kind::Blend { .. });
            lookups::drop_unread(&mut schedule, is_term);
        }
        fuse_into(&mut schedule, |_, _| false);
    }
    if let Some(half) = precision::half_type(options) {
        let warnings = precision::narrow_products(&mut schedule, half, options);
        schedule.warnings.extend(warnings);
    }
    for task in &mut schedule.tasks {
        task.config.takes_tf32 = precision::takes_tf32(task, options);
        task.config = crate::options::precision::unmarked(std::mem::take(&mut task.config));
    }
    Ok((schedule, blocks))
}

/// A schedule under construction.
struct Lowering {
    schedule: Schedule,
    /// The name and the choices of the node in hand, which its tasks inherit.
    name: Arc<str>,
    config: Config,
    labels: usize,
    /// Whether the back end's maps can look elements up.
    looks_up: bool,
    /// Whether it has a kernel for [`Kind::Blend`].
    blends: bool,
    fusing: Option<cells::Fusing>,
}

impl Lowering {
    /// Lowers a graph on its inputs and then its states. Returns its outputs, the lengths of the
    /// stacked ones, and then its next states.
    fn graph(&mut self, graph: &Graph, parameters: Vec<Operand>) -> Result<Vec<Operand>> {
        let mut held = Held::new(graph, self.schedule.buffers.len());
        let gathers = self.looks_up.then(|| Gathers::of(graph)).flatten();
        let blends = self.blends.then(|| Blends::of(graph)).flatten();
        let inputs = graph.inputs().iter().map(|input| input.value);
        let states = graph.states().iter().map(|state| state.value);
        for (value, operand) in inputs.chain(states).zip(parameters) {
            held.set(value, vec![operand]);
        }
        for value in held.order() {
            let node = graph.node(value);
            let operands = node.inputs.iter().flat_map(|&input| held.get(input).to_vec());
            let operands: Vec<Operand> = operands.collect();
            (self.name, self.config) = (node.name.clone(), node.config.clone());
            let results = match &node.op {
                Op::Parameter => continue,
                Op::If(branches) => self.branch(branches, operands)?,
                Op::Loop(repeat) => self.repeat(repeat, operands)?,
                Op::Custom(custom) => self.custom(custom, operands),
                Op::Check(check) => {
                    self.check(check, &operands[0]);
                    operands
                }
                &Op::Write { axis } => vec![self.write(axis, &operands, held.claim(value))],
                op => vec![match (op, &gathers) {
                    (Op::Gather { .. }, Some(gathers)) if gathers.has(value) => {
                        self.look_up(gathers, &held, value)
                    }
                    _ => (blends.as_ref().and_then(|blends| self.blend(blends, &held, value)))
                        .unwrap_or_else(|| self.operation(op, operands, &node.ty)),
                }],
            };
            held.set(value, results);
        }
        let outputs = graph.outputs().iter().map(|output| output.value);
        let lengths = graph.outputs().iter().filter_map(|output| output.length);
        let roots = outputs.chain(lengths).chain(graph.states().iter().map(|state| state.next));
        Ok(roots.map(|root| held.get(root)[0].clone()).collect())
    }

    fn push(&mut self, task: Task) {
        self.schedule.tasks.push(Task { config: self.config.clone(), ..task });
    }

    /// Writes the elements of `source` to `destination`, which must not overlap it.
    fn copy(&mut self, source: Operand, destination: View) {
        if destination.layout.elements() > 0 {
            let program = Elementwise::copy(source, destination.dtype);
            self.push(Task::map(self.name.clone(), program, destination));
        }
    }

    /// A dense copy in a new buffer.
    fn copied(&mut self, source: Operand) -> View {
        let copy = self.schedule.buffer(&source.ty());
        self.copy(source, copy.clone());
        copy
    }

    /// Writes every destination as if at once, although the sources may be views of them.
    fn assign(&mut self, sources: Vec<Operand>, destinations: &[View]) {
        let overwritten =
            |view: &View| destinations.iter().any(|other| other.buffer == view.buffer);
        let mut moves = Vec::new();
        for (source, destination) in sources.into_iter().zip(destinations) {
            match source.as_view() {
                Some(view) if view.is_same(destination) => {}
                Some(view) if overwritten(view) => {
                    moves.push((self.copied(source).into(), destination))
                }
                _ => moves.push((source, destination)),
            }
        }
        for (source, destination) in moves {
            self.copy(source, destination.clone());
        }
    }

    /// The same elements under another shape, copied first if strides cannot express it.
    fn reshape(&mut self, x: Operand, shape: &[usize]) -> Operand {
        match (x.reshaped(shape), &x) {
            (Some(reshaped), _) => reshaped,
            (None, Operand::Constant(tensor)) if tensor.unbroadcast().shape() == tensor.shape() => {
                Operand::Constant(tensor.reshaped(shape))
            }
            (None, _) => self.copied(x).reshaped_dense(shape).into(),
        }
    }
}

fn splat(ty: &TensorType, value: impl Into<crate::ir::Scalar>) -> Operand {
    Operand::Constant(Tensor::splat(ty.dtype, &ty.shape, value))
}
