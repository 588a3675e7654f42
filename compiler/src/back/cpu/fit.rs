//! Picks each task's kernel family, and makes its operands what that family takes.

use std::cell::RefCell;
use std::collections::HashMap;

use hardwire_kernels::cpu::{Family, Kernel, Typed};
use hardwire_kernels::targets::{Set, sets};
use hardwire_kernels::words::Words;

use super::blocking::Ranking;
use super::encode::Encoder;
use super::inlet::Inlet;
use super::machine::Machine;
use super::rows::Rows;
use super::{
    agreement, attention, blocks, conv, decode, epilogue, forest, panels, product, sliding, tied,
    tiled,
};
use crate::back::choose::choose;
use crate::ir::{DType, Layout, ReduceOp, TensorType};
use crate::schedule::records::{Choice, StepInfo};
use crate::schedule::{BufferId, Elementwise, Kind, Operand, Rewriter, Task};
use crate::{Config, Isa, Options, Result};

/// Writes a task's parameters once its buffers are placed.
type Encode = Box<dyn FnOnce(&Task, Encoder<'_>) -> Vec<isize>>;

/// How a task will run.
pub(super) struct Fitted {
    pub kernel: &'static Kernel,
    pub parts: usize,
    pub info: StepInfo,
    pub encode: Encode,
}

impl Fitted {
    pub fn new<P: Words>(
        task: &Task,
        kernel: Typed<P>,
        (choice, parts): (Choice, usize),
        encode: impl FnOnce(&Task, &mut Encoder<'_>) -> P + 'static,
    ) -> Self {
        let encode: Encode = Box::new(|task, mut encoder| {
            let parameters = encode(task, &mut encoder);
            encoder.finish(parameters)
        });
        Self { kernel: *kernel, parts, info: task.describe(kernel.to_string(), choice), encode }
    }
}

pub(super) struct Selector<'a> {
    pub options: &'a Options,
    pub machine: Machine,
    /// See [`agreement::fellows`].
    pub fellows: Vec<Isa>,
    /// The candidates of each product so far, by its id.
    pub rankings: HashMap<String, Ranking>,
    /// For each convolution's output, its grid of parts and the columns of its panels.
    pub column_splits: HashMap<BufferId, ([usize; 2], usize)>,
    /// What the next task to be fitted does to its input.
    pub inlet: Inlet,
    pub tiled: RefCell<tiled::Notes>,
}

impl<'a> Selector<'a> {
    pub fn new(isa: Isa, options: &'a Options) -> Self {
        Self {
            options,
            machine: Machine::of(isa),
            fellows: agreement::fellows(isa, options),
            rankings: HashMap::new(),
            column_splits: HashMap::new(),
            inlet: Inlet::default(),
            tiled: RefCell::default(),
        }
    }

    /// Pushes the task, with whatever maps it needs around it. Maps are fitted later.
    pub fn fit(&mut self, mut task: Task, rewriter: &mut Rewriter<'_>) -> Result<Vec<Fitted>> {
        if let Some(fitted) = super::quantised::fit(self, &task, rewriter)? {
            return Ok(vec![fitted]);
        }
        rewriter.widen_quantised(&mut task);
        if let Some(fitted) = tiled::fit(self, &task, rewriter)? {
            return Ok(fitted);
        }
        if matches!(
            task.kind,
            Kind::Map | Kind::Check { .. } | Kind::Control(_) | Kind::Custom { .. }
        ) {
            for index in 0..task.inputs.len() {
                if !task.inputs[index].as_view().is_some_and(|view| view.layout.is_dense()) {
                    let dtype = task.inputs[index].dtype();
                    rewriter.copy_input(&mut task, index, dtype);
                }
            }
            rewriter.push(task);
            return Ok(Vec::new());
        }
        let vectorised = is_vectorised(&task);
        if vectorised {
            product::orient(&mut task);
        }
        let packed = blocks::keep_or_unpack(&mut task);
        if vectorised {
            widen_inputs(&mut task, rewriter);
        }
        let after = split_off_output(&mut task, vectorised, rewriter);
        if vectorised && decode::suits(&task) {
            let fitted = decode::fit(self, task, rewriter)?;
            after.into_iter().for_each(|map| rewriter.push(map));
            return Ok(fitted);
        }
        let kind = task.kind.clone();
        let rows = Rows { selector: self, task: &mut task, vectorised, rewriter };
        let fitted = match kind {
            Kind::Reduce(op) => rows.reduce(op),
            Kind::Softmax { log } => rows.softmax(log),
            Kind::CodeSoftmax(_) => rows.code_softmax(),
            Kind::Norm { kind, epsilon } => rows.norm(kind, epsilon),
            Kind::Scan(op) => rows.scan(op),
            Kind::Sort { descending } => rows.sort(descending),
            Kind::Gather | Kind::MatMul if packed => blocks::fit(self, &mut task, rewriter),
            Kind::Suppress => rows.suppress(),
            Kind::Recurrence(cell) => super::recurrence::fit(self, &mut task, &cell, rewriter),
            Kind::Forest(trees) => forest::fit(self, &mut task, &trees, rewriter),
            Kind::Gather if tied::suits(rows.task) => tied::fit(self, &task),
            Kind::Gather => rows.gather(),
            Kind::Blend { skips_zeros } => rows.blend(skips_zeros),
            Kind::Scatter(op) => rows.scatter(op),
            Kind::Write => rows.write(),
            Kind::Conv { .. } if vectorised && !sliding::is_depthwise(&task) => {
                conv::fit(self, &mut task, rewriter)
            }
            Kind::Conv { .. } | Kind::Pool { .. } => {
                sliding::fit(self, &mut task, vectorised, rewriter)
            }
            Kind::MatMul => product::fit_matmul(self, &mut task, vectorised, rewriter),
            Kind::Attention { .. } => attention::fit(self, &mut task, vectorised, rewriter),
            Kind::Map | Kind::Check { .. } | Kind::Control(_) | Kind::Custom { .. } => {
                unreachable!("it was pushed above")
            }
        }?;
        rewriter.push(task);
        after.into_iter().for_each(|map| rewriter.push(map));
        Ok(vec![fitted])
    }

    /// The kernels on `f32` vectors, or else those for any type.
    pub fn set(&self, vectorised: bool) -> &'static Set {
        if vectorised { self.machine.set } else { &sets::GENERAL }
    }

    /// Whether a task has no floats, on a processor that may have no unit for them.
    pub fn avoids_floats(&self, task: &Task) -> bool {
        let steps = task.program.iter().flat_map(|program| &program.instructions);
        let types = task.operands().map(Operand::dtype).chain(steps.map(|step| step.dtype));
        let has_floats = types.chain([task.dtype, task.output.dtype]).any(DType::is_float);
        self.machine.isa.codes.is_scalar && !has_floats
    }

    /// The family's kernel for a task: if that [`Self::avoids_floats`], one that links none.
    pub fn kernel<P: Copy>(&self, family: Family<P>, task: &Task, vectorised: bool) -> Typed<P> {
        let small = family.all(&sets::INTEGER).next().filter(|_| self.avoids_floats(task));
        small.unwrap_or_else(|| family.on(self.set(vectorised)))
    }

    /// Divides `items` that take about `cycles` in all between threads, where that pays.
    pub fn split(&self, task: &Task, items: usize, cycles: f64) -> Result<(Choice, usize)> {
        let mut counts = self.part_counts(items);
        let time = |parts: usize| {
            let fork = if parts > 1 { Machine::FORK_CYCLES } else { 0.0 };
            cycles * items.div_ceil(parts) as f64 / items as f64 + fork
        };
        counts.sort_by(|&a, &b| time(a).total_cmp(&time(b)));
        let candidates = counts.iter().map(|parts| Config::default().with("split", parts));
        let choice = choose(self.options, task, id(task), candidates.collect())?;
        let parts = counts[choice.chosen];
        Ok((choice, parts))
    }

    /// The numbers of parts that are worth considering: all the threads, half of them, and one.
    pub fn part_counts(&self, items: usize) -> Vec<usize> {
        let threads = self.options.threads;
        let mut counts = Vec::from([threads, threads.div_ceil(2), 1].map(|parts| parts.min(items)));
        counts.dedup();
        counts
    }
}

