//! Scales and zeros that only a run knows, as in a file from a dynamic quantiser.

use hardwire_kernels::cpu::family;
use hardwire_kernels::params::{self, FloatStage, Quantise};

use super::Kernels;
use super::epilogue::Frame;
use super::stages::Stage;
use crate::Result;
use crate::back::cpu::fit::{Fitted, Selector};
use crate::ir::{BinaryOp, DType, Layout, Tensor, TensorType, UnaryOp};
use crate::schedule::{Elementwise, Expr, Operand, Rewriter, Task, View};

/// What an epilogue first does to its sums, each time with one row of floats from the arena.
pub(super) struct LateTerms(Vec<(BinaryOp, Operand)>);

impl LateTerms {
    /// Takes them out of a task's epilogue.
    pub fn take(task: &mut Task) -> Option<Self> {
        /// With these the maps stay within [`Elementwise::MAX_OPERANDS`].
        const MOST: usize = 4;
        let program = task.program.as_mut()?;
        let columns = *task.output.layout.shape.last()?;
        let sums = program.instructions.iter().position(|step| step.expr == Expr::Computed)?;
        let is_float = |at: &usize| program.instructions[*at].dtype == DType::F32;
        let floats = program.only_reader(sums).filter(is_float)?;
        (program.instructions[floats].expr == Expr::Cast(sums)).then_some(())?;
        let (mut last, mut terms) = (floats, Vec::new());
        while let Some(reader) = program.only_reader(last).filter(|_| terms.len() < MOST)
            && let Expr::Binary(op, a, b) = program.instructions[reader].expr
            && matches!(op, BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul)
            && (a == last || op.is_commutative())
            && let Expr::Load(index) = program.instructions[if a == last { b } else { a }].expr
            && let operand @ Operand::View(view) = &program.operands[index]
            && operand.has_one_row()
            && view.dtype == DType::F32
        {
            let Layout { strides, offset, .. } = &view.layout;
            let strides = vec![strides[strides.len() - 1]];
            terms.push((
                op,
                view.with(Layout { shape: vec![columns], strides, offset: *offset }).into(),
            ));
            last = reader;
        }
        (!terms.is_empty()).then_some(())?;
        program.instructions[last].expr = Expr::Cast(sums);
        *program = program.up_to(program.instructions.len() - 1);
        Some(Self(terms))
    }

    /// Pushes the maps that join them to a first stage, and has the task read its scale and bias.
    pub fn join(self, stage: &Stage, task: &mut Task, rewriter: &mut Rewriter<'_>) -> [View; 2] {
        let shape = task.output.layout.shape.clone();
        let columns = shape[shape.len() - 1];
        let row = |numbers: &[f64]| {
            let numbers =
                Tensor::from_scalars(DType::F32, &[numbers.len()], numbers.iter().copied());
            Operand::Constant(numbers).broadcast(&[columns])
        };
        let known = (BinaryOp::Mul, row(&stage.scale));
        let factors = self.0.iter().filter(|(op, _)| *op == BinaryOp::Mul).cloned();
        let shifts =
            self.0.iter().cloned().chain([known.clone(), (BinaryOp::Add, row(&stage.bias))]);
        [(1.0, Vec::from_iter(factors.chain([known]))), (0.0, shifts.collect())].map(
            |(first, steps)| {
                let mut program = Elementwise::default();
                let first = program.load(row(&[first]));
                steps.into_iter().fold(first, |x, (op, operand)| {
                    let operand = program.load(operand);
                    program.then(Expr::Binary(op, x, operand), DType::F32)
                });
                // A kernel reads a whole panel from any column.
                let padded =
                    rewriter.buffer(&TensorType::new(DType::F32, [columns + FloatStage::LANES]));
                let view = padded.with(padded.layout.narrowed(0, 0..columns));
                rewriter.push(Task::map(task.name.clone(), program, view.clone()));
                let epilogue = task.program.as_mut().expect("the terms came from it");
                epilogue.operands.push(Operand::View(view.clone()).broadcast(&shape));
                view
            },
        )
    }
}

/// The kernel for a map that is `(round(x / scale) + zero) as u8`, perhaps as floats less a centre.
pub(super) fn fit_quantise(
    selector: &Selector<'_>,
    kernels: Kernels,
    task: &Task,
    program: &Elementwise,
) -> Result<Option<Fitted>> {
    let kernel = family::quantise.all(kernels.set).next();
    let (Some(kernel), Some((x, numbers))) = (kernel, quantising(program)) else { return Ok(None) };
    // The output may lie inside its padding.
    let (shape, output) = (&task.output.layout.shape, Operand::View(task.output.clone()));
    let framed = (0..shape.len()).find_map(|axis| {
        let (outer, inner) = shape.split_at(axis);
        let (images, rows) = outer.split_at(axis.saturating_sub(1));
        let shape = [images, rows, inner].map(|sizes| sizes.iter().product());
        let frame = Frame { shape, grouped: false };
        frame.of(x).zip(frame.of(&output)).filter(|_| shape[2] >= Quantise::FEWEST_COLUMNS)
    });
    let Some((x, output)) = framed.filter(|_| task.output.dtype == program.dtype()) else {
        return Ok(None);
    };
    let elements = task.output.layout.elements();
    let split = selector.split(task, elements, elements as f64 / 2.0)?;
    let one = |it: &Operand| it.viewed(|all| Layout { offset: all.offset, ..Layout::dense(&[1]) });
    let numbers = numbers.map(|number| number.map(one));
    Ok(Some(Fitted::new(task, kernel, split, move |_, encoder| {
        let [scale, zero, centre] =
            numbers.map(|it| it.map_or_else(params::View::none, |it| encoder.place(&it).view()));
        let (x, output) = (encoder.place(&x).view(), encoder.place(&output).view());
        Quantise { x, scale, zero, centre, output }
    })))
}

/// The operand of such a program, with its scale, its zero and any centre.
fn quantising(program: &Elementwise) -> Option<(&Operand, [Option<&Operand>; 3])> {
    let expr = |at: usize| program.instructions[at].expr;
    let floats = |at: usize| match expr(at) {
        Expr::Load(index) => Some(&program.operands[index]).filter(|x| x.dtype() == DType::F32),
        _ => None,
    };
    let number =
        |at: usize| floats(at).filter(|x| x.distinct_shape().iter().all(|&size| size == 1));
    let (mut at, mut centre) = (program.instructions.len() - 1, None);
    if let Expr::Binary(BinaryOp::Sub, a, b) = expr(at) {
        let Expr::Cast(codes) = expr(a) else { return None };
        (at, centre) = (codes, Some(number(b)?));
    }
    if let (Expr::Cast(sum), DType::U8) = (expr(at), program.instructions[at].dtype)
        && let Expr::Binary(BinaryOp::Add, rounded, zero) = expr(sum)
        && let Expr::Unary(UnaryOp::Round, units) = expr(rounded)
        && let Expr::Binary(BinaryOp::Div, x, scale) = expr(units)
        && [sum, units].iter().all(|&at| program.instructions[at].dtype == DType::F32)
        && (centre.is_none() || program.dtype() == DType::F32)
    {
        return Some((floats(x)?, [Some(number(scale)?), Some(number(zero)?), centre]));
    }
    None
}
