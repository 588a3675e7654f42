//! Cuts tasks into those that machine code can do, and the rest.
//!
//! A product keeps only its bias and one rescale. What follows becomes a map, which bands can join
//! to it again. The host's twin runs these same tasks, and so gives the same bits.

use super::fixed;
use super::layer::Layer;
use crate::Result;
use crate::back::cpu::tabulate;
use crate::ir::{BinaryOp, DType, PoolKind, Rescale, Tensor, TensorType};
use crate::schedule::lower::fuse_into;
use crate::schedule::{
    Elementwise, Expr, Instruction, Kind, Operand, Rewriter, Schedule, Task, View,
};

/// The start of an epilogue that a product's routine can do. A list has one number, or one for
/// each column.
#[derive(Default)]
pub(super) struct Stage {
    pub biases: Vec<i32>,
    pub multipliers: Vec<i32>,
    pub shifts: Vec<i32>,
    pub rescale: Option<Rescale>,
    /// Its last instruction.
    pub end: usize,
}

/// It is at least the sums, if they are `i32`.
pub(super) fn leading_stage(program: &Elementwise) -> Option<Stage> {
    let step = |at: usize| {
        program.only_reader(at).map(|reader| (reader, program.instructions[reader].expr))
    };
    let integers = |at| Some(Vec::from_iter(program.columns(at)?.into_iter().map(|it| it as i32)));
    let mut sums = program.instructions.iter().position(|it| it.expr == Expr::Computed)?;
    if program.instructions[sums].dtype == DType::I64 {
        sums = step(sums).filter(|it| matches!(it.1, Expr::Cast(_)))?.0;
    }
    let rescaled = || {
        let (at, biases) = match step(sums)? {
            (sum, Expr::Binary(BinaryOp::Add, a, b)) => {
                (sum, integers(if a == sums { b } else { a })?)
            }
            _ => (sums, Vec::new()),
        };
        let (end, Expr::Rescale(rescale, _, by, shift)) = step(at)? else { return None };
        Some(Stage {
            biases,
            multipliers: integers(by)?,
            shifts: integers(shift)?,
            rescale: Some(rescale),
            end,
        })
    };
    let is_word = program.instructions[sums].dtype == DType::I32;
    is_word.then(|| rescaled().unwrap_or(Stage { end: sums, ..Stage::default() }))
}

pub(super) fn split(schedule: &mut Schedule, optimise: bool) -> Result<()> {
    if optimise {
        // An epilogue can take in no earlier map, but the map that it becomes can.
        cut_epilogues(schedule, |task, rewriter| rewriter.push(task))?;
        fuse_into(schedule, |_, _| false);
    }
    cut_epilogues(schedule, push)
}