/// Names a problem by its operation and shapes.
pub(super) fn id(task: &Task) -> String {
    let inputs = task.inputs.iter().map(|input| format!(" {}", dimensions(input.shape())));
    let (inputs, output) = (inputs.collect::<String>(), dimensions(&task.output.layout.shape));
    format!("{task} {}{inputs} to {output}", task.dtype)
}

pub(super) fn dimensions(shape: &[usize]) -> String {
    let sizes: Vec<String> = shape.iter().map(usize::to_string).collect();
    if sizes.is_empty() { "1".to_owned() } else { sizes.join("x") }
}

/// Whether an `f32` vector kernel runs it.
fn is_vectorised(task: &Task) -> bool {
    matches!(task.dtype, DType::F16 | DType::BF16 | DType::F32)
        && match task.kind {
            Kind::Reduce(op) => !op.gives_index() && op != ReduceOp::Product,
            Kind::Gather | Kind::Scatter(_) | Kind::Write | Kind::Scan(_) => false,
            Kind::Sort { .. } | Kind::Suppress | Kind::Forest(_) | Kind::Recurrence(_) => false,
            _ => true,
        }
}

/// Stores every input as `f32`, but for the weights of a product, which are left for it to pack.
fn widen_inputs(task: &mut Task, rewriter: &mut Rewriter<'_>) {
    for index in 0..task.inputs.len() {
        task.inputs[index] = match &task.inputs[index] {
            input if input.dtype() == DType::F32 => continue,
            input if input.dtype() == DType::I32 && matches!(task.kind, Kind::Attention(_)) => {
                continue;
            }
            _ if index == 1 && matches!(task.kind, Kind::Blend { .. }) => continue,
            _ if (1..3).contains(&index) && decode::reads_halves(task) => continue,
            _ if index == 1 && panels::storage(task) != DType::F32 => continue,
            Operand::Constant(tensor) if tensor.is_packed() => continue,
            Operand::Constant(tensor) => Operand::Constant(tensor.cast(DType::F32)),
            Operand::View(view) => {
                let distinct = view.with(view.layout.unbroadcast());
                let copy =
                    rewriter.buffer(&TensorType::new(DType::F32, &distinct.layout.shape[..]));
                let program = Elementwise::copy(distinct.into(), DType::F32);
                rewriter.push(Task::map(task.name.clone(), program, copy.clone()));
                Operand::from(copy).broadcast(&view.layout.shape)
            }
        };
    }
}

