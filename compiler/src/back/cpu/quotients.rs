//! Keeps a division exact where its result is then rounded to a whole number.
//!
//! Kernels multiply by the reciprocal of a literal divisor, and `41 * (1 / 41)` is just under 1. A
//! divisor that is an operand takes the map kernel's true division.

use crate::ir::{BinaryOp, Op, Tensor};
use crate::schedule::{Elementwise, Expr, Kind, Operand, Schedule};

pub(super) fn keep_exact(schedule: &mut Schedule) {
    let mut is_counted = vec![false; schedule.buffers.len()];
    for task in schedule.tasks.iter_mut().rev() {
        let Some(program) = &mut task.program else { continue };
        if !is_counted[task.output.buffer.0] && !has_step(program) {
            continue;
        }
        for at in 0..program.instructions.len() {
            if let Expr::Binary(BinaryOp::Div, _, divisor) = program.instructions[at].expr
                && let Expr::Literal(number) = program.instructions[divisor].expr
                && program.operands.len() + 1 < Elementwise::MAX_OPERANDS
            {
                let (dtype, shape) =
                    (program.instructions[divisor].dtype, &task.output.layout.shape);
                program.instructions[divisor].expr = Expr::Load(program.operands.len());
                program.operands.push(Operand::Constant(Tensor::splat(dtype, shape, number)));
            }
        }
        let passes_on = if task.kind == Kind::Map { task.operands().count() } else { 0 };
        let views = task.operands().take(passes_on).filter_map(Operand::as_view);
        views.for_each(|view| is_counted[view.buffer.0] = true);
    }
}

fn has_step(program: &Elementwise) -> bool {
    program.instructions.iter().any(|instruction| match instruction.expr {
        Expr::Unary(op, _) => Op::Unary(op).jumps(),
        Expr::Binary(op, a, b) => a != b && Op::Binary(op).jumps(),
        Expr::Cast(_) => Op::Cast(instruction.dtype).jumps(),
        _ => false,
    })
}
