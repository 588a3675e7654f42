//! Has Hopper's stem take the max pool after it, which saves a step.

use super::edit::Uses;
use super::{Fitted, Merged, merge_pairs};
use crate::back::gpu::families::hopper::stem;
use crate::back::gpu::machine::Machine;
use crate::ir::{BinaryOp, DType, PoolKind, WindowAxis};
use crate::schedule::{Elementwise, Expr, Kind, Operand};

/// A max pool between a convolution's sums and its epilogue.
#[derive(Clone)]
pub(in crate::back::gpu) struct Pooling {
    pub window: [WindowAxis; 3],
    /// The shape of the sums.
    pub input: Vec<usize>,
}

pub(super) fn absorb_pools(tasks: &mut Vec<Fitted>, buffers: usize, machine: &Machine) {
    merge_pairs(tasks, buffers, |tasks, at, uses| absorbed(tasks, at, uses, machine));
}

/// The stem that only the pool `at` reads, and the task that does the work of both.
fn absorbed(tasks: &[Fitted], at: usize, uses: &Uses, machine: &Machine) -> Option<Merged> {
    let pool = &tasks[at].0;
    let (&Kind::Pool { kind: PoolKind::Max, window }, [Operand::View(sums)], None) =
        (&pool.kind, &pool.inputs[..], &pool.program)
    else {
        return None;
    };
    let earlier = uses.writer(sums.buffer)?;
    let (mut task, mut fitting) = tasks.get(earlier).filter(|it| it.1.stem)?.clone();
    let fits = pool.config.is_empty()
        && task.output.is_same(sums)
        && uses.readers(sums.buffer) == [at]
        && uses.lasts(task.inputs[0].as_view()?.buffer, earlier, at)
        && stem::suits_pool(&task, &window, machine)
        && task.program.as_ref().is_none_or(keeps_order);
    let shape = &pool.output.layout.shape;
    task.program =
        task.program.filter(|_| fits).map(|it| it.viewed(|x| x.unbroadcast().broadcast(shape)));
    task.output = pool.output.clone();
    fitting.pooling = Some(Pooling { window, input: sums.layout.shape.clone() });
    fits.then_some(Merged { idle: earlier, kept: at, both: (task, fitting) })
}

/// Whether a greater sum never gives a lesser result, at whichever pixel it is.
fn keeps_order(program: &Elementwise) -> bool {
    let values = |at: usize| match program.instructions[at].expr {
        Expr::Literal(value) => Some(vec![value.to_f64()]),
        Expr::Load(x) => Some(program.operands[x].as_constant()?.unbroadcast().to_f64s()),
        _ => None,
    };
    let is_above = |least: f64, terms: [usize; 2]| {
        let constant = terms.into_iter().find_map(values);
        constant.is_some_and(|all| all.iter().all(|&x| x > least && x.is_finite()))
    };
    program.operands.iter().all(Operand::is_bias)
        && program.instructions.iter().all(|step| match step.expr {
            Expr::Computed | Expr::Load(_) | Expr::Literal(_) => true,
            Expr::Quantise(..) | Expr::Dequantise(..) => true,
            Expr::Cast(_) => step.dtype == DType::F32,
            Expr::Binary(BinaryOp::Max | BinaryOp::Min, ..) => true,
            Expr::Binary(BinaryOp::Add, a, b) => is_above(f64::NEG_INFINITY, [a, b]),
            Expr::Binary(BinaryOp::Mul, a, b) => is_above(0.0, [a, b]),
            _ => false,
        })
}