fn cut_epilogues(schedule: &mut Schedule, push: fn(Task, &mut Rewriter<'_>)) -> Result<()> {
    schedule.rewrite(|mut task, rewriter| {
        let is_codes = matches!(task.dtype, DType::U8 | DType::I8 | DType::I16);
        let has_weights = task.zeros.is_some() && task.inputs[1].as_constant().is_some();
        let rest = match task.kind {
            Kind::Conv { .. } | Kind::MatMul if is_codes && has_weights => {
                product(&mut task, rewriter)
            }
            Kind::Pool { kind: PoolKind::Max, .. } if is_codes => bare(&mut task, None, rewriter),
            Kind::CodeSoftmax(dtype) => bare(&mut task, Some(dtype), rewriter),
            Kind::Gather | Kind::Reduce(_) if Layer::of(&task).is_none() => {
                integer_epilogue(&mut task, rewriter)
            }
            _ => Vec::new(),
        };
        [task].into_iter().chain(rest).for_each(|task| push(task, rewriter));
        Ok(())
    })
}

/// Pushes a task. A map loses what floats it can.
fn push(mut task: Task, rewriter: &mut Rewriter<'_>) {
    let has_floats = |it: &&Elementwise| it.instructions.iter().any(|step| step.dtype.is_float());
    let Some(program) = task.program.as_ref().filter(has_floats).filter(|_| task.kind == Kind::Map)
    else {
        return rewriter.push(task);
    };
    if let Some(look_up) = as_look_up(&task, program) {
        return rewriter.push(look_up);
    }
    let is_codes =
        |step: &Instruction| matches!(step.expr, Expr::Load(_)) && step.dtype == DType::I8;
    let mut seeds =
        (0..program.instructions.len()).filter(|&at| is_codes(&program.instructions[at]));
    let found = seeds.find_map(|seed| fixed::first_rounding(&task, seed));
    let found = found.or_else(|| integer_start(program));
    let rest = found.and_then(|(first, end)| replace(&mut task, first, end, rewriter));
    rewriter.push(task);
    rest.into_iter().for_each(|rest| push(rest, rewriter));
}

/// The integer arithmetic that gives some codes which a program dequantises, and its last instruction.
fn integer_start(program: &Elementwise) -> Option<(Elementwise, usize)> {
    program.instructions.iter().find_map(|step| {
        let Expr::Dequantise(_, codes) = step.expr else { return None };
        let start = program.up_to(codes);
        let is_integers = start.instructions.iter().all(|step| !step.dtype.is_float());
        (is_integers && start.instructions.len() > 1).then_some((start, codes))
    })
}

/// A map from one byte to another, as a table of them all.
fn as_look_up(task: &Task, program: &Elementwise) -> Option<Task> {
    let load = program.instructions.iter().position(|step| step.expr == Expr::Load(0))?;
    let ([Operand::View(x)], count) = (&program.operands[..], task.output.layout.elements()) else {
        return None;
    };
    (matches!(x.dtype, DType::U8 | DType::I8) && task.output.layout.is_dense()).then_some(())?;
    let indices = View { dtype: DType::U8, ..x.with(x.layout.reshaped(&[count])?) };
    let (dtype, entries) = (task.output.dtype, tabulate(program, load)?);
    let table = Tensor::from_bytes(TensorType::new(dtype, [1, 256, 1]), entries).ok()?;
    let (inputs, output) = (
        vec![Operand::Constant(table), indices.into()],
        task.output.reshaped_dense(&[1, count, 1]),
    );
    Some(Task::new(task.name.clone(), Kind::Gather, dtype, inputs, output))
}

/// Leaves a task no epilogue, and a dense input. Gives the map that does the rest.
fn bare(task: &mut Task, result: Option<DType>, rewriter: &mut Rewriter<'_>) -> Vec<Task> {
    make_dense(task, rewriter);
    Vec::from_iter(
        task.program.is_some().then(|| rewriter.split_output(task, result.unwrap_or(task.dtype))),
    )
}

/// Takes an epilogue on integers from a task that gets no machine code itself.
fn integer_epilogue(task: &mut Task, rewriter: &mut Rewriter<'_>) -> Vec<Task> {
    let steps = task.program.as_ref().map_or(&[][..], |it| &it.instructions);
    let computed = steps.iter().find(|it| it.expr == Expr::Computed).map(|it| it.dtype);
    let is_integers = steps.iter().all(|it| !it.dtype.is_float());
    Vec::from_iter(computed.filter(|_| is_integers).map(|dtype| rewriter.split_output(task, dtype)))
}

fn make_dense(task: &mut Task, rewriter: &mut Rewriter<'_>) {
    if !task.inputs[0].as_view().is_some_and(|x| x.layout.is_dense()) {
        rewriter.copy_input(task, 0, task.inputs[0].dtype());
    }
}

/// Gives the maps that must follow a product.
fn product(task: &mut Task, rewriter: &mut Rewriter<'_>) -> Vec<Task> {
    if let Some([zero, _]) = task.zeros.as_mut().filter(|_| task.dtype == DType::U8) {
        let signed = rewriter.buffer(&TensorType::new(DType::I8, task.inputs[0].shape()));
        let codes = std::mem::replace(&mut task.inputs[0], signed.clone().into());
        rewriter.push(Task::map(task.name.clone(), fixed::signed(codes), signed));
        (*zero, task.dtype) = (*zero - 128, DType::I8);
    }
    make_dense(task, rewriter);
    let sums = task
        .program
        .iter()
        .flat_map(|it| &it.instructions)
        .position(|it| it.expr == Expr::Computed);
    let found = sums.and_then(|sums| fixed::first_rounding(task, sums));
    let last = found.and_then(|(first, end)| replace(task, first, end, rewriter));
    let stage = task.program.as_ref().and_then(|it| Some((it, leading_stage(it)?.end)));
    let stage = stage.map(|(program, end)| (program.up_to(end), end));
    let middle = stage.and_then(|(first, end)| replace(task, first, end, rewriter));
    middle.into_iter().chain(last).collect()
}

/// Has a task run `first`, which gives what its instruction `end` did. Gives the map that does the
/// rest, if there is more.
fn replace(
    task: &mut Task,
    first: Elementwise,
    end: usize,
    rewriter: &mut Rewriter<'_>,
) -> Option<Task> {
    let dtype = first.dtype();
    let mut rest = task.program.replace(first)?;
    if end + 1 == rest.instructions.len() {
        return None;
    }
    let between = rewriter.buffer(&TensorType::new(dtype, &task.output.layout.shape[..]));
    let output = std::mem::replace(&mut task.output, between.clone());
    rest.instructions[end].expr = Expr::Load(rest.operands.len());
    rest.operands.push(between.into());
    Some(Task::map(task.name.clone(), rest.up_to(rest.instructions.len() - 1), output))
}