/// Moves an epilogue or a conversion that the kernel cannot do into a map of its own.
fn split_off_output(
    task: &mut Task,
    vectorised: bool,
    rewriter: &mut Rewriter<'_>,
) -> Option<Task> {
    let natural = match task.kind {
        Kind::Scatter(_) | Kind::Write => return None,
        Kind::Gather if blocks::of(task).is_some() || tied::suits(task) => DType::F32,
        Kind::Gather => task.inputs[0].dtype(),
        Kind::Recurrence(_) => DType::F32,
        Kind::Sort { .. } | Kind::Suppress => DType::I64,
        Kind::CodeSoftmax(dtype) => dtype,
        Kind::Reduce(op) if op.gives_index() => DType::I64,
        _ if vectorised => DType::F32,
        _ => task.dtype,
    };
    if vectorised && epilogue::has_finish(task) {
        return (!epilogue::is_finished_by_kernel(task)).then(|| epilogue::split(task, rewriter));
    }
    let fits = task.program.is_none() && task.output.layout.is_dense();
    (!fits || task.output.dtype != natural).then(|| rewriter.split_output(task, natural))
}

/// Makes the elements of an `f32` input adjacent along an axis, which is its last or as good as.
pub(super) fn make_adjacent(
    task: &mut Task,
    input: usize,
    axis: usize,
    rewriter: &mut Rewriter<'_>,
) {
    let Some(operand) = task.inputs.get(input) else { return };
    let (shape, mut distinct) = (operand.shape().to_vec(), operand.distinct_shape());
    let adjacent = match operand {
        Operand::View(view) => view.layout.strides[axis] == 1,
        Operand::Constant(_) => distinct[axis] == shape[axis],
    };
    if adjacent || shape[axis] == 1 {
        return;
    }
    distinct[axis] = shape[axis];
    task.inputs[input] = operand.viewed(|all| Layout { shape: distinct.clone(), ..all.clone() });
    match &task.inputs[input] {
        Operand::View(_) => rewriter.copy_input(task, input, DType::F32),
        Operand::Constant(tensor) => {
            let dense = crate::Tensor::from_bytes(tensor.ty(), tensor.to_bytes());
            task.inputs[input] = Operand::Constant(dense.expect("the bytes are the tensor's own"));
        }
    }
    task.inputs[input] = task.inputs[input].broadcast(&shape);
}

/// Gives an input another shape, with a copy if that takes one.
pub(super) fn reshape(task: &mut Task, input: usize, shape: &[usize], rewriter: &mut Rewriter<'_>) {
    task.inputs[input] = match (task.inputs[input].reshaped(shape), &task.inputs[input]) {
        (Some(reshaped), _) => reshaped,
        (None, Operand::Constant(tensor)) => Operand::Constant(tensor.reshaped(shape)),
        (None, Operand::View(view)) => {
            rewriter.copy_input(task, input, view.dtype);
            task.inputs[input].reshaped(shape).expect("the copy is dense")
        }
    };
}
